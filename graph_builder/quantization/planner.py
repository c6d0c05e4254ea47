"""`Planner`: chooses the candidate formats for each unit of a model, and quantizes its weights in those formats."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from graph_builder.analysis.sample_inputs import Feed
from graph_builder.dims import same
from graph_builder.emit.opsets.conversion import standard_opset
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reads
from graph_builder.ir.value import Value
from graph_builder.quantization import decoders, regions
from graph_builder.quantization.calibration import Activations, ChannelStats, normalized, observe, rows_of, usual_images
from graph_builder.quantization.encoded_weights import Encoded, Guidance, quantize_blockwise, quantize_per_channel
from graph_builder.quantization.equalization import FEWEST_CHANNELS, equalizing_factors
from graph_builder.quantization.formats import Format
from graph_builder.quantization.layers import Layer, Role, Weight
from graph_builder.quantization.quantizers import feedback_for
from graph_builder.quantization.smoothquant import BLOCK, Estimator, Smoothing, absorbers, activation_steps
from graph_builder.quantization.storage import TensorStore
from graph_builder.quantization.support import BLOCKED_OPSET, fuses_in_four_bits, runs_packed
from graph_builder.quantization.units import Unit, into_units
from graph_builder.show.progress import Bar
from graph_builder.targets.target import Target
from graph_builder.types import Array

_CONVOLUTIONAL = 0.3  # convolutions are calibrated if they do at least this share of the multiplications
_SMALL_TABLE = 0.03  # a table below this share of all weights gets finer blocks, which cost little
_SMALLEST_BLOCK = 16
_INT4_SIZE = 0.195  # the size budget relative to float32; what is left over keeps lookup tables at 8 bits
_LARGEST_BIAS = 2**30
_ERASED = 0.01  # the relative error in a weight that fitting its bias may cost
_MISMATCHED = 50  # the most that uneven input channels may multiply a convolution's squared error by


class Planner:
    def __init__(
        self,
        model: Model,
        weights: Sequence[Weight],
        skipped: Collection[Node],
        target: Target,
        bar: Bar,
        is_mixed: bool,
    ) -> None:
        """`is_mixed` asks for int4 as the module `decoders` has it."""
        self.model, self.skipped, self.units, self.target = model, skipped, into_units(weights), target
        self.ranges: dict[Value, regions.Range] = {}
        self.is_decoder = any(map(_extends_an_input, model.graph.outputs))
        self._is_mixed, self._blocks = is_mixed, decoders.BLOCK if is_mixed else BLOCK
        self._bar, self._store = bar, TensorStore(model)
        self._calibrated: set[Unit] = set()
        self._results: dict[Node, Value] = {}  # the result of each calibrated node

    def calibrate(self, feeds: Sequence[Feed], to: str) -> None:
        """Collects activation statistics.

        Layers in subgraphs are not observed, and get formats that need no calibration.
        """
        model = self.model
        convolutions = [unit for unit in self.units if to == "int8" and self._can_be_calibrated(unit)]
        region = regions.find_region(model, _nodes(convolutions), self.skipped)
        usual = usual_images(model, regions.guarded_inputs(model, region), feeds)
        if usual is None:
            for unit in convolutions:
                unit.remark = "the feeds have no usual image to calibrate on"
            convolutions, region, usual = [], regions.Region(), [{}] * len(feeds)
        watched = {unit: layers for unit in self.units if (layers := self._watched(unit))}
        results = [layer.node.outputs[0] for unit in convolutions for layer in unit.having(Role.CONVOLUTION)]
        values = [*region.values, *results, *(layer.source for layers in watched.values() for layer in layers)]
        extents: dict[Value, ChannelStats] = {}
        rows = dict.fromkeys(self.units, 0.0)
        for masks, arrays in zip(usual, observe(model, values, feeds, self._bar.stage("observing", 0.15)), strict=True):
            for value in region.values:
                images = arrays[value][masks.get(len(arrays[value]), slice(None))]
                extents.setdefault(value, ChannelStats(images.shape[1])).add(images)
            for unit, layers in watched.items():
                unit.activations = unit.activations or Activations(unit.weights[0].depth)
                for layer in (layer for layer in layers if layer.source in arrays):
                    unit.activations.add_from(layer, arrays[layer.source])
                    rows[unit] += arrays[layer.source].size / unit.weights[0].depth * (layer.role is Role.MATMUL)
            for unit in convolutions:
                rows[unit] += sum(arrays[node.outputs[0]].size for node in _nodes([unit])) / unit.weights[0].channels
        most = max(rows.values())
        for unit in self.units:
            unit.rows = (rows[unit] or most * bool(unit.having(Role.MATMUL))) / len(feeds)
            if unit.activations and not unit.activations.summed:
                unit.activations, unit.is_unexercised = None, True
        self._choose_convolutions(convolutions, region, extents)

    def choose_zero_points(self, feed: Feed) -> None:
        """Chooses zero points. A random feed is trusted only to show on which side of 0 activations reach further."""
        watched = {
            unit: layers[0] for unit in self.units if unit.having(Role.MATMUL) and (layers := self._watched(unit))
        }
        for arrays in observe(self.model, [layer.source for layer in watched.values()], [feed], lambda _: None):
            for unit, layer in watched.items():
                if layer.source in arrays and len(rows := normalized(rows_of(layer, arrays[layer.source]))):
                    zero_point = activation_steps(rows)[1]
                    unit.smoothings[Format.ROWS] = Smoothing(None, unit.expected_error(Format.ROWS), 0, zero_point)

    def _can_be_calibrated(self, unit: Unit) -> bool:
        (weight, *_) = unit.weights
        return all(
            regions.can_be_calibrated(self.model, layer) and layer.perm == weight.layout for layer in weight.layers
        )

    def _watched(self, unit: Unit) -> list[Layer]:
        """A layer for each value that a unit's weights are multiplied with."""
        plain = [layer for layer in unit.having(Role.CONVOLUTION) if layer.node.attrs.get("group", 1) == 1]
        layers = unit.having(Role.MATMUL) or [layer for layer in plain if layer.perm == unit.weights[0].layout]
        return list({layer.source: layer for layer in layers if layer.source.graph is self.model.graph}.values())

    def _choose_convolutions(
        self, units: list[Unit], region: regions.Region, extents: dict[Value, ChannelStats]
    ) -> None:
        work = sum(unit.rows * unit.size for unit in self.units)
        if sum(unit.rows * unit.size for unit in units) < _CONVOLUTIONAL * work:
            for unit in units:
                unit.remark = "convolutions take little of this model's time"
            return
        shared = _nodes([unit for unit in units if len(unit.weights[0].layers) > 1])
        self.ranges = regions.ranges_in(self.model, region, extents, shared)
        self._results = {node: region.result(node) for node in region.nodes}
        for unit in units:
            results = [region.result(node) for node in _nodes([unit])]
            if any(value.is_graph_output() for value in results) and unit.rows * unit.size < 0.1 * work:
                unit.remark = "its result is an output"
                continue
            if unit.activations and _mismatch(unit.weights[0], unit.activations) > _MISMATCHED:
                unit.remark = "its input channels differ much in scale"
                continue
            if _is_erased(unit.weights[0], *self._static(unit.weights[0])):
                unit.remark = "on the feeds, its products vanish beside its bias"
                continue
            self._calibrated.add(unit)
            noise = self.ranges[results[0]].noise + self.ranges[unit.weights[0].layers[0].source].noise
            unit.smoothings[Format.STATIC] = Smoothing(None, 0.01**2, noise)

    def choose(self, to: str, has_tolerance: bool) -> None:
        """Gives each unit its candidate formats, fastest first. Without a tolerance, only the first is used."""
        uneven = self._set_apart_uneven_weights()
        for unit in list(self.units):
            if has_tolerance and unit.is_unexercised:
                self._leave_alone(unit, "the feeds give it only zeros, so they cannot show its error")
            elif unit in uneven and unit.weights[0].channels < FEWEST_CHANNELS:
                self._leave_alone(unit, "the rows of its weight differ much in scale")
        coarse, progress = self._four_bit_units() if to == "int4" else set(), self._bar.stage("choosing", 0.25)
        total = sum(unit.size for unit in self.units)
        for done, unit in enumerate(self.units):
            progress(done / len(self.units))
            formats = [Format.BLOCKS4] * (unit in coarse)
            formats += [Format.STORED] if unit in uneven else self._eight_bit_formats(unit)
            if unit in uneven:
                unit.remark = "the rows of its weight differ much in scale"
                unit.smoothings = {each: Smoothing(uneven[unit], unit.expected_error(each), 0) for each in formats}
            elif unit.activations and (matmuls := unit.having(Role.MATMUL)):
                is_free = bool(absorbers(self.model, matmuls))
                estimator = Estimator(unit.weights, unit.activations, is_free, self._blocks)
                unit.smoothings = {format: estimator.best(format) for format in formats[: None if has_tolerance else 1]}
            elif formats[0] is Format.STORED and unit.having(Role.LOOKUP) and unit.size < _SMALL_TABLE * total:
                formats = formats[1:]  # such as position embeddings, whose rows have outliers
            unit.formats = [*formats, Format.FLOAT]

    def refine(self, feeds: Sequence[Feed]) -> None:
        """Gives 8 bits to a decoder's most sensitive weights, once all are encoded in 4. Their factors stay."""
        coarse = Format.BLOCKS4
        units = [
            each for each in self.units if each.formats[0] is coarse and each.activations and each.having(Role.MATMUL)
        ]
        forms = {weight: form for unit in units for weight, form in unit.encodings[coarse].items()}
        chosen = decoders.most_sensitive(self.model, forms, feeds) if forms else set()
        for unit in units:
            guidance = Guidance(unit.activations, None, unit.factors(coarse))
            for weight in filter(chosen.__contains__, unit.weights):
                block = self._block(weight, Format.BLOCKS8)
                unit.encodings[coarse][weight] = quantize_blockwise(weight, self._store, guidance, 8, block, False)

    def _set_apart_uneven_weights(self) -> dict[Unit, Array]:
        """Splits off each weight that needs equalization into its own unit, unless activations guide its factors."""
        uneven, units = {}, []
        for unit in self.units:
            is_guided = unit in self._calibrated or (unit.activations and unit.having(Role.MATMUL))
            for weight in () if is_guided else list(unit.weights):
                if (factors := equalizing_factors(weight)) is not None:
                    unit.weights.remove(weight)
                    units.append(replace(unit, weights=[weight], encodings={}))
                    uneven[units[-1]] = factors
            units += [unit] * bool(unit.weights)
        self.units = units
        return uneven

    def _leave_alone(self, unit: Unit, reason: str) -> None:
        self.units.remove(unit)
        for layer in (layer for weight in unit.weights for layer in weight.layers):
            layer.obstacle = reason

    def _eight_bit_formats(self, unit: Unit) -> list[Format]:
        if not unit.having(Role.MATMUL):
            return [Format.STATIC] if unit in self._calibrated else [Format.STORED, Format.BLOCKS8]
        return [Format.ROWS, Format.BLOCKS8] if self.is_decoder and runs_packed(self.target, 8) else [Format.ROWS]

    def _four_bit_units(self) -> set[Unit]:
        """The units that get 4 bits.

        Lookup tables are the first to stay at 8: error feedback cannot correct their rows.
        """
        coarse = {unit for unit in self.units if unit.weights[0].depth >= _SMALLEST_BLOCK}
        if self._is_mixed:
            return {unit for unit in coarse if not unit.having(Role.LOOKUP)}

        def size(unit: Unit) -> float:
            """A unit's bytes at 4 bits, with a zero point and a scale for each block."""
            scales = ((each, 2 if self._is_standard(each) else 4) for each in unit.weights)
            return sum(
                each.tensor.size * (0.5 + (0.5 + scale) / self._blocks[Format.BLOCKS4]) for each, scale in scales
            )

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
            # Error feedback helps MatMuls, but makes the individual rows of a lookup table worse.
            guidance = Guidance(
                unit.activations, None if weight.having(Role.LOOKUP) else feedback, factors, self._is_mixed
            )
            if format in BLOCK:
                block = self._block(weight, format)
                bits = 4 if format is Format.BLOCKS4 else 8
                encoded[weight] = quantize_blockwise(
                    weight, self._store, guidance, bits, block, bits == 4 and self._is_standard(weight)
                )
            else:
                encoded[weight] = quantize_per_channel(
                    weight, self._store, guidance, format is not Format.STORED, least
                )
        return encoded

    def _block(self, weight: Weight, format: Format) -> int:
        block = decoders.block_size(weight, format) if self._is_mixed else BLOCK[format]
        return min(block, max(_SMALLEST_BLOCK, 1 << math.ceil(math.log2(weight.depth))))

    def _is_standard(self, weight: Weight) -> bool:
        is_new = (standard_opset(self.model.opsets) or 0) >= BLOCKED_OPSET
        return is_new and len(weight.layers) == 1 and fuses_in_four_bits(self.model, weight.layers[0], self.target)

    def _static(self, weight: Weight) -> tuple[Array | None, Array]:
        """A calibrated convolution's factors, and the least scales at which its bias fits int32."""
        least = np.zeros(weight.channels, np.float32)
        for layer in weight.layers:
            before, after = self.ranges[layer.source], self.ranges[self._results[layer.node]]
            if (bias := regions.bias_of(self.model, layer.node, after)) is not None:
                least = np.maximum(least, np.abs(bias) / (before.scale * _LARGEST_BIAS))
        return regions.weight_factors(weight, before, after), least


