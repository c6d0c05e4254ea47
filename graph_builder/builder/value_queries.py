"""Queries by name: a value's type, its shape, and whether it is a constant."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from graph_builder.dims import Size, same
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.interface import named_value, parse_type
from graph_builder.errors import DTypeError, GraphError, ShapeError, warn
from graph_builder.ir import name_resolution
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import LOADED, Value
from graph_builder.ops import Trait, has
from graph_builder.ops.call import MAX_CONTENT
from graph_builder.types import Array, Shape, Type, contradicts, is_integer, refined, type_from_proto

_HOW_TO_STATE = "g.set_shape and g.set_type state what inference cannot know."


class ValueQueries:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._constant: dict[Value, bool] = {}
        self._constant_at: object = None

    def value(self, name: Any) -> Value | None:
        """The value of a name that is defined, or is a forward reference."""
        emitter = self._emitter
        emitter.refresh()
        name = name if isinstance(name, str) else getattr(name, "name", name)
        if not isinstance(name, str):
            return None
        value = emitter.root.names.get(name) or emitter.root.forward_refs.get(name) or emitter.namer.former.get(name)
        return value if value is None or value.is_defined() or name in emitter.root.forward_refs else None

    def _existing(self, name: str) -> Value:
        return self.value(name) or named_value(self._emitter, name)

    def has_name(self, name: str) -> bool:
        """Whether a name is defined. This runs no inference, so that a converter may call it at every node."""
        emitter = self._emitter
        name = name if isinstance(name, str) else getattr(name, "name", "")
        names = (emitter.scope + name, name)
        value = next(
            filter(None, (name_resolution.find(emitter.graph, each) for each in names)), emitter.namer.former.get(name)
        )
        return value is not None and value.is_defined()

    def as_shape(self, name: str) -> tuple[Size, ...] | None:
        """The elements of an integer vector or scalar, if inference knows each of them or they are constants."""
        value = self.value(name) or (named_value(self._emitter, name) if self.has_name(name) else None)
        if value is None or not is_integer(value.elem_type) or value.shape is None or len(value.shape) > 1:
            return None
        if value.content is not None and None not in value.content:
            return tuple(value.content)
        length = value.shape[0] if value.shape else 1
        if isinstance(length, int) and length <= MAX_CONTENT and self.is_constant(value.name):
            return tuple(map(int, self.constant(value.name).flat))
        return None

    def has_shape(self, name: str) -> bool:
        return (value := self.value(name)) is not None and value.shape is not None

    def has_type(self, name: str) -> bool:
        return (value := self.value(name)) is not None and value.elem_type != 0

    def shape(self, name: str) -> Shape:
        value = self._existing(name)
        if value.shape is None:
            raise ShapeError(f"the shape of {name!r} is not known. {_HOW_TO_STATE}")
        if value.is_graph_input() and value.declared is not None and not value.flags & LOADED:
            dims = value.declared.type.tensor_type.shape.dim
            if len(dims) == len(value.shape):  # a size that was given as None comes back as None
                return tuple(
                    size if dim.WhichOneof("value") else None for dim, size in zip(dims, value.shape, strict=True)
                )
        return value.shape

    def elem_type(self, name: str) -> int:
        if not (elem_type := self._existing(name).elem_type):
            raise DTypeError(f"the element type of {name!r} is not known. {_HOW_TO_STATE}")
        return elem_type

    def state(self, name: str, dtype: Any, shape: Sequence[Any] | None) -> None:
        """Records a user's type annotation, for what inference cannot know. The name may be defined later."""
        emitter = self._emitter
        stated = parse_type(emitter, dtype, shape)
        if not isinstance(name, str) or not name:
            name = self._existing(name).name
        value = self.value(name) or emitter.root.forward_refs.setdefault(name, Value(name))
        if contradicts(value.type, stated):
            raise (DTypeError if shape is None else ShapeError)(f"{name!r} is {value.type}, so it cannot be {stated}.")
        before = value.type
        if value.is_graph_input():
            declared = type_from_proto(value.declared.type) if value.declared else value.type
            if refined(declared, stated) is not declared:
                value.declare(refined(declared, stated))
                emitter.inference.declare_inputs([value])
        elif not value.is_initializer() and refined(stated, before) is not before:
            emitter.with_type_stated(value, refined(stated, value.stated))
        if value.uses and value.type is not before:
            emitter.root.touch()
        if shape is not None and stated is not None and (value.is_graph_input() or value.flags & LOADED):
            _warn_if_ignored(value, stated)

    def is_constant(self, name: str) -> bool:
        value, graph = self.value(name), self._emitter.model.graph
        if value is None or not value.is_defined():
            return False
        if self._constant_at != (graph, graph.edits):
            self._constant, self._constant_at = {}, (graph, graph.edits)
        known, pending = self._constant, [value]
        while pending:
            each = pending[-1]
            node = each.producer
            if node is None or not self._is_pure(node):
                known[each] = node is None and self._emitter.model.is_fixed(each)
            elif missing := [source for source in node.inputs if source is not None and source not in known]:
                known[each] = False  # provisional until its inputs are known; this also breaks cycles
                pending += missing
                continue
            else:
                known[each] = all(known[source] for source in node.inputs if source is not None)
            pending.pop()
        return known[value]

    def _is_pure(self, node: Node) -> bool:
        is_known = self._emitter.inference.schema(node.domain, node.op_type) is not None
        return is_known and not node.subgraphs and not has(node, Trait.RANDOM)

    def constant(self, name: str) -> Array:
        value = self._existing(name)
        if not self.is_constant(name):
            raise GraphError(f"{name!r} is not a constant: it is known only when the model runs.")
        view = self._compute(value).view()
        view.flags.writeable = False
        return view

    def _compute(self, value: Value) -> Array:
        from graph_builder.passes.constant_folding import evaluate

        emitter = self._emitter
        nodes, sources = ancestry([value])
        arrays = {each: each.tensor.numpy() for each in sources if each.tensor}
        producers = {node: [each.producer for each in node.inputs if each and each.producer] for node in nodes}
        for node in TopologicalSorter(producers).static_order():
            tensor = constant_tensor(emitter.model, node.outputs[0])
            inputs = [arrays[each] if each else None for each in node.inputs]
            with np.errstate(all="ignore"):
                results = [tensor.numpy()] if tensor else evaluate(emitter.inference, node, inputs)
            if results is None:  # we have no NumPy kernel for it, so the runtime computes it
                from graph_builder.run.fetch import compute

                return np.asarray(compute(emitter.model, {}, [value])[0])
            arrays.update(zip(node.outputs, results, strict=True))
        return arrays[value]


def _warn_if_ignored(value: Value, stated: Type) -> None:
    """Warns if `set_shape` conflicts with a model's input or output.

    `set_shape` only refines a type, and the user wants an edit.
    """
    is_loaded_input = value.is_graph_input() and value.flags & LOADED
    for size, wanted in zip(value.shape or (), stated.sizes(), strict=False):
        if isinstance(size, int) and not isinstance(wanted, int) and (wanted is not None or is_loaded_input):
            advice = f"g.generalize({str('batch' if wanted is None else wanted)!r}) makes a fixed batch symbolic."
        elif is_loaded_input and wanted is not None and not same(size, wanted):
            advice = "g.specialize fixes a symbol, and changing the proto in g.inputs renames one."
        else:
            continue
        warn(f"{value.name!r} stays {value.type}: g.set_shape only states what inference cannot know. {advice}")
        return
