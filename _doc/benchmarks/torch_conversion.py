"""`gb.from_torch` at opset 23, then `optimize` and `save`, over `torch.onnx.export` with its defaults, which also
optimizes. Batch sizes and lengths are free. Each tool has converted one layer before, so imports are not counted.
The models then run on 3 rows of length 32, and must agree with PyTorch. The small ones are transformers and
convolutional networks, with 2 layers of width 64 and random weights.
"""

import logging
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import architectures
import numpy as np
import torch
from harness import best_seconds, cpu_seconds, session
from reports import Headline, Report, by_measure, spread

import graph_builder as gb

_PUBLISHED = {"DistilBERT": "distilbert/distilbert-base-uncased", "DINOv2-small": "facebook/dinov2-small"}


def _ours(module: Any, inputs: dict[str, Any], free: Any, path: Path) -> None:
    g = gb.from_torch(module, (), inputs, dynamic_shapes=free, opset=23)
    g.optimization_options = gb.OptimizationOptions.full()
    g.optimize()
    g.save(path)


def _official(module: Any, inputs: dict[str, Any], free: Any, path: Path) -> None:
    torch.onnx.export(module, (), path, kwargs=inputs, dynamic_shapes=free, verbose=False)


def _measure(case: architectures.Case, folder: Path) -> tuple[float, float]:
    """The ratios for converting, and for running."""
    example, other = case.inputs(2, 12), case.inputs(3, 32)
    feeds, wanted = {name: each.numpy() for name, each in other.items()}, case.module(**other)[0].numpy()
    seconds, runs = [], []
    for tool in (_ours, _official):
        path = folder / f"{tool.__name__}.onnx"
        seconds.append(cpu_seconds(partial(tool, case.module, example, case.free, path)))
        run = partial(session(path).run, None, feeds)
        np.testing.assert_allclose(run()[0], wanted, atol=1e-3 * abs(wanted).max())
        runs.append(run)
    ours, official = best_seconds(*runs, rounds=30)
    return seconds[0] / seconds[1], ours / official


def report() -> Report:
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
        published = {title: _measure(architectures.published(name), folder) for title, name in _PUBLISHED.items()}
    groups = by_measure(("converting published models", "running published models"), published)
    groups |= by_measure(("converting small models", "running small models"), small)
    refused = ", ".join(name for name in architectures.SMALL if name not in small) or "none"
    return Report(
        [spread("work", groups), f"Left out, since the official exporter refuses them: {refused}."],
        [Headline(f"PyTorch: {work}", "`torch.onnx.export`", ratios.values()) for work, ratios in groups.items()],
    )
