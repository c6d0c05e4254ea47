"""NumPy's ufuncs. NumPy itself says which types each one computes in; a function here gets operands of those types."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Dim
from graph_builder.dsl.namespaces import op
from graph_builder.dsl.registry import FUNCTIONS, implements
from graph_builder.dsl.var import ComplexOperandError, Var, readable
from graph_builder.errors import DTypeError, SignatureError
from graph_builder.numpy import mathematics
from graph_builder.numpy.promotion import compute, kind_of, lift, promoted, select, widened

_COMPARISONS = {
    "equal": "Equal",
    "less": "Less",
    "greater": "Greater",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
}
_DIRECT = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "matmul": "MatMul"}


def _call(name: str, kernel: Callable[..., Any], first: Var, *operands: Any, dtype: Any = None) -> Any:
    ufunc = getattr(np, name, np.exp)  # SciPy's erf and expit promote as exp does
    emitter = first._emitter
    if name in _DIRECT and dtype is None and _has_one_float_type(operands):
        values = [readable(emitter, each) if isinstance(each, Var) else each for each in operands]
        return Var(emitter, emitter.call("", _DIRECT[name], values, {})[0])
    if any(isinstance(each, Var) and each.dtype is None for each in operands) and name in _DIRECT | _COMPARISONS:
        return getattr(op, (_DIRECT | _COMPARISONS)[name])(*operands)
    kinds = [kind_of(each) for each in operands]
    if any(getattr(kind, "kind", "") in ("O", "U") for kind in kinds):
        return kernel(*(lift(first, each) for each in operands))
    if any(np.dtype(kind).kind == "c" for kind in kinds):
        raise ComplexOperandError
    try:
        signature = (None,) * ufunc.nin + (dtype and np.dtype(dtype),) * ufunc.nout
        dtypes = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature)
    except TypeError as error:
        given = " and ".join(getattr(kind, "__name__", str(kind)) for kind in kinds)
        is_plain = "not supported for the input types" in str(error)
        raise DTypeError(f"it is not defined for {given}." if is_plain else f"{error}.".replace("..", ".")) from None
    if name in (*_COMPARISONS, "not_equal"):
        dtypes = (_comparable(operands, dtypes[:2]),) * 2
    return kernel(*(lift(first, each, wanted) for each, wanted in zip(operands, dtypes, strict=False)))


def _has_one_float_type(operands: tuple[Any, ...]) -> bool:
    a, b = (getattr(each, "dtype", None) for each in operands)
    return a is b and getattr(a, "kind", "") == "f"


def _comparable(operands: tuple[Any, ...], dtypes: tuple[Any, ...]) -> Any:
    """NumPy compares integers by value, even where one does not fit the type of the other."""
    dtype = np.result_type(*dtypes)
    if dtype.kind not in "iu":
        return dtype
    if any(type(each) is int and not np.iinfo(dtype).min <= each <= np.iinfo(dtype).max for each in operands):
        return np.float64
    return np.int64 if dtype != np.uint64 and Dim in map(type, operands) else dtype


def _outer(name: str, first: Var, a: Any, b: Any) -> Any:
    a, b = lift(first, a), lift(first, b)
    return FUNCTIONS[name](first, a[(..., *[None] * b.ndim)], b)


def _by_kind(op_type: str, for_bools: str) -> Callable[..., Var]:
    return lambda a, *rest: getattr(op, for_bools)(a, *rest) if a.dtype == bool else compute(op_type, a, *rest)


def _compare(op_type: str) -> Callable[[Var, Var], Var]:
    return lambda a, b: getattr(op, op_type)(widened(op_type, a), widened(op_type, b))


def _logical(op_type: str) -> Callable[..., Var]:
    return lambda *operands: getattr(op, op_type)(*(each.astype(bool) for each in operands))


def _is_integral(x: Var) -> bool:
    return bool(x.dtype.kind in "biu")


def _for_floats(kernel: Callable[[Var], Var]) -> Callable[[Var], Var]:
    return lambda x: x if _is_integral(x) else kernel(x)


def _float_test(op_type: str) -> Callable[[Var], Var]:
    return lambda x: getattr(op, op_type)(x if x.dtype in (np.float32, np.float64) else x.astype(np.float32))


def _divisor(b: Var) -> Var:
    """NumPy divides integers by zero to get zero, where runtimes stop."""
    content = b.value.content
    return (
        b if content is not None and all(isinstance(item, int) and item for item in content) else select(b == 0, 1, b)
    )


def _rounds_down(b: Var, rest: Var) -> Var:
    return (rest != 0) & ((b < 0) != (rest < 0))


def _fmod(a: Var, b: Var) -> Var:
    if not _is_integral(a):
        return compute("Mod", a, b, fmod=1)
    b = _divisor(b)
    return a - compute("Div", a, b) * b


def _remainder(a: Var, b: Var) -> Var:
    if _is_integral(a):
        return compute("Mod", a, _divisor(b))
    rest = _fmod(a, b)
    return select(_rounds_down(b, rest), rest + b, rest)


def _floor_divide(a: Var, b: Var) -> Var:
    if not _is_integral(a):
        rest = _fmod(a, b)
        return select(b == 0, a / b, op.Round((a - rest) / b) - _rounds_down(b, rest).astype(a.dtype))
    safe = _divisor(b)
    quotient = compute("Div", a, safe)
    if a.dtype.kind == "i":
        quotient = quotient - (compute("Mod", a, safe) != a - quotient * safe).astype(a.dtype)
    return quotient if safe is b else quotient * (b != 0).astype(a.dtype)


def _power(a: Var, b: Var) -> Var:
    if _is_integral(a) and any(isinstance(item, int) and item < 0 for item in b.value.content or ()):
        raise DTypeError("integers cannot be raised to negative powers. Cast the base to a float type.")
    if _is_integral(a) and b.shape == () and (exponent := b.constant):  # a runtime's Pow rounds large integers
        result = a
        for bit in f"{int(exponent):b}"[1:]:
            result = result * result * a if bit == "1" else result * result
        return result
    if _is_integral(a) and a.dtype != np.int64:  # a runtime's Pow does not wrap around
        return op.Pow(a.astype(np.int64), b.astype(np.int64)).astype(a.dtype)  # type: ignore[no-any-return]
    return compute("Pow", a, b)


def _shift(a: Var, b: Var, left: bool) -> Var:
    """BitShift takes unsigned integers only, until opset 28."""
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
        if a.dtype == bool or a._emitter.opset >= 18:
            return _by_kind(op_type, for_bools)(a, b)
        weights = np.uint64(1) << np.arange(8 * a.dtype.itemsize, dtype=np.uint64)
        left, right = (op.Mod(op.Div(each.astype(np.uint64)[..., None], weights), 2) for each in (a, b))
        return common_bits(a, b, op.MatMul(left * right, weights).astype(a.dtype))

    return kernel


def _skipping_nan(kernel: Callable[[Var, Var], Any]) -> Callable[[Var, Var], Var]:
    return lambda a, b: kernel(a, b) if _is_integral(a) else select(a != a, b, select(b != b, a, kernel(a, b)))


def _truncate(x: Var) -> Var:
    return select(x < 0, op.Ceil(x), op.Floor(x))


def _sign(x: Var) -> Var:
    """In half precision, onnxruntime's Sign of NaN is 0."""
    return compute("Sign", x.astype(np.float32) if x.dtype == np.float16 else x).astype(x.dtype)


