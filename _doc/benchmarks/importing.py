"""A new interpreter imports each module, with compiled bytecode on disk. The figures are the best of 7 rounds."""

import subprocess
import sys

from measuring import table

MODULES = ["onnx", "graph_builder", "onnx_ir", "spox.opset.ai.onnx.v18", "onnx_array_api.graph_api", "onnxscript"]


def seconds(module: str) -> float:
    program = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", program]))


def report() -> str:
    rounds = [[seconds(module) for module in MODULES] for _ in range(7)]
    times = [min(column) for column in zip(*rounds, strict=True)]
    rows = [[f"`{m}`", f"{each * 1e3:.0f}", f"{each / times[0]:.2f}"] for m, each in zip(MODULES, times, strict=True)]
    return table(["module", "milliseconds", "ratio to onnx"], rows)
