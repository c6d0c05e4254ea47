"""A model as Python source that builds it again."""

from graph_builder.infer import Inference
from graph_builder.ir.model import Model
from graph_builder.show.code import by_name, by_var
from graph_builder.show.code.source import Source
from graph_builder.tensors import Tensor

_FIELDS = ("doc_string", "producer_name", "producer_version", "model_version")


def to_code(model: Model, weights_file: str | None = None) -> tuple[str, dict[str, Tensor]]:
    """The source, and the large weights by key. They are inside it too, unless it is to read them from `weights_file`."""
    model.check_order()
    inference, source = Inference(model), Source()
    inference.run()
    ir_version = f", ir_version={model.ir_version}" if model.ir_version else ""
    opsets = model.opsets[""] if list(model.opsets) == [""] else model.opsets
    source.line(f"g = gb.GraphBuilder({opsets!r}{ir_version})")
    fields = {
        "name": model.graph.name,
        **{name: model.fields.get(name) for name in _FIELDS},
        "metadata": model.metadata,
    }
    for name, value in fields.items():
        if value:
            source.line(f"g.{name} = {value!r}")
    if by_var.can_write(inference):
        by_var.write(source, inference)
    else:
        by_name.write(source, inference)
    source.line("return g")
    return source.module(weights_file), source.weights
