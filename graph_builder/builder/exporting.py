"""What must hold before a model leaves the builder, and optimizing with or without the builder noticing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graph_builder.emit.emitter import Emitter
from graph_builder.emit.interface import correct_output
from graph_builder.errors import DTypeError
from graph_builder.infer import Inference
from graph_builder.ir.model import Model
from graph_builder.ir.value import LOADED
from graph_builder.passes.cleanup import has_leftovers
from graph_builder.passes.options import OptimizationOptions
from graph_builder.types import TensorType

if TYPE_CHECKING:
    from graph_builder.passes.pipeline import Plan
    from graph_builder.passes.report import Report


def exportable(emitter: Emitter, options: OptimizationOptions | None, typed: bool) -> Model:
    """The builder's model, checked; or if the optimizer has anything to do, an optimized copy."""
    model = emitter.model
    model.check_order()
    if not model.graph.is_as_loaded():
        emitter.refresh()
    for node in emitter.unchecked:
        if error := emitter.inference.problems.get(node):
            raise type(error)(f"{node.label}, which was written before its inputs: {error}")
    for value in model.graph.outputs:
        correct_output(emitter, value, stacklevel=4)
    for value in (*model.graph.inputs, *model.graph.outputs) if typed else ():
        is_untyped = value.type is None or (isinstance(value.type, TensorType) and not value.elem_type)
        if is_untyped and not (value.flags & LOADED and value.declared):
            raise DTypeError(
                f"the type of {value.name!r} is not known, and a model's inputs and outputs need one. "
                "State it with g.set_type, or with output_types= on the custom op."
            )
    if options and (options.constant_folding or options.simplify or any(map(has_leftovers, model.roots))):
        from graph_builder.passes.pipeline import Plan, optimize

        model = model.clone()
        optimize(model, Plan(options))
    return model


def remember_names(emitter: Emitter) -> None:
    """Before values are removed: a name or Var that a user holds leads to what took its place, or to a clear error."""
    emitter.journal.clear()
    emitter.revision += 1
    emitter.former.update(emitter.root.names)
    emitter.successors.update((value, name) for name, value in emitter.root.names.items())


def optimize_in_place(emitter: Emitter, plan: Plan, verify: bool, feeds: Any) -> Report:
    from graph_builder.passes.pipeline import optimize

    remember_names(emitter)
    if plan.only_cleans and not verify:
        with emitter.keeping_types():
            return optimize(emitter.model, plan)
    backup = emitter.model.clone()
    try:
        return optimize(emitter.model, plan, verify, feeds)
    except BaseException:
        _restore(emitter, backup)
        raise
    finally:
        emitter.invalidate()
        emitter.needs_types = True


def _restore(emitter: Emitter, backup: Model) -> None:
    """The half-optimized graph gives way to its backup. Vars find their values again by name."""
    model, examples = emitter.model, {value.name: array for value, array in emitter.examples.items()}
    model.graph.discard()
    model.graph, model.functions, model.ir_version = backup.graph, backup.functions, backup.ir_version
    model.opsets.clear()
    model.opsets.update(backup.opsets)
    emitter.root = emitter.graph = model.graph
    emitter.inference, emitter.cache = Inference(model), {}
    emitter.examples = {model.graph.value(name): array for name, array in examples.items()}
