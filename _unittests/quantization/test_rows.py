"""A row's result depends on that row alone, and a NaN comes out in its own row: for each kind of layer and format."""

import numpy as np
import pytest
from oracle import op_types, reference, sessions
from quantized import error_of, kernels, model_with, normal, relative

import graph_builder as gb

pytestmark = pytest.mark.old_runtime

SAME = "<pads = [1, 1, 1, 1]>"
IN_LOOP = """y = Loop(two, "", x) < body = b (int64 i, bool c, float[N, 32] h)
    => (bool d, float[N, 32] k) { d = Identity(c)  m = MatMul(h, w32x32)  k = Add(m, v32) } >"""
IN_BRANCH = """y = If(yes) < then_branch = a () => (float[N, 32] p) { p = MatMul(x, w32x32) },
    else_branch = b () => (float[N, 32] q) { q = Neg(x) } >"""
# The shape of a row, the rank of the output, and the nodes.
NETWORKS = {
    "dense": ([32], 2, "a = MatMul(x, w32x48)  b = Add(a, v48)  c = LeakyRelu(b)  y = MatMul(c, w48x32)"),
    "gemm": ([32], 2, "a = Gemm <alpha = 0.5, transB = 1> (x, w48x32, v48)  b = Relu(a)  y = Gemm(b, u48x32, v32)"),
    "columns": ([32], 2, "t = Transpose(x)  y = Gemm <transA = 1> (t, w32x32)"),
    "tokens": (
        [3, 32],
        3,
        "n = LayerNormalization(x, v32)  a = MatMul(n, w32x48)  t = Mul(a, a)  y = MatMul(t, w48x8)",
    ),
    "residual": ([3, 32], 3, "a = MatMul(x, w32x32)  s = Add(a, x)  y = MatMul(s, u32x32)"),
    "loop": ([32], 2, IN_LOOP),
    "branch": ([32], 2, IN_BRANCH),
    "conv": ([4, 6, 6], 4, f"a = Conv {SAME} (x, w8x4x3x3, v8)  r = Relu(a)  y = Conv(r, w8x8x3x3)"),
    "conv 1d": ([4, 20], 3, "a = Conv(x, w16x4x3)  y = Conv <group = 2> (a, w8x8x3)"),
    "gated conv": ([4, 6, 6], 4, "a = Conv(x, w8x4x3x3)  s = Sigmoid(a)  m = Mul(a, s)  y = Conv(m, w8x8x3x3)"),
    "classifier": (
        [4, 6, 6],
        2,
        f"""a = Conv {SAME} (x, w8x4x3x3, v8)  b = Conv {SAME} (a, w8x8x3x3)  s = Add(a, b)
        p = GlobalAveragePool(s)  f = Flatten(p)  y = Gemm(f, w8x16)""",
    ),
    "side branch": (
        [4, 6, 6],
        4,
        f"a = Conv(x, w16x4x1x1)  n = Neg(a)  b = Conv {SAME} (a, w16x16x3x3)  y = Add(n, b)",
    ),
    "dense between": (
        [4, 6, 16],
        4,
        "a = Conv(x, w16x4x1x1)  m = MatMul(a, w16x16)  y = Conv(m, w8x16x3x3)",
    ),
}
LIMITS = {"int8": 0.06, "int4": 0.25, "float16": 0.005}


def network(name, opset=18):
    row, rank, body = NETWORKS[name]
    given, found = ", ".join(map(str, row)), ", ".join("NABC"[:rank])
    header = f"(float[N, {given}] x) => (float[{found}] y) <int64 two = {{2}}, bool yes = {{1}}>"
    return model_with(f"{header} {{ {body} }}", opset), row


