"""The types, shapes and small contents of a node's outputs. There is one module of rules for each family of ops."""

from graph_builder.infer import (  # noqa: F401
    classical,
    control,
    elementwise,
    indexing,
    linear,
    networks,
    recurrent,
    reductions,
    reshaping,
    signals,
)
from graph_builder.infer.engine import Inference

__all__ = ["Inference"]
