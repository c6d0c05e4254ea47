"""Linear and cubic interpolation as gathers and weighted sums, which can be differentiated and batched."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size, maximum
from graph_builder.ops.operands import Operand
from graph_builder.ops.tensor_ops import framed, full, only_where, spread, summed

_GRID_SHARPNESS = -0.75


def taps_around(places: Operand, reach: int | Operand) -> tuple[Operand, Operand]:
    """The `reach` elements on either side of each place, along a new last axis, and how far they are from it."""
    op, places = places.op, places.op.Unsqueeze(places, [-1])
    steps = op.literal(np.arange(1 - reach, reach + 1)) if isinstance(reach, int) else op.Range(1 - reach, reach + 1, 1)
    below = op.Floor(places)
    # Abs would have a gradient of 0 at a coordinate that is an integer.
    distances = (steps.cast(places.elem_type) - (places - below)) * ((steps > 0).cast(places.elem_type) * 2 - 1)
    return below.cast(TensorProto.INT64) + steps, distances


def tap_weights(distances: Operand, mode: str, sharpness: float) -> Operand:
    d, a = distances, sharpness
    if mode == "linear":
        return d.op.Where(d > 1, 0, 1 - d)
    return d.op.Where(d > 1, only_where(d < 2, (((d - 5) * d + 8) * d - 4) * a), (d * (a + 2) - (a + 3)) * d * d + 1)


def _mirrored(indices: Operand, size: Size, on_the_ends: bool) -> Operand:
    op, period = indices.op, maximum(2 * size - 2, 1) if on_the_ends else 2 * size
    indices = op.Mod(indices, period)
    return op.Where(indices < size, indices, period - int(not on_the_ends) - indices)


def sampled(x: Operand, places: Sequence[Operand], mode: str, padding: str, aligned: bool = False) -> Operand:
    """From x of [batch, channels, *sizes] and places of [batch, points] on each axis, [batch, channels, points]."""
    op, (batch, channels, *sizes), points = x.op, x.shape, places[0].shape[1]
    offsets, weights, taps = op.literal([[[[0]]]]), op.literal([[[[1.0]]]], x.elem_type), 1
    inside, total = op.literal([[[[True]]]]), math.prod(sizes)
    for place, size in zip(places, sizes, strict=True):
        if mode == "nearest":
            indices, own = (
                op.Unsqueeze(op.Round(place), [-1]).cast(TensorProto.INT64),
                full(op, (batch, points, 1), 1, x.elem_type),
            )
        else:
            indices, distances = taps_around(place, 1 if mode == "linear" else 2)
            own = tap_weights(distances, mode, _GRID_SHARPNESS)
        is_inside = (indices > -1) & (indices < size)
        indices = _mirrored(indices, size, aligned) if padding == "reflection" else op.Min(op.Max(indices, 0), size - 1)
        taps *= {"nearest": 1, "linear": 2, "cubic": 4}[mode]
        offsets = (offsets * size + op.Unsqueeze(indices, [2])).reshape(batch, points, taps, 1)
        weights = (weights * op.Unsqueeze(own, [2])).reshape(batch, points, taps, 1)
        inside = (inside & op.Unsqueeze(is_inside, [2])).reshape(batch, points, taps, 1)
    x = x.reshape(batch, channels, total)
    if padding == "zeros":  # a weight of 0 would make NaN of an infinity on the edge
        x, offsets = framed(x, [0], [total + 1]), op.Where(inside, offsets, total)
    everywhere = spread(offsets.reshape(batch, 1, points * taps), (batch, channels, points * taps))
    values = op.GatherElements(x, everywhere, axis=2)
    return summed(
        values.reshape(batch, channels, points, taps) * weights.reshape(batch, 1, points, taps), [3], keep=False
    )
