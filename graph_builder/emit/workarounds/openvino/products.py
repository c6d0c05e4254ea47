"""Matrix products that OpenVINO fails on for their shapes."""

import math

from graph_builder.dims import Size, at_least, same
from graph_builder.emit.workarounds.dataflow import Dataflow, element_count
from graph_builder.emit.workarounds.detection import Stage, works_around
from graph_builder.emit.workarounds.edits import Edit, adaptation, decomposition, replacement, same_call
from graph_builder.emit.workarounds.misread_graphs import has_shape_of_its_inputs, zeros
from graph_builder.emit.workarounds.openvino.partial_kernels import FAULT
from graph_builder.emit.workarounds.openvino.special_floats import Exposure
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reaches
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.opset_changes import size_along
from graph_builder.ops.standard.matmul import gemm_as_matmul
from graph_builder.ops.standard.signals import with_length
from graph_builder.ops.tensor_ops import move_axis


@works_around("MatMul", "MatMulInteger", "Gemm", "Einsum", fault=FAULT, is_certain=True)
def empty_operand(node: Node, flow: Dataflow, first: Value) -> Edit | None:
    """The kernels fail on an operand that is empty at compile time. Their result is all zeros."""
    factors = node.inputs[: None if node.op_type == "Einsum" else 2]
    if not any(x and element_count(x.type) == 0 for x in factors):
        return None
    as_matmul = {"Gemm": adaptation(gemm_as_matmul), "MatMulInteger": decomposition}.get(node.op_type)
    return as_matmul or (zeros if has_shape_of_its_inputs(node) else None)


@works_around("MatMul", "Gemm", "Einsum", inputs=2, fault=FAULT, is_certain=True)
def constant_for_each_free_column(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """With a transposed operand, the kernel absorbs a bias or a scale, and then needs the number of columns."""
    y = node.outputs[0]
    if not y.shape or type(y.shape[-1]) is int:
        return None
    if not (node.op_type == "Einsum" or node.attrs.get("transB") or flow.may_be_transposed(b)):
        return None

    def is_elementwise(reader: Node, _: int) -> bool:
        return has(reader, Trait.UNARY | Trait.BROADCASTS) or reader.op_type == "PRelu"

    def is_per_column(x: Value | None) -> bool:
        return x is not None and bool(x.shape) and not same((x.shape or ())[-1], 1) and flow.is_constant(x)

    has_bias = node.op_type == "Gemm" and any(map(is_per_column, node.inputs[2:]))
    if not has_bias and not reaches(
        y,
        goal=lambda reader, index: is_elementwise(reader, index) and any(map(is_per_column, reader.inputs)),
        through=is_elementwise,
        too_far=False,
    ):
        return None
    if node.op_type == "Gemm":
        return adaptation(gemm_as_matmul)
    return adaptation(lambda call: call.op.Expand(product := same_call(call)[0], call.op.Shape(product)))


@works_around("MatMul", inputs=2, fault=FAULT, is_certain=True, stage=Stage.FORMS)
def stack_of_weights(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """A constant with batch axes must not have more axes than the other operand."""
    if a.shape is None or b.shape is None or not 2 <= len(a.shape) < len(b.shape) or not flow.is_constant(b):
        return None

    def write(op: Operators, a: Operand, b: Operand) -> Operand:
        """The extra axes join the columns, and come out in front again."""
        extra = b.ndim - a.ndim
        stacks, (*batch, depth, width) = b.shape[:extra], b.shape[extra:]
        columns = move_axis(b.reshape(math.prod(stacks), *b.shape[extra:]), 0, -2)
        product = a @ columns.reshape(*batch, depth, math.prod(stacks) * width)
        rows = product.shape[:-1]
        return move_axis(product.reshape(*rows, math.prod(stacks), width), -2, 0).reshape(*stacks, *rows, width)

    return replacement(write)


@works_around("Gemm", inputs=2, fault=FAULT)
def gemm_of_no_products(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """As a MatMul, it is mended by `sum_of_no_products`."""
    depth = a.shape[0 if node.attrs.get("transA") else 1] if a.shape else None
    return adaptation(gemm_as_matmul) if b.shape and _may_sum_nothing(node, flow, depth) else None


def _may_sum_nothing(node: Node, flow: Dataflow, depth: Size | None) -> bool:
    """Attention needs its fusions, and has at least one key."""
    if depth is None or at_least(depth, 1):
        return False
    return same(depth, 0) or node.outputs[0] not in flow.analysis(Exposure).past_a_layer


@works_around("MatMul", inputs=2, fault=FAULT, stage=Stage.CHECKS)
def sum_of_no_products(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """It leaves the result unset, or fails."""
    if not _may_sum_nothing(node, flow, a.shape[-1] if a.shape else None):
        return None

    def write(op: Operators, a: Operand, b: Operand) -> Operand:
        length = op.Max(size_along(a, -1), 1)
        return with_length(a, a.ndim - 1, length) @ with_length(b, max(b.ndim - 2, 0), length)

    return replacement(write) if b.shape else None
