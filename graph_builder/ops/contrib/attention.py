"""Attention with its projections built in, and attention of projected inputs."""

import math
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size, same
from graph_builder.errors import SignatureError
from graph_builder.ops.axes import check_broadcasts_into, same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.contrib.delegation import check_shape, head_size
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import BatchAxis, batch_axes_of, body_of, infers, weights_of
from graph_builder.schemas import MICROSOFT
from graph_builder.types import DTYPES

_MASKED = -10000.0  # what is added to a masked score, unless `mask_filter_value` says otherwise


def split_heads(x: Operand, heads: int) -> Operand:
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def merge_heads(x: Operand) -> Operand:
    batch, heads, length, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * size)


def scale_of(call: Call, q: Operand) -> float | Operand:
    size, given = q.shape[-1], call.attr("scale")
    if given:
        return float(given)
    return size**-0.5 if isinstance(size, int) else call.op.Reciprocal(call.op.Sqrt(call.op.literal(size, q.elem_type)))


def lowest(x: Operand) -> Operand:
    return x.op.literal(np.finfo(DTYPES[x.elem_type]).min, x.elem_type)


def _is_padding(mask: Operand, batch: Size, total: Size) -> Operand | None:
    """A mask has a 0 for each padded key, or else gives each row's end, and then perhaps each row's start."""
    op = mask.op
    if mask.ndim in (2, 3):
        return op.Unsqueeze(mask.cast(TensorProto.INT64) < 1, [1, 2] if mask.ndim == 2 else [1])
    if mask.ndim != 1 or same(mask.shape[0], 3 * batch + 2):
        return None
    bounds, keys = op.Unsqueeze(mask.cast(TensorProto.INT64), [1, 2, 3]), op.Range(0, total, 1)
    if same(mask.shape[0], batch):
        return ~(keys < bounds)
    starts = op.Concat(bounds, bounds * 0, axis=0)  # zeros, if it has none
    return ~(keys < op.Slice(bounds, [0], [batch], [0])) | (keys < op.Slice(starts, [batch], [2 * batch], [0]))


def _attended(call: Call, q: Operand, k: Operand, v: Operand, mask: Operand | None, past: Size) -> list[Operand] | None:
    """The result with its heads merged, and the scores."""
    op, length, total = call.op, q.shape[2], k.shape[2]
    scores = (q @ k.transpose(0, 1, 3, 2)) * scale_of(call, q)
    if mask is not None:
        if (is_padding := _is_padding(mask, q.shape[0], total)) is None:
            return None
        scores = scores + is_padding.cast(q.elem_type) * call.attr("mask_filter_value", _MASKED)
    if call.operand("attention_bias"):
        scores = scores + call.input("attention_bias")
    if call.attr("unidirectional") and not same(length, 1):
        queries = op.Unsqueeze(op.Range(past, past + length, 1), [1])
        is_ahead = op.Range(0, total, 1) > queries
        if not same(total, past + length):  # the last query sees every key
            is_ahead = is_ahead & (queries < past + length - 1)
        scores = op.Where(is_ahead, -math.inf if mask is None else lowest(q), scores)  # as the kernel does
    return [merge_heads(op.Softmax(scores, axis=3) @ v), scores]


def _hidden_sizes(call: Call) -> list[Size]:
    columns = call.ranked(1, 2)[1]
    sizes: list[Size] = list(call.attr("qkv_hidden_sizes") or [head_size(columns, 3)] * 3)
    if len(sizes) != 3:
        raise SignatureError(f"qkv_hidden_sizes needs 3 entries, not {len(sizes)}.")
    same_size([sum(sizes), columns], "the sum of qkv_hidden_sizes and the columns of the weights")
    return sizes


@infers("Attention", "QAttention", domain=MICROSOFT)
def attention(call: Call) -> list[Fact]:
    (batch, length, width), heads, sizes = call.ranked(0, 3), call.attr("num_heads"), _hidden_sizes(call)
    same_size([width, call.shape(1)[0]], "the hidden size and the rows of the weights")
    check_shape(call, "bias", sum(sizes))
    total = call.ranked("past", 5)[3] if call.operand("past") else 0
    total += 0 if call.operand("past") and call.attr("past_present_share_buffer") else length
    return call.results([batch, length, sizes[2]], [2, batch, heads, total, head_size(sizes[1], heads)])


