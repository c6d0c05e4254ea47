"""Vectorizes a graph: visits the nodes that compute one row of a batch, and emits nodes that compute all rows.

A node is batched by its batching rule, or by merging the batch into one of its own batch axes, whichever moves less
data. Failing that, it is decomposed into simpler operators, and failing that too, it runs in a loop.
"""

from collections.abc import Sequence
from functools import partial

from onnx import TensorProto

from graph_builder.dims import Dim, known_in
from graph_builder.dsl.assertions import assertion, failure_flag
from graph_builder.dsl.var import Var
from graph_builder.emit.recognition import recognize
from graph_builder.errors import OpsetError, UnsupportedError
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.provenance import MARK
from graph_builder.ir.traversal import ancestry, reads
from graph_builder.ir.value import OMITTED, Value
from graph_builder.ops.call import UnknownError
from graph_builder.ops.registry import Trait, has, operator
from graph_builder.ops.standard.tensor.slices import FAR
from graph_builder.ops.tensor_ops import full
from graph_builder.ops.trait_rules import batch_axes_rule, batching_rule
from graph_builder.ops.transform_calls import Batch
from graph_builder.schemas import is_defined_by_user
from graph_builder.transforms.batching.batch_values import BatchValues, Predicate, Ragged
from graph_builder.transforms.batching.batched_tensor import BatchedTensor
from graph_builder.transforms.batching.control_flow_rules import CONTROL_BATCHING, any_of
from graph_builder.transforms.batching.merged_axes import cheapest_merge, write_merged
from graph_builder.transforms.dependence import control_kind, find_random_node
from graph_builder.transforms.replay import Replay, decompose_node
from graph_builder.transforms.transform_builder import as_list, attribute_errors_to
from graph_builder.types import TensorType


def batch_graph(batch: BatchValues, graph: Graph, outputs: Sequence[Value]) -> None:
    """Batches the nodes that the outputs need. The graph's inputs must be known."""
    for value in outputs:
        if value.graph is graph and not value.is_needed():  # rules ask whether an optional output is needed
            graph.outputs.add(value)
    nodes, sources = ancestry(outputs, Predicate(lambda value: value.graph is not graph))
    for value in sources:
        if value.graph is graph and value.tensor and value not in batch.known:
            batch.known[value] = batch.builder.emitter.constant(value.tensor)
    for node in graph.in_order(nodes):
        with attribute_errors_to(node, "batched"):
            (_part_of_composite if MARK in node.name else _node)(batch, node)


def _part_of_composite(batch: BatchValues, node: Node) -> None:
    """The operator is batched in the place of its body, or else the nodes that are written get the mark."""
    emitter = batch.builder.emitter
    found, start = recognize(emitter.model, node), emitter.mark()
    if found and any(map(batch.is_batched, found.inputs)) and _decompose(batch, node):
        return
    _node(batch, node)
    for each in emitter.made_since(start):
        if not has(each, Trait.MOVES | Trait.RESHAPES):  # other readers may share these
            each.annotate_like(node)


def _node(batch: BatchValues, node: Node) -> None:
    emitter, read = batch.builder.emitter, reads(node)
    if not any(map(batch.is_batched, read)) and not find_random_node(
        emitter.model, node
    ):  # each row draws its own numbers
        replay = Replay(batch.builder, {value: batch.shared(value).value for value in read})
        batch.copies[node] = copy = replay.node(node)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            batch.share(old, batch.builder.op.wrap(new))
        return
    if problem := emitter.inference.problems.get(node):
        raise problem
    if (flag := failure_flag(node)) and not any(map(batch.is_ragged, (*read, flag))):
        return _assertion(batch, node, flag)
    if not has(node, Trait.SHAPE_ONLY) and all(_is_empty(batch, value) for value in node.outputs):
        for value in node.outputs:
            batch.bind(value, full(batch.builder.op, (batch.size, *batch.empty(value).shape), 0, value.elem_type))
        return
    ragged = {value: found for value in read if isinstance(found := batch.known.get(value), Ragged)}
    if not ragged and _apply_rule(batch, node):
        return
    # What reads a sequence may be written as reading the tensors that the sequence was made of.
    if not any(isinstance(value.type, TensorType) for value in ragged) and _decompose(batch, node):
        return
    outputs = [value for value in node.outputs if not value.flags & OMITTED]
    mark = next(iter(ragged.values()), Ragged(node))
    batch.known.update(dict.fromkeys(outputs, mark))
    sizes = [item for value in outputs for item in value.content or () if isinstance(item, Dim)]
    if batch.builder.can_compute(sizes) and all(batch.builder.can_compute(value.shape) for value in outputs):
        batch.loop(outputs, mark.cause)


