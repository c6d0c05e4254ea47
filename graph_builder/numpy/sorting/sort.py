"""Sorting and partitioning, with TopK."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graph_builder import dims
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.control import cond
from graph_builder.dsl.var import Var, dtype_of, sizes
from graph_builder.errors import OutOfRangeError, ShapeError, warn
from graph_builder.numpy.common.arguments import flat_or_along, one_of, size_list
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.promotion import as_var, widened
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Count, Counts, op, xp
from graph_builder.numpy.creation.ranges import arange
from graph_builder.ops.composite.sort import Sort, guarded_top_k, may_hold_nan, nan_as_infinity, suits_network

_LONGEST_SORTED = 256  # a partition of an axis up to this size sorts it, as NumPy's does on most processors


def ranks(*arrays: Var) -> list[Var]:
    """Integers that compare as the elements do, for strings, which ONNX can order in no other way."""
    flat = op.Concat(*(x.ravel() for x in arrays), axis=0)
    codes, start, found = op.Unique(flat, outputs=3)[2], 0, []
    for x in arrays:
        found.append(codes[start : start + x.size].with_shape((x.size,)).reshape(sizes(x)))
        start = start + x.size  # type: ignore[assignment]
    return found


def top_k(x: Var, count: Count, axis: int, largest: bool, ordered: bool = True) -> tuple[Var, Var]:
    """The operator TopK, for keys that hold no NaN."""
    values, positions = guarded_top_k(widened("TopK", x), count, axis, largest, ordered)
    return values.astype(x.dtype), positions


def top_indices(x: Var, count: Count, axis: int, largest: bool) -> Var:
    """Where the smallest or largest elements are, with NaN above infinity. TopK's order of NaN is unspecified."""
    if x.dtype.kind != "f":
        return top_k(x, count, axis, largest)[1]
    is_nan = xp.isnan(wide := x.astype(np.float64))
    if x.dtype != np.float64:  # then float64 has room for infinity between the numbers and NaN
        return top_k(op.Where(is_nan, np.inf, op.Min(wide, 1e300)), count, axis, largest)[1]
    # A tie goes to the lower index, so each NaN is first moved to where it wins or loses against infinity.
    order = _stable_partition(is_nan if largest else ~is_nan, axis)
    keys = op.GatherElements(nan_as_infinity(x), order, axis=axis)
    return op.GatherElements(order, top_k(keys, count, axis, largest)[1], axis=axis)


def _one_end(x: Var, count: Count, largest: bool) -> Var:
    """`top_indices` of the last axis. Ranking NaN takes longer than finding a few, so it is done only if need be."""
    exactly = partial(top_indices, x, count, x.ndim - 1, largest)
    if x.dtype.kind != "f":
        return exactly()
    positions: Var = cond(may_hold_nan(x), exactly, lambda: top_k(x, count, x.ndim - 1, largest)[1])
    return positions


def _stable_partition(goes_first: Var, axis: int) -> Var:
    """The argsort of `~goes_first`, in linear time."""
    flags = goes_first.astype(np.int64)
    ahead, index = op.CumSum(flags, axis, exclusive=1), op.CumSum(xp.ones_like(flags), axis, exclusive=1)
    targets = op.Where(goes_first, ahead, index + op.CumSum(flags, axis, reverse=1))
    return op.ScatterElements(index, targets, index, axis=axis)


def _check_method(kind: str | None, order: str | None) -> None:
    """TopK is stable, which is right for every `kind`."""
    if order is not None or (kind is not None and str(kind)[:1].lower() not in tuple("qmhs")):
        warn(f"kind={kind!r} and order={order!r} are ignored: NumPy would refuse them for this array.")


