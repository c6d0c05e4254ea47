"""Each fusion alone: the time of the optimized model at opset 23, over that of the model as an exporter spells it at
18. A ratio over 1 can also be a pattern that we hid from onnxruntime. "Guarded" is with a symbolic batch and length,
and so a guard against empty tensors.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import best_seconds, session
from reports import Report, spread

import graph_builder as gb
from graph_builder import op

ROWS, IMAGE, HEADS, PAST = (1, 256, 768), (1, 64, 56, 56), (1, 12, 256, 64), (1, 4, 512, 64)


def weights(x: Any, *shape: int) -> Any:
    return np.random.default_rng(0).uniform(0.01, 0.03, shape).astype(x.dtype)


def linear(x: Any) -> Any:
    return x @ weights(x, x.shape[-1], 256) + weights(x, 256)


def conv(x: Any) -> Any:
    return op.Conv(x, weights(x, 64, 64, 1, 1), weights(x, 64))


def gelu(x: Any) -> Any:
    return x * (op.Erf(x / math.sqrt(2)) + 1) * 0.5


def gelu_by_tanh(x: Any) -> Any:
    return x * 0.5 * (op.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * op.Pow(x, 3))) + 1)


def rms_normalization(x: Any) -> Any:
    return x / op.Sqrt(op.ReduceMean(op.Pow(x, 2), axes=[-1]) + 1e-5) * weights(x, x.shape[-1])


def layer_normalization(x: Any) -> Any:
    return rms_normalization(x - op.ReduceMean(x, axes=[-1])) + weights(x, x.shape[-1])


def rotary(x: Any) -> Any:
    cos, sin = (np.tile(weights(x, 256, 32) + shift, 2) for shift in (0, 1))
    return x * cos + op.Concat(-x[..., 32:], x[..., :32], axis=-1) * sin


def attention(x: Any, mask: Any = None, cap: float = 0) -> Any:
    scores = x @ x.swapaxes(2, 3) * 0.125
    scores = op.Tanh(scores / cap) * cap if cap else scores
    return op.Softmax(scores if mask is None else scores + mask) @ x


def cached_attention(x: Any, past_keys: Any, past_values: Any) -> Any:
    """One token after 512, with three heads to each group."""
    present = [op.Concat(past, x[:, :4], axis=2) for past in (past_keys, past_values)]
    k, v = (op.Expand(each[:, :, None], [1, 1, 3, 1, 1]).reshape(1, 12, 513, 64) for each in present)
    return op.Softmax(op.Tanh(x @ k.swapaxes(2, 3) / 240) * 30) @ v, *present


def padding(x: Any) -> Any:
    return op.Where(x[:, :1, :, :1].swapaxes(2, 3) > -1, np.zeros((), x.dtype), np.finfo(x.dtype).min)


CASES: dict[str, tuple[tuple[int, ...], Callable[..., Any]]] = {
    "Gelu": (ROWS, gelu),
    "Gelu after a bias": (ROWS, lambda x: gelu(linear(x))),
    "Gelu by tanh": (ROWS, gelu_by_tanh),
    "Gelu by tanh after a bias": (ROWS, lambda x: gelu_by_tanh(linear(x))),
    "HardSwish": (IMAGE, lambda x: x * op.HardSigmoid(x, alpha=1 / 6)),
    "HardSwish between convolutions": (IMAGE, lambda x: conv((y := conv(x)) * op.HardSigmoid(y, alpha=1 / 6))),
    "HardSwish by Clip": (IMAGE, lambda x: x * op.Clip(x + 3, 0, 6) / 6),
    "HardSigmoid": (IMAGE, lambda x: op.Clip(x + 3, 0, 6) / 6),
    "Mish": (IMAGE, lambda x: x * op.Tanh(op.Softplus(x))),
    "Swish": (IMAGE, lambda x: x * op.Sigmoid(x)),
    "Clip": (IMAGE, lambda x: op.Min(op.Max(x, 0), 6)),
    "LayerNormalization": (ROWS, layer_normalization),
    "LayerNormalization after a sum": (ROWS, lambda x: layer_normalization(x + op.Abs(x))),
    "RMSNormalization": (ROWS, rms_normalization),
    "RMSNormalization after a sum": (ROWS, lambda x: rms_normalization(x + op.Abs(x))),
    "RotaryEmbedding": (HEADS, rotary),
    "Attention": (HEADS, attention),
    "Attention with a mask": (HEADS, lambda x: attention(x, padding(x))),
    "Attention with a soft cap": (HEADS, lambda x: attention(x, cap=30)),
    "Attention with a soft cap and a cache": ((1, 12, 1, 64), cached_attention),
    "Attention in windows": ((64, 3, 49, 32), attention),
    "Gemm": (ROWS[1:], linear),
    "Gemm of a transpose": (ROWS[1:], lambda x: x.T @ x),
    "MatMul without flattening": ((4, 64, 768), lambda x: linear(x.reshape(-1, 768)).reshape(4, 64, 256)),
    "Pad into Conv": (IMAGE, lambda x: op.Conv(op.Pad(x, [0, 0, 1, 1] * 2), weights(x, 64, 64, 3, 3))),
    "repeated heads": (HEADS, lambda x: op.Expand(x[:, :, None], [1, 1, 3, 1, 1]).reshape(1, 36, 256, 64)),
    "repeated pixels": (IMAGE, lambda x: op.Expand(x[..., None], [2]).reshape(1, 64, 56, 112)),
    "slices into Split": (ROWS, lambda x: x[..., :384] * x[..., 384:]),
    "division by a root": (ROWS, lambda x: x * op.Reciprocal(op.Sqrt(abs(x[..., :1])))),
    "guarded Attention": (HEADS, attention),
    "guarded Attention in windows": ((64, 3, 49, 32), attention),
}


def ratio(shape: tuple[int, ...], function: Callable[..., Any], dtype: Any, symbolic: bool) -> float:
    g = gb.GraphBuilder(18)
    pasts = [g.input(name, dtype, PAST) for name in "kv" if function is cached_attention]
    results = function(g.input("x", dtype, ("batch", shape[1], "length", shape[3]) if symbolic else shape), *pasts)
    for index, result in enumerate(results if pasts else [results]):
        g.output(result, f"y{index}")
    original, rng = g.to_onnx(), np.random.default_rng(0)
    shapes = {"x": shape} | {past.name: PAST for past in pasts}
    feeds = {name: rng.normal(size=sizes).astype(dtype) for name, sizes in shapes.items()}
    models = original, gb.optimize(original, opset=23, assume_finite=True)
    before, after = best_seconds(*(partial(session(model).run, None, feeds) for model in models), rounds=40)
    return after / before


def report(words: tuple[str, ...] = ("",)) -> Report:
    chosen = {name: case for name, case in CASES.items() if any(word in name for word in words)}
    groups = {
        dtype: {name: ratio(*case, dtype, name.startswith("guarded")) for name, case in chosen.items()}
        for dtype in ("float32", "float16")
    }
    return Report([spread("fusions in", groups)])


if __name__ == "__main__":
    report(tuple(sys.argv[1:]) or ("",))
