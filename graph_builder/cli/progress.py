"""One line on a terminal that says what is going on. In a pipe it writes nothing."""

from __future__ import annotations

from typing import TextIO

_ERASE = "\r\x1b[K"


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._is_terminal = stream, stream.isatty()
        self._shown = ""

    def __call__(self, step: str) -> None:
        if self._is_terminal and step != self._shown:
            self._shown = step
            print(_ERASE + step[:70], end="", file=self._stream, flush=True)

    def say(self, message: str) -> None:
        self("")
        print(message, file=self._stream)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *error: object) -> None:
        self("")
