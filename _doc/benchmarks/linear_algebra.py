"""`numpy.linalg` and `numpy.fft` in onnxruntime, over NumPy on one thread, in float64."""

from collections.abc import Callable
from typing import Any

import numpy as np
from harness import best_seconds, session
from reports import Headline, Report, spread
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

import graph_builder as gb

SQUARE = [(10_000, 3, 3), (100, 16, 16), (64, 64), (256, 256)]
FUNCTIONS: dict[str, tuple[Callable[[Any], Any], list[tuple[int, ...]]]] = {
    "solve": (lambda a: np.linalg.solve(a, a[..., :1]), SQUARE),
    "inv": (np.linalg.inv, SQUARE),
    "slogdet": (np.linalg.slogdet, SQUARE),
    "cholesky": (np.linalg.cholesky, SQUARE),
    "qr": (np.linalg.qr, [*SQUARE, (5000, 20)]),
    "eigh": (np.linalg.eigh, SQUARE),
    "svd": (lambda a: np.linalg.svd(a, full_matrices=False), [*SQUARE, (5000, 20)]),
    "lstsq": (lambda a: np.linalg.lstsq(a[:, 1:], a[:, 0])[0], [(200, 5), (5000, 20)]),
    "rfft": (lambda a: abs(np.fft.rfft(a)), [(1000, 400), (1000, 512), (16, 16000)]),
    "fft2": (lambda a: abs(np.fft.fft2(a)), [(8, 224, 224), (8, 256, 256)]),
}


def measure(function: Callable[[Any], Any], shape: tuple[int, ...]) -> float:
    a = np.random.default_rng(0).normal(size=shape)
    is_square = shape[-1] == shape[-2]
    a = a @ a.swapaxes(-1, -2) + np.eye(shape[-1]) if is_square else a
    g = gb.GraphBuilder()
    results = function(g.input("a", a.dtype, shape if is_square and a.ndim == 2 else ("n", *shape[1:])))
    for result in results if isinstance(results, tuple) else [results]:
        g.output(result)
    run = session(g.to_onnx()).run
    ours, theirs = best_seconds(lambda: run(None, {"a": a}), lambda: function(a))
    return ours / theirs


def report() -> Report:
    groups: dict[str, dict[str, float]] = {}
    with threadpool_limits(1):
        for name, (function, shapes) in FUNCTIONS.items():
            for shape in shapes:
                sizes, other = " × ".join(f"{size:,}" for size in shape), "FFT" if "fft" in name else "tall"
                group, case = (sizes, f"`{name}`") if shape in SQUARE else (other, f"`{name}` of {sizes}")
                groups.setdefault(group, {})[case] = measure(function, shape)
    ratios = [ratio for group in groups.values() for ratio in group.values()]
    headline = Headline("NumPy: linear algebra and FFT alone", "NumPy", ratios)
    return Report([spread("arrays", groups, worst=2)], [headline])
