"""A model's inputs, outputs and named weights, and what users declare about values."""

import operator
from collections.abc import Iterable, Sequence
from itertools import filterfalse
from typing import Any

from onnx import TypeProto, ValueInfoProto

from graph_builder.dims import Dim, Size, parse_size, same
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.literals import as_tensor
from graph_builder.emit.namer import BY_NAME_PREFIX
from graph_builder.emit.opsets.versions import usual_version
from graph_builder.errors import DTypeError, GraphError, ShapeError, warn
from graph_builder.interop import native
from graph_builder.ir import name_resolution
from graph_builder.ir.node import Node
from graph_builder.ir.value import GENERATED, LOADED, PINNED, Value
from graph_builder.schemas import COMPOSITE
from graph_builder.serde.annotations import rename_mentions
from graph_builder.tensors import Tensor
from graph_builder.types import (
    ANONYMOUS,
    TensorType,
    Type,
    contradicts,
    elem_type_of,
    refined,
    type_from_proto,
    without_shape,
)


def named_value(emitter: Emitter, name: str) -> Value:
    """The value of a name that must be defined already. A name in the current scope needs no prefix."""
    if not isinstance(name, str):
        raise GraphError(f"a name is a string, not {name!r:.60}.")
    scoped = emitter.lookup(emitter.scope + name) if emitter.scope else None
    return scoped or emitter.lookup(name) or emitter.root.value(name)


def _size(size: Any, symbols: set[str]) -> Size | None:
    size = native(size)
    if size is None or isinstance(size, Dim):
        return size
    if isinstance(size, str):
        return None if size in ANONYMOUS else parse_size(size, symbols)
    if not hasattr(size, "__index__") or getattr(size, "shape", None) or size < -1:
        raise ShapeError(f"a size is a whole number from 0 up, a name, a Dim or None, not {size!r}.")
    return None if size == -1 else operator.index(size)


def parse_type(emitter: Emitter, dtype: Any, shape: Any) -> Type | None:
    """A type from a dtype and a shape, or from a `TypeProto`."""
    if isinstance(dtype, (TypeProto, Type)):
        return dtype if isinstance(dtype, Type) else emitter.inference.read_type(dtype)
    if isinstance(shape, str) or not (shape is None or hasattr(shape, "__iter__")):
        raise ShapeError(f"a shape is a tuple of sizes, or None if the rank is unknown, not {shape!r}.")
    symbols = emitter.inference.symbols.declared
    return TensorType(elem_type_of(dtype), None if shape is None else [_size(size, symbols) for size in shape])


def declaration(emitter: Emitter, name: str, dtype: Any, shape: Any) -> ValueInfoProto:
    """A user's declaration as a proto. Symbolic sizes keep their original text."""
    info = ValueInfoProto(name=name)
    type_ = parse_type(emitter, dtype, shape)
    if isinstance(dtype, TypeProto):
        info.type.CopyFrom(dtype)
    elif type_ is not None:
        info.type.CopyFrom(type_.proto)
        for dim, size in zip(info.type.tensor_type.shape.dim, () if shape is None else shape, strict=False):
            if isinstance(size, str) and size not in ("", "?", "-1"):
                dim.dim_param = size
    return info


def add_input(emitter: Emitter, info: ValueInfoProto, index: int | None = None) -> Value:
    """Declares an input of the main graph. An initializer of the same name becomes its default."""
    graph = emitter.model.graph
    emitter.ensure_types()
    value = graph.names.get(info.name)
    if value is None or not value.is_initializer() or value.is_graph_input():
        value = name_resolution.define(graph, info.name)
    value.declared = info
    emitter.note_readers(value)
    symbols = emitter.inference.symbols.declared
    unparsed = list(filterfalse(str.isidentifier, symbols))
    graph.inputs.add(value) if index is None else graph.inputs.insert(index, value)
    graph.loaded_length = -1
    emitter.inference.declare_inputs([value])
    if value.is_needed() or any(not same(parse_size(text, symbols), Dim(text)) for text in unparsed):
        graph.touch()  # earlier inference results may be stale
    return value


def add_named_initializer(emitter: Emitter, data: Any, name: str, exists: bool) -> Value:
    """With `exists`, the name may be an initializer's, or that of an input, which then gets a default."""
    emitter.ensure_types()
    tensor, graph = as_tensor(data), emitter.root
    if not isinstance(name, str):
        raise GraphError(f"a name is a string, not {name!r}.")
    holder = graph.names.get(name)
    if holder is None and name and emitter.cursor.graph is graph:
        graph.loaded_length = -1
        return emitter.constant(tensor, name)
    if exists and holder is not None and holder.producer is None:
        return _replace_data(emitter, holder, tensor)
    with emitter.namer.using(emitter.scope, BY_NAME_PREFIX):
        is_computed = holder is not None and holder.producer is not None and not holder.flags & GENERATED
        # A clash with a node's output is left to `check_order`.
        if name and (name in graph.initializers or not is_computed):
            emitter.claim(name)
        graph.loaded_length = -1
        return emitter.constant(tensor, name)


def check_default(value: Value | None, tensor: Tensor) -> None:
    if value is not None and value.is_graph_input() and contradicts(value.type, tensor.type):
        raise ShapeError(f"the default of {value.name!r} is {tensor.type}, and the input is {value.type}.")


