"""Evaluates arrays that depend on constants alone. Libraries make arrays of known numbers, and then branch on them."""

import numpy as np
from numpy.typing import NDArray

from graph_builder.dsl.var import Var, emitter_of
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.traversal import ancestry
from graph_builder.numpy.common.promotion import as_var
from graph_builder.ops.registry import Trait, has
from graph_builder.run.fetch import compute


def constant_values(var: Var) -> NDArray[np.generic] | None:
    """The values, or None if they depend on an input or on chance."""
    model, value = emitter_of(var).model, var.value
    nodes, sources = ancestry([value])
    if any(has(node, Trait.RANDOM) for node in nodes) or not all(constant_tensor(model, each) for each in sources):
        return None
    known = var.constant
    return compute(model, {}, [value])[0] if known is None and value.graph is model.graph else known


def has_static_shape(item: object) -> bool:
    return not isinstance(item, Var) or all(isinstance(size, int) for size in item.shape or ())


def with_static_shape(item: object) -> object:
    """A size that follows from constants, such as the number of classes among known labels, becomes an int."""
    if not isinstance(item, Var) or has_static_shape(item):
        return item
    return item if (known := constant_values(item)) is None else as_var(item, known)
