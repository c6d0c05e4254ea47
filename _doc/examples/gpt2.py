"""GPT-2 with a key-value cache, with attention written out as it would be in NumPy. `generate.py` runs it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import graph_builder as gb


def build(config: Mapping[str, Any], checkpoint: str | Path | Mapping[str, Any], opset: int = 23) -> gb.GraphBuilder:
    width, heads = config["n_embd"], config["n_head"]
    head_size = width // heads
    g = gb.GraphBuilder(opset)
    weights = g.weights(checkpoint)

    def weight(name: str) -> gb.Var:
        return weights[f"transformer.{name}"].astype(np.float32)

    def linear(x: gb.Var, name: str) -> gb.Var:
        return x @ weight(f"{name}.weight") + weight(f"{name}.bias")

    def norm(x: gb.Var, name: str) -> gb.Var:
        scale, bias = weight(f"{name}.weight"), weight(f"{name}.bias")
        return gb.op.LayerNormalization(x, scale, bias, epsilon=config["layer_norm_epsilon"])

    ids = g.input("input_ids", np.int64, ("batch", "seq"))
    cache_shape = ("batch", heads, "past", head_size)
    caches = [
        [g.input(f"past_{kind}_{layer}", np.float32, cache_shape) for kind in ("key", "value")]
        for layer in range(config["n_layer"])
    ]
    batch, seq = ids.shape
    past = caches[0][0].shape[2]
    positions = gb.op(g).Range(0, past + seq, 1)
    visible = positions <= positions[past:, None]  # bool[seq, past + seq]

    tokens = weight("wte.weight")
    x = tokens[ids] + weight("wpe.weight")[positions[past:]]
    present = {}
    for layer, (past_key, past_value) in enumerate(caches):
        with g.scope(f"layer{layer}"):
            with g.scope("attention"):
                mixed = linear(norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn")
                query, key, value = mixed.reshape(batch, seq, 3, heads, head_size).transpose(2, 0, 3, 1, 4)
                key = present[f"present_key_{layer}"] = gb.op.Concat(past_key, key, axis=2)
                value = present[f"present_value_{layer}"] = gb.op.Concat(past_value, value, axis=2)
                scores = gb.op.Where(visible, query @ key.mT * head_size**-0.5, -np.inf)
                context = (gb.op.Softmax(scores) @ value).swapaxes(1, 2).reshape(batch, seq, width)
                x = x + linear(context, f"h.{layer}.attn.c_proj")
            with g.scope("mlp"):
                hidden = linear(norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
                x = x + linear(gb.op.Gelu(hidden, approximate="tanh"), f"h.{layer}.mlp.c_proj")

    g.output(norm(x, "ln_f") @ tokens.T, "logits")
    for name, cache in present.items():
        g.output(cache, name)
    return g
