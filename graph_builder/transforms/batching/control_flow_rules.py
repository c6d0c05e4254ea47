"""Batches If, Loop and Scan. Each rule returns True, or raises `UnknownError` if the results are ragged.

Where control flow diverges between the rows, a subgraph runs for all of them, and a mask selects the results. An
inactive row takes the inputs of an active one, so that nothing is computed that no single row would compute.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeAlias

from onnx import TensorProto

from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import captures, reads
from graph_builder.ir.value import Value
from graph_builder.ops.call import UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import Trait, has
from graph_builder.ops.standard.control_flow import types_of
from graph_builder.ops.tensor_ops import along, full, iota, summed
from graph_builder.transforms.batching.batch_values import BatchValues
from graph_builder.transforms.dependence import Dependence, find_random_node, loop_states, state_count
from graph_builder.types import TensorType

BatchGraph: TypeAlias = Callable[[BatchValues, Graph, Sequence[Value]], None]


class _BatchedValues(Dependence):
    """The values in a node's subgraphs, and its outputs, that depend on the batch."""

    def __init__(self, batch: BatchValues, node: Node) -> None:
        super().__init__(filter(batch.is_batched, reads(node)))
        self._batch = batch
        self.visit([node])

    def passes(self, node: Node, is_fed: bool) -> bool:
        return (is_fed and not has(node, Trait.SHAPE_ONLY)) or bool(
            find_random_node(self._batch.builder.emitter.model, node)
        )

    def read(self, batch: BatchValues, value: Value | None, formal: Value) -> Operand:
        """The value, batched if the parameter or result that it is passed to is."""
        if value is None or batch.is_ragged(value):
            raise UnknownError
        if formal not in self:
            return batch.shared(value)
        if not isinstance(value.type, TensorType):
            raise UnknownError
        return batch.stacked(value)

    def take(self, batch: BatchValues, values: Iterable[Value], tensors: Iterable[Operand], axis: int = 0) -> None:
        for value, tensor in zip(values, tensors, strict=False):
            batch.bind(value, tensor, axis) if value in self else batch.share(value, tensor)


def _flags(batch: BatchValues, value: Value) -> Operand:
    """A batched scalar, as a vector."""
    return batch.stacked(value).reshape(batch.size)


def any_of(flags: Operand) -> Operand:
    return summed(flags.cast(TensorProto.FLOAT), [0], keep=False) > 0


def _mask_inactive_rows(batch: BatchValues, flags: Operand, values: Iterable[Value]) -> BatchValues:
    """The inactive rows take the values of the first active one."""
    op, inner = flags.op, batch.within()
    picks = op.Where(flags, iota(op, batch.size), op.ArgMax(flags.cast(TensorProto.FLOAT), axis=0, keepdims=1))
    for value in filter(batch.is_batched, values):
        inner.bind(value, op.Gather(batch.stacked(value), picks))
    return inner


def _select(flags: Operand, a: Operand, b: Operand) -> Operand:
    return flags.op.Where(along(flags, 0, a.ndim), a, b)


def _branch(batch: BatchValues, node: Node, walk: BatchGraph) -> bool:
    builder, batched, condition = batch.builder, _BatchedValues(batch, node), reads(node)[0]
    graphs = [node.attrs[name] for name in ("then_branch", "else_branch")]

    def results(graph: Graph, flags: Operand | None = None) -> list[Operand]:
        inner = batch.within() if flags is None else _mask_inactive_rows(batch, flags, captures(graph))
        walk(inner, graph, graph.outputs)
        return [batched.read(inner, *pair) for pair in zip(graph.outputs, node.outputs, strict=True)]

    if not batch.is_batched(condition):
        branches = (partial(results, graph) for graph in graphs)
        batched.take(batch, node.outputs, builder.branch(batch.shared(condition), *branches))
        return True
    if not all(builder.can_compute(value.shape) for value in node.outputs):
        raise UnknownError

    def blanks() -> list[Operand]:
        shapes = [(batch.size, *builder.op.wrap(value).shape) for value in node.outputs]
        return [full(builder.op, shape, 0, value.elem_type) for shape, value in zip(shapes, node.outputs, strict=True)]

    taken = _flags(batch, condition)
    then, otherwise = (
        builder.branch(any_of(flags), partial(results, graph, flags), blanks)
        for graph, flags in zip(graphs, (taken, ~taken), strict=True)
    )
    batched.take(batch, node.outputs, map(partial(_select, taken), then, otherwise))
    return True


