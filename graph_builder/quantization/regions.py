"""Convolutional networks: which values stay in 8 bits between the convolutions, and in which ranges.

onnxruntime's integer convolutions take one scale for all channels of a value. So each channel is divided by an
equalization factor, which is folded into the weights of the convolution before it, and undone in those of the next.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reads
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.quantization.calibration import ChannelStats
from graph_builder.quantization.layers import Layer, Role, Weight, is_op
from graph_builder.types import Array

_EVENED = 0.3  # a channel is divided by its peak to this power; 1 would overfit the feeds
_WORTH_A_NODE = 0.3  # factors that need their own node must cut the squared error to this fraction
_HEADROOM = 1.25  # a margin for inputs beyond the feeds' range


@dataclass
class Region:
    """Nodes that compute in 8 bits, each with the Relu or Clip that is fused into it, if any.

    `values` are in 8 bits.
    """

    nodes: dict[Node, Node | None] = field(default_factory=dict)
    values: dict[Value, None] = field(default_factory=dict)

    def result(self, node: Node) -> Value:
        return (self.nodes[node] or node).outputs[0]


def operands(node: Node) -> list[Value]:
    """The inputs that a node of a region reads in 8 bits."""
    return [value for value in (node.inputs[:1] if is_op(node, "Conv") else node.inputs) if value]


def can_be_calibrated(model: Model, layer: Layer) -> bool:
    node = layer.node
    return (
        layer.role is Role.CONVOLUTION
        and node.graph is model.graph
        and layer.source.elem_type == TensorProto.FLOAT
        and not layer.source.is_initializer()
        and layer.source.shape is not None
        and all(bias is None or constant_tensor(model, bias) for bias in node.inputs[2:])
    )


def find_region(model: Model, convolutions: Collection[Node], skipped: Collection[Node]) -> Region:
    """The region of these convolutions, and of the channel-wise nodes between them."""
    region, wanted = Region(), set[Value]()
    for node in reversed(model.graph):
        if node in convolutions or (
            node.outputs and node.outputs[0] in wanted and (_passes_on(node) or _ceiling(model, node))
        ):
            wanted.update(operands(node))
    ends: set[Node | None] = set()
    for node in model.graph:
        joins = node not in ends and node not in skipped and _passes_on(node) and node.outputs[0] in wanted
        if node in convolutions or (joins and all(value in region.values for value in operands(node))):
            ends.add(end := _end(model, node, skipped))
            region.nodes[node] = end
            region.values.update(dict.fromkeys([*operands(node), region.result(node)]))
    return region


def guarded_inputs(model: Model, region: Region) -> dict[Value, tuple[Node, int]]:
    """The values that enter the region and may be unbounded, each with a use there.

    The other inputs come from the region's results or from guarded values, through operators that keep them bounded.
    """
    guarded: dict[Value, tuple[Node, int]] = {}
    unbounded = set(model.graph.inputs)
    for node in model.graph:
        if node in region.nodes:
            guarded |= {value: (node, at) for at, value in enumerate(operands(node)) if value in unbounded}
            unbounded.difference_update(operands(node))
        elif not has(node, Trait.SHAPE_ONLY) and (
            not unbounded.isdisjoint(reads(node)) or not _preserves_bounds(model, node)
        ):
            unbounded.update(node.outputs)
    return guarded


def _preserves_bounds(model: Model, node: Node) -> bool:
    if is_op(node, "Div"):
        return constant_tensor(model, node.inputs[1]) is not None
    is_unbounded = has(node, Trait.GROWS) and not has(node, Trait.BOUNDED)
    return not (node.subgraphs or node.domain or is_unbounded or has(node, Trait.SINGULAR))


def _passes_on(node: Node) -> bool:
    kinds = {value.shape and (len(value.shape), value.shape[1:2]) for value in (*operands(node), *node.outputs)}
    return has(node, Trait.KEEPS_SCALE) and len(node.outputs) == 1 and len(kinds) == 1 and None not in kinds


def _end(model: Model, node: Node, skipped: Collection[Node]) -> Node | None:
    """The Relu or Clip after a node, if quantization's saturation can replace it."""
    result = node.outputs[0]
    if len(result.uses) != 1 or result.is_public() or not is_op(node, "Conv", "Add"):
        return None
    ((reader, _),) = result.uses
    return reader if reader.graph is node.graph and reader not in skipped and _ceiling(model, reader) else None


def _ceiling(model: Model, node: Node) -> float | None:
    """The upper bound of a node that clips at 0 from below, and perhaps from above. None for any other node."""
    if not is_op(node, "Clip"):
        return np.inf if is_op(node, "Relu") else None
    bounds = [tensor.numpy().item() for value in node.inputs[1:] if (tensor := constant_tensor(model, value))]
    return float(bounds[1]) if len(bounds) == 2 and bounds[0] == 0 < bounds[1] else None


