"""Attention, LinearAttention and RotaryEmbedding."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size, at_least, differ, known_in, same
from graph_builder.errors import OpsetError, ShapeError, SignatureError
from graph_builder.ops.argument_rules import choices
from graph_builder.ops.axes import Sizes, check_broadcasts_into, same_size
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import (
    is_needed,
    new_at,
    put,
    size_along,
)
from graph_builder.ops.registry import (
    BatchAxis,
    Results,
    Trait,
    batch_axes_of,
    body_of,
    changed_at,
    costs,
    declare,
    decomposes,
    infers,
    legalizes,
)
from graph_builder.ops.tensor_ops import full, move_axis, spread, swap_last, wide
from graph_builder.ops.trait_rules import first_axis
from graph_builder.ops.transform_calls import TransformCall
from graph_builder.types import DTYPES, Shape, is_float

_MASKED_SCORES = 2  # of `qk_matmul_output_mode`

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


def _tokens(call: Call) -> Sizes:
    """The batch and the sequence of the first input."""
    shape = call.ranked(0, 3, 4)
    return shape[0], shape[-2]


@infers("RotaryEmbedding")
def rotary_embedding(call: Call) -> Fact:
    rotated = call.attr("rotary_embedding_dim") or _heads(call, 0, "num_heads")[3]
    for name in ("cos_cache", "sin_cache"):
        cache = call.ranked(name, 2 if call.operand("position_ids") else 3)
        same_size([rotated // 2, cache[-1]], f"half of the rotated size and the last size of {name}")
        if len(cache) == 3:
            check_broadcasts_into(cache[:2], _tokens(call), f"{name}, but for its last axis,")
    if call.operand("position_ids"):
        check_broadcasts_into(call.ranked("position_ids", 2), _tokens(call), "position_ids")
    return call.result(call.shape())


@legalizes("RotaryEmbedding")
def legalize_rotary_embedding(call: Call, has_kernel: bool) -> bool:
    """The kernel broadcasts neither the tables nor the positions, and wants a table as long as the sequence."""
    x, tables = call.input(), ("cos_cache", "sin_cache")
    if call.attr("rotary_embedding_dim") and not call.attr("num_heads"):  # which onnxruntime 1.23 then asks for
        heads = x.value.shape[1] if x.value.shape else None
        if not isinstance(heads, int):
            return False
        put(call, "num_heads", heads)
    ids, length = call.optional("position_ids"), (x.value.shape or (None, None))[-2]
    rows = (call.input("cos_cache").value.shape or (None,))[0]
    if ids is not None and rows is not None and length is not None and at_least(length, rows + 1):
        for name in tables:
            put(call, name, call.op.Gather(call.input(name), ids))
        put(call, "position_ids", ids := None)
    for name in tables if ids is None else ["position_ids"]:
        given = call.input(name)
        if not given.value.shape or not x.value.shape or not same(given.value.shape[:2], (x.value.shape[0], length)):
            put(call, name, call.op.Expand(given, [_size(x, 0), _size(x, -2), *[1] * (ids is None)]))
    return True


def _size(x: Operand, axis: int) -> Any:
    """A number or a Dim, or else an operand that holds it."""
    size = x.value.shape[axis] if x.value.shape else None
    return size_along(x, axis) if size is None else size


def _result_shape(call: Call) -> Sizes:
    (batch, heads, length, _), size = _heads(call, 0, "q_num_heads"), _heads(call, 2, "kv_num_heads")[3]
    return (batch, heads, length, size) if len(call.shape()) == 4 else (batch, length, heads * size)


@infers("Attention")
def attention(call: Call) -> list[Fact]:
    if any(value and value.shape is None for value in map(call.operand, ("Q", "K", "V", "past_key"))):
        return call.results(None)  # onnx's own inference gives wrong ranks then
    q, k, v = _heads(call, 0, "q_num_heads"), _heads(call, 1, "kv_num_heads"), _heads(call, 2, "kv_num_heads")
    batch = same_size([q[0], k[0], v[0]], "the batch sizes")
    same_size([q[3], k[3]], "the head sizes of Q and K")
    heads = same_size([k[1], v[1]], "the numbers of heads of K and V")
    if not same(heads, 0) and differ(q[1] % heads, 0):
        raise ShapeError(f"the {q[1]} heads of Q are no multiple of the {heads} of K.")
    total = same_size([k[2], v[2]], "the lengths of K and V") + (
        call.ranked("past_key", 4)[2] if call.operand("past_key") else 0
    )
    if (mask := call.operand("attn_mask")) and mask.shape:
        length = call.shape("attn_mask")[-1]
        if call.schema.since < 24 or at_least(length, total + 1):  # from then on, a mask that is too short is padded
            check_broadcasts_into((length,), [total], "the last axis of attn_mask")
        check_broadcasts_into(call.shape("attn_mask")[:-1], (batch, q[1], q[2]), "attn_mask, but for its last axis,")
    y = (batch, *_result_shape(call)[1:])
    return call.results(y, (batch, heads, total, k[3]), (batch, heads, total, v[3]), (batch, q[1], q[2], total))


@new_at(25, "Attention")
@changed_at(24, "Attention")
def mask_of_full_length(call: Call) -> None:
    """Up to opset 23 a mask's last axis broadcasts. From 24 on it is padded, and the keys past its end are masked.

    onnxruntime pads it only from opset 25 on.
    """
    mask, op = call.optional("attn_mask"), call.op
    if mask is None or _covers_the_keys(call):
        return
    if call.schema.since >= 24 and mask.value.shape != ():
        closed = False if mask.elem_type == TensorProto.BOOL else -math.inf
        put(call, "attn_mask", op.Pad(mask, [0, _keys(call) - _size(mask, -1)], closed, [-1]))
    elif not mask.value.shape or not differ(call.shape("attn_mask")[-1], 1):
        put(call, "attn_mask", op.Expand(mask, [_keys(call)]))


def _keys(call: Call) -> Any:
    new, past = _size(call.input("K"), -2), call.optional("past_key")
    return new if past is None else new + _size(past, -2)


def _covers_the_keys(call: Call) -> bool:
    try:
        total = call.shape("K")[-2] + (call.shape("past_key")[-2] if call.operand("past_key") else 0)
        return same(call.shape("attn_mask")[-1:], (total,))
    except UnknownError:
        return False


def _runs_as_a_kernel(call: Call, opset: int) -> bool:
    """Whether the call means what onnxruntime's kernel computes, which differs from the body in its masks."""
    return 23 <= opset < 25 and call.input_type(0) in (TensorProto.FLOAT, TensorProto.FLOAT16)


