"""Who wrote a node, and on which line. Export uses it to decide what it may rewrite, and to place its errors."""

import linecache
import os
import sys
from enum import Enum, auto
from types import CodeType
from typing import NamedTuple

import numpy as np

LIBRARIES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(np.__file__) + os.sep)
_NEAREST_CALLER = 5  # no public call adds a node in fewer frames, and each frame that is looked at takes time


class Author(Enum):
    VERBATIM = auto()  # the user chose this very node: it was loaded, or called by name
    VARS = auto()  # the user said what to compute
    PASS = auto()  # a pass wrote it in the place of verbatim nodes


class Line(NamedTuple):
    path: str
    number: int
    function: str


class Origin(NamedTuple):
    author: Author
    code: CodeType | None = None
    offset: int = 0  # in the bytecode; a line number costs a search through the function, so it is found on demand
    converted_from: int = 0  # the opset that the node was written for, if it has another now
    recorded: Line | None = None  # stands for `code` where another program recorded the line

    @property
    def line(self) -> Line | None:
        if self.code is None:
            return self.recorded
        number = next((line for start, end, line in self.code.co_lines() if start <= self.offset < end), 0)
        return Line(self.code.co_filename, number or 0, self.code.co_name)

    @property
    def place(self) -> str:
        """A line for the end of a message that quotes the user's code, or nothing for a node that was loaded."""
        if (line := self.line) is None:
            return ""
        source = linecache.getline(line.path, line.number).strip()
        return f"\n  at {line.path}:{line.number}, in {line.function}{source and ': '}{source}"

    def derived(self) -> "Origin":
        """The origin of the nodes that replace this one."""
        if self is FROM_FILE:
            return _FOR_FILE
        return self._replace(author=Author.PASS) if self.author is Author.VERBATIM else self


FROM_FILE, _FOR_FILE = Origin(Author.VERBATIM), Origin(Author.PASS)


def users_origin(author: Author, seen: dict[int, Origin]) -> Origin:
    """The origin of a node that is being added now. Its line is the innermost outside this package and NumPy.

    `seen` has earlier origins by their offset, so that the nodes of a loop share one.
    """
    frame = sys._getframe(_NEAREST_CALLER)
    while True:
        known = seen.get(frame.f_lasti)
        if known and known[1] is frame.f_code and known[0] is author:
            return known
        if not frame.f_code.co_filename.startswith(LIBRARIES) or not frame.f_back:
            known = seen[frame.f_lasti] = Origin(author, frame.f_code, frame.f_lasti)
            return known
        frame = frame.f_back
