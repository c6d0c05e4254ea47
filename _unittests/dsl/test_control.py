import numpy as np
import onnx
import pytest
from like_numpy import OPSETS, assert_like_numpy, sample
from oracle import assert_close, op_types, parse, run

import graph_builder as gb
from graph_builder.infer import Inference


class Eager:
    """The control flow of `gb`, as the plain Python that its docstrings give."""

    @staticmethod
    def cond(pred, then_fn, else_fn, *operands):
        return then_fn(*operands) if pred else else_fn(*operands)

    @staticmethod
    def fori_loop(lower, upper, body, carry):
        for i in range(lower, upper):
            carry = body(np.int64(i), carry)
        return carry

    @staticmethod
    def while_loop(cond_fn, body, carry):
        while cond_fn(carry):
            carry = body(carry)
        return carry

    @staticmethod
    def scan(body, carry, xs, reverse=False):
        ys, step = [], -1 if reverse else 1
        for x in (list(zip(*xs, strict=True)) if isinstance(xs, tuple) else xs)[::step]:
            carry, y = body(carry, x)
            ys.append(y)
        if not ys:
            blanks = [np.zeros(x.shape[1:], x.dtype) for x in (xs if isinstance(xs, tuple) else [xs])]
            return carry, body(carry, tuple(blanks) if isinstance(xs, tuple) else blanks[0])[1][None][:0]
        return carry, np.stack(ys[::step])


def branches(flow, x):
    return flow.cond(x.sum() > 0, lambda: (x * 2, x.max(initial=0)), lambda: (-x, np.float32(1)))


def branches_that_return_outer_values(flow, x):
    doubled = x + x
    return flow.cond(x.sum() > 0, lambda: (x, x), lambda: (doubled, x))


def branches_of_other_lengths(flow, x):
    return flow.cond(x.sum() > 0, lambda v: v[1:], lambda v: np.concatenate([v, v]), x) + 1


def size_read_in_a_branch_and_after_it(flow, x):
    n = x.shape[0]
    return flow.cond(x.sum() > 0, lambda: x * (n + 1), lambda: x - (n + 1)) + (n + 1)


def rows_summed(flow, x):
    return flow.fori_loop(1, x.shape[0], lambda i, total: total + x[i], x.sum(0))


def growing_carry(flow, x):
    return flow.fori_loop(0, 3, lambda i, rows: np.concatenate([rows, rows[:1] * rows.shape[0]]), x)


def swapped_carry(flow, x):
    return flow.fori_loop(0, x.shape[0], lambda i, pair: (pair[1], pair[0]), (x, x * 2))


def dict_carry(flow, x):
    return flow.fori_loop(0, 2, lambda i, c: {"sum": c["sum"] + i, "x": c["x"] * 2}, {"x": x, "sum": np.int64(0)})["x"]


def number_as_carry(flow, x):
    return flow.fori_loop(0, x.shape[0] + 1, lambda i, total: total + x.astype(float).sum(), 0.1)


def halving(flow, x):
    return flow.while_loop(lambda c: abs(c[1]).sum() > 1, lambda c: (c[0] + 1, c[1] / 2), (0, x))


def shrinking(flow, x):
    return flow.while_loop(lambda v: (v > 0).any(), lambda v: v[v > -1] - 1, x.ravel())


def nested(flow, x):
    def row(i, total):
        def column(j, inner):
            return flow.cond(x[i, j] > 0, lambda: inner + x[i, j], lambda: inner * x.shape[0])

        return flow.fori_loop(0, i % 4, column, total)

    return flow.fori_loop(0, x.shape[0], row, x.sum())


def running_sum(flow, x):
    return flow.scan(lambda c, column: (c + column, c * column), x.sum(1), x.T)


def reversed_scan_of_two(flow, x):
    return flow.scan(lambda c, pair: (c + pair[0].sum(), c + pair[1]), x.sum(), (x.T, x.sum(0)), reverse=True)


def scan_of_rows(flow, x):
    return flow.scan(lambda c, row: (c + row, c * row), np.ones(4, np.float32), x, reverse=True)


def scan_that_stacks_symbolic_sizes(flow, x):
    return flow.scan(lambda c, row: (c + row.sum(), np.pad(x, 1) > c), 0.5, x)[1]


def nested_scans(flow, x):
    return flow.scan(lambda c, row: flow.scan(lambda d, other: (d + other, d * row), c, x[1:]), x.sum(0) + 1, x)


