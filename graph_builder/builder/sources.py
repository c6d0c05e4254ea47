"""Converts a path, a proto or a builder to a `Model` of the IR."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from onnx import FunctionProto, ModelProto

from graph_builder.builder.compat.proto_views import ProtoViews
from graph_builder.builder.type_updates import BuilderEmitter
from graph_builder.emit.expansion import expand_composites
from graph_builder.emit.opsets.conversion import check_opset
from graph_builder.emit.opsets.versions import DEFAULT_OPSET
from graph_builder.errors import GraphBuilderError, OpsetError, SignatureError, UnsupportedError
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.serde.reader import Reader


class NotAModelError(GraphBuilderError, NotImplementedError, TypeError):
    """What `GraphBuilder(...)` raises for an argument of the wrong kind."""


class _OwnedEmitter(BuilderEmitter):
    """An emitter that is pickled as part of its builder, so that unpickled Vars refer to the unpickled builder."""

    def __init__(self, model: Model, builder: "Builder") -> None:
        super().__init__(model)
        self._builder = builder

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._builder, "_emitter")


class Builder:
    """The internal base class of `GraphBuilder`, whose own members are all public."""

    def __init__(self, model: Model) -> None:
        self._emitter: BuilderEmitter = _OwnedEmitter(model, self)
        self._views = ProtoViews(self._emitter)


def model_of(builder: Builder, typed: bool = True) -> Model:
    """A builder's own model, after reading back the user's changes to live protos."""
    return builder._views.current(typed)


def copy_of(builder: Builder) -> Model:
    return builder._views.initializers.detach(model_of(builder).clone())


def starting_model(start: Any, input_names: Sequence[str] | None = None) -> Model:
    """The model that `GraphBuilder(start, input_names)` begins with."""
    if isinstance(input_names, str):
        raise SignatureError(f"input_names is a list of names, not {input_names!r} alone.")
    if input_names and isinstance(start, (ModelProto, FunctionProto)):
        raise SignatureError("input_names is for a new model. g.rename changes the name of an input that exists.")
    if isinstance(start, Model):
        return start
    if isinstance(start, ModelProto):
        return Reader().model(start)
    if isinstance(start, FunctionProto):
        function = Reader().function(start)
        return Model(function, function.opsets)
    opsets = {"": DEFAULT_OPSET} if start is None else {"": start} if isinstance(start, Integral) else start
    if not isinstance(opsets, Mapping):
        hint = " gb.load reads a file." if isinstance(start, (str, os.PathLike)) else ""
        raise NotAModelError(
            f"a builder starts from an opset, a dict of opsets or a proto, not from a {type(start).__name__}.{hint}"
        )
    return Model(Graph(name="graph"), checked_opsets(opsets))


def checked_opsets(opsets: Mapping[str, Any]) -> dict[str, int]:
    for domain, version in opsets.items():
        is_number = isinstance(version, Integral) and not isinstance(version, bool)
        if domain in ("", "ai.onnx"):
            check_opset(int(version) if is_number else version)
        elif not isinstance(domain, str) or not is_number or version < 1:
            raise OpsetError(f"opsets are positive versions by the name of their domain, not {domain!r}: {version!r}.")
    return {domain: int(version) for domain, version in opsets.items()}


def own_model(source: Any, reader: type[Reader] = Reader) -> Model:
    """A mutable model without composites, from a path, a proto, our builder or onnx-array-api's."""
    if isinstance(source, (str, os.PathLike)):
        from graph_builder.serde.loader import load_model

        return load_model(source, reader)
    if isinstance(source, ModelProto):
        return reader().model(source)
    if isinstance(source, FunctionProto):
        return starting_model(source)
    if isinstance(source, Builder):
        model = copy_of(source)
        expand_composites(model)
        return model
    if hasattr(source, "to_onnx"):
        return starting_model(source.to_onnx(optimize=False))
    raise UnsupportedError(f"a model is given as a path, a ModelProto or a builder, not as a {type(source).__name__}.")
