"""Signal processing: DFT, STFT, window functions and mel filter banks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import at_least, differ, same
from graph_builder.errors import OutOfRangeError, ShapeError
from graph_builder.ops.argument_rules import implied_before
from graph_builder.ops.axes import Sizes
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import (
    BatchAxis,
    Results,
    Trait,
    batch_axes_of,
    batching_of,
    body_of,
    changed_at,
    declare,
    decomposes,
    gradient_of,
    infers,
)
from graph_builder.ops.scatter_add import from_zero
from graph_builder.ops.tensor_ops import along, iota, sliced
from graph_builder.ops.trait_rules import batch_axes_at, first_axis
from graph_builder.ops.transform_calls import Backward, Batch, Gradients
from graph_builder.types import DTYPES

implied_before("HammingWindow", alpha=25 / 46, beta=21 / 46)
_COSINE_SUMS = {
    "BlackmanWindow": (0.5 - float(np.float32(0.08)), 0.5, 0.08),
    "HammingWindow": (25 / 46, 21 / 46, 0),
    "HannWindow": (0.5, 0.5, 0),
}


@infers(*_COSINE_SUMS)
def window(call: Call) -> Fact:
    return call.result([call.scalar("size")], elem_type=call.attr("output_datatype"))


@body_of(*_COSINE_SUMS)
def cosine_sum(call: Call) -> Results:
    """As in onnxruntime's kernels, the coefficients are float32, and the sum is float64."""
    op, size = call.op, call.input().cast(TensorProto.DOUBLE)
    first, second, third = _COSINE_SUMS[call.schema.name]
    first, second = (float(np.float32(call.attr(*each))) for each in (("alpha", first), ("beta", second)))
    steps = op.Range(0, call.input(), 1).cast(TensorProto.DOUBLE)
    angles = steps * (2 * math.pi / (size if call.attr("periodic") else size - 1))
    weights: Operand = first - second * op.Cos(angles)
    if third:
        weights = weights + float(np.float32(third)) * op.Cos(2 * angles)
    return weights.cast(call.attr("output_datatype"))


def _check_parts(shape: Sizes, name: str) -> None:
    if differ(shape[-1], 1) and differ(shape[-1], 2):
        raise ShapeError(f"the last size of {name} must be 1 for real numbers or 2 for complex ones, not {shape[-1]}.")


@infers("DFT")
def discrete_fourier_transform(call: Call) -> Fact:
    shape: list[Any] = list(call.ranked(0, 2, math.inf))
    _check_parts(call.shape(), "input")
    given = call.scalar("axis") if call.operand("axis") else call.attr("axis", -2)
    is_real_inverse = call.attr("inverse") and call.attr("onesided")
    parts = 1 if is_real_inverse else 2
    if not isinstance(given, int):
        stays = not call.attr("onesided") and not call.operand("dft_length")
        return call.result([*(size if stays else None for size in shape[:-1]), parts])
    axis = call.axis(len(shape), given)
    if axis == len(shape) - 1:
        raise OutOfRangeError(f"axis {given} holds the real and imaginary parts, and cannot be transformed.")
    length = 2 * (shape[axis] - 1) if is_real_inverse else shape[axis]
    length = call.scalar("dft_length") if call.operand("dft_length") else length
    halves = length is not None and call.attr("onesided") and not is_real_inverse
    shape[axis] = length // 2 + 1 if halves else length
    return call.result([*shape[:-1], parts])


@changed_at(20, "DFT")
def default_axis(call: Call) -> None:
    """The default was the second axis, and became the last one of the signal."""
    if not call.operand("axis"):
        call.attrs.setdefault("axis", 1 if call.schema.since < 20 else len(call.shape()) - 2)


