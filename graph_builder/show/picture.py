"""A model as a picture, laid out by Graphviz.

Boxes carry their own light fill and dark text, and everything outside them is a middle grey on no background, so one
picture serves a light page and a dark one. Users' text only ever goes into quoted labels.
"""

import html
import importlib
import importlib.util
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from graph_builder.errors import UnsupportedError
from graph_builder.ir.constants import constant_of
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import SCOPE_KEY, Node
from graph_builder.ir.traversal import RecursiveGraphIterator, reads
from graph_builder.ir.value import Value
from graph_builder.show import text
from graph_builder.show.tables import byte_size
from graph_builder.tensors import Tensor

MOST_BOXES = 150  # Graphviz lays out that many within a second
_MOST_EDGES = 260
_GREY, _INK = "#80868f", "#1d2330"
_FILLS = {"input": "#cdeccf", "output": "#ffd9b3", "op": "#dbe7fb", "folded": "#e6dcf5"}
Path = tuple[str, ...]


def display(model: Model) -> dict[str, str]:
    """What Jupyter shows: a picture if the `plot` extra is installed, and text in any case."""
    picture = {"image/svg+xml": to_svg(model)} if importlib.util.find_spec("pygraphviz") else {}
    return {"text/plain": text.displayed(model), **picture}


def to_svg(model: Model) -> str:
    try:
        pygraphviz = importlib.import_module("pygraphviz")
    except ImportError:
        raise UnsupportedError(
            'pictures need the plot extra: pip install ".[plot]" in a checkout of graph_builder.'
        ) from None
    dot = _to_dot(model)
    if dot is None:
        return _text_as_svg(text.summary(model))
    svg: str = pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot").decode()
    return svg[svg.index("<svg") :]


def _to_dot(model: Model) -> str | None:
    """The graph in full if it is small, or else with scopes folded from the deepest up. None if that does not help."""
    graph = model.graph
    scopes = {node: _scope_of(node) for node in graph if not _is_constant(node)}
    ends = len(graph.inputs) + len(graph.outputs)
    if ends + sum(not _is_constant(node) for node in RecursiveGraphIterator(graph)) <= MOST_BOXES:
        return _Drawing(None).dot(graph)
    distinct = Counter(scopes.values())
    for depth in reversed(range(max(map(len, distinct), default=0))):
        boxes = len({path[: depth + 1] for path in distinct if len(path) > depth})
        boxes += sum(count for path, count in distinct.items() if len(path) <= depth)
        if 1 < boxes <= MOST_BOXES - ends and (dot := _Drawing(depth).dot(graph)):
            return dot
    return None


def _is_constant(node: Node) -> bool:
    return node.op_type == "Constant" and not node.outputs[0].is_graph_output()


def _scope_of(node: Node) -> Path:
    """From `g.scope`, from PyTorch's metadata, or from a name such as "/encoder/layer.0/Add"."""
    recorded = node._metadata and node._metadata.get(SCOPE_KEY)
    if recorded and ": " in recorded:  # PyTorch follows each part with its class, and ends with the node itself
        return tuple(filter(None, (part.partition(": ")[0] for part in recorded.split("/")[:-1])))
    return tuple(filter(None, (recorded or node.name.rpartition("/")[0]).split("/")))


def _label(lines: Iterable[str]) -> str:
    short = [line if len(line) <= 56 else f"{line[:27]}…{line[-28:]}" for line in map(text.printable, lines)]
    return '"' + "\\n".join(re.sub(r'(["\\])', r"\\\1", line).replace("&", "&amp;") for line in short) + '"'


def _weight(value: Value) -> Tensor | None:
    if value.producer is not None:
        return constant_of(value.producer) if _is_constant(value.producer) else None
    return None if value.is_graph_input() else value.tensor


