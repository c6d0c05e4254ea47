"""Ops of signal processing whose inputs give the sizes of their results."""

import math
from typing import Any

from onnx import TensorProto

from graph_builder.dims import at_least, differ
from graph_builder.errors import OutOfRangeError, ShapeError
from graph_builder.ops.axes import Sizes
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.registry import Results, body_of, changed_at, infers
from graph_builder.ops.spelling import implied_before
from graph_builder.ops.writing import Operand

implied_before("HammingWindow", alpha=25 / 46, beta=21 / 46)


@infers("BlackmanWindow", "HammingWindow", "HannWindow")
def window(call: Call) -> Fact:
    return call.result([call.scalar("size")], elem_type=call.attr("output_datatype"))


@body_of("HammingWindow")
def hamming_window(call: Call) -> Results:
    op, size = call.op, call.input().cast(TensorProto.FLOAT)
    angles = op.Range(0, size, 1) * (2 * math.pi / (size if call.attr("periodic") else size - 1))
    weights: Operand = call.attr("alpha", 25 / 46) - call.attr("beta", 21 / 46) * op.Cos(angles)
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
