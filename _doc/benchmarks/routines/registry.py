"""The list of routines, each with the kinds of its arguments and a realistic size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import graph_builder as gb

Argument = tuple[str, tuple[int | str, ...]]  # a kind, and a shape in which "n" is the symbolic size
LEAST = 8  # the smallest n that a routine is promised


def sample(kind: str, shape: list[int], rng: np.random.Generator) -> Any:
    if kind in ("label", "token", "pixel"):
        return rng.integers(
            0, {"label": 4, "token": 50, "pixel": 256}[kind], shape, "uint8" if kind == "pixel" else int
        )
    values = rng.normal(size=shape)
    made: dict[str, Callable[[], Any]] = {
        "float": lambda: values,
        "positive": lambda: abs(values) + 0.1,
        "unit": lambda: rng.random(shape),
        "sorted": lambda: np.cumsum(abs(values) + 0.1) - 2,
        "price": lambda: 100 + 20 * np.sin(np.cumsum(values, 0) / 20),
        "box": lambda: np.cumsum(rng.random((*shape[:-1], 2, 2)) * 50 + 1, -2).reshape(shape),
        "covariance": lambda: values @ values.swapaxes(-1, -2) + np.eye(shape[-1]),
        "gaps": lambda: np.where(np.arange(values.size).reshape(shape) % 5 == 2, np.nan, values),
    }
    return made[kind]().astype(np.float32)


@dataclass(frozen=True)
class Routine:
    function: Callable[..., Any]
    arguments: tuple[Argument, ...]
    size: int

    def feeds(self, n: int) -> dict[str, Any]:
        rng = np.random.default_rng(n)
        return {
            f"x{index}": sample(kind, [n if isinstance(size, str) else size for size in shape], rng)
            for index, (kind, shape) in enumerate(self.arguments)
        }

    def traced(self, opset: int = 21) -> gb.GraphBuilder:
        g = gb.GraphBuilder(opset)
        pairs = zip(self.feeds(LEAST).items(), self.arguments, strict=True)
        inputs = [g.input(name, array.dtype, shape) for (name, array), (_, shape) in pairs]
        if any("n" in shape for _, shape in self.arguments):
            g.assume(gb.Dim("n") >= LEAST)
        results = gb.trace(self.function)(*inputs)
        for index, result in enumerate(results if isinstance(results, (tuple, list)) else [results]):
            g.output(result, f"y{index}")
        return g


ROUTINES: dict[str, Routine] = {}


def routine(*arguments: Argument, size: int = 100_000) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        ROUTINES[function.__name__] = Routine(function, arguments, size)
        return function

    return register
