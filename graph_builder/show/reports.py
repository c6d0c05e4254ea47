"""Reports that print as tables, in a terminal and in a notebook."""

import html
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from graph_builder.show.tables import table
from graph_builder.show.text import printable


class Table(NamedTuple):
    """The first row is the heading. Numbers are aligned to the right, and the columns in `words` to the left."""

    rows: Sequence[Sequence[str]]
    words: Sequence[int] = (0,)

    def text(self) -> str:
        return table([list(map(printable, row)) for row in self.rows], self.words)

    def html(self) -> str:
        def cell(tag: str, column: int, text: str) -> str:
            side = "left" if column in self.words else "right"
            return f"<{tag} style='text-align:{side}'>{html.escape(printable(text))}</{tag}>"

        rows = (
            "".join(cell("td" if index else "th", column, text) for column, text in enumerate(row))
            for index, row in enumerate(self.rows)
        )
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


class Printable:
    """The base of a report, which is made of sentences and tables."""

    def _parts(self) -> Sequence[str | Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(printable(part) if isinstance(part, str) else part.text() for part in self._parts())

    def _repr_html_(self) -> str:
        return "".join(
            f"<p>{html.escape(printable(part))}</p>" if isinstance(part, str) else part.html() for part in self._parts()
        )


class _Named(Protocol):
    @property
    def name(self) -> str: ...


Row = TypeVar("Row", bound=_Named)


class NodeReport(Printable, Generic[Row]):
    """A report with a row for each of some nodes."""

    rows: list[Row]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: int | str) -> Row:
        """A row by its position, or by its node's name."""
        return self.rows[key] if isinstance(key, int) else {row.name: row for row in self.rows}[key]


def shortened(name: str, most: int = 48) -> str:
    """A name that fits a column. Its end is kept, since that is where the names of one model differ."""
    return name if len(name) <= most else f"…{name[1 - most :]}"
