"""`Cursor`: the insertion point for new nodes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value


class Cursor:
    __slots__ = ("anchor", "depth", "graph")

    def __init__(self, graph: Graph, depth: int = 0) -> None:
        self.graph = graph
        self.anchor: Node | None = None  # nodes are inserted before it, or at the end if None
        self.depth = depth  # the nesting depth of the subgraphs and function bodies being written

    @contextmanager
    def at(self, graph: Graph, anchor: Node | None = None, deeper: bool = False) -> Iterator[None]:
        saved = self.graph, self.anchor, self.depth
        self.graph, self.anchor, self.depth = graph, anchor, self.depth + deeper
        try:
            yield
        finally:
            self.graph, self.anchor, self.depth = saved

    def follows(self, value: Value) -> bool:
        """Whether the value dominates the insertion point, so that a node inserted here can read it."""
        if not value.is_defined() or not self.graph.is_within(value.graph):
            return False
        return self.anchor is None or value.producer is None or value.producer.is_before(self.anchor)
