"""Axes and shapes, as every family checks and combines them."""

from collections.abc import Iterable, Sequence
from operator import is_
from typing import TypeAlias

from graph_builder import dims
from graph_builder.dims import Size
from graph_builder.errors import OutOfRangeError, ShapeError

Sizes: TypeAlias = tuple[Size, ...]


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise OutOfRangeError(f"axis {axis} is out of range for rank {rank}.")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> list[int]:
    found = [normalize_axis(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ShapeError(f"the axes {found} name one axis twice.")
    return found


def same_size(sizes: Iterable[Size], what: str) -> Size:
    """The simplest of these expressions for one size. It raises if two of them provably differ."""
    distinct = list(dict.fromkeys(sizes))
    if len(distinct) == 1:
        return distinct[0]
    best = min(distinct, key=lambda size: (not isinstance(size, int), len(str(size))))
    for size in distinct:
        if dims.differ(best, size):
            first, second = (each for each in distinct if each is best or each is size)
            raise ShapeError(f"{what} differ, {first} and {second}.")
    return best


def broadcast_shapes(*shapes: Sequence[Size | None]) -> list[Size | None]:
    longest = max(shapes, key=len)
    rank = len(longest)
    if all(all(map(is_, reversed(shape), reversed(longest))) for shape in shapes):
        return list(longest)
    result: list[Size | None] = []
    for axis in range(-rank, 0):
        column = list(
            dict.fromkeys(shape[axis] for shape in shapes if len(shape) >= -axis and not dims.same(shape[axis], 1))
        )
        if len(column) < 2:
            result.append(column[0] if column else 1)
            continue
        known = [size for size in column if size is not None]
        fixed = [size for size in known if dims.differ(size, 1)]
        if any(dims.differ(a, b) for a in fixed[:8] for b in fixed):
            raise ShapeError(f"the sizes {' and '.join(map(str, fixed))} at axis {axis} do not broadcast.")
        result.append(same_size(fixed, "") if fixed else dims.broadcast(*known) if dims.same(known, column) else None)
    return result


def check_broadcasts_into(shape: Sizes, target: Sequence[Size | None], name: str) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(b is not None and dims.differ(a, 1) and dims.differ(a, b) for a, b in pairs):
        raise ShapeError(f"{name} has the shape {list(shape)}, which does not broadcast to {list(target)}.")
