"""The two quantization schemes, integers and float16.

Each splits a model into parts, and builds any mix of precisions.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple, Protocol

from onnx import TensorProto

from graph_builder.analysis.sample_inputs import Feed
from graph_builder.emit.opsets.conversion import standard_opset
from graph_builder.errors import OpsetError
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.quantization import decoders, regions
from graph_builder.quantization.calibration import observe
from graph_builder.quantization.editor import Editor
from graph_builder.quantization.fallback import FallbackWriter
from graph_builder.quantization.float16 import Float16Weights, half_inputs, to_float16
from graph_builder.quantization.formats import Format
from graph_builder.quantization.layer_writer import UnitWriter
from graph_builder.quantization.layers import Layer, Role, is_op
from graph_builder.quantization.mixed_precision import Mix, Part
from graph_builder.quantization.overflow import Overflow, magnitude_of
from graph_builder.quantization.planner import Planner
from graph_builder.quantization.region_writer import RegionWriter
from graph_builder.quantization.smoothquant import absorbers
from graph_builder.quantization.support import at_opset, lacks_quantize_linear
from graph_builder.show.progress import Bar
from graph_builder.targets.target import Target

_SEGMENTS = 24


class Outcome(NamedTuple):
    format: Format
    error: float = 0.0
    bytes: int = 0
    remark: str = ""


class Scheme(Protocol):
    parts: list[Part]
    work: float  # the multiply-adds of one run

    def build(self, mix: Mix) -> Model: ...

    def outcomes(self, mix: Mix) -> Iterator[tuple[Layer, Outcome]]: ...


class Integers:
    def __init__(self, planner: Planner) -> None:
        self._planner, units = planner, planner.units
        self.parts = [
            Part(
                [unit.expected_error(format) for format in unit.formats],
                [unit.cost(format, planner.is_decoder) for format in unit.formats],
                unit.kind,
                unit.graphs if planner.model.graph not in unit.graphs else None,
            )
            for unit in units
        ]
        self.work = sum(unit.rows * unit.size for unit in units)

    def build(self, mix: Mix) -> Model:
        planner, model = self._planner, self._planner.model
        editor, convolutions, writers = Editor(model), {}, []
        is_finite = decoders.generates_in_place(model)
        for unit, level in zip(planner.units, mix, strict=True):
            format = unit.formats[level]
            if format is Format.STATIC:
                pairs = planner.encoded(unit, format).items()
                convolutions.update({layer.node: (weight, form) for weight, form in pairs for layer in weight.layers})
            elif format is not Format.FLOAT:
                writer = UnitWriter(
                    editor,
                    format,
                    unit.factors(format),
                    unit.zero_point(format),
                    planner.is_decoder,
                    planner.target,
                    is_finite,
                )
                writers.append((writer, planner.encoded(unit, format)))
                if unit.factors(format) is not None and format is not Format.STORED and unit.having(Role.MATMUL):
                    writer.absorb(absorbers(model, unit.having(Role.MATMUL)))
        for writer, encoded in writers:
            writer.write(encoded)
        if convolutions:
            region = regions.find_region(model, convolutions, planner.skipped)
            FallbackWriter(editor, model, region, planner.ranges).write(convolutions)
            RegionWriter(editor, model, region, planner.ranges).write(convolutions)
        quantized = editor.finish()
        if convolutions and lacks_quantize_linear(quantized, planner.target):
            with suppress(OpsetError):  # export then writes it out, and the convolutions run in floats
                return at_opset(quantized, (standard_opset(quantized.opsets) or 0) - 1)
        return quantized

    def outcomes(self, mix: Mix) -> Iterator[tuple[Layer, Outcome]]:
        for unit, level in zip(self._planner.units, mix, strict=True):
            format = unit.formats[level]
            remark = "for the tolerance" if level else unit.remark
            for weight, layer in ((each, layer) for each in unit.weights for layer in each.layers):
                if format is Format.FLOAT:
                    yield layer, Outcome(format)
                    continue
                form = unit.encodings[format][weight]
                if format is Format.BLOCKS4 and form.bits == 8:
                    yield layer, Outcome(Format.BLOCKS8, unit.error(weight, format), form.nbytes, "it is sensitive")
                elif (layer.role is Role.MATMUL and format is not Format.STORED) or format is Format.STATIC:
                    yield layer, Outcome(format, unit.error(weight, format), form.nbytes, remark)
                else:
                    stored = Format.STORED4 if format is Format.BLOCKS4 else Format.STORED
                    yield layer, Outcome(stored, form.error, form.nbytes, remark)


class Float16:
    """The float16 scheme. Its parts are segments of consecutive nodes."""

    def __init__(
        self,
        model: Model,
        layers: Sequence[Layer],
        skipped: Collection[Node],
        feeds: Sequence[Feed],
        target: Target,
        bar: Bar,
    ) -> None:
        self._model, self._half_weights = model, Float16Weights(model)
        overflow, nodes = Overflow(model), list(RecursiveGraphIterator(model.graph))
        kept = overflow.kept | set(skipped) | self._seen_to_overflow(feeds, bar)
        self._nodes = {
            node: found for node in nodes if node not in kept and (found := half_inputs(model, node, target))
        }
        self._layers: list[Layer] = []
        self._untouched = [layer for layer in layers if layer.node in skipped]
        for layer in layers:
            weight = layer.node.inputs[layer.index]
            if not layer.obstacle and layer.tensor.elem_type != TensorProto.FLOAT:
                layer.obstacle = "its weight is not float32"
            elif not layer.obstacle and overflow.magnitude(weight):
                layer.obstacle = "its weight does not fit float16"
            self._layers += [] if layer.obstacle else [layer]
        sizes = {layer.node: layer.tensor.size for layer in self._layers}
        changed = [node for node in nodes if node in self._nodes or node in sizes]
        self._segments = [[node] for node in changed] if len(changed) <= _SEGMENTS else _ending_at(changed, sizes)
        self.parts = [Part([1e-7, 0], [0, sum(sizes.get(node, 1) for node in each)]) for each in self._segments]
        self.work = 64.0 * sum(sizes.values())

    def _seen_to_overflow(self, feeds: Sequence[Feed], bar: Bar) -> set[Node]:
        graph, found = self._model.graph, set[Node]()
        values = [value for value in graph.names.values() if value.elem_type == TensorProto.FLOAT and not value.tensor]
        for arrays in observe(self._model, values, feeds, bar.stage("observing", 0.3)) if feeds else ():
            for value in (value for value, array in arrays.items() if magnitude_of([array])):
                found.update(filter(None, [value.producer]), (reader for reader, _ in value.uses))
        return found

    def _chosen(self, mix: Mix) -> set[Node]:
        return {node for segment, level in zip(self._segments, mix, strict=True) if not level for node in segment}

    def build(self, mix: Mix) -> Model:
        chosen = self._chosen(mix)
        for layer in (*self._untouched, *(layer for layer in self._layers if layer.node not in chosen)):
            value = layer.node.inputs[layer.index]
            while value and value.producer and is_op(value.producer, "Transpose", "Identity"):
                chosen.discard(value.producer)
                value = value.producer.inputs[0]
        stored = {
            (layer.node, layer.index)
            for layer in self._layers
            if layer.node in chosen and layer.node not in self._nodes
        }
        return to_float16(
            self._model, {node: at for node, at in self._nodes.items() if node in chosen}, stored, self._half_weights
        )

    def outcomes(self, mix: Mix) -> Iterator[tuple[Layer, Outcome]]:
        chosen = self._chosen(mix)
        for layer in self._layers:
            if layer.node in chosen and layer.tensor in self._half_weights.errors:
                format = Format.HALF if layer.node in self._nodes else Format.HALF_STORED
                yield layer, Outcome(format, self._half_weights.errors[layer.tensor], layer.tensor.nbytes // 2)
            else:
                yield layer, Outcome(Format.FLOAT)


def _ending_at(nodes: list[Node], layers: Collection[Node]) -> list[list[Node]]:
    """Splits nodes into segments with equally many layers or, if there are none, equally many nodes."""
    ends = [at + 1 for at, node in enumerate(nodes) if node in layers or not layers]
    bounds = [0, *ends[:: math.ceil(len(ends) / _SEGMENTS)], len(nodes)]
    return [nodes[start:end] for start, end in pairwise(bounds) if end > start]
