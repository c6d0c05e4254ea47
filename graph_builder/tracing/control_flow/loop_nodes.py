"""The nodes of a loop: batched operators if its steps are independent, and else a `Loop`."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graph_builder.dims import Dim, Size, at_least, maximum, same, substitute, symbols_of
from graph_builder.dsl.empty_guards import unless_zero
from graph_builder.dsl.subgraphs import set_outputs
from graph_builder.dsl.var import Var, emitter_of, sizes
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.sizes import is_computable
from graph_builder.errors import GraphBuilderError, UnsupportedError
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import all_graphs, ancestry, captures, reads
from graph_builder.ir.value import Value
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import op, xp
from graph_builder.ops.call import UnknownError
from graph_builder.ops.registry import Trait, has
from graph_builder.tracing.control_flow.branch_nodes import Outside, discard, hoist, is_small, with_type
from graph_builder.tracing.control_flow.phis import placeholder
from graph_builder.tracing.control_flow.sites import plain
from graph_builder.tracing.state import active
from graph_builder.transforms.dependence import find_random_node
from graph_builder.transforms.transform_builder import TransformBuilder
from graph_builder.types import TensorType, Type

# All steps at once must not need much more memory than the loop's operands and results do.
_MOST_GROWTH, _FREE_ELEMENTS, _LARGE = 64, 2**22, 2**20


class Carry(NamedTuple):
    parameter: Var
    initial: Var
    following: Var  # its value for the next step
    type: Type | None


class Stacked(NamedTuple):
    """A value of each step, of the same shape in all of them."""

    value: Var
    shape: Sequence[Size]


@dataclass
class LoopBody:
    """A subgraph that lacks its outputs. Its first inputs are the counter and the condition."""

    graph: Graph
    step: Dim  # the counter, as a size
    count: Size | Var | None
    starts: Var | None  # whether the first step runs. None stands for true, here and in the next field.
    goes_on: Var | None
    carries: list[Carry]
    stacked: list[Stacked]

    @property
    def is_counted(self) -> bool:
        return self.count is not None and self.starts is None and self.goes_on is None

    @property
    def outputs(self) -> list[Var | None]:
        return [self.goes_on, *(carry.following for carry in self.carries), *(each.value for each in self.stacked)]

    def parameters_read_by(self, values: Iterable[Var | None]) -> set[Value]:
        return set(ancestry([x.value for x in values if x is not None], Outside(self.graph))[1]) & {*self.graph.inputs}


def emit_loop(like: Var, loop: LoopBody) -> tuple[list[Var], list[Var]]:
    """The last value of each carry, and the stacked values."""
    emitter, carries, count = emitter_of(like), loop.carries, len(loop.stacked)
    fixed = {x.parameter.value: x.initial for x in carries if x.following.value is x.parameter.value}
    for parameter, initial in fixed.items():
        _replace_uses(emitter, parameter, initial.value)
    loop.carries = carries = [x._replace(following=fixed.get(x.following.value, x.following)) for x in carries]
    loop.stacked = [x._replace(value=fixed.get(x.value.value, x.value)) for x in loop.stacked]
    loop.goes_on = None if loop.goes_on is None else fixed.get(loop.goes_on.value, loop.goes_on)
    for carry in carries:
        _read_constant_parts_outside(emitter, carry)
    given = len(carries)
    loop.carries = carries = [*carries, *(new for carry in carries for new in _last_row_carried(like, loop, carry))]
    appended = _appended(emitter, loop)
    kept = [at for at, carry in enumerate(carries) if at not in appended and carry.parameter.value not in fixed]
    loop.carries, loop.stacked = [carries[at] for at in kept], [*loop.stacked, *appended.values()]
    if not loop.carries and not loop.stacked:
        discard(emitter, loop.graph)
        return [carry.initial for carry in carries], []
    results = _vectorized(like, loop) or _with_invariants_hoisted(like, loop)
    stacks = [_shaped(x, loop, each.shape) for x, each in zip(results[len(kept) :], loop.stacked, strict=True)]
    last = {at: carry.initial for at, carry in enumerate(carries)} | dict(zip(kept, results, strict=False))
    for at, rows in zip(appended, stacks[count:], strict=True):
        rows = rows.reshape(rows.shape[0] * rows.shape[1], *rows.shape[2:])
        last[at] = rows if same(last[at].shape[0], 0) else xp.concatenate([last[at], rows])
    return [with_type(last[at], carry.type) for at, carry in enumerate(carries[:given])], stacks[:count]


def _shaped(rows: Var, loop: LoopBody, shape: Sequence[Size]) -> Var:
    """After no step at all, a runtime cannot know the sizes of what would have been stacked."""
    count = loop.count if loop.is_counted and not isinstance(loop.count, Var) else rows.shape[0]
    if same(rows.shape, (count, *shape)):
        return rows
    return with_type(rows.reshape(count, *shape), TensorType(rows.elem_type, (count, *shape)))


def _replace_uses(emitter: Emitter, old: Value, new: Value) -> None:
    with emitter.preserving_types():
        for node, index in list(old.uses):
            node.replace_input(index, new)


def _read_constant_parts_outside(emitter: Emitter, carry: Carry) -> None:
    """What every step hands on unchanged, such as the padding of a scratch buffer, is read from the initial value."""
    node, parameter = carry.following.value.producer, carry.parameter.value
    if node is None or node.op_type != "Concat" or not same(carry.following.shape, carry.initial.shape):
        return
    axis, offset = node.attrs["axis"], 0
    for part in filter(None, node.inputs):
        cut = part.producer
        if cut and cut.op_type == "Slice" and len(cut.inputs) == 4 and cut.inputs[0] is parameter:
            starts, ends, axes = (value and value.tensor and value.content for value in cut.inputs[1:])
            if ends and same(starts, (offset,)) and same(axes, (axis,)):
                with emitter.preserving_types():
                    cut.replace_input(0, carry.initial.value)
        if part.shape is None or not isinstance(size := part.shape[axis], int):
            break
        offset += size


def _added_rows(emitter: Emitter, carry: Carry) -> list[Var]:
    """What each step appends to a carry, if that has the same shape in all of them."""
    node = carry.following.value.producer
    if not node or node.op_type != "Concat" or node.attrs["axis"] != 0 or node.inputs[0] is not carry.parameter.value:
        return []
    rows = [Var(emitter, value) for value in node.inputs[1:] if value]
    return rows if all(x.shape and all(is_computable(emitter, size) for size in x.shape) for x in rows) else []


def _last_row_carried(like: Var, loop: LoopBody, carry: Carry) -> list[Carry]:
    """A step that reads `items[-1]` of a growing list gets that item as a carry, so that the list can be stacked."""
    emitter, graph = emitter_of(like), loop.graph
    rows, readers = _added_rows(emitter, carry), dict(_readers_of_last_row(emitter, carry))
    if not rows or not readers or not _has_rows(rows[-1]):
        return []
    type_ = TensorType(rows[-1].elem_type, list(map(plain, rows[-1].shape[1:])))
    with emitter.inside(graph):
        last = Var(emitter, emitter.add_input(emitter.fresh_name("arg"), type_))
        following = op.Squeeze(rows[-1][-1:], [0])
    for node, at_first in readers.items():
        with emitter.inserting_before(node):
            item = select(Var(emitter, graph.inputs[0]) >= 1, last, op.Gather(op.Concat(*at_first, axis=0), -1))
        _replace_uses(emitter, node.outputs[0], item.value)
    return [Carry(last, placeholder(like, type_), following, type_)]


def _readers_of_last_row(emitter: Emitter, carry: Carry) -> Iterator[tuple[Node, list[Var]]]:
    """Each with the parts of what it reads in the first step. A list's earlier items are joined to the carry."""
    items = carry.parameter.value
    joined = {items: [carry.initial]}
    for node, index in items.uses:
        if node.op_type == "Concat" and node.attrs["axis"] == 0 and index == len(node.inputs) - 1:
            joined[node.outputs[0]] = [*(Var(emitter, value) for value in node.inputs[:-1] if value), carry.initial]
    for value, parts in joined.items():
        for node, index in value.uses:
            position = node.inputs[1] if node.op_type == "Gather" and not index and not node.attrs.get("axis") else None
            is_last = position and same((position.shape, position.content), ((), (-1,)))
            if is_last and node.graph is items.graph and any(map(_has_rows, parts)):
                yield node, parts


