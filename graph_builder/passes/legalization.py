"""The last pass of every export: it fits a model to the runtime that it is for."""

from contextlib import suppress

from onnx import TensorProto

from graph_builder.emit.expansion import without_composites, without_users_operators
from graph_builder.emit.legalization.float64 import has_float32_data
from graph_builder.emit.legalization.nodes import NodeLegalization, Severity, inlined
from graph_builder.emit.opsets.conversion import ir_version_for, standard_opset
from graph_builder.emit.workarounds.misread_graphs import copy_empty_outputs
from graph_builder.errors import OpsetError, UnsupportedError, warn
from graph_builder.infer import Inference
from graph_builder.ir.model import Model
from graph_builder.schemas import canonical_domain, find_schema
from graph_builder.targets import NEWEST, find_target
from graph_builder.targets.target import OLDEST_OPSET, Target


def chosen_target(model: Model, name: str | None) -> Target | None:
    """The target that a call names, or else the one that the model was optimized or quantized for."""
    name = model.target if name is None else name
    return None if name is None else find_target(name)


def legalized(model: Model, target: Target | None = None, inference: Inference | None = None) -> Model:
    """The model as it is exported, which is a copy unless nothing has to change. Raises if it cannot run.

    With the `inference` that has typed its main graph, the model itself may be changed.
    """
    model = without_composites(model)
    if target is None:
        legalization = NodeLegalization(None)
        model = legalization(model, inference)
        legalization.raise_errors()
        for message in legalization.messages(Severity.RECENT_ONLY)[:1]:
            warn(message)
        return model
    model = without_users_operators(model)
    opset = loadable_opset(model, target)
    while True:
        legalization = NodeLegalization(target)
        typed = _at_opset(model, opset, target)
        double = _first_narrowed(typed.model, target)
        result = legalization(typed.model, typed)
        older = [failure.older_opset for failure in legalization.failures]
        if not older or not all(older):
            break
        opset = min(older)
    legalization.raise_errors()
    _fit_versions(result, target)
    if double is not None:
        warn(f"{target.name} computes float64 in float32, so {double!r} and what follows keep about 7 digits.")
    return result


def loadable_opset(model: Model, target: Target) -> int:
    """The opset nearest to the model's own that the target loads."""
    return max(OLDEST_OPSET, min(standard_opset(model.opsets) or OLDEST_OPSET, target.opsets[""]))


def at_best_opset(model: Model, target: Target, may_go_up: bool) -> Model | None:
    """A copy at the target's fastest opset, of those that the model converts to. None if that is its own."""
    from graph_builder.passes.opset_conversion import convert

    own, preferred = standard_opset(model.opsets) or 0, min(target.preferred_opset, target.opsets[""])
    for opset in dict.fromkeys([preferred] * may_go_up + [loadable_opset(model, target)]):
        if opset == own:
            break
        with suppress(OpsetError):
            convert(copy := model.clone(), opset)
            return copy
    return None


def convert_with_warnings(model: Model, opset: int) -> None:
    """Converts in place to an opset that the user chose, and warns if onnxruntime then no longer runs the model."""
    from graph_builder.passes.opset_conversion import convert

    source, newest = standard_opset(model.opsets) or opset, find_target(NEWEST).opsets[""]
    convert(model, opset)
    if source <= newest < opset:
        warn(f"onnxruntime runs opsets up to {newest}, and will not load the model at {opset}.")
    trial = NodeLegalization(None, workarounds=False)
    trial(model)
    for message in trial.messages(Severity.STRANDED)[:1]:
        warn(message)


def _at_opset(model: Model, opset: int, target: Target) -> Inference:
    """The inference that has typed a copy."""
    from graph_builder.passes.opset_conversion import convert

    model = model.clone()
    model.graph.touch()
    if standard_opset(model.opsets) not in (None, opset):
        try:
            convert(model, opset)
        except OpsetError as error:
            raise UnsupportedError(f"the model needs opset {opset} to run in {target.name}, and {error}") from None
    if model.functions and not target.local_functions:
        model = inlined(model) or model
        model.functions = model.functions_used_by(model.graph)
    copy_empty_outputs(model, target.faults)
    inference = Inference(model, conservative=True)
    inference.run()
    return inference


def _fit_versions(model: Model, target: Target) -> None:
    """Lowers the IR version, and the other domains' opsets where no operator in use has changed."""
    from graph_builder.emit.legalization.report import unloadable

    for root in model.roots:
        opsets = model.opsets_of(root)
        for domain, version in opsets.items():
            lower = min(version, target.opsets.get(domain, version)) if canonical_domain(domain) else version
            used = {node.op_type for node in model.nodes() if node.domain == domain} if lower < version else ()
            if all(find_schema(domain, name, version) is find_schema(domain, name, lower) for name in used):
                opsets[domain] = lower
    if model.ir_version and model.ir_version > target.ir_version:
        model.ir_version = ir_version_for(model, model.ir_version, is_lowered=True)
    for message in unloadable(model, target):
        raise UnsupportedError(message)


def _first_narrowed(model: Model, target: Target) -> str | None:
    """The name of the first float64 value, if the target loses digits of it that the user would miss."""
    if not target.float64_as_float32 or has_float32_data(model):
        return None
    values = (*model.graph.inputs, *(value for node in model.nodes() for value in node.outputs))
    return next((value.name for value in values if value.elem_type == TensorProto.DOUBLE), None)
