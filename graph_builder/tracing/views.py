"""Indexing, and NumPy's functions that may give a view of an array or the array itself."""

import operator
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate, pairwise
from types import EllipsisType, NoneType
from typing import Any, SupportsIndex

import numpy as np

from graph_builder.dims import Dim, Size, Truth, known_in
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.numpy.common.arguments import along, axes_of, axis_of, size_list
from graph_builder.numpy.common.promotion import select
from graph_builder.numpy.common.static_types import Axes, Count
from graph_builder.numpy.complex.complex_var import real_part
from graph_builder.numpy.manipulation.shapes import END
from graph_builder.tracing.array_functions import call
from graph_builder.tracing.arrays import Array, Scalar
from graph_builder.tracing.control_flow import check, truth
from graph_builder.tracing.handlers import HANDLERS, handles
from graph_builder.tracing.layout_probe import LayoutProbe
from graph_builder.tracing.memory import MayAlias
from graph_builder.tracing.proxies import as_array, is_traced, new_array, resolve, unwrapped
from graph_builder.tracing.strides import Layout, dense, unknown
from graph_builder.tracing.tracers import Number
from graph_builder.tracing.unsupported import refuse
from graph_builder.tracing.view_ops import Content, Index, Reshape, Transpose, ViewOp

_LITERALS = frozenset([int, NoneType, EllipsisType])


def view(a: Array, step: ViewOp, strides: Iterable[Size] | None = None, is_writeable: bool = True) -> Array:
    content = step.forward(a.read())
    layout = unknown(content.shape) if strides is None else Layout(content.shape, tuple(strides))
    return a.viewed(a.place.then(step, layout, content), content.dtype, is_writeable)


def as_given(given: object, result: Array) -> Array:
    """What only rearranges a scalar gives a scalar."""
    return new_array(result.read(), kind=Scalar) if isinstance(given, Scalar) and not result.ndim else result


# Indexing


def basic_key(key: object) -> tuple[object, ...] | None:
    """The key, unwrapped, if it has no array in it."""
    key = key if isinstance(key, tuple) else (key,)
    if all(map(_is_literal, key)):
        return tuple(key)
    items = [resolve(item) for item in key]
    if not all(item is None or item is ... or isinstance(item, slice) or _is_integer(item) for item in items):
        return None
    return tuple(_slice(item) if isinstance(item, slice) else _bound(item) for item in items)


def _is_literal(item: object) -> bool:
    parts = (item.start, item.stop, item.step) if type(item) is slice else (item,)
    return _LITERALS.issuperset(map(type, parts))


def _slice(item: slice) -> slice:
    start, stop, step = map(_bound, (item.start, item.stop, item.step))
    if isinstance(step, Var):  # which end is left out depends on its sign
        start = select(step > 0, 0, -1) if start is None else start
        stop = select(step > 0, END, -END) if stop is None else stop
    return slice(start, stop, step)


def _is_integer(item: object) -> bool:
    kind = item.python_type if isinstance(item, (Number, Scalar)) else type(item)
    return issubclass(kind, (int, np.integer)) and kind is not bool


def _bound(item: object) -> Count | EllipsisType | None:
    bound: SupportsIndex | Dim | EllipsisType | None = unwrapped(item)
    if isinstance(bound, Var):
        size: Count = size_list(bound, [bound])[0]
        return size
    return bound if bound is None or isinstance(bound, (EllipsisType, Dim)) else operator.index(bound)


@handles("getitem")
def getitem(a: object, key: object) -> Array:
    a, basic = as_array(a), basic_key(key)
    if basic is None:
        items = key if isinstance(key, tuple) else (key,)
        probe = LayoutProbe(lambda small, *items: small[items], (a, *map(_for_sample, items)), {})
        picked: Array = probe.arrays(call("getitem", unwrapped((a, key))))
        return picked
    step = Index(basic)
    content = a.place.read_at(step)
    if not (shape := content.shape) and not any(item is ... for item in basic):
        return new_array(content, kind=Scalar)
    return a.viewed(a.place.then(step, Layout(shape, step.strides(a.place.layout)), content))


def _for_sample(item: object) -> object:
    if isinstance(item, slice):
        return slice(None)
    if isinstance(item, (list, tuple, range, np.ndarray)) and not is_traced(item):
        array = np.asarray(item)
        return (np.ones_like if array.dtype == bool else partial(np.zeros_like, dtype=int))(array)
    return 0 if _is_integer(resolve(item)) else item


# Other shapes


@handles("transpose", "permute_dims")
def transpose(a: object, axes: Axes = None) -> Array:
    x = as_array(a)
    order = list(range(x.ndim))[::-1] if axes is None else axes_of(real_part(x.read()), axes)
    if len(order) != x.ndim:
        raise ShapeError(f"the axes {axes} do not match an array of {x.ndim} axes.")
    return as_given(a, view(x, Transpose(order), x.place.layout.transposed(order).strides))


