"""Finds the lines of the package where Python takes the truth of a comparison of sizes, which may raise.

mypy says which expressions are sizes. Such a line should ask `dims.same`, `known_in`, `known`, `differ` or `at_least`.
"""

import ast
import os
import re
import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

from mypy import build
from mypy.main import process_options
from mypy.server.subexpr import get_subexpressions

# For users a Var's shape is `Any`, since it may be None.
PRECISE = {"def shape(self) -> Any": "def shape(self) -> tuple[Size, ...]", "ndim(self) -> Any": "ndim(self) -> int"}
HOLDS_SIZES = re.compile(r"\.Dim\b(?!.* -> )")
IS_HASHED = re.compile(r"(\w+\.)?(set|frozenset|dict|dict_keys|KeysView|Mapping|Counter|defaultdict)\[")
IS_INT = re.compile(r"type\((.+)\) is int|isinstance\((.+), (?:int|\(int, float\))\)")
TypeOf = Callable[[ast.expr], str]


def is_size(type_: str) -> bool:
    """Whether a member of a union is `Dim` itself, and no container of them."""
    while (outer := re.sub(r"\[[^][]*\]", "", type_)) != type_:
        type_ = outer
    return not type_.startswith(("def ", "type")) and bool(HOLDS_SIZES.search(type_))


def tested(module: ast.Module) -> Iterator[ast.expr]:
    """The expressions that Python calls `bool()` on, and those that are stored, since a later line may test them."""
    for node in ast.walk(module):
        match node:
            case ast.If(test=test) | ast.While(test=test) | ast.IfExp(test=test) | ast.Assert(test=test):
                yield from outcomes(test)
            case ast.UnaryOp(op=ast.Not(), operand=test) | ast.Call(func=ast.Name(id="bool"), args=[test]):
                yield from outcomes(test)
            case ast.Call(func=ast.Name(id="all" | "any"), args=[ast.GeneratorExp(elt=test)]):
                yield from outcomes(test)
            case ast.BoolOp(values=[*tests, _]) | ast.comprehension(ifs=tests):
                yield from (each for test in tests for each in outcomes(test))
            case ast.Assign(value=value):
                yield from (each for each in outcomes(value) if isinstance(each, ast.Compare))


def after_a_test_for_int(module: ast.Module) -> Iterator[ast.expr]:
    """What follows `type(x) is int and`, since mypy does not narrow every such `x`."""
    for node in ast.walk(module):
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            for before, after in pairwise(node.values):
                if (found := IS_INT.fullmatch(ast.unparse(before))) and (found[1] or found[2]) in ast.unparse(after):
                    yield after


def outcomes(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.BoolOp(values=[*_, last]) | ast.NamedExpr(value=last):
            return outcomes(last)
        case ast.IfExp(body=body, orelse=orelse):
            return outcomes(body) + outcomes(orelse)
    return [node]


def may_raise(node: ast.AST, is_tested: bool, type_of: TypeOf) -> bool:
    def holds_sizes(*parts: ast.expr) -> bool:
        return any(HOLDS_SIZES.search(type_of(part)) and not type_of(part).startswith("def ") for part in parts)

    match node:
        case ast.Compare(left=left, ops=ops, comparators=rest):
            for a, op, b in zip([left, *rest], ops, rest, strict=False):
                is_trivial = isinstance(op, (ast.Is, ast.IsNot)) or ast.unparse(a) == "None" or ast.unparse(b) == "()"
                is_safe = is_trivial or IS_HASHED.match(type_of(b))
                is_single = is_size(type_of(a)) or is_size(type_of(b))
                is_condition = is_single and not isinstance(op, (ast.In, ast.NotIn)) and len(ops) == 1
                if not is_safe and holds_sizes(a, b) and (is_tested or not is_condition):
                    return True
            return False
        case ast.Call(func=ast.Attribute(value=owner, attr="index" | "count" | "remove"), args=[item]):
            return holds_sizes(owner, item) and not IS_HASHED.match(type_of(owner))
    return is_tested and isinstance(node, ast.expr) and is_size(type_of(node))


def main() -> int:
    sources, options = process_options(["graph_builder"])
    options.preserve_asts, options.export_types, options.incremental = True, True, False
    options.cache_dir = os.devnull  # or the next run of mypy would read the altered types
    (var,) = (source for source in sources if source.module == "graph_builder.dsl.var")
    var.text = Path(str(var.path)).read_text(encoding="utf-8")
    for vague, precise in PRECISE.items():
        var.text = var.text.replace(vague, precise)
    result, found = build.build(sources, options), []
    for source in sources:
        if source.module == "graph_builder.dims.algebra":  # it defines the comparisons
            continue
        types = {
            (each.line, each.column, each.end_line, each.end_column): str(result.types.get(each, ""))
            for each in get_subexpressions(result.files[source.module])
        }

        def type_of(node: ast.expr, types: dict[tuple[int, int, int | None, int | None], str] = types) -> str:
            return types.get((node.lineno, node.col_offset, node.end_lineno, node.end_col_offset), "")

        module = ast.parse(source.text or Path(str(source.path)).read_text(encoding="utf-8"))
        tests = set(tested(module)) - set(after_a_test_for_int(module))
        nodes = [node for node in ast.walk(module) if isinstance(node, ast.expr)]
        found += [f"{source.path}:{n.lineno}: {ast.unparse(n)}" for n in nodes if may_raise(n, n in tests, type_of)]
    if found:
        print(*found, "These raise for a symbolic size. Ask dims.same, known_in, known, differ or at_least.", sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
