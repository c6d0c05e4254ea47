"""Quantizing the published models with graph_builder and with onnxruntime, and measuring the results."""

import logging
import math
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from harness import best_seconds, session
from models import feeds

import graph_builder as gb


class Result(NamedTuple):
    error: float
    size: float
    time: float
    perplexity: float | None = None

    def cells(self) -> list[str]:
        return [f"{self.error:.3f}", f"{self.size:.2f}", f"{self.time:.2f}"]


def mean(results: Iterable[Result]) -> Result:
    errors, sizes, times, _ = zip(*results, strict=True)
    return Result(*map(statistics.geometric_mean, (errors, sizes, times)))


def ours(
    original: Path, result: Path, to: str, tolerance: float | None = None, target: str | None = None, fit: bool = True
) -> float:
    """Returns the CPU seconds of quantizing."""
    g = gb.load(original)
    g.optimization_options = gb.OptimizationOptions.full()
    g.optimize(opset=None if target else 23, assume_finite=True, target=target)
    start = time.process_time()
    g.quantize(to, feeds=feeds(original, "fit") if fit else None, tolerance=tolerance)
    seconds = time.process_time() - start
    g.save(result, optimize=False, external_data=False)
    return seconds


def peer(original: Path, target: Path, way: str) -> None:
    from onnxruntime import quantization

    logging.disable()
    model = onnx.load(original)
    del model.graph.value_info[:]  # the quantizers transpose weights, and then trip over what was declared for them
    if way == "int4":
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(model, block_size=32, accuracy_level=4)
        quantizer.process()
        onnx.save(quantizer.model.model, target)
    elif way == "static":
        batches = iter(feeds(original, "fit"))
        reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda self: next(batches, None)})
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            model, target, reader(), per_channel=True, reduce_range=True, activation_type=unsigned
        )
    else:
        by_channel = way == "by channel"
        kinds = ["MatMul", "Gather"]
        quantization.quantize_dynamic(model, target, kinds, per_channel=by_channel, reduce_range=by_channel)


def measure(original: Path, changed: list[Path], load: Callable[[str], Any] = session) -> list[Result]:
    """The original's result comes first."""
    sessions = [load(str(path)) for path in (original, *changed)]
    trials, steps = feeds(original, "test"), feeds(original, "step")
    outputs = [[each.run(None, trial)[0] for trial in trials] for each in sessions]
    best = best_seconds(*(partial(each.run, None, (steps or trials)[0]) for each in sessions))
    sizes = [sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")) for path in (original, *changed)]
    return [
        Result(
            _error(outputs[0], found), size / sizes[0], seconds / best[0], _perplexity(found, trials) if steps else None
        )
        for found, size, seconds in zip(outputs, sizes, best, strict=True)
    ]


def _error(expected: list[Any], found: list[Any]) -> float:
    noise = sum(np.square(a - b, dtype=np.float64).sum() for a, b in zip(expected, found, strict=True))
    return math.sqrt(noise / sum(np.square(a, dtype=np.float64).sum() for a in expected))


def _perplexity(logits: list[Any], trials: list[dict[str, Any]]) -> float:
    surprises = []
    for each, trial in zip(logits, trials, strict=True):
        scores = each[0, :-1] - each[0, :-1].max(1, keepdims=True)
        surprises += [*np.log(np.exp(scores).sum(1)) - scores[np.arange(len(scores)), trial["input_ids"][0, 1:]]]
    return math.exp(np.mean(surprises))