def _has_rows(x: Var) -> bool:
    return bool(x.shape) and x.shape[0] is not None and at_least(x.shape[0], 1)


def _appended(emitter: Emitter, loop: LoopBody) -> dict[int, Stacked]:
    """The carries that only grow, by the same number of rows in each step. Stacking those rows copies them once."""
    pieces = {at: rows for at, carry in enumerate(loop.carries) if (rows := _added_rows(emitter, carry))}
    others = [x for at, carry in enumerate(loop.carries) for x in pieces.get(at, [carry.following])]
    read = loop.parameters_read_by([loop.goes_on, *others, *(each.value for each in loop.stacked)])
    found = {}
    for at, rows in pieces.items():
        if loop.carries[at].parameter.value not in read:
            with emitter.inside(loop.graph):
                joined = op.Concat(*rows, axis=0) if len(rows) > 1 else rows[0]
            shape = [sum(plain(x.shape[0]) for x in rows), *map(plain, rows[0].shape[1:])]
            found[at] = Stacked(joined, [maximum(size, 0) for size in shape])
    return found


def _with_invariants_hoisted(like: Var, loop: LoopBody) -> list[Var]:
    """A view such as `x.T` costs NumPy nothing, and a model a copy, so it must not be made in every step."""
    emitter, graph = emitter_of(like), loop.graph
    needed = ancestry([x.value for x in loop.outputs if x is not None], Outside(graph))[0]
    invariant: dict[Node, None] = {}
    for node in graph.in_order(needed):
        if any(value in active().tokens for value in node.outputs):  # what follows a check may rely on it
            break
        is_varying = any(value.graph is graph and value.producer not in invariant for value in reads(node))
        if not is_varying and not find_random_node(emitter.model, node):
            invariant[node] = None
    if all(has(node, Trait.SHAPE_ONLY) or all(map(is_small, node.outputs)) for node in invariant):
        return [Var(emitter, value) for value in _looped(like, loop)]

    def write() -> Sequence[Value]:
        graph.around = emitter.graph
        hoist(emitter, graph, invariant)
        return _looped(like, loop)

    return _unless_empty(like, loop, write)


