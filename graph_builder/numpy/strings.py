"""`np.strings` and `np.char`, as far as ONNX's few operators on strings reach. Most need opset 20."""

import sys
from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import groupby

import numpy as np

from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.control import fori_loop, while_loop
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, dtype_of, sizes
from graph_builder.errors import DTypeError, SignatureError, UnsupportedError
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Count, Operand, op, xp
from graph_builder.numpy.sorting.sort import ranks

_END = np.iinfo(np.int64).max  # what NumPy passes for "up to the end"
_LENGTH_DIGITS = 10  # for more, the regular expressions outgrow RE2's memory
_MARK = "\U0010ffff"  # marks the end of a string: Unicode keeps it out of texts, for uses such as this
_BLANKS = " \t\n\v\f\r"


def _text(like: Var, item: Operand) -> Var:
    x = as_var(like, item)
    if dtype_of(x).kind != "O":
        raise DTypeError(f"it works on strings, and {x.name!r} is {x.dtype}. Use .astype(str).")
    return x


def _static_string(item: object, start: int = 0, end: int | None = None) -> str:
    """Checks that an argument is a Python string, since it becomes a node's attribute."""
    item = item.item() if isinstance(item, np.ndarray) and item.ndim == 0 else item
    if not isinstance(item, str) or not isinstance(start, int) or start or end not in (None, _END):
        raise UnsupportedError("on a Var, what is looked for must be one Python string, without a start or an end.")
    return item


@implements("strings.add")
def add(like: Var, x1: Operand, x2: Operand) -> Var:
    return op.StringConcat(_text(like, x1), _text(like, x2))


@implements("strings.multiply")
def multiply(like: Var, a: Operand, i: Operand) -> Var:
    a, i = (i, a) if isinstance(a, int) else (a, i)
    x, times = xp.broadcast_arrays(_text(like, a), as_var(like, i, np.int64))

    def once_more(done: Var, text: Var) -> Var:
        return select(times > done, text + x, text)

    found: Var = fori_loop(0, times.max(initial=0), once_more, xp.zeros_like(x))
    return found


def _compare(name: str, like: Var, x1: Operand, x2: Operand) -> Var:
    a, b = _text(like, x1), _text(like, x2)
    if name in ("equal", "not_equal"):
        return op.Equal(a, b) if name == "equal" else ~op.Equal(a, b)
    result: Var = getattr(xp, name)(*ranks(a, b))
    return result


def _with_case(action: str, like: Var, a: Operand) -> Var:
    """The operator takes a vector, and gives one empty string for an empty one, so an entry is added and dropped."""
    x = _text(like, a)
    changed = op.StringNormalizer(xp.append(x, ["."]), case_change_action=action, is_case_sensitive=1, locale="C.UTF-8")
    return changed.with_shape((x.size + 1,))[:-1].reshape(sizes(x))


def _escaped(text: str) -> str:
    return "".join(each if each.isascii() and each.isalnum() else f"\\x{{{ord(each):x}}}" for each in text)


@cache
def _characters(test: Callable[[str], bool]) -> str:
    """The ranges of the characters that pass, for a regular expression. Python's Unicode data decides."""
    runs = (list(run) for passes, run in groupby(map(chr, range(sys.maxunicode + 1)), test) if passes)
    return "".join(_escaped(run[0]) + (f"-{_escaped(run[-1])}" if len(run) > 1 else "") for run in runs)


def _consists_of(test: Callable[[str], bool], like: Var, a: Operand) -> Var:
    return op.RegexFullMatch(_text(like, a), pattern=f"[{_characters(test)}]+")


def _has_case(test: Callable[[str], bool], opposite: Callable[[str], bool], like: Var, a: Operand) -> Var:
    others = f"[^{_characters(opposite)}\\p{{Lt}}]*"
    return op.RegexFullMatch(_text(like, a), pattern=f"{others}[{_characters(test)}]{others}")


@implements("startswith")
def startswith(like: Var, a: Operand, prefix: str, start: int = 0, end: int | None = None) -> Var:
    return op.RegexFullMatch(_text(like, a), pattern=f"(?s){_escaped(_static_string(prefix, start, end))}.*")


@implements("endswith")
def endswith(like: Var, a: Operand, suffix: str, start: int = 0, end: int | None = None) -> Var:
    return op.RegexFullMatch(_text(like, a), pattern=f"(?s).*{_escaped(_static_string(suffix, start, end))}")


def _split(x: Var, separator: str, most: int = -1) -> tuple[Var, Var]:
    """The parts between the separators along a new last axis, padded with empty strings, and how many there are."""
    if not separator:
        raise UnsupportedError("on a Var, what is looked for cannot be the empty string.")
    parts, counts = op.StringSplit(x, delimiter=separator, maxsplit=most if most >= 0 else None)
    return xp.concatenate([parts, xp.zeros_like(x, shape=(*sizes(x), 2))], -1), counts


@implements("count")
def count(like: Var, a: Operand, sub: str, start: int = 0, end: int | None = None) -> Var:
    return xp.maximum(_split(_text(like, a), _static_string(sub, start, end))[1] - 1, 0)


