"""Attention, and the positions that it is given."""

import math
from collections.abc import Iterator

from onnx import TensorProto

from graph_builder.dims import Size, differ
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.ops.axes import Sizes, check_broadcasts_into, same_size
from graph_builder.ops.by_traits import first_axis
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.changes import (
    new_at,
    put,
    size_along,
)
from graph_builder.ops.composing import full, move_axis, spread, swap_last, wide
from graph_builder.ops.registry import Lane, Results, Trait, changed_at, costs, declare, decomposes, infers, lanes_of
from graph_builder.ops.spelling import choices
from graph_builder.ops.transforming import Unfolding
from graph_builder.ops.writing import Operand

choices("update_rule", "linear gated delta gated_delta", "LinearAttention")

declare(Trait.BOUNDED, "Attention")


def _heads(call: Call, index: int, attribute: str) -> Sizes:
    """An input's batch, heads, sequence and head size, whether it has three axes or four."""
    shape, heads = call.ranked(index, 3, 4), call.attr(attribute)
    if len(shape) == 4:
        return shape
    if not heads:
        raise SignatureError(f"inputs of rank 3 need the attribute {attribute!r}.")
    if differ(shape[2] % heads, 0):
        raise ShapeError(f"the size {shape[2]} does not divide into {heads} heads.")
    return shape[0], heads, shape[1], shape[2] // heads


