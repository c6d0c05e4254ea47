"""The tape of a loop: what the backward pass needs to know of each iteration.

That is the loop-carried values. Of an array of which a step only reads and writes parts, it is the parts that are read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

from graph_builder.dims import Size
from graph_builder.errors import UnsupportedError
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.provenance import MARK
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, UnknownError
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.opset_changes import reshape_exactly
from graph_builder.ops.registry import Trait, has
from graph_builder.ops.scatter_add import is_few
from graph_builder.ops.standard.control_flow import types_of
from graph_builder.ops.standard.tensor.slices import largest_shape
from graph_builder.ops.tensor_ops import framed, full
from graph_builder.transforms.dependence import LoopState, control_kind, loop_states
from graph_builder.transforms.replay import Replay, replayed
from graph_builder.transforms.transform_builder import TransformBuilder
from graph_builder.types import TensorType


def check_tensor(value: Value) -> None:
    if not isinstance(value.type, TensorType):
        raise UnsupportedError(f"{value.name!r} is {value.type or 'of no known type'}, and not a tensor.")


class Tape:
    """Chooses the values of a Loop's or a Scan's body that are recorded, and computes a step again from them."""

    def __init__(self, builder: TransformBuilder, node: Node) -> None:
        self._builder, self._body, self.states = builder, node.attrs["body"], loop_states(node)
        self._reads: dict[Value, Sequence[Size]] = {}  # each with the shape that it is padded to
        self._whole: list[LoopState] = []
        self.carried: list[LoopState] = []  # what the loop that records must carry
        for state in self.states:
            reads = self._parts_read(state)
            self._whole += [state] * (reads is None)
            self.carried += [state] * (reads != {})
            self._reads |= reads or {}

    @property
    def recorded(self) -> list[Value]:
        return [*(state.formal for state in self._whole), *self._reads]

    @property
    def changes_shape(self) -> list[bool]:
        """For each recorded value."""
        return [*(state.formal.type is not state.initial.type for state in self._whole), *[False] * len(self._reads)]

    def forward(
        self, before: Sequence[Operand], carried: Sequence[Operand], after: Sequence[Operand] = ()
    ) -> tuple[Replay, list[Operand]]:
        """Computes a step, and gives what is recorded of it."""
        given, wrap = dict(zip(self.carried, carried, strict=True)), self._builder.op.wrap
        replay = replayed(self._builder, self._body, [*before, *self._arguments(given), *after])
        reads = (framed(wrap(replay[value]), [0] * len(shape), shape) for value, shape in self._reads.items())
        return replay, [*(given[state] for state in self._whole), *reads]

    def again(
        self, before: Sequence[Operand], recorded: Sequence[Operand], after: Sequence[Operand] = ()
    ) -> RestoredStep:
        """Computes a step from what was recorded of it."""
        whole = {
            state: self._builder.with_type(x, self._builder.computable_type(state.formal.type))
            for state, x in zip(self._whole, recorded, strict=False)
        }
        inputs = zip(self._body.inputs, [*before, *self._arguments(whole), *after], strict=True)
        reads = dict(zip(self._reads, recorded[len(whole) :], strict=True))
        replay = RestoredStep(self._builder, {formal: x.value for formal, x in inputs}, reads)
        replay.graph(self._body)
        return replay

    def _arguments(self, given: dict[LoopState, Operand]) -> list[Operand]:
        """Where only its shape counts, the initial value stands in for a carried one."""
        return [given.get(state) or self._builder.op.Identity(state.initial) for state in self.states]

    def _parts_read(self, state: LoopState) -> dict[Value, Sequence[Size]] | None:
        """The small values through which all that a step computes depends on a state, or None if there are none."""
        if state.formal.type is not state.initial.type or not self._builder.can_compute(state.formal.shape):
            return None
        copies = {state.formal: self._copies(state, state.formal)}
        reached = set(copies[state.formal] or ())
        for value in filter(reached.__contains__, _computed_in(self._body) if reached else ()):
            copies[value] = self._copies(state, value)
            reached.update(copies[value] or ())
        reads: dict[Value, dict[Value, Sequence[Size]] | None] = {}
        size = math.prod(self._builder.op.wrap(state.formal).shape)
        for value, found in reversed(copies.items()):
            parts = [reads[each] for each in found or ()]
            if found is not None and None not in parts:
                reads[value] = {read: shape for part in parts if part for read, shape in part.items()}
            else:
                shape = self._recorded_shape(value)
                reads[value] = {value: shape} if shape is not None and is_few(math.prod(shape), size) else None
        found_reads = reads[state.formal]
        return found_reads if is_few(sum(map(math.prod, (found_reads or {}).values())), size) else None

    def _copies(self, state: LoopState, value: Value) -> list[Value] | None:
        """The values that the elements of one are moved to. None if their numbers matter to anything else."""
        found: list[Value] = []
        for graph in [value.graph] if value.graph and value.is_graph_output() else ():
            places = [index for index, output in enumerate(graph.outputs) if output is value]
            if graph.parent is not None and control_kind(graph.parent) == "If":
                found += [graph.parent.outputs[index] for index in places]
            elif value is not state.result or len(places) > 1:
                return None
        for node, index in value.uses:
            if control_kind(node) in ("Loop", "Scan"):
                inner = Tape(self._builder, node)
                passed = [each for each in inner.states if each.initial is value]
                if len(passed) < node.inputs.count(value) or any(each in inner.carried for each in passed):
                    return None
                found += [each.final for each in passed]
            elif self._moves(node, index):
                found += node.outputs
            elif not has(node, Trait.SHAPE_ONLY):
                return None
        return found

    def _moves(self, node: Node, index: int) -> bool:
        """Whether a node only moves or adds the elements of this input, so that its gradient does not read them."""
        schema = self._builder.emitter.inference.schema(node.domain, node.op_type)
        return (
            schema is not None
            and (has(node, Trait.MOVES) or schema.name == "ScatterElements")
            and node.attrs.get("reduction", "none") in ("none", "add")
            and schema.input(index).variable == schema.output(0).variable
            and MARK not in node.name
        )

    def _recorded_shape(self, value: Value) -> Sequence[Size] | None:
        """One that holds the value in every step."""
        builder, node = self._builder, value.producer
        if node is None or node.graph is not self._body or value.shape is None:
            return None
        shape: Sequence[Size] = builder.op.wrap(value).shape
        call = Call.of(node, builder.emitter.inference, builder.op.writer)
        if call is not None and call.schema.name == "Slice":
            shape = builder.attempt(lambda: largest_shape(call), UnknownError)
        return shape if builder.can_compute(shape) else None


def _computed_in(graph: Graph) -> Iterator[Value]:
    """The outputs of a graph's nodes and of those in its subgraphs, each after those that it is computed from."""
    for node in graph:
        yield from chain.from_iterable(map(_computed_in, node.subgraphs))
        yield from node.outputs


