"""The optimizer's report: what each pass and rule did, and the missed optimizations."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from graph_builder.show.tables import table
from graph_builder.show.text import counted, printable


@dataclass
class Entry:
    """One pass or rule. A rule's `calls` are its rewrites; the time spent on failed matches is under "matching"."""

    name: str
    calls: int = 0
    removed: int = 0
    added: int = 0
    seconds: float = 0.0


class Obstacle(NamedTuple):
    """A missed optimization. The parts make up a sentence."""

    thing: str  # "attention block"
    undone: str  # "fused"
    reason: str
    remedy: str = ""  # what would allow it


@dataclass
class Report:
    """Iterates over entries with `name`, `calls`, `removed`, `added` and `seconds`, and prints as a table.

    `bytes_before` and `bytes_after` are those of the weights. `not_done` has a sentence for each kind of thing that
    was left as it is, with what would allow it.
    """

    nodes_before: int = 0
    nodes_after: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    rebound: list[str] = field(default_factory=list)  # the names of weights that hold other values than before
    _entries: dict[str, Entry] = field(default_factory=dict)
    _obstacles: dict[tuple[str, str], list[Obstacle]] = field(default_factory=dict)

    def add(self, name: str, removed: int, added: int, seconds: float) -> None:
        entry = self._entries.get(name) or self._entries.setdefault(name, Entry(name))
        entry.calls += 1
        entry.removed += removed
        entry.added += added
        entry.seconds += seconds

    def add_obstacles(self, obstacles: Iterable[Obstacle]) -> None:
        for obstacle in obstacles:
            self._obstacles.setdefault((obstacle.thing, obstacle.remedy), []).append(obstacle)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.values())

    def __getitem__(self, name: str) -> Entry:
        return self._entries[name]

    @property
    def headline(self) -> str:
        nodes = f"{counted(self.nodes_before, 'node')} became {self.nodes_after:,}"
        return f"{nodes}, and {counted(self.bytes_before, 'byte')} of weights became {self.bytes_after:,}"

    @property
    def not_done(self) -> list[str]:
        return [_sentence(len(alike), alike[0]) for alike in self._obstacles.values()]

    def _rows(self) -> list[list[str]]:
        total = Entry("total")
        for entry in self:
            total.calls += entry.calls
            total.removed += entry.removed
            total.added += entry.added
            total.seconds += entry.seconds
        rows = [[e.name, str(e.calls), str(e.removed), str(e.added), f"{e.seconds * 1e3:.1f}"] for e in (*self, total)]
        return [["pass or rule", "calls", "removed", "added", "time (ms)"], *rows]

    def __repr__(self) -> str:
        return "\n".join([self.headline, table(self._rows()), *self.not_done])

    def _repr_html_(self) -> str:
        import html

        head, *rows = ([html.escape(cell) for cell in row] for row in self._rows())
        body = "".join("<tr><td style='text-align:left'>" + "</td><td>".join(row) + "</td></tr>" for row in rows)
        first, *notes = (f"<p>{html.escape(line)}</p>" for line in (self.headline, *self.not_done))
        header = f"<tr><th style='text-align:left'>{'</th><th>'.join(head)}</th></tr>"
        return f"{first}<table>{header}{body}</table>{''.join(notes)}"


def _sentence(count: int, obstacle: Obstacle) -> str:
    thing, undone, reason, remedy = obstacle
    what = f"{counted(count, thing)} {'was' if count == 1 else 'were'} not {undone}, since {reason}"
    return printable(f"{what}; {remedy} allows it." if remedy else f"{what}.")
