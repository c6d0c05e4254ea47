"""Each tool runs with its default settings, from a `ModelProto` to a `ModelProto`. Nodes are counted in all graphs and
functions, without `Constant`. A count is marked "wrong" where onnxruntime refuses the result, or where an output
differs from the original's by more than 1e-4 plus 0.1% on the model's stored inputs.
"""

import importlib
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from harness import cpu_seconds, in_new_process, in_turns, peak_megabytes, table
from models import Sample, samples, session

OURS, OURS_AT_23 = "graph_builder", "with opset=23"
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
    original = session(onnx.load(sample.path))
    expected = [array for feeds in sample.feeds for array in original.run(None, feeds)]
    try:
        rewritten = session(optimized)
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
    tools = [tool for tool in TOOLS if (name, tool) != ("piper", OURS_AT_23)]
    return {tool: min(outcomes) for tool, outcomes in in_turns(outcome, tools, sample).items()}


def run_times(sample: Sample) -> str:
    import graph_builder as gb

    model = onnx.load(sample.path)
    versions = {"original": model, OURS: gb.optimize(model), OURS_AT_23: gb.optimize(model, opset=23)}
    rows = []
    for optimized in (False, True):
        sessions = [session(each, optimized) for each in versions.values()]
        rounds = [[_seconds_to_run(each, sample) for each in sessions] for _ in range(30)]
        times = [min(column) for column in zip(*rounds, strict=True)]
        rows.append(["on" if optimized else "off", *(f"{each * 1e3:.1f} ({each / times[0]:.2f})" for each in times)])
    return table(["onnxruntime's own optimizations", *versions], rows)


def _seconds_to_run(runner: Any, sample: Sample) -> float:
    return cpu_seconds(lambda: runner.run(None, sample.feeds[0]))


def report() -> str:
    results = {name: best_outcomes(name, sample) for name, sample in samples().items()}

    def tabulate(cell: Callable[[Outcome, Outcome], str]) -> list[list[str]]:
        return [[name, *(cell(row[t], row[OURS]) if t in row else "–" for t in TOOLS)] for name, row in results.items()]

    def saved(tool: str, names: list[str]) -> float:
        peers = [[o.nodes for t, o in results[n].items() if o.is_right and t not in (OURS, OURS_AT_23)] for n in names]
        return 1 - statistics.geometric_mean(results[n][tool].nodes / min(p) for n, p in zip(names, peers, strict=True))

    models = {name: onnx.load(sample.path) for name, sample in samples().items()}
    transformers = [
        n for n, model in models.items() if "Softmax" in {e.op_type for e in model.graph.node} and n != "piper"
    ]
    counts = tabulate(lambda each, _: f"{each.nodes:,}{'' if each.is_right else ' (wrong)'}")
    return "\n\n".join(
        [
            "Nodes left:",
            table(["model", "before", *TOOLS], [[n, f"{count_nodes(models[n]):,}", *row] for n, *row in counts]),
            f"In the geometric mean, graph_builder leaves {saved(OURS, list(results)):.1%} fewer nodes than the best\n"
            f"peer that is right. With `opset=23`, the transformers have {saved(OURS_AT_23, transformers):.1%} fewer.\n"
            "piper is not converted, since onnxruntime has no random operators at that opset.",
            "Seconds, and in brackets the ratio to graph_builder:",
            table(
                ["model", *TOOLS],
                tabulate(lambda each, ours: f"{each.seconds:.3f} ({each.seconds / ours.seconds:.1f})"),
            ),
            "Peak memory of the whole process, in MB:",
            table(["model", *TOOLS], tabulate(lambda each, _: f"{each.megabytes:,.0f}")),
            "Milliseconds for onnxruntime to run MiniLM on 4 × 64 tokens with one thread, and the ratio:",
            in_new_process(run_times, samples()["MiniLM"]),
        ]
    )
