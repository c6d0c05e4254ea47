"""A `ModelProto` in memory becomes each tool's own graph, and a `ModelProto` again, with no optimizing. The figures are
milliseconds, and in brackets the ratio to graph_builder.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from harness import cpu_seconds, in_turns, table
from models import samples

import graph_builder as gb


def with_onnx_ir(model: onnx.ModelProto) -> Any:
    import onnx_ir as ir

    return ir.to_proto(ir.from_proto(model))


def with_onnx_array_api(model: onnx.ModelProto) -> Any:
    from onnx_array_api.graph_api import GraphBuilder

    return GraphBuilder(model).to_onnx(optimize=False)


TOOLS: dict[str, Callable[[onnx.ModelProto], Any]] = {
    "graph_builder": lambda model: gb.load(model).to_onnx(optimize=False),
    "onnx-ir": with_onnx_ir,
    "onnx-array-api": with_onnx_array_api,
}


def seconds(tool: str, path: Path) -> float:
    model = onnx.load(path)
    return cpu_seconds(lambda: TOOLS[tool](model))


def report() -> str:
    rows = []
    for name, sample in samples().items():
        times = [min(each) for each in in_turns(seconds, TOOLS, sample.path).values()]
        rows.append([name, *(f"{each * 1e3:,.1f} ({each / times[0]:.1f})" for each in times)])
    return table(["model", *TOOLS], rows)
