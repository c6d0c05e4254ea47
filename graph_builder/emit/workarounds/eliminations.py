"""What onnxruntime drops although it matters: nodes that look like no-ops, signs of zeros, and sizes that it folds."""

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Dim, same, symbols_of
from graph_builder.emit.workarounds.dataflow import Dataflow, element_count, rank
from graph_builder.emit.workarounds.detection import works_around
from graph_builder.emit.workarounds.edits import Edit, barrier, replacement
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import all_graphs, reaches
from graph_builder.ir.value import LOADED, Value
from graph_builder.ops import Trait, has
from graph_builder.ops.operands import Operand, Operators
from graph_builder.types import DTYPES, is_float, is_integer

_FLOAT32_EPSILON, _FLOAT32_SMALLEST = 2.0**-23, 2.0**-149


@works_around("Add", "Sub", "Mul", "Div", inputs=2, small=True)
def dropped_operand(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    """`NoopElimination` drops `x + c` and `x * c` by the value of `c` in float32, and in 1.23 for an empty `c`."""
    for index, c, x in ((1, b, a), (0, a, b)):
        count = element_count(c._type)
        if count is None or count > 1 or (index == 0 and node.op_type in ("Sub", "Div")):
            continue
        if (count == 0 or _looks_neutral(node, c, flow)) and flow.is_constant(c) and not flow.is_constant(x):
            x_rank, c_rank = rank(x), rank(c)
            if x_rank is not None and c_rank is not None and c_rank <= x_rank:
                return _with_leading_axis(node, index, x_rank + 1 - c_rank)
    return None


def _looks_neutral(node: Node, c: Value, flow: Dataflow) -> bool:
    is_double, is_factor = c.elem_type == TensorProto.DOUBLE, node.op_type in ("Mul", "Div")
    if is_factor and not is_double:
        return False
    number = flow.number(c)
    if number is None:
        return is_double
    if is_factor:
        return bool(0 < abs(number - 1) < _FLOAT32_EPSILON)
    if number == 0:  # -0.0 + 0.0 is 0.0
        return is_float(c.elem_type) and _reaches_divisor(node.outputs[0], flow)
    return bool(abs(number) < _FLOAT32_SMALLEST)


def _reaches_divisor(value: Value, flow: Dataflow) -> bool:
    """Whether the sign of a zero may become that of an infinity, which is also how `signbit` reads it."""

    def divides(node: Node, index: int) -> bool:
        if node.op_type == "Pow":
            return index == 0 and (flow.number(node.inputs[-1]) or -1) < 0
        return has(node, Trait.DIVIDES) and index == len(node.inputs) - 1

    return reaches(value, divides, _keeps_zeros, too_far=False)


def _keeps_zeros(node: Node, index: int) -> bool:
    return has(node, Trait.MOVES) or node.op_type in ("Cast", "Neg", "Mul", "Div", "Sqrt", "Pow", "Where")


def _with_leading_axis(node: Node, index: int, count: int) -> Edit:
    """A constant of a higher rank than the other operand changes the shape, and so is never dropped."""

    def write(op: Operators, *operands: Operand) -> Operand:
        lifted = [op.Unsqueeze(x, list(range(count))) if at == index else x for at, x in enumerate(operands)]
        return op.Squeeze(op.one(node.op_type, *lifted), [0])

    return replacement(write)


@works_around("Where")
def dropped_sign_of_zero(node: Node, flow: Dataflow, condition: Value) -> Edit | None:
    """The kernel merges its branches by which is not 0, and so turns -0.0 into 0.0.

    It keeps the sign in the second branch if the first is a scalar, unless `NotWhereFusion` swaps them.
    """
    if len(node.inputs) != 3 or not is_float(node.outputs[0].elem_type) or not _reaches_divisor(node.outputs[0], flow):
        return None
    first, second = (flow.number(value) for value in node.inputs[1:])
    is_first_safe, is_second_safe = (n is not None and not (n == 0 and np.signbit(n)) for n in (first, second))
    if is_first_safe:
        is_swapped = not is_second_safe and flow.producer(condition, "Not")
        return barrier(0, lambda flags: flags.op.And(flags, flags)) if is_swapped else None

    def edit(op: Operators, node: Node) -> None:
        """In place, since the record of a composite may refer to the result."""
        flags, x, y = (op.wrap(value) for value in node.inputs if value)
        opposite = op.Xor(flags, np.array(True))
        operands = [opposite, y, x]
        if not is_second_safe:
            operands = [op.Where(opposite, 1, x), op.Where(op.And(flags, flags), 1, y)]
            node.remove_input(2)
            node.op_type = "Mul"
        for index, operand in enumerate(operands):
            node.replace_input(index, operand.value)

    return edit


@works_around("Expand", inputs=2)
def dropped_expand(node: Node, flow: Dataflow, x: Value, shape: Value) -> Edit | None:
    """`ExpandElimination` drops an Expand to sizes of 1 or less, and so misses that 0 empties an axis."""
    sizes, x_rank = shape.content, rank(x)
    if not sizes or x_rank is None or x_rank < len(sizes):
        return None
    pairs = zip(reversed(sizes), reversed(x.shape or ()), strict=False)
    if not any(type(new) is int and new == 0 and not (type(old) is int and old == 0) for new, old in pairs):
        return None
    ones = np.ones(x_rank + 1 - len(sizes), np.int64)
    return replacement(lambda op, x, shape: op.Squeeze(op.Expand(x, op.Concat(ones, shape, axis=0)), [0]))


@works_around("Slice", small=True)
def reversed_empty_axis(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """In 1.23, inference may give an empty axis one element if it is sliced backwards. Forwards, it stays empty."""
    if len(node.inputs) < 5 or not x.shape or not (steps := node.inputs[4]) or not steps.content:
        return None
    axes = node.inputs[3].content if node.inputs[3] else range(len(steps.content))
    empty = [a for a in range(-len(x.shape), len(x.shape)) if same(x.shape[a], 0)]
    if not axes or not all(type(each) is int for each in (*axes, *steps.content)):
        return None
    forwards = tuple(1 if a in empty and step < 0 else step for a, step in zip(axes, steps.content, strict=False))
    if forwards == steps.content:
        return None
    return lambda op, node: node.replace_input(4, op.literal(list(forwards), steps.elem_type).value)


@works_around("Slice")
def dropped_steps(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """`EliminateSlice` drops a slice from 0 to the end without a look at its steps, unless it has axes."""
    if len(node.inputs) < 5 or node.inputs[3] or not (steps := node.inputs[4]):
        return None
    if (count := element_count(steps.type)) is None or same(steps.content, (1,) * count):
        return None
    return lambda op, node: node.replace_input(3, op.literal(list(range(count)), steps.elem_type).value)


@works_around("Cast", "CastLike", after=("Cast", "CastLike"))
def dropped_truncation(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """Casts from a float to an integer, and on to a narrower type, become one. It saturates, or takes 0.5 for true."""
    to, source = node.outputs[0].elem_type, x
    while is_integer(source.elem_type) and (cast := flow.producer(source, "Cast", "CastLike")) and cast.inputs[0]:
        middle, source = source.elem_type, cast.inputs[0]
        if is_float(source.elem_type) and (to == TensorProto.BOOL or is_integer(to)):
            return None if np.can_cast(DTYPES[middle], DTYPES[to]) or x.content is not None else barrier(0)
    return None


@works_around("Size", fault="shapes that are inferred wrongly")
def size_of_a_shape(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """Inference takes the Size of a shape for the product of its entries. The web's build then refuses the model."""
    if x.content is None or rank(x) != 1 or x.producer is None:
        return None
    return replacement(lambda op, _: op.Identity(op.literal(len(x.content or ()), TensorProto.INT64)))


def stale_declarations(model: Model) -> list[Value]:
    """Loaded values that declare a number for a size that the inputs choose. `Shape` would be folded to that number."""
    free = symbols_of(size for value in model.graph.inputs if value.flags & LOADED for size in value.shape or ())
    return [
        value
        for graph in (all_graphs(model.graph) if free else ())
        for value in graph.names.values()
        if value.declared is not None and value.flags & LOADED and value.producer and not value.is_graph_output()
        if any(
            isinstance(size, Dim) and stated.HasField("dim_value") and size.symbols <= free
            for stated, size in zip(value.declared.type.tensor_type.shape.dim, value.shape or (), strict=False)
        )
    ]
