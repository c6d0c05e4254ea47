"""Breaks a long line of Python at its brackets and commas."""

import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise

WIDTH = 120
_INDENT = "    "
_TOKENS = re.compile(r""""[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'|[][(){},]""")
_NUMBERS = re.compile(r"[-+\w., ]*")


def laid_out(line: str, indent: str) -> Iterator[str]:
    """The line as it is if it fits, or else with the contents of its longest bracket on lines of their own."""
    marks = _longest_bracket(line) if len(indent) + len(line) > WIDTH else []
    if not marks:
        yield indent + line
        return
    inner, contents = indent + _INDENT, line[marks[0] + 1 : marks[-1]]
    yield indent + line[: marks[0] + 1]
    if len(inner) + len(contents) <= WIDTH:
        yield inner + contents
    elif line[marks[0]] == "[" and _NUMBERS.fullmatch(contents):
        rows = textwrap.wrap(contents, max(WIDTH - len(inner), 40), break_long_words=False, break_on_hyphens=False)
        yield from (inner + row for row in rows)
    else:
        items = [line[start + 1 : end].strip() for start, end in pairwise(marks)]
        for item in filter(None, items):
            yield from laid_out(item + "," * (len(items) > 1), inner)  # one more comma would make a lone key a tuple
    yield indent + line[marks[-1] :]


def _longest_bracket(line: str) -> list[int]:
    """The positions of the outermost bracket that holds most: where it opens, its own commas, and where it closes."""
    longest, marks, depth = [0, 1], [], 0
    for token in _TOKENS.finditer(line):
        text = token[0]
        depth += text in "([{"
        if depth == 1 and len(text) == 1:
            marks.append(token.start())
        if text in ")]}":
            depth -= 1
            if not depth:
                longest, marks = max(longest, marks, key=lambda each: each[-1] - each[0]), []
    return longest if longest != [0, 1] else []
