"""The fast path for a ufunc without keywords, on real arrays whose axes are in C order, and on plain numbers.

It needs no handler, no weak promotion and no probe of the result's layout. A test holds it equal to the general path.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graph_builder.dsl.array_operators import BINARY, COMPARISONS, UNARY
from graph_builder.dsl.var import Var, apply, apply_directly
from graph_builder.tracing.array_functions import is_shared_weight, written
from graph_builder.tracing.arrays import Array, Scalar
from graph_builder.tracing.handlers import HANDLERS, REFUSALS, assumptions_in_force
from graph_builder.tracing.proxies import resolve, wrapped
from graph_builder.tracing.regions import before_write
from graph_builder.tracing.state import ACTIVE, Trace
from graph_builder.tracing.unsupported import record

_ARRAYS = frozenset([Array, Scalar])
_NUMBERS = frozenset([int, float, np.float32, np.float64, np.int64])
_OPERATORS = {name: getattr(np, op.ufunc).__name__ for name, op in (BINARY | UNARY | COMPARISONS).items()}
del _OPERATORS["divmod"]
_IN_PLACE = {f"i{name}": name for name in BINARY if name in _OPERATORS}

UFUNCS = frozenset(each for each in vars(np).values() if isinstance(each, np.ufunc) and each.nout == 1)


def is_direct(ufunc: np.ufunc, args: Sequence[object]) -> bool:
    return ufunc in UFUNCS and len(args) == ufunc.nin and ufunc.__name__ not in HANDLERS


def operate_directly(name: str, operands: Sequence[Any]) -> Any:
    """The result of one of Python's operators, or None if it needs the general path."""
    first = operands[0]
    if name in _IN_PLACE:
        name = _IN_PLACE[name]
        if type(first) is Array:
            return call_directly(_OPERATORS[name], operands, first)
        if type(first) is np.ndarray:
            return None
    is_mirrored = name in COMPARISONS and (type(first) not in _ARRAYS or type(operands[1]) is Scalar)
    if name not in _OPERATORS or is_mirrored:
        return None
    if name == "pow" and type(first) in _ARRAYS and first.dtype == bool:  # NumPy's shortcut for squares
        return None
    return call_directly(_OPERATORS[name], operands)


def call_directly(name: str, operands: Sequence[Any], out: Array | None = None) -> Any:
    """The result of a ufunc, or None if it needs the general path."""
    if (trace := ACTIVE.get()) is None or trace.origin:
        return None
    like, contents, has_plain_array = None, [], False
    for item in operands:
        kind = type(item)
        if kind in _ARRAYS:
            if item.origin or not item.place.layout.is_in_c_order:
                return None
            if type(item := item.place.read()) is not Var:
                return None
            like = item if like is None else like
        elif kind is np.ndarray and item.flags.c_contiguous and item.dtype.kind in "biuf" and resolve(item) is item:
            has_plain_array = True
        elif kind not in _NUMBERS:
            return None
        contents.append(item)
    if like is None or "raise" in np.geterr().values():
        return None
    try:
        if has_plain_array:
            contents = [_constant(trace, each) if type(each) is np.ndarray else each for each in contents]
        if (result := apply_directly(like, name, contents)) is None:
            with assumptions_in_force():
                result = apply(like, name, contents)
        if out is not None:
            before_write(out)
            with assumptions_in_force():
                return written(out, result, True, "same_kind")
    except REFUSALS as error:
        record(error)
        raise
    return wrapped(result)


def _constant(trace: Trace, array: NDArray[Any]) -> object:
    return trace.concrete.constant(array) if is_shared_weight(array) else np.array(array)
