"""Loss functions."""

import math

from graph_builder.ops.axes import same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.registry import infers
from graph_builder.ops.sizing import check_per_channel
from graph_builder.ops.spelling import choices

_LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
choices("reduction", "none sum mean", *_LOSSES)


@infers(*_LOSSES)
def loss(call: Call) -> list[Fact]:
    scores = call.ranked(0, 2, math.inf)
    pairs = zip((scores[0], *scores[2:]), call.ranked(1, len(scores) - 1), strict=True)
    sizes = [same_size(pair, "the sizes of the scores and of the labels") for pair in pairs]
    check_per_channel(call, scores[1], call.schema.input(2).name)
    return call.results(sizes if call.attr("reduction") == "none" else [], scores)