@infers("STFT")
def short_time_fourier_transform(call: Call) -> Fact:
    batch, samples, *_ = call.ranked(0, 2, 3)
    if len(call.shape()) == 3:
        _check_parts(call.shape(), "signal")
    step = call.scalar("frame_step")
    length = call.ranked("window", 1)[0] if call.operand("window") else call.scalar("frame_length")
    if length is None or step is None or not at_least(step, 1):
        raise UnknownError
    frames = (samples - length) // step + 1 if not at_least(length, samples + 1) else None
    return call.result([batch, frames, length // 2 + 1 if call.attr("onesided") else length, 2])


@infers("MelWeightMatrix")
def mel_weights(call: Call) -> Fact:
    length = call.scalar("dft_length")
    bins = None if length is None else length // 2 + 1
    return call.result([bins, call.scalar("num_mel_bins")], elem_type=call.attr("output_datatype"))


declare(Trait.ZERO_GRADIENT, "MelWeightMatrix")
declare(Trait.GROWS, "DFT", "STFT")
batch_axes_of("STFT")(first_axis(0))


def _signal_axis(call: Call) -> int | Operand:
    try:
        return call.axis(len(call.shape()), call.get("axis", -2))
    except UnknownError:
        return from_zero(call.input("axis"), len(call.shape()))


@batching_of("DFT")
def batched_transform(call: Batch) -> Results:
    return call.again(call.rows(), call.optional("dft_length"), axis=_signal_axis(call) + 1)


@batch_axes_of("DFT")
def beside_the_signal(call: Call) -> Iterator[BatchAxis]:
    rank = len(call.shape())
    return batch_axes_at(call, (axis for axis in range(rank - 1) if axis != call.axis(rank, call.get("axis", -2))))


@gradient_of("DFT")
def adjoint_transform(call: Backward, dy: Operand) -> Gradients:
    op, x, axis, inverse = call.op, call.input(), _signal_axis(call), call.attr("inverse")
    is_real_inverse = inverse and call.attr("onesided")

    def size_of(tensor: Operand) -> Operand:
        return op.literal(tensor.shape[axis]) if isinstance(axis, int) else op.Gather(op.Shape(tensor), axis)

    def fitted(tensor: Operand, size: Operand) -> Operand:
        if isinstance(axis, int) and same(size.value.content, (tensor.shape[axis],)):
            return tensor
        return op.Pad(tensor, [0, size - size_of(tensor)], None, [axis])

    length = (
        size_of(dy)
        if is_real_inverse
        else (call.optional("dft_length") or size_of(x)).cast(TensorProto.INT64).reshape()
    )
    dx = op.DFT(fitted(dy, length), axis=axis, inverse=int(not inverse), onesided=int(is_real_inverse))
    dx = dx / length.cast(x.elem_type) if inverse else dx * length.cast(x.elem_type)
    if is_real_inverse:  # all but the first frequency and the middle one stand for their mirror images too
        bins = op.Range(0, length / 2 + 1, 1)
        counts = ((bins > 0) & (bins * 2 < length)).cast(x.elem_type) + 1
        dx = dx * op.Reshape(counts, op.Where(op.Equal(iota(op, x.ndim), axis), -1, 1))
    dx = fitted(dx, size_of(x))
    return sliced(dx, -1, 0, x.shape[-1])


def with_length(signal: Operand, axis: int, length: Operand | None) -> Operand:
    """Cut, or padded with zeros, to the length of a transform."""
    if length is None:
        return signal
    op, length = signal.op, length.cast(TensorProto.INT64).reshape()
    cut = op.Slice(signal, [0], [length], [axis])
    return op.Pad(
        cut, [*[0] * (signal.ndim + axis), op.Max(length - signal.shape[axis], 0), *[0] * (signal.ndim - axis - 1)]
    )


@decomposes("DFT")
def from_both_sides(call: Call) -> Results:
    """A one-sided transform is half of the whole one, whose other half is the conjugate of its mirror image."""
    op, x, length = call.op, call.input(), call.optional("dft_length")
    axis = _signal_axis(call)
    if not call.attr("onesided") or not isinstance(axis, int):
        return None
    length = length and length.cast(TensorProto.INT64).reshape()
    if not call.attr("inverse"):
        half = (length or op.literal(x.shape[axis])) / 2 + 1
        return op.Slice(op.DFT(x, length, axis=axis), [0], [half], [axis])
    length = length or op.literal(2 * (x.shape[axis] - 1))
    half = with_length(x, axis, length / 2 + 1)
    mirrored = op.Slice(half, [(length - 1) / 2], [0], [axis], [-1]) * np.array([1, -1], DTYPES[x.elem_type])
    return op.Slice(op.DFT(op.Concat(half, mirrored, axis=axis), axis=axis, inverse=1), [0], [1], [-1])


@decomposes("STFT")
def transforms_of_frames(call: Call) -> Results:
    op, signal, window = call.op, call.input(), call.optional("window")
    signal = signal.reshape(*signal.shape, 1) if signal.ndim == 2 else signal
    within = (
        iota(op, window.shape[0])
        if window
        else op.Range(0, call.input("frame_length").cast(TensorProto.INT64).reshape(), 1)
    )
    step = call.input("frame_step").cast(TensorProto.INT64).reshape()
    starts = op.Range(0, signal.shape[1] - op.Size(within) + 1, step)
    frames = op.Gather(signal, along(starts, 0, 2) + within, axis=1)
    return op.DFT(frames * along(window, 0, 2) if window else frames, axis=2, onesided=call.attr("onesided"))