@implements("strings.replace")
def replace(like: Var, a: Operand, old: str, new: str, count: int = -1) -> Var:
    x, filler = _text(like, a), _text(like, _static_string(new))
    parts, counts = _split(x, _static_string(old), count)

    def join_next(at: Var, text: Var) -> Var:
        return select(counts > at, reduce(xp.add, (text, filler, parts[..., at])), text)

    found: Var = fori_loop(1, counts.max(initial=0), join_next, parts[..., 0])
    return found


@implements("strings.partition")
def partition(like: Var, a: Operand, sep: str) -> tuple[Var, Var, Var]:
    parts, counts = _split(_text(like, a), _static_string(sep), 1)
    return parts[..., 0], select(counts > 1, _static_string(sep), ""), parts[..., 1]


@implements("str_len")
def str_len(like: Var, a: Operand) -> Var:
    """Each binary digit of the length has a regular expression. The run fails on a string that is too long."""
    x = _text(like, a)

    def has_digit(value: int) -> Var:
        pattern = f"(?s)(?:{_any_characters(2 * value)})*{_any_characters(value)}{_any_characters(value - 1, '0,')}"
        return op.RegexFullMatch(x, pattern=pattern).astype(np.int64) * value

    is_too_long = op.RegexFullMatch(x, pattern=f"(?s){_any_characters(2**_LENGTH_DIGITS)}.*").any()
    length = reduce(xp.add, (has_digit(2**digit) for digit in range(_LENGTH_DIGITS)))
    return failing_unless(~is_too_long, length, f"str_len needs strings shorter than {2**_LENGTH_DIGITS}")


def _any_characters(count: int, at_least: str = "") -> str:
    """RE2 repeats nothing more than 1000 times."""
    return "".join(f".{{{at_least}{min(count - done, 1000)}}}" for done in range(0, count, 1000))


@implements("find")
def find(like: Var, a: Operand, sub: str, start: int = 0, end: int | None = None) -> Var:
    parts, counts = _split(_text(like, a), _static_string(sub, start, end), 1)
    return select(counts > 1, str_len(like, select(counts > 1, parts[..., 0], "")), -1)


def _stripped(sides: str, like: Var, a: Operand, chars: str | None = None) -> Var:
    x, unwanted = _text(like, a), sorted(set(_whitespace() if chars is None else _static_string(chars)))
    for side in sides if unwanted else "":
        one = f"[{_escaped(''.join(unwanted))}]"
        pattern = f"(?s){one}.*" if side == "l" else f"(?s).*{one}"
        x = while_loop(partial(_any_match, pattern), partial(reduce, partial(_without_one, side), unwanted), x)
    return x


def _whitespace() -> str:
    return "".join(filter(str.isspace, map(chr, range(0x3001))))  # the last is the ideographic space


def _any_match(pattern: str, x: Var) -> Var:
    return op.RegexFullMatch(x, pattern=pattern).any()


def _without_one(side: str, x: Var, character: str) -> Var:
    if side == "l":
        return select(startswith(x, x, character), _split(x, character, 1)[0][..., 1], x)
    return select(endswith(x, x, character), _split(add(x, x, _MARK), character + _MARK, 1)[0][..., 0], x)


def _justified(name: str, like: Var, a: Operand, width: Count, fillchar: str = " ") -> Var:
    x, width = _text(like, a), as_var(like, width, np.int64)
    if len(_static_string(fillchar)) != 1:
        raise SignatureError(f"what fills is one character, not {fillchar!r:.60}.")
    gap = xp.maximum(width - str_len(like, x), 0)
    left = {"ljust": xp.zeros_like, "rjust": xp.positive, "center": lambda gap: (gap + width % 2) // 2}[name](gap)
    return multiply(like, fillchar, left) + x + multiply(like, fillchar, gap - left)


@implements("strings.zfill")
def zfill(like: Var, a: Operand, width: Count) -> Var:
    x = _text(like, a)
    sign = select(startswith(x, x, "-"), "-", select(startswith(x, x, "+"), "+", ""))
    digits = select(sign == "-", _without_one("l", x, "-"), _without_one("l", x, "+"))
    return sign + _justified("rjust", x, digits, as_var(x, width, np.int64) - (sign != ""), "0")


def _compare_trimmed(name: str, like: Var, x1: Operand, x2: Operand) -> Var:
    """The comparisons of `np.char` ignore trailing ASCII whitespace."""
    trimmed = (
        each.rstrip(_BLANKS) if isinstance(each, str) else _stripped("r", like, each, _BLANKS) for each in (x1, x2)
    )
    return _compare(name, like, *trimmed)


for _name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
    implements(f"strings.{_name}")(partial(_compare, _name))
    implements(f"char.{_name}")(partial(_compare_trimmed, _name))
for _name, _sides in (("strip", "lr"), ("lstrip", "l"), ("rstrip", "r")):
    implements(f"strings.{_name}", f"_{_name}_whitespace", f"_{_name}_chars")(partial(_stripped, _sides))
for _name in ("ljust", "rjust", "center"):
    implements(f"strings.{_name}")(partial(_justified, _name))
for _name in ("upper", "lower"):
    implements(f"strings.{_name}")(partial(_with_case, _name.upper()))
for _name in ("isalpha", "isalnum", "isdigit", "isdecimal", "isnumeric", "isspace"):
    implements(_name)(partial(_consists_of, getattr(str, _name)))
implements("islower")(partial(_has_case, str.islower, str.isupper))
implements("isupper")(partial(_has_case, str.isupper, str.islower))
