"""Ops of signal processing whose inputs give the sizes of their results."""

from graph_builder.infer.call import Call, Fact, infers


@infers("BlackmanWindow", "HammingWindow", "HannWindow")
def window(call: Call) -> Fact:
    return call.result([call.scalar("size")], elem_type=call.attr("output_datatype"))


@infers("MelWeightMatrix")
def mel_weights(call: Call) -> Fact:
    length = call.scalar("dft_length")
    bins = None if length is None else length // 2 + 1
    return call.result([bins, call.scalar("num_mel_bins")], elem_type=call.attr("output_datatype"))
