"""The nodes that stand for a product, a lookup or any other layer, once its weight is quantized."""

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto

from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.writing import Operand
from graph_builder.quantization.editing import Editor
from graph_builder.quantization.encoding import Encoded
from graph_builder.quantization.formats import Format
from graph_builder.quantization.layers import Layer, Role, Weight, between
from graph_builder.quantization.smoothing import Place
from graph_builder.schemas import MICROSOFT
from graph_builder.tensors import Tensor
from graph_builder.types import Array

_FLOAT = TensorProto.FLOAT
_HALVES = Tensor(np.array([(byte % 16, byte // 16) for byte in range(256)], np.float32))
_INT8_ACTIVATIONS = 4  # MatMulNBits's accuracy level
_LEAST_PEAK = 1e-30  # for a row of zeros


class UnitWriter:
    """Writes the layers of one unit. Products that read one value share the nodes that prepare it."""

    def __init__(self, editor: Editor, format: Format, factors: Array | None) -> None:
        self._editor, self._op, self._format = editor, editor.op, format
        self._factors, self._is_absorbed = factors, False
        self._inverse = None if factors is None else Tensor(1 / factors)
        self._prepared: dict[tuple[Value, Graph | None, bool], tuple[list[Operand], Operand | None, Node]] = {}

    def absorb(self, places: list[Place]) -> None:
        """Divides these constants by the factors, so that no node has to divide the activations."""
        editor = self._editor
        if self._factors is None or not places:
            return
        for original, index in places:
            node = editor.twins[original]
            value = node.inputs[index]
            tensor = constant_tensor(editor.model, value)
            assert value and tensor
            divided = (tensor.numpy() / self._factors).astype(tensor.numpy().dtype)
            editor.feed(node, index, editor.constant(divided, f"{value.name}_smoothed"))
        for original in dict(places):
            editor.rename(editor.twins[original].outputs[0], "smoothed")
        self._is_absorbed = True

    def write(self, encoded: Mapping[Weight, Encoded]) -> None:
        editor = self._editor
        for weight, form in encoded.items():
            for layer in weight.layers:
                node = editor.twins[layer.node]
                with editor.before(node) as made:
                    if layer.role is Role.PRODUCT:
                        result, heir = self._product(node, weight, form)
                    elif layer.role is Role.LOOKUP:
                        result, heir = self._lookup(node, weight, form)
                    else:
                        editor.feed(node, layer.index, self._widened(layer, weight, form))
                        continue
                editor.replace(node, result, made, heir.value.producer)

    def _tensors(self, weight: Weight, form: Encoded) -> list[Operand]:
        parts = {"quantized": form.codes, "scale": form.scales, "zero_point": form.zeros}
        return [self._editor.constant(tensor, f"{weight.name}_{part}") for part, tensor in parts.items() if tensor]

    def _unsmoothed(self, operand: Operand, weight: Weight) -> Operand:
        """Divided along its last axis by the factors."""
        if self._inverse is None:
            return operand
        return operand * self._editor.constant(self._inverse, f"{weight.name}_smoothing")

    def _product(self, node: Node, weight: Weight, form: Encoded) -> tuple[Operand, Operand]:
        """The result, and that of the node which multiplies."""
        op, (codes, scales, *zeros) = self._op, self._tensors(weight, form)
        (x, *quantization), peaks = self._activations(node, weight)
        if quantization:
            product = op.MatMulInteger(x, codes.transpose(*between(weight.layout, weight.order)), quantization[1])
            y = product.cast(_FLOAT) * (quantization[0] * scales)  # the order in which onnxruntime fuses these
        elif form.is_standard:
            y = product = x @ op.DequantizeLinear(codes, scales.cast(_FLOAT), *zeros, axis=0, block_size=form.block)
        else:
            sizes = {"K": weight.depth, "N": weight.channels, "bits": form.bits, "block_size": form.block}
            inputs = x, codes, scales, *zeros
            y = product = op.many(
                "MatMulNBits", 1, *inputs, domain=MICROSOFT, accuracy_level=_INT8_ACTIVATIONS, **sizes
            )[0]
        alpha, beta = node.attrs.get("alpha", 1), node.attrs.get("beta", 1)
        y = y if peaks is None else y * peaks
        y = (y if alpha == 1 else y * alpha).cast(node.outputs[0].elem_type or _FLOAT)
        if len(node.inputs) > 2 and node.inputs[2] and beta:
            y += op.wrap(node.inputs[2]) if beta == 1 else op.wrap(node.inputs[2]) * beta
        return y, product

    def _activations(self, node: Node, weight: Weight) -> tuple[list[Operand], Operand | None]:
        """Floats, or bytes with their scale and zero. Then what each row was divided by, if anything."""
        op, source, is_transposed = self._op, node.inputs[0], bool(node.attrs.get("transA"))
        assert source is not None
        known = self._prepared.get(key := (source, node.graph, is_transposed))
        if known is None or not known[2].is_before(node):
            x, peaks = op.wrap(source).cast(_FLOAT), None
            x = x.transpose(1, 0) if is_transposed else x
            x = x if self._is_absorbed else self._unsmoothed(x, weight)
            if self._format is Format.ROWS:
                peaks = op.Max(op.ReduceMax(op.Abs(x), axes=[-1]), _LEAST_PEAK)
                x /= peaks
            prepared = op.many("DynamicQuantizeLinear", 3, x) if self._format in (Format.DYNAMIC, Format.ROWS) else [x]
            if prepared[0].value is source or prepared[0].value.producer is None:
                return prepared, None
            known = self._prepared[key] = prepared, peaks, prepared[0].value.producer
        return known[:2]

    def _lookup(self, node: Node, weight: Weight, form: Encoded) -> tuple[Operand, Operand]:
        """Only the rows that are asked for become floats."""
        parts = [self._op.Gather(tensor, node.inputs[1]) for tensor in self._tensors(weight, form)]
        if form.block:
            rows = self._from_blocks(parts, weight, form)
        else:
            rows = parts[0].cast(_FLOAT) * self._op.Unsqueeze(parts[1], axes=[-1])
        return self._unsmoothed(rows, weight).cast(node.outputs[0].elem_type), parts[0]

    def _widened(self, layer: Layer, weight: Weight, form: Encoded) -> Operand:
        """The whole weight in floats. onnxruntime computes that as it loads the model, unlike a DequantizeLinear."""
        parts, shape, axes = self._tensors(weight, form), weight.tensor.shape, (weight.axis, *weight.order[:-1])
        if form.block:
            floats = self._from_blocks(parts, weight, form).reshape(*(shape[axis] for axis in axes))
        else:
            scales = parts[1].reshape(*(shape[axis] if axis == weight.axis else 1 for axis in weight.layout))
            floats = parts[0].cast(_FLOAT) * scales
            axes, floats = (
                (weight.layout, floats)
                if self._inverse is None
                else (axes, floats.transpose(*between(weight.layout, axes)))
            )
        original = layer.node.inputs[layer.index]
        assert original is not None
        return self._unsmoothed(floats, weight).transpose(*between(axes, layer.perm)).cast(original.elem_type)

    def _from_blocks(self, parts: list[Operand], weight: Weight, form: Encoded) -> Operand:
        op, (codes, scales, zeros), count = self._op, parts, form.codes.shape[1]
        same = [0] * (codes.ndim - 2)

        def unpacked(operand: Operand, *sizes: int) -> Operand:
            if form.bits == 8:
                return operand.cast(_FLOAT)
            halves = op.Gather(self._editor.constant(_HALVES, "halves_of_a_byte"), operand.cast(TensorProto.INT32))
            return op.Reshape(halves, [*same, *sizes])

        def first(operand: Operand, size: int) -> Operand:
            return operand if operand.shape[-1] == size else op.Slice(operand, [0], [size], [-1])

        zeros = op.Unsqueeze(first(unpacked(zeros, count + count % 2), count), axes=[-1])
        blocks = (unpacked(codes, count, form.block) - zeros) * op.Unsqueeze(scales.cast(_FLOAT), axes=[-1])
        return first(op.Reshape(blocks, [*same, count * form.block]), weight.depth)