@handles("ndarray.transpose")
def _transpose_method(a: Array, *axes: Any) -> Array:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@handles("swapaxes")
def _swapaxes(a: object, axis1: int, axis2: int) -> Array:
    x = as_array(a)
    order, (i, j) = list(range(x.ndim)), (axis_of(real_part(x.read()), axis) for axis in (axis1, axis2))
    order[i], order[j] = j, i
    return transpose(x, order)


def _order(a: Array, order: str | None) -> str:
    """ "C" or "F"."""
    order = (order or "C").upper()
    if order not in ("C", "F", "A"):
        raise SignatureError(f"the order is 'C', 'F' or 'A', not {order!r}.")
    if order != "A":
        return order
    is_c, is_f = (a.place.layout.is_contiguous(each) for each in "CF")
    if is_c is not True and is_f is not False and (is_c is not False or is_f is not True):
        refuse("order='A' depends on how this array is laid out, which is not known. Say 'C' or 'F'.")
    return "F" if is_c is False and is_f is True else "C"


def _view_or_copy(a: Array, step: ViewOp, content: Content, is_view: Truth, layout: Layout) -> Array:
    place = a.place.then(step, layout, content)
    if is_view is True:
        return a.viewed(place)
    return new_array(content, layout, None if is_view is False else MayAlias(place, is_view))


@handles("reshape")
def reshape(
    a: object, shape: object = None, order: str = "C", *, newshape: object = None, copy: bool | None = None
) -> Array:
    x, target = as_array(a), unwrapped(newshape if shape is None else shape)
    if _order(x, order) == "F":
        return transpose(reshape(transpose(x), size_list(real_part(x.read()), target)[::-1], copy=copy))
    content = x.read().reshape(target)
    is_view, layout = (False, dense(content.shape)) if copy else x.place.layout.reshaped(content.shape)
    if copy is False and is_view is not True:
        refuse("the array cannot take this shape without a copy, or not for all sizes.")
    return as_given(a, _view_or_copy(x, Reshape(content.shape), content, is_view, layout))


@handles("ndarray.reshape")
def _reshape_method(a: Array, *shape: object, **kwargs: Any) -> Array:
    return reshape(a, shape[0] if len(shape) == 1 else shape, **kwargs)


def _in_order(a: Array, order: str | None) -> Array:
    """The array with its axes in the order in which `ravel` goes over them."""
    if order not in ("K", "k"):
        return transpose(a) if _order(a, order) == "F" else a
    layout = a.place.layout
    if len(layout.nonunit_axes) > 1 and (
        not layout.is_known or known_in(0, [layout.strides[i] for i in layout.nonunit_axes])
    ):
        refuse("order='K' depends on how this array is laid out, which is not known. Say 'C' or 'F'.")
    return transpose(a, layout.axis_order())


@handles("ravel")
def ravel(a: object, order: str = "C") -> Array:
    x = _in_order(as_array(a), order)
    content = x.read().reshape(-1)
    return _view_or_copy(x, Reshape(content.shape), content, x.place.layout.is_contiguous(), dense(content.shape))


@handles("ndarray.flatten")
def _flatten(a: Array, order: str = "C") -> Array:
    return new_array(_in_order(a, order).read().reshape(-1))


def _is_one(size: int | Number) -> bool:
    """A model's rank cannot depend on a size. So an axis that need not be 1 stays, and the run fails if it is."""
    if isinstance(is_one := truth(size == 1), bool):
        return is_one
    check(size != 1, f"squeeze would remove the axis of size {size} as well, so say which axis it is to remove")
    return False


@handles("squeeze")
def _squeeze(a: object, axis: Axes = None) -> Array:
    x = as_array(a)
    if axis is None:
        axis = [at for at, size in enumerate(x.shape) if _is_one(size)]
    axes = axes_of(real_part(x.read()), axis)
    strides = [stride for at, stride in enumerate(x.place.layout.strides) if at not in axes]
    return as_given(a, view(x, Reshape(call("squeeze", (x.read(), tuple(axes))).shape), strides))


def _split(
    name: str, axis_for: Callable[[Array], int] | None, ary: object, cuts: int | Iterable[object], axis: int = 0
) -> list[Array]:
    x = as_array(ary)
    pieces = call(name, unwrapped((x, cuts) if axis_for else (x, cuts, axis)))
    axis = axis_for(x) if axis_for else axis % x.ndim
    if isinstance(cuts, (int, np.integer)):
        bounds = list(accumulate((piece.shape[axis] for piece in pieces), initial=0))
    else:
        bounds = [None, *map(_bound, cuts), None]
    steps = [Index(along(axis, slice(start, stop))) for start, stop in pairwise(bounds)]
    strides = x.place.layout.strides
    return [x.viewed(x.place.then(step, Layout(p.shape, strides), p)) for step, p in zip(steps, pieces, strict=True)]


def _splitter(name: str, axis_for: Callable[[Array], int] | None = None) -> None:
    HANDLERS[name] = lambda ary, indices_or_sections, axis=0: _split(name, axis_for, ary, indices_or_sections, axis)


_splitter("split")
_splitter("array_split")
_splitter("vsplit", lambda x: 0)
_splitter("hsplit", lambda x: int(x.ndim > 1))
_splitter("dsplit", lambda x: 2)
