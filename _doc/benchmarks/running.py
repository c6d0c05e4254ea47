"""The time that onnxruntime takes for each tool's result, over its time for the original. It runs as it does for users,
with its own optimizations on, and has one thread. A decoder is timed for one token after 512. The versions of a model
take turns, and the best of at least nine rounds counts. "original" is a second session of the same file, which shows
the noise. graph_builder runs with `--opset 23 --assume-finite`, and the peers with their defaults. onnxruntime's
transformer optimizer is told the nearest model type, and writes operators of its own domain. A result is "wrong" if
its first output has a relative error over 1e-4.
"""

import math
import shutil
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from harness import in_new_process, table
from models import folder

_ROUNDS, _SECONDS = 9, 10
_MODEL_TYPES = {"dinov2": "vit", "smollm": "gpt2", "whisper_encoder": "bart"}  # else "bert"


def ours(source: Path, target: Path) -> None:
    import graph_builder as gb

    g = gb.load(source)
    g.optimization_options = gb.OptimizationOptions.full()
    g.optimize(opset=23, assume_finite=True)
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
    "onnxslim": slim,
    "onnxsim": simplify,
    "onnxruntime.transformers": fuse_transformer,
}


def _session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _feeds(original: Path, label: str) -> list[dict[str, Any]]:
    return [dict(np.load(file)) for file in sorted(original.parent.glob(f"{original.stem}.{label}*.npz"))]


def _best_seconds(sessions: list[onnxruntime.InferenceSession], feeds: dict[str, Any]) -> list[float]:
    best, rounds, began = [math.inf] * len(sessions), 0, time.process_time()
    while rounds < _ROUNDS or time.process_time() - began < _SECONDS:
        for index, session in enumerate(sessions):
            start = time.process_time()
            session.run(None, feeds)
            best[index] = min(best[index], time.process_time() - start)
        rounds += 1
    return best


def _row(original: Path, scratch: Path) -> list[str]:
    trial = _feeds(original, "test")[0]
    sessions, cells = {"": _session(original), "original": _session(original)}, {}
    expected = sessions[""].run(None, trial)[0]
    for name, tool in TOOLS.items():
        place = Path(tempfile.mkdtemp(dir=scratch))
        try:
            in_new_process(tool, original, place / original.name)
            session = _session(place / original.name)
            error = np.linalg.norm(session.run(None, trial)[0] - expected) / np.linalg.norm(expected)
        except Exception:  # the peers' and onnxruntime's errors have no base of their own
            cells[name] = "fails"
        else:
            sessions[name], cells[name] = session, "" if error <= 1e-4 else " (wrong)"
        shutil.rmtree(place)
    timed = (_feeds(original, "step") or [trial])[0]
    seconds = dict(zip(sessions, _best_seconds(list(sessions.values()), timed), strict=True))
    ratios = {name: f"{each / seconds['']:.2f}" for name, each in seconds.items()}
    shown = [ratios.get(name, "") + cells.get(name, "") for name in ("original", *TOOLS)]
    return [original.stem, f"{seconds[''] * 1e3:.0f}", *shown]


def report() -> str:
    with tempfile.TemporaryDirectory() as scratch:
        rows = [_row(path, Path(scratch)) for path in sorted(folder("published").glob("*.onnx"))]
    return table(["model", "ms", "original", *TOOLS], rows)
