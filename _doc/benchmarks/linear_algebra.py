"""`numpy.linalg` and `numpy.fft` in onnxruntime, beside NumPy. Both have one thread, in float64."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from harness import table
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


def seconds(call: Callable[[], Any]) -> float:
    """The least CPU time of a call, among as many as fit into a fifth of a second."""
    times: list[float] = []
    while sum(times) < 0.2:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def measure(function: Callable[[Any], Any], shape: tuple[int, ...]) -> tuple[str, str]:
    a = np.random.default_rng(0).normal(size=shape)
    is_square = shape[-1] == shape[-2]
    a = a @ a.swapaxes(-1, -2) + np.eye(shape[-1]) if is_square else a
    g = gb.GraphBuilder()
    results = function(g.input("a", a.dtype, shape if is_square and a.ndim == 2 else ("n", *shape[1:])))
    for result in results if isinstance(results, tuple) else [results]:
        g.output(result)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(g.to_onnx().SerializeToString(), options)
    ours, theirs = seconds(lambda: session.run(None, {"a": a})), seconds(lambda: function(a))
    return f"{ours * 1000:.1f}", f"{ours / theirs:.1f}"


def report() -> str:
    with threadpool_limits(1):
        rows = [
            (f"`{name}`", " × ".join(map(str, shape)), *measure(function, shape))
            for name, (function, shapes) in FUNCTIONS.items()
            for shape in shapes
        ]
    return table(["function", "shape", "ms", "over NumPy"], rows)


if __name__ == "__main__":
    print(report())