def _looped(like: Var, loop: LoopBody) -> Sequence[Value]:
    emitter, graph = emitter_of(like), loop.graph
    counter, condition = graph.inputs[:2]
    typed = [
        *((carry.following, carry.type) for carry in loop.carries),
        *((x, TensorType(x.elem_type, shape)) for x, shape in loop.stacked),
    ]
    outputs = [condition if loop.goes_on is None else loop.goes_on, *(x for x, _ in typed)]
    set_outputs(emitter, graph, outputs)
    for value, (_, type_) in zip(graph.outputs[1:], typed, strict=True):
        if isinstance(type_, TensorType) and type_.shape:  # the body is inferred again, without its conditions
            emitter.with_type_stated(value, type_)
    needed = ancestry(graph.outputs, Outside(graph))[0]
    with emitter.preserving_types():
        for node in reversed(graph):
            if node not in needed:
                node.discard()
        graph.inputs = [counter, condition, *(carry.parameter.value for carry in loop.carries)]
    for value in (counter, condition):
        value.declare(value.type)
    count = None if loop.count is None else as_var(like, loop.count, np.int64).value
    operands = [count, True if loop.starts is None else loop.starts.value, *(x.initial.value for x in loop.carries)]
    return emitter.call("", "Loop", operands, {"body": graph})


