"""The gradients of If, Loop and Scan.

A subgraph's values cannot be read from outside, so its gradient computes them again. For that, a loop first runs
once more, and records what each of its steps starts from.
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
from graph_builder.transforms.dependence import random_part, state_count
from graph_builder.transforms.replay import Replay
from graph_builder.transforms.transform_builder import Workbench
from graph_builder.types import TensorType

if TYPE_CHECKING:
    from graph_builder.transforms.autodiff.reverse_mode import Sweep

Seeds: TypeAlias = Sequence[Operand | None]
Found: TypeAlias = Iterable[tuple[Value, Operand]]


def check_repeatable(bench: Workbench, node: Node) -> None:
    if part := random_part(bench.emitter.model, node):
        raise UnsupportedError(
            f"its gradient computes it again, and {part.op_type} would draw other numbers. Draw them outside."
        )


def _captured(sweep: Sweep, node: Node) -> list[Value]:
    found = list({value: None for graph in node.subgraphs for value in captures(graph) if sweep.varies(value)})
    for value in found:
        _check_tensor(value)
    return found


def _check_tensor(value: Value) -> None:
    if not isinstance(value.type, TensorType):
        raise UnsupportedError(f"{value.name!r} is {value.type or 'of no known type'}, and not a tensor.")


def _forward(bench: Workbench, graph: Graph, inputs: Sequence[Operand]) -> list[Operand]:
    replay = Replay(bench, {formal: actual.value for formal, actual in zip(graph.inputs, inputs, strict=True)})
    return [bench.op.wrap(value) for value in replay.graph(graph)]


def _backward(
    sweep: Sweep, graph: Graph, inputs: Sequence[Operand], seeds: Iterable[tuple[int, Operand]], wanted: Sequence[Value]
) -> list[Operand]:
    """Computes a subgraph, and the gradients for some of its inputs and of the values that it captures."""
    replay = Replay(sweep.bench, {formal: actual.value for formal, actual in zip(graph.inputs, inputs, strict=True)})
    outputs = replay.graph(graph)
    inner = sweep.within(replay[value] for value in wanted)
    inner.run(replay.nodes, [(outputs[index], seed) for index, seed in seeds])
    return [inner.gradient(replay[value]) for value in wanted]


def _given(dys: Seeds, start: int = 0) -> dict[int, Operand]:
    return {index: dy for index, dy in enumerate(dys) if dy is not None and index >= start}


def _branch(sweep: Sweep, node: Node, dys: Seeds) -> Found:
    captured = _captured(sweep, node)
    if not captured:
        return ()
    then, otherwise = (
        partial(_backward, sweep, node.attrs[name], (), _given(dys).items(), captured)
        for name in ("then_branch", "else_branch")
    )
    return zip(captured, sweep.bench.branch(_operands(sweep, node)[0], then, otherwise), strict=True)


def _operands(sweep: Sweep, node: Node, start: int = 0) -> list[Operand]:
    return [sweep.bench.op.wrap(value) for value in node.inputs[start:] if value is not None]


def _initial(sweep: Sweep, node: Node, dys: Seeds, moving: Sequence[int], captured: Sequence[Value]) -> list[Operand]:
    """What the way back carries: the gradients of the carried values that vary, and a sum for each captured value."""
    wrap = sweep.bench.op.wrap
    last = [dys[index] or full_like(wrap(node.outputs[index]), 0) for index in moving]
    return [*last, *(full_like(wrap(value), 0) for value in captured)]


def _added(carried: Sequence[Operand], found: Sequence[Operand], moving: int) -> list[Operand]:
    sums = [total + part for total, part in zip(carried[moving:], found[moving:], strict=False)]
    return [*found[:moving], *sums, *found[len(carried) :]]


class _Stack:
    """Records a carried value that keeps its shape. Each kind of record has what it carries, and what it stacks."""

    def start(self, x: Operand) -> list[Operand]:
        return []

    def note(self, x: Operand, *carried: Operand) -> tuple[list[Operand], list[Operand]]:
        return [], [x]

    def recall(self, trip: Operand, *parts: Operand) -> Operand:
        return trip.op.Gather(parts[0], trip)


class _Sequence(_Stack):
    """For one whose shape may change."""

    def start(self, x: Operand) -> list[Operand]:
        return [x.op.SequenceEmpty(dtype=x.elem_type)]

    def note(self, x: Operand, *carried: Operand) -> tuple[list[Operand], list[Operand]]:
        return [x.op.SequenceInsert(carried[0], x)], []

    def recall(self, trip: Operand, *parts: Operand) -> Operand:
        return trip.op.SequenceAt(parts[0], trip)


class _Tape(_Stack):
    """The same before opset 13, whose loops carry no sequences: all elements in a row, and each trip's place."""

    def start(self, x: Operand) -> list[Operand]:
        return [full(x.op, [0], 0, x.elem_type)]

    def note(self, x: Operand, *carried: Operand) -> tuple[list[Operand], list[Operand]]:
        op, longer = x.op, x.op.Concat(carried[0], x.op.Reshape(x, [-1]), axis=0)
        return [longer], [op.Shape(carried[0]), op.Shape(longer), op.Shape(x)]

    def recall(self, trip: Operand, *parts: Operand) -> Operand:
        start, end, shape = (trip.op.Gather(part, trip) for part in parts[1:])
        return reshape_exactly(trip.op.Slice(parts[0], start, end), shape)


