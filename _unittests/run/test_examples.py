import numpy as np
import pytest
from oracle import assert_close, snapshot

import graph_builder as gb
from graph_builder.run import fetch

pytestmark = pytest.mark.usefixtures("each_runtime")
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def ran(monkeypatch):
    """The op of each node that reaches a runtime."""
    ops, runtime = [], fetch.Runtime

    def counting(model, **options):
        ops.extend(node.op_type for node in model.graph)
        return runtime(model, **options)

    monkeypatch.setattr(fetch, "Runtime", counting)
    return ops


def start(**options):
    g = gb.GraphBuilder(18, **options)
    return g, g.input("x", np.float32, ("n", 3), example=X)


def test_an_example_is_what_numpy_gives():
    g, x = start()
    y = np.tanh(x @ X.T)[:, -1] * x.shape[0]
    before = snapshot(g)
    assert_close(y.example, np.tanh(X @ X.T)[:, -1] * 2)
    assert_close([x.example, g.var("x").example], [X, X])
    assert snapshot(g) == before


def test_nothing_runs_until_it_is_asked_for_and_each_node_runs_once(ran):
    @gb.function
    def double(v):
        return v + v

    def after_a_mistake(v):
        with pytest.raises(gb.ShapeError):
            v @ X
        return -v

    g, x = start()
    h = np.exp(x)
    assert ran == []
    steps = [
        np.sqrt,
        lambda v: g.output(-v, "first"),
        lambda v: g.output(-v, "first", replace=True),
        lambda v: gb.cond(g.constant(True), lambda: v * 2, lambda: v),
        lambda v: gb.fori_loop(0, 2, lambda i, c: c + 1, v),
        double,
        lambda v: v + g.input("later", np.float32, ("n", 3), example=X),
        lambda v: (g.to_onnx(), g.to_text(), v * X[0])[-1],
        after_a_mistake,
    ]
    for step in steps:
        h = step(h)
        assert h.example is h.example
    assert ran == [node.op_type for node in g.graph]


def test_a_random_value_agrees_with_what_was_computed_from_it():
    _, x = start()
    noise = gb.op.RandomNormalLike(x)
    assert_close((noise + x).example, noise.example + X)


def replace_weight(g):
    g.initializers_dict["w"] = np.float32([5])


def edit_in_the_ir(g):
    g.graph.value("h").producer.replace_input(1, g.constant(np.float32([5])).value)


def edit_a_proto(g):
    g.nodes[0].input[1] = g.constant(np.float32([5])).name
    g.check_order()


@pytest.mark.parametrize(
    "edit",
    [
        replace_weight,
        edit_in_the_ir,
        edit_a_proto,
        lambda g: g.make_initializer(np.float32([5]), "w", exists=True),
        lambda g: g.replace("h", g.var("x") * 5),
        lambda g: g.input("x", np.float32, ("n", 3), example=X * 2.5),
    ],
)
def test_an_edit_shows_in_the_examples(edit):
    g, x = start()
    y = -gb.op.Mul(x, g.constant(np.float32([2]), "w"), outputs="h")
    assert_close(y.example, -2 * X)
    edit(g)
    assert_close(y.example, -5 * X)


def test_a_changed_attribute_shows_in_the_examples():
    g, x = start()
    y = gb.op.LeakyRelu(-x, alpha=0.5)
    assert_close(y.example, -0.5 * X)
    g.update_attribute(g.np(op_type="LeakyRelu"), alpha=0.25)
    assert_close(y.example, -0.25 * X)


def test_examples_outlast_optimizing_renaming_and_specializing():
    g, x = start(optimization_options=gb.OptimizationOptions.full())
    y = g.output((x * 1 + 1).T.T, "y")
    assert_close(y.example, X + 1)
    g.optimize()
    g.rename("x", "features")
    g.specialize(n=2)
    assert_close((y + x).example, 2 * X + 1)


def test_examples_cannot_be_changed_behind_the_cache():
    g, mine = gb.GraphBuilder(), X.copy()
    x = g.input("x", np.float32, ("n", 3), example=mine)
    mine[:] = 0
    assert_close((-x).example, -X)
    assert not any(var.example.flags.writeable for var in (x, -x, g.constant(X)))


def test_an_input_without_an_example_is_named():
    g, x = start()
    y = x + g.input("bias", np.float32, (3,))
    with pytest.raises(gb.RunError, match="example of 'bias'"):
        _ = y.example
    assert repr(y) == f"{y.name}: float32[n, 3]"


def test_a_misshapen_example_is_refused():
    g, _ = start()
    with pytest.raises(ValueError, match=r"the example for 'y' is float32\[3, 2\]"):
        g.input("y", np.float32, ("n", 3), example=X.T)
    with pytest.raises(ValueError, match="n is 1 in 'y'"):
        g.input("y", np.float32, ("n", 3), example=X[:1])


def test_a_value_in_a_loop_body_has_no_example_but_one_from_outside_has():
    _, x = start()
    outer = -x

    def body(i, carry):
        assert_close(outer.example, -X)
        with pytest.raises(gb.RunError, match="no one example"):
            _ = carry.example
        assert "example" not in repr(carry)
        return carry + outer

    assert_close(gb.fori_loop(0, 3, body, x).example, -2 * X)


def test_a_sequence_has_an_example_and_so_has_what_follows():
    _, x = start()
    rows = gb.op.SplitToSequence(x, keepdims=0)
    assert_close(rows.example, [X[0], X[1]])
    assert_close(gb.op.SequenceAt(rows, 1).example, X[1])
    assert "example" not in repr(rows)


def test_repr_is_the_name_and_type_with_a_glimpse():
    g, x = start()
    assert repr(g.output(x / 4, "h")) == "h: float32[n, 3]\n  example [2, 3]: 0.25, 0.5, 0.75, 1, 1.25, 1.5"
    assert repr(np.concatenate([x, x]) > 1).endswith("[4, 3]: False, True, True, True, True, True, ...")
    assert repr(x[:0]).endswith("[0, 3]: empty")


def test_repr_survives_a_value_that_cannot_be_computed():
    _, x = start()
    assert repr(gb.op.Reshape(x, [9], outputs="bad")) == "bad: float32[9]"
