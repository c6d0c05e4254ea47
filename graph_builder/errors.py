"""The exceptions. Each is a `GraphBuilderError`, and also the built-in that a Python user would catch."""

import difflib
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from functools import wraps
from types import FrameType, FunctionType
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


class GraphBuilderError(Exception):
    """The base of every error that this library raises on purpose."""


class ShapeError(GraphBuilderError, ValueError):
    """Sizes or ranks that cannot fit together."""


class UndecidedError(ShapeError):
    """A comparison of sizes whose truth is asked for, and depends on the run."""

    condition: str


class OutOfRangeError(ShapeError, IndexError):
    """An axis or an index that the tensor does not have."""


class DTypeError(GraphBuilderError, TypeError):
    """Element types that are mixed, or that the operator does not take."""


class UnknownDTypeError(DTypeError, ValueError):
    """Something that names no element type."""


class SignatureError(GraphBuilderError, TypeError, ValueError):
    """A call with the wrong inputs, attributes or outputs."""


class UnsupportedError(GraphBuilderError, TypeError):
    """Something that Python or NumPy can do, and a graph cannot."""


class UnknownOperatorError(GraphBuilderError, AttributeError, ValueError):
    """An operator that no opset has."""


class OpsetError(GraphBuilderError, ValueError):
    """Something that the target opset cannot express."""


class GraphError(GraphBuilderError, ValueError):
    """A name, value or edit that does not fit the graph."""


class OrderError(GraphBuilderError, RuntimeError):
    """A value that is defined later than its use, never, twice, or by a cycle."""


class ModelFileError(GraphBuilderError, ValueError):
    """A model or data file that cannot be read or written."""


class LimitError(GraphBuilderError, ValueError):
    """A model past one of the stated limits."""


class RunError(GraphBuilderError, ValueError):
    """A model that cannot be run on the given feeds."""


class RewriteError(GraphBuilderError, ValueError):
    """A rule that is malformed, or rules that undo each other."""


class VerificationError(GraphBuilderError, ValueError):
    """Two models that differ, or that could not be compared. `differences` has the largest one for each output."""

    def __init__(self, message: str, differences: dict[str, float] | None = None) -> None:
        super().__init__(message)
        self.differences = differences or {}


def is_ours(frame: FrameType) -> bool:
    """Whether a frame runs this package's code, or the plumbing of one of its `with` blocks."""
    return frame.f_globals.get("__name__", "").partition(".")[0] in (__package__, "contextlib")


def warn(message: str) -> None:
    """A warning that points at the user's line, however deep in this package it arose."""
    frame, level = sys._getframe(), 1
    while frame.f_back and is_ours(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def drop_our_frames(error: BaseException) -> None:
    """Leaves only the user's frames in a traceback, unless the environment sets GRAPH_BUILDER_TRACEBACK=full.

    A bare `raise` should follow, which adds no frame. Python 3.10 then keeps the one frame that it stands in.
    """
    if os.environ.get("GRAPH_BUILDER_TRACEBACK") == "full" or (first := error.__traceback__) is None:
        return
    last, entry = first, first.tb_next
    while entry is not None:
        if not is_ours(entry.tb_frame):
            last.tb_next = last = entry
        entry = entry.tb_next
    last.tb_next = None
    error.__traceback__ = first.tb_next if is_ours(first.tb_frame) else first


def at_users_line(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """For a public function: the traceback of an error that we raise on purpose ends at the line that called it."""

    @wraps(function)
    def public(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return function(*args, **kwargs)
        except GraphBuilderError as error:
            drop_our_frames(error)
            raise

    return public


def methods_at_users_line(*but: str) -> Callable[[type[_R]], type[_R]]:
    """`at_users_line` for a class's public and special methods. `but` names hot paths, which skip the wrapper."""

    def decorate(cls: type[_R]) -> type[_R]:
        for name, member in list(vars(cls).items()):
            if isinstance(member, FunctionType) and name not in but and (name[0] != "_" or name.endswith("__")):
                setattr(cls, name, at_users_line(member))
        return cls

    return decorate


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word closest to `word`, or nothing if none is close."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def some_of(names: Iterable[str], most: int = 6) -> str:
    """A few of the names, quoted, for a message."""
    listed = [repr(name) for name in names]
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
