"""The nodes that `skip=` names. They are marked in their metadata, which survives inlining and conversion."""

from collections.abc import Collection, Iterator

from graph_builder.errors import SignatureError, suggestion
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ops import Trait, has
from graph_builder.schemas import history
from graph_builder.show.boxes import scope_of

_MARK = "graph_builder.skip"


def mark(model: Model, names: Collection[str]) -> None:
    if not names:
        return
    wanted, known = {name.strip("/") for name in names}, set[str]()
    weights: dict[Node | None, set[str]] = {}  # the weights that each constant node is computed from
    for node in model.nodes():
        inputs = list(filter(None, node.inputs[:1] if has(node, Trait.CASTS) else node.inputs))
        read = {value.name for value in inputs if value.is_initializer()}
        read.update(*(weights.get(value.producer, ()) for value in inputs))
        if all(value.is_initializer() or value.producer in weights for value in inputs):
            weights[node] = read
        known.update(own := {name.strip("/") for name in (*_names_of(node), *read) if name})
        if not wanted.isdisjoint(own):
            node.metadata[_MARK] = ""
    for name in names:
        if name.strip("/") not in known and not history("", name):
            raise SignatureError(f"there is no node, scope or op type {name!r} to skip.{suggestion(name, known)}")


def _names_of(node: Node) -> Iterator[str]:
    yield from (node.name, node.op_type, *(value.name for value in node.outputs))
    scope = scope_of(node)
    for end in range(1, len(scope) + 1):
        yield from ("/".join(scope[start:end]) for start in range(end))
        # PyTorch calls the parts of "layers.0" "layers.0.mlp" and so on, and has no scope for the list "layers".
        words = scope[end - 1].split(".")
        yield from (".".join(words[:count]) for count in range(1, len(words)))


def marked(model: Model) -> set[Node]:
    """The marked nodes, and those in their subgraphs."""
    found: set[Node] = set()
    for node in model.nodes():
        if _MARK in node.metadata or (node.graph and node.graph.parent in found):
            found.add(node)
    return found


def take_marked(model: Model) -> set[Node]:
    """Like `marked`, and removes the marks."""
    found = marked(model)
    for node in found:
        node.metadata.pop(_MARK, None)
    return found
