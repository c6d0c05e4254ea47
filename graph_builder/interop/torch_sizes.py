"""The symbolic sizes of `torch.export`, read from their text. Asking one for a number would give its example value."""

import ast
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from graph_builder.dims.algebra import Dim, Size, maximum, minimum
from graph_builder.dims.conditions import Truth, negated
from graph_builder.errors import UnsupportedError
from graph_builder.interop.registry import register


class _Ratio(NamedTuple):
    """The result of a true division, until something rounds it."""

    top: Size
    bottom: Size


_Number: TypeAlias = int | float | Dim | _Ratio


def _ratio(number: _Number) -> _Ratio:
    if isinstance(number, float):
        return _Ratio(*Fraction(str(number)).as_integer_ratio())
    return number if isinstance(number, _Ratio) else _Ratio(number, 1)


def _sum(a: _Number, b: _Number, sign: int = 1) -> _Number:
    x, y = _ratio(a), _ratio(b)
    return _reduced(x.top * y.bottom + sign * y.top * x.bottom, x.bottom * y.bottom)


def _product(a: _Number, b: _Number) -> _Number:
    x, y = _ratio(a), _ratio(b)
    return _reduced(x.top * y.top, x.bottom * y.bottom)


def _quotient(a: _Number, b: _Number) -> _Number:
    return _product(a, _Ratio(*reversed(_ratio(b))))


def _reduced(top: Size, bottom: Size) -> _Number:
    return top if type(bottom) is int and bottom == 1 else _Ratio(top, bottom)


def _floor(number: _Number) -> Size:
    return _ratio(number).top // _ratio(number).bottom


def _ceiling(number: _Number) -> Size:
    top, bottom = _ratio(number)
    return (top + bottom - 1) // bottom if isinstance(bottom, int) and bottom > 0 else -(-top // bottom)


def _power(base: Size, exponent: int) -> Size:
    if not isinstance(exponent, int) or not 0 <= exponent <= 16:
        raise ValueError("not a polynomial")
    return math.prod([base] * exponent)


def _comparison(relation: Callable[[Size, Size], Truth]) -> Callable[[_Number, _Number], Truth]:
    def compare(a: _Number, b: _Number) -> Truth:
        if isinstance(a, (float, _Ratio)) or isinstance(b, (float, _Ratio)):
            raise ValueError("a comparison of floats, which depends on their rounding")
        return relation(a, b)

    return compare


_BY_SYNTAX: dict[type, Callable[..., Any]] = {
    ast.Add: _sum,
    ast.Sub: lambda a, b: _sum(a, b, -1),
    ast.Mult: _product,
    ast.Div: _quotient,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: lambda a: _product(a, -1),
    ast.Invert: negated,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Not: negated,
    ast.Eq: _comparison(operator.eq),
    ast.NotEq: _comparison(operator.ne),
    ast.Lt: _comparison(operator.lt),
    ast.LtE: _comparison(operator.le),
    ast.Gt: _comparison(operator.gt),
    ast.GtE: _comparison(operator.ge),
}
_BY_NAME: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), _quotient),
    **dict.fromkeys(("floor", "FloorToInt"), _floor),
    **dict.fromkeys(("ceil", "ceiling", "CeilToInt"), _ceiling),
    **dict.fromkeys(("ToFloat", "Identity"), lambda number: number),
    "TruncToInt": lambda number: maximum(_floor(number), 0) + minimum(_ceiling(number), 0),
    "CeilDiv": lambda a, b: _ceiling(_quotient(a, b)),
    "ModularIndexing": lambda a, b, c: a // b % c,
    "PowByNatural": _power,
    **dict.fromkeys(("Max", "max"), maximum),
    **dict.fromkeys(("Min", "min"), minimum),
    **dict.fromkeys(("Abs", "abs"), abs),
    "Eq": _comparison(operator.eq),
    "Ne": _comparison(operator.ne),
    "Not": negated,
    "And": lambda *parts: reduce(operator.and_, parts),
    "Or": lambda *parts: reduce(operator.or_, parts),
}


def read_size(symbolic: object) -> Size:
    """One that is no polynomial becomes a single symbol."""
    found = _parse(str(symbolic))
    return _floor(found) if isinstance(found, (int, Dim, _Ratio)) else Dim(str(symbolic))


def read_condition(symbolic: object) -> Truth:
    found: Truth | None = _parse(text := str(symbolic))
    if found is None:
        raise UnsupportedError(f"torch's condition {text:.80} is not a comparison of sizes that a model can compute.")
    return found


def _parse(text: str) -> Any:
    try:
        return _read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, AttributeError, ZeroDivisionError, KeyError):
        return None


def _read(tree: ast.expr) -> Any:
    match tree:
        case ast.Constant(value=int(number) | float(number)):
            return number
        case ast.Name(id=name):
            return Dim(name)
        case ast.UnaryOp(op=op, operand=operand):
            return _BY_SYNTAX[type(op)](_read(operand))
        case ast.BinOp(left=left, op=op, right=right) | ast.Compare(left=left, ops=[op], comparators=[right]):
            return _BY_SYNTAX[type(op)](_read(left), _read(right))
        case ast.BoolOp(op=op, values=parts):
            return reduce(_BY_SYNTAX[type(op)], map(_read, parts))
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=args, keywords=[]):
            return _BY_NAME[name](*map(_read, args))
    raise ValueError("not a size")


register("SymInt", read_size, "torch")
register("SymBool", read_condition, "torch")
