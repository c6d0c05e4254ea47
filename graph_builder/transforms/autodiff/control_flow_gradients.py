"""The gradients of If, Loop and Scan.

A subgraph's values cannot be read from outside, so the backward pass recomputes them. For that, a loop first runs
once more, and records the loop-carried values of each iteration on a tape.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeAlias

from graph_builder.errors import UnsupportedError
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import captures
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import reshape_exactly
from graph_builder.ops.standard.control_flow import types_of
from graph_builder.ops.tensor_ops import full, full_like
from graph_builder.transforms.dependence import find_random_node, state_count
from graph_builder.transforms.replay import Replay
from graph_builder.transforms.transform_builder import TransformBuilder
from graph_builder.types import TensorType

if TYPE_CHECKING:
    from graph_builder.transforms.autodiff.reverse_mode import ReversePass

Seeds: TypeAlias = Sequence[Operand | None]
InputGradients: TypeAlias = Iterable[tuple[Value, Operand]]


def check_deterministic(builder: TransformBuilder, node: Node) -> None:
    if part := find_random_node(builder.emitter.model, node):
        raise UnsupportedError(
            f"its gradient computes it again, and {part.op_type} would draw other numbers. Draw them outside."
        )


def _captured(reverse: ReversePass, node: Node) -> list[Value]:
    found = list({value: None for graph in node.subgraphs for value in captures(graph) if reverse.is_active(value)})
    for value in found:
        _check_tensor(value)
    return found


def _check_tensor(value: Value) -> None:
    if not isinstance(value.type, TensorType):
        raise UnsupportedError(f"{value.name!r} is {value.type or 'of no known type'}, and not a tensor.")


def _forward(builder: TransformBuilder, graph: Graph, inputs: Sequence[Operand]) -> list[Operand]:
    replay = Replay(builder, {formal: actual.value for formal, actual in zip(graph.inputs, inputs, strict=True)})
    return [builder.op.wrap(value) for value in replay.graph(graph)]


def _backward(
    reverse: ReversePass,
    graph: Graph,
    inputs: Sequence[Operand],
    seeds: Iterable[tuple[int, Operand]],
    wanted: Sequence[Value],
) -> list[Operand]:
    """Computes a subgraph, and the gradients for some of its inputs and of the values that it captures."""
    replay = Replay(
        reverse.builder, {formal: actual.value for formal, actual in zip(graph.inputs, inputs, strict=True)}
    )
    outputs = replay.graph(graph)
    inner = reverse.within(replay[value] for value in wanted)
    inner.run(replay.nodes, [(outputs[index], seed) for index, seed in seeds])
    return [inner.gradient(replay[value]) for value in wanted]


def _given(dys: Seeds, start: int = 0) -> dict[int, Operand]:
    return {index: dy for index, dy in enumerate(dys) if dy is not None and index >= start}


def _branch(reverse: ReversePass, node: Node, dys: Seeds) -> InputGradients:
    captured = _captured(reverse, node)
    if not captured:
        return ()
    then, otherwise = (
        partial(_backward, reverse, node.attrs[name], (), _given(dys).items(), captured)
        for name in ("then_branch", "else_branch")
    )
    return zip(captured, reverse.builder.branch(_operands(reverse, node)[0], then, otherwise), strict=True)


def _operands(reverse: ReversePass, node: Node, start: int = 0) -> list[Operand]:
    return [reverse.builder.op.wrap(value) for value in node.inputs[start:] if value is not None]


def _initial(
    reverse: ReversePass, node: Node, dys: Seeds, active_states: Sequence[int], captured: Sequence[Value]
) -> list[Operand]:
    """The backward loop's initial state: the active states' gradients, and an accumulator for each capture."""
    wrap = reverse.builder.op.wrap
    last = [dys[index] or full_like(wrap(node.outputs[index]), 0) for index in active_states]
    return [*last, *(full_like(wrap(value), 0) for value in captured)]


def _added(carried: Sequence[Operand], found: Sequence[Operand], active_states: int) -> list[Operand]:
    sums = [total + part for total, part in zip(carried[active_states:], found[active_states:], strict=False)]
    return [*found[:active_states], *sums, *found[len(carried) :]]


class _StackedTape:
    """The tape of a loop-carried value of fixed shape. `append` gives the tape's next state, and its scan outputs."""

    def start(self, x: Operand) -> list[Operand]:
        return []

    def append(self, x: Operand, *carried: Operand) -> tuple[list[Operand], list[Operand]]:
        return [], [x]

    def read(self, trip: Operand, *parts: Operand) -> Operand:
        return trip.op.Gather(parts[0], trip)


