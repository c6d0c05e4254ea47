"""Assertions on Python's numbers, where a result leaves what the model's int64 or float64 can hold.

Each stands on the number itself, so it costs nothing if that is not used.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Dim, at_least
from graph_builder.dims.algebra import terms_of
from graph_builder.dsl.assertions import assertion
from graph_builder.dsl.var import Var
from graph_builder.tracing.state import active

_TOO_LARGE = "OverflowError: a Python int does not fit the model's 64 bits. Use a float, or np.int64 to wrap around"
_COMPLEX = "a negative Python float to a fractional power is complex. Use complex(x), or np.power for NaN"
_SMALL = 2**32  # it takes billions of such terms to overflow
_IN_FLOATS: dict[str, Callable[[Var, Var], Var]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "pow": lambda a, b: a**b,
    "lshift": lambda a, b: a * 2.0**b,
}
MODULAR = frozenset([*_IN_FLOATS, "and", "or", "xor", "neg", "pos", "invert"])  # their low bits survive an overflow


def is_beyond_sizes(result: object) -> bool:
    """Whether a polynomial is likely to overflow for sizes that fit the memory."""
    terms = terms_of(result).items() if isinstance(result, Dim) else ()
    return any(abs(factor) >= _SMALL or atoms.count(atom) > 3 for atoms, factor in terms for atom in atoms)


def keeps_low_bits(name: str, operands: Sequence[object]) -> bool:
    """Whether it is `a & 0xFFFF` or `a % 2**32`, whose result is right even if `a` has wrapped around."""
    if name == "and":
        return any(isinstance(each, int) and each >= 0 for each in operands)
    return name == "mod" and isinstance(divisor := operands[1], int) and divisor > 0 and divisor.bit_count() == 1


def may_overflow(name: str, operands: Sequence[Any]) -> bool:
    def is_below(limit: int, item: Any) -> bool:
        if isinstance(item, Dim):
            return limit >= _SMALL and not is_beyond_sizes(item)
        return abs(item) < limit if isinstance(item, int) else not isinstance(item, Var) or item.dtype == bool

    if name not in _IN_FLOATS or not active().checks or active().integers_wrap:
        return False
    limit = {"add": _SMALL, "sub": _SMALL, "mul": 2}.get(name)
    return limit is None or not any(is_below(limit, each) for each in operands)


def unless_wrapped(name: str, operands: Sequence[Var], result: Var) -> Var:
    """A wrapped result is off by 2**64 or more, which no rounding of the same operation in floats can hide."""
    estimate = _IN_FLOATS[name](*(each.astype(np.float64) for each in operands))
    return assertion(abs(estimate - result.astype(np.float64)) > 2.0**62, result, _TOO_LARGE)


def unless_too_large(source: Var, result: Var) -> Var:
    """For `int(source)`."""
    if not active().checks or active().integers_wrap:
        return result
    if source.dtype.kind == "f":
        fits = abs(source.astype(np.float64).reshape(())) < 2.0**63
        return assertion(~fits, result, f"int() of NaN, or {_TOO_LARGE}")
    return assertion(result < 0, result, _TOO_LARGE) if source.dtype == np.uint64 else result


def unless_complex(contents: Sequence[Any], operands: Sequence[Var], result: Var) -> Var:
    """For a power of floats. It is NaN for a negative base only where Python's is complex, or the exponent is NaN."""
    base, exponent = contents
    is_whole = not isinstance(exponent, (float, Var)) or (
        exponent.is_integer() if isinstance(exponent, float) else exponent.dtype.kind != "f"
    )
    is_positive = base >= 0 if isinstance(base, (int, float)) else isinstance(base, Dim) and at_least(base, 0)
    if is_whole or is_positive or not active().checks or active().integers_wrap:
        return result
    return assertion((operands[0] < 0) & (operands[1] == operands[1]) & (result != result), result, _COMPLEX)
