"""Fuses into `Attention` the repetition of grouped heads, the key-value cache, and the splitting into heads."""

from typing import Any

import numpy as np

from graph_builder.dims import at_least, known_in, same
from graph_builder.dsl.var import Var
from graph_builder.ir.traversal import reads
from graph_builder.ops.standard.attention import varies_by_head
from graph_builder.passes.queries import (
    FILLED,
    fill_of,
    inputs_of,
    is_exclusive,
    made_by,
    number,
    sizes_of,
    small_constant,
)
from graph_builder.passes.rules.attention_scores import computable_size
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.gathers import repetition
from graph_builder.passes.rules.reshapes import viewed
from graph_builder.passes.rules.typed_op import op
from graph_builder.passes.slice_ranges import range_of
from graph_builder.rewrite.rule import Function

_SPLIT_HEADS = (0, 2, 1, 3)
_ANY_PAST = {"scale", "softcap", "softmax_precision", "q_num_heads", "kv_num_heads"}
_UNPACK = (2, 0, 3, 1, 4)  # [batch, seq, 3, heads, size] becomes [3, batch, heads, seq, size]


def ungrouped(x: Var) -> Var:
    """Keys or values as they were before each head was repeated for its group."""
    if (found := repetition(x, sizes_of)) and found[1] == 1:
        return found[0]
    if spread := made_by(viewed(x) if made_by(x, "Squeeze") else None, "Expand"):  # the only head, for all
        single = viewed(inputs_of(x, spread)[0])
        if single is not None and same(sizes_of(single), (*sizes_of(x)[:1], 1, *sizes_of(x)[2:])):
            return single if same(spread.outputs[0].shape, (*sizes_of(single)[:2], *sizes_of(x)[1:])) else x
    node = made_by(x, "Gather", "Expand", "Tile")
    source, index = inputs_of(x, node) if node else (x, x)
    if node is None or source.ndim != 4:
        return x
    batch, heads, *matrix = sizes_of(source)
    if node.op_type != "Gather":
        return source if same(heads, 1) and same(sizes_of(x)[:1] + sizes_of(x)[2:], (batch, *matrix)) else x
    array = small_constant(index)
    if array is None or node.attrs.get("axis") not in (1, -3) or not isinstance(heads, int) or not heads:
        return x
    return source if np.array_equal(array, np.arange(heads).repeat(array.size // heads)) else x


@rule(
    lambda q, k, v, mask=None, **attributes: op.Attention(q, k, v, mask, **attributes),
    since=23,
    after=("Gather", "Reshape", "Expand", "Tile"),
)
def attention_groups_heads(q: Var, k: Var, v: Var, mask: Var | None, *, matched: Var, **attributes: Any) -> Var | None:
    node = made_by(matched, "Attention")
    if node is None or len(node.outputs) > 1 or not k.ndim == v.ndim == 4:
        return None
    keys, values = ungrouped(k), ungrouped(v)
    if keys is k or not same(keys.shape[1], values.shape[1]) or (mask is not None and varies_by_head(mask.shape)):
        return None
    attributes |= {"q_num_heads": None, "kv_num_heads": None}
    return op.Attention(q, keys, values, mask, **attributes)


@rule(lambda q, k, v, mask, **attributes: op.Attention(q, k, v, mask, **attributes), since=23, after=FILLED)
def drop_idle_mask(q: Var, k: Var, v: Var, mask: Var, *, matched: Var, **attributes: Any) -> Var | None:
    node, fill = made_by(matched, "Attention"), fill_of(mask)
    if node is None or len(node.outputs) > 1 or fill is None or fill != (mask.dtype == np.bool_):
        return None
    # From opset 24 on, a mask that is too short hides the last keys.
    covers = k.shape is not None and mask.ndim and same(sizes_of(mask)[-1], sizes_of(k)[-2])
    return op.Attention(q, k, v, **attributes) if covers else None


@rule(lambda joined, start, end=None: op.Shape(joined, start=start, end=end), since=23, after=("Concat",))
def measure_cache_before_joining(joined: Var, start: int, end: int | None) -> Var | None:
    """A mask that is cut to the length of the joined keys could not be an input of the node that joins them."""
    node = made_by(joined, "Concat")
    if node is None or len(node.inputs) != 2 or joined.ndim != 4 or node.attrs["axis"] not in (2, -2):
        return None
    past, new = inputs_of(joined, node)
    if not any(reader.op_type == "Attention" for reader, _ in joined.value.uses) or past.ndim != new.ndim:
        return None
    growth = [0, 0, computable_size(new, 2), 0][start:end]
    sizes = op.Shape(past, start=start, end=end)
    return op.Add(sizes, growth) if 2 in range(4)[start:end] else sizes


def _with_cache(
    q: Var, past_k: Var, k: Var, past_v: Var, v: Var, axis: int, again: int, mask: Var | None = None, **attributes: Any
) -> tuple[Var, ...]:
    keys, values = op.Concat(past_k, k, axis=axis), op.Concat(past_v, v, axis=again)
    return op.Attention(q, keys, values, mask, **attributes), keys, values


@rule(_with_cache, since=23)
def attention_keeps_cache(
    q: Var,
    past_k: Var,
    k: Var,
    past_v: Var,
    v: Var,
    axis: int,
    again: int,
    mask: Var | None,
    *,
    matched: tuple[Var, ...],
    **attributes: Any,
) -> tuple[Var, ...] | None:
    node = made_by(matched[0], "Attention")
    # With a past, a causal mask or a window would be aligned otherwise.
    if node is None or len(node.outputs) > 1 or any(attributes[name] for name in attributes.keys() - _ANY_PAST):
        return None
    if not {axis, again} <= {2, -2} or any(x.ndim != 4 for x in (q, past_k, k, past_v, v)):
        return None
    if matched[1].value is matched[2].value or not same(sizes_of(k)[:3], sizes_of(v)[:3]):
        return None
    # The new keys may be none at all, unless there is one for each query. The guard for empty tensors needs that too.
    if not same(k.shape[2], q.shape[2]) and not (at_least(k.shape[2], 1) and at_least(q.shape[2], 1)):
        return None
    if not all(at_least(size, 1) for x in (q, k, v) for size in x.shape[1::2]):
        return None
    if mask is not None and any(_is_computed_from(mask, each) for each in matched[1:]):
        return None
    return tuple(op.Attention(q, k, v, mask, past_k, past_v, outputs=3, **attributes))


def _is_computed_from(later: Var, earlier: Var) -> bool:
    first, pending, seen = earlier.value.producer, [later.value], set()
    while first and pending:
        node = pending.pop().producer
        if node is first:
            return True
        if node and node not in seen and first.is_before(node):
            seen.add(node)
            pending += reads(node)
    return False


def unsplit(x: Var) -> Var | None:
    """The [batch, seq, hidden] tensor that was split into the heads x."""
    (batch, heads, seq, size), transpose = sizes_of(x), made_by(x, "Transpose")
    if transpose is None:
        return _unpacked(x)
    if transpose.attrs.get("perm") != _SPLIT_HEADS:
        return None
    by_token = inputs_of(x, transpose)[0]
    flat = viewed(by_token)
    if flat is not None and same(sizes_of(flat), (batch, seq, heads * size)):
        return flat
    return op.Reshape(by_token, [0, 0, heads * size]) if isinstance(heads * size, int) and heads * size else None


def _unpacked(x: Var) -> Var | None:
    """`unsplit` for a projection that makes queries, keys and values at once, and is split into heads as a whole."""
    gather, source = made_by(x, "Gather"), viewed(x)
    span = None if source is None or source.ndim != 5 else range_of(source)
    if gather and not gather.attrs.get("axis"):
        packed, picked = inputs_of(x, gather)
        index = number(picked)
    elif span and span.axis == 0 and span.end == span.start + 1 and same(span.whole.shape[1:], x.shape):
        packed, index = span.whole, span.start
    else:
        return None
    transpose = made_by(packed, "Transpose")
    flat = viewed(inputs_of(x, transpose)[0]) if transpose and transpose.attrs.get("perm") == _UNPACK else None
    if flat is None or index is None or index < 0:
        return None
    count, batch, heads, seq, size = sizes_of(packed)
    hidden = heads * size
    if not isinstance(hidden, int) or not same(sizes_of(flat), (batch, seq, count * hidden)):
        return None
    return op.Slice(flat, [index * hidden], [(index + 1) * hidden], [2])


def _before_splitting(x: Var) -> Var | None:
    """As `unsplit`, with any rotation of the heads applied to that instead."""
    rotation = made_by(x, "RotaryEmbedding")
    if rotation is None or not is_exclusive(x):
        return unsplit(x)
    source, *tables = inputs_of(x, rotation)
    flat = unsplit(source)
    return None if flat is None else op.RotaryEmbedding(flat, *tables, **rotation.attrs | {"num_heads": x.shape[1]})


def _joined_heads(outputs: int) -> Function:
    def pattern(
        q: Var,
        k: Var,
        v: Var,
        shape: Var,
        allowzero: int,
        mask: Var | None = None,
        past_k: Var | None = None,
        past_v: Var | None = None,
        **attributes: Any,
    ) -> tuple[Var, ...]:
        results = op.Attention(q, k, v, mask, past_k, past_v, outputs=3, **attributes)
        joined = op.Reshape(op.Transpose(results[0], perm=_SPLIT_HEADS), shape, allowzero=allowzero)
        return (joined, *results[1:outputs])

    return pattern


@rule(_joined_heads(3), _joined_heads(1), since=23)
def attention_splits_heads(
    q: Var,
    k: Var,
    v: Var,
    shape: Var,
    allowzero: int,
    mask: Var | None,
    past_k: Var | None,
    past_v: Var | None,
    *,
    matched: Var | tuple[Var, ...],
    **attributes: Any,
) -> tuple[Var, ...] | None:
    joined, *presents = matched if isinstance(matched, tuple) else [matched]
    if not q.ndim == k.ndim == v.ndim == 4 or (past_k is None) != (not presents):
        return None
    (batch, heads, seq, _), groups, size = sizes_of(q), k.shape[1], sizes_of(v)[3]
    if not all(isinstance(each, int) and each for each in (heads, groups, size, q.shape[3])):
        return None
    wanted = sizes_of(joined)
    if not known_in(wanted, ((batch, seq, heads * size), (batch * seq, heads * size))):
        return None
    flat = [_before_splitting(x) for x in (q, k, v)]
    if any(x is None for x in flat):
        return None
    attributes |= {"q_num_heads": heads, "kv_num_heads": groups}
    results = op.Attention(flat[0], flat[1], flat[2], mask, past_k, past_v, outputs=1 + len(presents), **attributes)
    y, *presents = results if presents else [results]
    return (y if len(wanted) == 3 else op.Flatten(y, axis=2), *presents)
