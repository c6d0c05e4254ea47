"""Ops of signal processing whose inputs give the sizes of their results."""

from graph_builder.dims import at_least
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.registry import infers


@infers("BlackmanWindow", "HammingWindow", "HannWindow")
def window(call: Call) -> Fact:
    return call.result([call.scalar("size")], elem_type=call.attr("output_datatype"))


@infers("STFT")
def short_time_fourier_transform(call: Call) -> Fact:
    batch, samples, *_ = call.ranked(0, 2, 3)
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
