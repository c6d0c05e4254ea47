import itertools
import operator
import pickle

import numpy as np
import pytest
from oracle import op_types, run

import graph_builder as gb
from graph_builder.dims import Condition, Dim, substitute
from graph_builder.types import TensorType

n, m = Dim("n"), Dim("m")
POINTS = [{"n": a, "m": b} for a in range(7) for b in (0, 1, 4)]
RELATIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
CONDITIONS = [
    *(lambda n, m, r=r, other=other: r(n, other) for r in RELATIONS for other in (0, 3, 2.5, 2.0, np.int64(4))),
    *(lambda n, m, r=r: r(n % 3, m) for r in RELATIONS),
    *(lambda n, m, r=r: r(np.int64(2), n) for r in RELATIONS),
    lambda n, m: (n > 1) & (m == 0),
    lambda n, m: (n > 4) | (n == m),
    lambda n, m: (n > 1) ^ (m > 1),
    lambda n, m: (n > 1) == (m > 1),
    lambda n, m: np.logical_not((n > 1) & (m != 1)),
    lambda n, m: np.logical_or(n == 2, m),
    lambda n, m: np.equal(n, m) & (n >= 0),
]


def at(truth, point):
    return truth.map_sizes(lambda size: substitute(size, point)) if isinstance(truth, Condition) else truth


def test_conditions_equal_pythons_on_numbers():
    for make, point in itertools.product(CONDITIONS, POINTS):
        truth, expected = make(n, m), make(**point)
        assert at(truth, point) == expected
        if isinstance(truth, Condition):
            assert at(~truth, point) != expected
            assert substitute(10 + truth * 2, point) == 10 + expected * 2


@pytest.mark.parametrize("opset", [10, 21])
def test_a_model_computes_each_condition(opset):
    g = gb.GraphBuilder(opset)
    x = g.input("x", np.float32, ("n", "m"))
    for index, make in enumerate(CONDITIONS):
        g.output(g.constant(make(*x.shape)), f"y{index}")
    for point in POINTS[::2]:
        got = g.run({"x": np.zeros((point["n"], point["m"]), np.float32)})
        assert list(got.values()) == [make(**point) for make in CONDITIONS]


def test_what_is_decided_is_a_plain_bool():
    decided = [n == n, n + 1 == 0, 2 * n == 1, n != n, n + 1 != n, n >= 0, n < 0, n == 0.5, n < np.inf, n == "n"]
    assert decided == [True, False, False, False, True, True, False, False, True, True]
    assert {type(truth) for truth in decided} == {bool}
    assert ((n > 1) & False, (n > 1) | True, str((n > 1) & True)) == (False, True, "n > 1")


def test_the_truth_of_a_condition():
    for condition in (n == 0, n != m, (n == 0) | (m == 0), n < 5, n >= m, (n == 0) & (m > 1)):
        with pytest.raises(gb.ShapeError, match=r"gb\.cond"):
            bool(condition)
    assert str(pickle.loads(pickle.dumps((n > 1) & (m == 2)))) == "(n > 1) & (m == 2)"


def test_a_symbol_is_not_the_sum_that_it_is_named_like():
    symbol, total = Dim("m + n"), m + n
    assert not gb.known(symbol == total) and not gb.known(symbol != total)
    assert hash(symbol) == hash(total) and len({symbol, total, (symbol, 1), (total, 1), symbol > 1, total > 1}) == 6
    assert TensorType(np.float32, [symbol]) is not TensorType(np.float32, [total])
    assert (symbol - total, total - total) == ("[m + n] - m - n", 0)


def test_a_size_and_the_number_that_is_its_hash_are_two_keys():
    size = next(size for size in map(Dim, map("n{}".format, range(500))) if hash(hash(size)) == hash(size))
    assert len({size, hash(size)}) == 2


@pytest.mark.parametrize("use", [lambda c: np.where(c, 1.0, 2.0), np.asarray, int, lambda c: np.ones(2) * c])
def test_numpy_does_not_take_a_condition_for_false(use):
    with pytest.raises(gb.UnsupportedError, match=r"g\.constant"):
        use(n == 0)


def test_where_between_sizes_is_a_size():
    assert [substitute(np.where(n == 0, 1, n), {"n": k}) for k in range(3)] == [1, 1, 2]


def test_control_flow_and_operators_take_conditions():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n",))
    empty = x[x > 0].size == 0
    g.output(gb.cond(empty, lambda: x - 1, lambda: x + 1), "cond")
    g.output(gb.op.Where(empty, x - 1, x + 1), "op")
    g.output(gb.op.If(g.constant(empty), then_branch=lambda: x - 1, else_branch=lambda: x + 1), "if")
    g.output(gb.while_loop(lambda v: v[v > 0].size == 0, lambda v: v + 2, x), "loop")
    g.output(gb.while_loop(lambda v: v.shape[0] < 5, lambda v: gb.op.Concat(v, v, axis=0), x), "grown")
    assert isinstance(g.op.Not(empty), gb.Var)
    for data, chosen, looped in (([-3, -4], [-4, -5], [1, 0]), ([3, -4], [4, -3], [3, -4])):
        *choices, loop, grown = run(g, x=np.float32(data))
        assert [each.tolist() for each in choices] == [chosen] * 3
        assert (loop.tolist(), grown.shape) == (looped, (8,))


def test_a_condition_on_fixed_sizes_writes_no_node():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n",))
    size = x.shape[0]
    g.specialize(n=3)
    g.output(gb.op.Where(size == 3, x, -x), "y")
    assert op_types(gb.optimize(g)) == ["Identity"]


def test_cond_warns_of_an_inverted_bool():
    x = gb.GraphBuilder().input("x", np.float32, (3,))
    with pytest.warns(UserWarning, match="~True"):
        gb.cond(~int(x.shape[0] == 3), lambda: x, lambda: -x)


def test_cond_finds_the_builder_in_what_its_functions_hold():
    g = gb.GraphBuilder()
    held = {"x": g.input("x", np.float32, ("n",))}
    g.output(gb.cond(n > 1, lambda: held["x"], lambda: -held["x"]), "y")
    assert run(g, x=np.float32([2]))[0] == -2


@pytest.mark.parametrize("length", [lambda x, k: 3, lambda x, k: x.shape[0], lambda x, k: k])
def test_scan_takes_a_length(length):
    g = gb.GraphBuilder()
    x, k = g.input("x", np.float32, ("n",)), g.input("k", np.int32, ())
    last, powers = gb.scan(lambda c, none: (c * 2, c) if none is None else None, x, length=length(x, k))
    total, _ = gb.scan(lambda c, item: (c + item, None), x[0], x, length=length(x, k))
    g.output(last), g.output(powers), g.output(total)
    data = np.float32([1, 2, 3])
    assert [each.tolist() for each in run(g, x=data, k=np.array(3, np.int32))] == [
        (data * 8).tolist(),
        np.outer([1, 2, 4], data).tolist(),
        7,
    ]


def test_scan_refuses_a_wrong_length():
    x = gb.GraphBuilder().input("x", np.float32, (4,))
    for xs, length, error in ((x, 3, gb.ShapeError), (None, -1, gb.ShapeError), (None, 2.0, gb.DTypeError)):
        with pytest.raises(error, match="length"):
            gb.scan(lambda c, _: (c, c), x, xs, length)