class _SequenceTape(_StackedTape):
    """The tape of a value whose shape may change."""

    def start(self, x: Operand) -> list[Operand]:
        return [x.op.SequenceEmpty(dtype=x.elem_type)]

    def append(self, x: Operand, *carried: Operand) -> tuple[list[Operand], list[Operand]]:
        return [x.op.SequenceInsert(carried[0], x)], []

    def read(self, trip: Operand, *parts: Operand) -> Operand:
        return trip.op.SequenceAt(parts[0], trip)


class _FlatTape(_StackedTape):
    """The same before opset 13, whose loops carry no sequences: one flat buffer, and each iteration's offsets."""

    def start(self, x: Operand) -> list[Operand]:
        return [full(x.op, [0], 0, x.elem_type)]

    def append(self, x: Operand, *carried: Operand) -> tuple[list[Operand], list[Operand]]:
        op, longer = x.op, x.op.Concat(carried[0], x.op.Reshape(x, [-1]), axis=0)
        return [longer], [op.Shape(carried[0]), op.Shape(longer), op.Shape(x)]

    def read(self, trip: Operand, *parts: Operand) -> Operand:
        start, end, shape = (trip.op.Gather(part, trip) for part in parts[1:])
        return reshape_exactly(trip.op.Slice(parts[0], start, end), shape)


def _record(reverse: ReversePass, node: Node) -> tuple[Operand, Callable[[Operand], list[Operand]]]:
    """Reruns a Loop. Returns its trip count, and a function that reads an iteration's state from the tapes."""
    builder, op, body, initial = reverse.builder, reverse.builder.op, node.attrs["body"], _operands(reverse, node, 2)
    formals, count = body.inputs[2:], len(initial)
    for value in formals:
        _check_tensor(value)
    changing = _SequenceTape() if op.opset >= 13 else _FlatTape()
    records = [
        _StackedTape() if own.type is x.value.type else changing for own, x in zip(formals, initial, strict=True)
    ]
    starts = [record.start(x) for record, x in zip(records, initial, strict=True)]
    notes: list[tuple[list[Operand], list[Operand]]] = []

    def step(trip: Operand, condition: Operand, trips: Operand, *carried: Operand) -> list[Operand]:
        results, kept = _forward(builder, body, [trip, condition, *carried[:count]]), _grouped(carried[count:], starts)
        notes[:] = [record.append(x, *own) for record, x, own in zip(records, carried, kept, strict=False)]
        return [
            results[0],
            trips + 1,
            *results[1 : 1 + count],
            *(x for side in zip(*notes, strict=True) for x in chain(*side)),
        ]

    limit, condition, *_ = *node.inputs, None, None
    trips, *results = builder.loop(
        limit, condition, [op.literal(0), *initial, *chain(*starts)], step, types_of(body.inputs[:2])
    )
    parts = _grouped(results[count:], [*starts, *(stacked for _, stacked in notes)])

    def read(trip: Operand) -> list[Operand]:
        found = [record.read(trip, *parts[index], *parts[count + index]) for index, record in enumerate(records)]
        return [
            builder.with_type(x, builder.computable_type(formal.type)) for x, formal in zip(found, formals, strict=True)
        ]

    return trips, read


def _grouped(items: Sequence[Operand], like: Sequence[Sequence[Operand]]) -> list[list[Operand]]:
    rest = iter(items)
    return [list(islice(rest, len(group))) for group in like]