def _replace_data(emitter: Emitter, value: Value, tensor: Tensor) -> Value:
    check_default(value, tensor)
    graph, before = emitter.root, (value.type, value.content)
    value._tensor = tensor
    graph.initializers.add(value)
    graph.loaded_length = -1
    emitter.revision += 1
    if not value.is_graph_input():
        emitter.inference.initializer(value)
    if value.is_graph_input() or (value.is_needed() and not same((value.type, value.content), before)):
        graph.touch()
    return value


def import_domains(emitter: Emitter, nodes: Iterable[Node]) -> None:
    """Imports the domains that are missing for nodes that were inserted unchecked, also in their subgraphs."""
    for node in nodes:
        domain = node._domain
        if domain not in emitter.inference.opsets and domain != COMPOSITE and not emitter.inference.opset(domain):
            emitter.import_opset(node.domain, usual_version(emitter, node.domain))
        for subgraph in node.subgraphs:
            import_domains(emitter, subgraph)


def check_output(emitter: Emitter, info: ValueInfoProto) -> None:
    value, declared = emitter.lookup(info.name), type_from_proto(info.type)
    if value is not None and contradicts(without_shape(declared), without_shape(value.type)):
        emitter.refresh()
        if isinstance(value.type, TensorType) and contradicts(without_shape(declared), without_shape(value.type)):
            raise DTypeError(f"the output {info.name!r} is declared as {declared}, but is {value.type}. Cast it.")


def declare_output(emitter: Emitter, info: ValueInfoProto) -> Value:
    """Makes a name an output of the main graph, whether it is defined yet or not."""
    graph = emitter.model.graph
    value = emitter.lookup(info.name) or name_resolution.refer(graph, info.name)
    if value.name != info.name:  # the value was renamed, and the output needs the name that the user gave
        value = emitter.call("", "Identity", [value], {}, [info.name])[0]
    if not value.is_graph_input():
        value.declared, value.flags = info, value.flags & ~(LOADED | GENERATED)
        if type_from_proto(info.type) is TensorType(0):
            info.ClearField("type")  # nothing was declared, so it need not be a tensor
        if contradicts(emitter.inference.read_type(info.type), value.type):
            emitter.refresh()
        emitter.inference.assign(value, value.type, value.content)
        correct_output(emitter, value)
    graph.outputs.add(value)
    graph.loaded_length = -1
    return value


def correct_output(emitter: Emitter, value: Value) -> None:
    """Warns of a declared output type that inference proves wrong, and puts the inferred one in its place."""
    if value.declared is not None and not value.flags & LOADED and not value.is_graph_input():
        declared = emitter.inference.read_type(value.declared.type)
        if contradicts(declared, value.type):
            warn(f"the output {value.name!r} is declared as {declared}, but is {value.type}, which is exported.")
            value.declare(value.type)


def add_output(emitter: Emitter, value: Value, name: str | None, replace: bool) -> Value:
    """Makes a value an output of the main graph.

    It is renamed if its name was generated, and else gets an `Identity`.
    """
    graph = emitter.model.graph
    if emitter.graph is not graph:
        raise GraphError(
            "an output cannot be declared inside a branch, loop body or function. Return the value from it."
        )
    name = value.name if name is None else name
    old = graph.names.get(name) if isinstance(name, str) else None
    if old is value and value.is_graph_output():
        return value
    places = (
        [index for index, output in enumerate(graph.outputs) if output is old] if old and old.is_graph_output() else []
    )
    if places and old is not None:
        if old.is_graph_input():
            raise GraphError(f"{name!r} is both an input and an output, and one name cannot stand for two values.")
        if not replace:
            raise GraphError(
                f"the name {name!r} is given twice: it is an output already. replace=True points it at the new value."
            )
        emitter.rename(old, emitter.fresh_name("value"), GENERATED)
    elif old is not None and old is not value and old.flags & GENERATED and old.flags & PINNED:
        rename_mentions(emitter.model, name, vacant := emitter.fresh_name("value"))
        emitter.rename(old, vacant, GENERATED)
    if old is not value:
        emitter.claim(name)
        if (
            value.flags & GENERATED
            and value.producer
            and value.can_take_name_in(graph)
            and name not in graph.forward_refs
        ):
            emitter.namer.former[value.name] = value
            emitter.rename(value, name)
        else:
            value = emitter.call("", "Identity", [value], {}, [name])[0]
    if value.flags & LOADED and not value.is_graph_input():  # its value_info may be stale, and now matters
        value.declare(type_ := _exported(value))
        if type_ is None:
            value.flags &= ~LOADED  # so that exporting asks for its type
    value.flags &= ~GENERATED
    graph.loaded_length = -1
    with emitter.preserving_types():
        for place in places:
            graph.outputs[place] = value
    if not places:
        graph.outputs.add(value)
    return value


def _exported(value: Value) -> Type | None:
    return refined(value.type, type_from_proto(value.declared.type) if value.declared else None)


def state_shape(emitter: Emitter, value: Value, shape: Sequence[Any]) -> Value:
    stated = parse_type(emitter, value.elem_type, shape)
    if contradicts(value.type, stated):
        raise ShapeError(f"{value.name!r} is {value.type}, so it cannot have the shape {list(shape)}.")
    if value.producer is None or value.graph is not emitter.graph:  # the annotation may hold only in this branch
        value = emitter.op("Identity", value)
    emitter.with_type_stated(value, refined(stated, value.stated))
    return value
