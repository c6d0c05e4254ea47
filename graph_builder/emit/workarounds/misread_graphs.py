"""Graphs whose meaning OpenVINO changes while it reads and simplifies them."""

from collections.abc import Sequence

import numpy as np

from graph_builder.dims import symbols_of
from graph_builder.emit.workarounds.dataflow import Dataflow, element_count
from graph_builder.emit.workarounds.detection import EVERY_OPERATOR, Stage, works_around
from graph_builder.emit.workarounds.edits import Edit, adaptation, expansion, replacement
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import Value
from graph_builder.ops import Call, Trait, has
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.tensor_ops import full
from graph_builder.types import DTYPES

_EMPTY_CONSTANTS = "empty constants read as scalars"


@works_around("Abs", fault="Abs sunk into a Concat", is_certain=True)
def magnitude_of_a_concatenation(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """`AbsSinking` takes the Abs of the Concat's inputs instead, which changes it for its other readers too."""
    source, is_shared = x, False
    while (producer := source.producer) and producer.inputs and producer.inputs[0]:
        is_shared |= len(source.uses) > 1 or source.is_public()
        if producer.op_type == "Concat" and is_shared and DTYPES[x.elem_type].kind != "u":
            return replacement(lambda op, x: op.Max(x, -x))
        if not (has(producer, Trait.RESHAPES) or flow.passed_on(producer) is producer.inputs[0]):
            break
        source = producer.inputs[0]
    return None


def copy_empty_outputs(model: Model, faults: frozenset[str]) -> None:
    """Gives an Identity to each output that is an empty constant, so that `empty_constant` has a node to edit."""
    for graph in all_graphs(model.graph) if _EMPTY_CONSTANTS in faults else ():
        for value in dict.fromkeys(graph.outputs):
            if (tensor := constant_tensor(model, value)) and tensor.size == 0:
                graph.append(copy := Node("Identity", [value], outputs=[graph.fresh_name(value.name)]))
                graph.transfer_name(value, copy.outputs[0])


@works_around(EVERY_OPERATOR, fault=_EMPTY_CONSTANTS, is_certain=True)
def empty_constant(node: Node, flow: Dataflow) -> Edit | None:
    """That does no harm to a list of sizes or axes. Others become an empty slice of a constant that is not empty."""
    empty = {
        index: tensor
        for index, value in enumerate(node.inputs)
        if value and element_count(value.type) == 0 and (tensor := constant_tensor(flow.model, value))
    }
    if node.op_type in ("Reshape", "Resize", "Squeeze") or has(node, Trait.REDUCES):
        empty = {index: tensor for index, tensor in empty.items() if index == 0}

    def edit(op: Operators, node: Node) -> None:
        given = [value for value in node.inputs if value]
        for index, tensor in empty.items():
            node.replace_input(index, _nothing(op, tensor.shape, tensor.elem_type).value)
        remove_if_unused(given)

    return edit if empty else None


@works_around(EVERY_OPERATOR, fault=_EMPTY_CONSTANTS, stage=Stage.FORMS)
def empty_result(node: Node, flow: Dataflow) -> Edit | None:
    """Kernels may crash on a tensor that is empty at compile time, so none is left to compute one."""
    y = node.outputs[0]
    sizes = [size for size in y.shape or () if isinstance(size, int)]
    if len(node.outputs) > 1 or node.subgraphs or 0 not in sizes:
        return None
    broadcasts = has(node, Trait.BROADCASTS)  # then constant folding crashes too
    if len(sizes) == len(y.shape or ()):
        is_affected = broadcasts or not flow.is_constant(y)
        return replacement(lambda op, *_: _nothing(op, sizes, y.elem_type)) if is_affected else None
    return zeros if broadcasts and has_shape_of_its_inputs(node) else None


def has_shape_of_its_inputs(node: Node) -> bool:
    """Whether the result's sizes can be computed without it."""
    shape = node.outputs[0].shape
    given = [size for x in node.inputs if x for size in x.shape or ()]
    return shape is not None and None not in shape and set(symbols_of(shape)) <= set(symbols_of(given))


@adaptation
def zeros(call: Call) -> Operand:
    """An edit that replaces the result with zeros."""
    return full(call.op, call.output_shape(), 0, call.elem_types[0])


def _nothing(op: Operators, shape: Sequence[int], elem_type: int) -> Operand:
    axes = [axis for axis, size in enumerate(shape) if size == 0]
    some = op.literal(np.zeros([size or 1 for size in shape], DTYPES[elem_type]))
    return op.Slice(some, [0] * len(axes), [0] * len(axes), axes)


@works_around("IsInf", fault="IsInf fused without its attributes")
def fused_test_for_infinity(node: Node, flow: Dataflow, x: Value) -> Edit | None:
    """Fused into the arithmetic before it, it is false everywhere."""
    return expansion
