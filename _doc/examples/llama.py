"""Llama's architecture with a key-value cache, in the operators of opset 23, which older opsets get expanded.

`generate.py` runs it with the weights of SmolLM2.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import graph_builder as gb


def build(config: Mapping[str, Any], checkpoint: str | Path | Mapping[str, Any], opset: int = 23) -> gb.GraphBuilder:
    width, heads, kv_heads = config["hidden_size"], config["num_attention_heads"], config["num_key_value_heads"]
    head_size = width // heads
    g = gb.GraphBuilder(opset)
    weights = g.weights(checkpoint)

    def weight(name: str) -> gb.Var:
        return weights[f"model.{name}.weight"].astype(np.float32)  # the file keeps the checkpoint's type

    def linear(x: gb.Var, name: str) -> gb.Var:
        return x @ weight(name).T

    def norm(x: gb.Var, name: str) -> gb.Var:
        return gb.op.RMSNormalization(x, weight(name), epsilon=config["rms_norm_eps"])

    def by_head(x: gb.Var) -> gb.Var:
        return x.reshape(batch, seq, -1, head_size).swapaxes(1, 2)

    ids = g.input("input_ids", np.int64, ("batch", "seq"))
    cache_shape = ("batch", kv_heads, "past", head_size)
    caches = [
        [g.input(f"past_{kind}_{layer}", np.float32, cache_shape) for kind in ("key", "value")]
        for layer in range(config["num_hidden_layers"])
    ]
    batch, seq = ids.shape
    past = caches[0][0].shape[2]
    positions = gb.op(g).Range(0, past + seq, 1)
    visible = positions <= positions[past:, None]  # bool[seq, past + seq]

    frequencies = config["rope_theta"] ** -(np.arange(0, head_size, 2, dtype=np.float32) / head_size)
    angles = gb.op.Expand(positions[past:, None].astype(np.float32) * frequencies, [batch, 1, 1])
    cos, sin = gb.op.Cos(angles), gb.op.Sin(angles)

    tokens = weight("embed_tokens")
    x = tokens[ids]
    present = {}
    for layer, (past_key, past_value) in enumerate(caches):
        with g.scope(f"layer{layer}"):
            with g.scope("attention"):
                h = norm(x, f"layers.{layer}.input_layernorm")
                query, key, value = (by_head(linear(h, f"layers.{layer}.self_attn.{each}_proj")) for each in "qkv")
                query, key = gb.op.RotaryEmbedding(query, cos, sin), gb.op.RotaryEmbedding(key, cos, sin)
                key = present[f"present_key_{layer}"] = gb.op.Concat(past_key, key, axis=2)
                value = present[f"present_value_{layer}"] = gb.op.Concat(past_value, value, axis=2)
                context = gb.op.Attention(query, key, value, visible).swapaxes(1, 2).reshape(batch, seq, width)
                x = x + linear(context, f"layers.{layer}.self_attn.o_proj")
            with g.scope("mlp"):
                h = norm(x, f"layers.{layer}.post_attention_layernorm")
                gate, up = linear(h, f"layers.{layer}.mlp.gate_proj"), linear(h, f"layers.{layer}.mlp.up_proj")
                x = x + linear(gb.op.Swish(gate) * up, f"layers.{layer}.mlp.down_proj")

    g.output(norm(x, "norm") @ tokens.T, "logits")
    for name, cache in present.items():
        g.output(cache, name)
    return g
