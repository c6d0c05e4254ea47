"""Whether a value is a constant, and its data. `constant_tensor` is the entry point.

It combines `Model.constant`, for initializers, and `constant_of`, for `Constant` nodes.
"""

from typing import Any

import numpy as np

from graph_builder.ir.attributes import AttributeRef
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.schemas import canonical_domain
from graph_builder.tensors import Tensor


def constant_tensor(model: Model, value: Value | None) -> Tensor | None:
    """The data of a constant, be it an initializer or the output of a `Constant` node."""
    if value is None or value.producer is None:
        return model.constant(value)
    tensor = constant_of(value.producer)
    return tensor if tensor and tensor.is_materializable else None


def constant_of(node: Node) -> Tensor | None:
    """The tensor that a `Constant` node holds."""
    return constant_attribute(node.attrs) if node.op_type == "Constant" and not canonical_domain(node.domain) else None


def constant_attribute(attrs: dict[str, Any]) -> Tensor | None:
    if len(attrs) != 1:
        return None
    ((name, value),) = attrs.items()
    if isinstance(value, Tensor):
        return value
    dtype = {"value_float": "float32", "value_int": "int64", "value_string": "object"}.get(name.removesuffix("s"))
    if dtype is None or isinstance(value, AttributeRef) or not isinstance(value, (int, float, str, bytes, tuple)):
        return None
    return Tensor(np.array(value, dtype))
