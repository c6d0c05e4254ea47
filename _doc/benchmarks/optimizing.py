"""Each tool runs with its default settings, in a process of its own, from a `ModelProto` to a `ModelProto`. The models
are the nine small ones, MiniLM and piper. Nodes are counted in all graphs and functions, without `Constant`. A result
is wrong where onnxruntime refuses it, or where an output differs from the original's by more than 1e-4 plus 0.1%.
"Memory" is the peak of the whole process.
"""

import importlib
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import onnx
from harness import cpu_seconds, in_turns, peak_megabytes, session
from models import Sample, downloaded, samples
from reports import Headline, Report, ratio, spread, table

OURS, OURS_AT_23 = "graph_builder", "ours at opset 23"
TOOLS: dict[str, tuple[str, Callable[[Any, onnx.ModelProto], onnx.ModelProto]]] = {
    OURS: ("graph_builder", lambda tool, model: tool.optimize(model)),
    OURS_AT_23: ("graph_builder", lambda tool, model: tool.optimize(model, opset=23)),
    "onnxscript": ("onnxscript.optimizer", lambda tool, model: tool.optimize(model)),
    "onnxslim": ("onnxslim", lambda tool, model: tool.slim(model)),
    "onnxsim": ("onnxsim", lambda tool, model: tool.simplify(model)[0]),
    "onnxoptimizer": ("onnxoptimizer", lambda tool, model: tool.optimize(model)),
}


class Outcome(NamedTuple):
    nodes: int
    is_right: bool
    seconds: float
    megabytes: float


def count_nodes(model: onnx.ModelProto) -> int:
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for node in nodes:
        nodes += [inner for each in node.attribute for graph in (each.g, *each.graphs) for inner in graph.node]
    return sum(node.op_type != "Constant" for node in nodes)


def gives_same_results(sample: Sample, optimized: onnx.ModelProto) -> bool:
    original = session(sample.path, optimized=False)
    expected = [array for feeds in sample.feeds for array in original.run(None, feeds)]
    try:
        rewritten = session(optimized, optimized=False)
        found = [array for feeds in sample.feeds for array in rewritten.run(None, feeds)]
    except Exception:  # onnxruntime's errors have no base of their own
        return False
    return all(a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-4) for a, b in zip(found, expected, strict=True))


_first_outcomes: dict[tuple[str, Path], Outcome] = {}


def outcome(name: str, sample: Sample) -> Outcome:
    """Only the time is measured anew after the first call, since checking the result takes memory too."""
    module, optimize = TOOLS[name]
    tool, models = importlib.import_module(module), [onnx.load(sample.path)]
    seconds, megabytes = cpu_seconds(lambda: models.append(optimize(tool, models[0]))), peak_megabytes()
    if (key := (name, sample.path)) not in _first_outcomes:
        _first_outcomes[key] = Outcome(count_nodes(models[1]), gives_same_results(sample, models[1]), 0, megabytes)
    return _first_outcomes[key]._replace(seconds=seconds)


def best_outcomes(name: str, sample: Sample) -> dict[str, Outcome]:
    """onnxruntime has none of piper's random operators at opset 23."""
    tools = [tool for tool in TOOLS if (name, tool) != ("piper", OURS_AT_23)]
    return {tool: min(outcomes) for tool, outcomes in in_turns(outcome, tools, sample).items()}


def report() -> Report:
    results = {name: best_outcomes(name, sample) for name, sample in samples().items()}
    peers, small = [tool for tool in TOOLS if tool not in (OURS, OURS_AT_23)], results.keys() - downloaded()

    def ratios(field: str, tool: str, other: str) -> dict[str, float]:
        rows = {name: row for name, row in results.items() if tool in row}
        return {name: getattr(row[tool], field) / getattr(row[other], field) for name, row in rows.items()}

    def mean(field: str, tool: str, other: str) -> str:
        return ratio(geometric_mean(ratios(field, tool, other).values()))

    def wrong(tool: str) -> str:
        return ", ".join(name for name, row in results.items() if tool in row and not row[tool].is_right) or "none"

    times = {peer: ratios("seconds", OURS, peer) for peer in peers}
    times["onnxsim, on the small ones"] = {name: times["onnxsim"][name] for name in small}
    fewest = [
        row[OURS].nodes / min(row[peer].nodes for peer in peers if row[peer].is_right) for row in results.values()
    ]
    rows = [[peer, mean("nodes", OURS, peer), mean("megabytes", OURS, peer), wrong(peer)] for peer in peers]
    return Report(
        [
            spread("our time over", times, worst=2),
            table(["ours over", "nodes left", "memory", "the peer's wrong results"], rows),
            f"Our wrong results: {wrong(OURS)}, and with `opset=23`: {wrong(OURS_AT_23)}. That setting leaves "
            f"{mean('nodes', OURS_AT_23, OURS)} as many nodes as the defaults, and takes "
            f"{mean('seconds', OURS_AT_23, OURS)} times as long.",
        ],
        [
            Headline("optimizing", "onnxsim", times["onnxsim"].values()),
            Headline("nodes left by optimizing", "the best of four", fewest),
        ],
    )
