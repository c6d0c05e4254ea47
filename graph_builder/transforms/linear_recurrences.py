"""Runs all steps of a Loop at once, if each carried value follows a linear recurrence: `s = gain * s + offset`.

The gain and the offset may depend on the step, and on other such values. A prefix scan gives the value before each
step, and then the steps are independent, and are batched. The loop stays, for the inputs that the scan does not suit.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from onnx import TensorProto

from graph_builder.dims import Size, at_least, same
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import GraphBuilderError, UnsupportedError
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.ops.call import UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import Trait, has
from graph_builder.ops.tensor_ops import flat, full, sliced, spread, typed
from graph_builder.ops.tolerances import IN_FLOAT32, RESOLUTION
from graph_builder.transforms.batching.batch_values import BatchValues, Predicate
from graph_builder.transforms.batching.vectorizer import batch_graph
from graph_builder.transforms.dependence import LoopState, find_random_node, loop_states
from graph_builder.transforms.replay import Replay
from graph_builder.transforms.transform_builder import TransformBuilder

_FEWEST_TRIPS = 48  # fewer take less time than the scan's own nodes
_LARGEST_STATE, _LARGEST_VALUE = 16, 256  # elements in one step. With more, the loop's overhead matters little
_MOST_ELEMENTS = 2**22  # of one value for all steps, which the loop would not have to store
_MOST_GAIN = 1024.0  # of successive steps together. It magnifies the rounding errors of terms that then cancel
_FLOATS, _INTEGERS = (TensorProto.FLOAT, TensorProto.DOUBLE), (TensorProto.INT32, TensorProto.INT64)
# In a form, `s` is an operand that depends on the carried value, `k` scales or selects it, and `c` is added to it.
_SUMS = ("View s", "Add sc", "Add cs", "Sub sc", "Where kss")
_AFFINE = (*_SUMS, "Add ss", "Sub ss", "Sub cs", "Neg s", "Mul sk", "Mul ks", "Div sk", "Where ksc", "Where kcs")


class _Recurrence(NamedTuple):
    state: LoopState
    forms: dict[Node, str]  # of the nodes between the carried value and its next value


def replace_by_scans(emitter: Emitter, loop: Node, may_regroup: Callable[[Value], bool]) -> bool:
    """Replaces a Loop whose condition always holds, if it has such recurrences. Returns whether it did."""
    builder, trips = TransformBuilder(emitter), loop.inputs[0]
    if trips is None or not same(trips.shape, ()):
        return False
    (count,) = trips.content or (None,)
    if count is not None and at_least(_FEWEST_TRIPS - 1, count):
        return False
    recurrences = _find_recurrences(emitter, loop)
    if not recurrences or not all(may_regroup(state.result) for state, forms in recurrences if forms):
        return False
    write = partial(_guarded, builder, loop, builder.op.wrap(trips), recurrences)
    if results := builder.attempt(write, GraphBuilderError, UnknownError):
        for old, new in zip(loop.outputs, results, strict=True):
            old.replace_all_uses_with(new.value)
        loop.destroy()
    return bool(results)


def _find_recurrences(emitter: Emitter, loop: Node) -> list[_Recurrence] | None:
    """One for each carried value, after those that it reads. None unless all have one, and the steps are small."""
    body: Graph = loop.attrs["body"]
    pending, found = loop_states(loop), []
    if _largest_value(body) > _LARGEST_VALUE or any(state.is_unchanged for state in pending):
        return None
    if any(node.subgraphs for node in body) or find_random_node(emitter.model, loop):
        return None
    while pending:
        for state in pending:
            nodes, sources = ancestry([state.result], Predicate(lambda value: value.graph is not body))
            if all(other is state or other.formal not in sources for other in pending):
                break
        else:
            return None
        if (forms := _forms(state, body.in_order(nodes))) is None:
            return None
        pending.remove(state)
        found.append(_Recurrence(state, forms))
    return found


def _elements(value: Value) -> float:
    """Infinite for what cannot be stacked in a bounded space."""
    sizes = (None,) if value.shape is None or value.elem_type == TensorProto.STRING else value.shape
    return math.prod(size if isinstance(size, int) and size > 0 else math.inf for size in sizes)


def _largest_value(body: Graph) -> float:
    return max(map(_elements, (*body.inputs, *body.outputs, *(value for node in body for value in node.outputs))))


def _forms(state: LoopState, nodes: Sequence[Node]) -> dict[Node, str] | None:
    """None unless each element of the next value is affine in the same element of the carried one."""
    reached, forms = {state.formal}, {}
    for node in nodes:
        if reached.isdisjoint(node.inputs):
            continue
        if has(node, Trait.RESHAPES) or node.op_type in ("Identity", "Cast"):
            form = "View s" if reached.isdisjoint(node.inputs[1:]) else ""
        else:
            others = {"Where": "kcc", "Mul": "kk", "Div": "kk"}.get(node.op_type, "cc")
            roles = ("s" if value in reached else role for value, role in zip(node.inputs, others, strict=False))
            form = f"{node.op_type} {''.join(roles)}"
        if node.domain or form not in _AFFINE:
            return None
        forms[node] = form
        reached.add(node.outputs[0])
    sizes, types = {_elements(value) for value in reached}, {value.elem_type for value in reached}
    is_count = len(types) == 1 and types <= {*_INTEGERS} and {*forms.values()} <= {*_SUMS}
    has_one_shape = all(same(value.shape, state.formal.shape) for value in (state.initial, state.result))
    is_small = has_one_shape and len(sizes) == 1 and max(sizes) <= _LARGEST_STATE
    return forms if is_small and (is_count or types <= {*_FLOATS} or not forms) else None


def _guarded(
    builder: TransformBuilder, loop: Node, trips: Operand, recurrences: Sequence[_Recurrence]
) -> list[Operand]:
    op, body = builder.op, loop.attrs["body"]
    stacked = body.outputs[1 + len(recurrences) :]

    def placeholders() -> list[Operand]:
        empty = (full(op, (0, *op.wrap(value).shape), 0, value.elem_type) for value in stacked)
        return [op.literal(False), *(op.wrap(state.initial) for state in loop_states(loop)), *empty]

    def step_by_step() -> list[Operand]:
        condition = ~is_solved  # it holds here, and keeps this loop from being replaced again
        copy = Replay(builder, {}).node(loop)
        copy.replace_input(1, condition.value)
        return list(map(op.wrap, copy.outputs))

    suits = (trips >= _FEWEST_TRIPS) & (trips <= int(_MOST_ELEMENTS // _largest_value(body)))
    is_solved, *found = builder.branch(suits, lambda: _all_steps(builder, loop, recurrences), placeholders)
    results = builder.branch(is_solved, lambda: found, step_by_step)
    return [
        builder.with_type(x, builder.computable_type(old.type)) for x, old in zip(results, loop.outputs, strict=True)
    ]


def _all_steps(builder: TransformBuilder, loop: Node, recurrences: Sequence[_Recurrence]) -> list[Operand]:
    """Whether the scans can be trusted, and then the loop's results."""
    op, body = builder.op, loop.attrs["body"]
    steps = op.Range(0, loop.inputs[0], 1)
    count, known, is_solved = steps.shape[0], {body.inputs[0]: steps}, op.literal(True)
    scanned: dict[LoopState, Operand] = {}  # the value after each step

    def batched(given: Mapping[Value, Operand], outputs: Sequence[Value]) -> BatchValues:
        batch = BatchValues(builder, count)
        batch.share(body.inputs[1], op.literal(True))
        for value, rows in given.items():
            batch.bind(value, rows)
        batch_graph(batch, body, outputs)
        if batch.looped:
            raise UnsupportedError("a step has an operator that cannot be batched.")
        return batch

    for state, forms in recurrences:
        initial = op.wrap(state.initial)
        batch = batched(known | {state.formal: full(op, (count, *initial.shape), 0, initial.elem_type)}, [state.result])
        values = op.Concat(initial.reshape(1, *initial.shape), batch.stacked(state.result), axis=0)
        if forms and {*forms.values()} <= {*_SUMS}:
            values = op.CumSum(values, 0)
        elif forms:
            is_stable, values = _prefix_scan(builder, _gains(batch, state, forms), values)
            is_solved &= is_stable
        known[state.formal], scanned[state] = sliced(values, 0, 0, count), sliced(values, 0, 1, count + 1)
    batch = batched(known, body.outputs[1:])
    for state, forms in recurrences:
        if forms and state.initial.elem_type in _FLOATS:
            is_solved &= _agree(batch.stacked(state.result), scanned[state], forms)
    results = list(map(batch.stacked, body.outputs[1:]))
    return [is_solved, *(op.Gather(x, -1) for x in results[: len(recurrences)]), *results[len(recurrences) :]]


