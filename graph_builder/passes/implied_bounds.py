"""Bounds on sizes that every input must keep for the model to run at all.

A stack of convolutions without padding needs a signal of some length. Knowing that, inference can follow the exporter's
arithmetic on that length, which it cannot while a difference may be negative. Likewise a `Reshape` with -1
needs its other sizes not to be 0.
"""

from contextlib import suppress

from graph_builder.dims import Dim, at_least, known_in, same, substitute, symbols_of
from graph_builder.errors import ShapeError
from graph_builder.infer import Inference
from graph_builder.ir.node import Node

BOUNDING = ("Conv", "Reshape")  # the operators that imply bounds


class ImpliedBounds:
    """Collects the bounds during a sweep that infers the main graph, so that the nodes after each are inferred once."""

    def __init__(self, inference: Inference) -> None:
        self._inference = inference
        self._outdated: Node | None = None  # the last node that was inferred without one of the bounds
        self._seen: set[tuple[object, ...]] = set()

    def visit(self, node: Node) -> None:
        """Assumes what a node of a `BOUNDING` operator needs, once it is inferred."""
        inference, model = self._inference, self._inference.model
        if node.graph is not model.graph or node.domain or node in inference.problems:
            return
        last = node.inputs[-1] if node.inputs else None
        form = node._op_type, node.attrs.get("allowzero"), node.outputs[0]._type, last and last.content
        if form in self._seen:
            return
        self._seen.add(form)
        before = model.assumptions
        for size in _positive_sizes(node, inference):
            if model.assumptions.decide(size >= 1) is not True:
                with suppress(ShapeError):  # the model cannot run, which `check` reports
                    model.assumptions = model.assumptions.also(size >= 1)
        if model.assumptions is not before:
            inference.forget()
            inference.node(node)
            self._outdated = node

    def visit_all(self) -> None:
        for node in self._inference.root:
            if node._op_type in BOUNDING:
                self.visit(node)

    def settle(self) -> None:
        """Infers again what came before a bound was known, and the rest if that changes. It may find more bounds."""
        while self._outdated is not None:
            last, self._outdated, changed = self._outdated, None, False
            for node in self._inference.root:
                before = [(value.type, value.content) for value in node.outputs]
                self._inference.node(node)
                if node._op_type in BOUNDING:
                    self.visit(node)
                changed = changed or not same(before, [(value.type, value.content) for value in node.outputs])
                if node is last and not changed and self._outdated is None:
                    break


def _positive_sizes(node: Node, inference: Inference) -> list[Dim]:
    """The sizes that must be at least 1 for a node to run."""
    declared = inference.symbols.declared
    if node.op_type == "Conv":
        sizes = (node.outputs[0].shape or ())[2:]
        return [size for size in sizes if isinstance(size, Dim) and size.symbols <= declared and _needs_a_length(size)]
    if node.op_type != "Reshape" or node.attrs.get("allowzero") or len(node.inputs) < 2 or not node.inputs[1]:
        return []
    target, shape = node.inputs[1].content or (), node.outputs[0].shape or ()
    # Beside a size of 0, nothing says what the -1 stands for.
    others = [
        size
        for size, entry in zip(shape, target, strict=False)
        if known_in(-1, target) and not same(entry, -1) and size is not None
    ]
    return [
        Dim(name)
        for size in others
        for name in sorted(symbols_of([size]) & declared)
        if same(substitute(size, {name: 0}), 0)
    ]


def _needs_a_length(size: Dim) -> bool:
    return (
        len(size.symbols) == 1
        and not at_least(size, 1)
        and at_least(0, substitute(size, dict.fromkeys(size.symbols, 1)))
    )
