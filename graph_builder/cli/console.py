"""What a command writes: results to standard output, and the rest to standard error."""

import io
import os
import sys

from graph_builder.show.progress import StatusLine
from graph_builder.show.text import printable


class Console:
    def __init__(self) -> None:
        self.progress = StatusLine()
        if isinstance(sys.stdout, io.TextIOWrapper):  # a model's names may not fit its encoding
            sys.stdout.reconfigure(errors="backslashreplace")

    def result(self, text: str) -> None:
        self.progress("")
        try:
            print(text, flush=True)
        except BrokenPipeError:  # under `| head`, the command goes on to its own exit status
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def complain(self, kind: str, message: object) -> None:
        self.progress("")
        print(f"graph-builder: {kind}:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)
