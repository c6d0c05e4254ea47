"""`Profile`: the operations, bytes and measured time of each node, and their sums by op type and by scope."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graph_builder import dims
from graph_builder.analysis import costs
from graph_builder.analysis.node_times import Timing, time_nodes
from graph_builder.analysis.sample_inputs import Feed, Feeds, fitted, listed_feeds
from graph_builder.dims import Dim, Size
from graph_builder.errors import some_of
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.serde.in_memory import weight_bytes
from graph_builder.show import picture
from graph_builder.show.boxes import scope_of
from graph_builder.show.reports import NodeReport, Table, shortened
from graph_builder.show.tables import byte_size
from graph_builder.show.text import counted

_USUAL_SIZE = 64  # the value of a symbol that no feed binds, for sorting formulas
_MOST_ROWS, _MOST_SCOPES = 12, 16


@dataclass(frozen=True)
class Row:
    """One node. `bytes` are those of its results, and `kernel` is the operator that onnxruntime runs in its place."""

    name: str
    op_type: str
    scope: str
    flops: Size
    bytes: Size
    seconds: float | None = None
    kernel: str | None = None


class Total(NamedTuple):
    nodes: int
    flops: Size
    seconds: float | None


class Profile(NodeReport[Row]):
    """What `gb.profile` finds. It iterates over its `rows`, one for each node, and prints as tables.

    `flops`, `parameters` and `peak_bytes` are those of the model, and `seconds` is None without feeds.
    """

    def __init__(self, model: Model, feeds: Feeds = None) -> None:
        model.check_order()
        counts = costs.Costs(model)
        self._model, self._nodes = model, list(RecursiveGraphIterator(model.graph))
        self._unknown = list(dict.fromkeys(node.op_type for node in counts.unknown))
        self.flops: Size = counts.total
        self.parameters: int = costs.parameters(model)
        self.peak_bytes: Size = costs.peak_bytes(model.graph)
        self.seconds: float | None = None
        arrays = [] if feeds is None else [fitted(model, feed) for feed in listed_feeds(feeds)]
        self._sizes = sizes_in(model, arrays[0]) if arrays else {}
        timings: dict[Node, Timing] = {}
        if arrays:
            timings = time_nodes(model, arrays, {node: self._number(counts.flops[node]) for node in self._nodes})
            self.seconds = sum(timing.seconds for timing in timings.values())
        self.rows: list[Row] = [
            Row(
                name_of(node),
                node.op_type,
                "/".join(scope_of(node)),
                counts.flops[node],
                sum(map(costs.bytes_of, node.outputs)),
                *timings.get(node, ()),
            )
            for node in self._nodes
        ]

    def by_op_type(self) -> dict[str, Total]:
        """The sums for each op type, the most expensive first."""
        return self._totals(lambda row: row.op_type)

    def by_kernel(self) -> dict[str, Total]:
        """The sums for each operator that onnxruntime ran. Nodes that it did not run are under ""."""
        return self._totals(lambda row: row.kernel or "")

    def by_scope(self, depth: int | None = None) -> dict[str, Total]:
        """The sums for each scope, the most expensive first.

        With `depth`, deeper scopes are merged into their parent.
        """
        return self._totals(lambda row: "/".join(row.scope.split("/")[:depth]))

    def to_svg(self) -> str:
        """The model's picture, shaded by time, or without feeds by operations. It needs the `plot` extra."""
        return picture.to_svg(self._model, dict(zip(self._nodes, map(self._share, self.rows), strict=True)))

    def _totals(self, key: Callable[[Row], str]) -> dict[str, Total]:
        groups = defaultdict(list)
        for row in self.rows:
            groups[key(row)].append(row)
        totals = {
            name: Total(
                len(rows),
                sum(row.flops for row in rows),
                None if self.seconds is None else sum(row.seconds or 0.0 for row in rows),
            )
            for name, rows in groups.items()
        }
        return dict(sorted(totals.items(), key=lambda item: -self._share(item[1])))

    def _number(self, size: Size) -> int:
        return int(dims.substitute(size, dict.fromkeys(dims.symbols_of([size]), _USUAL_SIZE) | self._sizes))

    def _share(self, part: Row | Total) -> float:
        if self.seconds:
            return (part.seconds or 0.0) / self.seconds
        return self._number(part.flops) / (self._number(self.flops) or 1)

    def _parts(self) -> Sequence[str | Table]:
        peak = self.peak_bytes
        summary = [
            ["operations", _formula(self.flops)],
            ["parameters", f"{self.parameters:,} in {byte_size(weight_bytes(self._model))}"],
            ["peak memory", f"{byte_size(peak) if isinstance(peak, int) else f'{peak} bytes'}, beside the weights"],
        ]
        if self.seconds is not None:
            summary.append(["time", f"{self.seconds * 1e3:.3f} ms in onnxruntime, on one thread"])
        parts: list[str | Table] = [Table([["nodes", f"{len(self.rows):,}"], *summary], words=(0, 1))]
        if self._unknown:
            parts.append(f"The operations of {some_of(self._unknown)} are left out where their shapes are not known.")
        parts.append(self._table("op type", self.by_op_type()))
        if self.seconds is not None:
            parts.append(self._table("run as", {name: each for name, each in self.by_kernel().items() if name}))
        if len(scopes := self._overview()) > 1:
            parts.append(self._table("scope", scopes, _MOST_SCOPES))
        rows = sorted(self.rows, key=lambda row: -self._share(row))
        nodes = {f"{shortened(row.name)} ({row.op_type})": Total(1, row.flops, row.seconds) for row in rows}
        return [*parts, self._table("node", nodes)]

    def _overview(self) -> dict[str, Total]:
        """The scopes at the shallowest depth where none accounts for more than half of the cost."""
        scopes: dict[str, Total] = {}
        for depth in range(1, 1 + max((row.scope.count("/") + 1 for row in self.rows), default=0)):
            scopes = self.by_scope(depth)
            if self._share(next(iter(scopes.values()))) <= 0.5:
                break
        return scopes

    def _table(self, heading: str, totals: dict[str, Total], most: int = _MOST_ROWS) -> Table:
        timed = self.seconds is not None
        rows = [[heading, "nodes", *["ms"] * timed, "share", "operations"]]
        for name, total in list(totals.items())[:most]:
            time = [f"{(total.seconds or 0) * 1e3:.3f}"] * timed
            share = f"{self._share(total):.1%}"
            rows.append([shortened(name, 64) or "(none)", f"{total.nodes:,}", *time, share, _formula(total.flops)])
        if len(totals) > most:
            rows.append([f"and {counted(len(totals) - most, 'other')}", *[""] * (len(rows[0]) - 1)])
        return Table(rows, words=(0, len(rows[0]) - 1) if isinstance(self.flops, Dim) else (0,))


def name_of(node: Node) -> str:
    """A node's name, or else the name of its first output."""
    return node.name or next((value.name for value in node.outputs if value.name), "")


def sizes_in(typed: Model, feed: Feed) -> dict[str, int]:
    """The value that a feed gives each symbol of the inputs."""
    return {
        str(size): actual
        for value in typed.graph.inputs
        for size, actual in zip(value.shape or (), getattr(feed.get(value.name), "shape", ()), strict=False)
        if isinstance(size, Dim)
    }


def _formula(size: Size) -> str:
    return f"{size:,}" if isinstance(size, int) else str(size)
