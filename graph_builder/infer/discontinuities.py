"""Which values reach a step, such as `Floor` or a comparison, that would turn a last digit into a whole unit.

A rewrite that rounds differently asks here about its result. In a network nearly everything reaches some step in the
end, if only the `ArgMax` behind a classifier. But a last digit matters where values fall exactly on a step's edge, as
41 / 41 does, and they rarely still do after a few layers have mixed them. So each value gets a distance.
"""

from collections.abc import Iterable
from enum import IntEnum

from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.schemas import ML_DOMAIN
from graph_builder.types import is_float

_NO_LAYER = Trait.UNARY | Trait.BROADCASTS | Trait.MOVES | Trait.REDUCES | Trait.KEEPS_ROUNDING
_TIE = 2  # the distance of what is only ranked


class Rounding(IntEnum):
    """How a rewrite changes the last digits, as the distance from a step that it needs."""

    SAME = 0
    FUSED = 1  # a function that has no exact results, such as Gelu, is computed by other steps
    REGROUPED = 3  # products and sums are taken in another order, so that exact results may become inexact


class Discontinuities:
    """A value's distance is the number of layers between it and the nearest step."""

    def __init__(self, model: Model, root: Graph) -> None:
        self._model = model
        self._nearest: dict[Value, tuple[int, Node]] = {}
        self._in_calls = (
            next((node for node in model.nodes() if _is_discontinuous(node)), None) if model.functions else None
        )
        if self._in_calls and root is not model.graph:  # any caller may hand the results to it
            self._propagate(root.outputs, 0, self._in_calls)
        for node in RecursiveGraphIterator(root):
            self._start_at(node)

    def near(self, value: Value, rounding: Rounding) -> Node | None:
        """The step, if any, that is too near for a value to be rounded so."""
        distance, discontinuity = self._nearest.get(value, (rounding, None))
        return discontinuity if distance < rounding else None

    def follow(self, olds: Iterable[Value], news: Iterable[Value]) -> None:
        """Takes in a rewrite."""
        for old, new in zip(olds, news, strict=True):
            if old in self._nearest:
                self._propagate([new], *self._nearest[old])

    def _start_at(self, node: Node) -> None:
        if has(node, Trait.SELECTS_BY_ORDER):
            self._propagate(node.inputs, _TIE, node)
        elif _is_discontinuous(node):
            self._propagate(node.inputs, 0, node)
        elif self._in_calls and self._model.callee(node):
            self._propagate(node.inputs, 0, self._in_calls)

    def _propagate(self, values: Iterable[Value | None], distance: int, discontinuity: Node) -> None:
        pending = [(value, distance) for value in values]
        while pending:
            value, distance = pending.pop()
            if value is None or (value.elem_type and not is_float(value.elem_type)):
                continue
            if distance >= self._nearest.get(value, (Rounding.REGROUPED, discontinuity))[0]:
                continue
            self._nearest[value] = distance, discontinuity
            node = value.producer or (value.graph.parent if value.graph and value.is_graph_input() else None)
            if node is not None and not has(node, Trait.SHAPE_ONLY):
                farther = distance + (not node.subgraphs and not has(node, _NO_LAYER))
                results = (result for graph in node.subgraphs for result in graph.outputs)
                pending += [(source, farther) for source in (*node.inputs, *results)]


def _is_discontinuous(node: Node) -> bool:
    if has(node, Trait.CASTS) and node.inputs and node.outputs:
        like = node.inputs[-1]
        to = node.attrs.get("to", like.elem_type if like else 0)
        return not isinstance(to, int) or not is_float(to)
    return has(node, Trait.DISCONTINUOUS) or node.domain == ML_DOMAIN  # where trees compare with thresholds