def _record(sweep: Sweep, node: Node) -> tuple[Operand, Callable[[Operand], list[Operand]]]:
    """Runs a Loop. Gives its number of trips, and a way to get the carried values that a trip started from."""
    bench, op, body, initial = sweep.bench, sweep.bench.op, node.attrs["body"], _operands(sweep, node, 2)
    formals, count = body.inputs[2:], len(initial)
    for value in formals:
        _check_tensor(value)
    changing = _Sequence() if op.opset >= 13 else _Tape()
    records = [_Stack() if own.type is x.value.type else changing for own, x in zip(formals, initial, strict=True)]
    starts = [record.start(x) for record, x in zip(records, initial, strict=True)]
    notes: list[tuple[list[Operand], list[Operand]]] = []

    def step(trip: Operand, going: Operand, trips: Operand, *carried: Operand) -> list[Operand]:
        results, kept = _forward(bench, body, [trip, going, *carried[:count]]), _grouped(carried[count:], starts)
        notes[:] = [record.note(x, *own) for record, x, own in zip(records, carried, kept, strict=False)]
        return [
            results[0],
            trips + 1,
            *results[1 : 1 + count],
            *(x for side in zip(*notes, strict=True) for x in chain(*side)),
        ]

    limit, going, *_ = *node.inputs, None, None
    trips, *results = bench.loop(
        limit, going, [op.literal(0), *initial, *chain(*starts)], step, types_of(body.inputs[:2])
    )
    parts = _grouped(results[count:], [*starts, *(stacked for _, stacked in notes)])

    def recall(trip: Operand) -> list[Operand]:
        found = [record.recall(trip, *parts[index], *parts[count + index]) for index, record in enumerate(records)]
        return [bench.stating(x, bench.known_part(formal.type)) for x, formal in zip(found, formals, strict=True)]

    return trips, recall


def _grouped(items: Sequence[Operand], like: Sequence[Sequence[Operand]]) -> list[list[Operand]]:
    rest = iter(items)
    return [list(islice(rest, len(group))) for group in like]


def _loop(sweep: Sweep, node: Node, dys: Seeds) -> Found:
    bench, op, body = sweep.bench, sweep.bench.op, node.attrs["body"]
    formals, captured = body.inputs[2:], _captured(sweep, node)
    moving = [index for index, value in enumerate(formals) if sweep.varies(value)]
    if not moving and not captured:
        return ()
    trips, recall = _record(sweep, node)

    def step(count: Operand, going: Operand, *carried: Operand) -> list[Operand]:
        trip = trips - 1 - count
        before = [
            each.reshape(*op.wrap(formal).shape) for each, formal in zip((trip, going), body.inputs, strict=False)
        ]
        seeds = [(1 + index, dy) for index, dy in zip(moving, carried, strict=False)]
        seeds += [(1 + index, op.Gather(dy, trip)) for index, dy in _given(dys, len(formals)).items()]
        found = _backward(sweep, body, [*before, *recall(trip)], seeds, [*(formals[i] for i in moving), *captured])
        return [going, *_added(carried, found, len(moving))]

    results = bench.loop(trips, True, _initial(sweep, node, dys, moving, captured), step)
    initial = _operands(sweep, node, 2)
    return zip([*(initial[index].value for index in moving), *captured], results, strict=True)


def _scan(sweep: Sweep, node: Node, dys: Seeds) -> Found:
    bench, body, count, inputs = sweep.bench, node.attrs["body"], state_count(node), _operands(sweep, node)
    if len(node.inputs) != len(body.inputs):
        raise UnsupportedError("a Scan of opset 8 has no gradient. g.optimize(opset=9) converts it.")
    varying = [index for index, value in enumerate(body.inputs) if sweep.varies(value)]
    moving, scanned = [index for index in varying if index < count], [index for index in varying if index >= count]
    captured, stacked = _captured(sweep, node), _given(dys, count)
    if not varying and not captured:
        return ()

    def listing(name: str, indices: Iterable[int]) -> list[int]:
        given = node.attrs.get(f"scan_{name}")
        return [given[index - count] if given else 0 for index in indices]

    def record(*arguments: Operand) -> list[Operand]:
        return [*_forward(bench, body, arguments)[:count], *arguments[:count]]

    axes, directions = (listing(name, range(count, len(inputs))) for name in ("input_axes", "input_directions"))
    states, xs, initial = inputs[:count], inputs[count:], _initial(sweep, node, dys, moving, captured)
    records = states and bench.scan(record, states, xs, scan_input_axes=axes, scan_input_directions=directions)[count:]

    def step(*arguments: Operand) -> list[Operand]:
        carried, slices = arguments[: len(initial)], arguments[len(initial) :]
        seeds = [*zip(moving, carried, strict=False), *zip(stacked, slices[len(inputs) :], strict=True)]
        wanted = [*(body.inputs[index] for index in moving), *captured, *(body.inputs[index] for index in scanned)]
        return _added(carried, _backward(sweep, body, slices[: len(inputs)], seeds, wanted), len(moving))

    forward = [*[0] * count, *directions, *listing("output_directions", stacked)]
    results = bench.scan(
        step,
        initial,
        [*records, *xs, *stacked.values()],
        scan_input_axes=[*[0] * count, *axes, *listing("output_axes", stacked)],
        scan_input_directions=[1 - direction for direction in forward],
        scan_output_axes=listing("input_axes", scanned),
        scan_output_directions=[1 - direction for direction in listing("input_directions", scanned)],
    )
    values = [*(inputs[index].value for index in moving), *captured, *(inputs[index].value for index in scanned)]
    return zip(values, results, strict=True)


CONTROL_GRADIENTS: dict[str, Callable[[Sweep, Node, Seeds], Found]] = {"If": _branch, "Loop": _loop, "Scan": _scan}