@changed_at(23, "Attention")
@changed_at(25, "Attention")
def masks_of_the_lowest_float(call: Call) -> None:
    """To onnxruntime's kernel, the lowest float masks a key, and is reported for a masked one. In the body, which
    runs at the other opsets, only -inf does either. So a query whose mask is all lowest gets zeros, or else a mean.
    """
    was_kernel, mask = _runs_as_a_kernel(call, call.schema.since), call.optional("attn_mask")
    if was_kernel == _runs_as_a_kernel(call, call.op.opset):
        return
    is_added = mask is not None and is_float(mask.elem_type)
    if is_needed(call, 3) and call.attr("qk_matmul_output_mode") == _MASKED_SCORES and (mask or call.attr("is_causal")):
        if was_kernel:
            raise OpsetError("onnxruntime reports other numbers for the masked scores there.")
    elif mask is not None and is_added:
        lowest = np.finfo(DTYPES[mask.elem_type]).min
        instead = -math.inf if was_kernel else np.nextafter(lowest, lowest.dtype.type(0))
        put(call, "attn_mask", call.op.Where(call.op.Equal(mask, lowest), instead, mask))


@body_of("Attention")
def attention_edge_cases(call: Call) -> Results:
    """Its body takes no scalar mask, and reshapes wrongly if there are no keys."""
    mask = call.optional("attn_mask")
    if mask is not None and mask.value.shape == ():
        mask_of_full_length(call)
        return call.op.many("Attention", call.count, *call.inputs, domain="", **call.attrs)
    if not same(call.shape("K")[-2], 0) or call.operand("past_key") or call.count > 1:
        return None
    return full(call.op, _result_shape(call), 0, call.input_type(0))


@decomposes("Attention", needs_transform=True)
def body_with_the_kernels_mask(call: TransformCall) -> Results:
    """The kernel gives zeros for a query whose mask is the lowest float throughout, as the body does for -inf."""
    mask = call.optional("attn_mask")
    if mask is None or not is_float(mask.elem_type) or not _runs_as_a_kernel(call, call.schema.since):
        return None
    put(call, "attn_mask", call.op.Where(call.op.Equal(mask, np.finfo(DTYPES[mask.elem_type]).min), -math.inf, mask))
    return call.transform.body(call)


def varies_by_head(mask: Shape | None) -> bool:
    """onnxruntime 1.23 refuses such a mask where several query heads share their keys."""
    return mask is not None and len(mask) > 2 and not same(mask[-3], 1)


def _groups_heads(call: Call) -> bool:
    try:
        return not same(_heads(call, 0, "q_num_heads")[1], _heads(call, 1, "kv_num_heads")[1])
    except UnknownError:
        return False


@legalizes("Attention")
def legalize_attention(call: Call, has_kernel: bool) -> bool:
    """The kernel refuses empty tensors, and does not broadcast the last two axes of a mask.

    In onnxruntime 1.23 it also caps the mask with the scores, reports other scores, and keeps no cache without a past.
    """
    mask, q = call.optional("attn_mask"), call.input()
    if not has_kernel:
        return mask is None or mask.value.shape != ()
    if any(known_in(0, call.input(name).value.shape or ()) for name in "QKV"):
        return False
    caps_a_mask = call.attr("softcap") and (mask or call.attr("is_causal"))
    if caps_a_mask or call.count != (3 if call.operand("past_key") else 1):
        return False
    if mask is not None and varies_by_head(mask.value.shape) and _groups_heads(call):
        return False
    if mask is not None and call.schema.since >= 24:
        mask_of_full_length(call)
    rows = (call.input("attn_mask").value.shape or ())[-2:-1] if mask else ()
    is_whole = rows and same(rows, (q.value.shape or ())[-2:-1]) and (call.schema.since >= 24 or _covers_the_keys(call))
    if mask is not None and not is_whole:
        put(call, "attn_mask", call.op.Expand(call.input("attn_mask"), [_size(q, -2), _keys(call)]))
    return True


@costs("Attention")
def attention_cost(call: Call) -> Size:
    """Two matrix multiplications and a softmax, over all of the scores: a causal mask saves nothing here."""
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


batch_axes_of("LinearAttention")(first_axis(*range(6)))


@batch_axes_of("Attention")
def attention_batch(call: Call) -> Iterator[BatchAxis]:
    mask = len(call.shape("attn_mask")) - 4 if call.operand("attn_mask") else None
    yield BatchAxis([0, 0, 0, mask, 0, 0, 0], [0] * call.count, broadcasts=[3])


@batch_axes_of("RotaryEmbedding")
def rotary_batch(call: Call) -> Iterator[BatchAxis]:
    yield BatchAxis([0, None, None, 0] if call.operand("position_ids") else [0, 0, 0], [0])


@decomposes("LinearAttention", needs_transform=True)
def token_by_token(call: TransformCall) -> Results:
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
