"""Store sinking: a loop that only writes parts of a carried array stacks them, and they are written once, after it.

Each write in the loop copies the whole array, and so does its gradient. An array that is carried unchanged is the
case of no writes: the body captures it. Where step `i` writes row `i`, it may also read rows near that one. Those that
earlier steps wrote are carried in place of the array, which is store-to-load forwarding.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx import TensorProto

from graph_builder.dims import known_in, same
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import GraphBuilderError
from graph_builder.ir.node import Node
from graph_builder.ir.provenance import MARK
from graph_builder.ir.value import Value
from graph_builder.ops.affine_indices import differences
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import Trait, has
from graph_builder.ops.scatter_add import SORTS, add_flat, is_few, last_updates
from graph_builder.ops.standard.control_flow import types_of
from graph_builder.ops.standard.tensor.gather import gather_stacked
from graph_builder.ops.tensor_ops import flat, full, iota
from graph_builder.ops.transform_calls import TransformCall
from graph_builder.transforms.dependence import LoopState, loop_states
from graph_builder.transforms.replay import Replay
from graph_builder.transforms.transform_builder import TransformBuilder

_MOST_LAGS = 16


class _Accesses(NamedTuple):
    writes: list[Node]
    lags: dict[Node, int]  # for each read of a row that the loop wrote: how many steps ago


def sink_writes(builder: TransformBuilder, node: Node, inputs: Sequence[Value | None]) -> list[Value] | None:
    """Writes a Loop or a Scan for these inputs, without such carried arrays. None if it has none."""
    return _without(builder, node, inputs, _find_arrays(builder, node))


def replace_by_sunk(emitter: Emitter, node: Node) -> None:
    """Replaces a loop that overwrites parts of an array. Sums stay in the loop, since their order would change."""
    builder = TransformBuilder(emitter)
    with emitter.inserting_before(node):
        arrays = _find_arrays(builder, node)
        writes = [write for each in arrays.values() for write in each.writes]
        if not writes or any(write.attrs.get("reduction") == "add" for write in writes):
            return
        results = builder.attempt(lambda: _without(builder, node, node.inputs, arrays), GraphBuilderError)
    if results is not None:
        for old, new in zip(node.outputs, results, strict=True):
            old.replace_all_uses_with(new)
        node.destroy()


def _without(
    builder: TransformBuilder, node: Node, inputs: Sequence[Value | None], sunk: Mapping[LoopState, _Accesses]
) -> list[Value] | None:
    op, body, arguments = builder.op, node.attrs["body"], builder.arguments(node)
    states, first = loop_states(node), 2 * (node.op_type == "Loop")
    if not sunk or arguments is None or op.opset < SORTS:
        return None
    operands = [op.wrap(value) for value in inputs[first:] if value is not None]
    initial, kept = dict(zip(states, operands, strict=False)), [state for state in states if state not in sunk]
    carried = [*body.outputs[: first // 2], *(state.result for state in kept)]
    stacked = [
        *body.outputs[first // 2 + len(states) :],
        *(value for each in sunk.values() for write in each.writes for value in write.inputs[1:] if value),
    ]
    # A row that was written so many steps ago is carried under that key.
    reads = {read: (_updates(writes[0]), lag) for writes, lags in sunk.values() for read, lag in lags.items()}
    recent = list(dict.fromkeys((row, ago) for row, lag in reads.values() for ago in range(1, lag + 1)))

    def step(*given: Operand) -> list[Operand]:
        mark, end = builder.emitter.mark(), first + len(kept)
        rows = dict(zip(recent, given[end:], strict=False))
        arrays = initial | dict(zip(kept, given[first:], strict=False))
        actuals = zip(body.inputs, [*given[:first], *arrays.values(), *given[end + len(recent) :]], strict=True)
        forwarded = {read: (given[0] >= lag, rows[row, lag]) for read, (row, lag) in reads.items()}
        replay = _Forwarding(builder, {formal: x.value for formal, x in actuals}, forwarded)
        replay.graph(body)
        shifted = [rows[row, ago - 1].value if ago > 1 else replay[row] for row, ago in recent]
        results = [*(replay[value] for value in carried), *shifted, *(replay[value] for value in stacked)]
        builder.emitter.prune(mark, results)
        return list(map(op.wrap, results))

    starts = [initial[state] for state in kept] + [full(op, op.wrap(x).shape, 0, x.elem_type) for x, _ in recent]
    if not kept and not stacked:
        outputs: list[Operand] = []
    elif first:
        outputs = builder.loop(inputs[0], inputs[1], starts, step, types_of(body.inputs[:2]))
    else:
        attrs = {name: value for name, value in node.attrs.items() if name.startswith("scan_")}
        outputs = builder.scan(step, starts, operands[len(states) :], **attrs)
    results = iter([*outputs[: len(kept)], *outputs[len(starts) :]])
    found = {value: next(results) for value in (*(state.final for state in kept), *node.outputs[len(states) :])}
    for state, (writes, _) in sunk.items():
        parts = [(write, next(results), next(results)) for write in writes]
        found[state.final] = _written(TransformCall(**arguments), initial[state], parts) if writes else initial[state]
    return [found[value].value for value in node.outputs]


class _Forwarding(Replay):
    """Each of some reads has a condition under which a carried row takes the place of what it finds."""

    def __init__(
        self, builder: TransformBuilder, values: Mapping[Value, Value], rows: Mapping[Node, tuple[Operand, Operand]]
    ) -> None:
        super().__init__(builder, values)
        self._rows = rows

    def node(self, node: Node) -> Node:
        copy = super().node(node)
        if node in self._rows:
            is_written, row = self._rows[node]
            self.values[node.outputs[0]] = row.op.Where(is_written, row.reshape(*row.shape[1:]), copy.outputs[0]).value
        return copy


def _find_arrays(builder: TransformBuilder, node: Node) -> dict[LoopState, _Accesses]:
    return {state: found for state in loop_states(node) if (found := _accesses(builder, node, state)) is not None}


def _accesses(builder: TransformBuilder, loop: Node, state: LoopState) -> _Accesses | None:
    """The scatters that lead from a state to its next value. None unless they are few, and all reads are known."""
    body, chain, writes = state.formal.graph, [state.result], []
    while (node := chain[-1].producer) and node.graph is body and not node.domain and MARK not in node.name:
        if node.op_type not in ("Identity", "ScatterND", "ScatterElements") or node.inputs[0] is None:
            return None
        chain.append(node.inputs[0])
        writes += [node] * (node.op_type != "Identity")
    if body is None or chain[-1] is not state.formal or not builder.can_compute(state.formal.shape):
        return None
    if not writes:
        return _Accesses([], {})
    if state.formal.elem_type == TensorProto.STRING:  # in onnxruntime 1.23, a Loop that stacks strings crashes
        return None
    lags = _row_reads(loop, state.formal, writes[0]) if loop.op_type == "Loop" and len(writes) == 1 else {}
    readers = sum(_needs_elements(reader) for value in chain for reader, _ in value.uses if reader not in lags)
    if readers + sum(value in chain for value in body.outputs) > len(chain):
        return None
    if {write.attrs.get("reduction", "none") for write in writes} not in ({"none"}, {"add"}):
        return None
    parts = [value for write in writes for value in write.inputs[1:] if value]
    if not all(builder.can_compute(value.shape) for value in parts):  # then they may differ between the steps
        return None
    size, *counts = (math.prod(builder.op.wrap(value).shape) for value in (state.formal, *parts[1::2]))
    if not is_few(sum(counts), size):
        return None
    return _Accesses(writes[::-1], {read: lag for read, lag in lags.items() if lag > 0})


def _row_reads(loop: Node, array: Value, write: Node) -> dict[Node, int]:
    """If each step overwrites the next row: the reads of a row before that write, and how far each lies behind it."""
    is_plain = write.op_type == "ScatterND" and write.attrs.get("reduction", "none") == "none"
    written = _offset(loop, write.inputs[1], (1, 1)) if is_plain else None
    if written is None or written < 0:
        return {}
    offsets = {
        node: _offset(loop, node.inputs[1], ())
        for node, _ in array.uses
        if (node.domain, node.op_type) == ("", "Gather") and node.graph is array.graph and not node.attrs.get("axis")
    }
    # An index of -1 is the last row. Only the first step may read from the end, when nothing has been written.
    lowest = max(-1, written - _MOST_LAGS)
    return {node: written - offset for node, offset in offsets.items() if offset is not None and offset >= lowest}


def _offset(loop: Node, index: Value | None, shape: tuple[int, ...]) -> int | None:
    """By how much an index of this shape exceeds the number of the step, if that is a constant."""
    if index is None or not same(index.shape, shape):
        return None
    while index.shape and index.producer and has(index.producer, Trait.RESHAPES) and index.producer.inputs[0]:
        index = index.producer.inputs[0]
    starts = {loop.attrs["body"].inputs[0]: 0}  # of the induction variables
    for initial, formal, result, _ in loop_states(loop):
        if _gap(result, formal) == 1 and initial.content and isinstance(start := initial.content[0], int):
            starts[formal] = start
    return next((start + gap for each, start in starts.items() if (gap := _gap(index, each)) is not None), None)


def _gap(a: Value, b: Value) -> int | None:
    """`a - b` for single integers, if it is a constant."""
    (gap,) = differences(a, b) if all(known_in(x.shape, [(), (1,)]) for x in (a, b)) else (None,)
    return gap if isinstance(gap, int) else None


def _updates(write: Node) -> Value:
    assert write.inputs[2] is not None
    return write.inputs[2]


def _needs_elements(node: Node) -> bool:
    """Whether a node is more than a shape query, or an index of whose result only the shape is asked."""
    if has(node, Trait.MOVES) and not any(value.is_graph_output() for value in node.outputs):
        return any(not has(reader, Trait.SHAPE_ONLY) for value in node.outputs for reader, _ in value.uses)
    return not has(node, Trait.SHAPE_ONLY)


def _written(call: TransformCall, x: Operand, stacked: Sequence[tuple[Node, Operand, Operand]]) -> Operand:
    """An array after the writes of all steps. Each is given with its stacked indices and updates."""
    op, size, steps = call.op, math.prod(x.shape), stacked[0][1].shape[0]
    numbers, offsets, updates = iota(op, size).reshape(*x.shape), [], []
    for write, indices, items in stacked:
        shape, own = (op.wrap(value).shape for value in write.inputs[1:] if value)
        indices = indices.reshape(steps, *shape)
        if write.op_type == "ScatterND":
            places = op.GatherND(numbers, indices)
        else:
            places = gather_stacked(numbers, indices, write.attrs.get("axis", 0) % x.ndim)
        offsets.append(places.reshape(steps, math.prod(own)))
        updates.append(items.reshape(steps, math.prod(own)))
    where, what = (flat(op.Concat(*parts, axis=1)) for parts in (offsets, updates))
    if stacked[0][0].attrs.get("reduction") == "add":
        return x + add_flat(call, x.shape, where, what)
    last = last_updates(size, where)
    sources = op.Where(last > 0, last + (size - 1), flat(numbers))
    return op.GatherElements(op.Concat(flat(x), what, axis=0), sources).reshape(*x.shape)
