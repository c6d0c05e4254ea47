"""What a command writes: results to standard output, and the rest to standard error."""

import io
import os
import shutil
import sys

from graph_builder.show.text import printable

_ERASE = "\r\x1b[K"


class Console:
    def __init__(self) -> None:
        self._shown = ""
        if isinstance(sys.stdout, io.TextIOWrapper):  # a model's names may not fit its encoding
            sys.stdout.reconfigure(errors="backslashreplace")

    def progress(self, step: str) -> None:
        """Says on a terminal what is going on, in one line that the next step takes over. A pipe gets nothing."""
        if step != self._shown and sys.stderr.isatty():
            self._shown = step
            width = shutil.get_terminal_size().columns
            print(_ERASE + printable(step)[: width - 1], end="", file=sys.stderr, flush=True)

    def result(self, text: str) -> None:
        self.progress("")
        try:
            print(text, flush=True)
        except BrokenPipeError:  # under `| head`, the command goes on to its own exit status
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def complain(self, kind: str, message: object) -> None:
        self.progress("")
        print(f"graph-builder: {kind}:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)
