"""The time of `gb.trace`, over that of the same function on plain `Var`s. Each function has one statement, such as
`x = np.tanh(x @ w + b)`, written out once or 300 times. A function's first trace also decodes its bytecode.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import cpu_seconds
from reports import Report, spread

import graph_builder as gb

_STATEMENTS = {
    "a layer": "np.tanh(x @ w + b)",
    "scalars": "np.maximum(x * 0.5 + 1, 0)",
    "slices": "x[:, ::-1] + x[:, 0][:, None]",
    "reductions": "x - x.max(axis=1, keepdims=True) + np.sum(x, axis=0)",
    "where": "np.where(x > 0, x, np.concatenate([x[:, 4:], x[:, :4]], 1))",
}
_LONG = 300


def written_out(statement: str, count: int) -> Any:
    scope = {"np": np}
    exec("def function(x, w, b):\n" + f"    x = {statement}\n" * count + "    return x", scope)
    return scope["function"]


def seconds(function: Callable[..., object]) -> float:
    g = gb.GraphBuilder()
    inputs = [g.input(name, np.float32, shape) for name, shape in {"x": ("n", 8), "w": (8, 8), "b": (8,)}.items()]
    return cpu_seconds(lambda: function(*inputs))


def ratios(statement: str, count: int) -> tuple[float, float]:
    """Of the first trace, and of a later one."""
    runs = []
    for _ in range(5):
        function = written_out(statement, count)
        runs.append([seconds(each) for each in (function, gb.trace(function), gb.trace(function))])
    plain, first, later = map(min, zip(*runs, strict=True))
    return first / plain, later / plain


def report() -> Report:
    groups: dict[str, dict[str, float]] = {}
    for count, (name, statement) in itertools.product((1, _LONG), _STATEMENTS.items()):
        for which, ratio in zip(("first", "later"), ratios(statement, count), strict=True):
            groups.setdefault(f"{count}, in a {which} trace", {})[name] = ratio
    return Report([spread("statements", groups, worst=2)])
