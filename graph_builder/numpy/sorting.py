"""NumPy's functions that sort, and that search what is sorted."""

from collections.abc import Sequence

import numpy as np

from graph_builder import dims
from graph_builder.dsl.var import Var, dtype_of, sizes
from graph_builder.errors import OutOfRangeError, ShapeError, warn
from graph_builder.numpy.arguments import flat_or_along, size_list
from graph_builder.numpy.creating import arange
from graph_builder.numpy.promotion import lift, orderable, promoted, restored, select
from graph_builder.numpy.registering import on_arrays, one_of
from graph_builder.numpy.spelling import Counts, op, xp
from graph_builder.numpy.tables import count_below, lookup

_ALWAYS_SORTED = 256  # so many elements are put in order by a partition: it costs next to nothing


def ranks(*arrays: Var) -> list[Var]:
    """Integers that compare as the elements do, for strings, which ONNX can order in no other way."""
    flat = op.Concat(*(x.ravel() for x in arrays), axis=0)
    codes, start, found = op.Unique(flat, outputs=3)[2], 0, []
    for x in arrays:
        found.append(codes[start : start + x.size].with_shape((x.size,)).reshape(sizes(x)))
        start = start + x.size  # type: ignore[assignment]
    return found


def _sorted(x: Var, axis: int, kind: str | None, order: str | None, descending: bool | None) -> tuple[Var, Var]:
    """The values in order, and where they were. TopK is stable, which is right for every `kind`."""
    if order is not None or (kind is not None and str(kind)[:1].lower() not in tuple("qmhs")):
        warn(f"kind={kind!r} and order={order!r} are ignored: NumPy would refuse them for this array.")
    length = op.Shape(x)[axis] if x.shape is None else x.shape[axis]
    if isinstance(length, int) and length == 0:  # onnx's checker wants k to be positive
        return x, xp.zeros_like(x, np.int64)
    if dtype_of(x).kind == "O" or descending:
        key = ranks(x)[0] if x.dtype.kind == "O" else x
        key = key if not descending else -key if key.dtype.kind == "f" else ~key  # NaN stays last
        places = _sorted(key, axis, None, None, False)[1]
        return op.GatherElements(x, places, axis=axis), places
    values, places = op.TopK(orderable("TopK", x), [length], axis=axis, largest=0)
    return restored(values, x.dtype), places


@on_arrays("sort")
def sort(
    a: Var,
    axis: int | None = -1,
    kind: str | None = None,
    order: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Var:
    return _sorted(*flat_or_along(a, axis), kind, order, descending)[0]


@on_arrays("argsort")
def argsort(
    a: Var,
    axis: int | None = -1,
    kind: str | None = None,
    order: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Var:
    return _sorted(*flat_or_along(a, None if a.ndim == 0 else axis), kind, order, descending)[1]


@on_arrays("lexsort")
def lexsort(keys: Sequence[Var], axis: int = -1) -> Var:
    if not keys:
        raise ShapeError("there must be at least one key.")
    order = argsort(keys[0], axis)
    for key in keys[1:]:
        order = xp.take_along_axis(order, argsort(xp.take_along_axis(key, order, axis), axis), axis)
    return order


@on_arrays("argpartition")
def argpartition(
    a: Var, kth: Counts, axis: int | None = -1, kind: str = "introselect", order: str | None = None
) -> Var:
    """One end of each row is found and sorted, and the other elements keep their order."""
    one_of("the kind of a partition", kind, "introselect")
    x, axis = flat_or_along(a, axis)
    length, places = sizes(x)[axis], size_list(a, kth)
    known = [place for place in places if not isinstance(place, Var)]
    if any(dims.at_least(place, length) or dims.at_least(-place - 1, length) for place in known):
        raise OutOfRangeError(f"kth={kth} is out of range for an axis of size {length}.")
    from_end = all(dims.at_least(-1, place) for place in known)
    one_end = known and len(known) == len(places) and (from_end or all(dims.at_least(place, 0) for place in known))
    if not one_end or dims.at_least(_ALWAYS_SORTED, length) or dtype_of(x).kind == "O":
        return argsort(x, axis, None, order)
    count = dims.maximum(*(-place if from_end else place + 1 for place in known), dims.minimum(length, _ALWAYS_SORTED))
    count = count * dims.minimum(length, 1)  # NumPy takes any kth for an empty axis
    x = xp.moveaxis(x, axis, -1)
    end = op.TopK(orderable("TopK", x), [count], largest=int(from_end))[1]
    is_left = op.ScatterElements(xp.ones_like(x, bool), end, xp.zeros_like(end, bool), axis=-1)
    rest = op.Compress(xp.broadcast_to(arange(x, length), x.shape), is_left.ravel())
    rest = rest.reshape(*x.shape[:-1], dims.maximum(length - count, 0))
    joined = op.Concat(rest, end[..., ::-1], axis=-1) if from_end else op.Concat(end, rest, axis=-1)
    return xp.moveaxis(joined.with_shape(x.shape), -1, axis)


@on_arrays("partition")
def partition(a: Var, kth: Counts, axis: int | None = -1, kind: str = "introselect", order: str | None = None) -> Var:
    x, axis = flat_or_along(a, axis)
    return op.GatherElements(x, argpartition(x, kth, axis, kind, order), axis=axis)


@on_arrays("searchsorted")
def searchsorted(a: Var, v: Var, side: str = "left", sorter: Var | None = None) -> Var:
    one_of("the side of numpy.searchsorted", side, "left", "right")
    if len(sizes(a)) != 1:
        raise ShapeError(f"what is searched must have one axis, not {a.ndim}.")
    a = a if sorter is None else lookup(a, sorter)
    table, values = ranks(a, v) if dtype_of(a).kind == "O" else promoted(a, [a, v])
    return count_below(table, values, or_equal=side == "right")


@on_arrays("digitize")
def digitize(x: Var, bins: Var, right: bool = False) -> Var:
    side, edges = "left" if right else "right", bins.constant
    if len(sizes(bins)) != 1:
        raise ShapeError(f"the bins must have one axis, not {bins.ndim}.")
    if edges is None:
        is_falling = (bins[:1] > bins[-1:]).any()
        found = searchsorted(select(is_falling, bins[::-1], bins), x, side)
        return found * select(is_falling, -1, 1) + is_falling * lift(x, bins.shape[0])
    if not (edges[1:] < edges[:-1]).any():
        return searchsorted(bins, x, side)
    if (edges[1:] > edges[:-1]).any():
        raise ShapeError("the bins must rise or fall, and not do both.")
    return len(edges) - searchsorted(lift(x, edges[::-1]), x, side)