def _reciprocal(x: Var) -> Var:
    return x * (abs(x) == 1).astype(x.dtype) if _is_integral(x) else op.Reciprocal(x)


_KERNELS: dict[str, Callable[..., Any]] = {
    "add": _by_kind("Add", "Or"),
    "multiply": _by_kind("Mul", "And"),
    "maximum": _by_kind("Max", "Or"),
    "minimum": _by_kind("Min", "And"),
    "fmax": _skipping_nan(_by_kind("Max", "Or")),
    "fmin": _skipping_nan(_by_kind("Min", "And")),
    "absolute": _by_kind("Abs", "Identity"),
    "bitwise_and": _bitwise("BitwiseAnd", "And", lambda a, b, both: both),
    "bitwise_or": _bitwise("BitwiseOr", "Or", lambda a, b, both: a + b - both),
    "bitwise_xor": _bitwise("BitwiseXor", "Xor", lambda a, b, both: a + b - both - both),
    "invert": lambda x: op.Not(x) if x.dtype == bool else -x - 1,
    "left_shift": partial(_shift, left=True),
    "right_shift": partial(_shift, left=False),
    "subtract": partial(compute, "Sub"),
    "divide": partial(compute, "Div"),
    "matmul": partial(compute, "MatMul"),
    "negative": partial(compute, "Neg"),
    "fabs": partial(compute, "Abs"),
    "sign": _sign,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": _reciprocal,
    "power": _power,
    "float_power": _power,
    "fmod": _fmod,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "divmod": lambda a, b: (_floor_divide(a, b), _remainder(a, b)),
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
    **mathematics.KERNELS,
}
FUNCTIONS.update({name: partial(_call, name, kernel) for name, kernel in _KERNELS.items()})
FUNCTIONS.update({f"{name}.outer": partial(_outer, name) for name in _KERNELS})