@infers("RotaryEmbedding")
def rotary_embedding(call: Call) -> Fact:
    rotated = call.attr("rotary_embedding_dim") or _heads(call, 0, "num_heads")[3]
    for name in ("cos_cache", "sin_cache"):
        cache = call.ranked(name, 2 if call.operand("position_ids") else 3)
        same_size([rotated // 2, cache[-1]], f"half of the rotated size and the last size of {name}")
    return call.result(call.shape())


@infers("Attention")
def attention(call: Call) -> list[Fact]:
    if any(value and value.shape is None for value in map(call.operand, ("Q", "K", "V", "past_key"))):
        return call.results(None)  # onnx's own inference gives wrong ranks then
    q, k, v = _heads(call, 0, "q_num_heads"), _heads(call, 1, "kv_num_heads"), _heads(call, 2, "kv_num_heads")
    batch = same_size([q[0], k[0], v[0]], "the batch sizes")
    same_size([q[3], k[3]], "the head sizes of Q and K")
    heads = same_size([k[1], v[1]], "the numbers of heads of K and V")
    if heads != 0 and differ(q[1] % heads, 0):
        raise ShapeError(f"the {q[1]} heads of Q are no multiple of the {heads} of K.")
    total = same_size([k[2], v[2]], "the lengths of K and V") + (
        call.ranked("past_key", 4)[2] if call.operand("past_key") else 0
    )
    if (mask := call.operand("attn_mask")) and mask.shape:
        # From opset 24 on, a mask that is too short is padded.
        check_broadcasts_into(call.shape("attn_mask")[:-1], (batch, q[1], q[2]), "attn_mask, but for its last axis,")
    y = (batch, q[1], q[2], v[3]) if len(call.shape()) == 4 else (batch, q[2], q[1] * v[3])
    return call.results(y, (batch, heads, total, k[3]), (batch, heads, total, v[3]), (batch, q[1], q[2], total))


@new_at(25, "Attention")
@changed_at(24, "Attention")
def mask_of_full_length(call: Call) -> None:
    """Up to opset 23 a mask's last axis broadcasts. From 24 on it is padded, and the keys past its end are masked.

    onnxruntime pads it only from opset 25 on.
    """
    mask, past, op = call.optional("attn_mask"), call.optional("past_key"), call.op
    if mask is None:
        return
    length, total = size_along(mask, -1), size_along(call.input("K"), -2)
    total = total if past is None else total + size_along(past, -2)
    if length.value.content == total.value.content and None not in (total.value.content or [None]):
        return
    if call.schema.since < 24:
        if not differ(call.shape("attn_mask")[-1], 1):
            put(call, "attn_mask", op.Expand(mask, [total]))
    else:
        closed = False if mask.elem_type == TensorProto.BOOL else -math.inf
        put(call, "attn_mask", op.Pad(mask, [0, total - length], closed, [-1]))


@costs("Attention")
def attention_cost(call: Call) -> Size:
    """Two products and a softmax, over all of the scores: a causal mask saves nothing here."""
    q, v = _heads(call, 0, "q_num_heads"), _heads(call, 2, "kv_num_heads")
    total = v[2] + (call.shape("past_key")[2] if call.operand("past_key") else 0)
    return math.prod(q[:3]) * total * (2 * q[3] + 2 * v[3] + 5)


@infers("LinearAttention")
def linear_attention(call: Call) -> list[Fact]:
    q, k = _heads(call, 0, "q_num_heads"), _heads(call, 1, "kv_num_heads")
    has_own_heads = bool(call.attr("v_num_heads"))
    batch, heads, steps, width = _heads(call, 2, "v_num_heads" if has_own_heads else "kv_num_heads")
    state = (heads, same_size([q[3], k[3]], "the head sizes of query and key"), width)
    y = (batch, steps, (heads if has_own_heads else q[1]) * width)
    state_type = call.input_type("past_state", call.input_type(0))
    states = [call.result(shape, elem_type=state_type) for shape in ((batch, *state), (batch, steps, *state))]
    return [call.result(y), *states]


lanes_of("LinearAttention")(first_axis(*range(6)))


@lanes_of("Attention")
def attention_batch(call: Call) -> Iterator[Lane]:
    mask = len(call.shape("attn_mask")) - 4 if call.operand("attn_mask") else None
    yield Lane([0, 0, 0, mask, 0, 0, 0], [0] * call.count, broadcasts=[3])


@lanes_of("RotaryEmbedding")
def rotary_batch(call: Call) -> Iterator[Lane]:
    yield Lane([0, None, None, 0] if call.operand("position_ids") else [0, 0, 0], [0])


@decomposes("LinearAttention")
def token_by_token(call: Unfolding) -> Results:
    op, (batch, length, _), key_heads = call.op, call.shape(), call.attr("kv_num_heads")
    heads, query_heads = call.attr("v_num_heads") or key_heads, call.attr("q_num_heads")
    width, out_heads = call.shape(1)[2] // key_heads, max(heads, query_heads)

    def by_step(name: str, own: Size, wanted: Size) -> Operand:
        """[length, batch, wanted, the rest]. Neighbouring heads share one of the input's own."""
        x = move_axis(wide(call.input(name)), 1, 0)
        rest = x.shape[2] // own
        shared = spread(x.reshape(length, batch, own, 1, rest), (length, batch, own, wanted // own, rest))
        return shared.reshape(length, batch, wanted, rest)

    xs = {"query": by_step("query", query_heads, out_heads), "key": by_step("key", key_heads, heads)}
    xs |= {name: by_step(name, heads, heads) for name in ("value", "decay") if call.operand(name)}
    xs |= {"beta": by_step("beta", call.shape("beta")[2], heads)} if call.operand("beta") else {}

    def step(state: Operand, *slices: Operand) -> list[Operand]:
        now = {name: op.Unsqueeze(x, [2]) for name, x in zip(xs, slices, strict=True)}
        state = state * op.Exp(swap_last(now["decay"])) if "decay" in now else state
        update = now["beta"] * (now["value"] - now["key"] @ state) if "beta" in now else now["value"]
        state = state + swap_last(now["key"]) * update
        return [state, now["query"].reshape(batch, heads, out_heads // heads, width) @ state, state][
            : max(call.count, 2)
        ]

    past, shape = call.optional("past_state"), (batch, heads, width, xs["value"].shape[3])
    state, *stacked = call.scan(
        step, [wide(past) if past else full(op, shape, 0, xs["key"].elem_type)], list(xs.values())
    )
    y, *states = (move_axis(x, 0, 1) for x in stacked)
    y = y.reshape(batch, length, out_heads * shape[3]) * (
        call.attr("scale") or 1 / op.Sqrt(op.literal(width, y.elem_type))
    )
    return [x.cast(elem_type) for x, elem_type in zip([y, state, *states], call.elem_types, strict=False)]
