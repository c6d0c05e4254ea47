"""The element types that NumPy itself lacks, such as bfloat16, go in and out of a runtime as float32.

onnxruntime cannot take or give arrays of them, and float32 holds each of their values exactly.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.infer import Inference
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.origin import Author
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import Value
from graph_builder.types import DTYPES, DType, TensorType, elem_name


def extended_type(value: Value) -> TensorType | None:
    """A value's type if NumPy lacks its element type, and else None. The model need not have been inferred."""
    type_ = value.type if value.elem_type else value.declared_type
    return type_ if type(type_) is TensorType and type_.elem_type >= TensorProto.BFLOAT16 else None


def has_bfloat16(model: Model) -> bool:
    values = (value for graph in all_graphs(model.graph) for value in graph.names.values())
    types = (extended_type(value) for value in values if value.elem_type or not value.producer)
    return any(type_ and type_.elem_type == TensorProto.BFLOAT16 for type_ in types)


def with_bfloat16_for_a_cpu(model: Model) -> Model:
    """The model, or a copy whose verbatim nodes in bfloat16, which export leaves to accelerators, are legalized too."""
    if not has_bfloat16(model):
        return model
    model = model.clone()
    model.graph.touch()
    Inference(model, conservative=True).run()
    for node in model.nodes():
        if any(value and value.elem_type == TensorProto.BFLOAT16 for value in (*node.inputs, *node.outputs)):
            node.origin = node.origin._replace(author=Author.VARS)
    return model


class ExtendedDtypeAdapter:
    """Converts the feeds and results of the model that `fitted` returned, to and from float32."""

    def __init__(self) -> None:
        self._inputs: set[str] = set()
        self._outputs: dict[int, DType] = {}

    def fitted(self, model: Model) -> Model:
        """The model, or a copy in which inputs and outputs of extended types are float32. Inputs keep their names."""
        graph = model.graph
        self._inputs = {value.name for value in graph.inputs if extended_type(value) and not model.is_fixed(value)}
        self._outputs = {
            index: DTYPES[type_.elem_type] for index, type_ in enumerate(map(extended_type, graph.outputs)) if type_
        }
        model = model.clone() if self._inputs or self._outputs else model
        graph = model.graph
        for index in self._outputs:
            graph.append(cast := Node("Cast", [graph.outputs[index]], {"to": TensorProto.FLOAT}))
            cast.outputs[0].type = TensorType(TensorProto.FLOAT)
            graph.outputs[index] = cast.outputs[0]
        for index, value in enumerate(graph.inputs):
            if value.name in self._inputs:
                _cast_input(graph, index)
        return model

    def feeds(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        return {name: np.asarray(feed, np.float32) if name in self._inputs else feed for name, feed in feeds.items()}

    def results(self, results: Sequence[Any]) -> list[Any]:
        return [each.astype(self._outputs[i]) if i in self._outputs else each for i, each in enumerate(results)]


def _cast_input(graph: Graph, index: int) -> None:
    value = graph.inputs[index]
    type_ = extended_type(value)
    assert type_ is not None
    as_float32 = Value(value.name, TensorType(TensorProto.FLOAT, type_.shape))
    keep_infinities = {"saturate": 0} if "float8" in elem_name(type_.elem_type) else {}
    cast = Node("Cast", [as_float32], {"to": type_.elem_type, **keep_infinities})
    graph.attach(cast, next(iter(graph), None))
    value.replace_all_uses_with(cast.outputs[0])
    graph.inputs[index] = as_float32
    if value.tensor:
        graph.initializers.remove(value)
        graph.initializers[as_float32.name] = value.tensor.numpy().astype(np.float32)
