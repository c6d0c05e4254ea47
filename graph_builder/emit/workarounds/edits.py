"""The edits that workarounds are made of. None changes what the model computes."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnx import TensorProto

from graph_builder.emit.emitter import Emitter
from graph_builder.emit.expansion import replace_node, written_body
from graph_builder.emit.opsets.bodies import state_types
from graph_builder.emit.opsets.op_writer import EmitterWriter, writer_for
from graph_builder.emit.opsets.version_adapters import values_of
from graph_builder.errors import UnsupportedError
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused, substitute
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, UnknownError
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.registry import Results, Write, operator_of
from graph_builder.tensors import Tensor

Edit: TypeAlias = Callable[[Operators, Node], None]  # new nodes are inserted before the node


def same_shape(x: Operand) -> Operand:
    """A `Reshape` that changes nothing. It copies no data, and no pattern matches across it."""
    shape = x.value.shape
    return x.op.Reshape(x, x.op.Shape(x) if shape is None else [0] * len(shape))  # a 0 copies the size of its axis


def _flattened_and_back(x: Operand) -> Operand:
    return same_shape(x) if x.value.shape is None else x.op.Flatten(x, axis=1).reshape(*x.shape)


def opaque_zero(op: Operators) -> Operand:
    """A float32 zero that OpenVINO does not fold, since it can evaluate Elu only in a compiled model."""
    return op.Elu(op.literal(0.0, TensorProto.FLOAT))


def barrier(index: int, write: Callable[[Operand], Operand] = same_shape) -> Edit:
    """An edit that puts a fusion barrier between the node and the producer of one of its inputs."""
    return lambda op, node: node.replace_input(index, write(_operands(op, node)[index]).value)


def transpose_barrier(index: int) -> Edit:
    """A barrier after a Transpose, which would absorb a plain `Reshape` but not a `Flatten`."""
    return barrier(index, _flattened_and_back)


def local_copy(value: Value, tensor: Tensor) -> Edit:
    """An edit that gives the node's graph its own copy of a constant from an outer scope."""

    def edit(op: Operators, node: Node) -> None:
        graph = node.graph
        assert graph is not None
        if uses := [(reader, index) for reader, index in value.uses if reader.graph is graph]:
            copy = Value(graph.fresh_name(value.name), tensor=tensor)
            graph.initializers.add(copy)
            for reader, index in uses:
                reader.replace_input(index, copy)
            remove_if_unused([value])

    return edit


def replacement(write: Callable[..., Operand | list[Operand]]) -> Edit:
    """An edit that replaces the node's outputs with the results of `write(op, *inputs)`."""

    def edit(op: Operators, node: Node) -> None:
        written = write(op, *_operands(op, node))
        results = [each.value for each in (written if isinstance(written, list) else [written])]
        made = {value.producer for value in results if value.producer}
        for each in made:
            each.annotate_like(node)
            each.name = node.name
        substitute(node.outputs, results, made)
        node.destroy()

    return edit


def expansion(op: Operators, node: Node) -> None:
    """An edit that replaces the node with its operator's body."""
    replace_node(emitter_of(op), node, written_body)


def adaptation(change: Write) -> Edit:
    """An edit by a version adapter, which either returns the results or edits the call."""

    def write(emitter: Emitter, node: Node) -> Sequence[Value]:
        call = Call.of(node, emitter.inference, writer_for(emitter))
        assert call is not None
        call.attrs = dict(call.attrs)
        try:
            results = values_of(change(call))
        except UnknownError:
            raise UnsupportedError("its ranks and its axes must be known at export.") from None
        results = results or list(emitter.call(node.domain, node.op_type, call.inputs, call.attrs, call.count))
        state_types(emitter, call, results, [value.type for value in node.outputs])
        return results

    def edit(op: Operators, node: Node) -> None:
        replace_node(emitter_of(op), node, write)

    return edit


@adaptation
def decomposition(call: Call) -> Results:
    """An edit that replaces the node with its operator's decomposition."""
    entry = operator_of(call.schema)
    results: Results = entry.decomposition(call) if entry.decomposition else None
    if results is None:
        raise UnsupportedError("the runtime's kernel does not take these inputs, and the operator has no other form.")
    return results


def same_call(call: Call, *inputs: Operand | None, **attrs: object) -> list[Operand]:
    """The call, with its first inputs and some attributes replaced."""
    rest = [value and call.op.wrap(value) for value in call.inputs[len(inputs) :]]
    return call.op.many(call.schema.name, call.count, *inputs, *rest, domain="", **call.attrs | attrs)


def emitter_of(op: Operators) -> Emitter:
    assert isinstance(op.writer, EmitterWriter) and isinstance(op.writer.emitter, Emitter)
    return op.writer.emitter


def refusal(reason: str) -> Edit:
    """For a pattern that has no form which the runtime gets right. The reason is a sentence."""

    def edit(op: Operators, node: Node) -> None:
        raise UnsupportedError(reason)

    return edit


def _operands(op: Operators, node: Node) -> list[Operand]:
    return [op.wrap(value) for value in node.inputs if value]
