"""`Model`: a main graph with its opsets, local functions and descriptive fields."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from graph_builder.data_files import DataFile
from graph_builder.dims import NO_ASSUMPTIONS, Assumptions
from graph_builder.errors import LimitError, some_of
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs
from graph_builder.ir.value import INITIALIZER, INPUT, PINNED, Value
from graph_builder.tensors import Tensor

FunctionKey = tuple[str, str, str]
MAX_NESTING = 30  # protobuf parses 100 levels of messages, and each subgraph takes three
MAX_CALL_DEPTH = 64


@dataclass(eq=False)
class Model:
    graph: Graph
    opsets: dict[str, int]
    functions: dict[FunctionKey, Function] = field(default_factory=dict)
    ir_version: int | None = None  # None asks for the lowest that fits
    metadata: dict[str, str] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)  # the other fields of the proto, by name
    prefers_external: bool = False  # saving writes a data file, however small the weights are
    assumptions: Assumptions = NO_ASSUMPTIONS  # assumptions about sizes, saved in the metadata
    has_composites: bool = False  # whether the main graph may hold a composite operator; no function does
    target: str | None = None  # the runtime that it was optimized or quantized for, and so is exported for
    data_files: tuple[DataFile, ...] = ()  # the files it was loaded from; no save may overwrite them while it lives

    @property
    def roots(self) -> list[Graph]:
        """The main graph and the functions."""
        return [self.graph, *self.functions.values()]

    def is_as_loaded(self) -> bool:
        return all(root.is_as_loaded() for root in self.roots)

    def nodes(self) -> Iterator[Node]:
        for root in self.roots:
            yield from RecursiveGraphIterator(root)

    def tensors(self) -> Iterator[Tensor]:
        """Every initializer's and attribute's tensor, at any depth."""
        for root in self.roots:
            if isinstance(root, Function):
                yield from _tensors_in(root.parameters)
            for graph in all_graphs(root):
                yield from (value.tensor for value in graph.initializers.values() if value.tensor)
                for node in graph:
                    if node.attrs:
                        yield from _tensors_in(node.attrs)

    def opsets_of(self, root: Graph) -> dict[str, int]:
        return root.opsets if isinstance(root, Function) else self.opsets

    def callee(self, node: Node) -> Function | None:
        return self.functions.get((node.domain, node.op_type, node.overload)) if self.functions else None

    def is_fixed(self, value: Value) -> bool:
        """Whether it is an initializer that no feed can override. From IR version 4 on, a feed overrides an input."""
        return bool(value.flags & INITIALIZER) and not (value.flags & INPUT and (self.ir_version or 4) >= 4)

    def constant(self, value: Value | None) -> Tensor | None:
        """The data of a fixed initializer, if a pass may read it and use it in the initializer's place."""
        if value is None or value.flags & PINNED or not self.is_fixed(value):
            return None
        return value.tensor if value.tensor and value.tensor.is_materializable else None

    def clone(self) -> Model:
        functions = {key: function.clone() for key, function in self.functions.items()}
        return self.with_graph(self.graph.clone(), functions)

    def with_graph(self, graph: Graph, functions: dict[FunctionKey, Function]) -> Model:
        copies: dict[str, Any] = {name: dict(getattr(self, name)) for name in ("opsets", "metadata", "fields")}
        return replace(self, graph=graph, functions=functions, **copies)

    def check_order(self) -> None:
        for root in self.roots:
            root.check_order()

    def sort(self) -> None:
        for root in self.roots:
            root.sort()

    def calls(self, root: Graph) -> list[Function]:
        """The function that each call in a graph refers to."""
        return [callee for node in RecursiveGraphIterator(root) if (callee := self.callee(node))]

    def functions_used_by(self, root: Graph) -> dict[FunctionKey, Function]:
        used, pending = set(), self.calls(root) if self.functions else []
        while pending:
            function = pending.pop()
            if function not in used:
                used.add(function)
                pending += self.calls(function)
        return {key: function for key, function in self.functions.items() if function in used}

    def functions_callees_first(self) -> list[Function]:
        """Raises `LimitError` for functions that call themselves, or whose calls nest too deeply."""
        callees = {function: dict.fromkeys(self.calls(function)) for function in self.functions.values()}
        try:
            ordered = list(TopologicalSorter(callees).static_order())
        except CycleError as error:
            names = some_of(function.name for function in error.args[1][1:])
            raise LimitError(f"a function calls itself, through {names}, and ONNX has no recursion.") from None
        depth: dict[Function, int] = {}
        for function in ordered:
            depth[function] = 1 + max((depth[callee] for callee in callees[function]), default=0)
            if depth[function] > MAX_CALL_DEPTH:
                raise LimitError(f"calls from the function {function.name!r} nest past the limit of {MAX_CALL_DEPTH}.")
        return ordered


def _tensors_in(attrs: dict[str, Any]) -> Iterator[Tensor]:
    for value in attrs.values():
        if isinstance(value, Tensor):
            yield value
        elif type(value) is tuple and value and isinstance(value[0], Tensor):
            yield from value


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise LimitError(
            f"subgraphs nest deeper than the limit of {MAX_NESTING}, past which protobuf cannot read a model."
        )
