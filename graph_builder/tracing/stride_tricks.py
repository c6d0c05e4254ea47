"""NumPy's views that repeat or skip elements: broadcasts, diagonals and windows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least, divide_exactly, same
from graph_builder.dsl.var import Var, apply
from graph_builder.numpy.common.arguments import axes_of, integers, size_list
from graph_builder.numpy.common.static_types import Axes
from graph_builder.numpy.complex.complex_var import real_part
from graph_builder.tracing.array_functions import call, compute
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.handlers import handles
from graph_builder.tracing.proxies import as_array, unwrapped
from graph_builder.tracing.queries import addresses
from graph_builder.tracing.strides import Layout
from graph_builder.tracing.unsupported import refuse
from graph_builder.tracing.view_ops import Rearrange
from graph_builder.tracing.views import view

_NEEDS_STRIDES = "as_strided needs a contiguous array, and a stride of whole elements for each axis. Use .copy() first."


def _rearranged(
    a: Array, name: str, *args: object, strides: Iterable[Size] | None = None, is_writeable: bool = False
) -> Array:
    args = unwrapped(args)
    return view(a, Rearrange(lambda x: apply(x, name, (x, *args))), strides, is_writeable)


@handles("broadcast_to")
def broadcast_to(array: object, shape: object, subok: bool = False) -> Array:
    result = _rearranged(x := as_array(array), "broadcast_to", shape)
    sizes, (old, strides) = result.place.layout.shape, x.place.layout
    kept = [0 if same(size, 1) else stride for size, stride in zip(old, strides, strict=True)]
    result.place.layout = Layout(sizes, (*[0] * (len(sizes) - len(old)), *kept))
    return result


@handles("broadcast_arrays")
def _broadcast_arrays(*args: object, subok: bool = False) -> tuple[Array, ...]:
    arrays = [as_array(each) for each in args]
    shape = call("broadcast_shapes", [x.place.layout.shape for x in arrays])
    return tuple(x if same(x.place.layout.shape, shape) else broadcast_to(x, shape) for x in arrays)


@handles("diagonal")
def _diagonal(a: object, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    x = as_array(a)
    strides, plane = x.place.layout.strides, axes_of(real_part(x.read()), (axis1, axis2))
    kept = [stride for axis, stride in enumerate(strides) if axis not in plane]
    return _rearranged(x, "diagonal", offset, axis1, axis2, strides=[*kept, strides[axis1] + strides[axis2]])


@handles("diag")
def _diag(v: object, k: int = 0) -> object:
    return _diagonal(v, k) if as_array(v).ndim == 2 else compute(np.diag, (v, k), {})


@handles("einsum")
def _einsum(*operands: object, **kwargs: object) -> object:
    """With one operand and no sum, it is a view."""
    result = compute(np.einsum, operands, kwargs)
    if len(operands) != 2 or not isinstance(operands[0], str) or kwargs.get("out") is not None or not result.ndim:
        return result
    x, subscripts = as_array(operands[1]), operands[0]
    small = np.zeros((1,) * x.ndim)
    if not np.may_share_memory(np.einsum(subscripts, small), small):
        return result
    return view(x, Rearrange(lambda part: apply(part, "einsum", (subscripts, part))))


@handles("lib.stride_tricks.sliding_window_view")
def _windows(
    x: object, window_shape: object, axis: Axes = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    strides = (a := as_array(x)).place.layout.strides
    result = _rearranged(a, "lib.stride_tricks.sliding_window_view", window_shape, axis, is_writeable=writeable)
    within = strides if axis is None else [strides[each] for each in integers(axis)]
    result.place.layout = Layout(result.place.layout.shape, (*strides, *within))
    return result


@handles("lib.stride_tricks.as_strided")
def _as_strided(
    x: object, shape: object = None, strides: object = None, subok: bool = False, writeable: bool = True
) -> Array:
    a = as_array(x)
    like, layout = real_part(a.read()), a.place.layout
    sizes = layout.shape if shape is None else size_list(like, unwrapped(shape))
    in_bytes = size_list(like, unwrapped(a.strides if strides is None else strides))
    if len(in_bytes) != len(sizes) or any(isinstance(each, Var) for each in in_bytes):
        refuse(_NEEDS_STRIDES)
    if (axis := _window_axis(a, sizes, in_bytes)) is not None:
        return _windows(a, sizes[-1], axis, writeable=writeable)
    source = a.place
    first: int | Var = 0
    unit = layout.strides[0] if a.ndim == 1 and layout.is_known else 1 if layout.is_contiguous() is True else 0
    steps = [divide_exactly(each, unit * a.itemsize) for each in in_bytes]
    if not all(step is not None and at_least(step, 0) for step in steps):  # it reads outside `a`, from its base
        while source.parent is not None:
            source = source.parent
        if source.layout.is_contiguous() is not True or source.memory.offset or source.read().dtype != a.dtype:
            refuse(_NEEDS_STRIDES)
        unit, first = 1, addresses(a.place).reshape(-1)[:1].sum()
        steps = [divide_exactly(each, a.itemsize) for each in in_bytes]
    if any(step is None for step in steps):
        refuse(_NEEDS_STRIDES)

    def picked(x: Var) -> Var:
        lines = apply(x, "ix_", [apply(x, "arange", (size,)) for size in sizes])
        return x.reshape(-1)[sum((line * step for line, step in zip(lines, steps, strict=True)), first)]

    whole = a if source is a.place else a.viewed(source)
    return view(whole, Rearrange(picked), [unit * step for step in steps if step is not None], writeable)


def _window_axis(a: Array, sizes: Sequence[Any], in_bytes: Sequence[Size]) -> int | None:
    """The axis of which these are all windows, if they are. A slice of such a view gathers only what it keeps."""
    shape, strides = a.place.layout.shape, [stride * a.itemsize for stride in a.place.layout.strides]
    if any(isinstance(size, Var) for size in sizes) or not a.place.layout.is_known or not same(in_bytes[:-1], strides):
        return None
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        fewer = (*shape[:axis], size - sizes[-1] + 1, *shape[axis + 1 :])
        if same(in_bytes[-1], stride) and same(sizes[:-1], fewer) and not at_least(0, fewer[axis]):
            return axis
    return None
