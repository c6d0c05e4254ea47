"""A model with 3 GB of external weights, in 45 layers, is loaded, edited, fully optimized and saved to another file.
The optimizer folds a `Transpose` into each weight, so saving reorders all of their bytes.

The edits replace an activation, rename an input and fix the batch size. Beside it, the data file is copied with
`shutil.copyfile`, and the model goes through `onnx.load` and `onnx.save` unchanged. Each runs in a new process, three
times in turns, and the best wall time counts, without the imports. The files are in the page cache. The saved model
is then run in onnxruntime, and compared with NumPy.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from harness import in_new_process, peak_megabytes
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from reports import Headline, Report, table

import graph_builder as gb

LAYERS, WIDTH = 45, 4096
ROUNDS = 3


def write_model(path: Path) -> NDArray[np.float32]:
    """Writes the model a layer at a time, and returns what the edited one must give for an input of ones."""
    rng, expected = np.random.default_rng(0), np.ones((1, WIDTH), np.float32)
    nodes, weights = [], []
    with path.with_suffix(".data").open("wb") as file:
        for i in range(LAYERS):
            w = (rng.random((WIDTH, WIDTH), np.float32) - 0.5) * (24 / WIDTH) ** 0.5
            b = rng.random(WIDTH, np.float32) - 0.5
            tensor = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=w.shape, data_location="EXTERNAL")
            for key, value in (("location", f"{path.stem}.data"), ("offset", file.tell()), ("length", w.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            file.write(w.data)
            weights += [tensor, numpy_helper.from_array(b, f"b{i}")]
            nodes += [
                helper.make_node("Transpose", [f"w{i}"], [f"t{i}"]),
                helper.make_node("MatMul", [f"x{i}", f"t{i}"], [f"m{i}"]),
                helper.make_node("Add", [f"m{i}", f"b{i}"], [f"a{i}"]),
                helper.make_node("Relu", [f"a{i}"], [f"x{i + 1}"]),
            ]
            expected = np.maximum(expected @ w.T + b, 0) if i else np.tanh(expected @ w.T + b)
    x, y = (helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["batch", WIDTH]) for i in (0, LAYERS))
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), path)
    return expected


def with_graph_builder(source: Path, target: Path) -> None:
    g = gb.load(source)
    g.replace("x1", gb.op.Tanh(g.var("a0")))
    g.rename("x0", "features")
    g.specialize(batch=1)
    g.optimization_options = gb.OptimizationOptions.full()
    g.optimize()
    g.save(target)


def with_onnx(source: Path, target: Path) -> None:
    onnx.save(onnx.load(source), target, save_as_external_data=True, location="weights.data")


def by_copying(source: Path, target: Path) -> None:
    shutil.copyfile(source.with_suffix(".data"), target)


def timed(work: Callable[[Path, Path], None], source: Path, target: Path) -> tuple[float, float]:
    start = time.perf_counter()
    work(source, target)
    return time.perf_counter() - start, peak_megabytes()


def error_in_onnxruntime(path: Path, expected: NDArray[np.float32]) -> float:
    import onnxruntime

    (found,) = onnxruntime.InferenceSession(path).run(None, {"features": np.ones((1, WIDTH), np.float32)})
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def measure() -> dict[str, float]:
    if shutil.disk_usage(tempfile.gettempdir()).free < 3 * LAYERS * WIDTH * WIDTH * 4:
        raise OSError(f"this needs 9 GB of free space in {tempfile.gettempdir()}. Set TMPDIR to another folder.")
    contestants = {"copy": by_copying, "onnx": with_onnx, "graph_builder": with_graph_builder}
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in contestants}
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "model.onnx"), Path(folder, "out", "model.onnx")
        expected = write_model(source)
        for _ in range(ROUNDS):
            for name, work in contestants.items():
                shutil.rmtree(target.parent, ignore_errors=True)
                target.parent.mkdir()
                os.sync()  # so that none waits for what another wrote
                runs[name].append(in_new_process(timed, work, source, target))
        figures = {
            "weights_gb": source.with_suffix(".data").stat().st_size / 1e9,
            "relative_error": in_new_process(error_in_onnxruntime, target, expected),
        }
    if not figures["relative_error"] < 1e-3:
        raise AssertionError(f"the saved model is off by {figures['relative_error']:.1e} of its largest result.")
    for name, results in runs.items():
        figures[f"{name}_seconds"] = min(seconds for seconds, _ in results)
        figures[f"{name}_ratio_to_copy"] = figures[f"{name}_seconds"] / figures["copy_seconds"]
        figures[f"{name}_peak_mb"] = max(peak for _, peak in results)
    return figures


def report() -> Report:
    figures = measure()
    labels = {
        "graph_builder": "graph_builder: load, edit, optimize, save",
        "onnx": "onnx.load, onnx.save",
        "copy": "copying the data file",
    }
    columns = {"seconds": "{:.1f}", "ratio_to_copy": "{:.2f}", "peak_mb": "{:,.0f}"}
    rows = [
        [label, *(form.format(figures[f"{name}_{column}"]) for column, form in columns.items())]
        for name, label in labels.items()
    ]
    header = [f"{figures['weights_gb']:.1f} GB of weights", "seconds", "× copying", "peak RSS, MB"]
    verdict = f"In onnxruntime, the saved model is within {figures['relative_error']:.0e} of NumPy's largest result."
    ratio = figures["graph_builder_seconds"] / figures["onnx_seconds"]
    return Report([table(header, rows), verdict], [Headline("editing a model of 3 GB", "`onnx.load`, `save`", [ratio])])
