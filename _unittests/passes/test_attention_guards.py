"""A fused Attention takes every input that its separate nodes took."""

import itertools

import numpy as np
import pytest
from oracle import assert_close, op_types, reference, runtime

import graph_builder as gb
from graph_builder import op


def block(q, k, v, mask=None, safe=False):
    scores = op.MatMul(q, k.swapaxes(-1, -2)) * 0.5
    weights = op.Softmax(scores if mask is None else scores + mask)
    return (op.Where(op.IsNaN(weights), 0, weights) if safe else weights) @ v


def split(x):
    return x.reshape(*x.shape[:2], 2, x.shape[2] // 2).transpose(0, 2, 1, 3)


def merged(y):
    return y.transpose(0, 2, 1, 3).reshape(y.shape[0], y.shape[2], y.shape[1] * y.shape[3])


def cached(new, mask=None):
    keys, values = (np.concatenate([new("B", 2, "P", n), split(new("B", "S", 2 * n))], 2) for n in (4, 3))
    mask = mask and new("B", 1, 1, keys.shape[2])
    return merged(block(split(new("B", "S", 8)), keys, values, mask, safe=True)), keys, values


def folded(new):
    q, k, v = (new("B", 2, n, 4) for n in "STT")
    q3, k3, v3 = ((x + 1).reshape(2 * x.shape[0], *x.shape[2:]) for x in (q, k, v))
    scores = (q3 @ k3.swapaxes(1, 2)).reshape(*q.shape[:3], k.shape[2]) + new("B", 1, "S", "T")
    return op.Softmax(scores.reshape(q3.shape[0], *scores.shape[2:])) @ v3


BLOCKS = {
    "self": lambda new: block(*[new("B", 2, "S", 4)] * 3),
    "cross": lambda new: block(new("B", 2, "S", 4), new("B", 2, "T", 4), new("B", 2, "T", 3), new("B", 1, 1, "T")),
    "any size": lambda new: block(new(2, "H", 3, "D"), new(2, "H", 5, "D"), new(2, "H", 5, "E")),
    "one head": lambda new: block(new("B", "S", 4), new("B", "T", 4), new("B", "T", 4)),
    "flat": lambda new: merged(block(*(split(new("B", n, 8)) for n in "STT"), new("S", "T"), safe=True)),
    "mask by head": lambda new: merged(block(*(split(new("B", "S", 8)) for _ in "qkv"), new(2, "S", "S"), safe=True)),
    "cached": cached,
    "cached and masked": lambda new: cached(new, mask=True),
    "folded": folded,
}


def build(name):
    g, shapes = gb.GraphBuilder(23), {}

    def new(*shape):
        shapes[f"x{len(shapes)}"] = shape
        return g.input(next(reversed(shapes)), np.float32, shape)

    results = BLOCKS[name](new)
    for index, y in enumerate(results if isinstance(results, tuple) else [results]):
        g.output(y, f"y{index}")
    return g, shapes


def feeds_for(shapes, sizes):
    rng = np.random.default_rng(0)
    shapes = {name: [eval(str(size), {}, sizes) for size in shape] for name, shape in shapes.items()}
    return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def all_ops(model):
    return [node.op_type for node in gb.ir.RecursiveGraphIterator(gb.load(model).graph)]


@pytest.mark.parametrize("name", BLOCKS)
def test_any_sizes_may_be_zero(name):
    g, shapes = build(name)
    before, after = g.to_onnx(), gb.optimize(g, assume_finite=True)
    assert all_ops(after).count("Attention") == 1 and "Softmax" not in all_ops(after)
    assert ("If" in op_types(after)) == name.startswith("cached")
    original, optimized, again = reference(before), runtime(after), runtime(gb.optimize(after))
    symbols = sorted({size for shape in shapes.values() for size in shape if isinstance(size, str)})
    for chosen in itertools.product((0, 1, 3), repeat=len(symbols)):
        feeds = feeds_for(shapes, dict(zip(symbols, chosen, strict=True)))
        for session in (optimized, again):
            assert_close(session.run(None, feeds), original.run(None, feeds))


def test_a_query_of_nan_gives_zeros_where_there_are_no_keys():
    g, shapes = build("cross")
    feeds = feeds_for(shapes, {"B": 2, "S": 3, "T": 0})
    feeds["x0"][:] = np.nan
    assert not runtime(gb.optimize(g)).run(None, feeds)[0].any()


@pytest.mark.parametrize("name", ["flat", "mask by head", "cached and masked"])
def test_a_query_whose_mask_is_all_infinite_gives_zeros(name):
    g, shapes = build(name)
    feeds = feeds_for(shapes, {"B": 2, "S": 3, "T": 5, "P": 4})
    feeds["x4" if name.startswith("cached") else "x3"][0] = -np.inf
    after = gb.optimize(g, assume_finite=True)
    assert_close(runtime(after).run(None, feeds), reference(g.to_onnx()).run(None, feeds))


def test_sizes_that_are_promised_not_to_be_zero_need_no_guard():
    g, _ = build("self")
    g.assume((gb.Dim("B") >= 1) & (gb.Dim("S") >= 1))
    assert op_types(gb.optimize(g)) == ["Attention"]


def test_sizes_beside_the_rest_of_a_reshape_need_no_guard():
    g = gb.GraphBuilder(23)
    x = op.Reshape(g.input("x", np.float32, ("B", 2, "S", 2, 2)), [0, 0, 0, -1])
    g.output(block(x, x, x), "y")
    assert op_types(gb.optimize(g)) == ["Reshape", "Attention"]
