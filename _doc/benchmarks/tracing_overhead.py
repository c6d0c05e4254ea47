"""The time of `gb.trace`, over that of the same function on plain `Var`s. Each function repeats one statement, written
out, and writes to a new builder. The best of five runs counts. A function's first trace also decodes its bytecode."""

from collections.abc import Callable
from typing import Any

import numpy as np
from harness import cpu_seconds, table

import graph_builder as gb

_STATEMENTS = [
    "np.tanh(x @ w + b)",
    "np.maximum(x * 0.5 + 1, 0)",
    "x[:, ::-1] + x[:, 0][:, None]",
    "x - x.max(axis=1, keepdims=True) + np.sum(x, axis=0)",
    "np.where(x > 0, x, np.concatenate([x[:, 4:], x[:, :4]], 1))",
]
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


def report() -> str:
    rows = [
        [f"`{statement}`", *(f"{ratio:.1f}" for count in (1, _LONG) for ratio in ratios(statement, count))]
        for statement in _STATEMENTS
    ]
    header = [f"{count}, {which} trace" for count in ("once", f"{_LONG} times") for which in ("first", "later")]
    return table(["statement", *header], rows)


if __name__ == "__main__":
    print(report())
