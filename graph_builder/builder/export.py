"""The checks before a model is exported, and optimization of the builder's model, in place or on a copy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from onnx import FunctionProto

from graph_builder.builder.embed import as_function
from graph_builder.builder.type_updates import BuilderEmitter
from graph_builder.builder.value_queries import ValueQueries
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.expansion import expand_composites, without_composites
from graph_builder.emit.interface import correct_output, import_domains
from graph_builder.emit.legalization.nodes import NodeLegalization
from graph_builder.errors import DTypeError
from graph_builder.infer import Inference
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import RecursiveGraphIterator, all_graphs, ancestry
from graph_builder.ir.value import LOADED, Value
from graph_builder.passes.budget import Budget
from graph_builder.passes.cleanup import has_leftovers
from graph_builder.passes.legalization import chosen_target, legalized
from graph_builder.passes.options import OptimizationOptions
from graph_builder.passes.tied_weights import has_tied_weights
from graph_builder.passes.weight_names import WeightNames
from graph_builder.serde.in_memory import weight_bytes
from graph_builder.serde.writer import Writer
from graph_builder.types import TensorType

if TYPE_CHECKING:
    from graph_builder.passes.report import Report
    from graph_builder.passes.request import Request


def exportable(
    emitter: BuilderEmitter, options: OptimizationOptions | None, target: str | None = None, typed: bool = True
) -> Model:
    """The builder's model, checked; or if the optimizer or legalization has anything to do, a changed copy."""
    model = emitter.model
    chosen = chosen_target(model, target)
    model.check_order()
    if model.graph.edits:
        import_domains(emitter, model.graph)
    if not model.graph.is_as_loaded():
        emitter.refresh()
    _check_late_nodes(emitter)
    for value in model.graph.outputs:
        correct_output(emitter, value)
    for value in (*model.graph.inputs, *model.graph.outputs) if typed else ():
        _check_typed(emitter, value)
    rewrites = bool(options and (options.constant_folding or options.simplify))
    is_only_loaded = model.is_as_loaded() and not rewrites
    model = without_composites(model)
    if options and (rewrites or any(map(has_leftovers, model.roots)) or has_tied_weights(model)):
        from graph_builder.passes.pipeline import optimize, optimize_and_legalize
        from graph_builder.passes.request import Request

        model = model.clone() if model is emitter.model else model
        request = Request(options, target=chosen, exports=True, reports=False)
        if rewrites and typed:
            return optimize_and_legalize(model, request)
        optimize(model, request)
    if is_only_loaded and not chosen:
        return model
    if typed or chosen:
        return legalized(model, chosen)
    legalization = NodeLegalization(None, workarounds=False)  # which would depend on the function's callers
    model = legalization(model)
    legalization.raise_errors()
    return model


def _check_late_nodes(emitter: Emitter) -> None:
    """Raises for nodes that could not be checked when written: those with a forward reference, and their users."""
    if not emitter.unchecked or not emitter.inference.problems:
        return
    late: set[Value | None] = set()
    for node in RecursiveGraphIterator(emitter.model.graph):
        if node in emitter.unchecked or not late.isdisjoint(node.inputs):
            is_loaded = any(value.flags & LOADED for value in node.enclosing()[-1].outputs)
            if not is_loaded and (error := emitter.inference.problems.get(node)):
                raise type(error)(f"{node.label}, whose inputs were not known when it was written: {error}")
            late.update(value for each in node.enclosing() for value in each.outputs)


def _check_typed(emitter: Emitter, value: Value) -> None:
    if value.flags & LOADED and value.declared is not None:
        return
    emitter.ensure_types()
    if value.type is None or (isinstance(value.type, TensorType) and not value.elem_type):
        upstream, _ = ancestry([value])
        for node, error in emitter.inference.problems.items():
            if node in upstream:
                raise type(error)(f"the output {value.name!r} has no type, because {node.label} cannot run: {error}")
        raise DTypeError(
            f"the type of {value.name!r} is not known, and a model's inputs and outputs need one. "
            "State it with g.set_type, or with output_types= on the custom op."
        )


def function_proto(
    emitter: BuilderEmitter, options: OptimizationOptions | None, domain: str | None, target: str | None
) -> FunctionProto:
    model = exportable(emitter, options, target, typed=False)
    if domain is None:
        domain = model.graph.domain if isinstance(model.graph, Function) else "local"
    return Writer().function(FunctionProto(), as_function(model, domain, model.graph.name))