class _Drawing:
    """With a `depth`, what lies in a scope below that depth becomes one box, and subgraphs are not opened."""

    def __init__(self, depth: int | None) -> None:
        self._depth = depth
        self._lines: list[str] = []
        self._ids: dict[object, str] = {}
        self._boxes: dict[Value, str] = {}  # the box that each value comes out of
        self._edges: dict[tuple[Value | str, str], Value] = {}

    def dot(self, graph: Graph) -> str | None:
        self._graph(graph)
        for index, value in enumerate(graph.outputs):
            self._edges[value, self._box(("output", index), "output", [value.name])] = value
        edges = {
            (self._boxes[value], head): value
            for (_, head), value in self._edges.items()
            if self._boxes.get(value, head) != head
        }
        if len(edges) > _MOST_EDGES and self._depth is not None:
            return None
        for (tail, head), value in edges.items():
            label = f" [label={_label([f' {value.type}'])}]" if value.type and len(edges) <= _MOST_EDGES else ""
            self._lines.append(f"{tail} -> {head}{label};")
        return f"""digraph model {{
            graph [bgcolor=transparent, fontname=Helvetica, fontsize=11, fontcolor="{_GREY}", color="{_GREY}",
                   style=rounded, labeljust=l, ranksep=0.2, nodesep=0.3, nslimit=2, mclimit=0.5, newrank=true];
            node [shape=box, style="filled,rounded", fontname=Helvetica, fontsize=11, fontcolor="{_INK}", color="{_GREY}",
                  height=0.3, margin="0.12,0.05"];
            edge [fontname=Helvetica, fontsize=10, fontcolor="{_GREY}", color="{_GREY}", arrowsize=0.6];
            {" ".join(self._lines)}
        }}"""

    def _id(self, key: object) -> str:
        return self._ids.setdefault(key, f"n{len(self._ids)}")

    def _box(self, key: object, kind: str, lines: Sequence[str]) -> str:
        self._lines.append(f'{self._id(key)} [label={_label(lines)}, fillcolor="{_FILLS[kind]}"];')
        return self._id(key)

    def _open(self, key: object, title: str, style: str = "rounded") -> None:
        self._lines.append(f'subgraph cluster_{self._id(key)} {{ label={_label([title])}; style="{style}";')

    def _graph(self, graph: Graph) -> None:
        for value in graph.inputs:
            self._boxes[value] = self._box(value, "input", [value.name])
        self._scope(graph, [(_scope_of(node), node) for node in graph if not _is_constant(node)], 0)

    def _scope(self, graph: Graph, nodes: list[tuple[Path, Node]], level: int) -> None:
        inner: dict[Path, list[tuple[Path, Node]]] = {}
        for path, node in nodes:
            inner.setdefault(path[: level + 1], []).append((path, node)) if len(path) > level else self._node(node)
        for path, members in inner.items():
            if level == self._depth:
                self._folded(path, [node for _, node in members])
            else:
                self._open((graph, path), path[-1])
                self._scope(graph, members, level + 1)
                self._lines.append("}")

    def _connect(self, node: Node, sources: Iterable[Value | None], box: str) -> None:
        self._boxes.update(dict.fromkeys(node.outputs, box))
        self._edges.update(((value, box), value) for value in sources if value is not None)

    def _node(self, node: Node) -> None:
        weights = [(value, tensor) for value in node.inputs if value and (tensor := _weight(value))]
        details = [
            text.shown(tensor)
            if tensor.size <= 8
            else f"{value.name.rpartition('/')[2]}: {tensor.type}, {byte_size(tensor.nbytes)}"
            for value, tensor in weights
        ]
        details += text.attributes_of(node)
        box = self._box(node, "op", [node.op_type, *details[:5], *["…"] * (len(details) > 5)])
        self._connect(node, node.inputs if self._depth is None else reads(node), box)
        for subgraph in node.subgraphs if self._depth is None else ():
            self._open(
                subgraph,
                next((name for name, value in node.attrs.items() if value is subgraph), subgraph.name),
                "rounded,dashed",
            )
            self._graph(subgraph)
            self._lines.append("}")
            self._edges.update(((value, box), value) for value in subgraph.outputs)

    def _folded(self, path: Path, nodes: list[Node]) -> None:
        sources = {node: reads(node) for node in nodes}
        weights = {
            value: tensor.nbytes for values in sources.values() for value in values if (tensor := _weight(value))
        }
        size = f", {byte_size(sum(weights.values()))}" if weights else ""
        box = self._box(path, "folded", [path[-1], text.counted(len(nodes), "node") + size])
        for node, values in sources.items():
            self._connect(node, values, box)


def _text_as_svg(summary: str) -> str:
    lines = [line[:140] for line in summary.split("\n")]
    width, height = round(7.3 * max(map(len, lines))) + 24, 17 * len(lines) + 20
    rows = "".join(
        f'<text x="12" y="{24 + 17 * row}" xml:space="preserve">{html.escape(line)}</text>'
        for row, line in enumerate(lines)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="monospace" font-size="12" fill="{_INK}">'
        f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8" fill="{_FILLS["op"]}" stroke="{_GREY}"/>{rows}</svg>'
    )
