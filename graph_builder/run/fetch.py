"""Computes any values of a model from feeds, on a copy of the part that they need."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.emit.expansion import expand_composites
from graph_builder.emit.literals import as_array, converted
from graph_builder.errors import GraphBuilderError, RunError, some_of, suggestion
from graph_builder.interop import native
from graph_builder.ir.extraction import extract
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import LOADED, Value
from graph_builder.run.extended_dtypes import has_bfloat16
from graph_builder.run.runtime import Runtime, runnable
from graph_builder.run.size_checks import check_assumptions, check_symbols, promised_about
from graph_builder.targets.target import Target
from graph_builder.tensors import Tensor
from graph_builder.types import (
    DTYPES,
    Array,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
    contradicts,
    elem_type_of,
    without_shape,
)


class Export(NamedTuple):
    """A runtime other than the default one, and what makes a model fit for it."""

    target: Target
    legalize: Callable[[Model], Model]


def checked_feeds(model: Model, feeds: Mapping[str, Any]) -> dict[Value, Any]:
    """The feeds by input, as arrays that fit the declared types and agree on each symbol."""
    if not isinstance(feeds, Mapping):
        raise RunError(f"feeds are a dict of arrays by input name, not of the type {type(feeds).__name__}.")
    inputs = {value.name: value for value in model.graph.inputs}
    given = {}
    for key, feed in feeds.items():
        name = getattr(key, "name", key)
        if name not in inputs:
            hint = suggestion(str(name), inputs) or f" The model has {some_of(inputs) or 'none'}."
            raise RunError(f"the feed {name!r} is not an input.{hint}")
        given[inputs[name]] = native(feed)
    check_assumptions(model, {value: feed for value, feed in given.items() if hasattr(feed, "shape")})
    checked = {value: checked_feed(value, feed) for value, feed in given.items()}
    check_assumptions(model, checked)
    check_symbols(checked)
    return checked


def checked_feed(value: Value, feed: Any, what: str = "feed") -> Any:
    """Validates one feed. Numbers and lists are converted to the input's element type, and an array must have it."""
    return _fitted(value.type, feed, f"the {what} for {value.name!r}")


def _fitted(type_: Type | None, feed: Any, subject: str) -> object:
    if isinstance(type_, OptionalType):
        return None if feed is None else _fitted(type_.element, feed, subject)
    if isinstance(type_, SequenceType):
        if not isinstance(feed, (list, tuple)):
            raise RunError(f"{subject} must be a list, since the input is {type_}.")
        return [_fitted(type_.element, item, f"item {index} of {subject}") for index, item in enumerate(feed)]
    if not isinstance(type_, TensorType) or not type_.elem_type:
        return feed
    if type_.elem_type == TensorProto.STRING and not isinstance(feed, TensorProto):
        _refuse_missing(feed, subject)
    try:
        array = as_array(feed)
        if not hasattr(feed, "dtype") and not isinstance(feed, TensorProto):
            array = converted(array, type_.elem_type)
        given = TensorType(elem_type_of(array.dtype), array.shape)
    except GraphBuilderError as error:
        raise RunError(f"{subject} is not {type_}: {str(error).removesuffix(' Cast the other input.')}") from None
    if contradicts(given, type_):
        raise RunError(f"{subject} is {given}, and must be {type_}.")
    array = array.astype(DTYPES[type_.elem_type], copy=False)
    return _as_text(array, subject) if type_.elem_type == TensorProto.STRING else array


def _refuse_missing(feed: Any, subject: str) -> None:
    """NumPy would turn a NaN in a list of strings into the text "nan"."""
    for item in np.asarray(feed, object).flat:
        if item is None or (isinstance(item, float) and math.isnan(item)):
            raise RunError(f'{subject} holds {item}, which is no string. Models from scikit-learn take "" for a gap.')


def _as_text(array: Array, subject: str) -> Array:
    """ONNX's strings are UTF-8. Given bytes, onnxruntime would read their `repr`."""
    try:
        texts = [item.decode() if isinstance(item, bytes) else str(item) for item in array.flat]
    except UnicodeDecodeError as error:
        raise RunError(f"{subject} holds {error.object!r:.40}, which is not UTF-8 text.") from None
    return np.fromiter(texts, object).reshape(array.shape)


