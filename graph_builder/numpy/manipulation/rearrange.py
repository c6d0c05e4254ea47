"""Rearranging elements: flips, rotations and rolls."""

from graph_builder import dims
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.arguments import along, axes_of, integers, size_list
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Axes, Counts, op
from graph_builder.numpy.manipulation.shapes import END, swapaxes
from graph_builder.ops.axes import normalize_axis


@on_arrays("flip")
def flip(m: Var, axis: Axes = None) -> Var:
    axes = axes_of(m, axis)
    return op.Slice(m, [-1] * len(axes), [-END] * len(axes), axes, [-1] * len(axes)) if axes else m


@on_arrays("flipud")
def flipud(m: Var) -> Var:
    return flip(m, 0)


@on_arrays("fliplr")
def fliplr(m: Var) -> Var:
    return flip(m, 1)


@on_arrays("rot90")
def rot90(m: Var, k: int = 1, axes: Axes = (0, 1)) -> Var:
    plane = axes_of(m, axes)
    if len(plane) != 2:
        raise ShapeError(f"a rotation has a plane of two axes, not {axes}.")
    turned = flip(m, [[], plane[1:], plane, plane[:1]][k % 4])
    return swapaxes(turned, *plane) if k % 2 else turned


@on_arrays("roll")
def roll(a: Var, shift: Counts, axis: Axes = None) -> Var:
    if axis is None:
        return roll(a.ravel(), sum(size_list(a, shift)), 0).reshape(sizes(a))
    shifts, axes = size_list(a, shift), integers(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"there are {len(shifts)} shifts for {len(axes)} axes.")
    for turn in range(max(len(shifts), len(axes))):
        index = normalize_axis(axes[turn % len(axes)], len(sizes(a)))
        cut = -shifts[turn % len(shifts)] % dims.maximum(a.shape[index], 1)
        a = op.Concat(a[along(index, slice(cut, None))], a[along(index, slice(cut))], axis=index).with_shape(a.shape)
    return a
