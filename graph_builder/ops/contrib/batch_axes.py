"""The axes along which onnxruntime's fused operators take a batch, so that they stay fused when a model is batched."""

from collections.abc import Iterator

from graph_builder.dims import same
from graph_builder.ops.call import Call
from graph_builder.ops.registry import Lane, lanes_of
from graph_builder.ops.trait_rules import first_axis, lanes_at
from graph_builder.schemas import MICROSOFT

lanes_of("BiasGelu", "FastGelu", "MatMulNBits", "MatMulBnb4", domain=MICROSOFT)(
    lambda call: lanes_at(call, range(len(call.shape()) - 1))
)
lanes_of("FusedConv", domain=MICROSOFT)(first_axis("X", "Z"))
lanes_of("EmbedLayerNormalization", domain=MICROSOFT)(first_axis("input_ids", "segment_ids", "mask", "position_ids"))


@lanes_of("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def tokens(call: Call) -> Iterator[Lane]:
    return lanes_at(call, range(len(call.shape()) - 1) if same(call.shape(), call.shape("skip")) else (), inputs=2)


@lanes_of("Attention", domain=MICROSOFT)
def packed_attention_batch(call: Call) -> Iterator[Lane]:
    """A mask may also hold the starts and the ends of all rows in one vector, and the past has its batch second."""
    has_plain_mask = not call.operand("mask_index") or same(call.shape("mask_index")[0], call.shape()[0])
    if has_plain_mask and call.count == 1 and not any(call.inputs[4:]):
        yield Lane([0, None, None, 0], [0])


@lanes_of("MultiHeadAttention", domain=MICROSOFT)
def attention_batch(call: Call) -> Iterator[Lane]:
    has_plain_mask = not call.operand("key_padding_mask") or same(call.shape("key_padding_mask")[0], call.shape()[0])
    if has_plain_mask and not any(call.inputs[8:]):
        yield Lane([0, 0, 0, None, 0, 0, 0, 0], [0] * call.count, broadcasts=[5])
