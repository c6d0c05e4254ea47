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
    "whole shape": lambda x: x.shape == (2, 3),
    "other shape": lambda x: x.shape != (4, 3),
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
    "test",
    [
        lambda x, n: 1 if n == 1 else 0,
        lambda x, n: 1 if n != 1 else 0,
        lambda x, n: 1 if n else 0,
        lambda x, n: 1 if n == gb.Dim("m") else 0,
        lambda x, n: 1 if x.shape == (2, 3) else 0,
        lambda x, n: 1 if (2, 3) != x.shape else 0,  # noqa: SIM300
        lambda x, n: x.shape[:1] == (2,),
        lambda x, n: list(x.shape) == [2, 3],
        lambda x, n: not n == 2,  # noqa: SIM201
        lambda x, n: n in (1, 2),
        lambda x, n: 0 in x.shape,
        lambda x, n: x.shape.index(3),
        lambda x, n: x.size == 0 or n > 4,
        lambda x, n: np.array_equal(x.shape, (2, 3)),
    ],
)
def test_python_cannot_test_what_the_run_decides(test):
    _, x = start()
    with pytest.raises(gb.ShapeError, match=r"gb\.cond.*g\.assume.*gb\.known.*gb\.trace"):
        test(x, x.shape[0])


@pytest.mark.parametrize("test", [lambda n: n == 1, lambda n: n != 1, lambda n: any([n == 1]), lambda n: n in (1, 2)])
def test_in_a_trace_it_is_a_branch(test):
    g, x = start()
    g.output(gb.trace(lambda x: x * 2 if test(x.shape[0]) else x)(x), "y")
    for rows in range(4):
        given = np.ones((rows, 3), np.float32)
        assert g.run({x: given})["y"].tolist() == (given * 2 if test(rows) else given).tolist()


def test_known_is_true_only_for_what_is_proved():
    def answers(x):
        n = x.shape[0]
        proved = [n + 1 > 0, x.size == 3 * n, x.shape[1] == 3, 2 * n != 1, n + 1, x.shape == (n, 3)]
        others = [n == 1, n != 1, n > 0, n < 0, n, (n == 1) | (n > 4), x.shape == (n, 4), x.sum() > 0]
        others += [x.shape == (2, 3), x.shape != (2, 3)]
        assert [gb.known(each) for each in proved + others] == [True] * len(proved) + [False] * len(others)
        return x

    _, x = start()
    gb.trace(answers)(answers(x))
    with pytest.raises(gb.UnsupportedError, match="comparison of sizes"):
        gb.known("n == 1")


def test_shapes_that_differ_in_one_axis_or_in_rank_are_unequal():
    g, x = start()
    assert g.input("y", np.float32, ("n", "m")).shape != ("n", 3)
    assert (x.shape == (2, 4), x.shape == (2,), x.shape != (2, 3, 1)) == (False, False, True)
    assert x.shape == ("n", 3) and x.shape != ("m", 3) and {x.shape: 1}["n", 3] == 1


def test_a_promise_decides_an_if_in_its_own_builder_only():
    (g, x), (_, other) = start(), start()
    g.assume((x.shape[0] >= 8) & (x.shape[0] % 4 == 0))
    n = x.shape[0]
    assert n != 1 and n and 2 * n > 10 and n % 2 == 0 and x.shape != (2, 3) and 0 not in (x * 2).shape
    assert gb.known(n > 4) and not gb.known(n > 8) and gb.known(~(n == 0))
    g.output(x.reshape(n // 4, -1) * n + np.arange(n // 4, like=x)[:, None].astype(np.float32), "y")
    assert g.var("y").dtype == np.float32
    array = np.ones((8, 3), np.float32)
    assert_close(run(g, x=array), [array.reshape(2, -1) * 8 + np.float32([[0], [1]])])
    for size in (other.shape[0], gb.GraphBuilder().input("x", np.float32, (n + 0, 5)).shape[0]):
        assert not gb.known(size > 4) and not gb.known(2 * size > 10)


def test_the_interface_by_name_compares_by_name():
    g, x = start()
    g.input("y", np.float32, ("m", 3))
    for shape in (g.get_shape("x"), g.value_as_shape(g.op.Shape("x"))):
        assert shape == ("n", 3) and shape == x.shape and shape != (1, 3) and shape != g.get_shape("y")
        assert 1 not in shape and shape.index(3) == 1 and shape[0] != 1 and 2 * shape[0] != 4
        assert not gb.known(shape[0] != 1)
    g.output(gb.cond(g.get_shape("x")[0] == 1, lambda: x, lambda: -x), "z")
    assert_close(run(g, x=ARRAYS[1], y=ARRAYS[1]), [ARRAYS[1]])
    w = g.input("w", np.float32, g.get_shape("x"))
    with pytest.raises(gb.ShapeError):
        bool(w.shape[0] == 1)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "function", [lambda x, k: np.insert(x[0], k, x[1]), lambda x, k: np.polyint(x[0], 2, k).astype(np.float32)]
)
def test_a_symbolic_size_may_be_the_one_that_numpy_treats_apart(function, count):
    (g, x), k = start(), np.int64([1, 0, 3][:count])
    g.output(function(x, g.input("k", np.int64, ("m",))), "y")
    assert_close(run(g, x=ARRAYS[2], k=k), [function(ARRAYS[2], k)])


def test_two_counts_of_bins_are_not_taken_for_edges():
    g, x = start()
    g.output(np.histogram2d(x[0], x[1], g.input("bins", np.int64, ("m",)))[0], "y")
    with pytest.raises(gb.RunError, match="pair_of_counts"):
        g.run({"x": ARRAYS[2], "bins": np.int64([2, 3])})


def test_an_old_split_takes_a_symbolic_size():
    g, x = start(11)
    for part in gb.op.Split(x, axis=0, outputs=2):
        g.output(part)
    assert_close(run(g, x=ARRAYS[3]), np.split(ARRAYS[3], 2))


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
