"""Warns of unintended float64 that keeps a model from loading in onnxruntime."""

from collections.abc import Sequence

from onnx import TensorProto

from graph_builder import targets
from graph_builder.emit.ir_builder import IRBuilder
from graph_builder.errors import warn
from graph_builder.ir.value import GENERATED, Value
from graph_builder.schemas import Schema
from graph_builder.types import elem_name, is_float

_FARTHEST = 200  # the most values that the search for the cause visits


def warn_of_float64(
    emitter: IRBuilder, schema: Schema, inputs: Sequence[Value | None], operands: Sequence[object]
) -> None:
    """Warns if onnxruntime runs a call in float32 only, and its float64 came from promotion or widens a weight."""
    wide = [index for index, value in enumerate(inputs) if value and value.elem_type == TensorProto.DOUBLE]
    computed = [value for index in wide if isinstance(value := operands[index], Value)]
    if not computed or emitter.inference.conservative or emitter.legalizes:
        return
    variables = [schema.input(index).variable for index in wide]
    if (
        targets.runs(schema, dict.fromkeys(variables, TensorProto.DOUBLE))
        or not targets.runs(schema, dict.fromkeys(variables, TensorProto.FLOAT))
        or targets.runs_as_function(schema, emitter.opset)
    ):
        return
    widened = [schema.input(index).name for index in wide if _is_narrower_array(operands[index])]
    cause = promotion_behind(computed[0])
    if widened or cause:
        warn(
            f"{schema.name} computes in float64 here, which onnxruntime has no kernel for, so the model will not load. "
            + (f"Its {' and '.join(widened)} had to be widened, because " if widened else "That is because ")
            + f"{computed[0].name!r} is float64{cause}. Call .astype(np.float32) on it, or where it starts."
        )


def _is_narrower_array(operand: object) -> bool:
    return str(getattr(operand, "dtype", "")).endswith(("float16", "float32"))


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
