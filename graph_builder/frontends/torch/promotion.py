"""torch's type promotion: the dtype that a call computes in, and its operands as values of that dtype."""

from collections.abc import Callable
from functools import reduce, wraps
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from numpy.typing import DTypeLike
from onnx import TensorProto

from graph_builder.dims import Condition, Dim
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import like, result_dtype
from graph_builder.interop import native
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.complex.complex_var import ComplexVar, as_complex, is_complex, part_dtype
from graph_builder.types import DTYPES, DType

Scalar: TypeAlias = complex | Dim | Condition | Var  # a Var here has no axes, and comes from `.item()`
Operand: TypeAlias = Scalar | ComplexVar
_F = TypeVar("_F", bound=Callable[..., Any])

BFLOAT16 = DTYPES[TensorProto.BFLOAT16]
HALVES = (np.dtype(np.float16), BFLOAT16)
_BOOL, _INTEGER, _FLOAT, _COMPLEX = range(4)
_OF_NUMBERS = {bool: np.bool_, Condition: np.bool_, complex: np.complex64}


def _category(dtype: DType) -> int:
    return {"b": _BOOL, "i": _INTEGER, "u": _INTEGER, "c": _COMPLEX}.get(dtype.kind, _FLOAT)


def _promote_types(a: DType, b: DType) -> DType:
    low, high = sorted((a, b), key=_category)
    if a == b or _category(low) < _FLOAT <= _category(high):  # no integer widens a float
        return high
    return np.result_type(op_math(a), op_math(b))


def _priority(x: Operand) -> tuple[int, DType]:
    """Tensors with axes come first, then those without, then numbers."""
    if isinstance(x, (Var, ComplexVar)):
        return int(x.ndim == 0), x.dtype
    return 2, native(torch.get_default_dtype()) if isinstance(x, float) else np.dtype(
        _OF_NUMBERS.get(type(x), np.int64)
    )


def common_dtype(*operands: Operand) -> DType:
    """`torch.result_type`. An operand of a lower priority counts only if it is of a higher category."""
    ranked = list(map(_priority, operands))
    groups = ([dtype for own, dtype in ranked if own == priority] for priority in range(3))
    found, *others = (reduce(_promote_types, group) for group in groups if group)
    for dtype in others:
        if _category(dtype) > _category(found):
            found = _promote_types(found, np.dtype(np.complex64) if _category(found) == _FLOAT else dtype)
    return found


def is_number(x: object, number: float) -> bool:
    """Whether an operand is this Python number."""
    return isinstance(x, (int, float, complex)) and x == number


def op_math(dtype: DType) -> DType:
    """The dtype that torch computes in, for results of this one."""
    return np.dtype(np.float32) if dtype in HALVES else dtype


def finfo(dtype: DType) -> Any:
    """Unlike NumPy's, it knows bfloat16."""
    return torch.finfo(getattr(torch, dtype.name))


def cast(x: Operand, dtype: DTypeLike) -> Any:
    """A Var of this dtype. Integers wrap around. Real stays real and complex stays complex, in that precision."""
    dtype = np.dtype(dtype)
    if is_complex(x):
        return x != 0 if dtype.kind == "b" and isinstance(x, ComplexVar) else as_complex(like(), x, op_math(dtype))
    if dtype.kind == "c":
        dtype = part_dtype(dtype)
    if isinstance(x, (int, float)):
        with np.errstate(all="ignore"):
            return as_var(like(), np.array(x).astype(dtype))
    return x.astype(dtype) if isinstance(x, Var) else as_var(like(), x, dtype)


def promoted(*operands: Operand | None, dtype: DTypeLike | None = None) -> list[Any]:
    """The operands in one dtype, by default the result's."""
    dtype = result_dtype() if dtype is None else dtype
    return [None if x is None else cast(x, dtype) for x in operands]


def promoted_factors(*operands: Operand) -> list[Any]:
    """As `promoted`, but in float32 for a scalar that a half may not hold: torch does not round a factor to it."""
    dtype = result_dtype()
    is_narrow = dtype in HALVES and not all(_holds(dtype, x) for x in operands)
    return promoted(*operands, dtype=np.float32 if is_narrow else dtype)


def _holds(dtype: DType, x: Operand) -> bool:
    if isinstance(x, (int, float)):
        limits = finfo(dtype)
        return x == 0 or limits.tiny <= abs(x) <= limits.max
    return isinstance(x, Var) and (x.ndim > 0 or x.dtype == dtype)


def is_half(x: object) -> bool:
    return isinstance(x, Var) and x.dtype in HALVES


def widened(x: Any) -> Any:
    """float32 for a float16 or bfloat16 tensor, also in a list. Anything else is returned as it is."""
    if isinstance(x, (list, tuple)):
        return type(x)(map(widened, x))
    return x.astype(np.float32) if is_half(x) else x


def in_float32(converter: _F) -> _F:
    """For a formula that must not round at each step: its float16 and bfloat16 tensors arrive as float32."""

    @wraps(converter)
    def convert(*args: object, **kwargs: object) -> Any:
        return converter(*map(widened, args), **{name: widened(each) for name, each in kwargs.items()})

    return convert  # type: ignore[return-value]


def elementwise(formula: Callable[..., Any]) -> Callable[..., Any]:
    """For a formula whose arguments are all operands: they arrive as Vars of the dtype that torch computes in."""

    def convert(*args: Operand | None, **kwargs: Operand | None) -> Any:
        dtype = op_math(result_dtype())
        keywords = dict(zip(kwargs, promoted(*kwargs.values(), dtype=dtype), strict=True))
        return formula(*promoted(*args, dtype=dtype), **keywords)

    return convert if isinstance(formula, np.ufunc) else wraps(formula)(convert)


def in_result_dtype(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `elementwise`, for a function that rounds once at most, and so can stay in float16 or bfloat16."""
    return lambda *operands: function(*promoted(*operands))
