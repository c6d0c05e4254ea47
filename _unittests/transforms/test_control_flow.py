"""Gradients and batching through branches, loops and functions, alone and composed."""

import numpy as np
import pytest
from oracle import parse, run, snapshot
from transform_oracle import all_op_types, assert_batches, assert_gradient, assert_transforms, build, normal
from transform_programs import PROGRAMS, W, X, counted, scanned, until_small

import graph_builder as gb


@pytest.mark.parametrize("function", PROGRAMS)
def test_transforms_and_their_compositions(function):
    feeds = {"x": X, "w": W}
    assert_transforms(build(function, feeds), feeds, slopes_loop=function is until_small)


@pytest.mark.parametrize("function", [counted, scanned])
def test_at_an_old_opset(function):
    feeds = {"x": X.astype(np.float32), "w": W.astype(np.float32)}
    assert_transforms(build(function, feeds, opset=13), feeds, second=False)


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_a_trip_count_that_is_fed(trips):
    feeds = {"x": X, "w": W, "trips": np.array(trips)}
    model = build(lambda x, w, trips: gb.fori_loop(0, trips, lambda i, h: np.sin(h @ w), x), feeds)
    assert_gradient(model, feeds, "x")
    assert_gradient(model, feeds, "w", optimize=True)
    assert assert_batches(model, [feeds | {"trips": np.array(n)} for n in (trips, 3, 0)], ["trips"])[1] == []


@pytest.mark.parametrize("opset", [11, 18])
def test_a_loop_whose_value_grows_and_that_stacks(opset):
    model = parse(
        """(float[n] x, int64 trips) => (float[?] y, float[?] sums) {
            going = Constant<value = bool {1}>()
            y, sums = Loop(trips, going, x) <body = b (int64 i, bool c, float[?] v) => (bool d, float[?] u, float s) {
                d = Identity(c)
                t = Sin(v)
                u = Concat<axis = 0>(t, x)
                s = ReduceMean<keepdims = 0>(u)
            }>
        }""",
        opset,
    )
    feeds = {"x": normal(3, dtype=np.float32), "trips": np.array(3)}
    assert_gradient(model, feeds, "x")
    assert assert_batches(model, [feeds, feeds | {"x": -feeds["x"]}], ["x"])[1] == []


def test_a_scan_along_other_axes_and_directions():
    model = parse(
        """(double[3, n] x, double[n, 3] z) => (double[3, n] y) {
            start = Constant<value = double[3] {1, 2, 3}>()
            last, y = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [1, 0],
                scan_output_axes = [1], scan_output_directions = [1],
                body = b (double[3] h, double[3] a, double[3] c) => (double[3] g, double[3] out) {
                    p = Mul(h, a)
                    g = Sin(p)
                    out = Mul(g, c)
            }>
        }"""
    )
    assert_transforms(model, {"x": normal(3, 4), "z": normal(4, 3)})


def test_a_function_with_attributes():
    model = parse(
        "(float[n, 3] x) => (float[n, 3] y) { a = local.f<slope = 0.3>(x)  y = local.f<slope = 2.0>(a) }",
        functions='<domain: "local", opset_import: ["": 18]> f <slope> (x) => (y) '
        "{ a = LeakyRelu<alpha: float = @slope>(x)  y = Softmax(a) }",
    )
    assert_transforms(model, {"x": X.astype(np.float32)})


def test_rows_that_are_done_or_elsewhere_compute_nothing_invalid():
    def leading_sum(x):
        more = lambda c: gb.cond(c[0] < 4, lambda: x[c[0]] > 0, lambda: c[0] < 0)  # noqa: E731
        return gb.while_loop(more, lambda c: (c[0] + 1, c[1] + np.sqrt(x[c[0]])), (0, x[0] * 0))[1]

    g = gb.GraphBuilder()
    x = g.input("x", np.float64, ("n", 4))
    sums = g.output(gb.vmap(leading_sum)(x), "sums")
    g.output(gb.grad(sums.sum(), x), "slopes")
    found, slopes = run(g, x=np.array([[1.0, 4, 4, 1], [-1, 1, 1, 1], [4, 1, -1, 1]]))
    np.testing.assert_allclose(found, [6, 0, 3])
    np.testing.assert_allclose(slopes, [[0.5, 0.25, 0.25, 0.5], [0, 0, 0, 0], [0.25, 0.5, 0, 0]])


def test_a_gradient_within_a_loop():
    g = gb.GraphBuilder()
    target = g.input("target", np.float64, (3,))
    descend = lambda i, v: v - 0.25 * gb.grad(((v - target) ** 2).sum(), v)  # noqa: E731
    last = g.output(gb.fori_loop(0, 3, descend, np.zeros(3)), "last")
    g.output(gb.grad(last.sum(), target), "slopes")
    np.testing.assert_allclose(run(g, target=np.ones(3)), np.full((2, 3), 0.875))


def test_random_numbers_in_a_loop_are_refused():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (3,))
    y = g.output(gb.fori_loop(0, 3, lambda i, v: v * gb.op.RandomUniformLike(v), x).sum(), "y")
    before = snapshot(g)
    with pytest.raises(gb.UnsupportedError, match=r"Loop.*RandomUniformLike would draw other numbers"):
        gb.grad(y, x)
    assert snapshot(g) == before


def test_lists_of_tensors_with_known_places():
    model = parse(
        """(float[n, 6] x) => (float[3, n, 2] y) <int64 two = {2}, int64 last = {-1}> {
            parts = SplitToSequence<axis = 1>(x, two)
            a = SequenceAt(parts, last)
            b = Mul(a, a)
            fewer = SequenceErase(parts)
            others = SequenceInsert(fewer, b)
            y = ConcatFromSequence<axis = 0, new_axis = 1>(others)
        }"""
    )
    feeds = {"x": normal(4, 6, dtype=np.float32)}
    assert_transforms(model, feeds)
    assert "Loop" not in all_op_types(assert_batches(model, [feeds, feeds], ["x"])[0])
