"""Arrays from existing data. A model has no memory layout, so `order=` changes nothing.

The one way to observe a layout, `ravel(order="K")`, is refused.
"""

from collections.abc import Callable, Iterable
from typing import Any

from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.arguments import check_device
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import AnyDType, Counts, Operand, xp
from graph_builder.numpy.indexing.index_arrays import indices
from graph_builder.numpy.manipulation.shapes import with_rank


@implements("array")
def array(
    like: Var,
    object: Operand,
    dtype: AnyDType = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Var:
    x = as_var(like, object, dtype)
    return with_rank(x, ndmin) if ndmin else x


@implements("asarray", "asanyarray")
def asarray(
    like: Var,
    a: Operand,
    dtype: AnyDType = None,
    order: str | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
) -> Var:
    check_device(device)
    return as_var(like, a, dtype)


@implements("ascontiguousarray", "asfortranarray")
def ascontiguousarray(like: Var, a: Operand, dtype: AnyDType = None) -> Var:
    x = as_var(like, a, dtype)
    return x[None] if x.shape == () else x


@implements("asarray_chkfinite")
def asarray_chkfinite(like: Var, a: Operand, dtype: AnyDType = None, order: str | None = None) -> Var:
    x = as_var(like, a, dtype)
    return failing_unless(xp.isfinite(x).all(), x, "asarray_chkfinite needs finite values")


@implements("require")
def require(like: Var, a: Operand, dtype: AnyDType = None, requirements: Any = None) -> Var:
    return as_var(like, a, dtype)


@implements("astype")
def astype(like: Var, x: Operand, dtype: AnyDType, *, copy: bool = True, device: str | None = None) -> Var:
    return asarray(like, x, dtype, device=device)


@implements("copy")
def copy(like: Var, a: Operand, order: str | None = "K", subok: bool = False) -> Var:
    return as_var(like, a)


@implements("fromiter")
def fromiter(like: Var, iter: Iterable[Any], dtype: AnyDType, count: int = -1) -> Var:
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter, strict=False)]
    if len(items) < count:
        raise ShapeError(f"there are {len(items)} items, not {count}.")
    return as_var(like, items, dtype)


@implements("fromfunction")
def fromfunction(
    like: Var, function: Callable[..., Any], shape: Counts, *, dtype: AnyDType = float, **kwargs: object
) -> Any:
    return function(*indices(like, shape, dtype), **kwargs)