PROGRAMS = [
    *(branches, branches_that_return_outer_values, branches_of_other_lengths, size_read_in_a_branch_and_after_it),
    *(rows_summed, growing_carry, swapped_carry, dict_carry, number_as_carry, halving, shrinking, nested),
    *(running_sum, reversed_scan_of_two, scan_of_rows, scan_that_stacks_symbolic_sizes, nested_scans),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_equals_python(program):
    for opset, x in zip(OPSETS, (sample((5, 4)), -sample((5, 4)), sample((0, 4)), sample((1, 4))), strict=True):
        assert_like_numpy(
            lambda x: program(gb, x), x, opset=opset, shapes=[("n", 4)], reference=lambda x: program(Eager, x)
        )


@pytest.mark.parametrize("program", PROGRAMS)
def test_equals_python_at_a_fixed_size_of_zero(program):
    assert_like_numpy(lambda x: program(gb, x), sample((0, 4)), reference=lambda x: program(Eager, x))


@pytest.mark.parametrize("dtype", ["float16", "bool", "uint8", "object"])
def test_a_scan_of_a_length_that_is_fed(dtype):
    g = gb.GraphBuilder()
    x, steps = g.input("x", dtype, ("m",)), g.input("steps", np.int64, ())
    g.output(gb.scan(lambda c, _: (c, c), x, length=steps)[1])
    array = np.array(["a", "b", "c"], dtype) if dtype == "object" else np.ones(3, dtype)
    for count in (0, 2):
        assert_close(run(g, x=array, steps=np.array(count)), [np.tile(array, (count, 1))])


def test_a_scan_refuses_lengths_that_differ_where_one_is_zero():
    g = gb.GraphBuilder()
    xs = g.input("a", np.float32, ("n",)), g.input("b", np.float32, ("m",))
    g.output(gb.scan(lambda c, pair: (c + pair[0] * pair[1], None), 0.0, xs)[0])
    with pytest.raises(gb.RunError, match="sequence length"):
        g.run({"a": sample(0), "b": sample(2)})


def test_a_scan_of_a_length_above_zero_needs_no_guard():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n", 4))
    g.assume(x.shape[0] >= 1)
    g.output(scan_of_rows(gb, x)[0])
    assert op_types(g) == ["Scan"]


def test_a_carry_keeps_the_sizes_that_the_body_keeps():
    x = gb.GraphBuilder().input("x", np.float32, ("n", 4))
    assert swapped_carry(gb, x)[0].shape == ("n", 4)
    length, width = growing_carry(gb, x).shape
    assert (length == "n", width) == (False, 4)


def test_a_known_condition_takes_its_branch_at_once():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (3,))
    g.output(gb.cond(x.shape[0] > 2, lambda: -x, lambda: x))
    assert op_types(g) == ["Neg"]


def test_literals_in_branches_take_a_common_type():
    g = gb.GraphBuilder()
    p, x = g.input("p", bool, ()), g.input("x", np.float16, ())
    assert [var.dtype for var in gb.cond(p, lambda: (0, 1, x), lambda: (x, 2.5, 3))] == [
        "float16",
        "float32",
        "float16",
    ]


def test_equal_names_in_both_branches_and_after_them_give_a_valid_model():
    g = gb.GraphBuilder()
    p, x = g.input("p", bool, ()), g.input("x", np.float32, (2,))
    y = gb.cond(p, lambda: gb.op.Neg(x, outputs="t"), lambda: gb.op.Abs(x, outputs="t"))
    g.output(gb.op.Relu(y, outputs="t"))
    assert_close(run(g, p=np.array(True), x=np.float32([-1, 2])), [np.float32([1, 0])])


def test_equal_names_for_constants_in_both_branches_give_a_valid_model():
    g = gb.GraphBuilder()
    p, x = g.input("p", bool, ()), g.input("x", np.float32, ())
    g.output(gb.cond(p, lambda: x + g.constant(1.0, "c"), lambda: x + g.constant(2.0, "c")), "y")
    assert [run(g, p=np.array(p), x=np.zeros((), np.float32))[0] for p in (True, False)] == [1, 2]


def test_raw_ops_take_closures_and_protos():
    g = gb.GraphBuilder(18)
    p, x = g.input("p", bool, ()), g.input("x", np.float32, (2,))
    negated = onnx.parser.parse_graph("negated () => (float[2] r) { r = Neg(x) }")
    y = gb.op.If(p, then_branch=negated, else_branch=lambda: x)
    last, steps = gb.op.Loop(3, None, y, body=lambda i, going, c: (going, c * 2, c))
    g.output(last), g.output(steps)
    assert steps.shape == (3, 2)
    expected = [np.float32([-8, -8]), np.float32([[-1, -1], [-2, -2], [-4, -4]])]
    assert_close(run(g, p=np.array(True), x=np.ones(2, np.float32)), expected)


def test_deeply_nested_loops_that_all_grow_are_inferred_in_few_rounds(monkeypatch):
    depth, body = 20, ""
    for level in range(depth):
        body = f"""r{level} = Loop(n, , x) <body = b{level} (int64 i{level}, bool g{level}, c{level})
            => (k{level}, o{level}) {{
            {body} k{level} = Identity(g{level}) o{level} = Concat<axis = 0>(c{level}, x) }}>"""

    rounds, infer = [], Inference.subgraph
    monkeypatch.setattr(Inference, "subgraph", lambda *args: rounds.append(1) or infer(*args))
    g = gb.GraphBuilder(parse(f"(int64 n, float[2, 3] x) => (r{depth - 1}) {{ {body} }}"))
    assert g.get_shape(f"r{depth - 1}")[1] == 3
    assert len(rounds) < depth**2