def _loop(batch: BatchValues, node: Node, walk: BatchGraph) -> bool:
    body, batched = node.attrs["body"], _BatchedValues(batch, node)
    limit, condition, *_ = *node.inputs, None, None
    initial = [batched.read(batch, *pair) for pair in zip(node.inputs[2:], body.inputs[2:], strict=True)]
    if any(value in batched for value in (limit, condition, body.outputs[0])):
        return _divergent_loop(batch, node, walk, batched, initial)

    def step(*arguments: Operand) -> list[Operand]:
        inner = batch.within()
        batched.take(inner, body.inputs, arguments)
        walk(inner, body, body.outputs)
        formals = [body.outputs[0], *node.outputs]
        return [batched.read(inner, *pair) for pair in zip(body.outputs, formals, strict=True)]

    bounds = [value and batch.shared(value) for value in (limit, condition)]
    results = batch.builder.loop(bounds[0], bounds[1], initial, step, types_of(body.inputs[:2]))
    batched.take(batch, node.outputs[: len(initial)], results)
    batched.take(batch, node.outputs[len(initial) :], results[len(initial) :], axis=1)
    return True


def _divergent_loop(
    batch: BatchValues, node: Node, walk: BatchGraph, batched: _BatchedValues, initial: Sequence[Operand]
) -> bool:
    """The loop runs while any row is active, and a finished row keeps its values. Only unchanged ones can be shared."""
    builder, op, body = batch.builder, batch.builder.op, node.attrs["body"]
    limit, condition, *_ = *node.inputs, None, None
    formals = body.inputs[2:]
    if len(node.outputs) > len(initial) or not all(builder.can_compute(value.shape) for value in formals):
        raise UnknownError
    starts = dict(zip(loop_states(node), initial, strict=True))
    states = [state for state in starts if state.formal in batched]
    limits = None if limit is None else _flags(batch, limit)

    def step(trip: Operand, still: Operand, running: Operand, *carried: Operand) -> list[Operand]:
        outer = batch.within()
        batched.take(outer, formals, (starts | dict(zip(states, carried, strict=True))).values())
        inner = _mask_inactive_rows(outer, running, [*formals, *captures(body)])
        for formal, scalar in zip(body.inputs, (trip, still), strict=False):
            inner.share(formal, scalar.reshape(*op.wrap(formal).shape))
        walk(inner, body, body.outputs)
        if any(map(inner.is_ragged, body.outputs)):
            raise UnknownError
        kept = [_select(running, inner.stacked(new.result), old) for new, old in zip(states, carried, strict=True)]
        running = running & _flags(inner, body.outputs[0])
        running = running if limits is None else running & (trip + 1 < limits)
        return [any_of(running), running, *kept]

    running = _flags(batch, condition) if condition else full(op, [batch.size], True, TensorProto.BOOL)
    running = running if limits is None else running & (limits > 0)
    results = builder.loop(None, any_of(running), [running, *(starts[state] for state in states)], step)
    batched.take(batch, node.outputs, (starts | dict(zip(states, results[1:], strict=True))).values())
    return True


def _scan(batch: BatchValues, node: Node, walk: BatchGraph) -> bool:
    body, batched, count = node.attrs["body"], _BatchedValues(batch, node), state_count(node)
    if len(node.inputs) != len(body.inputs):
        raise UnknownError
    inputs = [batched.read(batch, *pair) for pair in zip(node.inputs, body.inputs, strict=True)]

    def step(*arguments: Operand) -> list[Operand]:
        inner = batch.within()
        batched.take(inner, body.inputs, arguments)
        walk(inner, body, body.outputs)
        return [batched.read(inner, *pair) for pair in zip(body.outputs, node.outputs, strict=True)]

    def moved(name: str, values: Sequence[Value]) -> list[int]:
        axes = node.attrs.get(name) or [0] * len(values)
        return [axis + (axis >= 0 and value in batched) for axis, value in zip(axes, values, strict=True)]

    results = batch.builder.scan(
        step,
        inputs[:count],
        inputs[count:],
        scan_input_axes=moved("scan_input_axes", body.inputs[count:]),
        scan_output_axes=moved("scan_output_axes", node.outputs[count:]),
        scan_input_directions=node.attrs.get("scan_input_directions"),
        scan_output_directions=node.attrs.get("scan_output_directions"),
    )
    batched.take(batch, node.outputs, results)
    return True


CONTROL_BATCHING: dict[str, Callable[[BatchValues, Node, BatchGraph], bool]] = {
    "If": _branch,
    "Loop": _loop,
    "Scan": _scan,
}
