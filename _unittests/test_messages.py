"""Whatever a message or a docstring tells users to call, pass or type exists."""

import ast
import inspect
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from onnx import defs
from sklearn.impute._iterative import IterativeImputer

import graph_builder as gb
from graph_builder.cli.main import _parser

ROOT = Path(gb.__file__).parent
FOREIGN_TEXT = ("dot.py", "picture.py", "reports.py", "report.py")  # these write DOT, SVG and HTML
BUILDER = gb.GraphBuilder()
OWNERS = {"g": BUILDER, "gb": gb, "var": gb.Var, "Dim": gb.Dim, "np": np}


@cache
def trees():
    return {path: ast.parse(path.read_text(encoding="utf-8")) for path in sorted(ROOT.rglob("*.py"))}


def _texts(with_docstrings):
    """Each string with its place. A field of an f-string becomes `_`, and a docstring ends before its example."""
    for path, tree in trees().items():
        nodes = list(ast.walk(tree))
        skipped = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        skipped |= {node.value for node in nodes if isinstance(node, ast.Expr) and not with_docstrings}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                yield path, "".join(part.value if isinstance(part, ast.Constant) else "_" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
                yield path, node.value.partition(">>>")[0]


@cache
def texts(with_docstrings):
    return list(_texts(with_docstrings))


def unknown_names(text):
    for owner, chain, call in re.findall(r"(?<![\w.'/])(g|gb|var|Dim|np)((?:\.[A-Za-z]\w*)+)(\([^()]*\))?", text):
        found = OWNERS[owner]
        try:
            for name in chain.split(".")[1:]:
                found = getattr(found, name)
        except AttributeError:
            yield owner + chain
            continue
        if owner in ("g", "gb") and hasattr(found, "__wrapped__"):
            code = found.__wrapped__.__code__
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            keys = [] if code.co_flags & inspect.CO_VARKEYWORDS else re.findall(r"(\w+)=(?!=)", call)
            yield from (f"{chain}({key}=)" for key in keys if key not in names)


def test_the_check_can_fail():
    found = unknown_names("g.convert it, or gb.op.Softmaxx, g.optimize(version=3), g.optimize(opset=3) and np.sort.")
    assert list(found) == ["g.convert", "gb.op.Softmaxx", ".optimize(version=)"]


def test_every_function_and_attribute_exists():
    placeholders = {"g.op.X", "gb.op.X"}
    found = {(path.name, name) for path, text in texts(True) for name in unknown_names(text)}
    assert {each for each in found if each[1] not in placeholders} == set()


def test_every_keyword_exists():
    nodes = [node for tree in trees().values() for node in ast.walk(tree)]
    known = {node.arg for node in nodes if isinstance(node, ast.arg)}
    known |= {node.target.id for node in nodes if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)}
    known |= {node.name for node in nodes if isinstance(node, ast.FunctionDef) and node.decorator_list}  # in a repr
    known |= {*inspect.signature(IterativeImputer).parameters}  # messages advise on the settings of imputers
    for schema in defs.get_all_schemas_with_history():
        known |= {*schema.attributes, *(each.name for each in schema.inputs)}
    sentences = [(path, text) for path, text in texts(False) if " " in text and path.name not in FOREIGN_TEXT]
    found = {(path.name, key) for path, text in sentences for key in re.findall(r"(?<![\w-])([a-z]\w+)=(?!=)", text)}
    assert {each for each in found if each[1] not in known} == set()


@pytest.mark.parametrize("pattern", [r"(?<![\w-])--[a-z][\w-]*", r"(?<=`graph-builder )[a-z]+"])
def test_every_flag_and_command_exists(pattern):
    parser = _parser()
    commands = parser._subparsers._group_actions[0].choices
    known = {*commands, *(flag for each in (parser, *commands.values()) for flag in each._option_string_actions)}
    found = {word for _, text in texts(True) for word in re.findall(pattern, re.sub(r"pip install \S+", "", text))}
    assert found and found - known == set()
