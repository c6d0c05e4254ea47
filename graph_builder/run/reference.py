"""onnx-array-api's extended reference evaluator, for where onnxruntime is not installed.

It runs no trip of a `Loop` that has no condition, and gives old versions of ops such as `Softmax` their newest meaning.
So it gets a copy of the model in which neither occurs.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from onnx import ModelProto
from onnx_array_api.reference import ExtendedReferenceEvaluator

from graph_builder.emit.conversion import convert_opset
from graph_builder.emit.lowering import FIRST_LOWERED
from graph_builder.errors import OpsetError
from graph_builder.ir.node import Node
from graph_builder.serde.reader import Reader
from graph_builder.serde.saving import to_proto


def reference_evaluator(proto: ModelProto) -> Any:
    model = Reader().model(proto)
    if model.opsets.get("", FIRST_LOWERED) < FIRST_LOWERED:
        with suppress(OpsetError):
            converted = model.clone()
            convert_opset(converted, FIRST_LOWERED)
            model = converted
    for node in list(model.nodes()):
        if node.op_type == "Loop" and node.inputs[1:2] == (None,):
            always = Node("Constant", [], {"value": np.array(True)})
            always.insert_before(node)
            node.replace_input(1, always.outputs[0])
    return ExtendedReferenceEvaluator(to_proto(model))
