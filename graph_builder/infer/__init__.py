"""The types, shapes and small contents of a node's outputs. There is one module of rules for each family of ops."""

from graph_builder.infer import control, elementwise, indexing, linear, networks, reductions, reshaping  # noqa: F401
from graph_builder.infer.engine import Inference

__all__ = ["Inference"]