def _order(x: Var, axis: int, descending: bool | None) -> Var:
    keys = ranks(x)[0] if dtype_of(x).kind == "O" else x
    if descending:
        keys = -keys if keys.dtype.kind == "f" else ~keys  # NaN stays last
    return top_indices(keys, op.Shape(x)[axis] if x.shape is None else x.shape[axis], axis, largest=False)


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
    _check_method(kind, order)
    x, axis = flat_or_along(a, axis)
    is_stable = stable or str(kind)[:1].lower() in ("m", "s")  # a network is not, which shows in the signs of zeros
    if descending or dtype_of(x).kind == "O" or x.shape is None or (is_stable and suits_network(x, axis)):
        return op.GatherElements(x, _order(x, axis, descending), axis=axis)
    if x.dtype.kind != "f":
        return top_k(x, x.shape[axis], axis, largest=False)[0]
    return Sort(x, axis=axis)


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
    _check_method(kind, order)
    return _order(*flat_or_along(a, None if a.ndim == 0 else axis), descending)


@on_arrays("lexsort")
def lexsort(keys: Sequence[Var], axis: int = -1) -> Var:
    if not keys:
        raise ShapeError("there must be at least one key.")
    if any(len(sizes(key)) != keys[0].ndim or any(map(dims.differ, key.shape, keys[0].shape)) for key in keys):
        raise ShapeError("the keys must all have one shape.")
    order = argsort(keys[0], axis)
    for key in keys[1:]:
        key = require_equal(key, key.shape, order.shape, "lexsort needs keys of one shape")
        order = xp.take_along_axis(order, argsort(xp.take_along_axis(key, order, axis), axis), axis)
    return order


@on_arrays("argpartition")
def argpartition(
    a: Var, kth: Counts, axis: int | None = -1, kind: str = "introselect", order: str | None = None
) -> Var:
    return _partition(a, kth, axis, kind, order, gives_indices=True)


@on_arrays("partition")
def partition(a: Var, kth: Counts, axis: int | None = -1, kind: str = "introselect", order: str | None = None) -> Var:
    return _partition(a, kth, axis, kind, order, gives_indices=False)


def _partition(a: Var, kth: Counts, axis: int | None, kind: str, order: str | None, gives_indices: bool) -> Var:
    """One end of each row is found and sorted, and the other elements keep their order."""
    one_of("the kind of a partition", kind, "introselect")
    x, axis = flat_or_along(a, axis)
    length, positions = sizes(x)[axis], size_list(a, kth)
    known = [position for position in positions if not isinstance(position, Var)]
    if not dims.same(x.size, 0) and any(
        dims.at_least(position, length) or dims.at_least(-position - 1, length) for position in known
    ):
        raise OutOfRangeError(f"kth={kth} is out of range for an axis of size {length}.")
    for position in positions:  # NumPy takes any kth for an empty array
        if isinstance(position, Var) or not (dims.at_least(length - 1, position) and dims.at_least(position, -length)):
            fits = (as_var(x, position) < length) & (as_var(x, position) >= -length)
            x = failing_unless(fits | (as_var(x, x.size) == 0), x, "partition needs a kth in range")
    from_end = all(dims.at_least(-1, position) for position in known)
    one_end = (
        known and len(known) == len(positions) and (from_end or all(dims.at_least(position, 0) for position in known))
    )
    if not one_end or dims.at_least(_LONGEST_SORTED, length) or dtype_of(x).kind == "O":
        return (argsort if gives_indices else sort)(x, axis, None, order)
    if_short = length * (1 - dims.minimum(length // (_LONGEST_SORTED + 1), 1))
    count = dims.maximum(*(-position if from_end else position + 1 for position in known), if_short)
    count = count * dims.minimum(length, 1)  # NumPy takes any kth for an empty axis
    x = xp.moveaxis(x, axis, -1)
    end = _one_end(x, count, largest=from_end)
    is_left = op.ScatterElements(xp.ones_like(x, bool), end, xp.zeros_like(end, bool), axis=-1)
    rest = op.Compress(xp.broadcast_to(arange(x, length), x.shape), is_left.ravel())
    rest = rest.reshape(*x.shape[:-1], dims.maximum(length - count, 0))
    pieces = [rest, end[..., ::-1]] if from_end else [end, rest]
    # The pieces are joined last, so that the optimizer drops one that is not read.
    pieces = pieces if gives_indices else [op.GatherElements(x, piece, axis=-1) for piece in pieces]
    return xp.moveaxis(op.Concat(*pieces, axis=-1).with_shape(x.shape), -1, axis)
