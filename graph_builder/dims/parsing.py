"""Reading a declared size such as "past + seq". The text is parsed, never evaluated."""

import ast
import operator
from collections.abc import Callable, Container

from graph_builder.dims.algebra import Dim, Size, maximum, minimum

_LONGEST = 160  # a product of sums grows exponentially with its text
_OPERATORS: dict[type, Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def parse_size(text: str, symbols: Container[str]) -> Dim:
    """The expression that `text` spells over `symbols`, or else one symbol named `text`."""
    if text.isidentifier() or len(text) > _LONGEST or not set(text).isdisjoint("#\\'\""):
        return Dim(text)
    try:
        size = _read(ast.parse(text.strip(), mode="eval").body, symbols)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return Dim(text)
    return size if isinstance(size, Dim) else Dim(text)


def _read(tree: ast.expr, symbols: Container[str]) -> Size:
    match tree:
        case ast.Constant(value=int(number)):
            return int(number)
        case ast.Name(id=name) if name in symbols:
            return Dim(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_read(operand, symbols)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            size = _OPERATORS[type(op)](_read(left, symbols), _read(right, symbols))
            if len(str(size)) <= 4 * _LONGEST:
                return size
        case ast.Call(func=ast.Name(id=name), args=[_, *_] as args, keywords=[]) if name.lower() in ("min", "max"):
            return (minimum if name.lower() == "min" else maximum)(*(_read(arg, symbols) for arg in args))
    raise ValueError("not a size")
