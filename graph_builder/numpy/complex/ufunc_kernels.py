"""NumPy's ufuncs on complex numbers, written with the real ones."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graph_builder.dims import same
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.promotion import select
from graph_builder.numpy.common.static_types import Number, xp
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar, as_complex, real_part, zp
from graph_builder.numpy.mathematics.arithmetic import repeated_squaring

_TINY = 1e-300  # under a square root, it is lost in rounding, and keeps the derivative at zero finite


def _from_parts(real: Var, imag: Var) -> ComplexVar:
    """A complex array from two parts, which are broadcast to one shape."""
    return ComplexVar(real, imag) if same(real.shape, imag.shape) else ComplexVar(*xp.broadcast_arrays(real, imag))


def _sum(function: Callable[[Number, Var], Var], a: AnyVar, b: AnyVar) -> ComplexVar:
    if isinstance(a, Var):
        return _from_parts(function(a, b.real), function(0, b.imag))
    return _from_parts(function(a.real, b), a.imag) if isinstance(b, Var) else a.map(function, b)


def bilinear(function: Callable[[Var, Var], Var], a: AnyVar, b: AnyVar) -> AnyVar:
    """Extends a real bilinear function, such as a matrix multiplication, to operands that may be complex."""
    if not isinstance(a, ComplexVar):
        return b.map(partial(function, a)) if isinstance(b, ComplexVar) else function(a, b)
    if not isinstance(b, ComplexVar):
        return a.map(lambda part: function(part, b))
    return ComplexVar(
        function(a.real, b.real) - function(a.imag, b.imag), function(a.real, b.imag) + function(a.imag, b.real)
    )


def conjugate(z: ComplexVar) -> ComplexVar:
    return ComplexVar(z.real, -z.imag)


def _divide(a: AnyVar, b: AnyVar) -> AnyVar:
    if isinstance(b, Var):
        return bilinear(xp.divide, a, b)
    size = abs(b.real) + abs(b.imag)
    unit = b / size  # so that no square overflows
    return a * conjugate(unit) / (unit.real * b.real + unit.imag * b.imag)


def _absolute(z: ComplexVar) -> Var:
    if z.dtype == np.complex64:  # the square of any float32 fits a float64
        x, y = z.real.astype(np.float64), z.imag.astype(np.float64)
        return xp.sqrt(x * x + y * y + _TINY).astype(np.float32)
    size = abs(z.real) + abs(z.imag)
    scale = select(size < 1e-100, 2.0**600, select(size > 1e100, 2.0**-600, 1.0))
    x, y = z.real * scale, z.imag * scale
    return xp.sqrt(x * x + y * y + _TINY) / scale


def _sign(z: ComplexVar) -> ComplexVar:
    size = abs(z)
    return z / select(size == 0, 1, size)


def _exp(z: ComplexVar) -> ComplexVar:
    return _from_parts(xp.cos(z.imag), xp.sin(z.imag)) * xp.exp(z.real)


def _expm1(z: ComplexVar) -> ComplexVar:
    x, y = z.real, z.imag
    return _from_parts(xp.expm1(x) * xp.cos(y) - 2 * xp.square(xp.sin(y / 2)), xp.exp(x) * xp.sin(y))


def _log(z: ComplexVar) -> ComplexVar:
    return _from_parts(xp.log(abs(z)), xp.arctan2(z.imag, z.real))


def _sqrt(z: ComplexVar) -> ComplexVar:
    """The larger part comes from a sum of two positive numbers, and the smaller from a division, so nothing cancels."""
    # Signs are factors here: the derivatives of `abs` and `copysign` are 0 on the axes, where the root is smooth.
    right, side = z.real >= 0, xp.copysign(1, z.imag)
    large = xp.sqrt(abs(z) / 2 + select(right, z.real, -z.real) / 2)
    small = z.imag * side / select(large == 0, 1, 2 * large)
    return _from_parts(select(right, large, small), select(right, small, large) * side)


def _power(a: AnyVar, b: AnyVar) -> AnyVar:
    known = b.constant if isinstance(b, Var) and b.shape == () else None
    if known is not None and float(known).is_integer() and 0 < abs(known) < 100:
        result = repeated_squaring(a, abs(int(known)))
        return result if known > 0 else 1 / result
    a = as_complex(real_part(a), a)
    at_zero = a == 0
    near_zero = zp.where(b == 1, a, zp.where(b == 2, a * a, b == 0))  # with the first two derivatives
    return zp.where(at_zero, near_zero, _exp(zp.multiply(b, _log(zp.where(at_zero, 1, a)))))


def _sinh(z: ComplexVar) -> ComplexVar:
    return _from_parts(xp.sinh(z.real) * xp.cos(z.imag), xp.cosh(z.real) * xp.sin(z.imag))


def _cosh(z: ComplexVar) -> ComplexVar:
    return _from_parts(xp.cosh(z.real) * xp.cos(z.imag), xp.sinh(z.real) * xp.sin(z.imag))


def _tanh(z: ComplexVar) -> ComplexVar:
    z = _from_parts(z.real.clip(-40, 40), z.imag)  # further out the result is ±1, and the quotient would overflow
    return _sinh(z) / _cosh(z)


def _times_i(z: ComplexVar) -> ComplexVar:
    return ComplexVar(-z.imag, z.real)


def _rotated(function: Callable[[ComplexVar], ComplexVar]) -> Callable[[ComplexVar], ComplexVar]:
    """`function(i z) / i`, which turns an odd hyperbolic function into its trigonometric one, and the reverse."""
    return lambda z: -_times_i(function(_times_i(z)))


def _branch_roots(z: ComplexVar) -> tuple[ComplexVar, ComplexVar]:
    """sqrt(1 - z) and sqrt(1 + z). The sign of a zero imaginary part is kept: it picks the side of the branch cut."""
    return _sqrt(_from_parts(1 - z.real, -z.imag)), _sqrt(z + 1)


def _arcsin(z: ComplexVar) -> ComplexVar:
    a, b = _branch_roots(z)
    return _from_parts(xp.arctan2(z.real, (a * b).real), xp.arcsinh((conjugate(a) * b).imag))


def _arccos(z: ComplexVar) -> ComplexVar:
    a, b = _branch_roots(z)
    return _from_parts(2 * xp.arctan2(a.real, b.real), xp.arcsinh((conjugate(b) * a).imag))


def _arccosh(z: ComplexVar) -> ComplexVar:
    a, b = _sqrt(z - 1), _sqrt(z + 1)
    return _from_parts(xp.arcsinh((conjugate(a) * b).real), 2 * xp.arctan2(a.imag, b.real))


def _arctanh(z: ComplexVar) -> ComplexVar:
    x, y = z.real, z.imag
    return _from_parts(
        xp.log1p(4 * x / (xp.square(1 - x) + y * y)) / 4, xp.arctan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    )


def _precedes(last: Callable[[Var, Var], Var], a: ComplexVar, b: ComplexVar) -> Var:
    """NumPy orders complex numbers by their real parts, and then by their imaginary ones."""
    has_order = ~(xp.isnan(a.imag) | xp.isnan(b.imag))
    return ((a.real < b.real) & has_order) | ((a.real == b.real) & last(a.imag, b.imag))


# These accept a real operand, which saves computing with an imaginary part of zeros.
MIXED_KERNELS: dict[str, Callable[..., AnyVar]] = {
    "add": partial(_sum, xp.add),
    "subtract": partial(_sum, xp.subtract),
    "multiply": partial(bilinear, xp.multiply),
    "divide": _divide,
    "power": _power,
}
KERNELS: dict[str, Callable[..., AnyVar]] = {
    "negative": lambda z: z.map(xp.negative),
    "positive": lambda z: z,
    "rint": lambda z: z.map(xp.rint),
    "conjugate": conjugate,
    "absolute": _absolute,
    "sign": _sign,
    "square": lambda z: z * z,
    "reciprocal": lambda z: 1 / z,
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda z: _exp(z * math.log(2)),
    "expm1": _expm1,
    "log": _log,
    "log1p": lambda z: _log(z + 1),
    "log2": lambda z: _log(z) / math.log(2),
    "log10": lambda z: _log(z) / math.log(10),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _rotated(_sinh),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": _rotated(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _rotated(_arctanh),
    "arcsinh": _rotated(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "isnan": lambda z: xp.isnan(z.real) | xp.isnan(z.imag),
    "isinf": lambda z: xp.isinf(z.real) | xp.isinf(z.imag),
    "isfinite": lambda z: xp.isfinite(z.real) & xp.isfinite(z.imag),
    "equal": lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    "not_equal": lambda a, b: (a.real != b.real) | (a.imag != b.imag),
    "less": partial(_precedes, xp.less),
    "less_equal": partial(_precedes, xp.less_equal),
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "maximum": lambda a, b: zp.where((a >= b) | xp.isnan(a), a, b),
    "minimum": lambda a, b: zp.where((a <= b) | xp.isnan(a), a, b),
}
