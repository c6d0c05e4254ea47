"""Calls that give Python numbers, such as sizes and `.item()`, and assertions."""

from graph_builder.dims import Size, Truth
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import check
from graph_builder.frontends.torch.registry import aten, converts


@converts(aten.sym_size.int, aten.size.int)
def size(x: Var, axis: int) -> Size:
    found: Size = x.shape[axis]
    return found


@converts(aten.sym_numel, aten.numel)
def numel(x: Var) -> Size:
    return x.size


@converts(aten.item, aten._local_scalar_dense, aten.is_nonzero)
def item(x: Var) -> Var:
    return x.reshape(())


@converts(aten._assert_scalar, aten._assert_async)
def assertion(holds: Truth | Var, message: str = "an assertion fails") -> None:
    check(holds.astype(bool) if isinstance(holds, Var) else holds, message)


@converts(aten.sym_constrain_range, aten.sym_constrain_range_for_size)
def constrain_range(size: Size, *, min: int | None, max: int | None) -> None:
    if min is not None:
        check(size >= min, f"a size that the data decides must be at least {min}")
    if max is not None:
        check(size <= max, f"a size that the data decides must be at most {max}")


@converts(aten._assert_tensor_metadata, aten._print)
def ignored(*_args: object, **_kwargs: object) -> None:
    pass
