"""The ufuncs that follow Python's integer arithmetic: floored division, powers, shifts and bits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Dim, at_least, same
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.control import while_loop
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.errors import DTypeError
from graph_builder.numpy.common.promotion import compute, lift, select
from graph_builder.numpy.common.static_types import op, xp


def is_integral(x: Var) -> bool:
    return bool(x.dtype.kind in "biu")


def by_kind(op_type: str, for_bools: str) -> Callable[..., Var]:
    return lambda a, *rest: getattr(op, for_bools)(a, *rest) if a.dtype == bool else compute(op_type, a, *rest)


def _divisor(b: Var) -> Var:
    """With 1 in place of 0 and -1. Runtimes stop at a division by 0, and crash on the lowest integer over -1."""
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
    b = _divisor(b)
    return a - compute("Div", a, b) * b


def _remainder(a: Var, b: Var) -> Var:
    if is_integral(a):
        return compute("Mod", a, _divisor(b))
    rest = _fmod(a, b)
    return select(_rounds_down(b, rest), rest + b, rest)


def _floor_divide(a: Var, b: Var) -> Var:
    if not is_integral(a):
        rest = _fmod(a, b)
        return select(b == 0, a / b, op.Round((a - rest) / b) - _rounds_down(b, rest).astype(a.dtype))
    safe = _divisor(b)
    quotient = compute("Div", a, safe)
    if a.dtype.kind == "i":
        known, product = safe.constant, quotient * safe
        is_too_high = product > a if known is not None and (known > 0).all() else _rounds_down(safe, a - product)
        quotient = quotient - is_too_high.astype(a.dtype)
    return quotient if safe is b else quotient * select(safe == b, 1, b)  # NumPy divides by 0 to get 0


def _power(a: Var, b: Var) -> Var:
    if is_integral(a) and any(isinstance(item, int) and item < 0 for item in b.value.content or ()):
        raise DTypeError("integers cannot be raised to negative powers. Cast the base to a float type.")
    if is_integral(a) and b.shape == () and (exponent := b.constant):  # a runtime's Pow rounds large integers
        result = a
        for bit in f"{int(exponent):b}"[1:]:
            result = result * result * a if bit == "1" else result * result
        return result
    if not is_integral(a):
        return compute("Pow", a, b)
    is_base_two = a.shape == () and same(a.value.content, (2,))
    a, b = (a, b) if is_base_two else (a, b + xp.zeros_like(a))
    if b.dtype.kind == "i":
        b = failing_unless((b >= 0).all(), b, "a power of integers needs an exponent that is not negative")
    if is_base_two:
        return _shift(lift(a, 1, a.dtype), b, left=True)

    def step(state: tuple[Var, Var, Var]) -> tuple[Var, Var, Var]:
        result, square, rest = state
        return (
            select(rest % 2 == 1, result * square, result),
            square * square,
            compute("Div", rest, lift(a, 2, a.dtype)),
        )

    start = xp.ones_like(b), a + xp.zeros_like(b), b
    exact: Var = while_loop(lambda state: state[2].any(), step, start)[0]
    return exact


def _shift(a: Var, b: Var, left: bool) -> Var:
    """BitShift takes unsigned integers only, until opset 28."""
    known = b.constant
    if known is not None and known.size and known.min() >= 0 and known.max() < 8 * a.dtype.itemsize - 1:
        factor = lift(a, np.ones_like(known) << known)
        return a * factor if left else _floor_divide(a, factor)
    powers = lift(a, np.append(np.int64(1) << np.arange(64), 0))
    wide, count = a.astype(np.uint64 if a.dtype == np.uint64 else np.int64), b.astype(np.int64)
    if left:
        return (wide * powers[select((count < 0) | (count > 64), 64, count)].astype(wide.dtype)).astype(a.dtype)
    count = select((count < 0) | (count > 64), 64, count)
    for half in (count // 2, count - count // 2):
        wide = wide // powers[half].astype(wide.dtype)
    return wide.astype(a.dtype)


def _bitwise(op_type: str, for_bools: str, common_bits: Callable[[Var, Var, Var], Var]) -> Callable[[Var, Var], Var]:
    """Before opset 18, `common_bits` gives the result from the operands and their `a & b`, which goes bit by bit."""

    def kernel(a: Var, b: Var) -> Var:
        if a.dtype == bool or emitter_of(a).opset >= 18:
            return by_kind(op_type, for_bools)(a, b)
        weights = np.uint64(1) << np.arange(8 * a.dtype.itemsize, dtype=np.uint64)
        left, right = (op.Mod(op.Div(each.astype(np.uint64)[..., None], weights), 2) for each in (a, b))
        return common_bits(a, b, (left * right).dot(weights).astype(a.dtype))

    return kernel


def _gcd(a: Var, b: Var) -> Var:
    """Euclid's algorithm, until it has ended for every element."""

    def step(pair: tuple[Var, Var]) -> tuple[Var, Var]:
        return select(pair[1] == 0, *pair), _remainder(*pair)

    found: Var = while_loop(lambda pair: pair[1].any(), step, tuple(xp.broadcast_arrays(abs(a), abs(b))))[0]
    return abs(found)  # the lowest integer has no absolute value, and may have passed its sign on


def _bit_count(x: Var) -> Var:
    in_byte = lift(x, np.bitwise_count(np.arange(256)))
    rest = abs(x) if x.dtype == np.uint64 else abs(x.astype(np.int64)).astype(np.uint64)
    counts = [in_byte[((rest // 256**place) % 256).astype(np.int64)] for place in range(x.dtype.itemsize)]
    return sum(counts[1:], counts[0])


KERNELS: dict[str, Callable[..., Any]] = {
    "bitwise_and": _bitwise("BitwiseAnd", "And", lambda a, b, both: both),
    "bitwise_or": _bitwise("BitwiseOr", "Or", lambda a, b, both: a + b - both),
    "bitwise_xor": _bitwise("BitwiseXor", "Xor", lambda a, b, both: a + b - both - both),
    "bitwise_count": _bit_count,
    "invert": lambda x: op.Not(x) if x.dtype == bool else -x - 1,
    "left_shift": partial(_shift, left=True),
    "right_shift": partial(_shift, left=False),
    "power": _power,
    "float_power": _power,
    "fmod": _fmod,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "divmod": lambda a, b: (_floor_divide(a, b), _remainder(a, b)),
    "gcd": _gcd,
    "lcm": lambda a, b: abs(a) // _gcd(a, b) * abs(b),
}