def _loop(reverse: ReversePass, node: Node, dys: Seeds) -> InputGradients:
    builder, op, body = reverse.builder, reverse.builder.op, node.attrs["body"]
    formals, captured = body.inputs[2:], _captured(reverse, node)
    active_states = [index for index, value in enumerate(formals) if reverse.is_active(value)]
    if not active_states and not captured:
        return ()
    trips, read = _record(reverse, node)

    def step(count: Operand, condition: Operand, *carried: Operand) -> list[Operand]:
        trip = trips - 1 - count
        before = [
            each.reshape(*op.wrap(formal).shape) for each, formal in zip((trip, condition), body.inputs, strict=False)
        ]
        seeds = [(1 + index, dy) for index, dy in zip(active_states, carried, strict=False)]
        seeds += [(1 + index, op.Gather(dy, trip)) for index, dy in _given(dys, len(formals)).items()]
        found = _backward(
            reverse, body, [*before, *read(trip)], seeds, [*(formals[i] for i in active_states), *captured]
        )
        return [condition, *_added(carried, found, len(active_states))]

    results = builder.loop(trips, True, _initial(reverse, node, dys, active_states, captured), step)
    initial = _operands(reverse, node, 2)
    return zip([*(initial[index].value for index in active_states), *captured], results, strict=True)


def _scan(reverse: ReversePass, node: Node, dys: Seeds) -> InputGradients:
    builder, body, count, inputs = reverse.builder, node.attrs["body"], state_count(node), _operands(reverse, node)
    if len(node.inputs) != len(body.inputs):
        raise UnsupportedError("a Scan of opset 8 has no gradient. g.optimize(opset=9) converts it.")
    active = [index for index, value in enumerate(body.inputs) if reverse.is_active(value)]
    active_states, scanned = [index for index in active if index < count], [index for index in active if index >= count]
    captured, stacked = _captured(reverse, node), _given(dys, count)
    if not active and not captured:
        return ()

    def listing(name: str, indices: Iterable[int]) -> list[int]:
        given = node.attrs.get(f"scan_{name}")
        return [given[index - count] if given else 0 for index in indices]

    def record(*arguments: Operand) -> list[Operand]:
        return [*_forward(builder, body, arguments)[:count], *arguments[:count]]

    axes, directions = (listing(name, range(count, len(inputs))) for name in ("input_axes", "input_directions"))
    states, xs, initial = inputs[:count], inputs[count:], _initial(reverse, node, dys, active_states, captured)
    records = (
        states and builder.scan(record, states, xs, scan_input_axes=axes, scan_input_directions=directions)[count:]
    )

    def step(*arguments: Operand) -> list[Operand]:
        carried, slices = arguments[: len(initial)], arguments[len(initial) :]
        seeds = [*zip(active_states, carried, strict=False), *zip(stacked, slices[len(inputs) :], strict=True)]
        wanted = [
            *(body.inputs[index] for index in active_states),
            *captured,
            *(body.inputs[index] for index in scanned),
        ]
        return _added(carried, _backward(reverse, body, slices[: len(inputs)], seeds, wanted), len(active_states))

    forward = [*[0] * count, *directions, *listing("output_directions", stacked)]
    results = builder.scan(
        step,
        initial,
        [*records, *xs, *stacked.values()],
        scan_input_axes=[*[0] * count, *axes, *listing("output_axes", stacked)],
        scan_input_directions=[1 - direction for direction in forward],
        scan_output_axes=listing("input_axes", scanned),
        scan_output_directions=[1 - direction for direction in listing("input_directions", scanned)],
    )
    values = [*(inputs[index].value for index in active_states), *captured, *(inputs[index].value for index in scanned)]
    return zip(values, results, strict=True)


CONTROL_GRADIENTS: dict[str, Callable[[ReversePass, Node, Seeds], InputGradients]] = {
    "If": _branch,
    "Loop": _loop,
    "Scan": _scan,
}
