"""Chains of `MatMul` with external weights go to int8 and are saved, each in a new process. The first two rows have no
feeds, and show the growth with the weights: the first model is run on made-up inputs, and the second is too large for
that. The next two show the growth with the nodes, and the last two that with the feeds.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from harness import cpu_seconds, in_new_process, peak_megabytes
from onnx import TensorProto, helper
from reports import Report, table

import graph_builder as gb

CASES = [(4, 3872, 0), (40, 3872, 0), (300, 64, 0), (3000, 64, 0), (8, 512, 4), (8, 512, 40)]  # layers, width, feeds


def write_model(path: Path, layers: int, width: int) -> None:
    rng, nodes, weights = np.random.default_rng(0), [], []
    with path.with_suffix(".data").open("wb") as file:
        for i in range(layers):
            w = (rng.random((width, width), np.float32) - 0.5) * (24 / width) ** 0.5
            weights.append(
                TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=w.shape, data_location="EXTERNAL")
            )
            for key, value in (("location", f"{path.stem}.data"), ("offset", file.tell()), ("length", w.nbytes)):
                weights[-1].external_data.add(key=key, value=str(value))
            file.write(w.data)
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"m{i}"]))
            nodes.append(helper.make_node("Relu", [f"m{i}"], [f"x{i + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["batch", width]) for i in (0, layers))
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), path)


def quantize(path: Path, width: int, count: int) -> tuple[float, float]:
    rows = np.random.default_rng(0).standard_normal((512 + count, width), np.float32)
    feeds = [{"x0": rows[start : start + 512]} for start in range(count)]  # views, which take no memory themselves

    def work() -> None:
        g = gb.load(path)
        g.quantize("int8", feeds=feeds or None)
        g.save(path.with_name("quantized.onnx"))

    return cpu_seconds(work), peak_megabytes()


def report() -> Report:
    rows = []
    for layers, width, count in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            write_model(path := Path(scratch, "model.onnx"), layers, width)
            seconds, peak = in_new_process(quantize, path, width, count)
        rows.append([f"{layers:,}", f"{layers * width**2 * 4 / 1e6:,.0f}", count, f"{seconds:.1f}", f"{peak:,.0f}"])
    return Report([table(["layers", "weights, MB", "feeds", "seconds", "peak RSS, MB"], rows)])
