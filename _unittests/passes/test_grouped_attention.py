"""Cached attention becomes `GroupQueryAttention` where that gives the same, and stays where it would not."""

import numpy as np
import onnxruntime
import pytest
from oracle import assert_close, op_types, reference, runtime

import graph_builder as gb

pytestmark = pytest.mark.skipif(
    not onnxruntime.__version__.startswith("1.32."), reason="its oracle is onnxruntime 1.32"
)
LOWEST = np.finfo(np.float32).min
MASKS = {
    "causal": lambda keys, queries: keys <= queries,
    "strictly before": lambda keys, queries: queries > keys,
    "window": lambda keys, queries: (keys <= queries) & (keys > queries - 3),
    "window by >=": lambda keys, queries: (keys < queries + 1) & (keys >= queries - 1),
}


def decoder(visible=MASKS["causal"], fill=None, size=16, total="past + seq", nonempty=True, rotates=False, extra=None):
    rng, g = np.random.default_rng(0), gb.GraphBuilder(23)
    ids = g.input("ids", np.int64, ("batch", "seq"))
    pasts = [g.input(f"past_{kind}", np.float32, ("batch", 2, "past", size)) for kind in "kv"]
    padding = g.input("mask", np.int64, ("batch", total))
    (batch, seq), past = ids.shape, pasts[0].shape[2]
    if nonempty:
        g.assume((batch >= 1) & (seq >= 1))
    queries = gb.op(g).Range(past, past + seq, 1)
    mask = (
        visible(gb.op(g).Range(0, past + seq, 1), queries[:, None]) & padding.astype(bool)[:, None, None, : past + seq]
    )
    mask = mask if fill is None else gb.op.Where(mask, np.float32(0), np.float32(fill))
    x = g.constant(rng.normal(size=(10, 8)).astype(np.float32))[ids]
    q, k, v = (
        (x @ rng.normal(0, 0.3, (8, heads * size)).astype(np.float32)).reshape(batch, seq, heads, size).swapaxes(1, 2)
        for heads in (4, 2, 2)
    )
    if rotates:
        cos, sin = (f(rng.normal(size=(40, size // 2))).astype(np.float32) for f in (np.cos, np.sin))
        positions = gb.op.Expand(queries * 2, [batch, 1])
        q, k = (gb.op.RotaryEmbedding(each, cos, sin, positions, interleaved=1) for each in (q, k))
    k, v = (gb.op.Concat(old, new, axis=2) for old, new in zip(pasts, (k, v), strict=True))
    y = gb.op.Attention(q, k, v, mask)
    g.output(y + extra(k) if extra else y, "y")
    g.output(k, "present_k")
    g.output(v, "present_v")
    return g


def feeds(batch, seq, past, size=16):
    rng = np.random.default_rng(seq + past)
    mask = rng.integers(2, size=(batch, past + seq))
    mask[0, : past + 1] = 0  # a query with no open key
    caches = {f"past_{kind}": rng.normal(size=(batch, 2, past, size)).astype(np.float32) for kind in "kv"}
    return {"ids": rng.integers(10, size=(batch, seq)), "mask": mask, **caches}


def assert_same_results(g, optimized, size=16):
    original, ours = reference(g.to_onnx()), runtime(optimized)
    for sizes in (1, 1, 0), (3, 4, 0), (2, 1, 5), (2, 3, 4):
        assert_close(ours.run(None, feeds(*sizes, size)), original.run(None, feeds(*sizes, size)))


@pytest.mark.parametrize("fill", [None, -np.inf, LOWEST, -1e35], ids=["boolean", "-inf", "lowest", "low"])
@pytest.mark.parametrize("visible", MASKS)
def test_any_padding_gives_the_same_results(visible, fill):
    g = decoder(MASKS[visible], fill)
    optimized = gb.optimize(g, target="onnxruntime", assume_finite=True)
    (node,) = [node for node in optimized.graph.node if node.op_type == "GroupQueryAttention"]
    windows = [each.i for each in node.attribute if each.name == "local_window_size"]
    assert windows == {"window": [3], "window by >=": [2]}.get(visible, [])
    assert_same_results(g, optimized)


@pytest.mark.parametrize(("size", "rotations"), [(16, 0), (8, 2)])
def test_the_rotation_moves_in_where_the_operator_can_do_it(size, rotations):
    g = decoder(size=size, rotates=True)
    optimized = gb.optimize(g, target="onnxruntime")
    assert [op_types(optimized).count(each) for each in ("GroupQueryAttention", "RotaryEmbedding")] == [1, rotations]
    assert_same_results(g, optimized, size)


@pytest.mark.parametrize("again", [False, True], ids=["once", "optimized again"])
def test_the_cache_may_be_longer_than_the_past(again):
    g, given = decoder(rotates=True), feeds(2, 3, 4)
    optimized = gb.optimize(g, target="onnxruntime")
    optimized = gb.optimize(optimized, target="onnxruntime") if again else optimized
    longer = {
        name: np.pad(given[name], [(0, 0), (0, 0), (0, 9), (0, 0)], constant_values=7) for name in ("past_k", "past_v")
    }
    y, *presents = gb.load(optimized).run(given | longer).values()
    assert_close([y, *(each[:, :, :7] for each in presents)], list(g.run(given).values()))


def test_a_promise_tells_the_length_of_the_mask():
    g = decoder(total="total")
    g.optimization_options = gb.OptimizationOptions.full()
    g.assume(g.var("mask").shape[1] == g.var("past_k").shape[2] + g.var("ids").shape[1])
    g.optimize(target="onnxruntime", verify=True)
    assert "GroupQueryAttention" in op_types(g)
    assert_same_results(decoder(), g.to_onnx())


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"visible": lambda keys, queries: keys <= queries + 1}, "not provably causal"),
        ({"visible": lambda keys, queries: (keys <= queries) | (keys < 2)}, "not provably causal"),
        ({"visible": lambda keys, queries: keys >= queries}, "not provably causal"),
        ({"fill": -3}, "adds a bias"),
        ({"size": 12}, "multiple of 8"),
        ({"nonempty": False}, "g.assume((batch >= 1)"),
        ({"total": "total"}, "no input tells"),
        ({"extra": lambda keys: keys.sum()}, "other nodes read it"),
    ],
)
def test_attention_stays_where_the_operator_would_differ(settings, reason):
    g = decoder(**settings)
    g.optimization_options = gb.OptimizationOptions.full()
    assert reason in " ".join(g.optimize(target="onnxruntime").not_done)
    assert "GroupQueryAttention" not in op_types(g)


@pytest.mark.parametrize("target", [None, "onnxruntime-1.23", "onnxruntime-web", "openvino"])
def test_other_targets_get_standard_operators(target):
    assert {node.domain for node in gb.optimize(decoder(), target=target).graph.node} == {""}


def test_the_result_can_be_exported_for_an_older_release():
    g = decoder(rotates=True)
    assert_same_results(g, gb.load(gb.optimize(g, target="onnxruntime")).to_onnx(target="onnxruntime-1.23"))


def test_an_empty_batch_fails_the_run_and_not_the_process():
    session = runtime(gb.optimize(decoder(), target="onnxruntime")).default
    with pytest.raises(Exception, match=r"Gather|Reshape"):
        session.run(None, {name: each[:0] for name, each in feeds(1, 3, 0).items()})