@implements("where")
def where(first: Var, condition: Any, x: Any = None, y: Any = None) -> Any:
    if (x is None) != (y is None):
        raise SignatureError("numpy.where takes both of x and y, or neither.")
    condition = lift(first, condition, bool)
    return condition.nonzero() if x is None else select(condition, x, y)


@implements("clip")
def clip(first: Var, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Var:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = lift(first, a)
    if _is_integral(x) and x.dtype != bool:  # a bound outside the type's range has no effect
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    x, *bounds = promoted(first, [x, *(bound for bound in (low, high) if bound is not None)])
    if (
        bounds
        and all(bound.shape == () and bound.value.tensor for bound in bounds)
        and x.dtype.kind == "f"
        and x._emitter.opset >= 11
    ):
        numbers = [float(bound.value.tensor.numpy()) for bound in bounds if bound.value.tensor]
        if len(bounds) == 2 and numbers[0] <= numbers[1]:  # Clip's defaults are finite, so it needs both bounds
            return op.Clip(x, *bounds)  # type: ignore[no-any-return]
    x = x if low is None else _KERNELS["maximum"](x, bounds[0])
    return x if high is None else _KERNELS["minimum"](x, bounds[-1])


@implements("round", "around")
def round_(first: Var, a: Var, decimals: int = 0) -> Var:
    if _is_integral(a) and decimals >= 0:
        return a
    if decimals == 0:
        return compute("Round", a)
    scale = 10.0 ** abs(decimals)
    return (op.Round(a * scale) / scale if decimals > 0 else op.Round(a / scale) * scale).astype(a.dtype)  # type: ignore[no-any-return]


@implements("isclose")
def isclose(first: Var, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = promoted(first, [a, b, 1.0])[:2]
    close = ((abs(a - b) <= atol + rtol * abs(b)) & (abs(b) != np.inf)) | (a == b)
    return close | ((a != a) & (b != b)) if equal_nan else close


@implements("nan_to_num")
def nan_to_num(first: Var, x: Var, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Var:
    if _is_integral(x):
        return x
    largest = float(np.finfo(x.dtype).max)
    finite = select(
        x == np.inf,
        largest if posinf is None else posinf,
        select(x == -np.inf, -largest if neginf is None else neginf, x),
    )
    return select(x != x, nan, finite)
