"""onnx's own inference, for the ops that have no rule here.

Sizes go in under neutral names and are translated back, so that no name of onnx's making is taken for a symbol.
"""

import re

from onnx import NodeProto, TensorProto, checker, helper, shape_inference

from graph_builder.dims import Dim, Size
from graph_builder.errors import DTypeError, OutOfRangeError, ShapeError
from graph_builder.infer.call import Call, Fact
from graph_builder.serde.writer import Writer
from graph_builder.types import TensorType, refined, type_from_proto


def infer_with_onnx(call: Call) -> list[Fact]:
    vague = [Fact(TensorType(elem_type) if elem_type else None) for elem_type in call.elem_types]
    given = {f"in{index}": value for index, value in enumerate(call.inputs) if value is not None}
    aliases: dict[Size | None, Size | None] = {}

    def alias(size: Size | None) -> Size | None:
        return aliases.setdefault(size, Dim(f"s{len(aliases)}")) if isinstance(size, Dim) else size

    types, data = {}, {}
    for name, value in given.items():
        if value.type is None or (isinstance(value.type, TensorType) and not value.elem_type):
            return vague
        types[name] = value.type.map_sizes(alias).proto
        if value.content is not None and all(isinstance(item, (int, float)) for item in value.content):
            data[name] = helper.make_tensor(name, value.elem_type, value.shape, value.content)  # type: ignore[arg-type]
        elif (
            value.elem_type and all(isinstance(size, int) for size in value.shape or ()) and len(value.shape or ()) < 2
        ):
            call.memoizable = False  # the memo's key does not hold floats, such as the scales of a Resize
            if tensor := call.inference.small_constant(value):
                tensor.write(data.setdefault(name, TensorProto()))
    node = node_proto(call)
    opsets = [helper.make_opsetid(*opset) for opset in call.inference.opsets.items()]
    try:
        found = shape_inference.infer_node_outputs(call.schema.source, node, types, data, opset_imports=opsets)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError, IndexError, RuntimeError) as error:
        if any(value.elem_type and value.shape is None for value in given.values()):
            return vague
        raise _translated(error) from None
    originals = {str(neutral): size for size, neutral in aliases.items()}
    return [
        Fact(refined(type_from_proto(found[name], originals.get) if name in found else None, fact.type))
        for name, fact in zip(node.output, vague, strict=True)
    ]


def node_proto(call: Call) -> NodeProto:
    inputs = ["" if value is None else f"in{index}" for index, value in enumerate(call.inputs)]
    outputs = [f"out{index}" for index in range(call.count)]
    node = helper.make_node(call.schema.name, inputs, outputs, domain=call.schema.domain)
    for name, value in call.attrs.items():
        Writer().attribute(node.attribute.add(), name, value)
    return node


def _translated(error: Exception) -> Exception:
    text = re.sub(r"\[\w+Error\] |\s*==> Context.*", "", str(error), flags=re.DOTALL).strip().rstrip(".") + "."
    if "TypeInferenceError" in str(error) or "unsupported type" in text:
        return DTypeError(text)
    return OutOfRangeError(text) if re.search(r"ax[ie]s.*(range|must be in)", text, re.IGNORECASE) else ShapeError(text)
