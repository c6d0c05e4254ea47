"""A model as Python source that builds it again."""

from graph_builder.errors import UnsupportedError
from graph_builder.infer import Inference
from graph_builder.ir.graph import Function
from graph_builder.ir.model import Model
from graph_builder.serde.assumptions import applicable_promises, stated_axes
from graph_builder.show.code import assumptions, name_style, var_style
from graph_builder.show.code.expressions import call, literal
from graph_builder.show.code.source import Source
from graph_builder.show.code.suitability import model_suits_vars
from graph_builder.tensors import Tensor

_FIELDS = ("doc_string", "producer_name", "producer_version", "model_version")


def to_code(model: Model, weights_file: str | None = None) -> tuple[str, dict[str, Tensor]]:
    """The source, and the large weights by key. It holds them too, unless it is to read them from `weights_file`.

    The model is consumed: its values' declarations may be removed.
    """
    if isinstance(model.graph, Function):
        raise UnsupportedError("to_code takes a model, not a function. Give it a model that calls the function.")
    model.check_order()
    inference, source = Inference(model), Source()
    inference.run()
    opsets = model.opsets[""] if list(model.opsets) == [""] else model.opsets
    keywords = {"ir_version": str(model.ir_version)} if model.ir_version else {}
    source.line(f"g = {call('gb.GraphBuilder', literal(opsets), keywords=keywords)}")
    fields = {"name": model.graph.name, **{name: model.fields.get(name) for name in _FIELDS}}
    for name, value in (fields | {"metadata": model.metadata}).items():
        if value:
            source.line(f"g.{name} = {literal(value)}")
    promises, axes = applicable_promises(model), stated_axes(model)
    var = (var_style.write if model_suits_vars(inference) else name_style.write)(source, inference)
    assumptions.write(source, promises, axes, var)
    source.line("return g")
    return source.module(weights_file), source.weights
