"""onnx's own inference, for the ops that have no rule here.

Sizes go in under neutral names and are translated back, so that no name of onnx's making is taken for a symbol. Some of
its rules read a size that they do not know as 0, so it is not trusted while sizes are symbolic.
"""

import re
from collections.abc import Callable

from onnx import NodeProto, TensorProto, checker, helper, shape_inference

from graph_builder.dims import Dim, Size, same
from graph_builder.errors import DTypeError, GraphBuilderError, OutOfRangeError, ShapeError
from graph_builder.ops.call import Call, Fact
from graph_builder.serde.writer import Writer
from graph_builder.types import TensorType, Type, refined, type_from_proto


def infer_with_onnx(call: Call) -> list[Fact]:
    vague = [TensorType(elem_type) if elem_type else None for elem_type in call.elem_types]
    given = [value for value in call.inputs if value is not None]
    if any(value.type is None or (isinstance(value.type, TensorType) and not value.elem_type) for value in given):
        return list(map(Fact, vague))
    lacks_a_rank = any(value.elem_type and value.shape is None for value in given)
    aliases: dict[Size | None, Size | None] = {}

    def alias(size: Size | None) -> Size | None:
        return aliases.setdefault(size, Dim(f"s{len(aliases)}")) if isinstance(size, Dim) else size

    def trusted(size: Size | None) -> Size | None:
        if isinstance(size, int):
            return None if lacks_a_rank or (size == 0 and aliases) else size
        return next((original for original, neutral in aliases.items() if same(neutral, size)), None)

    try:
        found = [type_ and type_.map_sizes(trusted) for type_ in _ask(call, alias)]
    except GraphBuilderError:
        if lacks_a_rank:
            return list(map(Fact, vague))
        if not aliases:
            raise
        # The call is wrong only if it is refused for sizes that are numbers too.
        found = _ask(call, lambda size: size if isinstance(size, int) else 1)
        found = [type_ and type_.map_sizes(lambda _: None) for type_ in found]
    return [Fact(refined(*pair)) for pair in zip(found, vague, strict=True)]


def _ask(call: Call, map_size: Callable[[Size | None], Size | None]) -> list[Type | None]:
    types, data = {}, {}
    for index, value in enumerate(call.inputs):
        if value is None or value.type is None:
            continue
        name, shape = f"in{index}", value.shape or ()
        types[name] = value.type.map_sizes(map_size).proto
        if value.content is not None and all(isinstance(item, (int, float)) for item in value.content):
            data[name] = helper.make_tensor(name, value.elem_type, shape, value.content)  # type: ignore[arg-type]
        elif value.elem_type and len(shape) < 2 and all(isinstance(size, int) for size in shape):
            call.memoizable = False  # the memo's key does not hold floats, such as the scales of a Resize
            if tensor := call.inference.small_constant(value):
                tensor.write(data.setdefault(name, TensorProto()))
    node = node_proto(call)
    opsets = [helper.make_opsetid(*opset) for opset in call.inference.opsets.items()]
    try:
        found = shape_inference.infer_node_outputs(call.schema.source, node, types, data, opset_imports=opsets)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError, IndexError, RuntimeError) as error:
        raise _translated(error) from None
    return [type_from_proto(found[name]) if name in found else None for name in node.output]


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
