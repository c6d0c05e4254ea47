"""Attention whose query heads share keys and values, with a cache that each row fills to its own length."""

from onnx import TensorProto

from graph_builder.dims import Size, differ, maximum
from graph_builder.errors import ShapeError
from graph_builder.ops.axes import same_size
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.contrib.attention import lowest, merge_heads, scale_of, split_heads
from graph_builder.ops.contrib.delegation import head_size
from graph_builder.ops.contrib.rotary import positions_from, rotated
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import body_of, infers
from graph_builder.schemas import MICROSOFT

_BEFORE_SOFTMAX = 1  # of `qk_output`


@infers("GroupQueryAttention", "SparseAttention", domain=MICROSOFT)
def group_query_attention(call: Call) -> list[Fact]:
    (batch, length, width), heads, shared = call.ranked("query", 3), call.attr("num_heads"), call.attr("kv_num_heads")
    if shared < 1 or differ(heads % shared, 0):
        raise ShapeError(f"the {heads} heads of the query are no multiple of the {shared} of the key.")
    size = head_size(width, heads if call.operand("key") else heads + 2 * shared)
    for name in filter(call.operand, ("key", "value")):
        same_size([shared * size, call.ranked(name, 3)[2]], f"the size of {shared} heads and the last size of {name}")
    total = call.scalar("total_sequence_length")
    past = call.ranked("past_key", 4) if call.operand("past_key") else (batch, shared, 0, size)
    keeps_length = call.attr("sliding_window_cache") or call.schema.name == "SparseAttention"
    cache = [batch, shared, past[2] if keeps_length else None if total is None else maximum(total, past[2]), past[3]]
    present = call.result(cache, elem_type=call.input_type("past_key", call.elem_types[0]))
    return [call.result([batch, length, heads * size]), present, present, call.result([batch, heads, length, total])]


def _appended(past: Operand | None, new: Operand, start: Operand, places: Operand) -> Operand:
    """The cache: in each row, the past up to `start`, then what is new, then zeros."""
    op, kept, length = new.op, past.shape[2] if past else 0, new.shape[2]
    rows = op.Pad(op.Concat(past, new, axis=2) if past else new, [0, 0, 0, 0, 0, 0, 1, 0])
    picks = op.Where(places < start, places, op.Where(places < start + length, places - start + kept, kept + length))
    return op.GatherND(rows.transpose(0, 2, 1, 3), op.Unsqueeze(picks, [2]), batch_dims=1).transpose(0, 2, 1, 3)


def _normalized(call: Call, x: Operand, side: str) -> Operand:
    weight, epsilon = call.optional(f"{side}_norm_weight"), call.attr(f"{side}_norm_epsilon")
    return call.op.RMSNormalization(x, weight, epsilon=epsilon or call.attr("qk_norm_epsilon")) if weight else x


def _by_group(x: Operand, shared: Size) -> Operand:
    """The query heads that share a key become more rows of one MatMul, so that no key is repeated."""
    batch, heads, length, size = x.shape
    return x.reshape(batch, shared, heads // shared * length, size)


def _weights(call: Call, scores: Operand) -> Operand:
    """A sink is one more score, whose weight goes nowhere."""
    op, sink = call.op, call.optional("head_sink")
    if sink is None and call.attr("smooth_softmax") != 1:
        return op.Softmax(scores, axis=3)
    sink = op.Unsqueeze(sink, [1, 2]) if sink else op.literal(0, scores.elem_type)
    widened = op.Concat(scores, op.Expand(sink, [*scores.shape[:3], 1]), axis=3)
    return op.Slice(op.Softmax(widened, axis=3), [0], [-1], [3])


@body_of("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention_body(call: Call) -> list[Operand] | None:
    is_quantized = {call.attr("k_quant_type"), call.attr("v_quant_type")} != {"NONE"}
    if is_quantized or call.attr("sliding_window_cache"):
        return None
    op, query, heads, shared = call.op, call.input("query"), call.attr("num_heads"), call.attr("kv_num_heads")
    batch, length = query.shape[:2]
    if call.operand("key"):
        q, k, v = split_heads(query, heads), *(split_heads(call.input(name), shared) for name in ("key", "value"))
    else:
        q, k, v = op.many("Split", 3, split_heads(query, heads + 2 * shared), split=[heads, shared, shared], axis=1)
    q, k = _normalized(call, q, "q"), _normalized(call, k, "k")

    total = op.Reshape(call.input("total_sequence_length").cast(TensorProto.INT64), [])
    ends = op.Reshape(call.input("seqlens_k").cast(TensorProto.INT64), [-1, 1]) + 1
    if counts := call.optional("query_seqlens"):
        start = ends - op.Reshape(counts.cast(TensorProto.INT64), [-1, 1])
    else:
        start = op.Where(op.Equal(total, length), 0, ends - length)  # a first prompt starts at 0, and is padded behind
    positions = positions_from(start, length)
    if call.attr("do_rotary"):
        ids = call.optional("position_ids") or positions
        cos, sin = (op.Gather(call.input(name), ids) for name in ("cos_cache", "sin_cache"))
        q, k = (rotated(each, cos, sin, call.attr("rotary_interleaved")) for each in (q, k))
    past = call.optional("past_key")
    places = op.Range(0, op.Max(total, past.shape[2]) if past else total, 1)
    k, v = _appended(past, k, start, places), _appended(call.optional("past_value"), v, start, places)

    room = k.shape[2]
    scores = (_by_group(q, shared) @ k.transpose(0, 1, 3, 2)).reshape(batch, heads, length, room) * scale_of(call, q)
    if cap := call.attr("softcap"):
        scores = op.Tanh(scores / cap) * cap
    if bias := call.optional("attention_bias"):
        bias = op.Pad(bias, [0] * 7 + [room - bias.shape[3]])
        scores = scores + bias
    last = op.Unsqueeze(positions, [1, 3])
    is_seen = places < op.Unsqueeze(ends, [1, 3])
    if call.attr("causal"):
        is_seen = is_seen & ~(places > last)
    if (window := call.attr("local_window_size")) >= 0:
        is_seen = is_seen & (places > last - window)
    is_open = is_seen & ~(bias <= lowest(q)) if bias else is_seen
    weights = _weights(call, op.Where(is_open, scores, lowest(q)))
    if bias:  # a query for which it closes every key gets zeros
        weights = weights * op.ReduceMax(is_open.cast(weights.elem_type), axes=[3])
    y = merge_heads((_by_group(weights, shared) @ v).reshape(batch, heads, length, v.shape[3]))
    if call.count < 4:
        return [y, k, v][: call.count]
    shown = op.Where(is_seen, scores, 0) if call.attr("qk_output") == _BEFORE_SOFTMAX else weights
    return [y, k, v, op.Slice(shown, [0], [total], [3])]
