"""The commands. Each returns its exit status, and its docstring is its help."""

import json
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from graph_builder import api
from graph_builder.builder.facade import GraphBuilder
from graph_builder.builder.sources import model_of
from graph_builder.cli.console import Console
from graph_builder.cli.feed_files import read_feeds
from graph_builder.emit.legalization.report import obstacles
from graph_builder.errors import ModelFileError, OrderError, SignatureError, VerificationError
from graph_builder.infer.diagnosis import problems
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.passes import pipeline, strip_metadata
from graph_builder.passes.legalization import legalized
from graph_builder.passes.options import OptimizationOptions
from graph_builder.passes.request import Request
from graph_builder.serde import atomic, in_memory, saver
from graph_builder.serde.loader import load_model
from graph_builder.serde.references import locations_in
from graph_builder.show import text
from graph_builder.show.code import to_code
from graph_builder.show.code.archive import write_weights
from graph_builder.show.tables import table
from graph_builder.targets import find_target
from graph_builder.targets.target import Target
from graph_builder.types import elem_name


def info(arguments: Namespace, console: Console) -> int:
    """Print the inputs, outputs, opsets, op counts and weight sizes."""
    console.progress(f"reading {arguments.model.name}")
    model = load_model(arguments.model)
    for value in (*model.graph.inputs, *model.graph.outputs):
        value.type = value.declared_type
    console.result(json.dumps(_facts(model), indent=2) if arguments.json else text.summary(model, most=None))
    return 0


def _facts(model: Model) -> dict[str, object]:
    graph, counts = model.graph, text.op_counts(model)
    return {
        "name": graph.name,
        "ir_version": model.ir_version,
        "opsets": model.opsets,
        "inputs": list(map(_described, graph.inputs)),
        "outputs": list(map(_described, graph.outputs)),
        "nodes": counts.total(),
        "ops": dict(counts.most_common()),
        "functions": [f"{function.domain}.{function.name}" for function in model.functions.values()],
        "initializers": len(graph.initializers),
        "weight_bytes": in_memory.weight_bytes(model),
        "external_bytes": in_memory.external_bytes(model),
    }


def _described(value: Value) -> dict[str, object]:
    shape = value.shape and [size if size is None or isinstance(size, int) else str(size) for size in value.shape]
    return {
        "name": value.name,
        "type": str(value.type or "?"),
        "dtype": elem_name(value.elem_type) if value.elem_type else None,
        "shape": shape,
    }


def check(arguments: Namespace, console: Console) -> int:
    """Check the order, the types, the shapes and the checksums, and list every problem."""
    console.progress(f"checking {arguments.model.name}")
    model = load_model(arguments.model)
    found = list(problems(model))
    for file in model.data_files:
        try:
            file.verify()
        except ModelFileError as error:
            found.append(str(error))
    doubts: list[str] = []
    for obstacle in obstacles(model, arguments.target) if arguments.target and not found else ():
        (found if obstacle.is_certain else doubts).append(obstacle.message)
    for message in doubts:
        console.complain("warning", message)
    verdict = f"{arguments.model}: {text.counted(len(found), 'problem') if found else 'ok'}"
    console.result("\n".join(map(text.printable, [*found, verdict])))
    return 1 if found else 0


def optimize(arguments: Namespace, console: Console) -> int:
    """Optimize a model, and print its ops and bytes before and after."""
    atomic.check_target(arguments.output)
    feeds, g = read_feeds(arguments.feeds), _load(arguments.model, console)
    model, verifies = model_of(g, typed=False), arguments.verify or feeds is not None
    _sort_if_needed(model, console)
    before, sizes_before = text.op_counts(model), _sizes(model, arguments.model)
    if arguments.dim:
        g.specialize(**dict(arguments.dim))
    was_external = in_memory.external_bytes(model) > 0
    if arguments.freeze is not None:
        g.freeze(*arguments.freeze)
    if arguments.dynamic_batch is not None or arguments.batch_axis:
        symbol = "batch" if arguments.dynamic_batch is None else arguments.dynamic_batch
        g.generalize(symbol, axis=dict(arguments.batch_axis or ()) or 0)
    request = Request(
        OptimizationOptions.full(),
        arguments.opset,
        progress=console.progress,
        skip=arguments.skip,
        assume_finite=arguments.assume_finite,
        expand=arguments.expand,
        target=arguments.target,
        picks_opset=arguments.target is not None,
        exports=True,
    )
    report = pipeline.optimize(model, request, verifies, feeds)
    if arguments.strip:
        strip_metadata.strip(model)
    model = _save(model, arguments.output, was_external, console, arguments.target)
    after, sizes_after = text.op_counts(model), _sizes(model, arguments.output)
    rows = [(text.printable(name), before[name], after[name]) for name, _ in (before + after).most_common()]
    rows += [(name, sizes_before[name], sizes_after[name]) for name in sizes_before]
    console.result(report.headline)
    console.result(table([["op", "before", "after"], *([name, f"{a:,}", f"{b:,}"] for name, a, b in rows if a or b)]))
    for sentence in report.not_done:
        console.result(sentence)
    if verifies:
        console.result("verified: the results are the same")
    return 0


def _sort_if_needed(model: Model, console: Console) -> None:
    """Raises for a fault in the order that moving nodes does not mend."""
    try:
        model.check_order()
    except OrderError:
        with suppress(OrderError):  # check_order explains a cycle better
            model.sort()
        model.check_order()
        console.result("sorted: the nodes were out of order")


