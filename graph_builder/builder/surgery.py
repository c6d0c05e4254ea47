"""Graph surgery: extracting a subgraph, replacing and renaming values, and fixing symbolic sizes."""

import operator
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from copy import deepcopy
from typing import Any

from graph_builder import dims
from graph_builder.builder.assumptions import restrict
from graph_builder.builder.type_updates import (
    BuilderEmitter,
    keeps_types,
    redeclare_changes,
    try_on_copy,
    updating_declarations,
)
from graph_builder.dsl.subgraphs import as_value
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.interface import add_named_initializer, check_default
from graph_builder.emit.literals import as_tensor, is_symbolic
from graph_builder.errors import DTypeError, GraphBuilderError, GraphError, RunError, ShapeError, some_of, suggestion
from graph_builder.interop import native
from graph_builder.ir import clone, extraction
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.origin import Author
from graph_builder.ir.traversal import all_graphs, ancestry, reads
from graph_builder.ir.value import GENERATED, LOADED, PINNED, Value
from graph_builder.ops.call import MAX_CONTENT
from graph_builder.serde.annotations import TRAINING_DOMAIN, named_by, rename_mentions
from graph_builder.tensors import StaleTensor
from graph_builder.types import ANONYMOUS, TensorType, Type, contradicts, refined, without_shape


def listed(given: Any) -> list[Any]:
    """One name or Var, or several, as a list."""
    return [given] if isinstance(given, (str, Var)) or not isinstance(given, Iterable) else list(given)


def values_of(emitter: Emitter, given: Any) -> list[Value]:
    return [_value_of(emitter, item) for item in listed(given)]


def _value_of(emitter: Emitter, given: Any) -> Value:
    if not isinstance(given, (str, Var, Value)):
        raise GraphError(f"a value is given by its name or as a Var, not as {given!r:.60}.")
    return own_value(emitter, given)


def own_value(emitter: Emitter, given: Any, elem_type: int = 0) -> Value:
    """`as_value` for a user's argument, which rejects a `Value` that belongs to another graph."""
    if isinstance(given, Value) and not emitter.graph.is_within(given.graph):
        raise GraphError(f"{given.name!r} is not a value of this graph. g.embed copies from another builder.")
    return as_value(emitter, given, elem_type)


def extract(emitter: Emitter, inputs: Any, outputs: Any) -> Model:
    model, graph = emitter.model, emitter.root
    starts, ends = values_of(emitter, inputs), values_of(emitter, outputs)
    nodes = ancestry(ends, set(starts))[0] if TRAINING_DOMAIN in model.opsets else {}
    cut = extraction.extract(graph, starts, [*ends, *(value for node in nodes for value in named_by(node))])
    del cut.outputs[len(ends) :]
    cut.check_order()
    for value in (*cut.inputs, *cut.outputs):
        _declare_end(value, graph.value(value.name))
    _copy_annotations(graph, cut)
    functions = {key: function.clone() for key, function in model.functions_used_by(cut).items()}
    part = model.with_graph(cut, functions)
    part.fields.pop("training_info", None)
    restrict(part)
    return part


def _copy_annotations(graph: Graph, cut: Graph) -> None:
    """Copies the quantization annotations of extracted values, and the scales that they name, even if unread."""
    for annotation in graph.extra.get("quantization_annotation", ()):
        missing = [entry.value for entry in annotation.quant_parameter_tensor_names if entry.value not in cut.names]
        if annotation.tensor_name in cut.names and all(name in graph.initializers for name in missing):
            for name in dict.fromkeys(missing):
                cut.initializers.add(clone.Copier().define(graph.initializers[name]))
            cut.extra.setdefault("quantization_annotation", []).append(deepcopy(annotation))


def _declare_end(value: Value, original: Value) -> None:
    """Declares an input or output of an extracted graph.

    One with the same role in the original keeps its declaration.
    """
    if original.is_graph_input() and value.declared is not None:
        return
    declared = value.declared_type
    was_output = original.is_graph_output() and not value.is_graph_input()
    type_ = refined(declared, value.type) if was_output else value.type
    if type_ is None or (isinstance(type_, TensorType) and not type_.elem_type):
        raise DTypeError(
            f"the type of {value.name!r} is not known, so the cut cannot end there. State it with g.set_type."
        )
    if type_ is not declared:
        value.declare(type_)
    value.flags |= LOADED


