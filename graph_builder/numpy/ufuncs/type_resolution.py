"""NumPy's ufuncs. NumPy itself says which types each one computes in; a function here gets operands of those types."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Dim
from graph_builder.dsl.numpy_dispatch import FUNCTIONS
from graph_builder.dsl.var import ComplexOperandError, Var, apply
from graph_builder.errors import DTypeError
from graph_builder.numpy.common.promotion import compute, fits_int32, kind_of, lift, select, widened
from graph_builder.numpy.common.static_types import AnyDType, Casting, Operand, op, xp
from graph_builder.numpy.linalg.matmul import matmul
from graph_builder.numpy.mathematics import arithmetic, elementary, floating_point
from graph_builder.numpy.mathematics.arithmetic import by_kind, is_integral

_COMPARISONS = {
    "equal": "Equal",
    "less": "Less",
    "greater": "Greater",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
}
_DIRECT = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "matmul": "MatMul"}
_FOR_BOOLS = {"subtract": " Use ^, or np.logical_xor.", "negative": " Use ~, or np.logical_not."}


def _numpys(name: str, count: int = 1) -> np.ufunc:
    """The ufunc that says which types to compute in. SciPy's promote as NumPy's functions of real analysis do."""
    ufunc: np.ufunc = getattr(np, name, np.exp if count == 1 else np.hypot)
    return ufunc


def _call(
    name: str,
    kernel: Callable[..., Any],
    first: Var,
    *operands: Any,
    dtype: AnyDType = None,
    casting: Casting = "same_kind",
    order: str = "K",
    subok: bool = True,
    where: Operand = True,  # without out=, NumPy leaves the other elements unset, so any value is right there
) -> Any:
    if any(isinstance(each, Var) and each.dtype is None for each in operands) and name in _DIRECT | _COMPARISONS:
        return getattr(op, (_DIRECT | _COMPARISONS)[name])(*operands)
    kinds = [kind_of(each) for each in operands]
    if any(getattr(kind, "kind", "") in ("O", "U") for kind in kinds):
        return apply(first, f"strings.{name}", operands)
    if any(np.dtype(kind).kind == "c" for kind in (*kinds, dtype)):
        raise ComplexOperandError
    dtypes = _operand_types(_numpys(name, len(operands)), tuple(kinds), dtype and np.dtype(dtype), casting)
    if name in (*_COMPARISONS, "not_equal"):
        if (outcome := _compared_by_value(name, first, operands, dtypes)) is not None:
            return outcome
        dtypes = (_comparable(operands, dtypes),) * 2
    result = kernel(*(lift(first, each, wanted) for each, wanted in zip(operands, dtypes, strict=True)))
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
    """The logarithm of an integer is often rounded up or down next, where log(1000) / log(10) < 3 would show."""
    whole = op.Round(log)
    return select(abs(log - whole) <= whole * float(np.finfo(log.dtype).eps), whole, log)


def _compared_by_value(name: str, first: Var, operands: tuple[Any, ...], dtypes: tuple[Any, ...]) -> Var | None:
    """NumPy compares integers by value. This is for those that no one integer type holds, and None for the others."""
    if any(dtype.kind not in "iu" for dtype in dtypes):
        return None
    compare = getattr(np, name)
    for side, (each, dtype) in enumerate(zip(operands, dtypes, strict=True)):
        if type(each) is int and not np.iinfo(dtype).min <= each <= np.iinfo(dtype).max:
            outcome = compare(0.0, each) if side else compare(each, 0.0)
            return xp.full_like(lift(first, operands[1 - side]), outcome, bool)
    if np.result_type(*dtypes).kind != "f":
        return None
    a, b = (lift(first, each, dtype) for each, dtype in zip(operands, dtypes, strict=True))
    is_negative, outcome = (a < 0, compare(-1, 0)) if a.dtype.kind == "i" else (b < 0, compare(0, -1))
    unsigned: Var = compare(a.astype(np.uint64), b.astype(np.uint64))
    return unsigned | is_negative if outcome else unsigned & ~is_negative


def _comparable(operands: tuple[Any, ...], dtypes: tuple[Any, ...]) -> Any:
    """A symbolic size need not fit the type of the integers that it is compared with."""
    dtype = np.result_type(*dtypes)
    has_size = any(isinstance(each, Dim) for each in operands)
    return np.int64 if dtype.kind in "iu" and dtype != np.uint64 and has_size else dtype


def _outer(name: str, first: Var, a: Operand, b: Operand, **keywords: object) -> Any:
    a, b = lift(first, a), lift(first, b)
    return FUNCTIONS[name](first, a[(..., *[None] * b.ndim)], b, **keywords)


def _compare(op_type: str) -> Callable[[Var, Var], Var]:
    return lambda a, b: getattr(op, op_type)(widened(op_type, a), widened(op_type, b))


def _logical(op_type: str) -> Callable[..., Var]:
    return lambda *operands: getattr(op, op_type)(*(each.astype(bool) for each in operands))


def _for_floats(kernel: Callable[[Var], Var]) -> Callable[[Var], Var]:
    return lambda x: x if is_integral(x) else kernel(x)


def _float_test(op_type: str) -> Callable[[Var], Var]:
    return lambda x: getattr(op, op_type)(x if x.dtype in (np.float32, np.float64) else x.astype(np.float32))


def _skipping_nan(kernel: Callable[[Var, Var], Any]) -> Callable[[Var, Var], Var]:
    return lambda a, b: kernel(a, b) if is_integral(a) else select(a != a, b, select(b != b, a, kernel(a, b)))


def _truncate(x: Var) -> Var:
    return op.Sign(x) * op.Floor(abs(x))


def _sign(x: Var) -> Var:
    """ONNX does not say what the Sign of NaN is, and onnxruntime 1.23 reads it from bit 31 of some int64 values."""
    if is_integral(x):
        return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    return op.Where(_float_test("IsNaN")(x), x, compute("Sign", x))


def _extreme(op_type: str, for_bools: str, comparison: str) -> Callable[[Var, Var], Var]:
    """onnxruntime 1.23 misorders int64 values that differ in bit 31, but for scalars, and in Less and Greater."""

    def kernel(a: Var, b: Var) -> Var:
        if a.dtype == np.int64 and not (a.ndim == b.ndim == 0 or (fits_int32(a) and fits_int32(b))):
            wins: Var = getattr(op, comparison)(a, b)
            return b + (a - b) * wins.astype(np.int64)  # faster than Where, and as exact
        return by_kind(op_type, for_bools)(a, b)

    return kernel


def _reciprocal(x: Var) -> Var:
    return x * (abs(x) == 1).astype(x.dtype) if is_integral(x) else op.Reciprocal(x)


_KERNELS: dict[str, Callable[..., Any]] = {
    "add": by_kind("Add", "Or"),
    "multiply": by_kind("Mul", "And"),
    "maximum": _extreme("Max", "Or", "Greater"),
    "minimum": _extreme("Min", "And", "Less"),
    "fmax": _skipping_nan(_extreme("Max", "Or", "Greater")),
    "fmin": _skipping_nan(_extreme("Min", "And", "Less")),
    "absolute": by_kind("Abs", "Identity"),
    "subtract": partial(compute, "Sub"),
    "divide": partial(compute, "Div"),
    "matmul": matmul,
    "negative": partial(compute, "Neg"),
    "fabs": partial(compute, "Abs"),
    "sign": _sign,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": _reciprocal,
    "floor": _for_floats(partial(compute, "Floor")),
    "ceil": _for_floats(partial(compute, "Ceil")),
    "rint": partial(compute, "Round"),
    "trunc": _for_floats(_truncate),
    "modf": lambda x: (select(abs(x) == np.inf, 0, x - (whole := _truncate(x))), whole),
    "isnan": _float_test("IsNaN"),
    "isinf": _float_test("IsInf"),
    "isfinite": lambda x: ~(_float_test("IsNaN")(x) | _float_test("IsInf")(x)),
    "not_equal": lambda a, b: op.Not(_compare("Equal")(a, b)),
    **{name: _compare(op_type) for name, op_type in _COMPARISONS.items()},
    **{f"logical_{name}": _logical(name.title()) for name in ("and", "or", "xor", "not")},
    **arithmetic.KERNELS,
    **floating_point.KERNELS,
    **elementary.KERNELS,
}


def register_ufuncs(kernels: dict[str, Callable[..., Any]]) -> None:
    FUNCTIONS.update({name: partial(_call, name, kernel) for name, kernel in kernels.items()})


register_ufuncs(_KERNELS)
BINARY = [name for name in _KERNELS if (_numpys(name).nin, _numpys(name).nout, _numpys(name).signature) == (2, 1, None)]
FUNCTIONS.update({f"{name}.outer": partial(_outer, name) for name in BINARY})
