"""Which nodes of a large graph share a box in its picture."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from graph_builder.ir.constants import constant_of
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import SCOPE_KEY, Node
from graph_builder.ir.traversal import RecursiveGraphIterator

MOST_BOXES = 150  # Graphviz lays out that many within a second
_OVERVIEW = 50  # boxes; what a collapsed picture aims at
_MOST_COLLAPSED = 60_000  # nodes; going over more takes too long
_DEEPEST = 8  # deeper scopes are merged into their parent
_SHORTEST_RUN = 4
Path = tuple[str, ...]


class Box(NamedTuple):
    """What one box stands for: a node, or with a `title` several. `path` is the scope that the box lies in."""

    path: Path
    nodes: list[Node]
    title: str | None = None


class View(NamedTuple):
    boxes: list[Box]
    opens_subgraphs: bool = False


def is_weight(node: Node) -> bool:
    """Whether this is a `Constant`, which is shown in the boxes that read it."""
    return node.op_type == "Constant" and constant_of(node) is not None and not node.outputs[0].is_graph_output()


def scope_of(node: Node) -> Path:
    """From `g.scope`, from PyTorch's metadata, or from a name such as "/encoder/layer.0/Add"."""
    recorded = node.metadata.get(SCOPE_KEY)
    if recorded and ": " in recorded:  # PyTorch follows each part with its class, and ends with the node itself
        parts = [part.partition(": ")[0] for part in recorded.split("/")[:-1]]
    else:
        parts = (recorded or node.name.rpartition("/")[0]).split("/")
    return tuple(filter(None, parts))[:_DEEPEST]


def one_box_each(graph: Graph) -> list[Box]:
    return [Box(scope_of(node), [node]) for node in graph if not is_weight(node)]


def views(graph: Graph) -> Iterator[View]:
    """The ways to show a graph in few enough boxes, the best first."""
    room = MOST_BOXES - len(graph.inputs) - len(graph.outputs)
    if len(graph) > _MOST_COLLAPSED or room < 0:
        return
    drawn = (node for node in RecursiveGraphIterator(graph) if not is_weight(node))
    if len(list(islice(drawn, room + 1))) <= room:
        yield View(one_box_each(graph), opens_subgraphs=True)
    runs = [(path, list(nodes)) for path, nodes in groupby((n for n in graph if not is_weight(n)), scope_of)]
    paths = {path for path, _ in runs}
    fitting = []
    for depth in reversed(range(max(map(len, paths), default=-1) + 1)):
        scopes = len({path[: depth + 1] for path in paths if len(path) > depth})
        loose = [len(nodes) for path, nodes in runs if len(path) <= depth]
        if scopes != 1 or loose:
            fitting.append((scopes + sum(loose), depth, False))
        if scopes > 1 and max(loose, default=0) >= _SHORTEST_RUN:
            fitting.append((scopes + sum(count if count < _SHORTEST_RUN else 1 for count in loose), depth, True))
    for count, depth, collapses_runs in sorted(fitting, key=lambda fit: abs(fit[0] - _OVERVIEW)):
        if count <= room:
            yield View(_collapsed(runs, depth, collapses_runs))


def _collapsed(runs: list[tuple[Path, list[Node]]], depth: int, collapses_runs: bool) -> list[Box]:
    """Each scope below `depth` becomes a box, and with `collapses_runs` so does each row of nodes between them."""
    boxes: list[Box] = []
    scopes: dict[Path, Box] = {}
    for path, nodes in runs:
        if len(path) > depth:
            if path[: depth + 1] not in scopes:
                scopes[path[: depth + 1]] = Box(path[:depth], [], path[depth])
                boxes.append(scopes[path[: depth + 1]])
            scopes[path[: depth + 1]].nodes.extend(nodes)
        elif collapses_runs and len(nodes) >= _SHORTEST_RUN:
            boxes.append(Box(path, nodes, f"{nodes[0].op_type} … {nodes[-1].op_type}"))
        else:
            boxes += [Box(path, [node]) for node in nodes]
    return boxes
