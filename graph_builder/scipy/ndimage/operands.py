"""The arguments and results of `scipy.ndimage`'s compiled functions, which compute in float64 whatever the dtype."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from graph_builder.dims import Dim
from graph_builder.dsl.control import cond
from graph_builder.dsl.var import Var
from graph_builder.errors import DTypeError, UnsupportedError
from graph_builder.numpy.common.promotion import as_var, kind_of, select
from graph_builder.numpy.common.static_types import Operand, op, xp
from graph_builder.types import Array, DType

Output: TypeAlias = Var | Array  # only its dtype and its shape are read


def _checked(dtype: DType) -> DType:
    if dtype.kind not in "biu" and dtype not in (np.float32, np.float64):
        raise DTypeError(f"scipy.ndimage does not support arrays of {dtype}.")
    return dtype


def image(like: Var, item: Operand) -> Var:
    return as_var(like, item, _checked(np.dtype(kind_of(item))))


def fixed(item: Any, what: str) -> Array:
    """The values of an argument that decides which nodes are written."""
    values = item.constant if isinstance(item, Var) else None if isinstance(item, Dim) else np.asarray(item)
    if values is None:
        raise UnsupportedError(f"scipy.ndimage needs {what} while the model is built, so it cannot depend on an input.")
    return values


def truncated(x: Var, dtype: DType) -> Var:
    """C's conversion, which filters apply: fractions are dropped, and integers that are out of range wrap around."""
    if x.dtype == _checked(dtype) or dtype.kind == "f":
        return x.astype(dtype)
    if dtype == np.uint64 and x.dtype.kind == "f":
        is_large = x >= 2.0**63
        return select(is_large, x - 2.0**64, x).astype(np.int64).astype(dtype)
    return x.astype(np.int64).astype(dtype)


def rounded(x: Var, dtype: DType) -> Var:
    """The conversion that interpolation applies: halves round away from zero, and integers saturate."""
    if _checked(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        half = 0.5 if dtype.kind == "u" else op.Sign(x) * 0.5
        x = op.Clip(x + half, float(limits.min), float(limits.max))
        return x.astype(dtype) if dtype.itemsize < 8 else truncated(x, dtype)
    return truncated(x, dtype)


def unless_empty(like: Var, output: Output, compute: Callable[[], Var]) -> Var:
    """An axis without elements has none to extend it with, so `compute` runs only if there is something to write."""
    shape = output.shape
    result: Var = cond(
        output.size > 0,
        lambda: compute().with_shape(shape),
        lambda: xp.broadcast_to(as_var(like, 0, output.dtype), shape),
    )
    return result
