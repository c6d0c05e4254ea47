"""What each pass and each rule did."""

from __future__ import annotations

import html
from collections.abc import Iterator
from dataclasses import dataclass, field

from graph_builder.show.tables import table
from graph_builder.show.text import counted


@dataclass
class Entry:
    """One pass or rule. A rule's `calls` are its rewrites; the time spent on failed matches is under "matching"."""

    name: str
    calls: int = 0
    removed: int = 0
    added: int = 0
    seconds: float = 0.0


@dataclass
class Report:
    """Iterates over entries with `name`, `calls`, `removed`, `added` and `seconds`, and prints as a table."""

    nodes_before: int = 0
    nodes_after: int = 0
    _entries: dict[str, Entry] = field(default_factory=dict)

    def _add(self, name: str, removed: int, added: int, seconds: float) -> None:
        entry = self._entries.get(name) or self._entries.setdefault(name, Entry(name))
        entry.calls += 1
        entry.removed += removed
        entry.added += added
        entry.seconds += seconds

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.values())

    def __getitem__(self, name: str) -> Entry:
        return self._entries[name]

    def _rows(self) -> list[list[str]]:
        rows = [[e.name, str(e.calls), str(e.removed), str(e.added), f"{e.seconds * 1e3:.1f}"] for e in self]
        totals = [
            str(sum(e.removed for e in self)),
            str(sum(e.added for e in self)),
            f"{sum(e.seconds for e in self) * 1e3:.1f}",
        ]
        total = [f"{counted(self.nodes_before, 'node')} became {self.nodes_after:,}", "", *totals]
        return [["pass or rule", "calls", "removed", "added", "time (ms)"], *rows, total]

    def __repr__(self) -> str:
        return table(self._rows())

    def _repr_html_(self) -> str:
        head, *rows = ([html.escape(cell) for cell in row] for row in self._rows())
        body = "".join("<tr><td style='text-align:left'>" + "</td><td>".join(row) + "</td></tr>" for row in rows)
        return f"<table><tr><th style='text-align:left'>{'</th><th>'.join(head)}</th></tr>{body}</table>"
