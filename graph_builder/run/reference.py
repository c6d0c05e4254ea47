"""onnx-array-api's extended reference evaluator, for where onnxruntime is not installed.

It gets a copy of the model without what it is known to get wrong: old versions of ops such as `Softmax`, which it
gives their newest meaning; a `Loop` with no condition, of which it runs no trip; and local functions, whose defaults
it ignores and which it cannot call from a subgraph. onnxruntime's operators come as their bodies.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from onnx import ModelProto, inliner
from onnx_array_api.reference import ExtendedReferenceEvaluator

from graph_builder.emit.expanding import expand, is_standard
from graph_builder.emit.opsets.conversion import convert_opset
from graph_builder.emit.opsets.versions import FIRST_LOWERED
from graph_builder.errors import OpsetError
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.serde.reader import Reader
from graph_builder.serde.saving import to_proto

_FIRST_DEQUANTIZE = 19  # it has no older DequantizeLinear


def reference_evaluator(proto: ModelProto) -> Any:
    model = Reader().model(proto)
    expand(model, lambda node: not is_standard(model, node) and not model.callee(node))
    for node in list(model.nodes()):
        _spell_out(model, node)
    if model.functions:
        model = Reader().model(inliner.inline_local_functions(to_proto(model)))
    dequantizes = any(node.op_type == "DequantizeLinear" for node in model.nodes())
    lowest = _FIRST_DEQUANTIZE if dequantizes else FIRST_LOWERED
    if model.opsets.get("", lowest) < lowest:
        with suppress(OpsetError):
            converted = model.clone()
            convert_opset(converted, lowest)
            model = converted
    return ExtendedReferenceEvaluator(to_proto(model))


def _spell_out(model: Model, node: Node) -> None:
    """Gives a node what it leaves to a default."""
    if callee := model.callee(node):
        for name, default in callee.parameters.items():
            if default is not None:
                node.attributes.setdefault(name, default)
    elif node.op_type == "Loop" and node.inputs[1:2] == (None,):
        always = Node("Constant", [], {"value": np.array(True)})
        always.insert_before(node)
        node.replace_input(1, always.outputs[0])
