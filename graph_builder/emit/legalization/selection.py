"""Finds the nodes that legalization must look at. Every export runs it, so most nodes must cost only a look-up."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NoReturn

from onnx import TensorProto

from graph_builder.emit.legalization.support import has_kernel, input_types, runs_at
from graph_builder.errors import GraphBuilderError
from graph_builder.infer import Inference
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.origin import Author
from graph_builder.ops.call import Call
from graph_builder.ops.registry import operator_of
from graph_builder.schemas import find_schema
from graph_builder.targets import NEWEST, find_target
from graph_builder.targets.target import Target
from graph_builder.types import NUMPY_TYPES

# Narrower floats and integers are for accelerators.
_CPU_TYPES = frozenset([0, TensorProto.STRING, *NUMPY_TYPES])


def doubtful_nodes(model: Model, target: Target, every_node: bool) -> Iterator[Node]:
    """The nodes of the main graph and its subgraphs that have no kernel, or that their operator's rule would change.

    Without `every_node`, what the user may have meant for another runtime is left out.
    """
    inference, graphs = Inference(model), [model.graph]
    settled: set[tuple[object, ...]] = set()
    key: tuple[object, ...] | None
    for graph in graphs:
        for node in graph:
            inputs, outputs, key = node.inputs, node.outputs, None
            if inputs and outputs and (first := inputs[0]) and (last := inputs[-1]):
                a, b, y = first._type, last._type, outputs[0]._type
                key = node._op_type, node._domain, a and a.signature, b and b.signature, y and y.signature
            elif outputs and not inputs:
                key = node._op_type, node._domain, outputs[0].elem_type
            if key in settled:
                continue
            graphs += node.subgraphs
            call = None if model.callee(node) else Call.of(node, inference)
            if call is None:
                if every_node and not model.callee(node):
                    yield node
            elif not has_kernel(target, call):
                if every_node or _is_ours_to_mend(node, call, target):
                    yield node
            elif operator_of(call.schema).legalizer:
                if (every_node or _follows_rules(node, call)) and _is_changed_by_its_rule(call):
                    yield node
            elif key and _types_decide(target, call) and not node.subgraphs:
                settled.add(key)


def _types_decide(target: Target, call: Call) -> bool:
    """Whether the element types of the first and last input and of the first output say that there is a kernel."""
    schema = call.schema
    ends = (schema.input(0), schema.input(len(call.inputs) - 1)) if call.inputs else ()
    seen = {formal.variable for formal in (*ends, schema.output(0))}
    others = [formal for formal in (*schema.inputs, *schema.outputs) if formal.variable not in seen]
    return not target.refuses_some_attributes(schema) and all(len(formal.elem_types) == 1 for formal in others)


def _is_ours_to_mend(node: Node, call: Call, target: Target) -> bool:
    """A verbatim node is rewritten only if the newest onnxruntime runs it, or ran it at an earlier opset."""
    if call.schema.domain or not _is_for_a_cpu(node, call):
        return False
    if node.origin.author is not Author.VERBATIM or _kernel_came_or_went(node, call):
        return True
    opset = call.inference.opsets.get("", 0)
    earlier = opset, node.origin.converted_from or opset, call.schema.since
    return not runs_at(target, call, opset) and any(runs_at(find_target(NEWEST), call, each) for each in earlier)


def _follows_rules(node: Node, call: Call) -> bool:
    return _is_for_a_cpu(node, call) and (node.origin.author is Author.VARS or _kernel_came_or_went(node, call))


def _is_for_a_cpu(node: Node, call: Call) -> bool:
    others = {*input_types(call), *call.elem_types} - _CPU_TYPES
    return not others or (others == {TensorProto.BFLOAT16} and node.origin.author is Author.VARS)


def _kernel_came_or_went(node: Node, call: Call) -> bool:
    """Whether a conversion has made a kernel run what a function body ran, or the reverse. The two may differ."""
    newest, source = find_target(NEWEST), node.origin.converted_from
    old = find_schema("", call.schema.name, source) if source else None
    return bool(old and runs_at(newest, call, source) and has_kernel(newest, call, old) != has_kernel(newest, call))


class _WouldWriteError(GraphBuilderError):
    pass


class _NoWriter:
    """Stops a rule at the first node that it would write."""

    def __init__(self, opset: int) -> None:
        self.opset = opset

    def call(self, *args: Any, **keywords: Any) -> NoReturn:
        raise _WouldWriteError

    literal = with_type_stated = call


def _is_changed_by_its_rule(call: Call) -> bool:
    rule = operator_of(call.schema).legalizer
    trial = replace(call, attrs=dict(call.attrs), writer=_NoWriter(call.inference.opsets.get("", 0)))
    try:
        is_adapted = rule is None or rule(trial, True)
    except GraphBuilderError:
        return True
    return not is_adapted or trial.inputs is not call.inputs or trial.attrs.keys() != call.attrs.keys()
