"""Errors for what NumPy can do and a model cannot.

Code that catches one goes on along a path that it would not take with NumPy. So they are noted, and a trace that
ends after one fails with it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

from graph_builder.errors import GraphBuilderError, UnsupportedError

_noted: ContextVar[list[GraphBuilderError] | None] = ContextVar("refusals", default=None)


def note(error: GraphBuilderError) -> GraphBuilderError:
    if (noted := _noted.get()) is not None:
        noted.append(error)
    return error


def refuse(message: str) -> NoReturn:
    raise note(UnsupportedError(message))


@contextmanager
def reraise_if_caught() -> Iterator[None]:
    """Raises the first refusal of the block at its end, if the code in it caught that."""
    noted = _noted.get()
    token = _noted.set(noted := [] if noted is None else noted)
    before = len(noted)
    try:
        yield
    finally:
        _noted.reset(token)
    if noted[before:]:
        raise noted[before]
