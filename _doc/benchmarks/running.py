"""The time of each tool's result for the published models, over that of the original. "control" is a second session of
the original; where it is off by over 3%, the row is measured again. "with flags" is graph_builder with `--opset 23
--assume-finite`, and the other columns have each tool's defaults. onnxruntime's transformer optimizer is told the
nearest model type, and writes operators of its own domain. A result is "wrong" if its first output has a relative
error over 1e-4.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from harness import ATTEMPTS, best_seconds, in_new_process, is_steady, session
from models import feeds, folder
from reports import Headline, Report, table

_MODEL_TYPES = {"dinov2": "vit", "smollm": "gpt2", "whisper_encoder": "bart"}  # else "bert"


def ours(source: Path, target: Path, **options: Any) -> None:
    import graph_builder as gb

    g = gb.load(source)
    g.optimization_options = gb.OptimizationOptions.full()
    g.optimize(**options)
    g.save(target, optimize=False)


def slim(source: Path, target: Path) -> None:
    onnx.save(import_module("onnxslim").slim(onnx.load(source)), target)


def simplify(source: Path, target: Path) -> None:
    onnx.save(import_module("onnxsim").simplify(onnx.load(source))[0], target)


def fuse_transformer(source: Path, target: Path) -> None:
    import logging

    from onnxruntime.transformers.optimizer import optimize_model

    logging.disable()
    optimize_model(str(source), _MODEL_TYPES.get(source.stem, "bert"), opt_level=0).save_model_to_file(str(target))


TOOLS: dict[str, Callable[[Path, Path], None]] = {
    "graph_builder": ours,
    "with flags": partial(ours, opset=23, assume_finite=True),
    "onnxslim": slim,
    "onnxsim": simplify,
    "onnxruntime.transformers": fuse_transformer,
}


def _results(original: Path, scratch: Path) -> tuple[dict[str, Path], dict[str, str]]:
    """The file that each tool writes, and what is amiss with it."""
    trial = feeds(original, "test")[0]
    expected, paths, remarks = session(original).run(None, trial)[0], {}, {}
    for name, tool in TOOLS.items():
        path = Path(tempfile.mkdtemp(dir=scratch), original.name)
        try:
            in_new_process(tool, original, path)
            error = np.linalg.norm(session(path).run(None, trial)[0] - expected) / np.linalg.norm(expected)
        except Exception:  # the peers' and onnxruntime's errors have no base of their own
            remarks[name] = "fails"
        else:
            paths[name], remarks[name] = path, "" if error <= 1e-4 else " (wrong)"
    return paths, remarks


def _seconds(paths: dict[str, Path]) -> dict[str, float]:
    timed = (feeds(paths["original"], "step") or feeds(paths["original"], "test"))[0]
    for _ in range(ATTEMPTS):
        runs = (partial(session(path).run, None, timed) for path in paths.values())
        seconds = dict(zip(paths, best_seconds(*runs, rounds=10, seconds=10), strict=True))
        if is_steady(seconds["original"], seconds["control"]):
            break
    return seconds


def report() -> Report:
    columns, rows, results = ["control", *TOOLS], [], []
    for original in sorted(folder("published").glob("*.onnx")):
        with tempfile.TemporaryDirectory() as scratch:
            paths, remarks = _results(original, Path(scratch))
            seconds = _seconds({"original": original, "control": original} | paths)
        results.append(ratios := {name: each / seconds["original"] for name, each in seconds.items()})
        cells = [(f"{ratios[name]:.2f}" if name in ratios else "") + remarks.get(name, "") for name in columns]
        rows.append([original.stem, f"{seconds['original'] * 1e3:.0f}", *cells])
    works = {
        "graph_builder": "running five optimized models",
        "with flags": "the same, with `--opset 23 --assume-finite`",
    }
    return Report(
        [table(["model", "ms", *columns], rows)],
        [Headline(work, "the originals", [ratios[name] for ratios in results]) for name, work in works.items()],
    )