@body_of("Attention", domain=MICROSOFT)
def attention_body(call: Call) -> list[Operand] | None:
    if call.attr("do_rotary") or call.attr("past_present_share_buffer"):
        return None  # onnxruntime's CPU kernel has neither
    op, projected = call.op, call.input() @ call.input("weights")
    projected = projected + call.input("bias") if call.operand("bias") else projected
    parts = op.many("Split", 3, projected, split=_hidden_sizes(call), axis=2)
    q, k, v = (split_heads(part, call.attr("num_heads")) for part in parts)
    past = call.optional("past")
    if past is not None:
        k, v = (op.Concat(op.Gather(past, index), new, axis=2) for index, new in enumerate((k, v)))
    results = _attended(call, q, k, v, call.optional("mask_index"), past.shape[3] if past else 0)
    if results is None or call.count == 1:
        return results and results[:1]
    return [results[0], op.Concat(op.Unsqueeze(k, [0]), op.Unsqueeze(v, [0]), axis=0)]


@infers("MultiHeadAttention", "DecoderMaskedMultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(call: Call) -> list[Fact]:
    query, heads = call.ranked("query", 3, 5), call.attr("num_heads")
    batch, length = query[:2]
    size = query[-1] if len(query) == 5 else head_size(query[2], heads if call.operand("key") else 3 * heads)
    key = call.ranked("key", 3, 5) if call.operand("key") else query
    same_size([batch, key[0]], "the batch sizes")
    total, value_size = key[2 if len(key) == 4 else 1], size
    if call.operand("value"):
        same_size([size, head_size(key[2], heads) if len(key) == 3 else key[-1]], "the head sizes of query and key")
        value = call.ranked("value", 3, 4)
        value_size = head_size(value[2], heads) if len(value) == 3 else value[3]
    check_shape(call, "bias", heads * (2 * size + value_size))
    seen: Size | None = total
    if call.operand("past_key"):
        past = call.ranked("past_key", 4)[2]
        total, seen = (past, None) if call.operand("past_sequence_length") else (past + total, past + total)
    if call.operand("attention_bias"):
        check_broadcasts_into(call.shape("attention_bias"), (batch, heads, length, seen), "attention_bias")
    return call.results(
        [batch, length, heads * value_size],
        [batch, heads, total, size],
        [batch, heads, total, value_size],
        [batch, heads, length, seen],
    )


@body_of("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention_body(call: Call) -> list[Operand] | None:
    if call.operand("past_sequence_length") or call.operand("cache_indirection"):
        return None  # what it reads depends on a buffer that the caller shares between runs
    op, heads = call.op, call.attr("num_heads")
    given = [each for name in ("query", "key", "value") if (each := call.optional(name))]
    has_heads = given[-1].ndim == 4  # such keys and values come from a cache, and have their bias in them
    if given[-1].ndim == 5:  # [batch, length, heads, 2 or 3, size]
        packed = given.pop()
        given += [merge_heads(op.Gather(packed, at, axis=3).transpose(0, 2, 1, 3)) for at in range(3 - len(given))]
    q, k, v = (each if each.ndim == 4 else split_heads(each, heads) for each in given)
    if call.operand("bias"):
        sizes = [math.prod(each.shape[1::2]) for each in (q, k, v)]
        q_bias, k_bias, v_bias = (
            op.Reshape(bias, [heads, 1, -1]) for bias in op.many("Split", 3, call.input("bias"), split=sizes)
        )
        q, k, v = (q + q_bias, k, v) if has_heads else (q + q_bias, k + k_bias, v + v_bias)
    past = call.optional("past_key")
    if past is not None:
        k, v = op.Concat(past, k, axis=2), op.Concat(call.input("past_value"), v, axis=2)
    results = _attended(call, q, k, v, call.optional("key_padding_mask"), past.shape[2] if past else 0)
    return results and [results[0], k, v, results[1]][: call.count]


@weights_of("Attention", domain=MICROSOFT)
def projection_weights(call: Call) -> dict[int, int]:
    return {1: 1}


@batch_axes_of("Attention", domain=MICROSOFT)
def packed_attention_batch(call: Call) -> Iterator[BatchAxis]:
    """A mask may also hold the starts and the ends of all rows in one vector, and the past has its batch second."""
    has_plain_mask = not call.operand("mask_index") or same(call.shape("mask_index")[0], call.shape()[0])
    if has_plain_mask and call.count == 1 and not any(call.inputs[4:]):
        yield BatchAxis([0, None, None, 0], [0])


@batch_axes_of("MultiHeadAttention", domain=MICROSOFT)
def attention_batch(call: Call) -> Iterator[BatchAxis]:
    has_plain_mask = not call.operand("key_padding_mask") or same(call.shape("key_padding_mask")[0], call.shape()[0])
    if has_plain_mask and not any(call.inputs[8:]):
        yield BatchAxis([0, 0, 0, None, 0, 0, 0, 0], [0] * call.count, broadcasts=[5])
