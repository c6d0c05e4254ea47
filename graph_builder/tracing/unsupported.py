"""Errors for what NumPy can do and a model cannot.

Code that catches one goes on along a path that it would not take with NumPy. So they are recorded, and a trace that
ends after one fails with it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn, TypeVar

from graph_builder.errors import GraphBuilderError, UnsupportedError

_E = TypeVar("_E", bound=BaseException)
_recorded: ContextVar[list[BaseException] | None] = ContextVar("refusals", default=None)


def record(error: _E) -> _E:
    if (recorded := _recorded.get()) is not None:
        recorded.append(error)
    return error


def refuse(message: str) -> NoReturn:
    raise record(UnsupportedError(message))


class Conflict:
    """What two paths give where their values cannot be merged. It is an error only if the code reads it."""

    def __init__(self, message: str) -> None:
        self.message = message

    def fail(self) -> NoReturn:
        refuse(self.message)

    def chosen(self) -> object:
        """Its value on the path that is being traced."""
        self.fail()


@contextmanager
def forgotten_on_error() -> Iterator[None]:
    """For an attempt that is undone if it fails."""
    before = len(_recorded.get() or ())
    try:
        yield
    except Exception:
        del (_recorded.get() or [])[before:]
        raise


@contextmanager
def reraise_if_caught() -> Iterator[None]:
    """Raises the first refusal of the block at its end, if the code in it caught that."""
    recorded = _recorded.get()
    token = _recorded.set(recorded := [] if recorded is None else recorded)
    before = len(recorded)
    try:
        yield
    except Exception as error:  # a library may wrap it in an error of its own
        if isinstance(error, GraphBuilderError) or not recorded[before:]:
            raise
    finally:
        _recorded.reset(token)
    if recorded[before:]:
        raise recorded[before]
