"""Layers whose bias cancels a large product, as when the mean of the features was folded into it.

The rounding error is in proportion to the product, and so can exceed what is left of it.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from graph_builder.analysis.sample_inputs import Feed
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.quantization.calibration import observe
from graph_builder.quantization.layers import Layer, is_op
from graph_builder.quantization.storage import flat_pieces
from graph_builder.types import Array

_LARGE = 7  # times the usual result


def cancelling_nodes(model: Model, layers: Sequence[Layer], feeds: Sequence[Feed]) -> dict[Node, str]:
    """Such layers and the nodes that add their biases, each with the reason. Feeds can clear a layer of suspicion."""
    suspects = {pair: size for layer in layers if not layer.obstacle for pair, size in _large_biases(model, layer)}
    watched = {adder.outputs[0]: size for (_, adder), size in suspects.items() if feeds and adder.graph is model.graph}
    cleared = set(watched)
    for arrays in observe(model, watched, feeds, lambda _: None):
        cleared -= {value for value, size in watched.items() if 0 < _LARGE * _median_size(arrays[value]) < size}
    nodes = (node for pair in suspects if pair[1].outputs[0] not in cleared for node in pair)
    return dict.fromkeys(nodes, "its bias may cancel a large product")


def _large_biases(model: Model, layer: Layer) -> Iterator[tuple[tuple[Node, Node], float]]:
    """The layer's node with one that adds a bias, and the size of that bias in the latter's result.

    The usual result is taken to be of size 1, or what inputs of size 1 give if that is less.
    """
    node = layer.node
    biases = [(node, node.inputs[2])] if is_op(node, "Gemm", "Conv", "ConvTranspose") and len(node.inputs) > 2 else []
    for reader, index in () if is_op(node, "Gather") else node.outputs[0].uses:
        if is_op(reader, "Add", "Sub"):
            biases.append((reader, reader.inputs[1 - index]))
        elif is_op(reader, "BatchNormalization"):
            scale, _, mean, variance = (constant_tensor(model, value) for value in reader.inputs[1:])
            if scale and mean and variance:
                shift = mean.numpy() / np.sqrt(np.abs(variance.numpy(), dtype=np.float64) + 1e-30)
                if _median_size(shift) > _LARGE:
                    yield (node, reader), _median_size(shift * scale.numpy())
    for adder, value in biases:
        if (bias := constant_tensor(model, value)) and (size := _median_size(bias.numpy())):
            squares = np.square(next(flat_pieces(layer.tensor)), dtype=np.float64)
            gain = np.sqrt(squares.mean() * layer.tensor.size / layer.tensor.shape[layer.axis])
            if gain and size > _LARGE * min(1, gain):
                yield (node, adder), size


def _median_size(array: Array) -> float:
    sizes = np.abs(array[np.isfinite(array)], dtype=np.float64)
    return float(np.median(sizes)) if sizes.size else 0.0
