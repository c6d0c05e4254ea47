"""Computes any values of a model from feeds, on a copy of the part that they need."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder import dims
from graph_builder.emit.literals import as_array, converted
from graph_builder.errors import GraphBuilderError, RunError, some_of, suggestion
from graph_builder.ir.copying import extract
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import LOADED, Value
from graph_builder.run.runtime import Runtime
from graph_builder.types import DTYPES, TensorType, elem_type_of, without_shape


def checked_feeds(model: Model, feeds: Mapping[str, Any]) -> dict[Value, Any]:
    """The feeds by input, as arrays that fit the declared types and agree on each symbol."""
    if not isinstance(feeds, Mapping):
        raise RunError(f"feeds are a dict of arrays by input name, not a {type(feeds).__name__}.")
    inputs = {value.name: value for value in model.graph.inputs}
    checked = {}
    for key, feed in feeds.items():
        name = getattr(key, "name", key)
        if name not in inputs:
            raise RunError(
                f"the feed {name!r} is not an input.{suggestion(str(name), inputs) or f' They are {some_of(inputs)}.'}"
            )
        checked[inputs[name]] = checked_feed(inputs[name], feed)
    check_symbols(checked)
    return checked


def checked_feed(value: Value, feed: Any, what: str = "feed") -> Any:
    if not value.elem_type:
        return feed
    try:
        array = as_array(feed)
        given = TensorType(elem_type_of(array.dtype), array.shape)
        if not hasattr(feed, "dtype") or given.elem_type == TensorProto.STRING:
            array = converted(array, value.elem_type).astype(DTYPES[value.elem_type])
    except GraphBuilderError as error:
        raise RunError(f"the {what} for {value.name!r} is not {value.type}: {error}") from None
    shape = array.shape if value.shape is None else value.shape
    fits = len(shape) == array.ndim and not any(
        a is not None and dims.differ(a, b) for a, b in zip(shape, array.shape, strict=True)
    )
    if not fits or array.dtype != DTYPES[value.elem_type]:
        raise RunError(f"the {what} for {value.name!r} is {given}, and the input is {value.type}.")
    return array


def check_symbols(arrays: Mapping[Value, Any]) -> None:
    pairs = [
        (value, size, actual)
        for value, array in arrays.items()
        for size, actual in zip(value.shape or (), getattr(array, "shape", ()), strict=False)
        if isinstance(size, dims.Dim)
    ]
    found = {size.atom.name: (actual, value) for value, size, actual in reversed(pairs) if size.atom and size.atom.name}
    known = {name: actual for name, (actual, _) in found.items()}
    for value, size, actual in pairs:
        if dims.differ(expected := dims.substitute(size, known), actual):
            others = some_of(dict.fromkeys(found[name][1].name for name in sorted(size.symbols) if name in found))
            raise RunError(f"{size} is {actual} in {value.name!r}, and {expected} by the shape of {others}.")


def fetch_values(model: Model, feeds: Mapping[str, Any], wanted: Sequence[Value]) -> list[Any]:
    if not wanted:
        raise RunError("there is nothing to compute. Declare an output, or name values with fetch=.")
    return compute(model, checked_feeds(model, feeds), wanted)


def compute(model: Model, known: Mapping[Value, Any], wanted: Sequence[Value]) -> list[Any]:
    """The arrays of `wanted`, given those of inputs or of values further on."""
    missing = [value for value in dict.fromkeys(wanted) if value not in known]
    results = dict(known)
    if missing:
        _, sources = ancestry(missing, known)
        if lacking := [value.name for value in sources if value not in known and not value.is_initializer()]:
            raise RunError(f"there is no feed for the input {some_of(sorted(lacking))}.")
        fed = [value for value in sources if value in known]
        part = model.with_graph(extract(model.graph, fed, missing), model.functions)
        part.fields, part.ir_version = {}, None
        part.graph.check_order()
        feeds = _prepare(part, [known[value] for value in fed])
        for value, array in zip(missing, Runtime(part).run(feeds), strict=True):
            results[value] = array.astype(DTYPES[value.elem_type]) if _is_foreign(value) else array
    return [results[value] for value in wanted]


def _is_foreign(value: Value) -> bool:
    """Whether NumPy lacks the type, so that onnxruntime cannot hand it over. float32 holds each such type exactly."""
    return value.elem_type >= TensorProto.BFLOAT16


def _prepare(part: Model, arrays: list[Any]) -> dict[str, Any]:
    """Leaves the runtime nothing but the inputs' element types to check, and returns the feeds by name."""
    graph, feeds = part.graph, {}
    for value in graph.names.values():
        if (
            value.producer is None
            or value.is_graph_output()
            or part.callee(value.producer)
            or not value.producer.domain
        ):
            value.declared, value.flags = None, value.flags | LOADED
            value.type = without_shape(value.type)
    for index, (value, array) in enumerate(zip(list(graph.inputs), arrays, strict=True)):
        if _is_foreign(value):
            carrier = Value(graph.fresh_name(value.name), TensorType(TensorProto.FLOAT))
            cast = Node("Cast", [carrier], {"to": value.elem_type})
            graph.attach_before(cast, next(iter(graph), None))
            value.replace_all_uses_with(cast.outputs[0])
            graph.inputs[index], value, array = carrier, carrier, np.asarray(array, np.float32)
        feeds[value.name] = array
    for index, value in enumerate(graph.outputs):
        if _is_foreign(value):
            graph.append(cast := Node("Cast", [value], {"to": TensorProto.FLOAT}))
            graph.outputs[index] = cast.outputs[0]
    return feeds
