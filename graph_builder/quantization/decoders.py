"""int4 for a decoder that updates its cache in place: larger blocks, and 8 bits for the layers that matter most.

A third of the weights get 8 bits. The larger blocks of the others win back a part of the time that this costs.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graph_builder.analysis.probe import Probe
from graph_builder.analysis.sample_inputs import Feed
from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import GraphBuilderError
from graph_builder.ir.model import Model
from graph_builder.quantization.encoded_weights import Encoded
from graph_builder.quantization.formats import Format
from graph_builder.quantization.layers import Layer, Role, Weight, gather_weights
from graph_builder.transforms.autodiff.grad import grad
from graph_builder.types import Array, is_float

BLOCK = {Format.BLOCKS4: 64, Format.BLOCKS8: 128}
_FINE_SHARE = 1 / 3
_UNTIED_SHARE = 0.25  # of all weights
_TOKENS = 512  # that the gradients are taken on, unless one feed has more


def generates_in_place(model: Model) -> bool:
    """Whether the model's only float inputs are the caches of `GroupQueryAttention`."""
    caches = {value for node in model.graph if node.op_type == "GroupQueryAttention" for value in node.inputs[3:5]}
    floats = [value for value in model.graph.inputs if is_float(value.elem_type)]
    return bool(floats) and caches.issuperset(floats)


def block_size(weight: Weight, format: Format) -> int:
    """The head's errors go straight into the logits, and a layer that narrows gains the most time by large blocks."""
    if format is Format.BLOCKS4 and weight.channels > 8 * weight.depth:
        return 32
    is_deep = weight.depth > 2 * weight.channels and not weight.depth % 256
    return 256 if format is Format.BLOCKS4 and is_deep else BLOCK[format]


def untied_weights(layers: list[Layer]) -> list[Weight]:
    """An embedding that is also the head is stored twice: in 4 bits for speed, and in 8 for the lookup of single rows.

    A large one is stored once, in 8 bits, or the file would be larger than that of int8.
    """
    weights = gather_weights(layers)
    largest, untied = _UNTIED_SHARE * sum(weight.tensor.size for weight in weights), []
    for weight in weights:
        parts = weight.having(Role.LOOKUP), [layer for layer in weight.layers if layer.role is not Role.LOOKUP]
        is_split = all(parts) and weight.tensor.size <= largest
        untied += [each for part in parts for each in gather_weights(part)] if is_split else [weight]
    return untied


def most_sensitive(model: Model, forms: Mapping[Weight, Encoded], feeds: Sequence[Feed]) -> set[Weight]:
    """Of weights with their forms in 4 bits, those whose errors move the first output most, for their size."""
    try:
        gains = _gains(model, [layer for weight in forms for layer in weight.having(Role.MATMUL)], feeds)
        harms = {each: sum(gains[layer] @ forms[each].noise for layer in each.having(Role.MATMUL)) for each in forms}
        ranked = sorted(forms, key=lambda weight: -harms[weight] / weight.tensor.size)
    except GraphBuilderError:  # the model has no gradient, and the last layers are the best guess
        ranked = list(forms)[::-1]
    chosen, room = set(), _FINE_SHARE * sum(weight.tensor.size for weight in forms)
    for weight in ranked:
        if weight.tensor.size <= room:
            chosen.add(weight)
            room -= weight.tensor.size
    return chosen


def _gains(model: Model, layers: Sequence[Layer], feeds: Sequence[Feed]) -> dict[Layer, Array]:
    """For each column of each layer, how much of its squared error on rows of the norm 1 reaches the first output.

    The gradient of a random projection of the output gives that for all layers in one run.
    """
    emitter = Emitter(copy := model.clone(), conservative=True)
    emitter.inference.run()
    logits = Var(emitter, copy.graph.outputs[0])
    results = [Var(emitter, copy.graph.value(layer.node.outputs[0].name)) for layer in layers]
    slopes = grad(logits, results, op.Sin(op.Mul(logits, 1e4)))  # as good as noise, and the same in each run
    names = []
    for layer, slope in zip(layers, slopes, strict=True):
        x = Var(emitter, copy.graph.value(layer.source.name))
        by_column = op.ReduceSumSquare(slope, axes=list(range(slope.ndim - 1)), keepdims=0)
        names.append((by_column.name, op.ReduceSumSquare(x, axes=[x.ndim - 1]).name))
    probe, tokens = Probe(copy, [name for pair in names for name in pair]), 0
    gains: dict[Layer, Any] = dict.fromkeys(layers, 0.0)
    for feed in feeds:
        if tokens < _TOKENS:
            found = probe.run(feed)
            tokens += found[names[0][1]].size
            for layer, (squares, norms) in zip(layers, names, strict=True):
                gains[layer] += found[squares] * np.median(found[norms])
    return gains
