"""Marks on the nodes that a composite operator was written out as, where their derivative is not the operator's.

The mark ends a node's name, which every IR version and file format keeps, and which passes preserve. `emit/recognition`
writes and reads what may follow it.
"""

import re

MARK = "@composite:"
_MARKED = re.compile(rf"{MARK}(\w+?)(?:(\[.*\])|_\d+|\b)")


def parse_mark(name: str) -> tuple[str, str]:
    """The operator that a node's name has the mark of, and the record behind it. Either may be empty."""
    found = _MARKED.search(name) if MARK in name else None
    return (found[1], found[2] or "") if found else ("", "")


def with_mark(name: str, op_type: str, record: str = "") -> str:
    return f"{name.partition(MARK)[0]}{MARK}{op_type}{record}"
