"""The gradients of If, Loop and Scan.

A subgraph's values cannot be read from outside, so the backward pass recomputes them. For that, a loop first runs
once more, and records each iteration on a tape.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from graph_builder.dsl.subgraphs import set_outputs
from graph_builder.errors import UnsupportedError
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import captures
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import Trait, has
from graph_builder.ops.scatter_add import SORTS
from graph_builder.ops.tensor_ops import full_like
from graph_builder.ops.transform_calls import IndexedSlices
from graph_builder.transforms.autodiff.sparse_gradients import from_tensors, tensors_of, zeros_like
from graph_builder.transforms.autodiff.tapes import RestoredStep, Tape, check_tensor, record_loop
from graph_builder.transforms.dependence import find_random_node, loop_states, state_count
from graph_builder.transforms.replay import Replay, replayed
from graph_builder.transforms.transform_builder import TransformBuilder

if TYPE_CHECKING:
    from graph_builder.transforms.autodiff.reverse_mode import ReversePass

Seeds: TypeAlias = Sequence[Operand | None]
InputGradients: TypeAlias = Iterable[tuple[Value, Operand | IndexedSlices]]


def check_deterministic(builder: TransformBuilder, node: Node) -> None:
    if part := find_random_node(builder.emitter.model, node):
        raise UnsupportedError(
            f"its gradient computes it again, and {part.op_type} would draw other numbers. Draw them outside."
        )


def _captured(reverse: ReversePass, node: Node) -> list[Value]:
    found = list({value: None for graph in node.subgraphs for value in captures(graph) if reverse.is_active(value)})
    for value in found:
        check_tensor(value)
    return found


def _backward(
    reverse: ReversePass,
    replay: Replay,
    seeds: Iterable[tuple[Value, Operand]],
    wanted: Iterable[Value],
    sparse: Collection[Value],
) -> ReversePass:
    """The pass over the copy of a subgraph, for some of its inputs and of the values that it captures."""
    inner = reverse.within((replay[value] for value in wanted), sparse)
    inner.run(replay.nodes, [(replay[value], seed) for value, seed in seeds])
    return inner


def _given(dys: Seeds, start: int = 0) -> dict[int, Operand]:
    return {index: dy for index, dy in enumerate(dys) if dy is not None and index >= start}


def _branch(reverse: ReversePass, node: Node, dys: Seeds) -> InputGradients:
    """Each branch gives its own sparse terms, and zeros for those of the other."""
    builder, emitter, captured = reverse.builder, reverse.builder.emitter, _captured(reverse, node)
    if not captured:
        return ()
    sparse, outside = list(filter(reverse.takes_slices, captured)), emitter.graph
    passes: list[ReversePass] = []
    terms: list[tuple[ReversePass, Value, IndexedSlices]] = []

    def side(graph: Graph) -> list[Operand]:
        seeds = [(graph.outputs[index], dy) for index, dy in _given(dys).items()]
        passes.append(inner := _backward(reverse, replayed(builder, graph, ()), seeds, captured, sparse))
        terms.extend((inner, value, term) for value in sparse for term in inner.slices(node, value, outside))
        return []

    condition = _operands(reverse, node)[0]
    graphs = builder.branches(condition, *(partial(side, node.attrs[name]) for name in ("then_branch", "else_branch")))
    dense = [x for x in captured if x not in sparse or not terms or any(each.has_dense_gradient(x) for each in passes)]
    for graph, inner in zip(graphs, passes, strict=True):
        with emitter.inside(graph):
            own = (term if source is inner else zeros_like(term) for source, _, term in terms)
            outputs = [*map(inner.gradient, dense), *tensors_of(own)]
        set_outputs(emitter, graph, [x.value for x in outputs])
    results = builder.op.many("If", None, condition, then_branch=graphs[0], else_branch=graphs[1])
    slices = from_tensors([term for *_, term in terms], results[len(dense) :])
    found = zip(dense, results, strict=False)
    return [
        *((value, x) for value, x in found if any(each.has_dense_gradient(value) for each in passes)),
        *zip((value for _, value, _ in terms), slices, strict=True),
    ]


def _operands(reverse: ReversePass, node: Node, start: int = 0) -> list[Operand]:
    return [reverse.builder.op.wrap(value) for value in node.inputs[start:] if value is not None]


class _RetraceError(Exception):
    """A capture that the body only indexes has a dense gradient after all, so the backward loop needs a sum for it."""


class _BackwardLoop:
    """What the gradients of Loop and Scan share.

    The backward loop carries the gradient of each active state, and a sum for each capture that has a dense gradient.
    It stacks the gradients of the scanned inputs, and then the sparse terms of the captures.
    """

    def __init__(self, reverse: ReversePass, node: Node, dys: Seeds, scanned: Sequence[Value] = ()) -> None:
        self._reverse, self._node, self._dys, self._scanned = reverse, node, dys, scanned
        self._outside = reverse.builder.emitter.graph
        self._states = [state for state in loop_states(node) if reverse.is_active(state.formal)]
        self._captured = _captured(reverse, node)
        self._sparse = [value for value in self._captured if self._may_be_sparse(value)]
        self._dense = [value for value in self._captured if value not in self._sparse]
        self._terms: list[tuple[Value, IndexedSlices]] = []

    def __bool__(self) -> bool:
        return bool(self._states or self._captured or self._scanned)

    def _may_be_sparse(self, value: Value) -> bool:
        """Whether the body only moves parts of a value, looks at its shape, or passes it on."""
        model = self._reverse.builder.emitter.model
        readers = [reader for reader, _ in value.uses if reader.holder_in(self._node.attrs["body"])]
        is_indexed = all(has(x, Trait.MOVES | Trait.SHAPE_ONLY) or x.subgraphs or model.callee(x) for x in readers)
        return is_indexed and value.shape is not None and self._reverse.builder.op.opset >= SORTS

    def step(
        self, replay: RestoredStep, carried: Sequence[Operand], seeds: Iterable[tuple[Value, Operand]]
    ) -> list[Operand]:
        formals = [state.formal for state in self._states]
        seeds = [*zip((state.result for state in self._states), carried, strict=False), *seeds]
        inner = _backward(self._reverse, replay, seeds, [*formals, *self._captured, *self._scanned], self._sparse)
        self._terms = [(x, term) for x in self._sparse for term in inner.slices(self._node, x, self._outside)]
        more = [x for x in self._sparse if x not in self._dense and inner.has_dense_gradient(x)]
        results = [
            *(inner.gradient(replay[value]) for value in formals),
            *(total + inner.gradient(value) for total, value in zip(carried[len(formals) :], self._dense, strict=True)),
            *(inner.gradient(replay[value]) for value in self._scanned),
            *tensors_of(term for _, term in self._terms),
        ]
        if more or not results:  # a loop needs a result
            self._dense += more or self._sparse[:1]
            raise _RetraceError
        replay.finish()
        return results

    def write(self, loop: Callable[[list[Operand]], list[Operand]]) -> InputGradients:
        """`loop(initial)` writes the backward loop, whose body calls `step`."""
        builder, node = self._reverse.builder, self._node
        wrap, mark = builder.op.wrap, builder.emitter.mark()
        last = [self._dys[node.outputs.index(each.final)] or full_like(wrap(each.final), 0) for each in self._states]
        try:
            results = loop([*last, *(full_like(wrap(value), 0) for value in self._dense)])
        except _RetraceError:
            builder.emitter.rollback(mark)
            return self.write(loop)
        scanned = (node.inputs[node.attrs["body"].inputs.index(value)] for value in self._scanned)
        values = [*(state.initial for state in self._states), *self._dense, *filter(None, scanned)]
        slices = from_tensors([term for _, term in self._terms], results[len(values) :])
        return [*zip(values, results, strict=False), *zip((value for value, _ in self._terms), slices, strict=True)]


def _loop(reverse: ReversePass, node: Node, dys: Seeds) -> InputGradients:
    builder, op, body = reverse.builder, reverse.builder.op, node.attrs["body"]
    if not (backward := _BackwardLoop(reverse, node, dys)):
        return ()
    tape = Tape(builder, node)
    trips, read = record_loop(builder, node, tape)

    def step(count: Operand, condition: Operand, *carried: Operand) -> list[Operand]:
        trip = trips - 1 - count
        before = [
            each.reshape(*op.wrap(formal).shape) for each, formal in zip((trip, condition), body.inputs, strict=False)
        ]
        seeds = [(body.outputs[1 + index], op.Gather(dy, trip)) for index, dy in _given(dys, len(tape.states)).items()]
        return [condition, *backward.step(tape.again(before, read(trip)), carried, seeds)]

    def loop(initial: list[Operand]) -> list[Operand]:
        return builder.loop(trips, True, initial, step)

    return backward.write(loop)


def _scan(reverse: ReversePass, node: Node, dys: Seeds) -> InputGradients:
    builder, body, count, wrap = reverse.builder, node.attrs["body"], state_count(node), reverse.builder.op.wrap
    if len(node.inputs) != len(body.inputs):
        raise UnsupportedError("a Scan of opset 8 has no gradient. g.optimize(opset=9) converts it.")
    scanned = [index for index, value in enumerate(body.inputs) if index >= count and reverse.is_active(value)]
    if not (backward := _BackwardLoop(reverse, node, dys, [body.inputs[index] for index in scanned])):
        return ()
    tape, xs, stacked = Tape(builder, node), _operands(reverse, node, count), _given(dys, count)

    def listing(name: str, indices: Iterable[int]) -> list[int]:
        given = node.attrs.get(f"scan_{name}")
        return [given[index - count] if given else 0 for index in indices]

    def record(*arguments: Operand) -> list[Operand]:
        replay, recorded = tape.forward((), arguments[: -len(xs)], arguments[-len(xs) :])
        return [*(wrap(replay[state.result]) for state in tape.carried), *recorded]

    axes, directions = (listing(name, range(count, len(body.inputs))) for name in ("input_axes", "input_directions"))
    states = [wrap(state.initial) for state in tape.carried]
    records = states and builder.scan(record, states, xs, scan_input_axes=axes, scan_input_directions=directions)
    records = records[len(states) :]
    inputs = [*records, *xs, *stacked.values()]

    def step(*arguments: Operand) -> list[Operand]:
        carried, slices, end = arguments[: -len(inputs)], arguments[-len(inputs) :], len(records) + len(xs)
        seeds = zip((body.outputs[index] for index in stacked), slices[end:], strict=True)
        return backward.step(tape.again((), slices[: len(records)], slices[len(records) : end]), carried, seeds)

    def loop(initial: list[Operand]) -> list[Operand]:
        forward = [*[0] * len(records), *directions, *listing("output_directions", stacked)]
        return builder.scan(
            step,
            initial,
            inputs,
            scan_input_axes=[*[0] * len(records), *axes, *listing("output_axes", stacked)],
            scan_input_directions=[1 - direction for direction in forward],
            scan_output_axes=listing("input_axes", scanned),
            scan_output_directions=[1 - direction for direction in listing("input_directions", scanned)],
        )

    return backward.write(loop)


CONTROL_GRADIENTS: dict[str, Callable[[ReversePass, Node, Seeds], InputGradients]] = {
    "If": _branch,
    "Loop": _loop,
    "Scan": _scan,
}
