"""Sizes such as "past + seq", and conditions on them, to and from text. The text is parsed, never evaluated."""

import ast
import keyword
import operator
from collections.abc import Callable, Container

from graph_builder.dims.algebra import Atom, Dim, Size, maximum, minimum, terms_of
from graph_builder.dims.broadcasting import broadcast
from graph_builder.dims.conditions import OPERATIONS, Condition, Truth

_LONGEST = 160  # in characters; an expanded product of sums grows exponentially with its text
_OPERATORS: dict[type, Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Size]] = {"min": minimum, "max": maximum, "broadcast": broadcast}
_RELATIONS: dict[type, str] = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


def parse_size(text: str, symbols: Container[str]) -> Dim:
    """Parses `text` as an expression over `symbols`, or else returns one symbol named `text`."""
    if text.isidentifier() or len(text) > _LONGEST or not set(text).isdisjoint("#\\'\""):
        return Dim(text)
    try:
        size = read_size(ast.parse(text.strip(), mode="eval").body, symbols)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return Dim(text)
    return size if isinstance(size, Dim) else Dim(text)


def read_size(tree: ast.expr, symbols: Container[str] | None = None) -> Size:
    """Raises `ValueError` for what is not a size over `symbols`, or by default over any."""
    match tree:
        case ast.Constant(value=int(number)):
            return int(number)
        case ast.Name(id=name) | ast.Constant(value=str(name)) if symbols is None or name in symbols:
            return Dim(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -read_size(operand, symbols)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            size = _OPERATORS[type(op)](read_size(left, symbols), read_size(right, symbols))
            if len(str(size)) <= 4 * _LONGEST:
                return size
        case ast.Call(func=ast.Name(id=name), args=[_, *_] as args, keywords=[]) if name.lower() in _FUNCTIONS:
            return _FUNCTIONS[name.lower()](*(read_size(arg, symbols) for arg in args))
    raise ValueError("not a size")


def read_condition(tree: ast.expr) -> Truth:
    match tree:
        case ast.BinOp(left=left, op=ast.BitAnd() | ast.BitOr() as op, right=right):
            return OPERATIONS["&" if isinstance(op, ast.BitAnd) else "|"](read_condition(left), read_condition(right))
        case ast.Compare(left=left, ops=[relation], comparators=[right]) if type(relation) in _RELATIONS:
            return OPERATIONS[_RELATIONS[type(relation)]](read_size(left), read_size(right))
    raise ValueError("not a condition")


def symbol_source(name: str) -> str:
    """A symbol's name in source, quoted unless it is a plain Python identifier."""
    return name if name.isascii() and name.isidentifier() and not keyword.iskeyword(name) else repr(name)


def condition_source(
    condition: Condition,
    symbol: Callable[[str], str] = symbol_source,
    function: Callable[[str, list[str]], str] = lambda name, arguments: f"{name}({', '.join(arguments)})",
) -> str:
    """A Python expression, by default the one that `read_condition` reads."""

    def factor(atom: Atom) -> str:
        if atom.kind == "symbol":
            return symbol(atom.name)
        arguments = list(map(size, atom.args))
        if atom.kind in _FUNCTIONS:
            return function(atom.kind, arguments)
        left, right = (each if each.isalnum() else f"({each})" for each in arguments)
        return f"({left} {atom.kind} {right})"

    def size(total: Size) -> str:
        terms = (
            "*".join([str(number)] * (number != 1 or not atoms) + list(map(factor, atoms)))
            for atoms, number in terms_of(total).items()
        )
        return " + ".join(terms) or "0"

    left, right = (
        f"({condition_source(side, symbol, function)})" if condition.is_compound else size(side)
        for side in (condition.left, condition.right)
    )
    return f"{left} {condition.relation} {right}"