def replace(emitter: BuilderEmitter, old: Any, new: Any) -> None:
    root, source = emitter.root, _value_of(emitter, old)
    with emitter.atomic():
        target = own_value(emitter, new, source.elem_type)
        if target is source:
            return
        _check_replacement(source, target)
        is_local = keeps_types(emitter, source, target)
        if not is_local:
            try_on_copy(
                emitter,
                lambda trial: _redirect_by_name(trial.graph, source.name, target.name),
                f"with {target.type or target.name} in the place of {source.name!r}",
            )
        if not emitter.is_sorted:
            with emitter.preserving_types():
                root.sort()
    with emitter.preserving_types() if is_local else updating_declarations(emitter):
        _redirect(root, source, target)
        if source.is_graph_output():
            emitter.namer.former[target.name] = target
            root.transfer_name(source, target)
            source.declared = None
    emitter.revision += 1
    emitter.is_sorted = True


def replace_weight(emitter: Emitter, weight: Value, data: Any) -> Value:
    """Replaces a weight's data.

    If consumers that `Var`s wrote cannot accept the new data, they become stale: whatever still needs them raises.
    """
    old = weight.tensor if weight.is_initializer() else None
    if old is None or isinstance(data, Var) or is_symbolic(data):
        what = "is not a weight" if old is None else "is a weight, and takes only an array"
        raise GraphError(f"{weight.name!r} {what}, so replace=True does not apply. g.replace redirects any value.")
    name, tensor = weight.name, as_tensor(data)
    emitter.refresh()
    check_default(weight, tensor)

    def set_data(trial: Model) -> None:
        trial.graph.initializers[name] = tensor

    try:
        if weight.is_needed() and (tensor.type is not weight.type or tensor.size <= MAX_CONTENT):
            try_on_copy(emitter, set_data, f"with {tensor.type} as {name!r}")
    except GraphBuilderError as error:
        if weight.is_public() or any(node.origin.author is not Author.VARS for node, _ in weight.uses):
            raise
        # A notebook cell that is rerun with other sizes goes on to add new consumers, and to replace the outputs.
        with emitter.atomic():
            emitter.rename(weight, emitter.fresh_name("value"), GENERATED)
            successor = emitter.constant(tensor, name)
        emitter.root.initializers[weight.name] = StaleTensor(old, f"{name!r} was replaced, and {error}")
        return successor
    with updating_declarations(emitter) if tensor.type is not weight.type else nullcontext():
        add_named_initializer(emitter, tensor, name, exists=True)
    if tensor.size <= MAX_CONTENT and weight.is_needed():  # such as the scales of a Resize, which decide a shape
        emitter.root.touch()
    return weight


def _check_replacement(source: Value, target: Value) -> None:
    if contradicts(without_shape(source.type), without_shape(target.type)):
        raise DTypeError(f"{source.name!r} is {source.type}, and cannot be replaced by {target.type}. Cast that first.")
    if source.is_graph_input() and source.is_graph_output():
        raise GraphError(f"{source.name!r} is both an input and an output, and one name cannot stand for two values.")


def _redirect_by_name(graph: Graph, source: str, target: str) -> None:
    graph.sort()
    _redirect(graph, graph.value(source), graph.value(target))


def _redirect(graph: Graph, source: Value, target: Value) -> None:
    """Redirects the uses of `source` to `target`, except those that compute `target`. A sorted graph stays sorted."""
    readers = {use: reader for use in source.uses if (reader := use[0].enclosing()[-1]) in graph}
    if not readers:
        return
    upstream = _producers_from(graph.in_order(readers.values())[0], target)
    moved = {use: reader for use, reader in readers.items() if reader not in upstream}
    for node, index in moved:
        node.replace_input(index, target)
    for first in graph.in_order(moved.values())[:1]:
        for node in graph.in_order(upstream):
            if first.is_before(node):
                node.move_before(first)


def _producers_from(start: Node, value: Value) -> set[Node]:
    """The nodes that compute a value, except those before `start`."""
    nodes, pending = set(), [value]
    while pending:
        node = pending.pop().producer
        if node is not None and node not in nodes and not node.is_before(start):
            nodes.add(node)
            pending += reads(node)
    return nodes


