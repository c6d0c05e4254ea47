"""Calls that see how a tensor lies in memory. A model has no strides, so they follow from those of the example."""

import math
from collections.abc import Sequence
from typing import Any

from graph_builder.dims import Size, maximum, minimum, same
from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.torch.aliases import Alias
from graph_builder.frontends.torch.context import aliased_argument, check, like
from graph_builder.frontends.torch.data_movement import moves
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.frontends.torch.scalars import as_size
from graph_builder.numpy.common.lookup_tables import lookup
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.complex.complex_var import AnyVar, by_parts


def _memory_order(tensor: Alias) -> list[int]:
    """The axes, from the outermost in memory to the innermost."""
    sizes, strides = tensor.example.shape, tensor.example.stride()
    order = sorted(range(len(sizes)), key=lambda axis: (-strides[axis], sizes[axis] == 1))
    if 0 not in sizes and any(a != b and n > 1 for a, b, n in zip(strides, _dense(sizes, order), sizes, strict=True)):
        raise UnsupportedError("its tensor has gaps or repeats in memory. Call .contiguous() on it first.")
    return order


def _dense(shape: Sequence[Size], order: Sequence[int]) -> list[Any]:
    """The strides of a tensor without gaps."""
    return [math.prod(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape))]


def _addresses(shape: Sequence[Size], strides: Sequence[Size], offset: Size) -> Var:
    found = as_var(like(), offset)
    for size, stride in zip(shape, strides, strict=True):
        found = found[..., None] + xp.arange(size, like=like()) * stride
    return found


def _addresses_in_base(tensor: Alias) -> Var:
    if tensor.view is None:
        shape = tensor.read().shape
        return _addresses(shape, _dense(shape, _memory_order(tensor)), 0)
    if tensor.example.dtype != tensor.view.parent.example.dtype:
        raise UnsupportedError("its tensor is a view in another dtype.")
    return tensor.view.select(_addresses_in_base(tensor.view.parent))


def _offset_in_base(tensor: Alias) -> Size:
    return 0 if tensor.view is None else as_size(_addresses_in_base(tensor).ravel()[:1].sum(), may_be_negative=False)


def _start(tensor: Alias) -> int:
    """Where a tensor starts in its storage. With free sizes, only 0 is the same for all of them."""
    offset: int = tensor.example.storage_offset()
    if offset and not isinstance(tensor.read().size, int):
        raise UnsupportedError("its tensor has free sizes, and starts within its storage.")
    return offset


def _checked_addresses(storage: AnyVar, shape: Sequence[Size], strides: Sequence[Size], offset: Size) -> Var:
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    holds = (math.prod(shape) == 0) | ((offset >= 0) & (last < storage.size))
    check(holds, "as_strided must stay within the tensor's elements")
    return _addresses(shape, strides, offset)


@converts(aten.sym_stride, aten.stride)
def stride(x: AnyVar, dim: int | None = None) -> Any:
    strides = _dense(x.shape, _memory_order(aliased_argument(0)))
    return strides if dim is None else strides[dim]


@converts(aten.sym_storage_offset, aten.storage_offset)
def storage_offset(_x: AnyVar) -> Size:
    tensor = aliased_argument(0)
    return _start(tensor.base) + _offset_in_base(tensor)


@converts(aten.as_strided)
def as_strided(_x: AnyVar, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> AnyVar:
    """It reads the storage, of which its argument may be just a part."""
    tensor = aliased_argument(0)
    if tensor.example.dtype != tensor.base.example.dtype:
        raise UnsupportedError("its tensor is a view in another dtype.")
    storage = tensor.base.read().transpose(_memory_order(tensor.base)).ravel()
    start = _offset_in_base(tensor) if offset is None else offset - _start(tensor.base)
    addresses = _checked_addresses(storage, shape, strides, start)
    return by_parts(lambda part: lookup(part, addresses), storage)


@moves(aten.as_strided_scatter, source=1)
def as_strided_scatter(x: Var, source: Var, shape: Sequence[Size], strides: Sequence[Size], offset: Size | None) -> Var:
    tensor = aliased_argument(0)
    order = _memory_order(tensor)
    storage = x.transpose(order)
    addresses = _checked_addresses(x, shape, strides, 0 if offset is None else offset - storage_offset(x))
    written = storage.ravel().at[addresses].set(source).reshape(storage.shape)
    return xp.moveaxis(written, range(x.ndim), order)


@moves(aten.resize)
def resize(x: Var, shape: Sequence[Size]) -> Var:
    """The elements stay in the order of their storage. torch leaves new ones uninitialized."""
    tensor, count = aliased_argument(0), math.prod(shape)
    if same(x.shape, shape):
        return x
    if tensor.view is not None:
        check(count <= x.size, "resize_ of a view must not make it grow")
    storage = x.transpose(_memory_order(tensor)).ravel()
    return xp.pad(storage[: minimum(count, x.size)], (0, maximum(count - x.size, 0))).reshape(shape)


moves(aten.resize_as)(lambda x, other: resize(x, other.shape))
