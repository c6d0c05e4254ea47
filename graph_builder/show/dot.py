"""A view of a graph in Graphviz's language. Users' text only ever goes into labels, and is escaped there."""

import html
from collections.abc import Iterable, Mapping, Sequence

from graph_builder.ir.constants import constant_of
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator, reads
from graph_builder.ir.value import Value
from graph_builder.schemas import history
from graph_builder.show import text
from graph_builder.show.boxes import MOST_BOXES, Box, Path, View, is_weight, one_box_each
from graph_builder.show.tables import byte_size
from graph_builder.tensors import Tensor

PAPER, INK, LINE = "#fafbfc", "#1d2330", "#8b93a1"
_MUTED, _SHADE = "#4d5666", "#3b4a660d"  # the shade is translucent, so each level of nesting is darker
_FILLS = {"input": "#cdeccf", "output": "#ffd9b3", "op": "#dbe7fb", "collapsed": "#e6dcf5"}
_COLD, _HOT = (0xF3, 0xF4, 0xF6), (0xF2, 0x7C, 0x4E)
_CARRIED = 'style=dashed, color="#7a4fc0", fontcolor="#7a4fc0", constraint=false'
_MOST_EDGES, _MOST_FRAMES = 300, 120
_MOST_CROSSED = 800  # the most ranks that edges may span; Graphviz adds a dummy node for each
_MOST_DETAILS, _LONGEST_LINE = 6, 56
_Frame = tuple[object, ...]  # the scopes and subgraphs around a box, from the outside in
_SCOPE = 'style="filled,rounded"; color="#d3d8e0"'
_SUBGRAPH = f'style="filled,rounded,dashed"; color="{LINE}"'
_STYLE = f"""
    graph [bgcolor="{PAPER}", pad=0.15, ranksep=0.15, nodesep=0.3, nslimit=4, mclimit=0.5, newrank=true,
           fontname=Arial, fontsize=11, fontcolor="{_MUTED}", fillcolor="{_SHADE}", labeljust=l];
    node [fontname=Arial, fontsize=11, fontcolor="{INK}", color="{LINE}", shape=box, style="filled,rounded",
          height=0.3, margin="0.12,0.05"];
    edge [fontname=Arial, fontsize=10, fontcolor="{_MUTED}", color="{LINE}", arrowsize=0.6];
"""


def _escaped(line: str) -> str:
    half = _LONGEST_LINE // 2
    short = text.printable(line if len(line) <= _LONGEST_LINE else f"{line[: half - 1]}…{line[-half:]}")
    return html.escape(short or " ").replace("\\", "\\\\")


def _types(values: Sequence[Value]) -> str:
    """The label of an edge, which may carry several values."""
    types = list(dict.fromkeys(str(value.type) for value in values if value.type)) or [""]
    return "".join(f' {_escaped(line)}<br align="left"/>' for line in [*types[:3], *["…"] * (len(types) > 3)])


def _weight(value: Value) -> Tensor | None:
    if value.producer is not None:
        return constant_of(value.producer) if is_weight(value.producer) else None
    return None if value.is_graph_input() else value.tensor


def _weight_line(value: Value, tensor: Tensor, role: str) -> str:
    if text.is_short(tensor):
        return f"{role}: {text.shown(tensor)}"
    name = value.name.rpartition("/")[2]
    return f"{name if len(name) <= 22 else '…' + name[-21:]}: {tensor.type}, {byte_size(tensor.nbytes)}"


def _details(node: Node) -> list[str]:
    """A node's weights, by size or in full if they are tiny, and its attributes."""
    versions = history(node.domain, node.op_type)
    lines = [
        _weight_line(value, tensor, versions[-1].input(index).name if versions and versions[-1].inputs else str(index))
        for index, value in enumerate(node.inputs)
        if value and (tensor := _weight(value))
    ]
    lines += text.attributes_of(node)
    return lines if len(lines) <= _MOST_DETAILS else [*lines[: _MOST_DETAILS - 1], "…"]


def _heat(level: float) -> str:
    return "#" + "".join(f"{round(cold + (hot - cold) * level):02x}" for cold, hot in zip(_COLD, _HOT, strict=True))


def _passed_in(node: Node, body: Graph) -> list[tuple[Value, Value]]:
    """Each input of a loop, with the input of its body that it starts. A Loop's first input is only a limit."""
    pairs = list(zip(reversed(node.inputs), reversed(body.inputs), strict=False))[::-1]
    return [(outer, inner) for outer, inner in pairs[node.op_type == "Loop" :] if outer]


