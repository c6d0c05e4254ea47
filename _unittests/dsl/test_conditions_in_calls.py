"""Conditions on sizes in control flow, in NumPy's functions and in operators."""

import numpy as np
import pytest
from oracle import assert_close, op_types, run

import graph_builder as gb

ARRAYS = [np.arange(3 * rows, dtype=np.float32).reshape(rows, 3) - 4 for rows in (0, 1, 2, 4, 7)]
CONDITIONS = {
    "empty selection": lambda x: x[x > 0].size == 0,
    "unequal": lambda x: x.shape[0] != 2,
    "reflected": lambda x: np.int64(2) == x.shape[0],
    "bound": lambda x: x.shape[0] <= 2,
    "joined": lambda x: (x.shape[0] > 1) & (x.shape[0] % 2 == 0) | (x.size == 0),
    "with a decided one": lambda x: (x.shape[1] == 3) & (x.shape[0] == 4),
    "with data": lambda x: (x.shape[0] == 4) | (x.sum() < -8),
    "negated": lambda x: np.logical_not(x.shape[0] == 1),
}
USES = {
    "cond": lambda c, x: gb.cond(c, lambda: x, lambda: -x),
    "where": lambda c, x: np.where(c, x, -x),
    "operator": lambda c, x: gb.op.Where(c, x, -x),
    "arithmetic": lambda c, x: 2 * x * c - x,
    "If": lambda c, x: gb.op.If(c, then_branch=lambda: x, else_branch=lambda: -x),
}


def start(opset=18):
    g = gb.GraphBuilder(opset)
    return g, g.input("x", np.float32, ("n", 3))


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("opset", [13, 21])
def test_a_condition_is_decided_when_the_model_runs(condition, opset):
    g, x = start(opset)
    truth = CONDITIONS[condition](x)
    for name, use in USES.items():
        g.output(use(g.constant(truth) if name == "If" else truth, x), name)
    for model in (g, gb.optimize(g)):
        for array in ARRAYS:
            assert_close(run(model, x=array), [array if CONDITIONS[condition](array) else -array] * len(USES))


@pytest.mark.parametrize("going", [lambda n: n < 9, lambda n: n == 3, lambda n: n != 12])
def test_a_loop_goes_on_while_its_carry_has_a_size(going):
    g, x = start()
    g.output(gb.while_loop(lambda v: going(v.shape[0]), lambda v: np.concatenate([v, v]), x[0]), "y")
    expected = ARRAYS[2][0]
    while going(len(expected)):
        expected = np.concatenate([expected, expected])
    assert_close(run(g, x=ARRAYS[2]), [expected])


def test_a_scan_makes_a_given_number_of_steps():
    g, x = start()
    for name, length in (("fixed", 3), ("symbolic", x.shape[0]), ("computed", (x > 0).sum())):
        g.output(gb.scan(lambda c, _: (c * 2, c), g.constant(1.0), length=length)[1], name)
    assert_close(run(g, x=ARRAYS[3]), [2 ** np.arange(count, dtype=np.float32) for count in (3, 4, 7)])


@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: gb.cond(x.shape == (2, 3), lambda: x, lambda: -x),
        lambda x, n: gb.cond(not n == 2, lambda: x, lambda: -x),  # noqa: SIM201
        lambda x, n: gb.cond(n in (1, 2), lambda: x, lambda: -x),
        lambda x, n: gb.cond(np.array_equal(x.shape, (2, 3)), lambda: x, lambda: -x),
        lambda x, n: gb.cond(
            n == 0 or n > 4,
            lambda: x,
            lambda: -x,
        ),
        lambda x, n: np.where(x.shape == (2, 3), x, -x),
        lambda x, n: gb.op.Where(n == 2 and n < 4, x, -x),
        lambda x, n: gb.while_loop(lambda v: v.shape == (2, 3), lambda v: v[1:], x),
    ],
)
def test_a_condition_that_python_decided_on_the_way_warns(call):
    _, x = start()
    with pytest.warns(UserWarning, match=r"Python decided .* == \d") as caught:
        call(x, x.shape[0])
    assert caught[0].filename == __file__


def test_comparing_shapes_on_another_line_does_not_warn():
    g, x = start()
    for _ in range(2):
        assert x.shape != (2, 3)
        y = gb.cond(x.shape[1] == 3, lambda: -x, lambda: x)
        assert gb.cond(x.shape[0] == 1, lambda: x, lambda: -x).shape != (5, 3)
    g.output(y, "y")
    assert_close(run(g, x=ARRAYS[2]), [-ARRAYS[2]])


def test_the_inverse_of_a_decided_comparison_warns():
    _, x = start()
    inverse = ~int(x.shape[1] == 3)
    for call in (lambda: np.where(inverse, x, 0), lambda: gb.while_loop(lambda v: inverse, lambda v: -v, x)):
        with pytest.warns(UserWarning, match="~True"):
            call()


def test_an_assumption_made_later_still_removes_a_branch():
    g, x = start()
    g.output(gb.cond(x.shape[0] % 4 == 0, lambda: np.exp(x), lambda: -x), "y")
    g.assume(x.shape[0] % 8 == 0)
    assert op_types(gb.optimize(g, verify=True)) == ["Exp"]
