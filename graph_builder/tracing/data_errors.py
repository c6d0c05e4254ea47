"""The errors that Python and NumPy raise for some values, where a model's operators give NaN or fail.

If the traced code has a handler for one, the operation runs behind a test of its operands, so the handler is a branch.
Without one, a division by zero and a number outside the domain of `math`'s roots, logarithms and arcs fail the run.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from graph_builder.dsl.assertions import assertion, handled
from graph_builder.dsl.var import Var
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.builtin_overrides import OVERRIDES
from graph_builder.tracing.control_flow.conditions import check, flag_of, flag_var
from graph_builder.tracing.proxies import as_array, is_traced, wrapped
from graph_builder.tracing.python_numbers import kind_of
from graph_builder.tracing.state import active
from graph_builder.tracing.tracers import Number, Traced
from graph_builder.tree import map_leaves

_numpy: Any = np  # its stubs know nothing of traced arrays
DIVISIONS = frozenset("truediv floordiv mod itruediv ifloordiv imod divmod".split())


class DataError(NamedTuple):
    error: Exception
    occurs: Callable[[], object]  # gives a traced bool
    is_checked: bool = False  # whether the run fails on it if there is no handler, where it would give some number


def of_operator(name: str, operands: Sequence[Any]) -> list[DataError]:
    if name in ("getitem", "setitem"):
        return _of_index(*operands[:2])
    if not all(kind_of(each) in (bool, int, float, complex) for each in operands):
        return []
    name, left, right = name.removeprefix("i"), operands[0], operands[-1]
    if name in DIVISIONS:
        return [DataError(ZeroDivisionError("division by zero"), lambda: right == 0, isinstance(right, Traced))]
    if name != "pow" or complex in map(kind_of, operands):
        return []
    return [
        DataError(ZeroDivisionError("zero to a negative power"), lambda: (left == 0) & (right < 0)),
        DataError(OverflowError("the power is out of range"), lambda: _overflows(left**right, left, right)),
    ]


def _of_index(array: Any, key: Any) -> list[DataError]:
    if type(array) in (list, tuple) and isinstance(key, Traced):
        return [DataError(IndexError("an index is out of range"), lambda: (key < -len(array)) | (key >= len(array)))]
    if kind_of(array) is not np.ndarray:
        return []
    parts = [part for part in (key if isinstance(key, tuple) else (key,)) if part is not None]
    ranks = [
        0 if part is ... else as_array(part).ndim if _dtype_kind(part) == "b" else 1 for part in parts
    ]  # how many axes each takes
    ranks = [array.ndim - sum(ranks) if part is ... else rank for part, rank in zip(parts, ranks, strict=True)]
    sizes = [array.shape[sum(ranks[:at]) :][:1] for at in range(len(parts))]
    pairs = [(part, size[0]) for part, size in zip(parts, sizes, strict=True) if size and _dtype_kind(part) in "iu"]

    def occurs() -> object:
        tests = [(part < -size) | (part >= size) for part, size in ((_indices(a), b) for a, b in pairs)]
        return reduce(operator.or_, (each.any() if kind_of(each) is np.ndarray else each for each in tests))

    return [DataError(IndexError("an index is out of bounds"), occurs)] if is_traced(pairs) else []


def _indices(part: Any) -> Any:
    return part if kind_of(part) is int else as_array(part).astype(np.int64)


def _dtype_kind(part: object) -> str:
    if kind_of(part) is int:
        return "i"
    return "O" if part is ... or isinstance(part, slice) else str(as_array(part).dtype.kind)


def _overflows(result: Any, *args: Any) -> Any:
    return reduce(operator.and_, map(_numpy.isfinite, args)) & _numpy.isinf(result)


def of_call(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], operation: Callable[[], Any]
) -> list[DataError]:
    """`operation` makes the call once, and then keeps its result."""
    name, module = getattr(function, "__name__", None), getattr(function, "__module__", None) or ""
    if isinstance(owner := getattr(function, "__self__", None), Array):
        args = [owner, *args]
        name = next((each for each in _EXTREMES if getattr(Array, each, None) is function.__func__), None)
    if not isinstance(name, str) or not isinstance(module, str) or not is_traced(args):
        return []
    first = args[0]
    if function is divmod:
        return of_operator("divmod", args)
    if function in (int, round, math.floor, math.ceil, math.trunc) and len(args) == 1 and _is_float(first):
        return [
            DataError(ValueError("cannot convert float NaN to integer"), lambda: _numpy.isnan(first)),
            DataError(OverflowError("cannot convert float infinity to integer"), lambda: _numpy.isinf(first)),
        ]
    if module == "math" and name in _MATH_DOMAINS | _MATH_RANGES:
        return _of_math(name, operation, args)
    if module.startswith(("numpy.linalg", "scipy.linalg")):
        return [DataError(np.linalg.LinAlgError(f"{name} fails for this matrix"), partial(_linalg_fails, operation))]
    if name in _EXTREMES and isinstance(first, Array) and not {"initial", "default"} & kwargs.keys():
        return _of_extreme(function, first, args[1:], kwargs)
    return []


def _is_float(item: Any) -> bool:
    return kind_of(item) is float or (isinstance(item, Array) and item.dtype.kind == "f")


_MATH_DOMAINS = frozenset("sqrt isqrt log log2 log10 log1p asin acos acosh atanh sin cos tan fmod".split())
_OUTSIDE: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(["sqrt", "isqrt"], lambda x: x < 0),
    **dict.fromkeys(["log", "log2", "log10"], lambda x: x <= 0),
    **dict.fromkeys(["asin", "acos"], lambda x: abs(x) > 1),
}
CHECKED_CALLS = frozenset([id(divmod), *(id(getattr(math, name)) for name in _OUTSIDE)])
_MATH_RANGES = frozenset("exp exp2 expm1 sinh cosh pow ldexp".split())
_EXTREMES = frozenset("min max amin amax argmin argmax nanmin nanmax ptp".split())


def _linalg_fails(operation: Callable[[], object]) -> object:
    with handled("LinAlgError", active().any_var()) as conditions:
        operation()
    return bool(conditions) and wrapped(~reduce(operator.and_, conditions))


def _of_math(name: str, operation: Callable[[], Any], args: Sequence[Any]) -> list[DataError]:
    """As CPython does it: NaN from numbers, or an infinity from finite ones, is an error."""

    def is_undefined() -> object:
        if name in _OUTSIDE and len(args) == 1:
            return _OUTSIDE[name](args[0])
        is_new_nan = _numpy.isnan(operation()) & ~reduce(operator.or_, map(_numpy.isnan, args))
        is_pole = name in _MATH_DOMAINS or (name == "pow" and args[0] == 0)
        return is_new_nan | (is_pole & _overflows(operation(), *args))

    errors = [DataError(ValueError("math domain error"), is_undefined, name in _OUTSIDE)]
    if name in _MATH_RANGES:
        errors.append(DataError(OverflowError("math range error"), lambda: _overflows(operation(), *args)))
    return errors


def _of_extreme(function: object, array: Array, rest: Sequence[Any], kwargs: dict[str, Any]) -> list[DataError]:
    if function in (min, max):
        axis: Any = () if rest or not array.ndim else 0
    else:
        axis = kwargs.get("axis", rest[0] if rest else None)
    axes = range(array.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    count = OVERRIDES[math.prod]([array.shape[each] for each in axes])
    error = ValueError("there is no least or greatest of no values")
    return [DataError(error, lambda: count == 0)] if isinstance(count, Traced) else []


def checked(errors: Sequence[DataError], operation: Callable[[], object]) -> object:
    """The assertions stand on the number itself. A check of the whole model would cost a copy of its results."""

    def guarded(item: object) -> object:
        if not isinstance(item, Number) or not isinstance(item.content, Var):
            return item
        return Number(assertion(flag_var(fails), item.content, f"{type(error).__name__}: {error}"))

    result = operation()
    for error, occurs, _ in errors if active().checks else ():
        if (fails := flag_of(occurs())) is True:
            check(False, error)
        elif fails is not False:
            result = map_leaves(guarded, result)
    return result


def tested(errors: Sequence[DataError], operation: Callable[[], object]) -> object:
    """The trace follows this function, as it does the user's."""
    for error, occurs, _ in errors:
        if occurs():
            raise error
    return operation()
