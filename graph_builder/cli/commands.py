"""The commands. Each returns its exit status, and its docstring is its help."""

import json
import zipfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from graph_builder import api
from graph_builder.builder.facade import GraphBuilder
from graph_builder.cli.progress import Progress
from graph_builder.errors import ModelFileError, VerificationError
from graph_builder.infer.diagnosis import problems
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.passes import pipeline
from graph_builder.passes.options import OptimizationOptions
from graph_builder.serde import saving
from graph_builder.serde.atomic import replacing
from graph_builder.serde.loading import load_model
from graph_builder.show import text
from graph_builder.show.code import to_code
from graph_builder.show.code.source import write_weights
from graph_builder.show.tables import table
from graph_builder.types import elem_name, type_from_proto


def _load(path: Path, progress: Progress) -> GraphBuilder:
    progress(f"reading {path.name}")
    return api.load(path)


def _print(progress: Progress, result: str) -> None:
    progress("")
    print(result)


def _feeds(paths: list[Path] | None) -> list[dict[str, Any]] | None:
    feeds = []
    for path in paths or ():
        try:
            with np.load(path) as arrays:
                feeds.append(dict(arrays))
        except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
            raise ModelFileError(f"'{path}' is not an .npz file of arrays, as np.savez writes.") from None
    return feeds or None


def _described(value: Value) -> dict[str, Any]:
    shape = value.shape and [size if size is None or isinstance(size, int) else str(size) for size in value.shape]
    return {
        "name": value.name,
        "type": str(value.type or "?"),
        "dtype": elem_name(value.elem_type) if value.elem_type else None,
        "shape": shape,
    }


def info(arguments: Namespace, progress: Progress) -> int:
    """Print the inputs, outputs, opsets, op counts and weight sizes."""
    progress(f"reading {arguments.model.name}")
    model = load_model(arguments.model)
    graph = model.graph
    for value in (*graph.inputs, *graph.outputs):
        value.type = value.declared and type_from_proto(value.declared.type)
    counts = text.op_counts(model)
    facts = {
        "name": graph.name,
        "ir_version": model.ir_version,
        "opsets": model.opsets,
        "inputs": list(map(_described, graph.inputs)),
        "outputs": list(map(_described, graph.outputs)),
        "nodes": counts.total(),
        "ops": dict(counts.most_common()),
        "functions": [f"{function.domain}.{function.name}" for function in model.functions.values()],
        "initializers": len(graph.initializers),
        "weight_bytes": saving.weight_bytes(model),
        "external_bytes": sum(tensor.nbytes for tensor in model.tensors() if tensor.file),
    }
    _print(progress, json.dumps(facts, indent=2) if arguments.json else text.summary(model, most=None))
    return 0


def check(arguments: Namespace, progress: Progress) -> int:
    """Check the order, the types and the shapes, and list every problem."""
    progress(f"checking {arguments.model.name}")
    found = list(problems(load_model(arguments.model)))
    _print(
        progress,
        "\n".join(
            [
                *map(text.printable, found),
                f"{arguments.model}: {text.counted(len(found), 'problem') if found else 'ok'}",
            ]
        ),
    )
    return int(bool(found))


def optimize(arguments: Namespace, progress: Progress) -> int:
    """Optimize a model, and print its ops and bytes before and after."""
    feeds, g = _feeds(arguments.feeds), _load(arguments.model, progress)
    model = g._current(typed=False)
    before, weights, size = text.op_counts(model), saving.weight_bytes(model), arguments.model.stat().st_size
    was_external = any(tensor.file for tensor in model.tensors())
    if arguments.dim:
        g.specialize(**dict(arguments.dim))
    plan = pipeline.Plan(OptimizationOptions.full(), arguments.opset, progress=progress)
    pipeline.optimize(model, plan, arguments.verify or bool(feeds), feeds)
    progress(f"writing {arguments.output.name}")
    saving.save_model(model, arguments.output, was_external or None, progress)
    after = text.op_counts(model)
    rows = [(text.printable(name), before[name], after[name]) for name, _ in (before + after).most_common()]
    rows += [("nodes", before.total(), after.total()), ("weight bytes", weights, saving.weight_bytes(model))]
    rows += [("model file bytes", size, arguments.output.stat().st_size)]
    _print(progress, table([["op", "before", "after"], *([name, f"{a:,}", f"{b:,}"] for name, a, b in rows)]))
    if arguments.verify or feeds:
        print("verified: the results are the same")
    return 0


def extract(arguments: Namespace, progress: Progress) -> int:
    """Cut out the part between some values."""
    g = _load(arguments.model, progress)
    outputs, inputs = arguments.outputs or [value.name for value in g.graph.outputs], arguments.inputs
    if inputs is None:
        needed = ancestry(map(g.graph.value, outputs))[1]
        inputs = [value.name for value in g.graph.inputs if value in needed]
    part = g.extract(inputs, outputs)._current()
    saving.save_model(part, arguments.output, any(tensor.file for tensor in part.tensors()) or None, progress)
    _print(progress, text.headline(part))
    return 0


def verify(arguments: Namespace, progress: Progress) -> int:
    """Run two models, and print the largest difference for each output."""

    def report(differences: dict[str, float]) -> None:
        _print(
            progress,
            table(
                [
                    ["output", "largest difference"],
                    *([text.printable(name), f"{gap:.3g}"] for name, gap in differences.items()),
                ]
            ),
        )

    progress("running both models")
    try:
        report(api.verify(arguments.a, arguments.b, _feeds(arguments.feeds)))
    except VerificationError as error:
        if error.differences:
            report(error.differences)
        raise VerificationError(str(error).replace("feeds=", "--feeds")) from None
    return 0


def show(arguments: Namespace, progress: Progress) -> int:
    """Print a model as text, or draw it."""
    g, path = _load(arguments.model, progress), arguments.output
    if path is None:
        _print(progress, g.to_text())
    else:
        with replacing(path) as file:
            file.write((g.to_svg() if path.suffix.lower() == ".svg" else g.to_text() + "\n").encode())
    return 0


def code(arguments: Namespace, progress: Progress) -> int:
    """Write Python source that builds the model."""
    progress(f"translating {arguments.model.name}")
    path = arguments.output
    beside = path and path.with_name(f"{path.stem}.weights.npz")
    source, weights = to_code(load_model(arguments.model), beside and beside.name)
    if path is None:
        _print(progress, source.rstrip("\n"))
        return 0
    with replacing(path) as script:
        script.write(source.encode())
        if weights:
            with replacing(beside) as file:
                write_weights(file, weights)
    return 0
