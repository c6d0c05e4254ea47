"""Layer normalizations: without the mean, after a residual sum, or after the embeddings."""

import math
from collections.abc import Iterator

from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.ops.axes import check_broadcasts_into, same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.contrib.delegation import check_shape, infer_as
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import BatchAxis, batch_axes_of, batching_of, body_of, infers, weights_of
from graph_builder.ops.standard.layer_normalization import axes_before_the_layer
from graph_builder.ops.trait_rules import batch_axes_at, first_axis, on_next_axis
from graph_builder.schemas import MICROSOFT

batch_axes_of("SimplifiedLayerNormalization")(axes_before_the_layer)
batching_of("SimplifiedLayerNormalization")(on_next_axis)
batch_axes_of("EmbedLayerNormalization", domain=MICROSOFT)(
    first_axis("input_ids", "segment_ids", "mask", "position_ids")
)


def _statistics(call: Call, x: Operand, axis: int, centered: bool) -> list[Operand]:
    """The mean, and the factor that normalizes. Only training reads them."""
    op, x = call.op, x.cast(call.attr("stash_type", TensorProto.FLOAT))
    axes = [-1] if axis == -1 else list(range(axis % x.ndim, x.ndim))
    mean = op.ReduceMean(x, axes=axes)
    rest = x - mean if centered else x
    return [mean, op.Reciprocal(op.Sqrt(op.ReduceMean(rest * rest, axes=axes) + call.attr("epsilon")))]


@infers("SimplifiedLayerNormalization")
def simplified(call: Call) -> list[Fact]:
    return infer_as(call, "LayerNormalization", call.inputs)[:2]


@body_of("SimplifiedLayerNormalization")
def simplified_body(call: Call) -> list[Operand]:
    x, scale = call.input(), call.input("scale")
    attrs = {name: call.attr(name) for name in ("axis", "epsilon", "stash_type")}
    y = call.op.RMSNormalization(x.cast(scale.elem_type), scale, **attrs)
    return [y] if call.count == 1 else [y, _statistics(call, x, call.attr("axis"), centered=False)[1]]


@infers("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def after_a_sum(call: Call) -> list[Fact]:
    x = call.ranked(0, 2, 3)
    check_broadcasts_into(call.shape("skip"), x, "skip")
    for name in ("gamma", "beta", "bias"):
        check_shape(call, name, x[-1])
    return call.results(x, [*x[:-1], 1], [*x[:-1], 1], x)


@body_of("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def after_a_sum_body(call: Call) -> list[Operand]:
    total, centered = call.input() + call.input("skip"), "beta" in call.schema.positions
    total = total + call.input("bias") if call.operand("bias") else total
    if centered:
        y = call.op.LayerNormalization(total, call.input("gamma"), call.optional("beta"), epsilon=call.attr("epsilon"))
    else:
        y = call.op.RMSNormalization(total, call.input("gamma"), epsilon=call.attr("epsilon"))
    return [y] if call.count == 1 else [y, *_statistics(call, total, -1, centered), total][: call.count]


@infers("EmbedLayerNormalization", "QEmbedLayerNormalization", domain=MICROSOFT)
def after_embeddings(call: Call) -> list[Fact]:
    batch, length = call.ranked("input_ids", 2)
    hidden = same_size(
        [call.ranked(index, 2)[1] for index in (2, 3, 4) if call.operand(index)], "the embeddings' sizes"
    )
    check_shape(call, "segment_ids", batch, length)
    check_shape(call, "mask", batch, length)
    return call.results([batch, length, hidden], [batch], [batch, length, hidden])


@body_of("EmbedLayerNormalization", domain=MICROSOFT)
def after_embeddings_body(call: Call) -> list[Operand]:
    op, ids = call.op, call.input("input_ids")
    positions = call.optional("position_ids") or op.Range(0, ids.shape[1], 1)
    total = op.Gather(call.input("word_embedding"), ids) + op.Gather(call.input("position_embedding"), positions)
    if call.operand("segment_ids") and call.operand("segment_embedding"):
        total = total + op.Gather(call.input("segment_embedding"), call.input("segment_ids"))
    y = op.LayerNormalization(total, call.input("gamma"), call.input("beta"), epsilon=call.attr("epsilon"))
    if call.count == 1:
        return [y]
    words = op.Equal(call.input("mask"), 1).cast(ids.elem_type) if call.operand("mask") else ids * 0
    return [y, op.ReduceSum(words, axes=[1], keepdims=0), total][: call.count]


@infers("BranchwiseRMSNorm", "GatedRMSNorm", domain=MICROSOFT)
def other_normalization(call: Call) -> Fact:
    return call.result(call.ranked(0, 1, math.inf))


@weights_of("EmbedLayerNormalization", domain=MICROSOFT)
def embedding_weights(call: Call) -> dict[int, int]:
    return {2: 0, 3: 0, 4: 0}


@batch_axes_of("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def tokens(call: Call) -> Iterator[BatchAxis]:
    return batch_axes_at(call, range(len(call.shape()) - 1) if same(call.shape(), call.shape("skip")) else (), inputs=2)
