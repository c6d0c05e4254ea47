"""Emits the nodes for a matrix multiplication, a lookup or any other layer whose weight is quantized."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.emit.workarounds.dataflow import rank
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.ops.contrib.quantized import unpacked
from graph_builder.ops.operands import Operand
from graph_builder.quantization.editor import Editor
from graph_builder.quantization.encoded_weights import Encoded
from graph_builder.quantization.formats import Format
from graph_builder.quantization.layers import Layer, Role, Weight, between, is_op
from graph_builder.quantization.smoothquant import Place
from graph_builder.quantization.support import lacks_quantize_linear
from graph_builder.schemas import MICROSOFT
from graph_builder.targets.target import Target
from graph_builder.tensors import Tensor
from graph_builder.types import Array

_FLOAT = TensorProto.FLOAT
_INT8_ACTIVATIONS = 4  # MatMulNBits's accuracy level
_LEAST_STEP = np.finfo(np.float32).tiny
_RESHAPES_EMPTY = 14  # the first opset whose Reshape can take a size of 0 literally


class _Rows(NamedTuple):
    """Activations as a MatMul reads them: floats, or 8-bit codes with a zero point.

    Integers hold no NaN, so `by_row` is NaN for each row that is not finite. For any other row, it is the quantization
    scale, or 0 for floats.
    """

    data: Operand
    by_row: Operand | None  # None for floats that are finite
    zero_point: Operand | None = None


class UnitWriter:
    """Emits the layers of one unit. MatMuls that read one value share the nodes that quantize it.

    Where the target prefers that, an 8-bit MatMul is a float one after DequantizeLinear nodes of constant scales, which
    the runtime fuses with it. Each row is still scaled at run time, before the QuantizeLinear and after the MatMul.
    """

    def __init__(
        self,
        editor: Editor,
        format: Format,
        factors: Array | None,
        zero_point: int,
        has_few_rows: bool,
        target: Target,
        is_finite: bool,
    ) -> None:
        """`is_finite` says that no activation is NaN, as in a model that is fed tokens and its own cache."""
        self._is_finite = is_finite
        self._editor, self._op, self._format = editor, editor.op, format
        self._zero_point, self._has_few_rows, self._is_qdq = zero_point, has_few_rows, target.int8 == "qdq"
        self._casts = lacks_quantize_linear(editor.model, target)
        self._factors, self._is_absorbed = factors, False
        self._inverse = None if factors is None else Tensor(1 / factors)
        self._prepared: dict[tuple[Value, Graph | None, bool], _Rows] = {}

    def absorb(self, places: list[Place]) -> None:
        """Divides these constants by the factors, so that no node has to divide the activations."""
        editor = self._editor
        if self._factors is None or not places:
            return
        for original, index in places:
            node = editor.clones[original]
            value = node.inputs[index]
            tensor = constant_tensor(editor.model, value)
            assert value and tensor
            divided = (tensor.numpy() / self._factors).astype(tensor.numpy().dtype)
            editor.feed(node, index, editor.constant(divided, f"{value.name}_smoothed"))
        for original in dict(places):
            editor.rename(editor.clones[original].outputs[0], "smoothed")
        self._is_absorbed = True

    def write(self, encoded: Mapping[Weight, Encoded]) -> None:
        editor = self._editor
        for weight, form in encoded.items():
            for layer in weight.layers:
                node = editor.clones[layer.node]
                with editor.before(node) as made:
                    if layer.role is Role.MATMUL and self._format is not Format.STORED:
                        result, heir = self._matmul(node, weight, form)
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
        """Divides an operand by the smoothing factors, along its last axis."""
        if self._inverse is None:
            return operand
        return operand * self._editor.constant(self._inverse, f"{weight.name}_smoothing")

    def _matmul(self, node: Node, weight: Weight, form: Encoded) -> tuple[Operand, Operand]:
        """Emits a quantized MatMul. Returns the final result, and the output of the multiplying node."""
        op, (codes, scales, *zeros) = self._op, self._tensors(weight, form)
        x, by_row, zero_point = self._activations(node, weight)
        if zero_point is not None and self._is_qdq:
            x = op.DequantizeLinear(x, np.float32(1), zero_point)
            matrix = op.DequantizeLinear(codes, scales, axis=weight.layout.index(weight.axis))
            y = product = x @ matrix.transpose(*between(weight.layout, weight.order))
        elif zero_point is not None:
            product = op.MatMulInteger(x, codes.transpose(*between(weight.layout, weight.order)), zero_point)
            # onnxruntime fuses these into one kernel only if it sees two scales. With one for each row, that kernel
            # would scale a bias too.
            y = product.cast(_FLOAT) * (self._editor.unfoldable_one() * scales)
        elif form.is_standard:
            y = product = x @ op.DequantizeLinear(codes, scales.cast(_FLOAT), *zeros, axis=0, block_size=form.block)
        else:
            sizes = {"K": weight.depth, "N": weight.channels, "bits": form.bits, "block_size": form.block}
            inputs = x, codes, scales, *zeros
            y = product = op.many(
                "MatMulNBits", 1, *inputs, domain=MICROSOFT, accuracy_level=_INT8_ACTIVATIONS, **sizes
            )[0]
        alpha, beta = node.attrs.get("alpha", 1), node.attrs.get("beta", 1)
        # Subtracts rather than adds, since onnxruntime would fuse a MatMul and an Add into a float Gemm.
        if by_row is not None:
            y = y - by_row if zero_point is None else y * by_row
        y = op.Squeeze(y, axes=[0]) if self._is_lifted(node) else y
        y = y if alpha == 1 else y * alpha
        self._editor.nan_by_row.add(y.value)
        y = y.cast(node.outputs[0].elem_type or _FLOAT)
        if len(node.inputs) > 2 and node.inputs[2] and beta:
            y += op.wrap(node.inputs[2]) if beta == 1 else op.wrap(node.inputs[2]) * beta
        return y, product

    def _is_lifted(self, node: Node) -> bool:
        """Whether a vector is multiplied as a matrix of one row. OpenVINO's integer kernel would add that axis."""
        return self._is_qdq and rank(node.inputs[0]) == 1

    def _activations(self, node: Node, weight: Weight) -> _Rows:
        op, source, is_transposed = self._op, node.inputs[0], bool(node.attrs.get("transA"))
        assert source is not None
        rows = self._prepared.get(key := (source, node.graph, is_transposed))
        last = rows and (rows.by_row or rows.data).value.producer
        if rows is None or not last or not last.is_before(node):
            x = op.wrap(source).cast(_FLOAT)
            x = x.transpose(1, 0) if is_transposed else op.Unsqueeze(x, axes=[0]) if self._is_lifted(node) else x
            x = x if self._is_absorbed else self._unsmoothed(x, weight)
            # OpenVINO's ReduceMax skips NaN even in a row of nothing else.
            is_uniform = not is_transposed and not self._is_qdq and _nan_fills_rows(self._editor, source)
            is_uniform |= self._is_finite
            if self._format is Format.ROWS:
                rows = self._in_bytes(x, 0 if is_op(source.producer, "Relu") else self._zero_point, is_uniform)
            else:
                rows = _Rows(x, None if self._is_finite else op.ReduceSum(x, axes=_last(x)) * 0)
            self._prepared[key] = rows
        return rows

    def _in_bytes(self, x: Operand, zero: int, is_uniform: bool) -> _Rows:
        """Quantizes each row dynamically around a fixed zero point, so that no row depends on another.

        A row whose scale is 0 or NaN gets arbitrary codes, and its result is then multiplied by that scale.
        """
        op, zero_point = self._op, self._op.literal(np.uint8(zero))
        steps = op.ReduceMax(x, axes=_last(x)) * (1 / (255 - zero))
        steps = op.Max(steps, op.ReduceMin(x, axes=_last(x)) * (-1 / zero)) if zero else steps
        if self._is_qdq:  # a runtime may keep such codes in floats, where 0 / 0 would stay NaN
            steps = op.Max(steps, _LEAST_STEP)
        if not is_uniform:  # ReduceMax may skip a NaN among numbers
            steps += op.ReduceSum(x, axes=_last(x)) * 0
        if self._casts:  # the quotients are in range, and a Cast rounds them down
            return _Rows((x / steps + (zero + 0.5)).cast(TensorProto.UINT8), steps, zero_point)
        if self._has_few_rows or self._is_qdq or op.opset < _RESHAPES_EMPTY:
            return _Rows(op.QuantizeLinear(x / steps, np.float32(1), zero_point), steps, zero_point)
        # Per-axis quantization takes more nodes but one pass less. Its scales must lie along one axis.
        scales, shape = op.Reshape(steps, [-1]), x.value.shape or ()
        zeros = op.Expand(zero_point, op.Shape(scales))
        if len(shape) > 1 and set(shape[:-2]) <= {1}:
            return _Rows(op.QuantizeLinear(x, scales, zeros, axis=len(shape) - 2), steps, zero_point)
        codes = op.QuantizeLinear(op.Flatten(x, axis=-1), scales, zeros, axis=0)
        return _Rows(op.Reshape(codes, op.Shape(x), allowzero=1), steps, zero_point)

    def _lookup(self, node: Node, weight: Weight, form: Encoded) -> tuple[Operand, Operand]:
        """Emits a quantized lookup, which dequantizes only the gathered rows."""
        parts = [self._op.Gather(tensor, node.inputs[1]) for tensor in self._tensors(weight, form)]
        if form.block:
            rows = self._from_blocks(parts, weight, form)
        else:
            rows = parts[0].cast(_FLOAT) * self._op.Unsqueeze(parts[1], axes=[-1])
        return self._unsmoothed(rows, weight).cast(node.outputs[0].elem_type), parts[0]

    def _widened(self, layer: Layer, weight: Weight, form: Encoded) -> Operand:
        """Dequantizes the whole weight. onnxruntime folds these nodes on loading, unlike a DequantizeLinear."""
        parts, shape, axes = self._tensors(weight, form), weight.tensor.shape, (weight.axis, *weight.order[:-1])
        if form.block:
            floats = self._from_blocks(parts, weight, form).reshape(*(shape[axis] for axis in axes))
        else:
            scales = parts[1].reshape(*(shape[axis] if axis == weight.axis else 1 for axis in weight.layout))
            floats, axes = parts[0].cast(_FLOAT) * scales, weight.layout
        if self._inverse is not None:
            inverse = self._editor.constant(self._inverse, f"{weight.name}_smoothing")
            inverse = inverse.reshape(*(shape[axis] for axis in weight.order[:-1]), 1)
            floats *= inverse.transpose(*between(weight.order, axes))
        original = layer.node.inputs[layer.index]
        assert original is not None
        return floats.transpose(*between(axes, layer.perm)).cast(original.elem_type)

    def _from_blocks(self, parts: list[Operand], weight: Weight, form: Encoded) -> Operand:
        op, (codes, scales, zeros), count = self._op, parts, form.codes.shape[1]
        same = [0] * (codes.ndim - 2)

        def first(operand: Operand, size: int) -> Operand:
            return operand if dims.same(operand.shape[-1], size) else op.Slice(operand, [0], [size], [-1])

        zeros = op.Unsqueeze(first(unpacked(zeros, form.bits), count), axes=[-1])
        blocks = (unpacked(codes, form.bits) - zeros) * op.Unsqueeze(scales.cast(_FLOAT), axes=[-1])
        return first(op.Reshape(blocks, [*same, count * form.block]), weight.depth)


def _last(x: Operand) -> list[int]:
    """The last axis, as a positive index: onnxruntime 1.23 does not reduce an empty tensor along a negative one."""
    return [len(x.value.shape or ()) - 1]


def _nan_fills_rows(editor: Editor, value: Value | None, depth: int = 8) -> bool:
    """Whether a row with a NaN is all NaN. Its maximum then reveals that, which saves a pass over it."""
    if value is None or value.elem_type != _FLOAT or not depth:
        return False
    if tensor := constant_tensor(editor.model, value):
        return len(tensor.shape) < 2 and bool(np.isfinite(tensor.numpy()).all())
    node = value.producer
    if value in editor.nan_by_row or node is None:
        return value in editor.nan_by_row
    is_normalized = is_op(node, "LayerNormalization")
    if not is_normalized and not has(node, Trait.PROPAGATES_NAN):
        return False
    return all(_nan_fills_rows(editor, each, depth - 1) for each in node.inputs[is_normalized:] if each)
