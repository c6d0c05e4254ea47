"""What a benchmark gives the manual's page: its figures as Markdown, and rows for the table of headlines."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import NamedTuple


class Headline(NamedTuple):
    work: str
    peer: str
    ratios: Iterable[float]  # ours over the peer's, for each case


class Report(NamedTuple):
    figures: Sequence[str]  # paragraphs and tables
    headlines: Sequence[Headline] = ()


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def ratio(value: float) -> str:
    return f"{value:.{2 if value < 2 else 1 if value < 10 else 0}f}"


def by_measure(measures: Sequence[str], cases: Mapping[str, Sequence[float]]) -> dict[str, dict[str, float]]:
    """The groups for `spread`, from each case's ratios in the order of the measures."""
    return {measure: {name: each[at] for name, each in cases.items()} for at, measure in enumerate(measures)}


def spread(heading: str, groups: Mapping[str, Mapping[str, float]], worst: int = 3) -> str:
    """A row for each group of named ratios, of which smaller is better. The terminal gets every one."""
    rows = []
    for label, ratios in groups.items():
        cases = [f"{name} ({ratio(ratios[name])})" for name in sorted(ratios, key=ratios.__getitem__, reverse=True)]
        print(f"{label}:", *cases, sep="\n  ", file=sys.stderr)
        figures = min(ratios.values()), geometric_mean(ratios.values())
        rows.append([label, len(ratios), *map(ratio, figures), ", ".join(cases[:worst])])
    return table([heading, "cases", "best", "mean", "the worst"], rows)
