"""Peephole passes: small rewrites that a rule cannot express."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Size, known_in, minimum, same
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused, substitute
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has, operator_of
from graph_builder.passes.queries import fill_of, inputs_of, is_exclusive, is_materializable, made_by, small_constant
from graph_builder.passes.slice_ranges import bounds_of
from graph_builder.targets.target import Target

_K_IS_AN_INPUT, _FINDS_THE_SMALLEST = 10, 11
_MOST_BETWEEN = 8  # nodes that are written again for a shorter sort
_LONGEST_SORT = 2**31 - 1  # exporters write "to the end" as this, or as more


def shorten_sorts(emitter: Emitter) -> None:
    """A `TopK` of which only the first or the last few are read need not find the others."""
    for node in [node for node in RecursiveGraphIterator(emitter.root) if node.op_type == "TopK"]:
        with emitter.inserting_before(node):
            _shorten(emitter, node)
    emitter.undo_log.clear()


def _shorten(emitter: Emitter, node: Node) -> None:
    first = Var(emitter, node.outputs[0])
    if not is_materializable(first, node) or not first.shape or not node.attrs.get("sorted", 1):
        return
    axis = node.attrs.get("axis", -1) % first.ndim
    between, wanted = _needed_end(emitter, node, axis)
    k = first.shape[axis]
    length = abs(wanted)
    if not length or (length >= k if isinstance(k, int) else _is_bounded(emitter, node.inputs[-1], length)):
        return
    if wanted < 0 and not _sorts_all(emitter, node, k, axis):
        return
    count = [length] if isinstance(k, int) else emitter.op("Min", node.inputs[1], np.array([length], np.int64))
    keywords = node.attrs | {"k": count if emitter.opset >= _K_IS_AN_INPUT else length}
    if wanted < 0:
        news = _last_few(emitter, node, keywords, axis)
    else:
        news = _top_k_like(emitter, node, node.inputs[0], keywords)
    shortened = dict(zip(node.outputs, news, strict=False))
    for each in between:
        with emitter.inserting_before(each):
            shortened[each.outputs[0]] = _on_end(emitter, each, shortened, axis - first.ndim, wanted)
    for old, new in shortened.items():
        for reader, index in [use for use in old.uses if use[0] not in between]:
            reader.replace_input(index, new)
    remove_if_unused(shortened)


def _top_k_like(emitter: Emitter, node: Node, x: Value | None, keywords: dict[str, Any]) -> Sequence[Value]:
    news = emitter.call("", "TopK", [x], keywords, 2)
    assert news[0].producer
    news[0].producer.name = node.name
    news[0].producer.annotate_like(node)
    return news


def _sorts_all(emitter: Emitter, node: Node, k: Size, axis: int) -> bool:
    """The second form of `k` is the guard of an empty tensor."""
    shape = inputs_of(Var(emitter, node.outputs[0]), node)[0].shape
    if shape is None or emitter.opset < _FINDS_THE_SMALLEST:
        return False
    return known_in(k, (shape[axis], minimum(math.prod(shape), shape[axis])))


def _last_few(emitter: Emitter, node: Node, keywords: dict[str, Any], axis: int) -> Sequence[Value]:
    """They are the first few of the opposite order. Of equal elements those are the last, so `x` is reversed too."""

    def flipped(value: Value | None) -> Value:
        return emitter.op("Slice", value, [-1], [np.iinfo(np.int64).min], [axis], [-1])

    x, has_indices = node.inputs[0], len(node.outputs) > 1 and node.outputs[1].uses
    opposite = keywords | {"largest": int(not node.attrs.get("largest", 1))}
    values, indices = map(flipped, _top_k_like(emitter, node, flipped(x) if has_indices else x, opposite))
    last = emitter.op("Sub", emitter.op("Gather", emitter.op("Shape", x), axis), 1)
    return [values, emitter.op("Sub", last, indices)]


def _needed_end(emitter: Emitter, sort: Node, axis: int) -> tuple[list[Node], int]:
    """The nodes between a sort and those that read only one end of it, and the `_reach` of them all, or else 0."""
    between: dict[Node, None] = {}
    values, wanted = list(sort.outputs), 0
    for value in values:
        if value.is_public():
            return [], 0
        for reader, index in value.uses:
            is_near = reader.graph is sort.graph and len(between) < _MOST_BETWEEN and emitter.opset >= 12
            if is_near and _keeps_positions(reader, index, axis):
                values += [] if reader in between else reader.outputs
                between[reader] = None
            elif index == 0 and (reach := _reach(emitter, reader, axis)) and reach * wanted >= 0:
                wanted = max(wanted, reach, key=abs)
            else:
                return [], 0
    assert sort.graph is not None
    return sort.graph.in_order(between), wanted


def _keeps_positions(node: Node, index: int, axis: int) -> bool:
    """Whether an end of its result along an axis needs only that end of this input."""
    x, y = node.inputs[index], node.outputs[0]
    if node.domain or x is None or x.shape is None or y.shape is None or len(x.shape) != len(y.shape):
        return False
    if node.op_type == "Reshape":  # which restores the axis where `k` was made 0 for an empty tensor
        return index == 0 and same(x.shape[:axis] + x.shape[axis + 1 :], y.shape[:axis] + y.shape[axis + 1 :])
    if node.op_type == "GatherElements":
        return index == 1 and node.inputs[0] is not x and node.attrs.get("axis", 0) % len(y.shape) == axis
    has_ranks = all(each and each.shape is not None for each in node.inputs)
    return has(node, Trait.UNARY | Trait.BROADCASTS) and has_ranks and same(x.shape[axis], y.shape[axis])


def _on_end(emitter: Emitter, node: Node, shortened: dict[Value, Value], axis: int, reach: int) -> Value:
    """A node that keeps positions, written again for those within reach. The axis counts from the end."""
    first, *others = inputs = [value for value in node.inputs if value]
    if node.op_type == "Reshape":
        limits = np.full(len(first.shape or ()), np.iinfo(np.int64).max)
        limits[axis] = abs(reach)
        inputs = [shortened[first], emitter.op("Min", others[0], limits)]
    elif node.op_type == "GatherElements":
        inputs = [first, shortened[others[0]]]
    else:
        for index, value in enumerate(inputs):
            if value in shortened:
                inputs[index] = shortened[value]
            elif len(value.shape or ()) >= -axis:
                start, end = (0, reach) if reach > 0 else (reach, np.iinfo(np.int64).max)
                inputs[index] = emitter.op("Slice", value, [start], [end], [axis])
    return emitter.op(node.op_type, *inputs, **node.attrs)


def _reach(emitter: Emitter, reader: Node, axis: int) -> int | None:
    """How many elements from the front of an axis a node needs, if it needs no others. Negative, from the back."""
    result = Var(emitter, reader.outputs[0])
    if reader.op_type == "Gather" and is_materializable(result, reader) and all(reader.inputs):
        data, index = (Var(emitter, value) for value in reader.inputs if value)
        array = small_constant(index) if reader.attrs.get("axis", 0) % data.ndim == axis else None
        if array is None or not array.size:
            return None
        return int(array.max()) + 1 if array.min() >= 0 else int(array.min()) if array.max() < 0 else None
    start, end, step = (bounds_of(result) or {}).get(axis, (0, 0, 0))
    if step < 0:
        return end + 1 if -_LONGEST_SORT < end < start < 0 else None
    if -_LONGEST_SORT < start < 0:
        return start if end < 0 or end >= _LONGEST_SORT else None
    return end if 0 <= start < end < _LONGEST_SORT else None


def _is_bounded(emitter: Emitter, k: Value | None, most: int) -> bool:
    """Whether a computed `k` has been shortened already, or cannot be: `Min` takes integers from opset 12 on."""
    node = k.producer if k else None
    bounds = [each.content for each in node.inputs if each] if node and node.op_type == "Min" else []
    return emitter.opset < 12 or known_in((most,), bounds)


def drop_zero_states(emitter: Emitter) -> None:
    """A recurrent layer takes an omitted state, bias or peephole to be zeros."""
    for node in RecursiveGraphIterator(emitter.root):
        schema = emitter.inference.schema(node.domain, node.op_type) if len(node.inputs) > 3 else None
        if schema is None or not (names := operator_of(schema).arguments.zero_if_omitted):
            continue
        with emitter.inserting_before(node):
            if not is_materializable(Var(emitter, node.outputs[0]), node):
                continue
        for position in (schema.positions.get(name, len(node.inputs)) for name in names):
            value = node.inputs[position] if position < len(node.inputs) else None
            if value and _is_zeros(emitter, value):
                node.replace_input(position, None)
                remove_if_unused([value])
        while node.inputs[-1] is None:
            node.remove_input(len(node.inputs) - 1)


def _is_zeros(emitter: Emitter, value: Value | None, depth: int = 6) -> bool:
    """Each layer of a stack takes its state out of one tensor of zeros."""
    if value is None or not depth:
        return False
    if (fill := fill_of(Var(emitter, value))) is not None:
        return bool(fill == 0)
    node = value.producer
    if node is None or node.domain or not (has(node, Trait.MOVES) or node.op_type == "Cast"):
        return False
    # Inputs of another type than the result's say what to move where.
    data = [each for each in node.inputs if each and (node.op_type == "Cast" or each.elem_type == value.elem_type)]
    return 0 < len(data) <= 4 and all(_is_zeros(emitter, each, depth - 1) for each in data)


def residual_sums(emitter: Emitter, target: Target | None) -> None:
    """onnxruntime fuses an `Add` into the `LayerNormalization` that alone reads it, and leaves a `Sum` as it is.

    In version 1.32 the fused kernel takes seven times as long as the two.
    """
    if target and "slow SkipLayerNormalization" not in target.faults:
        return
    for node in [node for node in RecursiveGraphIterator(emitter.root) if node.op_type == "LayerNormalization"]:
        total = inputs_of(Var(emitter, node.outputs[0]), node)[0]
        add = made_by(total, "Add")
        if add is None or total.dtype != np.float32 or total.ndim not in (2, 3) or not is_exclusive(total):
            continue
        if all(each.ndim == total.ndim for each in inputs_of(total, add)):
            with emitter.inserting_before(add):
                new = emitter.op("Sum", *add.inputs)
            assert new.producer
            new.producer.annotate_like(add)
            substitute(add.outputs, [new], {new.producer})
            add.destroy()
    emitter.undo_log.clear()


def drop_max_pool_checks(root: Graph) -> None:
    """`gb.from_torch` follows each MaxPool with an If, which mends its result if the input's sum is not finite."""
    for node in [node for node in RecursiveGraphIterator(root) if node.op_type == "If" and len(node.outputs) == 1]:
        pool = _first_source(node.attrs["else_branch"].outputs[0], "Identity")
        summed = _first_source(node.inputs[0], "IsNaN", "Sub", "ReduceSum")
        x = _first_source(pool, "MaxPool")
        if pool and x and pool.graph is node.graph and x in (summed, _first_source(summed, "Cast")):
            substitute(node.outputs, [pool], set())
            remove_if_unused(node.outputs)


def _first_source(value: Value | None, *op_types: str) -> Value | None:
    """What these operators, listed from the last back, were applied to."""
    for op_type in op_types:
        node = value and value.producer
        value = node.inputs[0] if node and (node.domain, node.op_type) == ("", op_type) else None
    return value