def spoiled(x, seed):
    """Rows 0 to 4 get a NaN, an infinity, an outlier, a great factor and a small one."""
    x, rng = x.copy(), np.random.default_rng(seed)
    for row, number in enumerate([np.nan, rng.choice([-np.inf, np.inf]), rng.choice([-500, 500])]):
        x[row].flat[rng.integers(x[row].size)] = number
    x[3] *= 10 ** rng.uniform(0.5, 2)
    x[4] /= 10 ** rng.uniform(1.5, 2)
    return x


@pytest.mark.parametrize("feeds", ["none", "clean", "spoiled"])
@pytest.mark.parametrize("to", LIMITS)
@pytest.mark.parametrize("name", NETWORKS)
def test_rows_stay_apart(name, to, feeds):
    seed = list(NETWORKS).index(name)
    model, row = network(name, opset=(13, 18, 21)[seed % 3] if name != "tokens" else 18)
    fit, x = normal(48, *row, seed=seed + 20), normal(12, *row, seed=seed)
    given = {"none": None, "clean": {"x": fit}, "spoiled": {"x": spoiled(fit, seed + 1)}}[feeds]
    quantized, odd = gb.quantize(model, to, feeds=given), spoiled(x, seed)
    (expected,) = reference(model).run(None, {"x": odd})
    for session in sessions(quantized):
        (clean,), (found,) = (session.run(None, {"x": each}) for each in (x, odd))
        np.testing.assert_array_equal(found[5:], clean[5:])
        assert np.isnan(found[0][np.isnan(expected[0])]).all()
        assert not np.isfinite(found[1][~np.isfinite(expected[1])]).any() or "Relu" in op_types(model)
        assert relative(found[5:], expected[5:]) < LIMITS[to]
        assert max(relative(found[at], expected[at]) for at in (2, 3, 4)) < 2 * LIMITS[to]


