"""`Planner`: the formats that suit each unit of a model, and its weights in those formats."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from graph_builder.analysis.trials import Feed
from graph_builder.emit.opsets.conversion import standard_opset
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reaches
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.quantization import regions
from graph_builder.quantization.calibration import Activations, Extent, observe
from graph_builder.quantization.encoding import Encoded, Guidance, in_blocks, in_bytes
from graph_builder.quantization.formats import Format
from graph_builder.quantization.layers import Layer, Role, Weight, is_op
from graph_builder.quantization.rounding import feedback_for
from graph_builder.quantization.smoothing import BLOCK, Estimator, Smoothing, absorbers
from graph_builder.quantization.storage import Shelf
from graph_builder.quantization.units import Unit, into_units
from graph_builder.show.progress import Bar
from graph_builder.types import Array

BLOCKED_OPSET = 21  # the first whose DequantizeLinear has 4 bits and blocks
_CONVOLUTIONAL = 0.3  # the share of the multiplications from which a model's convolutions are calibrated
_HARMLESS, _WORTH_ROWS = 0.015**2, 2.0  # the squared error of one scale for all rows, and what it may be over theirs
_SMALL_TABLE = 0.03  # of all weights; up to that, finer blocks cost nothing worth saving
_SMALLEST_BLOCK = 16
_INT4_SIZE = 0.195  # of float32; what 4 bits and their scales leave of this keeps lookup tables at 8 bits
_LARGEST_BIAS = 2**30


class Planner:
    def __init__(self, model: Model, weights: Sequence[Weight], skipped: Collection[Node], bar: Bar) -> None:
        self.model, self.skipped, self.units = model, skipped, into_units(weights)
        self.ranges: dict[Value, regions.Range] = {}
        self.is_decoder = any(map(_extends_an_input, model.graph.outputs))
        self._bar, self._shelf = bar, Shelf(model)
        self._calibrated: set[Unit] = set()
        self._results: dict[Node, Value] = {}  # of each calibrated node

    def calibrate(self, feeds: Sequence[Feed], to: str) -> None:
        """Layers in subgraphs are not seen, and get what needs no feeds."""
        model = self.model
        convolutions = [unit for unit in self.units if to == "int8" and self._can_be_calibrated(unit)]
        region = regions.find_region(model, _nodes(convolutions), self.skipped)
        watched = {unit: layers for unit in self.units if (layers := self._watched(unit))}
        results = [layer.node.outputs[0] for unit in convolutions for layer in unit.having(Role.CONVOLUTION)]
        values = [*region.values, *results, *(layer.source for layers in watched.values() for layer in layers)]
        extents: dict[Value, Extent] = {}
        rows = dict.fromkeys(self.units, 0.0)
        for arrays in observe(model, values, feeds, self._bar.stage("observing", 0.15)):
            for value in region.values:
                extents.setdefault(value, Extent(arrays[value].shape[1])).add(arrays[value], 1)
            for unit, layers in watched.items():
                unit.activations = unit.activations or Activations(unit.weights[0].depth)
                for layer in (layer for layer in layers if layer.source in arrays):
                    unit.activations.add_from(layer, arrays[layer.source])
                    rows[unit] += arrays[layer.source].size / unit.weights[0].depth * (layer.role is Role.PRODUCT)
            for unit in convolutions:
                rows[unit] += sum(arrays[node.outputs[0]].size for node in _nodes([unit])) / unit.weights[0].channels
        usual = max(rows.values())
        for unit in self.units:
            unit.rows = (rows[unit] or usual * bool(unit.having(Role.PRODUCT))) / len(feeds)
            if unit.activations and not unit.activations.summed:
                unit.activations = None
        self._choose_convolutions(convolutions, region, extents)

    def _can_be_calibrated(self, unit: Unit) -> bool:
        (weight, *_) = unit.weights
        return all(
            regions.can_be_calibrated(self.model, layer) and layer.perm == weight.layout for layer in weight.layers
        )

    def _watched(self, unit: Unit) -> list[Layer]:
        """A layer for each value that a unit's weights are multiplied with."""
        plain = [layer for layer in unit.having(Role.CONVOLUTION) if layer.node.attrs.get("group", 1) == 1]
        layers = unit.having(Role.PRODUCT) or [layer for layer in plain if layer.perm == unit.weights[0].layout]
        return list({layer.source: layer for layer in layers if layer.source.graph is self.model.graph}.values())

    def _choose_convolutions(self, units: list[Unit], region: regions.Region, extents: dict[Value, Extent]) -> None:
        work = sum(unit.rows * unit.size for unit in self.units)
        if sum(unit.rows * unit.size for unit in units) < _CONVOLUTIONAL * work:
            for unit in units:
                unit.remark = "convolutions take little of this model's time"
            return
        shared = _nodes([unit for unit in units if len(unit.weights[0].layers) > 1])
        self.ranges = regions.ranges_in(self.model, region, extents, shared)
        for unit in units:
            results = [region.result(node) for node in _nodes([unit])]
            if any(value.is_graph_output() for value in results) and unit.rows * unit.size < 0.1 * work:
                unit.remark = "its result is an output"
                continue
            self._calibrated.add(unit)
            noise = self.ranges[results[0]].noise + self.ranges[unit.weights[0].layers[0].source].noise
            unit.smoothings[Format.STATIC] = Smoothing(None, 0.01**2, noise)
        self._results = {node: region.result(node) for node in region.nodes}

    def choose(self, to: str, has_tolerance: bool) -> None:
        """Gives each unit its ladder. Without a tolerance, only the first rung is used."""
        coarse, progress = self._four_bit_units() if to == "int4" else set(), self._bar.stage("choosing", 0.25)
        total = sum(unit.size for unit in self.units)
        for done, unit in enumerate(self.units):
            progress(done / len(self.units))
            ladder = [Format.BLOCKS4] * (unit in coarse) + self._eight_bit_formats(unit)
            if unit.activations and (products := unit.having(Role.PRODUCT)):
                estimator = Estimator(unit.weights, unit.activations, is_free=bool(absorbers(self.model, products)))
                tried = ladder if has_tolerance else ladder[: 1 + (ladder[0] is Format.DYNAMIC)]
                unit.smoothings = {format: estimator.best(format) for format in tried}
                if ladder[0] is Format.DYNAMIC:
                    allowed = max(_HARMLESS * estimator.typical, _WORTH_ROWS * unit.expected_error(Format.ROWS))
                    ladder = ladder[unit.expected_error(Format.DYNAMIC) > allowed :]
            elif ladder[0] is Format.STORED and unit.having(Role.LOOKUP) and unit.size < _SMALL_TABLE * total:
                ladder = ladder[1:]  # such as one of positions, whose rows have outliers
            unit.ladder = [*ladder, Format.FLOAT]

    def _eight_bit_formats(self, unit: Unit) -> list[Format]:
        if not unit.having(Role.PRODUCT):
            return [Format.STATIC] if unit in self._calibrated else [Format.STORED, Format.BLOCKS8]
        if (
            self.is_decoder
        ):  # its first token can be a thousand times as large as the rest, and need not be in the feeds
            return [Format.ROWS, Format.BLOCKS8]
        return [Format.DYNAMIC, Format.ROWS] if unit.activations else [Format.ROWS]

    def _four_bit_units(self) -> set[Unit]:
        """No later weight can make up for the error in a row that is looked up, so those are the first to be spared."""
        coarse = {unit for unit in self.units if unit.weights[0].depth >= _SMALLEST_BLOCK}

        def size(unit: Unit) -> float:
            """With a zero and a scale for each block."""
            scales = ((each, 2 if self._is_standard(each) else 4) for each in unit.weights)
            return sum(each.tensor.size * (0.5 + (0.5 + scale) / BLOCK[Format.BLOCKS4]) for each, scale in scales)

        spare = sum(4 * _INT4_SIZE * unit.size - (size(unit) if unit in coarse else unit.size) for unit in self.units)
        for unit in sorted((unit for unit in self.units if unit.having(Role.LOOKUP)), key=lambda unit: unit.size):
            if unit in coarse and (spare := spare - unit.size + size(unit)) >= 0:
                coarse.remove(unit)
                unit.remark = "a table that fits into the size at 8 bits"
        return coarse

    def encoded(self, unit: Unit, format: Format) -> dict[Weight, Encoded]:
        if format not in unit.encodings:
            unit.encodings[format] = self._encode(unit, format)
        return unit.encodings[format]

    def _encode(self, unit: Unit, format: Format) -> dict[Weight, Encoded]:
        factors, least = self._static(unit.weights[0]) if format is Format.STATIC else (unit.factors(format), None)
        feedback = None
        if unit.activations and format is not Format.BLOCKS8:
            feedback = feedback_for(
                unit.activations, factors if factors is None or factors.ndim == 1 else factors[:, 0]
            )
        encoded = {}
        for weight in unit.weights:
            # Making up for errors serves the products, and leaves the single rows of a table worse off.
            guidance = Guidance(unit.activations, None if weight.having(Role.LOOKUP) else feedback, factors)
            if format in BLOCK:
                block = min(BLOCK[format], max(_SMALLEST_BLOCK, 2 ** math.ceil(math.log2(weight.depth))))
                bits = 4 if format is Format.BLOCKS4 else 8
                encoded[weight] = in_blocks(
                    weight, self._shelf, guidance, bits, block, bits == 4 and self._is_standard(weight)
                )
            else:
                encoded[weight] = in_bytes(weight, self._shelf, guidance, format is not Format.STORED, least)
        return encoded

    def _is_standard(self, weight: Weight) -> bool:
        is_new = (standard_opset(self.model.opsets) or 0) >= BLOCKED_OPSET
        return is_new and len(weight.layers) == 1 and fuses_in_four_bits(self.model, weight.layers[0])

    def _static(self, weight: Weight) -> tuple[Array | None, Array]:
        """A calibrated convolution's factors, and the least scales at which its bias fits int32."""
        least = np.zeros(weight.channels, np.float32)
        for layer in weight.layers:
            before, after = self.ranges[layer.source], self.ranges[self._results[layer.node]]
            if (bias := regions.bias_of(self.model, layer.node, after)) is not None:
                least = np.maximum(least, np.abs(bias) / (before.scale * _LARGEST_BIAS))
        return regions.weight_factors(weight, before, after), least


def fuses_in_four_bits(model: Model, layer: Layer) -> bool:
    """Whether onnxruntime makes one integer kernel of a DequantizeLinear and this product.

    It does not in a subgraph, nor where it would rather fuse a product of matrices with the activation after it.
    """
    if layer.role is not Role.PRODUCT or layer.node.graph is not model.graph or layer.tensor.shape[layer.axis] % 2:
        return False
    return len(layer.source.shape or ()) > 2 or not reaches(
        layer.node.outputs[0],
        goal=lambda node, _: has(node, Trait.UNARY) or is_op(node, "Clip"),
        through=lambda node, _: is_op(node, "Add"),
        too_far=True,
    )


def _nodes(units: Sequence[Unit]) -> set[Node]:
    return {layer.node for unit in units for layer in unit.having(Role.CONVOLUTION)}


def _extends_an_input(output: Value) -> bool:
    """As the keys and values of a decoder's cache do: batch, heads, tokens, and the size of a head."""
    shape, read = output.shape or (), output.producer.inputs if output.producer else ()
    pasts = (value.shape or () for value in read if value and value.is_graph_input())
    return len(shape) == 4 and any(
        len(past) == 4 and past[1::2] == shape[1::2] and past[2] != shape[2] for past in pasts
    )