def _agree(stepped: Operand, scanned: Operand, nodes: Iterable[Node]) -> Operand:
    """Whether a step from each scanned value gives the next one.

    It does not after a NaN or an infinity, which a gain of 0 spreads, or where a step rounds, as `(s + 2**23) - 2**23`.
    """
    op, types = stepped.op, {node.outputs[0].elem_type for node in nodes}
    error, size = (op.ReduceSum(op.Abs(x), keepdims=0) for x in (stepped - scanned, scanned))
    return (error <= size * (IN_FLOAT32[RESOLUTION] if TensorProto.FLOAT in types else RESOLUTION)) & (size < math.inf)


def _gains(batch: BatchValues, state: LoopState, forms: Mapping[Node, str]) -> Operand:
    """The derivative of each step, flat. It is in float64, since `1 - rate` would lose the digits of a small rate."""
    op = batch.builder.op
    gains = {state.formal: op.literal(1, TensorProto.DOUBLE)}

    def operand(value: Value, role: str, shape: Sequence[Size]) -> Operand:
        if role != "k":
            return gains[value] if role == "s" else op.literal(0, TensorProto.DOUBLE)
        rows = batch.stacked(value)
        rows = rows.reshape(batch.size, *[1] * (1 + len(shape) - rows.ndim), *rows.shape[1:])
        rows = flat(spread(rows, (batch.size, *shape)))
        return rows if rows.elem_type == TensorProto.BOOL else rows.cast(TensorProto.DOUBLE)

    for node, form in forms.items():
        (name, roles), result = form.split(), node.outputs[0]
        pairs = zip(node.inputs, roles, strict=False)
        operands = [operand(value, role, op.wrap(result).shape) for value, role in pairs if value]
        gains[result] = operands[0] if name == "View" else op.one(name, *operands)
    return spread(gains[state.result], [batch.size * math.prod(op.wrap(state.formal).shape)])


