"""The small models, MiniLM and piper, each from a `ModelProto` to the tool's own graph and back, with no optimizing.
onnx-array-api keeps the protos of the nodes as they are.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from harness import cpu_seconds, in_turns
from models import samples
from reports import Report, spread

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


def report() -> Report:
    rounds = {name: in_turns(seconds, TOOLS, sample.path) for name, sample in samples().items()}
    ours, *peers = TOOLS
    groups = {peer: {name: min(each[ours]) / min(each[peer]) for name, each in rounds.items()} for peer in peers}
    return Report([spread("ours over", groups, worst=2)])
