"""Forward dependence analysis: which values depend on given ones, to a fixed point in loops."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reads
from graph_builder.ir.value import Value
from graph_builder.ops.standard.random import draws
from graph_builder.schemas import canonical_domain


def control_kind(node: Node) -> str:
    """ "If", "Loop" or "Scan" for one of those, and nothing for any other node."""
    is_control = node.subgraphs and not canonical_domain(node.domain) and node.op_type in ("If", "Loop", "Scan")
    return node.op_type if is_control else ""


def state_count(scan: Node) -> int:
    return len(scan.attrs["body"].inputs) - int(scan.attrs["num_scan_inputs"])


class LoopState(NamedTuple):
    """A loop-carried value: before the loop, at the start and at the end of the body, and after the loop."""

    initial: Value
    formal: Value
    result: Value
    final: Value

    @property
    def is_unchanged(self) -> bool:
        node = self.result.producer
        return self.result is self.formal or bool(node and node.op_type == "Identity" and node.inputs[0] is self.formal)


def loop_states(node: Node) -> list[LoopState]:
    """Those of a Loop or a Scan."""
    body, is_loop = node.attrs["body"], node.op_type == "Loop"
    initial = node.inputs[2:] if is_loop else node.inputs[: state_count(node)]
    parts = zip(initial, body.inputs[2 * is_loop :], body.outputs[is_loop:], node.outputs, strict=False)
    return [LoopState(value, *rest) for value, *rest in parts if value is not None]


def in_order(nodes: Iterable[Node]) -> list[Node]:
    """Sorts nodes of nested graphs: the outer graph's first, and each graph's in its own order."""
    groups: dict[Graph, list[Node]] = {}
    for node in nodes:
        assert node.graph is not None
        groups.setdefault(node.graph, []).append(node)
    graphs = sorted(groups, key=lambda graph: sum(map(graph.is_within, groups)))
    return [node for graph in graphs for node in graph.in_order(groups[graph])]


def find_random_node(model: Model, node: Node) -> Node | None:
    """A node that draws random numbers: this one, or one in its subgraphs or its function."""
    return find_within(model, node, draws)


def find_within(model: Model, node: Node, test: Callable[[Node], bool]) -> Node | None:
    """The first node that passes the test: this one, or one in its subgraphs or its function."""
    if test(node):
        return node
    graphs: list[Graph] = [*node.subgraphs, *filter(None, [model.callee(node)])]
    return next(filter(None, (find_within(model, inner, test) for graph in graphs for inner in graph)), None)


class Dependence(ABC):
    """A set of values that grows as nodes are visited in their order."""

    def __init__(self, sources: Iterable[Value]) -> None:
        self._reached: set[Value | None] = set(sources)

    def __contains__(self, value: Value | None) -> bool:
        return value in self._reached

    @abstractmethod
    def passes(self, node: Node, is_fed: bool) -> bool:
        """Whether the outputs of a node depend on the sources, given whether anything that it reads does."""

    def takes(self, value: Value) -> bool:
        return True

    def reach(self, value: Value) -> bool:
        """Adds a value to the set, and returns whether it was new."""
        is_new = value not in self._reached and self.takes(value)
        if is_new:
            self._reached.add(value)
        return is_new

    def visit(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            kind = control_kind(node)
            if kind == "If":
                for branch in node.subgraphs:
                    self.visit(branch)
                    self._follow(branch.outputs, node.outputs, node.inputs[0] in self)
            elif kind == "Loop":
                self._loop(node)
            elif kind == "Scan" and len(node.inputs) == len(node.attrs["body"].inputs):
                self._scan(node)
            elif self.passes(node, any(value in self._reached for value in reads(node))):
                for value in node.outputs:
                    self.reach(value)

    def _follow(self, sources: Sequence[Value | None], targets: Sequence[Value], always: bool = False) -> bool:
        pairs = zip(sources, targets, strict=False)
        return sum(self.reach(target) for source, target in pairs if always or source in self) > 0

    def _loop(self, node: Node) -> None:
        body: Graph = node.attrs["body"]
        carried, changing = body.inputs[2:], [state for state in loop_states(node) if not state.is_unchanged]
        results, formals = [state.result for state in changing], [state.formal for state in changing]
        self._follow(node.inputs[2:], carried)
        while True:
            self.visit(body)
            decides_trips = any(value in self for value in (*node.inputs[:2], body.outputs[0]))
            if not self._follow(results, formals, decides_trips):
                break
        self._follow(carried, node.outputs)
        self._follow(body.outputs[1 + len(carried) :], node.outputs[len(carried) :], decides_trips)

    def _scan(self, node: Node) -> None:
        body: Graph = node.attrs["body"]
        states = body.inputs[: state_count(node)]
        self._follow(node.inputs, body.inputs)
        self.visit(body)
        while self._follow(body.outputs, states):
            self.visit(body)
        self._follow([*states, *body.outputs[len(states) :]], node.outputs)