def _sizes(model: Model, path: Path) -> dict[str, int]:
    return {
        "nodes": sum(1 for _ in model.nodes()),
        "weight bytes": in_memory.weight_bytes(model),
        "model file bytes": path.stat().st_size,
        "data file bytes": sum((path.parent / each).stat().st_size for each in locations_in(path)),
    }


def quantize(arguments: Namespace, console: Console) -> int:
    """Take a model to int8, int4 or float16, and print what became of each layer."""
    from graph_builder.quantization import pipeline
    from graph_builder.quantization.request import Request

    atomic.check_target(arguments.output)
    request = Request(
        arguments.to,
        read_feeds(arguments.feeds),
        arguments.tolerance,
        arguments.skip,
        arguments.target or find_target(None),
    )
    console.progress(f"reading {arguments.model.name}")
    model = load_model(arguments.model)
    quantized, report = pipeline.quantize(model, request)
    _save(quantized, arguments.output, in_memory.external_bytes(model) > 0, console, arguments.target)
    console.result(str(report))
    return 0


def export(arguments: Namespace, console: Console) -> int:
    """Convert a model of transformers, check it against PyTorch, and write it with its tokenizer and configuration."""
    from graph_builder.frontends.packages import require

    require("torch", "transformers", "onnxruntime")
    if arguments.feeds and not arguments.quantize:
        raise SignatureError("feeds= guide a quantization, so they need --quantize.")
    feeds, target = read_feeds(arguments.feeds), arguments.target or find_target("onnxruntime")
    console.progress("loading transformers")
    from graph_builder.frontends.transformers.export import export

    done = export(arguments.name, arguments.output, arguments.task, target, arguments.quantize, feeds, console.progress)
    console.result(text.headline(done.model))
    console.result(f"checked against PyTorch: the relative error is {done.error:.1g}")
    if done.quantized_error is not None:
        console.result(
            f"in {arguments.quantize}, that of {done.model.graph.outputs[0].name} is {done.quantized_error:.2g}"
        )
    for note in done.notes:
        console.result(text.printable(note))
    console.result(text.printable(f"wrote {', '.join(done.files)} to {arguments.output}"))
    return 0


def extract(arguments: Namespace, console: Console) -> int:
    """Cut out the part between some values."""
    g = _load(arguments.model, console)
    outputs, inputs = arguments.outputs or [value.name for value in g.graph.outputs], arguments.inputs
    if inputs is None:
        _, needed = ancestry(map(g.graph.value, outputs))
        inputs = [value.name for value in g.graph.inputs if value in needed]
    part = model_of(g.extract(inputs, outputs))
    _save(part, arguments.output, in_memory.external_bytes(part) > 0, console)
    console.result(text.headline(part))
    return 0


def verify(arguments: Namespace, console: Console) -> int:
    """Run two models, and print the largest difference for each output."""

    def report(differences: dict[str, float]) -> None:
        rows = [[text.printable(name), f"{gap:.3g}"] for name, gap in differences.items()]
        console.result(table([["output", "largest difference"], *rows]))

    console.progress("running both models")
    try:
        report(
            api.verify(
                arguments.a,
                arguments.b,
                read_feeds(arguments.feeds),
                tolerance=arguments.tolerance,
                target=arguments.target and arguments.target.name,
            )
        )
    except VerificationError as error:
        if error.differences:
            report(error.differences)
        raise
    return 0


def compare(arguments: Namespace, console: Console) -> int:
    """Run two models, and print how far each output is off and where they first differ."""
    console.progress("running both models")
    report = api.compare(arguments.a, arguments.b, read_feeds(arguments.feeds))
    console.result(str(report))
    return 0 if report.first_difference is None else 1


def profile(arguments: Namespace, console: Console) -> int:
    """Print a model's operations and memory, and with feeds where its time goes."""
    feeds, g = read_feeds(arguments.feeds), _load(arguments.model, console)
    if arguments.dim:
        g.specialize(**dict(arguments.dim))
    console.progress(f"profiling {arguments.model.name}")
    report = api.profile(g, feeds)
    if arguments.output:
        with atomic.replacing(arguments.output) as file:
            file.write(report.to_svg().encode())
    console.result(str(report))
    return 0


def show(arguments: Namespace, console: Console) -> int:
    """Print a model as text, or draw it."""
    g, path = _load(arguments.model, console), arguments.output
    console.progress(f"laying out {arguments.model.name}")
    if path is None:
        console.result(g.to_text())
    else:
        with atomic.replacing(path) as file:
            file.write((g.to_svg() if path.suffix.lower() == ".svg" else g.to_text() + "\n").encode())
    return 0


def code(arguments: Namespace, console: Console) -> int:
    """Write Python source that builds the model."""
    console.progress(f"translating {arguments.model.name}")
    model, path = load_model(arguments.model), arguments.output
    if path is None:
        console.result(to_code(model)[0].rstrip("\n"))
        return 0
    beside = path.with_name(f"{path.stem}.weights.npz")
    with atomic.replacing(path) as script:
        source, weights = to_code(model, beside.name)
        script.write(source.encode())
        if weights:
            with atomic.replacing(beside) as file:
                write_weights(file, weights)
    return 0


def _load(path: Path, console: Console) -> GraphBuilder:
    console.progress(f"reading {path.name}")
    return api.load(path)


def _save(model: Model, path: Path, was_external: bool, console: Console, target: Target | None = None) -> Model:
    """Saves a model, and returns what was written. One that was loaded with a data file is saved with one."""
    console.progress(f"writing {path.name}")
    model = legalized(model, target)
    saver.save_model(model, path, was_external or None, console.progress)
    return model