def _prefix_scan(builder: TransformBuilder, gains: Operand, offsets: Operand) -> tuple[Operand, Operand]:
    """Whether the gains stayed moderate, and the values. `offsets` has the initial value as its first row.

    As in Hillis and Steele's scan, each round joins a run of steps with the run before it. A run that reaches the
    initial value has the gain 0, so the scan is done when all have.
    """
    op, width = builder.op, math.prod(offsets.shape[1:])
    sums = flat(offsets).cast(TensorProto.DOUBLE)

    def shifted(x: Operand, distance: Operand) -> Operand:
        return typed(op.Slice(op.Pad(x, [distance, 0]), [0], op.Shape(x)), sums.shape)

    def join(_: Operand, __: Operand, gains: Operand, sums: Operand, distance: Operand) -> list[Operand]:
        largest = op.ReduceMax(op.Abs(gains), keepdims=0)
        joined = gains * shifted(gains, distance), sums + gains * shifted(sums, distance)
        return [(largest > 0) & (largest <= _MOST_GAIN), *joined, distance * 2, largest]

    start = [typed(op.Pad(gains, [width, 0]), sums.shape), sums, op.literal(width)]
    _, sums, _, largest = builder.loop(None, True, start, join)
    return op.Gather(largest, -1) <= 0, sums.cast(offsets.elem_type).reshape(*offsets.shape)
