"""Store-to-load forwarding for slices: a segment of an array along one axis is read from the values that built it.

Assigning to a slice concatenates the new values and the segments around them. Since those come from the earlier
assignments' operands, an array that is filled column by column ends as one Concat, and the earlier ones are dead.
"""

from collections.abc import Sequence
from typing import Any

from graph_builder.dims import Dim, Size, at_least, same
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.arguments import shape_with
from graph_builder.numpy.common.producers import bypass, operands, producer
from graph_builder.numpy.common.static_types import op
from graph_builder.numpy.indexing.getitem import picks_a_row, take_basic
from graph_builder.numpy.manipulation.shapes import END, broadcast_to

Span = tuple[Size, Size]
_FEW_ELEMENTS = 256
_MOST_PARTS = 32  # of one Concat, so that each of many assignments costs the same


def span_of(item: Any, size: Size) -> Span | None:
    """The start and the stop of a single index or a slice of step 1, if they provably lie within the axis."""
    if not isinstance(item, slice):
        start = _non_negative(item, size)
        return (start, start + 1) if start is not None and at_least(size, start + 1) else None
    if item.step is not None and not (type(item.step) is int and item.step == 1):
        return None
    start = 0 if item.start is None else _non_negative(item.start, size)
    stop = size if item.stop is None else _non_negative(item.stop, size)
    if stop is not None and at_least(stop, size):
        stop = size
    fits = start is not None and stop is not None and at_least(stop, start) and at_least(size, stop)
    return (start, stop) if fits else None  # type: ignore[return-value]


def _non_negative(bound: Any, size: Size) -> Size | None:
    if getattr(bound, "shape", None) == () and not isinstance(bound, Var):
        bound = int(bound)
    if not isinstance(bound, (int, Dim)):
        return None
    if at_least(bound, 0):
        return bound
    return size + bound if at_least(-1, bound) and at_least(size + bound, 0) else None


def _segments(x: Var, axis: int, start: Size, stop: Size) -> list[Var]:
    """Arrays whose concatenation is the segment of `x` from `start` to `stop`."""
    found, pending = [], [(x, start, stop)]
    while pending:
        x, start, stop = pending.pop()
        if same(start, stop):
            continue
        if same(start, 0) and same(stop, x.shape[axis]):
            found.append(x)
        elif (sources := _sources(x, axis, start, stop)) is not None:
            bypass(x)
            pending += reversed(sources)
        elif fill := _fill_of(x):
            bypass(x)
            found.append(broadcast_to(x, fill[0], shape_with(x, axis, stop - start)))
        else:
            found.append(op.Slice(x, [start], [END if same(stop, x.shape[axis]) else stop], [axis]))
    return found


def spliced(x: Var, axis: int, span: Span, new: Var) -> Var:
    """`x` with the segment `span` replaced by `new`."""
    sides = _segments(x, axis, 0, span[0]), _segments(x, axis, span[1], x.shape[axis])
    before, after = ([op.Concat(*side, axis=axis)] if len(side) >= _MOST_PARTS else side for side in sides)
    return shaped_as(x, op.Concat(*before, new, *after, axis=axis)) if before or after else new


def shaped_as(x: Var, result: Var) -> Var:
    """Annotates a result with the shape of `x`, unless inference has found it."""
    return result if same(result.shape, x.shape) else result.with_shape(x.shape)


def take_from_segments(x: Var, items: Sequence[Any]) -> Any:
    """Basic indexing that reads a Concat's operand where it can, so that one row does not depend on all the others."""
    items = list(items)
    positions = [position for position, item in enumerate(items) if item is not None]
    while (axis := _concat_axis(x)) is not None and axis < len(positions):
        item = items[positions[axis]]
        span = span_of(item, x.shape[axis])
        sources = span and _sources(x, axis, *span)
        if not sources or len(sources) != 1:
            break
        bypass(x)
        x, start, stop = sources[0]
        whole = same(start, 0) and same(stop, x.shape[axis])
        items[positions[axis]] = (slice(None) if whole else slice(start, stop)) if isinstance(item, slice) else start
        if whole and not isinstance(item, slice) and (inner := _without_axis(x, axis)) is not None:
            return take_from_segments(inner, items[: positions[axis]] + items[positions[axis] + 1 :])
    if items and type(items[0]) is int and items[0] == 0 and (row := _without_axis(x, 0)) is not None:
        return take_from_segments(row, items[1:])
    if picks_a_row(items):
        return take_from_segments(take_basic(x, items[:1]), items[1:])
    if x.ndim and x.ndim > 1 and len(positions) == x.ndim and _is_column(x, item := items[positions[-1]]):
        # onnxruntime's Gather copies single elements several times more slowly than its Slice.
        items[positions[-1]] = slice(item, item + 1 or None)
        axis = sum(each is None or isinstance(each, slice) for each in items[: positions[-1]])
        return op.Squeeze(take_basic(x, items), axes=[axis])
    return take_basic(x, items)


def _is_column(x: Var, item: Any) -> bool:
    """Whether a known index into the last axis picks many elements."""
    is_within = type(item) is int and span_of(item, x.shape[-1]) is not None
    return is_within and not at_least(_FEW_ELEMENTS * x.shape[-1], x.size)


def _concat_axis(x: Var) -> int | None:
    node = producer(x, "Concat")
    return node.attrs["axis"] % x.ndim if node and x.ndim and isinstance(node.attrs.get("axis"), int) else None


def _without_axis(x: Var, axis: int) -> Var | None:
    node = producer(x, "Unsqueeze")
    if not node or not same([each.value.content for each in operands(x, node)[1:]], [(axis,)]):
        return None
    bypass(x)
    return operands(x, node)[0]


def _fill_of(x: Var) -> list[Var]:
    """The scalar that fills `x`, if there is one."""
    node = producer(x, "Expand")
    return [fill for fill in operands(x, node)[:1] if fill.shape == ()] if node else []


def _sources(x: Var, axis: int, start: Size, stop: Size) -> list[tuple[Var, Size, Size]] | None:
    """The segments of other arrays that this segment of a Slice or a Concat was copied from, if that is provable."""
    if (node := producer(x, "Slice")) and len(node.inputs) == 4:
        source, starts, _, axes = operands(x, node)
        (offset, *more) = starts.value.content or (None,)
        if (
            more
            or offset is None
            or not same(axes.value.content, (axis,))
            or source.shape is None
            or not at_least(offset, 0)
        ):
            return None
        return [(source, start + offset, stop + offset)] if at_least(source.shape[axis], stop + offset) else None
    if _concat_axis(x) != axis or not (node := producer(x, "Concat")):
        return None
    found: list[tuple[Var, Size, Size]] = []
    for part in operands(x, node):
        if part.shape is None or any(
            not same(a, b) for at, (a, b) in enumerate(zip(part.shape, x.shape, strict=True)) if at != axis
        ):
            return None
        size = part.shape[axis]
        if not (at_least(start, size) or at_least(0, stop)):
            low = start if at_least(start, 0) else 0 if at_least(0, start) else None
            high = size if at_least(stop, size) else stop if at_least(size, stop) else None
            if low is None or high is None or not at_least(high, low):
                return None
            found.append((part, low, high))
        start, stop = start - size, stop - size
    return found
