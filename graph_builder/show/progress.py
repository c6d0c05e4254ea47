"""Progress on a terminal, in one line that each step overwrites."""

import shutil
import sys
from collections.abc import Callable

from graph_builder.show.text import printable

_ERASE = "\r\x1b[K"
_WIDTH = 24


class StatusLine:
    """Calling it says what is going on, and calling it with "" clears the line. A pipe gets nothing."""

    def __init__(self) -> None:
        self._shown = ""

    def __call__(self, step: str) -> None:
        if step != self._shown and sys.stderr and sys.stderr.isatty():
            self._shown = step
            width = shutil.get_terminal_size().columns
            print(_ERASE + printable(step)[: width - 1], end="", file=sys.stderr, flush=True)


class Bar:
    """One bar for work that has several stages."""

    def __init__(self) -> None:
        self._show, self._reached = StatusLine(), 0.0

    def close(self) -> None:
        self._show("")

    def stage(self, label: str, end: float) -> Callable[[float], None]:
        """Begins a stage that takes the bar up to `end`. The result is called with the part of it that is done."""
        start, self._reached = self._reached, max(end, self._reached)
        length = self._reached - start

        def advance(done: float) -> None:
            share = start + done * length
            self._show(f"[{'#' * round(share * _WIDTH):.<{_WIDTH}}] {share:4.0%} {label}")

        advance(0)
        return advance
