"""Runs the operators' inference over a graph: the types, shapes and small contents of each node's outputs."""

from graph_builder.infer.engine import Inference

__all__ = ["Inference"]
