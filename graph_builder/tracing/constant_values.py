"""Evaluates arrays that depend on constants alone. Libraries make arrays of known numbers, and then branch on them."""

import numpy as np
from numpy.typing import NDArray

from graph_builder.dsl.var import Var, emitter_of
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reads
from graph_builder.ir.value import Value
from graph_builder.numpy.common.promotion import as_var
from graph_builder.transforms.dependence import find_random_node


def constant_values(var: Var) -> NDArray[np.generic] | None:
    """The values, or None if they depend on an input or on chance."""
    model, value = emitter_of(var).model, var.value
    if not _depends_on_constants_alone(model, value):
        return None
    if (known := var.constant) is not None or value.graph is not model.graph:
        return known
    from graph_builder.run.fetch import compute

    values: NDArray[np.generic] = compute(model, {}, [value])[0]
    return values


def _depends_on_constants_alone(model: Model, value: Value) -> bool:
    """It is asked at each branch, so it stops at the first input, and looks into subgraphs last."""
    pending, holders, seen = [value], list[Node](), set[Node]()
    while pending or holders:
        pending = pending or reads(holders.pop())
        node = (value := pending.pop()).producer
        if node is None and not constant_tensor(model, value):
            return False
        if node is not None and node not in seen:
            seen.add(node)
            pending += filter(None, node.inputs)
            holders += [node] if node.subgraphs else []
    return not any(find_random_node(model, node) for node in seen)


def has_static_shape(item: object) -> bool:
    return not isinstance(item, Var) or all(isinstance(size, int) for size in item.shape or ())


def with_static_shape(item: object) -> object:
    """A size that follows from constants, such as the number of classes among known labels, becomes an int."""
    if not isinstance(item, Var) or has_static_shape(item):
        return item
    return item if (known := constant_values(item)) is None else as_var(item, known)