def _mismatch(weight: Weight, activations: Activations) -> float:
    """How much the squared error grows because large activations meet small weights, and small ones large weights."""
    strengths = np.sum([np.square(piece, dtype=np.float64).sum(1) for _, piece in weight.pieces()], axis=0)
    return float(strengths.mean() * activations.power.mean() / ((strengths * activations.power).mean() or np.inf))


def _is_erased(weight: Weight, factors: Array | None, least: Array) -> bool:
    """Whether the least scales are too coarse for the weight, which the float fallback reads too."""
    scaled = (piece if factors is None else piece * factors[:, span] for span, piece in weight.pieces())
    signal = np.concatenate([np.square(piece, dtype=np.float64).mean(0) for piece in scaled])
    return bool(np.minimum(np.square(least, dtype=np.float64) / 12, signal).sum() > _ERASED**2 * signal.sum())


def _nodes(units: Sequence[Unit]) -> set[Node]:
    return {layer.node for unit in units for layer in unit.having(Role.CONVOLUTION)}


def _extends_an_input(output: Value) -> bool:
    """Whether an output extends an input, as a decoder's key-value cache does: (batch, heads, tokens, head size)."""
    shape, read = output.shape or (), reads(output.producer) if output.producer else ()
    pasts = (value.shape or () for value in read if value.is_graph_input())
    return len(shape) == 4 and any(
        len(past) == 4 and same(past[1::2], shape[1::2]) and not same(past[2], shape[2]) for past in pasts
    )
