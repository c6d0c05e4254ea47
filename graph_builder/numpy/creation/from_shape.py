"""Arrays from a shape or a value: `zeros`, `full`, `eye` and the like. They ignore `order=`, as `from_data` does."""

from functools import partial
from typing import Any

import numpy as np

from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, dtype_of
from graph_builder.numpy.common.arguments import check_device
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import AnyDType, Count, Counts, Operand, op, xp
from graph_builder.numpy.creation.ranges import arange
from graph_builder.numpy.manipulation.shapes import broadcast_to


@implements("full")
def full(
    like: Var,
    shape: Counts,
    fill_value: Operand,
    dtype: AnyDType = None,
    order: str = "C",
    *,
    device: str | None = None,
) -> Var:
    check_device(device)
    return broadcast_to(like, as_var(like, fill_value, dtype), shape)


@implements("full_like")
def full_like(
    like: Var,
    a: Operand,
    fill_value: Operand,
    dtype: AnyDType = None,
    order: str = "K",
    subok: bool = True,
    shape: Counts | None = None,
    *,
    device: str | None = None,
) -> Var:
    check_device(device)
    x = as_var(like, a)
    fill = as_var(like, fill_value, dtype or dtype_of(x))
    if shape is not None or (x.shape is not None and (fill.ndim or all(isinstance(size, int) for size in x.shape))):
        return broadcast_to(like, fill, x.shape if shape is None else shape)
    return op.Expand(fill, op.Shape(x))


def _filled(
    fill: int, like: Var, shape: Counts, dtype: AnyDType = None, order: str = "C", *, device: str | None = None
) -> Var:
    return full(like, shape, fill, dtype or np.float64, device=device)


def _filled_like(
    fill: int,
    like: Var,
    a: Operand,
    dtype: AnyDType = None,
    order: str = "K",
    subok: bool = True,
    shape: Counts | None = None,
    *,
    device: str | None = None,
) -> Var:
    is_text = np.dtype(dtype or dtype_of(as_var(like, a))).kind in "OU"
    return full_like(like, a, "1" * fill if is_text else fill, dtype, shape=shape, device=device)


for _name, _fill in (("zeros", 0), ("ones", 1), ("empty", 0)):
    implements(_name)(partial(_filled, _fill))
    implements(f"{_name}_like")(partial(_filled_like, _fill))


def columns_and_rows(like: Var, rows: Any, columns: Any, k: Count) -> tuple[Var, Var]:
    """A row and a column of indices that are equal on the diagonal `k`. Comparing them needs no integer matrix."""
    row = arange(like, rows)[:, None]
    return arange(like, rows if columns is None else columns), row if isinstance(k, int) and k == 0 else row + k


@implements("eye")
def eye(
    like: Var,
    N: Count,  # noqa: N803
    M: Count | None = None,  # noqa: N803
    k: Count = 0,
    dtype: AnyDType = float,
    order: str = "C",
    *,
    device: str | None = None,
) -> Var:
    check_device(device)
    return xp.equal(*columns_and_rows(like, N, M, k)).astype(dtype or float)


@implements("identity")
def identity(like: Var, n: Count, dtype: AnyDType = None) -> Var:
    return eye(like, n, dtype=dtype)
