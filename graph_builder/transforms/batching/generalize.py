"""`g.generalize`: gives a dynamic batch axis to a model that was exported for a batch of 1."""

import math
from collections.abc import Mapping
from typing import Any

from graph_builder.dims import Dim, known_in, same, symbols_of
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import GraphError, OutOfRangeError, ShapeError, SignatureError, some_of, suggestion
from graph_builder.ir.clone import Copier
from graph_builder.ir.graph import Graph
from graph_builder.ir.malformed import check_well_formed
from graph_builder.ir.value import GENERATED, PINNED, Value
from graph_builder.ops.operands import Operand
from graph_builder.ops.tensor_ops import replaced
from graph_builder.transforms.batching.batch_values import BatchValues
from graph_builder.transforms.batching.vectorizer import batch_graph
from graph_builder.transforms.batching.vmap import warn_of_loops
from graph_builder.transforms.replay import Replay
from graph_builder.transforms.transform_builder import TransformBuilder
from graph_builder.types import TensorType

_CHOICE = "Choose the inputs and their axes with axis={'x': 0} (`--batch-axis x=0`)."


def generalize_model(source: Emitter, symbol: str, inputs: Any, axis: Any) -> Emitter:
    """An emitter with a new model, which shares its weights and functions with the old one."""
    old = source.root
    source.model.check_order()
    check_well_formed(source.model)
    axes = batch_axes(old, symbol, inputs, axis)
    emitter, sources = _copy_inputs(source, axes, symbol)
    builder, mark = TransformBuilder(emitter), emitter.mark()
    batch, row = BatchValues(builder, Dim(symbol), prefers_merges=True), emitter.new_subgraph("row")
    with emitter.inside(row):
        singles = {}
        for value, place in axes.items():
            tensor = builder.op.wrap(sources[value])
            single = emitter.add_input(
                emitter.fresh_name("row"), TensorType(value.elem_type, replaced(tensor.shape, place, 1))
            )
            rows, singles[value] = batch.empty(single), single
            batch.known[single] = rows.keep(rows.layout_merged_into(place), tensor)
        replay = Replay(builder, sources | singles)
        replay.all(old)
    for node, copy in zip(old, replay.nodes, strict=True):
        copy.name = node.name
    outputs = [replay[value] for value in old.outputs]
    batch_graph(batch, row, outputs)
    results = [_with_batch_axis(batch, value, next(iter(axes.values()))) for value in outputs]
    row.discard()
    _finish(emitter, old, results)
    emitter.prune(mark, [])
    for node, copy in zip(old, replay.nodes, strict=True):
        if (kept := batch.copies.get(copy)) is not None and kept.graph is not None:
            kept.name = node.name
            for value, heir in zip(node.outputs, kept.outputs, strict=True):
                if value.name and value.name not in emitter.root.names and not heir.is_graph_output():
                    heir.name = value.name
                    heir.flags |= value.flags & (GENERATED | PINNED)
    warn_of_loops(batch)
    return emitter


def batch_axes(graph: Graph, symbol: str, inputs: Any, axis: Any) -> dict[Value, int]:
    """The inputs that get the batch, and the axis of each. Its size is 1, or free."""
    if not isinstance(symbol, str) or not symbol.isidentifier():
        raise SignatureError(f"the batch's size is a name such as 'batch', not {symbol!r:.60}.")
    if not graph.outputs:
        raise GraphError("the model has no outputs. Declare them first.")
    by_name = {value.name: value for value in graph.inputs}
    if inputs is None:
        fed = [value for value in graph.inputs if not value.is_initializer() and value.shape != ()]
        inputs = list(axis) if isinstance(axis, Mapping) else [value.name for value in fed]
    axes = {}
    for given in inputs if isinstance(inputs, (list, tuple, set)) else [inputs]:
        name = getattr(given, "name", given)
        if not isinstance(name, str) or name not in by_name:
            hint = suggestion(str(name), by_name) or f" It has {some_of(by_name)}."
            raise GraphError(f"the model has no input {name!r:.60}.{hint}")
        axes[by_name[name]] = _checked_axis(by_name[name], axis.get(name, 0) if isinstance(axis, Mapping) else axis)
    if not axes:
        raise ShapeError("no input has an axis that could hold the batch.")
    others = symbols_of(
        size for value in graph.inputs for index, size in enumerate(value.shape or ()) if index != axes.get(value)
    )
    for value, index in axes.items():
        if others & symbols_of([size := (value.shape or ())[index]]):
            raise ShapeError(f"{_not_one(value, index)}, but {size}, which other axes have too. {_CHOICE}")
    if symbol in others:
        raise ShapeError(f"an input already has the size {symbol!r}. Choose another name.")
    return {value: axes[value] for value in graph.inputs if value in axes}


