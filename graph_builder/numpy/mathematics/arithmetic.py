"""Arithmetic ufuncs, with `gcd` and `lcm`. Division and remainder round down, as Python's do."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from graph_builder.dims import Dim, at_least, same
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.control import while_loop
from graph_builder.dsl.var import Var
from graph_builder.errors import DTypeError
from graph_builder.numpy.common.promotion import as_var, compute, float_test, is_integral, numeric_or_logical, select
from graph_builder.numpy.common.static_types import op, xp
from graph_builder.numpy.ufuncs.type_resolution import register_ufuncs

_Base = TypeVar("_Base")


def _safe_divisor(b: Var) -> Var:
    """`b` with 1 instead of 0 and -1. Runtimes fail on integer division by 0, and crash on INT_MIN / -1."""
    known, content = b.constant, b.value.content
    if known is not None and not np.isin(known, (0, -1)).any():
        return b
    if content is not None and all(isinstance(item, (int, Dim)) and at_least(item, 1) for item in content):
        return b
    return select((b == 0) | (b == -1) if b.dtype.kind == "i" else b == 0, 1, b)


def _rounds_down(b: Var, rest: Var) -> Var:
    return (rest != 0) & ((b < 0) != (rest < 0))


def _fmod(a: Var, b: Var) -> Var:
    if not is_integral(a):
        return compute("Mod", a, b, fmod=1)
    b = _safe_divisor(b)
    return a - compute("Div", a, b) * b


def _remainder(a: Var, b: Var) -> Var:
    if is_integral(a):
        return compute("Mod", a, _safe_divisor(b))
    rest = _fmod(a, b)
    return select(_rounds_down(b, rest), rest + b, rest)


def floor_divide(a: Var, b: Var) -> Var:
    if not is_integral(a):
        rest = _fmod(a, b)
        return select(b == 0, a / b, op.Round((a - rest) / b) - _rounds_down(b, rest).astype(a.dtype))
    safe = _safe_divisor(b)
    quotient = compute("Div", a, safe)
    if a.dtype.kind == "i":
        known, product = safe.constant, quotient * safe
        is_too_high = product > a if known is not None and (known > 0).all() else _rounds_down(safe, a - product)
        quotient = quotient - is_too_high.astype(a.dtype)
    return _for_divisor(quotient, safe, b)


def truncated_divide(a: Var, b: Var) -> Var:
    """Of integers. It rounds towards zero."""
    safe = _safe_divisor(b)
    return _for_divisor(compute("Div", a, safe), safe, b)


def _for_divisor(quotient: Var, safe: Var, b: Var) -> Var:
    """The quotient by `b`, from that by its safe form. In NumPy, an integer // 0 is 0."""
    return quotient if safe is b else quotient * select(safe == b, 1, b)


def repeated_squaring(base: _Base, exponent: int, multiply: Callable[[Any, Any], Any] = operator.mul) -> _Base:
    """`base` to a positive power, in a logarithmic number of multiplications."""
    result = base
    for bit in f"{exponent:b}"[1:]:
        result = multiply(result, result)
        if bit == "1":
            result = multiply(result, base)
    return result


def _power(a: Var, b: Var) -> Var:
    if is_integral(a) and any(isinstance(item, int) and item < 0 for item in b.value.content or ()):
        raise DTypeError("integers cannot be raised to negative powers. Cast the base to a float type.")
    if is_integral(a) and b.shape == () and (exponent := b.constant):  # a runtime's Pow rounds large integers
        return repeated_squaring(a, int(exponent))
    if not is_integral(a):
        return compute("Pow", a, b)
    is_base_two = a.shape == () and same(a.value.content, (2,))
    a, b = (a, b) if is_base_two else (a, b + xp.zeros_like(a))
    if b.dtype.kind == "i":
        b = failing_unless((b >= 0).all(), b, "a power of integers needs an exponent that is not negative")
    if is_base_two:
        return shift(as_var(a, 1, a.dtype), b, left=True)

    def step(state: tuple[Var, Var, Var]) -> tuple[Var, Var, Var]:
        result, square, rest = state
        return (
            select(rest % 2 == 1, result * square, result),
            square * square,
            compute("Div", rest, as_var(a, 2, a.dtype)),
        )

    start = xp.ones_like(b), a + xp.zeros_like(b), b
    exact: Var = while_loop(lambda state: state[2].any(), step, start)[0]
    return exact


def shift(a: Var, b: Var, left: bool) -> Var:
    """BitShift takes unsigned integers only, until opset 28."""
    known = b.constant
    if known is not None and known.size and known.min() >= 0 and known.max() < 8 * a.dtype.itemsize - 1:
        factor = as_var(a, np.ones_like(known) << known)
        return a * factor if left else floor_divide(a, factor)
    powers = as_var(a, np.append(np.int64(1) << np.arange(64), 0))
    wide, count = a.astype(np.uint64 if a.dtype == np.uint64 else np.int64), b.astype(np.int64)
    if left:
        return (wide * powers[select((count < 0) | (count > 64), 64, count)].astype(wide.dtype)).astype(a.dtype)
    count = select((count < 0) | (count > 64), 64, count)
    for half in (count // 2, count - count // 2):
        wide = wide // powers[half].astype(wide.dtype)
    return wide.astype(a.dtype)


def _gcd(a: Var, b: Var) -> Var:
    """Euclid's algorithm, in a loop that runs until every element has converged."""

    def step(pair: tuple[Var, Var]) -> tuple[Var, Var]:
        return select(pair[1] == 0, *pair), _remainder(*pair)

    found: Var = while_loop(lambda pair: pair[1].any(), step, tuple(xp.broadcast_arrays(abs(a), abs(b))))[0]
    return abs(found)  # abs(INT_MIN) overflows and stays negative, so the result may be negative too


def _reciprocal(x: Var) -> Var:
    return x * (abs(x) == 1).astype(x.dtype) if is_integral(x) else op.Reciprocal(x)


def _sign(x: Var) -> Var:
    """ONNX does not say what the Sign of NaN is, and onnxruntime 1.23 reads it from bit 31 of some int64 values."""
    if is_integral(x):
        return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    return op.Where(float_test("IsNaN")(x), x, compute("Sign", x))


register_ufuncs(
    {
        "add": numeric_or_logical("Add", "Or"),
        "subtract": partial(compute, "Sub"),
        "multiply": numeric_or_logical("Mul", "And"),
        "divide": partial(compute, "Div"),
        "positive": lambda x: x,
        "negative": partial(compute, "Neg"),
        "conjugate": lambda x: x,
        "absolute": numeric_or_logical("Abs", "Identity"),
        "fabs": partial(compute, "Abs"),
        "sign": _sign,
        "square": lambda x: x * x,
        "reciprocal": _reciprocal,
        "power": _power,
        "float_power": _power,
        "fmod": _fmod,
        "remainder": _remainder,
        "floor_divide": floor_divide,
        "divmod": lambda a, b: (floor_divide(a, b), _remainder(a, b)),
        "gcd": _gcd,
        "lcm": lambda a, b: abs(a) // _gcd(a, b) * abs(b),
    }
)
