"""Noticing that Python has turned a condition into a plain bool, on its way to a call that would have taken it.

`not`, `and`, `or`, `in` and the comparison of tuples all ask `bool()`, where sizes that may be equal count as unequal.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple

from graph_builder.errors import is_ours, warn


class _Guess(NamedTuple):
    condition: str
    frame: int  # its id, since the frame itself would keep the user's arrays alive
    code: object
    line: int
    instruction: int


class _Latest(threading.local):
    guess: _Guess | None = None


_latest = _Latest()


def note_guess(condition: object, asking: FrameType) -> None:
    """Remembers that the code in a frame took the truth of a condition, unless that code is ours."""
    while asking.f_back and asking.f_globals.get("__name__", "").startswith("numpy."):
        asking = asking.f_back
    if not is_ours(asking):
        _latest.guess = _Guess(str(condition), id(asking), asking.f_code, asking.f_lineno, asking.f_lasti)


def check_truth(given: object, what: str) -> None:
    """Warns if the truth that the user's call hands to `what` is not what it seems to say."""
    if type(given) is int and given == -2:
        warn(f"{what} got -2, which is true, and is what Python makes of ~True. Compare the other way round.")
    guess, frame = _latest.guess, sys._getframe(1)
    if guess is None:
        return
    while frame.f_back and is_ours(frame):
        frame = frame.f_back
    # The arguments of a call stand on its first line or below, and run before it.
    is_here = guess.frame == id(frame) and guess.code is frame.f_code
    if is_here and guess.line >= frame.f_lineno and guess.instruction < frame.f_lasti:
        _warn_of(guess, what)


@contextmanager
def watching_for_guesses(what: str) -> Iterator[None]:
    """Around a user's function that does nothing but give a truth."""
    _latest.guess = None
    yield
    if _latest.guess is not None:
        _warn_of(_latest.guess, what)


def _warn_of(guess: _Guess, what: str) -> None:
    _latest.guess = None
    warn(
        f"Python decided {guess.condition} before {what} saw it, and took the sizes to be unequal. "
        "`not`, `and`, `or`, `in` and == of whole shapes do that. Compare single sizes, and join them with &, | and ~."
    )