def _checked_axis(value: Value, axis: Any) -> int:
    if isinstance(axis, bool) or not hasattr(axis, "__index__"):
        raise SignatureError(f"axis is an int, or a dict of them by the inputs' names, not {axis!r:.60}.")
    shape = value.shape
    if shape is not None and not -len(shape) <= axis < len(shape):
        raise OutOfRangeError(f"the input {value.name!r} is {value.type}, and has no axis {axis}.")
    size = None if shape is None else shape[axis]
    if shape is None or not (same(size, 1) or (isinstance(size, Dim) and size.atom and size.atom.name)):
        raise ShapeError(f"{_not_one(value, axis)}. {_CHOICE}")
    return int(axis) % len(shape)


def _not_one(value: Value, axis: int) -> str:
    return f"the input {value.name!r} is {value.type or 'of no known type'}, and its axis {axis} is not 1"


def _copy_inputs(source: Emitter, axes: Mapping[Value, int], symbol: str) -> tuple[Emitter, dict[Value, Value]]:
    """An emitter for a graph with copies of the inputs and initializers, and no nodes yet."""
    old, graph, copier = source.root, Graph(name=source.root.name), Copier()
    graph.doc_string, graph.metadata, graph.extra = old.doc_string, dict(old.metadata), dict(old.extra)
    copier.fill(graph, old.inputs, old.initializers.values(), [], [])
    for value, axis in axes.items():
        copy = copier.defined(value)
        copy.declare(copy.declared_type if copy.declared and copy.declared.type.tensor_type.shape.dim else value.type)
        assert copy.declared is not None
        copy.declared.type.tensor_type.shape.dim[axis].dim_param = symbol
    emitter = Emitter(source.model.with_graph(graph, dict(source.model.functions)))
    emitter.namer.serial, emitter.namer.reserved = source.namer.serial, {*old.names, *source.namer.reserved}
    emitter.refresh()
    return emitter, {value: copier.defined(value) for value in (*old.inputs, *old.initializers.values())}


def _with_batch_axis(batch: BatchValues, value: Value, preferred: int) -> Operand:
    """The batch takes the place of a 1: on the inputs' axis, or where the nodes have put it. Else it comes first."""
    rows, shape = batch.rows(value), value.shape or ()
    ones = [axis for axis, size in enumerate(shape) if same(size, 1)]
    natural = [axis for axis in ones if known_in(math.prod(rows.shape[:axis]), rows.outers())]
    places = [preferred] if preferred in ones else natural or [axis for axis in ones if axis == 0]
    return rows.tensor(rows.layout_merged_into(places[0]) if places else rows.layout_with_axis(0))


def _finish(emitter: Emitter, old: Graph, results: list[Operand]) -> None:
    """Gives the results the outputs' names and declarations."""
    graph = emitter.root
    for output, result in zip(old.outputs, results, strict=True):
        value = graph.names.get(output.name)
        if value is None:
            value = result.value
            if value.producer is None or value.is_graph_output():
                value = emitter.op("Identity", value)
            value.name, value.declared = output.name, output.declared
            value.declare(_declaration(output, value))
        elif value is not result.value:
            raise GraphError(f"the output {output.name!r} is an input or a weight, and cannot get a batch of its own.")
        graph.outputs.add(value)


def _declaration(old: Value, new: Value) -> TensorType:
    """The axes that stay keep the names that they were declared with."""
    before, shape, named = old.shape, new.shape, old.declared_type
    if not (isinstance(named, TensorType) and before and shape and len(named.shape or ()) == len(before)):
        return TensorType(new.elem_type or old.elem_type, shape)
    extra = len(shape) - len(before)
    sizes = zip(before, shape[extra:], named.sizes(), strict=True)
    return TensorType(new.elem_type, [*shape[:extra], *(now if same(was, 1) else name for was, now, name in sizes)])