def _carried(node: Node, body: Graph) -> list[tuple[Value, Value]]:
    """Each output of a loop's body, with the input that it becomes in the next iteration."""
    starts: Sequence[Value] = ()
    if node.op_type == "Loop":
        starts = body.inputs[1:]
    elif node.op_type == "Scan":
        starts = body.inputs[: len(body.inputs) - node.attrs.get("num_scan_inputs", 0)]
    # Values that the body passes through unchanged, as most do the condition, are left out.
    return [(end, start) for end, start in zip(body.outputs, starts, strict=False) if not _passes_through(end, start)]


def _passes_through(end: Value, start: Value) -> bool:
    return end is start or bool(end.producer and end.producer.op_type == "Identity" and end.producer.inputs == (start,))


def _carried_lines(node: Node, body: Graph) -> list[str]:
    return [f"carries {text.typed(start)}" for _, start in _carried(node, body) if start.is_needed()][:_MOST_DETAILS]


class Drawing:
    """`tips` has, for each box by its id, the names of the values that come out of it."""

    def __init__(self, graph: Graph, view: View, shares: Mapping[Node, float] | None = None) -> None:
        self.tips: dict[str, str] = {}
        self._shares = shares
        self._hottest = max((self._share(box.nodes) for box in view.boxes), default=0.0)
        self._returns: dict[tuple[str, str], None] = {}  # the edges that lead into a loop's next iteration
        self._opens_subgraphs = view.opens_subgraphs
        self._frames: dict[_Frame, tuple[str, list[str | _Frame]]] = {(): ("", [])}
        self._sources: dict[Value, str] = {}  # the box that each value comes out of
        self._reads: dict[tuple[Value, str], None] = {}
        for value in graph.inputs:
            self._sources[value] = self._box((), "input", value.name, [] if value.uses else [str(value.type)], [value])
        self._boxes((), view.boxes)
        for value in graph.outputs:
            details = [_weight_line(value, tensor, "value")] if (tensor := _weight(value)) else []
            self._reads[value, self._box((), "output", value.name, details, [value])] = None
        self._edges: dict[tuple[str, str], list[Value]] = {}
        for value, box in self._reads:
            if self._sources.get(value, box) != box:
                self._edges.setdefault((self._sources[value], box), []).append(value)

    def is_quick(self) -> bool:
        """Whether Graphviz will lay it out in about a second."""
        boxes, most_edges = len(self.tips), min(_MOST_EDGES, 3 * len(self.tips) + 30)
        if len(self._edges) > most_edges or boxes > 2 * MOST_BOXES or len(self._frames) > _MOST_FRAMES:
            return False
        # Boxes were made in the graph's order. Between collapsed scopes an edge may lead back, and counts as reversed.
        order = {box: index for index, box in enumerate(self.tips)}
        edges = sorted((max(order[a], order[b]), min(order[a], order[b])) for a, b in self._edges)
        rows: dict[int, int] = {}
        for head, tail in edges:
            rows[head] = max(rows.get(head, 0), rows.get(tail, 0) + 1)
        for head, tail in sorted(edges, key=lambda edge: rows[edge[0]]):
            rows.setdefault(tail, rows[head] - 1)  # a box that reads nothing lies just above its first reader
        return sum(rows[head] - rows[tail] - 1 for head, tail in edges) <= _MOST_CROSSED

    def dot(self) -> str:
        edges = [f"{tail} -> {head} [label=<{_types(values)}>];" for (tail, head), values in self._edges.items()]
        edges += [f'{tail} -> {head} [label=" carried", {_CARRIED}];' for tail, head in self._returns]
        return "\n".join(["digraph {", _STYLE, *self._contents(()), *edges, "}"])

    def _contents(self, frame: _Frame) -> Iterable[str]:
        for item in self._frames[frame][1]:
            yield from [item] if isinstance(item, str) else [self._frames[item][0], *self._contents(item), "}"]

    def _frame(self, outer: _Frame, key: object, title: str, style: str) -> _Frame:
        frame = (*outer, key)
        if frame not in self._frames:
            head = f"subgraph cluster_{len(self._frames)} {{ label=<{_escaped(title)}>; {style};"
            self._frames[frame] = head, []
            self._frames[outer][1].append(frame)
        return frame

    def _scope(self, frame: _Frame, path: Path) -> _Frame:
        for name in path:
            frame = self._frame(frame, name, name, _SCOPE)
        return frame

    def _share(self, nodes: Iterable[Node]) -> float:
        """The summed share of these nodes and of those in their subgraphs."""
        if not (shares := self._shares):
            return 0.0
        inner = (each for node in nodes for graph in node.subgraphs for each in RecursiveGraphIterator(graph))
        return sum(shares.get(node, 0.0) for node in (*nodes, *inner))

    def _box(
        self,
        frame: _Frame,
        kind: str,
        title: str,
        details: Sequence[str],
        values: Sequence[Value],
        nodes: Sequence[Node] = (),
    ) -> str:
        box, fill = f"n{len(self.tips)}", _FILLS[kind]
        if nodes and self._shares is not None:
            share = self._share(nodes)
            title, fill = f"{title}  {share:.1%}" if share else title, _heat(share / (self._hottest or 1))
        self.tips[box] = "\n".join(text.typed(value)[:200] for value in values[:_MOST_DETAILS] if value.name)
        rows = [f"<b>{_escaped(title)}</b>"]
        rows += [f'<font point-size="9.5" color="{_MUTED}">{_escaped(line)}</font>' for line in details]
        self._frames[frame][1].append(f'{box} [label=<{"<br/>".join(rows)}>, fillcolor="{fill}"];')
        return box

    def _boxes(self, outer: _Frame, boxes: Iterable[Box], around: Path = ()) -> None:
        """`around` is the scope of the node that holds the boxes' graph, and has its frames already."""
        for path, nodes, title in boxes:
            frame = self._scope(outer, path[len(around) :] if path[: len(around)] == around else path)
            if title is None:
                self._node(frame, nodes[0], path)
            else:
                self._collapsed(frame, nodes, title)

    def _node(self, frame: _Frame, node: Node, path: Path) -> None:
        details = _details(node)
        if self._opens_subgraphs:
            sources = [value for value in node.inputs if value]
            for name, subgraph in text.subgraphs_of(node):
                self._subgraph(self._frame(frame, subgraph, name, _SUBGRAPH), subgraph, path)
                details += self._loop(node, subgraph, sources)
        else:
            sources = reads(node)
            details += [f"{name}: {text.counted(len(graph), 'node')}" for name, graph in text.subgraphs_of(node)]
            details += [line for graph in node.subgraphs for line in _carried_lines(node, graph)]
        self._connect(self._box(frame, "op", node.op_type, details, node.outputs, [node]), sources, node.outputs)

    def _loop(self, node: Node, body: Graph, sources: list[Value]) -> list[str]:
        """Connects the values that enter a loop body, and its back edges.

        Updates `sources`, and returns the label's lines.
        """
        starts = {inner: outer for outer, inner in _passed_in(node, body) if inner in self._sources}
        carried = [(end, start) for end, start in _carried(node, body) if start in self._sources]
        for inner, outer in starts.items():
            self._reads[outer, self._sources[inner]] = None
            sources.remove(outer)
        sources += body.outputs
        self._returns.update(
            {(self._sources[end], self._sources[start]): None for end, start in carried if end in self._sources}
        )
        return _carried_lines(node, body)

    def _subgraph(self, frame: _Frame, graph: Graph, path: Path) -> None:
        for value in graph.inputs:
            if value.is_needed():
                self._sources[value] = self._box(frame, "input", value.name, [], [value])
        self._boxes(frame, one_box_each(graph), path)
        for value in graph.outputs:
            if value.tensor:
                self._sources[value] = self._box(frame, "op", "Constant", [text.shown(value.tensor)], [value])

    def _collapsed(self, frame: _Frame, nodes: list[Node], title: str) -> None:
        results = [value for node in nodes for value in node.outputs]
        inside = set(results)
        sources = {value: None for node in nodes for value in reads(node) if value not in inside}
        weights = sum(tensor.nbytes for value in sources if (tensor := _weight(value)))
        size = text.counted(len(nodes), "node") + (f", {byte_size(weights)}" if weights else "")
        self._connect(self._box(frame, "collapsed", title, [size], results[-1:], nodes), sources, results)

    def _connect(self, box: str, sources: Iterable[Value], results: Iterable[Value]) -> None:
        self._reads.update(((value, box), None) for value in sources)
        self._sources.update(dict.fromkeys(results, box))