class RestoredStep(Replay):
    """A step whose reads of a carried array come from the tape.

    Each passes through an Identity, which takes the gradient back to the array, and reads the tape after `finish`.
    """

    def __init__(self, builder: TransformBuilder, values: dict[Value, Value], reads: dict[Value, Operand]) -> None:
        super().__init__(builder, values)
        self._reads = reads
        self._links: list[tuple[Node, Operand]] = []

    def node(self, node: Node) -> Node:
        copy, op = super().node(node), self._builder.op
        for value in filter(self._reads.__contains__, node.outputs):
            shape = op.wrap(self[value]).shape
            recorded = framed(self._reads[value], [0] * len(shape), shape)
            self.values[value] = link = op.Identity(self[value]).value
            assert link.producer is not None
            link.content = None  # it would be that of the initial value
            self.nodes.append(link.producer)
            self._links.append((link.producer, recorded))
        return copy

    def finish(self) -> None:
        with self._builder.emitter.preserving_types():
            for link, recorded in self._links:
                link.replace_input(0, recorded.value)


class _StackedTape:
    """The tape of a loop-carried value of fixed shape. `append` gives the tape's next state, and its scan outputs."""

    def start(self, op: Operators, elem_type: int) -> list[Operand]:
        return []

    def append(self, x: Operand, *carried: Operand) -> tuple[list[Operand], list[Operand]]:
        return [], [x]

    def read(self, trip: Operand, *parts: Operand) -> Operand:
        return trip.op.Gather(parts[0], trip)


