"""Store sinking: a loop that only writes parts of a carried array stacks them, and they are written once, after it.

Each write in the loop copies the whole array, and so does its gradient. An array that is carried unchanged is the
case of no writes: the body captures it.
"""

import math
from collections.abc import Sequence

from onnx import TensorProto

from graph_builder.emit.emitter import Emitter
from graph_builder.errors import GraphBuilderError
from graph_builder.ir.node import Node
from graph_builder.ir.provenance import MARK
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import Trait, has
from graph_builder.ops.scatter_add import SORTS, add_flat, is_few, last_updates
from graph_builder.ops.standard.control_flow import types_of
from graph_builder.ops.standard.tensor.gather import gather_stacked
from graph_builder.ops.tensor_ops import flat, iota
from graph_builder.ops.transform_calls import TransformCall
from graph_builder.transforms.dependence import LoopState, loop_states
from graph_builder.transforms.replay import replayed
from graph_builder.transforms.transform_builder import TransformBuilder


def sink_writes(builder: TransformBuilder, node: Node, inputs: Sequence[Value | None]) -> list[Value] | None:
    """Writes a Loop or a Scan for these inputs, without such carried arrays. None if it has none."""
    op, body, arguments = builder.op, node.attrs["body"], builder.arguments(node)
    states, first = loop_states(node), 2 * (node.op_type == "Loop")
    sunk = {state: writes for state in states if (writes := _writes(builder, state)) is not None}
    if not sunk or arguments is None or op.opset < SORTS:
        return None
    operands = [op.wrap(value) for value in inputs[first:] if value is not None]
    initial, kept = dict(zip(states, operands, strict=False)), [state for state in states if state not in sunk]
    outputs = [
        *body.outputs[: first // 2],
        *(state.result for state in kept),
        *body.outputs[first // 2 + len(states) :],
        *(value for writes in sunk.values() for write in writes for value in write.inputs[1:] if value),
    ]

    def step(*given: Operand) -> list[Operand]:
        mark, carried = builder.emitter.mark(), initial | dict(zip(kept, given[first:], strict=False))
        replay = replayed(builder, body, [*given[:first], *carried.values(), *given[first + len(kept) :]])
        builder.emitter.prune(mark, results := [replay[value] for value in outputs])
        return list(map(op.wrap, results))

    starts, attrs = [initial[state] for state in kept], {k: v for k, v in node.attrs.items() if k.startswith("scan_")}
    if len(outputs) == first // 2:
        results = iter(list[Operand]())
    elif first:
        results = iter(builder.loop(inputs[0], inputs[1], starts, step, types_of(body.inputs[:2])))
    else:
        results = iter(builder.scan(step, starts, operands[len(states) :], **attrs))
    found = {value: next(results) for value in (*(state.final for state in kept), *node.outputs[len(states) :])}
    for state, writes in sunk.items():
        stacked = [(write, next(results), next(results)) for write in writes]
        found[state.final] = _written(TransformCall(**arguments), initial[state], stacked) if writes else initial[state]
    return [found[value].value for value in node.outputs]


def replace_by_sunk(emitter: Emitter, node: Node) -> None:
    """Replaces a loop that overwrites parts of an array. Sums stay in the loop, since their order would change."""
    builder = TransformBuilder(emitter)
    with emitter.inserting_before(node):
        writes = [write for state in loop_states(node) for write in _writes(builder, state) or ()]
        if not writes or any(write.attrs.get("reduction") == "add" for write in writes):
            return
        results = builder.attempt(lambda: sink_writes(builder, node, node.inputs), GraphBuilderError)
    if results is not None:
        for old, new in zip(node.outputs, results, strict=True):
            old.replace_all_uses_with(new)
        node.destroy()


def _writes(builder: TransformBuilder, state: LoopState) -> list[Node] | None:
    """The scatters that lead from a state to its next value, or None if it is not only written in a few places."""
    body, chain, writes = state.formal.graph, [state.result], []
    while (node := chain[-1].producer) and node.graph is body and not node.domain and MARK not in node.name:
        if node.op_type not in ("Identity", "ScatterND", "ScatterElements") or node.inputs[0] is None:
            return None
        chain.append(node.inputs[0])
        writes += [node] * (node.op_type != "Identity")
    if body is None or chain[-1] is not state.formal or not builder.can_compute(state.formal.shape):
        return None
    if not writes:
        return writes
    if state.formal.elem_type == TensorProto.STRING:  # in onnxruntime 1.23, a Loop that stacks strings crashes
        return None
    readers = sum(_needs_elements(reader) for value in chain for reader, _ in value.uses)
    if readers + sum(value in chain for value in body.outputs) > len(chain):
        return None
    if {write.attrs.get("reduction", "none") for write in writes} not in ({"none"}, {"add"}):
        return None
    parts = [value for write in writes for value in write.inputs[1:] if value]
    if not all(builder.can_compute(value.shape) for value in parts):  # then they may differ between the steps
        return None
    size, *counts = (math.prod(builder.op.wrap(value).shape) for value in (state.formal, *parts[1::2]))
    return writes[::-1] if is_few(sum(counts), size) else None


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