def _assertion(batch: BatchValues, node: Node, flag: Value) -> None:
    """It fails if any row does, and keeps its message."""
    op, emitter, data = batch.builder.op, batch.builder.emitter, reads(node)[0]
    fails = any_of(batch.stacked(flag)) if batch.is_batched(flag) else batch.shared(flag)
    x = op.Squeeze(batch.stacked(data), [1]) if batch.is_batched(data) else op.Squeeze(batch.shared(data), [0])
    result = op.wrap(assertion(Var(emitter, fails.value), Var(emitter, x.value), node.name).value)
    (batch.bind if batch.is_batched(data) else batch.share)(node.outputs[0], result)


def _is_empty(batch: BatchValues, value: Value) -> bool:
    """Whether the batched value is known to be empty, so that no kernel need run."""
    is_plain = value.elem_type not in (0, TensorProto.STRING) and isinstance(value.type, TensorType)
    return is_plain and known_in(0, (batch.size, *(value.shape or ()))) and batch.builder.can_compute(value.shape)


def _apply_rule(batch: BatchValues, node: Node) -> bool:
    builder = batch.builder
    if kind := control_kind(node):
        return bool(builder.attempt(partial(CONTROL_BATCHING[kind], batch, node, batch_graph), UnknownError))
    arguments, entry = builder.arguments(node), operator(node.domain, node.op_type)
    if arguments is None or node.subgraphs:
        return False
    call, result = Batch(**arguments, batcher=batch), node.outputs[0]
    if has(node, Trait.SHAPE_ONLY):
        _shape_query(batch, call)
        return True
    batched = {
        i: rows for i, value in enumerate(node.inputs) if isinstance(rows := batch.known.get(value), BatchedTensor)
    }
    batch_axes, rule = batch_axes_rule(entry), batching_rule(entry)
    merge = cheapest_merge(call, batch_axes, batched) if batch_axes and batched else None
    is_view = has(node, Trait.RESHAPES) and 0 in batched and builder.can_compute(reads(node)[0].shape)
    if is_view and builder.can_compute(result.shape):
        batch.known[result] = batched[0].as_value(result)
        if batch.prefers_merges and merge and merge.cost == 0:
            write_merged(batch, node, call, merge)
        return True
    stacking = sum(rows.cost(rows.layout_with_axis(0)) for rows in batched.values())
    if rule and (merge is None or merge.cost >= stacking + batch.prefers_merges):
        results = as_list(builder.attempt(partial(rule, call), UnknownError, OpsetError))
        for value, tensor in zip(node.outputs, results, strict=False):
            batch.bind(value, tensor)
        if results:
            return True
    if merge:
        write_merged(batch, node, call, merge)
    return merge is not None


def _shape_query(batch: BatchValues, call: Batch) -> None:
    """All rows have one shape, so the result of a shape query is unbatched."""
    op, result = call.op, call.outputs[0]
    if result.content is not None and batch.builder.can_compute(result.content):
        batch.known[result] = op.literal(list(result.content) if result.shape else result.content[0]).value
    else:
        batch.share(result, call.again(op.Expand(False, op.Slice(op.Shape(call.rows()), [1], [FAR])))[0])


def _decompose(batch: BatchValues, node: Node) -> bool:
    builder, emitter = batch.builder, batch.builder.emitter
    assert node.graph is not None
    with emitter.cursor.at(node.graph):
        parts = emitter.new_subgraph("parts")
    try:
        with emitter.inside(parts):
            results = builder.attempt(lambda: decompose_node(builder, node, node.inputs), UnsupportedError, OpsetError)
        found = {value: result for value, result in zip(node.outputs, results or (), strict=False) if result}
        if not found or any(value.is_needed() and value not in found for value in node.outputs):
            return False
        if any(value in node.outputs for part in parts for value in reads(part)):  # for a size that only the node tells
            return False
        if operator(node.domain, node.op_type).gradient and is_defined_by_user(node.domain, node.op_type):
            return _batch_user_operator(batch, node, parts)
        batch_graph(batch, parts, list(found.values()))
        for value, result in found.items():
            _alias(batch, node, value, result)
        return True
    finally:
        parts.discard()


def _alias(batch: BatchValues, node: Node, value: Value, result: Value) -> None:
    found = batch.known.get(result, result)
    if isinstance(found, Ragged):
        batch.known[value] = Ragged(node)
    elif isinstance(found, Value):
        batch.share(value, batch.builder.op.wrap(found))
    elif batch.builder.can_compute(value.shape) and result.shape is not None:
        batch.known[value] = found.as_value(value)
    else:
        batch.bind(value, batch.stacked(result))


def _batch_user_operator(batch: BatchValues, node: Node, parts: Graph) -> bool:
    """Decomposed, a user's operator would lose its custom gradient. An elementwise one can stay a single call."""
    arguments, shapes = (
        batch.builder.arguments(node),
        {value and value.shape for value in (*node.inputs, *node.outputs)},
    )
    if arguments is None or len(shapes) > 1 or None in shapes:
        return False
    if not all(has(part, Trait.UNARY | Trait.BROADCASTS) for part in parts):
        return False
    call = Batch(**arguments, batcher=batch)
    for value, result in zip(node.outputs, call.again(*map(call.rows, range(len(node.inputs)))), strict=True):
        batch.bind(value, result)
    return True
