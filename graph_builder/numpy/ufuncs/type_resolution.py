"""Calling a ufunc. NumPy resolves the dtypes that it computes in, and its kernel gets operands of those dtypes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Dim
from graph_builder.dsl.numpy_dispatch import FUNCTIONS
from graph_builder.dsl.var import ComplexOperandError, Var, apply
from graph_builder.errors import DTypeError
from graph_builder.numpy.common.promotion import as_var, kind_of, select
from graph_builder.numpy.common.static_types import AnyDType, Casting, Operand, op, xp

COMPARISONS = {
    "equal": "Equal",
    "less": "Less",
    "greater": "Greater",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
}
_DIRECT = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "matmul": "MatMul"}
_FOR_BOOLS = {"subtract": " Use ^, or np.logical_xor.", "negative": " Use ~, or np.logical_not."}


def _numpy_ufunc(name: str, count: int = 1) -> np.ufunc:
    """The NumPy ufunc that resolves the dtypes. SciPy's ufuncs promote as `np.exp` and `np.hypot` do."""
    ufunc: np.ufunc = getattr(np, name, np.exp if count == 1 else np.hypot)
    return ufunc


def _call(
    name: str,
    kernel: Callable[..., Any],
    like: Var,
    *operands: Any,
    dtype: AnyDType = None,
    casting: Casting = "same_kind",
    order: str = "K",
    subok: bool = True,
    where: Operand = True,  # without out=, NumPy leaves the other elements unset, so any value is right there
) -> Any:
    if any(isinstance(each, Var) and each.dtype is None for each in operands) and name in _DIRECT | COMPARISONS:
        return getattr(op, (_DIRECT | COMPARISONS)[name])(*operands)
    kinds = [kind_of(each) for each in operands]
    if any(getattr(kind, "kind", "") in ("O", "U") for kind in kinds):
        return apply(like, f"strings.{name}", operands)
    if any(np.dtype(kind).kind == "c" for kind in (*kinds, dtype)):
        raise ComplexOperandError
    dtypes = _operand_types(_numpy_ufunc(name, len(operands)), tuple(kinds), dtype and np.dtype(dtype), casting)
    if name in (*COMPARISONS, "not_equal"):
        if (outcome := _compared_by_value(name, like, operands, dtypes)) is not None:
            return outcome
        dtypes = (_comparable(operands, dtypes),) * 2
    result = kernel(*(as_var(like, each, wanted) for each, wanted in zip(operands, dtypes, strict=True)))
    return _exact_at_powers(result) if name in ("log2", "log10") and np.dtype(kinds[0]).kind in "iu" else result


def _operand_types(ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: AnyDType, casting: Casting) -> tuple[Any, ...]:
    signature: Any = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    try:
        return ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature, casting=casting)[: ufunc.nin]
    except TypeError:
        given = " and ".join(getattr(kind, "__name__", str(kind)) for kind in kinds)
        asked = "" if dtype is None else f" with dtype={dtype} and casting={casting!r}"
        advice = _FOR_BOOLS.get(ufunc.__name__, "") if all(np.dtype(kind) == bool for kind in kinds) else ""
        raise DTypeError(f"it is not defined for {given}{asked}.{advice}") from None


def _exact_at_powers(log: Var) -> Var:
    """Snaps to a whole number within rounding error: log(1000) / log(10) < 3, and users often take the floor."""
    whole = op.Round(log)
    return select(abs(log - whole) <= whole * float(np.finfo(log.dtype).eps), whole, log)


def _compared_by_value(name: str, like: Var, operands: tuple[Any, ...], dtypes: tuple[Any, ...]) -> Var | None:
    """NumPy compares integers by value. This handles operands with no common integer type, else gives None."""
    if any(dtype.kind not in "iu" for dtype in dtypes):
        return None
    compare = getattr(np, name)
    for side, (each, dtype) in enumerate(zip(operands, dtypes, strict=True)):
        if type(each) is int and not np.iinfo(dtype).min <= each <= np.iinfo(dtype).max:
            outcome = compare(0.0, each) if side else compare(each, 0.0)
            return xp.full_like(as_var(like, operands[1 - side]), outcome, bool)
    if np.result_type(*dtypes).kind != "f":
        return None
    a, b = (as_var(like, each, dtype) for each, dtype in zip(operands, dtypes, strict=True))
    is_negative, outcome = (a < 0, compare(-1, 0)) if a.dtype.kind == "i" else (b < 0, compare(0, -1))
    unsigned: Var = compare(a.astype(np.uint64), b.astype(np.uint64))
    return unsigned | is_negative if outcome else unsigned & ~is_negative


def _comparable(operands: tuple[Any, ...], dtypes: tuple[Any, ...]) -> Any:
    """A symbolic size need not fit the type of the integers that it is compared with."""
    dtype = np.result_type(*dtypes)
    has_size = any(isinstance(each, Dim) for each in operands)
    return np.int64 if dtype.kind in "iu" and dtype != np.uint64 and has_size else dtype


def register_ufuncs(kernels: dict[str, Callable[..., Any]]) -> None:
    FUNCTIONS.update({name: partial(_call, name, kernel) for name, kernel in kernels.items()})
