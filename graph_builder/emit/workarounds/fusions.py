"""Patterns that onnxruntime fuses although the fused kernel gives other results, is missing, or crashes."""

import math

from onnx import TensorProto

from graph_builder.dims import at_least, same
from graph_builder.emit.workarounds.dataflow import Dataflow, element_count, may_be_zero, rank
from graph_builder.emit.workarounds.detection import works_around
from graph_builder.emit.workarounds.edits import Edit, barrier, local_copy, replacement, same_shape, transpose_barrier
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reaches
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operators
from graph_builder.schemas import MICROSOFT
from graph_builder.types import is_float

_FUSED_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16)
_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
_MODEST = 2.0**32  # a factor above this, or below its inverse, may be what keeps a MatMul within range


@works_around("QuantizeLinear", "DequantizeLinear")
def transposed_blocks(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """`TransposeOptimizer` moves a Transpose across blocked quantization, and does not transpose the scales."""
    is_affected = node.attrs.get("block_size") and flow.may_be_transposed(x) and not flow.is_constant(x)
    return transpose_barrier(0) if is_affected else None


@works_around("Pad")
def transposed_pads(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """`TransposeOptimizer` moves a Transpose across a Pad, and permutes the pads as if there were no `axes`."""
    has_axes = len(node.inputs) > 3 and node.inputs[3] is not None
    return transpose_barrier(0) if has_axes and flow.may_be_transposed(x) else None


@works_around("MatMulNBits", domain=MICROSOFT)
def outer_zero_points(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """In 1.23, the kernel that prepacks the weight ignores zero points that come from an outer scope."""
    zeros = node.inputs[3] if len(node.inputs) > 3 else None
    tensor = constant_tensor(flow.model, zeros) if zeros and zeros.graph is not node.graph else None
    return local_copy(zeros, tensor) if zeros and tensor else None


@works_around("MatMul", inputs=2)
def transposed_operand(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """`MatmulTransposeFusion` writes a FusedMatMul, which multiplies a transposed matrix and a vector wrongly.

    In 1.23 it also has no float64 kernel.
    """
    if len(b.shape or ()) == 1 and is_float(a.elem_type) and rank(a) != 1 and flow.may_be_transposed(a):
        return replacement(lambda op, a, b: op.Squeeze(a @ op.Unsqueeze(b, [1]), [-1]))
    if a.elem_type != TensorProto.DOUBLE or not (flow.may_be_transposed(a) or flow.may_be_transposed(b)):
        return None
    return transpose_barrier(0 if flow.may_be_transposed(a) else 1)


@works_around("MatMul", inputs=2, after=("Transpose",))
def transposed_batch(node: Node, flow: Dataflow, *operands: Value) -> Edit | None:
    """`MatmulTransposeFusion` crashes on a Transpose that moves the first axis behind the batch axes.

    It crashes if a Cast comes between, as one does for float16, and in 1.23 if that axis is empty.
    """
    for index, x in enumerate(operands):
        transpose = flow.producer(x, "Transpose") if (rank(x) or 0) > 2 else None
        perm = transpose and transpose.attrs.get("perm")
        if transpose and perm and x.shape and list(perm[:-2]) == list(range(1, len(perm) - 1)) and 0 in perm[-2:]:
            is_cast = x.elem_type == TensorProto.FLOAT16 or x.producer is not transpose
            may_be_empty = len(perm) == len(x.shape) and may_be_zero(x.shape[perm.index(0)])
            if is_float(x.elem_type) and (is_cast or (may_be_empty and rank(operands[1 - index]) == len(perm))):
                return transpose_barrier(index)
    return None


@works_around("MatMul", inputs=2, after=("Transpose",))
def transposed_stack(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """In 1.23, FusedMatMul mishandles empty stacks.

    It zeroes only the first matrix for an inner size of 0, does not broadcast the left operand to a stack without
    columns, and fails on a left stack of no matrices.
    """
    shape = node.outputs[0].shape
    if not a.shape or not b.shape or shape is None or len(shape) < 3:
        return None
    inner, front = a.shape[-1], list(map(str, shape[:-2]))
    is_unset = may_be_zero(inner) and str(inner) not in map(str, shape)
    if (is_unset or "0" in front) and _swaps_last_axes(a, flow):
        return transpose_barrier(0)
    is_misshapen = len(b.shape) > 2 and list(map(str, a.shape[:-2])) != front and may_be_zero(shape[-1])
    return transpose_barrier(1) if (is_unset or is_misshapen) and _swaps_last_axes(b, flow) else None


def _swaps_last_axes(x: Value, flow: Dataflow) -> bool:
    transpose, count = flow.producer(x, "Transpose"), rank(x) or 0
    swapped = (*range(count - 2), count - 1, count - 2)
    return transpose is not None and transpose.attrs.get("perm", tuple(range(count))[::-1]) == swapped


@works_around("Transpose")
def transpose_that_keeps_the_order(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """In 1.23, `GemmTransposeFusion` takes any Transpose of a matrix to swap its axes."""
    return replacement(lambda op, x: op.Identity(x)) if node.attrs.get("perm") == (0, 1) else None


@works_around("MatMul", inputs=2, after=("Mul", "Div"))
def scaled_operand(node: Node, flow: Dataflow, *operands: Value) -> Edit | None:
    """`MatMulScaleFusion` moves a factor to the other side of a MatMul, and multiplies by a divisor's inverse."""
    for index, x in enumerate(operands):
        scaling = flow.producer(x, "Mul", "Div")
        while scaling and (scaled := _scaled(scaling, flow)):
            if _must_stay(scaling, scaled[1], node, flow):
                return barrier(index)
            scaling = flow.producer(scaled[0], "Mul", "Div")
    return None


@works_around("Mul", "Div", inputs=2, after=("MatMul", "Mul", "Div"), small=True)
def scaled_matmul(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """`MatMulScaleFusion` does the same with a factor that follows the MatMul."""
    scaled = _scaled(node, flow)
    if scaled is None:
        return None
    x, factor = scaled
    source = flow.producer(x, "MatMul", "Mul", "Div")
    while source and source.op_type != "MatMul":
        source = flow.producer(earlier[0], "MatMul", "Mul", "Div") if (earlier := _scaled(source, flow)) else None
    return barrier(0 if x is a else 1) if source and _must_stay(node, factor, node, flow) else None


@works_around("MatMul", inputs=2, fault="factors that add axes to a MatMul")
def factor_with_more_axes(node: Node, flow: Dataflow, *operands: Value) -> Edit | None:
    """`MatMulScaleFusion` drops the axes that a factor of one element adds, before the MatMul or after it."""

    def adds_axes(scaling: Node | None) -> bool:
        scaled = _scaled(scaling, flow) if scaling and scaling.op_type in ("Mul", "Div") else None
        return scaled is not None and _adds_axes(scaled[1], scaled[0])

    for index, x in enumerate(operands):
        if adds_axes(flow.producer(x, "Mul", "Div")):
            return barrier(index)
    is_affected = reaches(
        node.outputs[0],
        lambda reader, _: adds_axes(reader),
        lambda reader, _: reader.op_type in ("Mul", "Div") or flow.passed_on(reader) is not None,
        too_far=False,
    )
    return replacement(lambda op, a, b: same_shape(a @ b)) if is_affected else None


@works_around("BatchNormalization", after=("MatMul", "Reshape", "Transpose"), fault="BatchNormalization in a MatMul")
def normalized_product(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """`MatmulBNFusion` makes a Gemm of a MatMul of any rank, and skips the Reshapes and Transposes after it."""
    source = first = flow.producer(x, "MatMul", "Reshape", "Transpose")
    while source and source.op_type != "MatMul":
        source = flow.producer(source.inputs[0], "MatMul", "Reshape", "Transpose")
    return transpose_barrier(0) if source and (source is not first or rank(x) != 2) else None


def _scaled(node: Node, flow: Dataflow) -> tuple[Value, Value] | None:
    """The operand and the constant factor or divisor."""
    a, b = node.inputs[0], node.inputs[-1]
    if a is None or b is None:
        return None
    if element_count(b._type) == 1 and flow.is_constant(b):
        return a, b
    return (b, a) if node.op_type == "Mul" and element_count(a._type) == 1 and flow.is_constant(a) else None


def _must_stay(scaling: Node, factor: Value, last: Node, flow: Dataflow) -> bool:
    if not is_float(factor.elem_type):
        return False
    number = flow.number(factor)
    if number is not None and not 1 / _MODEST < abs(number) < _MODEST:
        return True
    is_exact = number is not None and abs(math.frexp(number)[0]) == 0.5
    if factor.elem_type == TensorProto.DOUBLE:  # the web's build rounds the factor to float32
        return not is_exact
    is_regrouped = scaling.op_type == "Div" or scaling is not last
    return is_regrouped and not is_exact and flow.reaches_discontinuity(last.outputs[0])


@works_around("MatMul", inputs=2, small=True)
def bias_after_empty_matmul(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """In 1.23, `MatMulAddFusion` flattens the batch axes by a Reshape that takes an inner size of 0 for a copy."""
    is_biased = any(reader.op_type == "Add" for reader, _ in node.outputs[0].uses)
    if is_biased and element_count(a.type) == 0 and (rank(a) or 0) > 2:
        return replacement(lambda op, a, b: same_shape(a @ b))
    return None


@works_around("Mul", inputs=2, after=("Div",))
def times_reciprocal(node: Node, flow: Dataflow, *operands: Value) -> Edit | None:
    """`DivMulFusion` turns `1 / x * y` into `y / x`, also for integers, and whatever the shape of the 1."""
    for index, quotient in enumerate(operands):
        division = flow.producer(quotient, "Div")
        one = division and division.inputs[0]
        if not division or not one or (count := element_count(one.type)) not in (0, 1):
            continue
        if flow.number(one) in (1, None) and flow.is_constant(one):
            is_plain = is_float(one.elem_type) and count == 1 and not _adds_axes(one, division.inputs[-1])
            if not is_plain or flow.reaches_discontinuity(node.outputs[0]):
                return barrier(index)
    return None


def _adds_axes(constant: Value | None, x: Value | None) -> bool:
    return (rank(constant) or 0) > (rank(x) or 0) and rank(x) is not None


@works_around("Mul", inputs=2, after=("Sigmoid",))
def float64_swish(node: Node, flow: Dataflow, *operands: Value) -> Edit | None:
    """`QuickGeluFusion` takes `x * Sigmoid(c * x)` in float64, for which 1.23 has no kernel."""
    for index, gate in enumerate(operands if operands[0].elem_type == TensorProto.DOUBLE else ()):
        if flow.producer(gate, "Sigmoid"):
            return barrier(index)
    return None


@works_around("Sigmoid", "Erf", after=("Mul", "Div"))
def activation_with_added_axes(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """The fusions of Gelu and similar activations drop the axes that a one-element constant adds by broadcasting."""
    scaling = flow.producer(x, "Mul", "Div")
    scaled = scaling and _scaled(scaling, flow)
    return barrier(0) if scaled and _adds_axes(scaled[1], scaled[0]) else None


@works_around("Clip", after=("Relu",))
def clipped_relu(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """`FuseReluClip` refuses to load a model in which they have another type than float32 or float16."""
    return barrier(0) if x.elem_type not in (0, *_FUSED_TYPES) and flow.producer(x, "Relu") else None


@works_around("MaxPool", "AveragePool", after=("Pad",))
def padded_pool(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """In 1.23, `PadFusion` turns zeros into a pool's own padding, which MaxPool ignores and which has a limit."""
    pad = flow.producer(x, "Pad")
    return barrier(0) if pad and pad.attrs.get("mode", "constant") == "constant" else None


@works_around("Gather", inputs=2, after=("Range",))
def gathered_range(node: Node, flow: Dataflow, x: Value, indices: Value) -> Edit | None:
    """`GatherToSliceFusion` reads a Range's bounds as a Slice's, which count from the end if negative, and clamp."""
    counter = flow.producer(indices, "Range")
    if counter is None or len(counter.inputs) != 3 or flow.is_constant(indices):
        return None
    start, limit, step = (value.content[0] if value and value.content else None for value in counter.inputs)
    axis = node.attrs.get("axis", 0)
    size = x.shape[axis] if x.shape and -len(x.shape) <= axis < len(x.shape) else None
    if start is None or limit is None or step is None or size is None:
        return barrier(1)
    is_a_slice = at_least(start, 0) and at_least(step, 1) and at_least(limit, 0) and at_least(size, limit)
    return None if is_a_slice else barrier(1)


@works_around("Reshape", inputs=2, after=("Concat",), small=True)
def empty_reshape(node: Node, flow: Dataflow, x: Value, shape: Value) -> Edit | None:
    """`ReshapeFusion` writes -1 for the one size that is computed, which has no value beside a size of 0."""
    return barrier(1) if element_count(x._type) == 0 and flow.producer(shape, "Concat") else None


@works_around(*_RESHAPES, after=_RESHAPES)
def reshape_after_a_computed_one(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """In 1.23, `ReshapeFusion` merges reshapes that end in a fixed shape, and keeps a stale edge to a computed one."""
    shape = node.outputs[0].shape
    earlier = flow.producer(x, *_RESHAPES) if shape is not None and all(type(n) is int for n in shape) else None
    while earlier and not (earlier.op_type == "Reshape" and (to := earlier.inputs[-1]) and not flow.is_constant(to)):
        earlier = flow.producer(earlier.inputs[0], *_RESHAPES)
    return replacement(lambda op, x, *_: op.Flatten(x, axis=0).reshape(*shape or ())) if earlier else None


@works_around("Div", inputs=2, after=("Sqrt",))
def almost_a_normalization(node: Node, flow: Dataflow, *operands: Value) -> Edit | None:
    """The fusions of LayerNormalization and RMSNormalization go by the op types, and check little else."""
    for index, deviation in enumerate(operands):
        root = flow.producer(deviation, "Sqrt")
        shifted = root and flow.producer(root.inputs[0], "Add")
        for variance in shifted.inputs if shifted else ():
            mean = flow.producer(variance, "ReduceMean")
            power = mean and flow.producer(mean.inputs[0], "Pow")
            if shifted and mean and power:
                is_usual = (
                    index == 1
                    and variance is shifted.inputs[0]
                    and deviation.elem_type in _FUSED_TYPES
                    and shifted.outputs[0].elem_type in _FUSED_TYPES
                    and flow.number(shifted.inputs[-1]) is not None
                    and flow.number(power.inputs[-1]) == 2
                    and mean.attrs.get("keepdims", 1)
                    and _is_centred_as_usual(power.inputs[0], flow)
                    and _has_whole_affine_step(node.outputs[0])
                )
                return None if is_usual else barrier(index)
    return None


def _is_centred_as_usual(x: Value | None, flow: Dataflow) -> bool:
    """If a mean is subtracted, it is `x - x.mean(keepdims=True)`."""
    difference = flow.producer(x, "Sub")
    if difference is None:
        return True
    mean = flow.producer(difference.inputs[-1], "ReduceMean")
    if mean is None:
        return flow.producer(difference.inputs[0], "ReduceMean") is None
    return mean.inputs[0] is difference.inputs[0] and bool(mean.attrs.get("keepdims", 1))


def _has_whole_affine_step(y: Value, op_types: tuple[str, ...] = ("Mul", "Add")) -> bool:
    """Whether the scale and the bias that follow, if any, need no broadcasting along the last axis."""
    for node, index in y.uses if op_types else ():
        if node.op_type == "Cast" and not _has_whole_affine_step(node.outputs[0], op_types):
            return False
        if node.op_type == op_types[0] and len(node.inputs) == 2:
            other = node.inputs[1 - index]
            if other and other.shape and y.shape and same(element_count(other.type), 1) and not same(y.shape[-1], 1):
                return False
            if not _has_whole_affine_step(node.outputs[0], op_types[1:]):
                return False
    return True


@works_around("LayerNormalization", inputs=2, after=("Add",))
def normalized_sum(node: Node, flow: Dataflow, x: Value, scale: Value) -> Edit | None:
    """`SkipLayerNormFusion` normalizes the last axis, whatever `axis` says, and broadcasts no scale or bias."""
    if rank(x) not in (2, 3) or x.shape is None or flow.producer(x, "Add") is None:
        return None
    is_last = node.attrs.get("axis", -1) in (-1, len(x.shape) - 1)
    weights = [value for value in node.inputs[1:] if value]
    is_whole = all(rank(value) == 1 and (element_count(value.type) != 1 or same(x.shape[-1], 1)) for value in weights)
    return None if is_last and is_whole else barrier(0)


@works_around("LayerNormalization", inputs=2, fault="normalization without a bias")
def missing_bias(node: Node, flow: Dataflow, x: Value, scale: Value) -> Edit | None:
    """In 1.18, `AttentionFusion` aborts the process on reading a bias that was left out."""

    def edit(op: Operators, node: Node) -> None:
        zeros = op.Expand(op.literal(0, scale.elem_type), op.Shape(scale))
        if len(node.inputs) < 3:
            node.add_input(None)
        node.replace_input(2, zeros.value)

    return edit if len(node.inputs) < 3 or node.inputs[2] is None else None


@works_around("Attention")
def values_of_unknown_width(node: Node, flow: Dataflow, q: Value) -> Edit | None:
    """`InsertCastTransformer` gives a node without a float16 kernel a new result, and drops its declared shape.

    Attention's inference then takes the width of `V` for 0, which contradicts the declared result.
    """
    v = node.inputs[2] if len(node.inputs) > 2 else None
    cast = flow.producer(v, "Cast")
    source = cast.inputs[0] if cast else v
    if not v or not source or source.elem_type != TensorProto.FLOAT16 or not v.shape or len(v.shape) != 3:
        return None
    width = v.shape[2]
    is_affected = isinstance(width, int) and width and not flow.producer(source, "Reshape")
    return barrier(2, lambda x: x.op.Reshape(x, [0, 0, width])) if is_affected else None