def rename(emitter: Emitter, old: Any, new: str) -> list[Value]:
    """Renames a value. Returns it, and any value whose generated name had to change to make room."""
    value = _value_of(emitter, old)
    holder = emitter.root.names.get(new) if isinstance(new, str) else None
    if holder is value:
        return []
    with emitter.atomic():
        emitter.claim(new)
        if new in emitter.root.forward_refs and emitter.root.forward_refs[new].is_needed():
            raise GraphError(f"the name {new!r} is not free: it is used, and waits for its definition.")
        if value.flags & PINNED:
            rename_mentions(emitter.model, value.name, new)
        emitter.rename(value, new)
    return [value, holder] if holder else [value]


def specialize(emitter: Emitter, sizes: Mapping[str, Any]) -> None:
    symbols = dims.symbols_of(size for value in emitter.root.inputs for size in _input_sizes(emitter, value))
    symbols.update(filter(None, (name for value in emitter.root.inputs for name in _placeholders(value).values())))
    sizes = {name: native(size) for name, size in sizes.items()}
    for name, size in sizes.items():
        if name not in symbols:
            known = f" They have {some_of(sorted(symbols))}." if symbols else ""
            raise ShapeError(f"no input has the size {name!r}.{suggestion(name, symbols) or known}")
        if not hasattr(size, "__index__") or isinstance(size, (bool, dims.Dim, Var)) or not 0 <= size < 2**63:
            raise ShapeError(f"{name} must be a whole number from 0 up, not {size!r}.")
    fixed = {name: operator.index(size) for name, size in sizes.items()}
    if not fixed:
        return
    try_on_copy(emitter, lambda trial: _fix(emitter, trial, fixed), "with these sizes")
    with updating_declarations(emitter):
        _fix(emitter, emitter.model, fixed)
        emitter.invalidate()
    emitter.fixed_sizes.update(fixed)
    emitter.examples = {value: example for value, example in emitter.examples.items() if _fits(value, example)}


def _named_type(emitter: Emitter, value: Value) -> Type | None:
    """An input's type in the symbols that it was declared with, which an assumption may have replaced since."""
    return refined(emitter.inference.read_type(value.declared.type) if value.declared else None, value.type)


def _input_sizes(emitter: Emitter, value: Value) -> list[dims.Size | None]:
    type_ = _named_type(emitter, value)
    return list(type_.sizes()) if type_ else []


def _placeholders(value: Value) -> dict[int, str]:
    """The axes of an input that have a placeholder name such as "None".

    `specialize` accepts that name for all of them.
    """
    axes = value.declared.type.tensor_type.shape.dim if value.declared else ()
    return {axis: dim.dim_param for axis, dim in enumerate(axes) if dim.dim_param and dim.dim_param in ANONYMOUS}


def _fits(value: Value, example: Any) -> bool:
    from graph_builder.run.fetch import checked_feed

    try:
        checked_feed(value, example)
    except RunError:
        return False
    return True


def _fix(emitter: Emitter, model: Model, sizes: Mapping[str, int]) -> None:
    """Substitutes the sizes into every declared or stated type."""

    def fixed(type_: Type | None) -> Type | None:
        return type_ and type_.map_sizes(lambda size: size if size is None else dims.substitute(size, sizes))

    root, model.assumptions = model.graph, model.assumptions.with_sizes(sizes)
    for value in root.inputs:
        old, named = _named_type(emitter, value), _placeholders(value)
        new = fixed(old)
        if named and isinstance(new, TensorType):
            new = TensorType(new.elem_type, [sizes.get(named.get(i, ""), size) for i, size in enumerate(new.sizes())])
        if new is not None and new is not old:
            if any(size is not None and dims.at_least(-1, size) for size in new.sizes()):
                raise ShapeError(f"the input {value.name!r} would be {new}.")
            if value.tensor and contradicts(new, value.tensor.type):
                raise ShapeError(f"the input {value.name!r} would be {new}, and its default is {value.tensor.type}.")
            redeclare_changes(value, old, new) if value.declared else value.declare(new)
    for graph in all_graphs(root):
        for value in graph.names.values():
            value.stated = fixed(value.stated)
            if value.declared is not None:
                declared = emitter.inference.read_type(value.declared.type)
                redeclare_changes(value, declared, fixed(declared))