def fetch_values(
    model: Model, feeds: Mapping[str, Any], wanted: Sequence[Value], export: Export | None = None
) -> list[Any]:
    known = checked_feeds(model, feeds)
    if not wanted:
        raise RunError("there is nothing to compute. Declare an output, or name values with fetch=.")
    # A violated assumption could make the run fail, so the values that assumptions refer to are computed first.
    promised = [value for value in promised_about(model) if not unfed(model, ancestry([value], known)[1], known)]
    if promised:
        check_assumptions(model, known | dict(zip(promised, compute(model, known, promised), strict=True)))
    return compute(model, known, wanted, optimized=True, export=export)


def unfed(model: Model, sources: Mapping[Value, None], known: Container[Value]) -> list[str]:
    """The inputs among `sources` that have neither a feed nor a default. Raises for a name that nothing defines."""
    lacking = [value for value in sources if value not in known and not value.is_initializer()]
    if not all(value.is_graph_input() for value in lacking):
        model.check_order()
    return sorted(value.name for value in lacking)


def compute(
    model: Model,
    known: Mapping[Value, Any],
    wanted: Sequence[Value],
    optimized: bool = False,
    export: Export | None = None,
) -> list[Any]:
    """The arrays of `wanted`, given those of inputs or of intermediate values. `optimized` is as for `Runtime`."""
    found = {value: known[value] for value in wanted if value in known}
    found |= {value: _stored(value.tensor, value.name) for value in wanted if value.tensor and value not in found}
    if missing := [value for value in dict.fromkeys(wanted) if value not in found]:
        _, sources = ancestry(missing, known)
        if lacking := unfed(model, sources, known):
            raise RunError(f"there is no feed for the input{'s' * (len(lacking) > 1)} {some_of(lacking)}.")
        fed = {value: known[value] for value in sources if value in known}
        graph = extract(model.graph, fed, missing)
        graph.check_order()
        part = model.with_graph(graph, model.functions_used_by(graph))
        part.fields, part.ir_version = {}, None
        expand_composites(part)
        if export:
            part = export.legalize(part)
        else:
            if not model.is_as_loaded() or has_bfloat16(part):
                part = runnable(part, workarounds=optimized)  # while it has its shapes
            _leave_shapes_open(part)
            for value, copy in zip(fed, part.graph.inputs, strict=True):
                copy.set_inferred(_as_fed(value, fed[value]))
        feeds = {value.name: feed for value, feed in fed.items()}
        results = Runtime(part, optimized=optimized, legalizes=False, target=export and export.target).run(feeds)
        for value, result in zip(missing, results, strict=True):
            found[value] = np.asarray(result, DTYPES[value.elem_type]) if value.elem_type else result
    return [found[value] for value in wanted]


def _stored(tensor: Tensor, name: str) -> Array:
    """A weight, as a runtime would give it."""
    array = tensor.numpy()
    return _as_text(array, repr(name)) if tensor.elem_type == TensorProto.STRING else array.copy()


def _as_fed(value: Value, feed: Any) -> Type | None:
    """The type for a fed input: its rank and static sizes, which some ops need.

    Other sizes stay open, since a branch that is not taken might fail to load with them.
    """
    if not value.elem_type:
        return without_shape(value.type)
    known = value.shape or ()
    return TensorType(
        value.elem_type, [size if same(known[i : i + 1], (size,)) else None for i, size in enumerate(feed.shape)]
    )


def _leave_shapes_open(part: Model) -> None:
    """Drops shape declarations, which may be stale, and names each node for the runtime's error messages."""
    for value in part.graph.names.values():
        node = value.producer
        if node is None or value.is_graph_output() or part.callee(node) or not node.domain:
            value.declared, value.flags = None, value.flags | LOADED
            value.set_inferred(without_shape(value.type))
        if node is not None:
            node.name = node.name or value.name