def clean(emitter: BuilderEmitter, remove: Callable[[Graph], None]) -> None:
    """Runs one cleanup pass. The graph may be out of order, unless that makes a name ambiguous."""
    model = emitter.model
    with emitter.preserving_types():
        if any(graph.redefinitions for root in model.roots for graph in all_graphs(root)):
            model.check_order()
        emitter.remember_names()
        for root in model.roots:
            remove(root)


def fold(emitter: BuilderEmitter, constant_size: int) -> None:
    """Constant folding alone. It removes no name, since a converter may keep using a weight after folding it."""
    from graph_builder.passes import constant_folding

    model = emitter.model
    model.check_order()
    emitter.expand_composites()
    emitter.sync_edits()
    budget = Budget(weight_bytes(model), constant_size)
    with _keeping_names(emitter):
        for root in model.roots:
            constant_folding.constants_to_initializers(root)
            constant_folding.fold_constants(Inference(model, root, conservative=True), budget, WeightNames(), False)


@contextmanager
def _keeping_names(emitter: Emitter) -> Iterator[None]:
    """Keeps computed values alive as temporary outputs.

    Weights are restored afterwards instead, so that folding counts them as freed.
    """
    graph, queries = emitter.model.graph, ValueQueries(emitter)
    values, count = list(graph.names.values()), len(graph.outputs)
    graph.outputs += [value for value in values if value.producer and not queries.is_constant(value.name)]
    try:
        yield
    finally:
        del graph.outputs[count:]
        for value in values:
            if value.tensor and not value.is_defined():
                graph.initializers.add(value)
        emitter.undo_log.clear()
        emitter.needs_types = True


def freeze(emitter: BuilderEmitter, names: Sequence[str]) -> None:
    from graph_builder.passes import overridable

    overridable.freeze(emitter.model, names)
    emitter.invalidate()
    emitter.needs_types = True


def strip(emitter: BuilderEmitter) -> None:
    from graph_builder.passes import strip_metadata

    emitter.model.check_order()
    emitter.expand_composites()
    strip_metadata.strip(emitter.model)


def optimize_in_place(emitter: BuilderEmitter, request: Request, verify: bool = False, feeds: Any = None) -> Report:
    from graph_builder.passes.pipeline import optimize

    emitter.remember_names()
    if request.only_cleans and not verify:
        emitter.expand_composites()
        with emitter.preserving_types():
            return optimize(emitter.model, request)
    with _all_or_nothing(emitter):
        report = optimize(emitter.model, request, verify, feeds)
    # The Var of a weight must not come to stand for its transpose, which has taken over the name.
    rebound, namer = set(report.rebound), emitter.namer
    namer.successors = {value: name for value, name in namer.successors.items() if name not in rebound}
    return report


def expand(emitter: BuilderEmitter, domains: Sequence[str]) -> None:
    from graph_builder.passes import expansion

    emitter.model.check_order()
    emitter.remember_names()
    with _all_or_nothing(emitter):
        expand_composites(emitter.model)
        expansion.expand(emitter.model, domains)


@contextmanager
def _all_or_nothing(emitter: BuilderEmitter) -> Iterator[None]:
    emitter.sync_edits()
    backup = emitter.model.clone()
    try:
        yield
    except BaseException:
        _restore(emitter, backup)
        raise
    finally:
        emitter.invalidate()
        emitter.needs_types = True


def take_over(emitter: BuilderEmitter, changed: Model) -> None:
    """Replaces the builder's model with a transformed copy."""
    emitter.remember_names()
    emitter.examples = {value: array for value, array in emitter.examples.items() if value.name in changed.graph.names}
    _restore(emitter, changed)
    emitter.invalidate()
    emitter.needs_types = True


def _restore(emitter: Emitter, backup: Model) -> None:
    """Replaces the half-optimized graph with its backup. Vars look their values up again by name."""
    model, examples = emitter.model, {value.name: array for value, array in emitter.examples.items()}
    model.graph.discard()
    model.graph, model.functions, model.ir_version = backup.graph, backup.functions, backup.ir_version
    model.has_composites = backup.has_composites
    model.opsets.clear()
    model.opsets.update(backup.opsets)
    emitter.root = emitter.cursor.graph = model.graph
    emitter.inference = Inference(model)
    emitter.value_cache.clear()
    emitter.examples = {model.graph.value(name): array for name, array in examples.items()}
