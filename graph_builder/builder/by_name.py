"""The parts of onnx-array-api's interface that take more than a line."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto

from graph_builder.dsl.calls import call, has_vars
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.interface import named_value, parse_type
from graph_builder.errors import DTypeError, GraphError, ShapeError, SignatureError
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.graph import Graph
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.schemas import is_random
from graph_builder.serde.reader import Reader
from graph_builder.types import Array, Type, contradicts, refined


def make_node(
    emitter: Emitter, op_type: str, inputs: Any, attributes: Iterable[AttributeProto] | None, keywords: dict[str, Any]
) -> Any:
    for attribute in attributes or ():
        if attribute.name in keywords:
            raise SignatureError(f"{op_type}: {attribute.name!r} is given twice.")
        if attribute.HasField("g") or attribute.graphs:
            keywords[attribute.name] = attribute.g if attribute.HasField("g") else list(attribute.graphs)
        else:
            keywords[attribute.name] = Reader().attribute(attribute, Graph())
    operands = (
        [inputs]
        if isinstance(inputs, (str, np.ndarray)) or not isinstance(inputs, Iterable) or hasattr(inputs, "_emitter")
        else list(inputs)
    )
    return call(emitter, "", op_type, operands, keywords, has_vars(operands))


class Knowledge:
    """Answers questions about names: their types, and whether they are constant."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._counters: dict[str, int] = {}
        self._constant: dict[Value, bool] = {}
        self._constant_at = 0

    def value(self, name: Any) -> Value | None:
        emitter = self._emitter
        emitter.refresh()
        name = getattr(name, "name", name)
        value = emitter.root.names.get(name) or emitter.root.awaited.get(name) or emitter.former.get(name)
        return value if value is None or value.is_defined() or name in emitter.root.awaited else None

    def known(self, name: str, what: str) -> Any:
        """A value's `shape` or `elem_type`, which must be known."""
        value = self.value(name) or named_value(self._emitter, name)
        found = getattr(value, what)
        if found is None or found == 0:
            error, word = (ShapeError, "shape") if what == "shape" else (DTypeError, "element type")
            raise error(
                f"the {word} of {name!r} is not known. g.set_shape and g.set_type state what inference cannot know."
            )
        return found

    def state(self, name: str, dtype: Any, shape: Sequence[Any] | None) -> None:
        emitter = self._emitter
        stated: Type | None = parse_type(emitter, dtype, shape)
        value = self.value(name) or emitter.root.awaited.setdefault(name, Value(name))
        if contradicts(value.type, stated):
            raise (DTypeError if shape is None else ShapeError)(f"{name!r} is {value.type}, so it cannot be {stated}.")
        if refined(value.type, stated) is not value.type or (
            shape is not None and value.producer and value.shape != tuple(shape)
        ):
            emitter.with_type_stated(value, refined(stated, value.stated))
            if value.uses:
                emitter.root.touch()

    def unique_name(self, prefix: str) -> str:
        emitter, name = self._emitter, prefix
        while not name or any(
            name in names for names in (emitter.root.names, emitter.root.awaited, emitter.reserved, emitter.former)
        ):
            self._counters[prefix] = self._counters.get(prefix, 1) + 1
            name = f"{prefix}{self._counters[prefix]}"
        emitter.reserved.add(name)
        return name

    def is_constant(self, name: str) -> bool:
        value, model = self.value(name), self._emitter.model
        if self._constant_at != model.graph.edits:
            self._constant, self._constant_at = {}, model.graph.edits
        known, pending = self._constant, [value] if value else []
        while pending:
            node = pending[-1].producer
            if (
                node is None
                or node.subgraphs
                or is_random(node.op_type)
                or not self._emitter.inference.schema(node.domain, node.op_type)
            ):
                known[pending[-1]] = (
                    node is None
                    and pending[-1].is_initializer()
                    and (not pending[-1].is_graph_input() or model.constant(pending[-1]) is not None)
                )
            elif missing := [each for each in node.inputs if each is not None and each not in known]:
                known[pending[-1]] = False  # until its inputs are known, which also ends a cycle
                pending += missing
                continue
            else:
                known[pending[-1]] = all(known[each] for each in node.inputs if each is not None)
            pending.pop()
        return value is not None and known[value]

    def constant(self, name: str) -> Array:
        from graph_builder.passes.folding import evaluate

        emitter, value = self._emitter, self.value(name) or named_value(self._emitter, name)
        if not self.is_constant(name):
            raise GraphError(f"{name!r} is not a constant: it depends on the model's inputs.")
        nodes, sources = ancestry([value])
        arrays = {each: each.tensor.numpy() for each in sources if each.tensor}
        for node in (node for node in emitter.root if node in nodes) if nodes else ():
            tensor = constant_tensor(emitter.model, node.outputs[0])
            with np.errstate(all="ignore"):
                results = (
                    [tensor.numpy()]
                    if tensor
                    else evaluate(emitter.inference, node, [each and arrays[each] for each in node.inputs])
                )
            if results is None:
                from graph_builder.run.fetching import compute

                return compute(emitter.model, {}, [value])[0]  # type: ignore[no-any-return]
            arrays.update(zip(node.outputs, results, strict=True))
        view = arrays[value].view()
        view.flags.writeable = False
        return view
