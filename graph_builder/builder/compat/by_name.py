"""Building by name: the calls of onnx-array-api's interface that take more than a line."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto

from graph_builder.builder.embed import embed
from graph_builder.dsl import declare
from graph_builder.dsl.calls import call, has_vars
from graph_builder.dsl.var import Var
from graph_builder.emit import interface
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.literals import as_tensor
from graph_builder.errors import DTypeError, SignatureError
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.value import Value
from graph_builder.serde.reader import Reader
from graph_builder.types import elem_type_of

_OPTIONS = ("outputs", "output_types", "name", "doc_string", "domain", "overload")


def make_node(
    emitter: Emitter,
    op_type: str,
    inputs: Any,
    outputs: Any,
    domain: str,
    attributes: Iterable[AttributeProto] | None,
    keywords: dict[str, Any],
) -> Any:
    if not isinstance(op_type, str) or not op_type:
        raise SignatureError(f"an op type is a non-empty string, not {op_type!r:.60}.")
    if type(inputs) is not list:
        is_one = isinstance(inputs, (str, np.ndarray, Var)) or not isinstance(inputs, Iterable)
        inputs = [inputs] if is_one else list(inputs)
    aside = _read_attributes(op_type, attributes, keywords) if attributes else None
    names = call(emitter, domain or "", op_type, inputs, keywords, has_vars(inputs), outputs)
    if aside:
        with emitter.preserving_types():
            next(reversed(emitter.graph)).attributes.update(aside)
    return names


def _read_attributes(op_type: str, attributes: Iterable[AttributeProto], keywords: dict[str, Any]) -> dict[str, Any]:
    """Adds the attributes to the keywords, and returns those of a custom op that are named like a call's options."""
    aside: dict[str, Any] = {}
    for attribute in attributes:
        if not isinstance(attribute, AttributeProto):
            raise SignatureError(f"{op_type}: attributes= takes AttributeProtos. Give other values as keywords.")
        target = aside if attribute.name in _OPTIONS else keywords
        if attribute.name in target:
            raise SignatureError(f"{op_type}: {attribute.name!r} is given twice.")
        if attribute.HasField("g") or attribute.graphs:
            keywords[attribute.name] = attribute.g if attribute.HasField("g") else list(attribute.graphs)
        else:
            target[attribute.name] = Reader().attribute(attribute, Graph())
    return aside


def make_nodes(
    emitter: Emitter, guest: Model, inputs: Sequence[str], outputs: Sequence[str], prefix: str
) -> str | list[str]:
    inputs, outputs = ([names] if isinstance(names, str) else list(names) for names in (inputs, outputs))
    if len(outputs) != len(guest.graph.outputs):
        raise SignatureError(f"the other builder has {len(guest.graph.outputs)} outputs, not {len(outputs)}.")
    with emitter.atomic():
        for name, value in zip(outputs, embed(emitter, guest, inputs, prefix, strict=False), strict=True):
            call(emitter, "", "Identity", [value], {"outputs": [name]}, False)
    return outputs[0] if len(outputs) == 1 else list(outputs)


def make_outputs(emitter: Emitter, given: Any, dtype: Any, shape: Any) -> str | list[str]:
    """Declares a name or a Var, or a list of them, and returns the name or the names."""
    several = isinstance(given, (list, tuple))
    names: list[str] = [each.name if isinstance(each, Var) else each for each in (given if several else [given])]
    declare.declare_named_outputs(emitter, names, dtype, shape)
    return names if several else names[0]


def make_initializer(emitter: Emitter, data: Any, name: str, external: bool, exists: bool) -> Value:
    name = name or (data.name if isinstance(data, TensorProto) else "")
    value = interface.add_named_initializer(emitter, data, name, exists)
    emitter.model.prefers_external |= external
    return value


def tensor_proto(array: Any, name: str | None) -> TensorProto:
    as_tensor(array).write(proto := TensorProto())
    proto.name = name or ""
    return proto


def elem_type(dtype: Any, strict: bool) -> object:
    """ONNX's code for a dtype. Unless `strict`, what is not a dtype comes back as it is."""
    try:
        return elem_type_of(dtype)
    except DTypeError:
        if strict:
            raise
        return dtype
