"""A new interpreter imports onnx, which each of these modules needs, and then the module, with compiled bytecode on
disk. The ratio is that of the whole time to onnx's part of it. The figures are the medians of 5 rounds.
"""

import compileall
import statistics
import subprocess
import sys

from reports import Report, table

import graph_builder

MODULES = ["graph_builder", "onnx_ir", "spox.opset.ai.onnx.v18", "onnx_array_api.graph_api", "onnxscript"]


def seconds(module: str) -> tuple[float, float]:
    """For onnx, and then for the module."""
    program = f"from time import thread_time as t; a=t(); import onnx; b=t(); import {module}; print(b-a, t()-b)"
    first, second = map(float, subprocess.check_output([sys.executable, "-c", program]).split())
    return first, second


def report() -> Report:
    compileall.compile_dir(graph_builder.__path__[0], quiet=1)  # as pip does, but for an editable install
    rounds, rows = [[seconds(module) for module in MODULES] for _ in range(5)], []
    for module, times in zip(MODULES, zip(*rounds, strict=True), strict=True):
        base, own = map(statistics.median, zip(*times, strict=True))
        rows.append([f"`{module}`", f"{base * 1e3:,.0f}", f"{own * 1e3:,.0f}", f"{1 + own / base:.2f}"])
    return Report([table(["module", "onnx, ms", "the module, ms", "ratio to onnx"], rows)])