def _vectorized(like: Var, loop: LoopBody) -> list[Var] | None:
    """All steps at once, as `gb.vmap` writes them. None if a step needs another, or if that would be slower."""
    emitter, graph = emitter_of(like), loop.graph
    outputs = [*(carry.following for carry in loop.carries), *(each.value for each in loop.stacked)]
    if not loop.is_counted or not loop.parameters_read_by(outputs) <= {graph.inputs[0]}:
        return None
    values = [x.value for x in outputs]
    nodes = ancestry(values, Outside(graph))[0]
    shapes = [value.shape for node in nodes for value in node.outputs]
    if not all(shape is not None and all(is_computable(emitter, size) for size in shape) for shape in shapes):
        return None
    for value in (value for each in all_graphs(graph) for value in each.names.values()):
        if str(loop.step) in symbols_of(item for item in value.content or () if isinstance(item, Dim)):
            value.content = None  # a rule must not take it for a size that all rows share
    mark = emitter.mark()
    with suppress(GraphBuilderError, UnknownError), emitter.atomic():
        results = _unless_empty(like, loop, lambda: _batched(like, loop, values))
        _check_memory(emitter.made_since(mark), [*captures(graph), *(x.value for x in results[len(loop.carries) :])])
        discard(emitter, graph)
        return results
    with emitter.preserving_types():
        graph.outputs.clear()
    return None


def _batched(like: Var, loop: LoopBody, values: Sequence[Value]) -> list[Value]:
    from graph_builder.transforms.batching.batch_values import BatchValues
    from graph_builder.transforms.batching.vectorizer import batch_graph

    emitter = emitter_of(like)
    mark, builder = emitter.mark(), TransformBuilder(emitter)
    steps = op.Range(as_var(like, 0, np.int64), as_var(like, loop.count, np.int64), 1)
    batch = BatchValues(builder, sizes(steps)[0])
    batch.bind(loop.graph.inputs[0], builder.op.wrap(steps.value))
    batch_graph(batch, loop.graph, values)
    last = [
        builder.op.Gather(batch.stacked(value), -1) if batch.is_batched(value) else batch.shared(value)
        for value in values[: len(loop.carries)]
    ]
    results = [each.value for each in (*last, *map(batch.stacked, values[len(loop.carries) :]))]
    if batch.looped:
        raise UnsupportedError("a step has an operator that cannot be batched.")
    emitter.prune(mark, results)
    return results


def _unless_empty(like: Var, loop: LoopBody, write: Callable[[], Sequence[Value]]) -> list[Var]:
    """What does not depend on the step would be computed even if there is none, and may fail then."""
    emitter, path, count = emitter_of(like), active().path, 1 if loop.count is None else loop.count
    count = count if loop.starts is None else loop.starts.astype(np.int64) * count
    outside = emitter.model.assumptions
    if not isinstance(count, Var) and outside.decide(count > 0) is True:
        return [Var(emitter, value) for value in write()]

    def with_steps() -> Sequence[Value]:
        path.assume(emitter, True if isinstance(count, Var) else count > 0)
        try:
            return write()
        finally:
            path.use(emitter, outside)

    def without_steps(_: object) -> list[Value]:
        empty = [placeholder(like, TensorType(x.elem_type, (0, *shape))) for x, shape in loop.stacked]
        return [x.value for x in (*(carry.initial for carry in loop.carries), *empty)]

    size = TransformBuilder(emitter).op.wrap(as_var(like, count, np.int64).value)
    return [Var(emitter, value) for value in unless_zero(emitter, size, with_steps, without_steps)]


def _check_memory(nodes: Iterable[Node], given: Iterable[Value]) -> None:
    def elements(value: Value) -> int:
        shape = [_LARGE if size is None else size for size in value.shape or ()]
        large = dict.fromkeys(symbols_of(shape), _LARGE)
        return math.prod(int(substitute(size, large)) for size in shape)

    limit = max(_FREE_ELEMENTS, *(_MOST_GROWTH * elements(value) for value in given))
    if any(elements(value) > limit for node in nodes for value in node.outputs):
        raise UnsupportedError("all steps at once would need much more memory than one after the other.")
