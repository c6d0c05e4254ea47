"""`np.strings` and `np.char`, as far as ONNX's few operators on strings reach. Most need opset 20."""

import sys
from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import groupby
from typing import Any

import numpy as np

from graph_builder.dsl.control import fori_loop
from graph_builder.dsl.registry import implements
from graph_builder.dsl.var import Var, dtype_of, sizes
from graph_builder.errors import DTypeError, UnsupportedError
from graph_builder.numpy.promotion import lift, select
from graph_builder.numpy.sorting import ranks
from graph_builder.numpy.spelling import op, xp

_END = np.iinfo(np.int64).max  # what NumPy passes for "up to the end"


def _text(first: Var, item: Any) -> Var:
    x = lift(first, item)
    if dtype_of(x).kind != "O":
        raise DTypeError(f"it works on strings, and {x.name!r} is {x.dtype}. Use .astype(str).")
    return x


def _fixed(item: Any, start: Any = 0, end: Any = None) -> str:
    """An argument that becomes an attribute."""
    item = item.item() if isinstance(item, np.ndarray) and item.ndim == 0 else item
    if not isinstance(item, str) or not isinstance(start, int) or start or end not in (None, _END):
        raise UnsupportedError("on a Var, what is looked for must be one Python string, without a start or an end.")
    return item


@implements("strings.add")
def add(first: Var, x1: Any, x2: Any) -> Var:
    return op.StringConcat(_text(first, x1), _text(first, x2))


@implements("strings.multiply")
def multiply(first: Var, a: Any, i: Any) -> Var:
    a, i = (i, a) if isinstance(a, int) else (a, i)
    x, times = xp.broadcast_arrays(_text(first, a), lift(first, i, np.int64))

    def once_more(done: Var, text: Var) -> Var:
        return select(times > done, text + x, text)

    found: Var = fori_loop(0, times.max(initial=0), once_more, xp.zeros_like(x))
    return found


def _compare(name: str, first: Var, x1: Any, x2: Any) -> Var:
    a, b = _text(first, x1), _text(first, x2)
    if name in ("equal", "not_equal"):
        return op.Equal(a, b) if name == "equal" else ~op.Equal(a, b)
    result: Var = getattr(xp, name)(*ranks(a, b))
    return result


def _with_case(action: str, first: Var, a: Any) -> Var:
    """The operator takes a vector, and gives one empty string for an empty one, so an entry is added and dropped."""
    x = _text(first, a)
    changed = op.StringNormalizer(xp.append(x, ["."]), case_change_action=action, is_case_sensitive=1, locale="C.UTF-8")
    return changed.with_shape((x.size + 1,))[:-1].reshape(sizes(x))


def _escaped(text: str) -> str:
    return "".join(each if each.isascii() and each.isalnum() else f"\\x{{{ord(each):x}}}" for each in text)


@cache
def _characters(test: Callable[[str], bool]) -> str:
    """The ranges of the characters that pass, for a regular expression. Python's own tables decide."""
    runs = (list(run) for passes, run in groupby(map(chr, range(sys.maxunicode + 1)), test) if passes)
    return "".join(_escaped(run[0]) + (f"-{_escaped(run[-1])}" if len(run) > 1 else "") for run in runs)


def _consists_of(test: Callable[[str], bool], first: Var, a: Any) -> Var:
    return op.RegexFullMatch(_text(first, a), pattern=f"[{_characters(test)}]+")


def _has_case(test: Callable[[str], bool], opposite: Callable[[str], bool], first: Var, a: Any) -> Var:
    others = f"[^{_characters(opposite)}\\p{{Lt}}]*"
    return op.RegexFullMatch(_text(first, a), pattern=f"{others}[{_characters(test)}]{others}")


@implements("startswith")
def startswith(first: Var, a: Any, prefix: Any, start: Any = 0, end: Any = None) -> Var:
    return op.RegexFullMatch(_text(first, a), pattern=f"(?s){_escaped(_fixed(prefix, start, end))}.*")


@implements("endswith")
def endswith(first: Var, a: Any, suffix: Any, start: Any = 0, end: Any = None) -> Var:
    return op.RegexFullMatch(_text(first, a), pattern=f"(?s).*{_escaped(_fixed(suffix, start, end))}")


def _pieces(x: Var, separator: str, most: int = -1) -> tuple[Var, Var]:
    """The parts between the separators along a new last axis, padded with empty strings, and how many there are."""
    if not separator:
        raise UnsupportedError("on a Var, what is looked for cannot be the empty string.")
    pieces, counts = op.StringSplit(x, delimiter=separator, maxsplit=most if most >= 0 else None)
    return xp.concatenate([pieces, xp.zeros_like(x, shape=(*sizes(x), 2))], -1), counts


@implements("count")
def count(first: Var, a: Any, sub: Any, start: Any = 0, end: Any = None) -> Var:
    return xp.maximum(_pieces(_text(first, a), _fixed(sub, start, end))[1] - 1, 0)


@implements("strings.replace")
def replace(first: Var, a: Any, old: Any, new: Any, count: int = -1) -> Var:
    x, new = _text(first, a), _text(first, _fixed(new))
    pieces, counts = _pieces(x, _fixed(old), count)

    def join_next(at: Var, text: Var) -> Var:
        return select(counts > at, reduce(xp.add, (text, new, pieces[..., at])), text)

    found: Var = fori_loop(1, counts.max(initial=0), join_next, pieces[..., 0])
    return found


@implements("strings.partition")
def partition(first: Var, a: Any, sep: Any) -> tuple[Var, Var, Var]:
    pieces, counts = _pieces(_text(first, a), _fixed(sep), 1)
    return pieces[..., 0], select(counts > 1, _fixed(sep), ""), pieces[..., 1]


for _name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
    implements(f"strings.{_name}")(partial(_compare, _name))
for _name in ("upper", "lower"):
    implements(f"strings.{_name}")(partial(_with_case, _name.upper()))
for _name in ("isalpha", "isalnum", "isdigit", "isdecimal", "isnumeric", "isspace"):
    implements(_name)(partial(_consists_of, getattr(str, _name)))
implements("islower")(partial(_has_case, str.islower, str.isupper))
implements("isupper")(partial(_has_case, str.isupper, str.islower))
