"""NumPy's functions on complex arrays. Most are linear: the real function is applied to each of the two parts."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from graph_builder.dsl.numpy_dispatch import find, implements
from graph_builder.dsl.var import Var, apply
from graph_builder.errors import UnsupportedError
from graph_builder.numpy.common.static_types import AnyDType, Axes, Number, Operand, op, xp
from graph_builder.numpy.complex.complex_var import (
    AnyOperand,
    AnyVar,
    ComplexVar,
    as_complex,
    as_operand,
    is_complex,
    part_dtype,
    real_part,
    result_dtype,
    zp,
)
from graph_builder.numpy.complex.ufunc_kernels import KERNELS, MIXED_KERNELS, bilinear, conjugate
from graph_builder.ops.composite.elementary import Norm
from graph_builder.types import DType

# For each linear function, the positions of the arguments that hold numbers, rather than axes, sizes or indices.
_LINEAR: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(
        """getitem take take_along_axis delete reshape ravel transpose permute_dims swapaxes moveaxis rollaxis squeeze
        matrix_transpose expand_dims broadcast_to flip fliplr flipud rot90 roll tile repeat resize pad split unstack
        array_split hsplit vsplit dsplit diag diagflat diagonal tril triu copy asarray array asanyarray astype
        ascontiguousarray atleast_1d atleast_2d atleast_3d sum mean average cumsum cumulative_sum trace diff ediff1d
        gradient trapezoid add.reduce add.accumulate add.reduceat lib.stride_tricks.sliding_window_view round around
        nan_to_num zeros_like empty_like fft.fftshift fft.ifftshift linalg.diagonal linalg.trace
        linalg.matrix_transpose""".split(),
        (0,),
    ),
    **dict.fromkeys(("append", "linspace", "full_like"), (0, 1)),
    **dict.fromkeys(("full", "compress", "extract"), (1,)),
    "insert": (0, 2),
    "where": (1, 2),
    "interp": (2, 3, 4),
}
_CONCATENATIONS = "concatenate concat stack vstack hstack dstack column_stack".split()  # of a list of arrays
_NUMBER_KEYWORDS = "initial constant_values end_values prepend append to_begin to_end fill_value values left right"
_BILINEAR = """matmul dot inner outer tensordot kron cross convolve matvec multiply.outer
    linalg.matmul linalg.outer linalg.tensordot linalg.cross""".split()
_CONJUGATED = {"vdot": 0, "vecdot": 0, "linalg.vecdot": 0, "vecmat": 0, "correlate": 1}  # by operand position
_BOOLEAN = "any all count_nonzero nonzero flatnonzero argwhere logical_and logical_or logical_xor logical_not".split()
_REAL_VALUED = "zeros empty ones ones_like eye identity tri arange".split()  # only their dtype is complex


@implements("complex")
def call_with_complex(like: Var, name: str, args: Sequence[object], kwargs: dict[str, object]) -> object:
    """Every call that has a complex operand or dtype comes here."""
    kwargs = {key: value for key, value in kwargs.items() if key != "out" or value is not None}
    function = COMPLEX_FUNCTIONS.get(name)
    if function is None and name.startswith(("fft.", "linalg.")):
        function = find(name)  # these handle complex operands themselves
    if function is None:
        raise UnsupportedError(f"numpy.{name} is not supported on a complex array. Apply it to .real and .imag.")
    try:
        result = function(like, *args, **kwargs)
    except TypeError as error:
        if type(error) is TypeError and error.__traceback__ and error.__traceback__.tb_next is None:
            raise UnsupportedError(f"numpy.{name} is not supported on a complex array with these arguments.") from None
        raise
    return _unaliased(result, args) if isinstance(result, ComplexVar) else result


def _unaliased(z: ComplexVar, args: Sequence[object]) -> ComplexVar:
    """Copies parts that alias an operand, as in `w + x`: the gradient for the sum must not count other uses of `w`."""
    parts = z.real.value, z.imag.value
    given = [(x.real.value, x.imag.value) for x in args if isinstance(x, ComplexVar)]
    if parts in given or all(part.tensor for part in parts):
        return z
    taken = {*(part for pair in given for part in pair), *(x.value for x in args if isinstance(x, Var))}
    is_shared = [part in taken or part.tensor is not None or parts[0] is parts[1] for part in parts]
    return ComplexVar(*(op.Identity(x) if shared else x for x, shared in zip((z.real, z.imag), is_shared, strict=True)))


def _is_dtype(item: object) -> TypeGuard[DTypeLike]:
    try:
        return isinstance(item, (type, np.dtype, str)) and np.dtype(item).kind in "biufc"
    except TypeError:  # a mode or an order
        return False


def _without_dtype(
    args: Sequence[object], kwargs: dict[str, Any]
) -> tuple[DType | None, list[object], dict[str, object]]:
    """The dtype that a call asks for, if any, and its arguments with a complex dtype replaced by that of its parts."""
    given = next((item for item in args if _is_dtype(item)), kwargs.get("dtype"))
    if given is None:
        return None, list(args), dict(kwargs)
    part = part_dtype(given) if np.dtype(given).kind == "c" else given
    keywords = {key: part if key == "dtype" else value for key, value in kwargs.items()}
    return np.dtype(given), [part if item is given else item for item in args], keywords


def _linear(name: str, like: Var, *args: object, **kwargs: object) -> object:
    takes_order = name in ("reshape", "ravel", "copy")  # the order "F" is also the code of a dtype
    asked, listed, keywords = (None, args, kwargs) if takes_order else _without_dtype(args, kwargs)
    given: dict[int | str, object] = dict([*enumerate(listed), *keywords.items()])
    candidates: list[int | str] = [*_LINEAR[name], *_NUMBER_KEYWORDS.split()]
    positions = [key for key in candidates if given.get(key) is not None]
    is_ordered = name == "pad" and given.get(2, given.get("mode")) in ("maximum", "minimum", "median")
    if is_ordered or any(
        is_complex(item) for key, item in given.items() if key not in positions and not _is_dtype(item)
    ):
        raise UnsupportedError(f"numpy.{name} is not supported on a complex array with these arguments.")
    # What is padded or inserted into an array takes that array's type.
    leading = [given[key] for key in (positions[:1] if name in ("pad", "insert", "full_like") else positions)]
    dtype = result_dtype(leading) if asked is None else asked
    if dtype.kind == "b":
        return as_complex(like, given[positions[0]]) != 0
    numbers = {key: _parts(like, given[key], dtype if dtype.kind == "c" else None) for key in positions}

    def on_part(which: int) -> object:
        chosen = {key: numbers[key][which] if key in numbers else item for key, item in given.items()}
        return apply(like, name, [chosen[i] for i in range(len(args))], {key: chosen[key] for key in keywords})

    if dtype.kind != "c":
        warnings.warn("Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning, 5)
        return on_part(0)
    return _paired(on_part(0), on_part(1))


def _parts(like: Var, item: object, dtype: AnyDType) -> tuple[Operand, Operand]:
    """The real and imaginary parts. Scalar constants stay NumPy scalars, since some arguments cannot be Vars."""
    if isinstance(item, (int, float, complex, np.generic)):
        number = np.asarray(item, dtype)[()]
        return number.real, number.imag
    z = as_complex(like, item, dtype)
    return z.real, z.imag


def _paired(real: Any, imag: Any) -> ComplexVar | Sequence[object]:
    if isinstance(real, (list, tuple)):
        return type(real)(_paired(a, b) for a, b in zip(real, imag, strict=True))
    return ComplexVar(real, imag)


def _concatenated(
    name: str, like: Var, arrays: Sequence[AnyOperand], *args: object, dtype: AnyDType = None, **kwargs: object
) -> ComplexVar:
    first, *rest = (as_complex(like, array, dtype or result_dtype(list(arrays))) for array in arrays)
    return first.map(lambda *parts: apply(like, name, (parts, *args), kwargs), *rest)


def _promoted(like: Var, operands: Sequence[AnyOperand], dtype: AnyDType = None) -> list[AnyVar]:
    common = dtype or result_dtype(operands)
    return [as_operand(like, operand, common) for operand in operands]


def _ufunc(name: str, like: Var, *operands: AnyOperand, dtype: AnyDType = None) -> AnyVar:
    if name in MIXED_KERNELS and any(map(is_complex, operands)):
        return MIXED_KERNELS[name](*_promoted(like, operands, dtype))
    common = dtype or result_dtype(operands)
    return (KERNELS | MIXED_KERNELS)[name](*(as_complex(like, operand, common) for operand in operands))


def _bilinear(name: str, like: Var, a: AnyOperand, b: AnyOperand, *args: object, **kwargs: object) -> AnyVar:
    operands = _promoted(like, [a, b])
    if name in _CONJUGATED and isinstance(z := operands[_CONJUGATED[name]], ComplexVar):
        operands[_CONJUGATED[name]] = conjugate(z)
    return bilinear(lambda x, y: apply(like, name, (x, y, *args), dict(kwargs)), *operands)


def _einsum(like: Var, subscripts: str, *operands: AnyOperand, optimize: object = False) -> AnyVar:
    """`einsum` is linear in each operand, so the complex ones are split into their parts one at a time."""
    arrays = _promoted(like, operands)
    position = next((i for i, array in enumerate(arrays) if isinstance(array, ComplexVar)), None)
    if position is None:
        return xp.einsum(subscripts, *arrays)
    z = arrays[position]
    a, b = (_einsum(like, subscripts, *arrays[:position], part, *arrays[position + 1 :]) for part in (z.real, z.imag))
    if isinstance(a, Var) and isinstance(b, Var):
        return ComplexVar(a, b)
    return ComplexVar(a.real - b.imag, a.imag + b.real)


def _on_booleans(name: str, like: Var, *args: object, **kwargs: object) -> object:
    return apply(like, name, [as_complex(like, x) != 0 if is_complex(x) else x for x in args], kwargs)


def _real_valued(name: str, like: Var, *args: object, **kwargs: object) -> AnyVar:
    asked, listed, keywords = _without_dtype(args, kwargs)
    real: Var = apply(like, name, [x.real if isinstance(x, ComplexVar) else x for x in listed], keywords)
    return real if asked is not None and asked.kind != "c" else as_complex(like, real)


def _of_real_part(name: str, like: Var, z: ComplexVar, *args: object, **kwargs: object) -> object:
    return apply(like, name, (z.real, *args), kwargs)


def _variance(like: Var, z: ComplexVar, *args: object, **kwargs: object) -> Var:
    return z.real.var(*args, **kwargs) + z.imag.var(*args, **kwargs)


def _polar_product(name: str, total: str, like: Var, z: ComplexVar, axis: Axes = None, **kwargs: object) -> ComplexVar:
    """A product in polar form: the magnitudes multiply, and the angles add up.

    That form has no derivative at 0, so the zeros are multiplied apart, by polynomials that are exact for up to two.
    """

    def added(x: Var) -> Var:
        result: Var = apply(like, total, (x, axis), dict(kwargs))
        return result

    wide = z.astype(np.complex128)
    is_zero = wide == 0
    zeros, others = zp.where(is_zero, wide, 0), zp.where(is_zero, 1, wide)
    count, one = added(is_zero.astype(np.float64)), zeros.map(added)
    two = (one * one - (zeros * zeros).map(added)) / 2
    length: Var = apply(like, name, (abs(others), axis), dict(kwargs))
    of_zeros = zp.where(count == 1, one, zp.where(count == 2, two, count == 0))
    return (zp.exp(1j * added(_angle(like, others))) * length * of_zeros).astype(z.dtype)


def _angle(like: Var, z: ComplexVar, deg: bool = False) -> Var:
    angle = xp.arctan2(z.imag, z.real)
    return xp.degrees(angle) if deg else angle


def _isclose(
    like: Var, a: AnyOperand, b: AnyOperand, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: bool = False
) -> Var:
    a, b = _promoted(like, [a, b])
    close = ((abs(a - b) <= atol + rtol * abs(b)) & xp.isfinite(b)) | (a == b)
    return close | (xp.isnan(a) & xp.isnan(b)) if equal_nan else close


def _polyval(like: Var, p: AnyOperand, x: AnyOperand) -> AnyVar:
    p, x = _promoted(like, [p, x])
    total: AnyVar = xp.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


def _broadcast_arrays(like: Var, *arrays: AnyOperand) -> tuple[AnyVar, ...]:
    operands = [as_operand(like, array) for array in arrays]
    shape = apply(like, "broadcast_arrays", [real_part(x) for x in operands])[0].shape
    return tuple(xp.broadcast_to(operand, shape) for operand in operands)


COMPLEX_FUNCTIONS: dict[str, Callable[..., object]] = {
    **{name: partial(_linear, name) for name in _LINEAR},
    **{name: partial(_concatenated, name) for name in _CONCATENATIONS},
    **{name: partial(_ufunc, name) for name in KERNELS | MIXED_KERNELS},
    **{name: partial(_bilinear, name) for name in (*_BILINEAR, *_CONJUGATED)},
    **{name: partial(_on_booleans, name) for name in _BOOLEAN},
    **{name: partial(_real_valued, name) for name in _REAL_VALUED},
    **{name: partial(_of_real_part, name) for name in ("shape", "ndim", "size")},
    "real": lambda like, z: z.real,
    "imag": lambda like, z: z.imag,
    "angle": _angle,
    "iscomplexobj": lambda like, z: True,
    "isrealobj": lambda like, z: False,
    "iscomplex": lambda like, z: z.imag != 0,
    "isreal": lambda like, z: z.imag == 0,
    "result_type": lambda like, *items: result_dtype([np.zeros((), x) if _is_dtype(x) else x for x in items]),
    "einsum": _einsum,
    "var": _variance,
    "std": lambda *args, **kwargs: Norm(_variance(*args, **kwargs)),
    "prod": partial(_polar_product, "prod", "sum"),
    "cumprod": partial(_polar_product, "cumprod", "cumsum"),
    "isclose": _isclose,
    "allclose": lambda *args, **kwargs: _isclose(*args, **kwargs).all(),
    "polyval": _polyval,
    "broadcast_arrays": _broadcast_arrays,
}