@pytest.mark.parametrize("to", ["int8", "int4"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_batch_may_be_empty(name, to):
    model, row = network(name)
    quantized = gb.quantize(model, to, feeds={"x": normal(16, *row)})
    assert error_of(model, quantized, {"x": normal(0, *row)}) == 0


@pytest.mark.parametrize("name", ["dense", "conv"])
@pytest.mark.parametrize("odd", [1000, np.nan, np.inf])
def test_one_odd_feed_among_single_rows_spoils_neither_the_model_nor_the_report(name, odd):
    model, row = network(name)
    feeds, test = [{"x": normal(1, *row, seed=seed)} for seed in range(24)], {"x": normal(8, *row, seed=50)}
    feeds[0]["x"].flat[3] = feeds[-1]["x"].flat[5] = odd
    g = gb.load(model)
    report = g.quantize("int8", feeds=feeds, tolerance=0.06)
    assert {each.format for each in report} == {"int8"}
    assert report.errors["y"] / 2 < error_of(model, g.to_onnx(), test) < 2 * report.errors["y"]
    assert not kernels(g.to_onnx(), test) & {"Conv", "FusedConv"}


def test_a_nan_that_arises_between_convolutions_comes_out():
    body = "{ a = Conv(x, w16x4x1x1)  p = Add(a, k)  r = Sqrt(p)  y = Conv(r, w8x16x3x3) }"
    weight = np.full((16, 4, 1, 1), 0.5, np.float32)
    model = model_with("(float[N, 4, 6, 6] x) => (float[N, 8, 4, 4] y) <float k = {3}>" + body, w16x4x1x1=weight)
    x = normal(3, 4, 6, 6)
    x[1, :, 2, 2] = -1.7
    for session in sessions(gb.quantize(model, "int8", feeds={"x": normal(32, 4, 6, 6, seed=1)})):
        assert np.isnan(session.run(None, {"x": x})[0]).any((1, 2, 3)).tolist() == [False, True, False]


def test_an_image_that_is_in_range_and_strong_throughout_is_right():
    model, row = network("conv")
    quantized = gb.quantize(model, "int8", feeds={"x": normal(48, *row)})
    assert error_of(model, quantized, {"x": np.full((1, *row), 3.5, np.float32)}) < 0.02


def test_each_of_two_inputs_is_checked():
    header = "(float[N, 4, 6, 6] x, float[M, 4, 6, 6] z) => (float[N, 8, 4, 4] y, float[M, 8, 4, 4] t)"
    model = model_with(header + "{ y = Conv(x, w8x4x3x3)  t = Conv(z, u8x4x3x3) }")
    feed = {"x": normal(8, 4, 6, 6), "z": normal(5, 4, 6, 6, seed=1)}
    quantized, loud = gb.quantize(model, "int8", feeds=feed), {**feed, "z": feed["z"].copy()}
    loud["z"][0] *= 50
    assert error_of(model, quantized, loud) < 0.03
    for session in sessions(quantized):
        (y, t), (loud_y, loud_t) = session.run(None, feed), session.run(None, loud)
        np.testing.assert_array_equal(loud_y, y)
        np.testing.assert_array_equal(loud_t[1:], t[1:])


def test_a_batch_that_changes_between_convolutions_falls_back_as_a_whole():
    header = "(float[N, 4, 6, 6] x) => (float[M, 8, 4, 4] y) <int64[4] halves = {-1, 8, 6, 6}>"
    model = model_with(header + "{ a = Conv(x, w16x4x1x1)  r = Reshape(a, halves)  y = Conv(r, w8x8x3x3) }")
    x = normal(8, 4, 6, 6)
    quantized = gb.quantize(model, "int8", feeds={"x": x})
    x[2] *= 50
    assert error_of(model, quantized, {"x": x}) < 0.03


@pytest.mark.parametrize("to", LIMITS)
def test_recurrent_layers_and_tables_keep_their_rows_apart(to):
    body = "{ e = Gather(w40x16, ids)  s = Add(e, x)  y = GRU <hidden_size = 16> (s, w1x48x16, u1x48x16) }"
    model = model_with("(int64[T, N] ids, float[T, N, 16] x) => (float[T, 1, N, 16] y)" + body)
    feed = {"ids": np.arange(12).reshape(3, 4), "x": normal(3, 4, 16)}
    odd = {**feed, "x": feed["x"] * np.float32([np.nan, 1000, 1, 1])[:, None]}
    (expected,) = reference(model).run(None, odd)
    for session in sessions(gb.quantize(model, to, feeds=odd)):
        (clean,), (found,) = session.run(None, feed), session.run(None, odd)
        np.testing.assert_array_equal(found[:, :, 2:], clean[:, :, 2:])
        np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))


@pytest.mark.parametrize("fitted", [1e-30, 1e-9, 1e-6, 1e-3, 1, 1e20])
@pytest.mark.parametrize("name", ["conv", "conv 1d", "classifier", "gemm"])
def test_inputs_of_another_magnitude_than_the_feeds_are_right(name, fitted):
    model, row = network(name)
    quantized = gb.quantize(model, "int8", feeds={"x": normal(48, *row) * np.float32(fitted)})
    for size in (1e-30, 1e-26, 1, 1e20, 1e24):
        assert error_of(model, quantized, {"x": normal(4, *row, seed=1) * np.float32(size)}) < 0.1, size


@pytest.mark.parametrize("to", ["int8", "int4"])
@pytest.mark.parametrize("body", [IN_LOOP, IN_BRANCH], ids=["loop", "branch"])
def test_a_weight_that_a_subgraph_shares_with_the_main_graph_is_right(body, to):
    header = "(float[N, 32] z, bool yes) => (float[N, 32] y) <int64 two = {2}>"
    model = model_with(f"{header} {{ x = MatMul(z, w32x32)  {body} }}")
    quantized, feed = gb.quantize(model, to), {"z": normal(8, 32), "yes": np.array(True)}
    for each in (quantized, gb.optimize(quantized)):
        assert error_of(model, each, feed) < {"int8": 0.03, "int4": 0.16}[to]
        assert each.ByteSize() < model.ByteSize() + 1000
