r"""Translates a pattern for Python's `findall` into one for the runtime's RE2, or refuses it.

The runtime takes the longest match at each place, and Python the first that its backtracking finds. The two are the
same if every repeat is greedy, and the next character always decides which way the match goes. RE2's `\b` knows only
ASCII, so a boundary is accepted where it can be left out, or where the tokens are whole words.
"""

import re
import sys
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple, NoReturn

import numpy as np

from graph_builder.errors import UnsupportedError
from graph_builder.frontends.sklearn.text.characters import COUNT, as_class, matched_by, named
from graph_builder.types import Array

_NAMES = ("re._parser", "re._compiler") if sys.version_info >= (3, 11) else ("sre_parse", "sre_compile")
_parser, _compiler = map(import_module, _NAMES)
_NOTHING = np.zeros(COUNT, bool)
_MOST_REPEATS = 1000  # RE2's limit


class Translated(NamedTuple):
    tokens: str
    filter: str | None = None  # only the tokens that it matches in full count


class _Repeat(NamedTuple):
    """Between `least` and `most` times one of the options. A group is a repeat too."""

    options: list["_Sequence"]
    least: int = 1
    most: int | None = 1


_Sequence = list[Any]  # of masks and repeats


@lru_cache(maxsize=64)
def translate(pattern: str | re.Pattern[str]) -> Translated:
    compiled = re.compile(pattern)

    def refuse(reason: str) -> NoReturn:
        raise UnsupportedError(f"the runtime cannot match the pattern {compiled.pattern!r} as Python does: {reason}.")

    parsed = _parser.parse(compiled.pattern, compiled.flags)
    items, starts, ends = _without_boundaries(list(parsed))
    if compiled.groups:
        if len(items) != 1 or items[0][0] is not _parser.SUBPATTERN or items[0][1][0] is None:
            refuse("its group is only a part of the match")
        items, inner_starts, inner_ends = _without_boundaries(list(items[0][1][3]))
        starts, ends = starts or inner_starts, ends or inner_ends
    try:
        body = _simplified(items, parsed.state)
    except NotImplementedError as error:
        refuse(str(error))
    if _may_be_empty(body):
        refuse("it matches the empty string")
    word = named(r"(?a)\w" if compiled.flags & re.ASCII else r"\w")
    ends_word = _ends_with_run(body, word)
    is_redundant = (ends_word or not (starts or ends)) and (not starts or _starts_with_run(body, word))
    if is_redundant and _is_deterministic(body, _NOTHING):
        return Translated(_written(body))
    if starts and ends and not (_characters(body) & ~word).any():
        return Translated(f"{as_class(word)}+", _written(body))
    refuse("it has alternatives that start alike" if is_redundant else r"\b may stand only around a whole word")


def _without_boundaries(items: list[Any]) -> tuple[list[Any], bool, bool]:
    boundary = [(_parser.AT, _parser.AT_BOUNDARY)]
    starts, ends = items[:1] == boundary, items[1:][-1:] == boundary
    return items[starts : len(items) - ends], starts, ends


def _simplified(items: Any, state: Any) -> _Sequence:
    sequence: _Sequence = []
    for kind, argument in items:
        if kind in (_parser.LITERAL, _parser.NOT_LITERAL, _parser.IN, _parser.ANY):
            run = _parser.MAX_REPEAT, (1, _parser.MAXREPEAT, _parser.SubPattern(state, [(kind, argument)]))
            sequence.append(matched_by(_compiler.compile(_parser.SubPattern(state, [run]))))
        elif kind is _parser.SUBPATTERN and not any(argument[1:3]):
            sequence += _simplified(argument[3], state)
        elif kind is _parser.BRANCH:
            sequence.append(_Repeat([_simplified(each, state) for each in argument[1]]))
        elif kind is _parser.MAX_REPEAT:
            least, most = argument[0], None if argument[1] is _parser.MAXREPEAT else argument[1]
            if (most or least) > _MOST_REPEATS:
                raise NotImplementedError(f"it repeats something more than {_MOST_REPEATS} times")
            sequence.append(_Repeat([_simplified(argument[2], state)], least, most))
        else:
            raise NotImplementedError("it has an anchor, a look-around, a reference, a local flag or a lazy repeat")
    return sequence


def _may_be_empty(sequence: _Sequence) -> bool:
    return all(isinstance(x, _Repeat) and (not x.least or any(map(_may_be_empty, x.options))) for x in sequence)


def _first(sequence: _Sequence, following: Array) -> Array:
    """The characters that can come next at its start."""
    for item in reversed(sequence):
        if isinstance(item, _Repeat):
            own = np.logical_or.reduce([_first(each, following) for each in item.options])
            following = own if item.least else own | following
        else:
            following = item
    return following


def _characters(sequence: _Sequence) -> Array:
    parts = ([_characters(each) for each in x.options] if isinstance(x, _Repeat) else [x] for x in sequence)
    return np.logical_or.reduce([_NOTHING, *(mask for part in parts for mask in part)])  # type: ignore[no-any-return]


def _is_deterministic(sequence: _Sequence, following: Array) -> bool:
    for item in reversed(sequence):
        if isinstance(item, _Repeat):
            firsts = [_first(each, _NOTHING) for each in item.options]
            choices = firsts if item.least == item.most else [*firsts, following]
            if any(map(_may_be_empty, item.options)) or (np.sum(choices, 0, np.int16) > 1).any():
                return False
            after = following if item.most == 1 else np.logical_or.reduce([*firsts, following])
            if not all(_is_deterministic(each, after) for each in item.options):
                return False
        following = _first([item], following)
    return True


def _is_run(item: Any, word: Array) -> bool:
    """Whether it is a repeat of word characters without a limit."""
    return (
        isinstance(item, _Repeat)
        and item.most is None
        and [*map(len, item.options)] == [1]
        and _is(item.options[0][0], word)
    )


def _is(item: Any, mask: Array) -> bool:
    return isinstance(item, np.ndarray) and np.array_equal(item, mask)


def _starts_with_run(sequence: _Sequence, word: Array) -> bool:
    """Then a match that starts inside a word could have started with that word."""
    if _is_run(sequence[0], word):
        return bool(sequence[0].least)
    rest = sequence[1:]
    return _is(sequence[0], word) and bool(rest) and (_is_run(rest[0], word) or _starts_with_run(rest, word))


def _ends_with_run(sequence: _Sequence, word: Array) -> bool:
    """Then the longest match ends where a word does."""
    if not sequence or not isinstance(last := sequence[-1], _Repeat):
        return False
    if _is_run(last, word):
        return bool(last.least) or (len(sequence) > 1 and _is(sequence[-2], word))
    return all(_ends_with_run(each, word) for each in last.options) and (
        bool(last.least) or _ends_with_run(sequence[:-1], word)
    )


def _written(sequence: _Sequence) -> str:
    return "".join(
        f"(?:{'|'.join(map(_written, x.options))}){{{x.least},{'' if x.most is None else x.most}}}"
        if isinstance(x, _Repeat)
        else as_class(x)
        for x in sequence
    )
