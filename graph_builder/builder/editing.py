"""Cutting, redirecting, renaming, and fixing symbols."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from graph_builder import dims
from graph_builder.dsl.tracing import as_value
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import DTypeError, GraphError, ShapeError, some_of, suggestion
from graph_builder.infer.declarations import redeclare
from graph_builder.ir import copying
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import all_graphs, ancestry
from graph_builder.ir.value import LOADED, PINNED, Value
from graph_builder.serde.annotations import rename_mentions
from graph_builder.types import ContainerType, TensorType, contradicts, without_shape


def values_of(emitter: Emitter, given: Any) -> list[Value]:
    """The values for one name or Var, or for a list of them."""
    items = given if isinstance(given, (list, tuple)) else [given]
    if not all(isinstance(item, (str, Value)) or hasattr(item, "_emitter") for item in items):
        raise GraphError(f"values are given by name or as Vars, not as {given!r:.60}.")
    return [as_value(emitter, item) for item in items]


def extract(emitter: Emitter, inputs: Any, outputs: Any) -> Model:
    model = emitter.model
    cut = copying.extract(model.graph, values_of(emitter, inputs), values_of(emitter, outputs))
    cut.check_order()
    public = {value.name for value in (*model.graph.inputs, *model.graph.outputs)}
    for value in (*cut.inputs, *cut.outputs):
        if value.name not in public or value.declared is None:
            if value.type is None or (isinstance(value.type, TensorType) and not value.elem_type):
                raise DTypeError(
                    f"the type of {value.name!r} is not known, so the cut cannot end there. State it with g.set_type."
                )
            redeclare(value, value.type)
            value.flags |= LOADED
    annotations = [
        each
        for each in model.graph.extra.get("quantization_annotation", ())
        if all(
            name in cut.names
            for name in (each.tensor_name, *(entry.value for entry in each.quant_parameter_tensor_names))
        )
    ]
    cut.extra = {"quantization_annotation": deepcopy(annotations)} if annotations else {}
    part = model.with_graph(cut, {})
    part.fields.pop("training_info", None)
    part.functions = {key: function.clone() for key, function in model.functions_used_by(cut).items()}  # type: ignore[misc]
    return part


@contextmanager
def _following_types(emitter: Emitter) -> Iterator[None]:
    """For edits that change shapes on purpose: whatever was declared for a value whose type changed follows it."""
    declared = [
        value for graph in all_graphs(emitter.root) for value in graph.names.values() if value.declared is not None
    ]
    before = {
        value.name if value.is_graph_output() and value.graph is emitter.root else value: value.type
        for value in declared
    }
    yield
    emitter.root.touch()
    emitter.refresh()
    for key, old in before.items():
        value = emitter.root.names.get(key) if isinstance(key, str) else key
        if value is not None and value.type is not old and not (value.is_graph_input() and value.graph is emitter.root):
            redeclare(value, value.type or without_shape(old))


def replace(emitter: Emitter, old: Any, new: Any) -> None:
    (source,) = values_of(emitter, old)
    with emitter.atomic():
        target = as_value(emitter, new, source.elem_type)
        if contradicts(without_shape(source.type), without_shape(target.type)):
            raise DTypeError(
                f"{source.name!r} is {source.type}, and cannot be replaced by {target.type}. Cast that first."
            )
        if source.is_graph_input() and source.is_graph_output():
            raise GraphError(
                f"{source.name!r} is both an input and an output, and one name cannot stand for two values."
            )
    if target is source:
        return
    upstream, _ = ancestry([target])

    def computes_target(node: Node) -> bool:
        return node._enclosing()[-1] in upstream

    with _following_types(emitter):
        for node, index in list(source.uses):
            if not computes_target(node):
                node.replace_input(index, target)
        if source.is_graph_output():
            emitter.former[target.name] = target
            emitter.root._hand_over(source, target)
            source.declared = None
        emitter.root.sort()


def rename(emitter: Emitter, old: Any, new: str) -> None:
    (value,) = values_of(emitter, old)
    if value.name == new:
        return
    if new in emitter.root.awaited and emitter.root.awaited[new].is_needed():
        raise GraphError(f"the name {new!r} is not free: it is used, and waits for its definition.")
    with emitter.atomic():
        emitter.claim(new)
        if value.flags & PINNED:
            rename_mentions(emitter.model, value.name, new)
        emitter.rename(value, new)


def specialize(emitter: Emitter, sizes: Mapping[str, Any]) -> None:
    graph = emitter.model.graph
    symbols = dims.symbols_of(size for value in graph.inputs if value.type for size in value.type.sizes())
    for name, size in sizes.items():
        if name not in symbols:
            known = f" They have {some_of(sorted(symbols))}." if symbols else ""
            raise ShapeError(f"no input has the size {name!r}.{suggestion(name, symbols) or known}")
        if not hasattr(size, "__index__") or isinstance(size, dims.Dim) or size < 0:
            raise ShapeError(f"{name} must be a whole number from 0 up, not {size!r}.")
    fixed = {name: operator.index(size) for name, size in sizes.items()}
    _check_fits(emitter.model, fixed, emitter.inference.problems)
    with _following_types(emitter):
        _fix(emitter.model, fixed)
    emitter.fixed_sizes.update(fixed)
    emitter.examples = {
        value: array
        for value, array in emitter.examples.items()
        if not contradicts(value.type, TensorType(0, getattr(array, "shape", None)))
    }


def _fix(model: Model, fixed: Mapping[str, int]) -> None:
    def fix(size: Any) -> Any:
        return size if size is None else dims.substitute(size, fixed)

    for value in model.graph.inputs:
        if isinstance(value.type, (TensorType, ContainerType)) and (new := value.type.map_sizes(fix)) is not value.type:
            if any(size is not None and dims.at_least(-1, size) for size in new.sizes()):
                raise ShapeError(f"the input {value.name!r} would be {new}.")
            redeclare(value, new)
    for graph in all_graphs(model.graph):
        for value in graph.names.values():
            value.stated = value.stated and value.stated.map_sizes(fix)


def _check_fits(model: Model, fixed: Mapping[str, int], known: Iterable[Node]) -> None:
    """Tries the sizes on a copy, and refuses those with which the model could never run."""
    trial = Emitter(model.clone())
    _fix(trial.model, fixed)
    trial.inference.run()
    old = {node.label for node in known}
    for node, error in trial.inference.problems.items():
        if node.graph is trial.root and node.label not in old:
            raise ShapeError(f"with these sizes, {node.label} cannot run: {error}")