class _SequenceTape(_StackedTape):
    """The tape of a value whose shape may change."""

    def start(self, op: Operators, elem_type: int) -> list[Operand]:
        return [op.SequenceEmpty(dtype=elem_type)]

    def append(self, x: Operand, *carried: Operand) -> tuple[list[Operand], list[Operand]]:
        return [x.op.SequenceInsert(carried[0], x)], []

    def read(self, trip: Operand, *parts: Operand) -> Operand:
        return trip.op.SequenceAt(parts[0], trip)


class _FlatTape(_StackedTape):
    """The same before opset 13, whose loops carry no sequences: one flat buffer, and each iteration's offsets."""

    def start(self, op: Operators, elem_type: int) -> list[Operand]:
        return [full(op, [0], 0, elem_type)]

    def append(self, x: Operand, *carried: Operand) -> tuple[list[Operand], list[Operand]]:
        op, longer = x.op, x.op.Concat(carried[0], x.op.Reshape(x, [-1]), axis=0)
        return [longer], [op.Shape(carried[0]), op.Shape(longer), op.Shape(x)]

    def read(self, trip: Operand, *parts: Operand) -> Operand:
        start, end, shape = (trip.op.Gather(part, trip) for part in parts[1:])
        return reshape_exactly(trip.op.Slice(parts[0], start, end), shape)


def record_loop(
    builder: TransformBuilder, node: Node, tape: Tape
) -> tuple[Operand, Callable[[Operand], list[Operand]]]:
    """Reruns a Loop. Returns its trip count, and a function that reads what was recorded of an iteration."""
    op, body, count = builder.op, node.attrs["body"], len(tape.carried)
    for value in body.inputs[2:]:
        check_tensor(value)
    changing = _SequenceTape() if op.opset >= 13 else _FlatTape()
    records = [changing if changes else _StackedTape() for changes in tape.changes_shape]
    starts = [record.start(op, value.elem_type) for record, value in zip(records, tape.recorded, strict=True)]
    notes: list[tuple[list[Operand], list[Operand]]] = []

    def step(trip: Operand, condition: Operand, trips: Operand, *carried: Operand) -> list[Operand]:
        (replay, recorded), kept = tape.forward([trip, condition], carried[:count]), _grouped(carried[count:], starts)
        notes[:] = [record.append(x, *own) for record, x, own in zip(records, recorded, kept, strict=True)]
        return [
            op.wrap(replay[body.outputs[0]]),
            trips + 1,
            *(op.wrap(replay[state.result]) for state in tape.carried),
            *(x for side in zip(*notes, strict=True) for x in chain(*side)),
        ]

    limit, condition, *_ = *node.inputs, None, None
    initial = [op.literal(0), *(op.wrap(state.initial) for state in tape.carried), *chain(*starts)]
    trips, *results = builder.loop(limit, condition, initial, step, types_of(body.inputs[:2]))
    parts = _grouped(results[count:], [*starts, *(stacked for _, stacked in notes)])
    if stacks := results[count + sum(map(len, starts)) :]:  # inference may know their length, and not the count's value
        trips = op.literal(stacks[0].shape[0]) if stacks[0].value.shape else trips

    def read(trip: Operand) -> list[Operand]:
        return [record.read(trip, *parts[index], *parts[len(records) + index]) for index, record in enumerate(records)]

    return trips, read


def _grouped(items: Sequence[Operand], like: Sequence[Sequence[Operand]]) -> list[list[Operand]]:
    rest = iter(items)
    return [list(islice(rest, len(group))) for group in like]
