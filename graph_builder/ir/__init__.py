"""The graph IR: values that know their producer and uses, nodes in a linked list, and graphs that own both.

>>> x = Value("x")
>>> relu = Node("Relu", [x])
>>> graph = Graph([x], relu.outputs, [relu])
>>> [node.op_type for node, _ in x.uses]
['Relu']
"""

from graph_builder.ir.attributes import AttributeRef
from graph_builder.ir.extraction import extract
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ir.value import Value
from graph_builder.tensors import Tensor
from graph_builder.types import MapType, OptionalType, SequenceType, SparseTensorType, TensorType

__all__ = [
    "AttributeRef",
    "Function",
    "Graph",
    "MapType",
    "Node",
    "OptionalType",
    "RecursiveGraphIterator",
    "SequenceType",
    "SparseTensorType",
    "Tensor",
    "TensorType",
    "Value",
    "extract",
]
