"""`gb.from_torch` at opset 23, then `optimize` and `save`, over `torch.onnx.export` with its defaults, which also
optimizes. Batch sizes and lengths are free. Each tool has converted one layer before, so imports are not counted.
The models then run in onnxruntime with one thread, on 3 rows of length 32, and must agree with PyTorch. They take
turns, and the best of 30 rounds counts. The small models have 2 layers of width 64, and random weights.
"""

import logging
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import architectures
import numpy as np
import onnxruntime
import torch
from harness import cpu_seconds, table

import graph_builder as gb

_PUBLISHED = {"DistilBERT": "distilbert/distilbert-base-uncased", "DINOv2-small": "facebook/dinov2-small"}


def _ours(module: Any, inputs: dict[str, Any], free: Any, path: Path) -> None:
    g = gb.from_torch(module, (), inputs, dynamic_shapes=free, opset=23)
    g.optimization_options = gb.OptimizationOptions.full()
    g.optimize()
    g.save(path)


def _official(module: Any, inputs: dict[str, Any], free: Any, path: Path) -> None:
    torch.onnx.export(module, (), path, kwargs=inputs, dynamic_shapes=free, verbose=False)


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def _measure(case: architectures.Case, folder: Path) -> tuple[float, float, float]:
    """The seconds that each tool takes, and the ratio of the models' times."""
    example, other = case.inputs(2, 12), case.inputs(3, 32)
    feeds, wanted = {name: each.numpy() for name, each in other.items()}, case.module(**other)[0].numpy()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    seconds, runs = [], []
    for tool in (_ours, _official):
        path = folder / f"{tool.__name__}.onnx"
        seconds.append(cpu_seconds(partial(tool, case.module, example, case.free, path)))
        run = partial(onnxruntime.InferenceSession(path, options).run, None, feeds)
        np.testing.assert_allclose(run()[0], wanted, atol=1e-3 * abs(wanted).max())
        runs.append(run)
    ours, official = np.min([[_seconds(run) for run in runs] for _ in range(30)], axis=0)
    return seconds[0], seconds[1], ours / official


def report() -> str:
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        folder = Path(scratch)
        for tool in (_ours, _official):
            tool(torch.nn.Linear(2, 2), {"input": torch.ones(3, 2)}, {"input": {0: "batch"}}, folder / "first.onnx")
        small = {}
        for name in architectures.SMALL:
            with suppress(torch.onnx.OnnxExporterError):
                small[name] = _measure(architectures.small(name), folder)
        rows = {
            f"{len(small)} small ones, geometric mean": tuple(
                map(statistics.geometric_mean, zip(*small.values(), strict=True))
            )
        }
        for worst in (
            max(small, key=lambda name: small[name][0] / small[name][1]),
            max(small, key=lambda name: small[name][2]),
        ):
            rows[f"{worst}, the worst of them in one ratio"] = small[worst]
        rows |= {title: _measure(architectures.published(name), folder) for title, name in _PUBLISHED.items()}
    refused = [name for name in architectures.SMALL if name not in small]
    return f"Left out, since the official exporter refuses them: {', '.join(refused) or 'none'}.\n\n" + table(
        ["model", "ours, s", "official, s", "converting", "running"],
        [[name, f"{a:.2f}", f"{b:.1f}", f"{a / b:.2f}", f"{running:.2f}"] for name, (a, b, running) in rows.items()],
    )
