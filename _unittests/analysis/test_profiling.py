import numpy as np
import pytest
from oracle import VALID, failures, parse, read_case, snapshot

import graph_builder as gb

N = gb.Dim("N")


def ones(*shape):
    return np.ones(shape, np.float32)


def start(*shape):
    g = gb.GraphBuilder(18)
    return g, g.input("x", np.float32, shape)


def test_costs_are_formulas_in_the_sizes():
    g, x = start("N", 8)
    with g.scope("dense"):
        h = x @ ones(8, 4)
    g.output(np.tanh(h).T, "y")
    before, report = snapshot(g), gb.profile(g)
    assert [(row.op_type, row.scope, row.flops, row.bytes, row.seconds) for row in report] == [
        ("MatMul", "dense", 64 * N, 16 * N, None),
        ("Tanh", "", 4 * N, 16 * N, None),
        ("Transpose", "", 0, 16 * N, None),
    ]
    assert (report.flops, report.parameters, report.peak_bytes) == (68 * N, 32, 48 * N)
    assert report.by_scope()["dense"].flops == report.by_op_type()["MatMul"].flops == 64 * N
    assert "68*N" in str(report) and "68*N" in report._repr_html_()
    assert snapshot(g) == before


def test_a_value_takes_memory_until_its_last_use():
    g, x = start("N")
    g.output(np.exp(np.sin(np.cos(x))) + x, "y")
    assert gb.profile(g).peak_bytes == 12 * N


def test_a_loop_counts_each_iteration_and_a_branch_its_dearer_side():
    g, x = start("N", 4)
    looped = gb.fori_loop(0, 5, lambda _, carried: carried @ ones(4, 4), x)
    g.output(gb.cond(g.input("flag", bool, ()), lambda: looped @ ones(4, 4), lambda: -looped), "y")
    assert gb.profile(g).flops == 6 * 32 * N


def test_a_call_costs_what_its_body_does_for_its_arguments():
    function = '<domain: "local", opset_import: ["": 18]> F (a) => (b) { b = MatMul(a, a) }'
    graph = "(float[2, 2] x, float[N, N] z) => (float[2, 2] y, float[N, N] u) { y = local.F(x)  u = local.F(z) }"
    assert [row.flops for row in gb.profile(parse(graph, functions=function))] == [16, 2 * N * N * N]


def test_an_unknown_operator_is_said_to_be_left_out():
    assert "'Unknown' are left out" in str(gb.profile(parse("(float[N] x) => (float[N] y) { y = local.Unknown(x) }")))


def test_fused_nodes_share_the_time_of_their_kernel():
    g, x = start(1, 16, 32, 32)
    for name in ("first", "second"):
        with g.scope(name):
            x = gb.op.Relu(gb.op.Conv(x, ones(16, 16, 3, 3), pads=[1] * 4))
    g.output(gb.op.Softmax(x), "y")
    report = gb.profile(g, {"x": ones(1, 16, 32, 32)})
    assert [row.kernel.removeprefix("Fused") for row in report] == ["Conv"] * 4 + ["Softmax"]
    assert report[0].seconds == pytest.approx(report[1].seconds * report[0].flops / report[1].flops)
    assert report.seconds == pytest.approx(sum(total.seconds for total in report.by_scope().values()))
    assert report.seconds > 0


def test_nodes_in_a_loop_get_their_own_time():
    g, x = start("N", 64)
    g.output(gb.fori_loop(0, 5, lambda _, carried: carried @ ones(64, 64), x), "y")
    assert gb.profile(g, [{"x": ones(64, 64)}] * 2).by_op_type()["MatMul"].seconds > 0


def test_the_picture_is_shaded_by_share():
    g, x = start(3, 8)
    g.output(np.tanh(x @ ones(8, 4)), "y")
    svg = gb.profile(g).to_svg()
    assert "94.1%" in svg and "5.9%" in svg and svg.count("#f27c4e") == 1


@pytest.mark.parametrize("feeds", [[], {}, {"x": ones(3)}, 3])
def test_feeds_that_do_not_fit_are_an_error(feeds):
    g, x = start("N", 8)
    g.output(-x, "y")
    with pytest.raises(gb.RunError, match="feed"):
        gb.profile(g, feeds)


def test_every_valid_case_has_a_report():
    assert not failures(VALID, lambda path: str(gb.profile(read_case(path))))