class Range(NamedTuple):
    """A value is `(byte - zero) * scale * factors`. `noise` is its relative squared error.

    `power` bounds the mean square of each image of the feeds, once it is divided by the factors.
    """

    scale: float
    zero: int
    factors: Array | None
    noise: float
    power: float


def ranges_in(
    model: Model, region: Region, extents: Mapping[Value, ChannelStats], shared: Collection[Node]
) -> dict[Value, Range]:
    """The range of each value in a region. The convolutions in `shared` share weights, and so cannot absorb factors."""
    ranges: dict[Value, Range] = {}
    results = {region.result(node): node for node in region.nodes}
    for tied in _tied(region):
        readers = [
            reader
            for value in tied
            if value in results
            for reader, _ in value.uses
            if not has(reader, Trait.SHAPE_ONLY)
        ]
        takes_nodes = not all(value in results and not value.is_public() for value in tied)
        takes_nodes |= not all(reader in region.nodes for reader in readers)
        is_fixed = any(results.get(value) in shared or any(use[0] in shared for use in value.uses) for value in tied)
        factors = None if is_fixed else _factors([extents[value] for value in tied], takes_nodes)
        for value in tied:
            node = results.get(value)
            end = region.nodes[node] if node else None
            if node and is_op(node, "MaxPool"):  # onnxruntime runs it in 8 bits only if the range is unchanged
                ranges[value] = ranges[operands(node)[0]]
            else:
                ranges[value] = _range(extents[value], factors, (end and _ceiling(model, end)) or np.inf)
    return ranges


def _tied(region: Region) -> Iterable[list[Value]]:
    """The values that must have the same factors, in the graph's order."""
    classes = {value: [value] for value in region.values}
    for node in region.nodes:
        for value in () if is_op(node, "Conv") else operands(node):
            small, large = sorted((classes[value], classes[region.result(node)]), key=len)
            if small is not large:
                large += small
                classes.update(dict.fromkeys(small, large))
    ordered: dict[Value, list[Value]] = {}
    for value, members in classes.items():
        ordered.setdefault(members[0], []).append(value)
    return ordered.values()


def _factors(extents: Sequence[ChannelStats], takes_nodes: bool) -> Array | None:
    peaks = np.max([extent.peak / (extent.peak.max() or 1) for extent in extents], axis=0)
    if not peaks.any():
        return None
    # A channel that was small on the feeds may be large on other inputs.
    peaks = np.maximum(peaks, 0.5 * np.median(peaks[peaks > 0]))
    factors = np.asarray(peaks**_EVENED, np.float32)
    left = np.square(factors / peaks).sum() / np.square(1 / peaks).sum()
    return None if takes_nodes and left > _WORTH_A_NODE else factors


def _range(extent: ChannelStats, factors: Array | None, ceiling: float) -> Range:
    """A value's quantization range. No factor is above 1, so no channel exceeds the ceiling."""
    by = np.ones_like(extent.low) if factors is None else factors
    low, high = _HEADROOM * float((extent.low / by).min()), min(_HEADROOM * float((extent.high / by).max()), ceiling)
    scale = (high - low) / 255 or min(1.0, ceiling) / 255
    noise = np.square(by * scale, dtype=np.float64).sum() / 12 / (extent.power.sum() or np.inf)
    return Range(
        scale, round(-low / scale), factors, float(noise), float((extent.greatest_power / np.square(by)).mean())
    )


def weight_factors(weight: Weight, before: Range, after: Range) -> Array | None:
    """What a convolution's matrix is multiplied by, so that it takes and gives values in these ranges."""
    if before.factors is None and after.factors is None:
        return None
    taken = np.broadcast_to(factors_taken(weight, before), (weight.channels, weight.tensor.shape[weight.order[-2]]))
    factors = np.tile(taken.T, (weight.depth // taken.shape[1], 1))
    return factors if after.factors is None else factors / after.factors


def factors_taken(weight: Weight, before: Range) -> Array:
    """The factors of a convolution's input, by output channel and input channel. With one group, there is one row."""
    groups, each = weight.layers[0].node.attrs.get("group", 1), weight.tensor.shape[weight.order[-2]]
    taken = (np.ones(groups * each, np.float32) if before.factors is None else before.factors).reshape(groups, each)
    return taken if groups == 1 else np.repeat(taken, weight.channels // groups, 0)


def bias_of(model: Model, node: Node, after: Range) -> Array | None:
    tensor = constant_tensor(model, node.inputs[2]) if len(node.inputs) > 2 else None
    return None if tensor is None else tensor.numpy() / (1 if after.factors is None else after.factors)
