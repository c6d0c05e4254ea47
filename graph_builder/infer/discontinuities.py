"""Finds the values that reach a discontinuity, such as `Floor` or a comparison, where a rounding error becomes a jump.

A rewrite that changes rounding checks its result here. In a network nearly every value reaches a discontinuity
eventually, if only a classifier's `ArgMax`. But rounding matters where values fall exactly on a threshold, as 41 / 41
does, which is rare once a few layers have mixed them. So each value gets a distance.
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
_STARTS = Trait.SELECTS_BY_ORDER | Trait.DISCONTINUOUS | Trait.CASTS  # which most nodes have none of
_TIE = 2  # the distance for inputs that are only ranked, as by TopK


class Rounding(IntEnum):
    """How much a rewrite changes rounding, as the least distance from a discontinuity at which it is safe."""

    SAME = 0
    FUSED = 1  # an inexact function, such as Gelu, is computed by another formula
    REGROUPED = 3  # sums and products are reassociated, so exact results may become inexact


class Discontinuities:
    """Each value's distance, which is the number of layers between it and the nearest discontinuity."""

    def __init__(self, model: Model, root: Graph) -> None:
        self._model = model
        self._nearest: dict[Value, tuple[int, Node]] = {}
        self._in_calls = (
            next((node for node in model.nodes() if _is_discontinuous(node)), None) if model.functions else None
        )
        if self._in_calls and root is not model.graph:  # any caller may pass the results on to it
            self._propagate(root.outputs, 0, self._in_calls)
        for node in RecursiveGraphIterator(root):
            if self._in_calls or node._domain or has(node, _STARTS):
                self._start_at(node)

    def near(self, value: Value, rounding: Rounding) -> Node | None:
        """The discontinuous node, if any, that is too near the value for this change in rounding."""
        distance, discontinuity = self._nearest.get(value, (rounding, None))
        return discontinuity if distance < rounding else None

    def follow(self, olds: Iterable[Value], news: Iterable[Value]) -> None:
        """Updates the distances after a rewrite has replaced `olds` with `news`."""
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
    return has(node, Trait.DISCONTINUOUS) or node.domain == ML_DOMAIN  # tree ensembles compare with thresholds
