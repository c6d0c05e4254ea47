"""Attention, as plain operators. onnxruntime's `Attention` refuses empty tensors, so only the optimizer writes it."""

from typing import Any

import numpy as np

from graph_builder.dims import same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.dropout import dropout
from graph_builder.frontends.torch.aten.linear import linear
from graph_builder.frontends.torch.aten.normalization import layer_norm
from graph_builder.frontends.torch.promotion import finfo, op_math
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.types import DType

_KEY_PADDING = 1  # the `mask_type` of a mask that is [batch, keys]


def _for_each_query_head(x: Var, q: Var) -> Var:
    heads, wanted = x.shape[-3], q.shape[-3]
    return x if same(heads, wanted) or same(heads, 1) else xp.repeat(x, wanted // heads, axis=-3)


def _bias(mask: Var, dtype: DType) -> tuple[Var, Var]:
    """A finite term for the scores, and for each query whether it has a key. One without gets zeros."""
    mask, lowest = xp.atleast_1d(mask), finfo(dtype).min
    if mask.dtype == np.bool_:
        return op.Where(mask, np.zeros((), dtype), lowest), xp.any(mask, -1, keepdims=True)
    has_keys = op.Greater(op.ReduceMax(mask, [mask.ndim - 1]), -np.inf)
    return op.Max(mask, op.Where(has_keys, np.array(-np.inf, mask.dtype), 0)), has_keys


@converts(aten.scaled_dot_product_attention)
def scaled_dot_product_attention(
    q: Var,
    k: Var,
    v: Var,
    mask: Var | None = None,
    rate: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Var:
    if enable_gqa:
        k, v = _for_each_query_head(k, q), _for_each_query_head(v, q)
    wide = op_math(q.dtype)
    if scale is None and isinstance(q.shape[-1], int):
        scale = max(q.shape[-1], 1) ** -0.5
    factor = 1 / op.Sqrt(xp.asarray(q.shape[-1], wide, like=q)) if scale is None else scale
    scores, has_keys = op.Mul(op.MatMul(q.astype(wide), k.astype(wide).mT), factor), None
    if is_causal:
        is_visible = xp.arange(q.shape[-2], like=q)[:, None] >= xp.arange(k.shape[-2], like=q)
        if mask is None:
            scores = op.Add(scores, _bias(is_visible, q.dtype)[0].astype(wide))
        else:
            mask = mask & is_visible if mask.dtype == np.bool_ else op.Where(is_visible, mask, -np.inf)
    if mask is not None:
        bias, has_keys = _bias(mask, q.dtype)
        scores = op.Add(scores, bias.astype(wide))
    y = op.MatMul(dropout(op.Softmax(scores, axis=-1), rate, True).astype(v.dtype), v)
    return y if has_keys is None else op.Mul(y, has_keys.astype(y.dtype))


@converts(aten._native_multi_head_attention)
def multi_head_attention(
    q: Var,
    k: Var,
    v: Var,
    width: int,
    heads: int,
    weight: Var,
    bias: Var,
    out_weight: Var,
    out_bias: Var,
    mask: Var | None,
    needs_weights: bool,
    averages: bool,
    mask_type: int | None,
) -> tuple[Var, Var | None]:
    """The fast path of nn.MultiheadAttention. Any mask hides where it is not 0, and a query without keys gets NaN."""
    projections = map(linear, (q, k, v), xp.split(weight, 3), xp.split(bias, 3))
    queries, keys, values = (x.reshape(*x.shape[:2], heads, width // heads).swapaxes(1, 2) for x in projections)
    scores = (queries * (width // heads) ** -0.5) @ keys.mT
    if mask is not None:
        scores = op.Where((mask[:, None, None] if mask_type == _KEY_PADDING else mask) != 0, -np.inf, scores)
    weights = op.Softmax(scores, axis=-1)
    y = linear((weights @ values).swapaxes(1, 2).reshape(q.shape), out_weight, out_bias)
    return y, (weights.mean(1) if averages else weights) if needs_weights else None


@converts(aten._transformer_encoder_layer_fwd)
def encoder_layer(x: Var, width: int, heads: int, *others: Any) -> Var:
    """The fast path of nn.TransformerEncoderLayer."""
    projections, (is_gelu, norm_first, eps) = others[:4], others[4:7]
    first_norm, second_norm, up, down, (mask, mask_type) = zip(others[7::2], others[8::2], strict=True)

    def attend(x: Var) -> Var:
        weight, bias, out_weight, out_bias = projections
        return multi_head_attention(
            x, x, x, width, heads, weight, bias, out_weight, out_bias, mask, False, False, mask_type
        )[0]

    def feed_forward(x: Var) -> Var:
        return linear((op.Gelu if is_gelu else op.Relu)(linear(x, *up)), *down)

    for block, (scale, shift) in ((attend, first_norm), (feed_forward, second_norm)):
        x = (
            x + block(layer_norm(x, [width], scale, shift, eps))
            if norm_first
            else layer_norm(x + block(x), [width], scale, shift, eps)
        )
    return x
