"""Calibrated convolutions, between the pairs of QuantizeLinear and DequantizeLinear that runtimes fuse with them."""

from collections.abc import Mapping

import numpy as np

from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand
from graph_builder.quantization.editor import Editor
from graph_builder.quantization.encoded_weights import Encoded
from graph_builder.quantization.layers import Weight
from graph_builder.quantization.regions import Range, Region, bias_of, operands
from graph_builder.tensors import Tensor
from graph_builder.types import Array


class RegionWriter:
    def __init__(self, editor: Editor, original: Model, region: Region, ranges: Mapping[Value, Range]) -> None:
        self._editor, self._op, self._original = editor, editor.op, original
        self._region, self._ranges = region, ranges
        self._bytes: dict[Value, list[Operand]] = {}  # codes, scale and zero point, by the original value

    def write(self, convolutions: Mapping[Node, tuple[Weight, Encoded]]) -> None:
        editor = self._editor
        for original in self._region.nodes:
            node = editor.clones[original]
            with editor.before(node):
                for index, value in enumerate(operands(original)):
                    if value not in self._bytes:
                        self._enter(value, node.inputs[index])
                    editor.feed(node, index, self._op.DequantizeLinear(*self._bytes[value]))
                if original in convolutions:
                    self._weights(original, *convolutions[original])
            self._leave(original)

    def _enter(self, value: Value, clone: Value | None) -> None:
        assert clone is not None
        x, factors = self._op.wrap(clone), self._ranges[value].factors
        self._quantize(value, x if factors is None else x * self._by_channel(1 / factors, value))

    def _quantize(self, value: Value, x: Operand) -> None:
        scale, zero = self._ranges[value][:2]
        parameters = [self._op.literal(np.float32(scale)), self._op.literal(np.uint8(zero))]
        self._bytes[value] = [self._op.QuantizeLinear(x, *parameters), *parameters]

    def _by_channel(self, factors: Array, value: Value) -> Operand:
        assert value.shape is not None
        return self._editor.constant(factors.reshape(-1, *[1] * (len(value.shape) - 2)), f"{value.name}_factors")

    def _weights(self, original: Node, weight: Weight, form: Encoded) -> None:
        editor, before = self._editor, self._ranges[operands(original)[0]]
        node, scales = editor.clones[original], form.scales.numpy()

        name = weight.name
        parts = {
            "quantized": form.codes,
            "scale": form.scales,
            "zero_point": Tensor(np.zeros(weight.channels, np.int8)),
        }
        constants = [editor.constant(tensor, f"{name}_{part}") for part, tensor in parts.items()]
        editor.feed(node, 1, self._op.DequantizeLinear(*constants, axis=0))
        if (bias := bias_of(self._original, original, self._ranges[self._region.result(original)])) is not None:
            steps = scales * np.float32(before.scale)
            codes = editor.constant(np.rint(bias / np.maximum(steps, 1e-45)).astype(np.int32), f"{name}_bias")
            editor.feed(node, 2, self._op.DequantizeLinear(codes, editor.constant(steps, f"{name}_bias_scale"), axis=0))

    def _leave(self, original: Node) -> None:
        """Quantizes a node's result. What reads it from outside the region gets floats again."""
        editor, value, end = self._editor, self._region.result(original), self._region.nodes[original]
        node, factors = editor.clones[original], self._ranges[value].factors
        # A placeholder for the result: the Relu or Clip that saturation replaces, or else an Identity.
        if end is None:
            last = Node("Identity", node.outputs[:1])
            last.insert_after(node)
            name, last.outputs[0].type = node.outputs[0].name, node.outputs[0].type
            was_public = node.outputs[0].is_public()
            node.outputs[0].replace_all_uses_with(last.outputs[0])
            if not was_public:
                editor.rename(node.outputs[0], "unrounded")
                last.outputs[0].name = name
        else:
            last = editor.clones[end]
            if factors is not None:
                editor.rename(node.outputs[0], "evened")
        with editor.before(last, serving=node) as made:
            self._quantize(value, self._op.wrap(node.outputs[0]))
            floats = self._op.DequantizeLinear(*self._bytes[value])
            floats = floats if factors is None else floats * self._by_channel(factors, value)
        editor.replace(last, floats, made, None)
