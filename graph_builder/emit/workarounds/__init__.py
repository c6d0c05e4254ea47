"""Keeps a model right in onnxruntime's default session, whose graph optimizer miscompiles some valid patterns.

Each workaround detects one such pattern, and returns a semantics-preserving edit that hides it from the optimizer.
Workarounds are applied to a copy at export, so that the builder and our own passes never see them.
"""

from graph_builder.emit.emitter import Emitter
from graph_builder.emit.inline import inline_calls
from graph_builder.emit.opsets.op_writer import writer_for
from graph_builder.emit.recognition import keeping_records
from graph_builder.emit.workarounds import buffer_reuse, fusions, quantized_weights  # noqa: F401 (they fill the registry)
from graph_builder.emit.workarounds.detection import find_edits
from graph_builder.emit.workarounds.eliminations import stale_declarations
from graph_builder.errors import LimitError
from graph_builder.infer import Inference
from graph_builder.ir.call_size import checked_inlined_size
from graph_builder.ir.model import Model
from graph_builder.ops.operands import Operators
from graph_builder.targets import find_target
from graph_builder.targets.target import Target

_OLDEST_OPSET = 7  # the oldest that onnxruntime loads
_MOST_ROUNDS = 4  # a node gets at most one edit in each round


def with_workarounds(model: Model, target: Target | None = None) -> Model:
    """The model itself if it is as it was loaded, or has none of the patterns. Otherwise, an edited copy."""
    if model.is_as_loaded():
        return model
    faults = (target or find_target(None)).faults
    model = _in_main_graph(model, faults)
    # onnxruntime inlines functions first, and a body has types only once it is inlined.
    if model.functions and (flat := _inlined(model)) and (edited := _in_main_graph(flat, faults)) is not flat:
        edited.functions = edited.functions_used_by(edited.graph)
        return edited
    return model


def _inlined(model: Model) -> Model | None:
    try:
        checked_inlined_size(model)
    except LimitError:  # no runtime loads it
        return None
    flat = model.clone()
    inline_calls(flat, flat.functions_callees_first())
    Inference(flat, conservative=True).run()
    return flat


def _in_main_graph(model: Model, faults: frozenset[str]) -> Model:
    if Inference(model).opset() < _OLDEST_OPSET or not (find_edits(model, faults) or stale_declarations(model)):
        return model
    model = model.clone()
    for value in stale_declarations(model):
        value.declare(value.type)
    emitter = Emitter(model, conservative=True)
    emitter.lowers_at_any_opset = True
    emitter.inference.run()  # finds the source of each symbolic size
    with keeping_records(model, model.graph):
        for _ in range(_MOST_ROUNDS):
            edits = find_edits(model, faults)
            for node, edit in edits:
                with emitter.inserting_before(node):
                    edit(Operators(writer_for(emitter)), node)
            if not edits:
                break
    return model
