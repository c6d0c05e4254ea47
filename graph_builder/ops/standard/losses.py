"""Loss functions."""

import math
from collections.abc import Iterator

from onnx import TensorProto

from graph_builder.ops.argument_rules import choices
from graph_builder.ops.axes import same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.registry import BatchAxis, Results, batch_axes_of, decomposes, infers
from graph_builder.ops.size_arguments import check_per_channel
from graph_builder.ops.tensor_ops import full_like

_LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
choices("reduction", "none sum mean", *_LOSSES)


@infers(*_LOSSES)
def loss(call: Call) -> list[Fact]:
    scores = call.ranked(0, 2, math.inf)
    pairs = zip((scores[0], *scores[2:]), call.ranked(1, len(scores) - 1), strict=True)
    sizes = [same_size(pair, "the sizes of the scores and of the labels") for pair in pairs]
    check_per_channel(call, scores[1], call.schema.input(2).name)
    return call.results(sizes if call.attr("reduction") == "none" else [], scores)


@batch_axes_of(*_LOSSES)
def unreduced_samples(call: Call) -> Iterator[BatchAxis]:
    if call.attr("reduction") == "none":
        yield BatchAxis([0, 0], [0] * call.count)


@decomposes(*_LOSSES)
def loss_by_gathering(call: Call) -> Results:
    op, scores, labels, weights = call.op, call.input(), call.input(1).cast(TensorProto.INT64), call.optional(2)
    logs = op.LogSoftmax(scores, axis=1) if call.schema.name == "SoftmaxCrossEntropyLoss" else scores
    ignored = None if call.attr("ignore_index") is None else op.Equal(labels, call.attr("ignore_index"))
    labels = labels if ignored is None else op.Where(ignored, 0, labels)
    losses = -op.Squeeze(op.GatherElements(logs, op.Unsqueeze(labels, [1]), axis=1), [1])
    shares = full_like(losses, 1) if weights is None else op.Gather(weights, labels)
    losses = losses if weights is None else losses * shares
    if ignored is not None:
        losses, shares = op.Where(ignored, 0, losses), op.Where(ignored, 0, shares)
    if call.attr("reduction") != "none":
        losses = op.ReduceSum(losses, keepdims=0)
    return [losses / op.ReduceSum(shares, keepdims=0) if call.attr("reduction") == "mean" else losses, logs][
        : call.count
    ]
