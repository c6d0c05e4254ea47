"""When float64 may be computed in float32, and where a model's float64 comes from."""

from collections.abc import Sequence

from onnx import TensorProto

from graph_builder.emit.ir_builder import IRBuilder
from graph_builder.emit.opsets.upcast import write_in_type
from graph_builder.ir.model import Model
from graph_builder.ir.value import GENERATED, Value
from graph_builder.ops.call import Call
from graph_builder.ops.registry import Trait, operator_of
from graph_builder.types import elem_name, is_float

_FARTHEST = 200  # the most values that the search for the cause visits
_NEEDS_EVERY_DIGIT = Trait.DISCONTINUOUS | Trait.SELECTS_BY_ORDER | Trait.SELECTS_BY_VALUE | Trait.QUANTIZES


def has_float32_data(model: Model) -> bool:
    """Whether users feed floats, and neither these nor the results have more digits than float32."""
    graph = model.graph
    has_float64 = any(value.elem_type == TensorProto.DOUBLE for value in (*graph.inputs, *graph.outputs))
    return not has_float64 and any(is_float(value.elem_type) for value in graph.inputs)


def write_narrowed(emitter: IRBuilder, call: Call) -> Sequence[Value] | None:
    """Writes a call on float64 in float32, unless a lost digit could change its result by a whole step."""
    doubles = (index for index, value in enumerate(call.inputs) if value and value.elem_type == TensorProto.DOUBLE)
    variable = next((call.schema.input(index).variable for index in doubles), "")
    if not variable or operator_of(call.schema).traits & _NEEDS_EVERY_DIGIT:
        return None
    narrowing = variable, TensorProto.DOUBLE, TensorProto.FLOAT
    return write_in_type(emitter, call.schema, narrowing, call.inputs, call.attrs, call.count)


def promotion_behind(value: Value) -> str:
    """A clause that says where a value's float64 starts, or nothing if it was float64 all along."""
    values = [value]
    for each in values:
        node = each.producer
        if node is None or len(values) > _FARTHEST:
            continue
        source = node.inputs[0] if node.op_type == "Cast" and each.flags & GENERATED else None
        if source is not None and source.elem_type != TensorProto.DOUBLE:
            why = (
                "was cast to float64, or met an array of it"
                if is_float(source.elem_type)
                else "was divided or met a float, which in NumPy gives float64"
            )
            return f", ever since {source.name!r} ({elem_name(source.elem_type)}) {why}"
        values += [read for read in node.inputs if read and read.elem_type == TensorProto.DOUBLE and read not in values]
    return ""
