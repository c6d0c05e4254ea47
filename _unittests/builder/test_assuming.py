import numpy as np
import pytest
from oracle import op_types, parse, snapshot

import graph_builder as gb


def start(*shape):
    g = gb.GraphBuilder()
    return g, g.input("x", np.float32, shape or ("n",))


def ones(*shape):
    return np.ones(shape, np.float32)


def test_inference_uses_a_promise_before_and_after_it_is_made():
    g, x = start()
    before = x[:8]
    g.assume(x.shape[0] >= 8)
    assert (before.shape, x[:5].shape, x[3:].shape) == ((8,), (5,), ("n - 3",))
    assert start()[1][:8].shape == ("min(n, 8)",)


def test_equal_and_divisible_sizes():
    g, x = start()
    y = g.input("y", np.float32, ("m",))
    g.assume((x.shape[0] == y.shape[0]) & (x.shape[0] % 4 == 0))
    assert (x + y).shape == x.reshape(-1, 4).reshape(-1).shape == ("n",)
    g.output(g.constant(gb.Dim("m")), "size")
    assert g.run({"x": ones(8), "y": ones(8)})["size"] == 8
    with pytest.raises(gb.RunError, match=r"assumes .*n == m.*, and m is 4, n is 8"):
        g.run({"x": ones(8), "y": ones(4)})


def test_the_optimizer_uses_a_promise_and_the_file_does_not_hold_it():
    g, x = start()
    n = x.shape[0]
    g.output(gb.cond(n > 2, lambda: gb.op.Exp(x[:512]), lambda: -x), "y")
    g.assume((n >= 8) & (n <= 512))
    model = gb.optimize(g, verify=True)
    assert op_types(model) == ["Exp"]
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "n" and not model.metadata_props
    assert gb.load(model).run({"x": ones(2)})["y"].shape == (2,)


@pytest.mark.parametrize("promise", [lambda n: n >= 8, lambda n: n % 4 == 0, lambda n: n == 8, lambda n: n != 5])
def test_run_checks_a_promise(promise):
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n",), example=ones(5))
    g.assume(promise(gb.Dim("n")))
    y = g.output(-x, "y")
    assert g.run({"x": ones(8)})["y"].shape == (8,)
    for attempt in (lambda: g.run({"x": ones(5)}), lambda: y.example):
        with pytest.raises(gb.RunError, match="assumes"):
            attempt()


def test_a_promise_about_a_size_that_depends_on_data():
    g, x = start()
    kept = x[x > 0]
    g.assume(kept.shape[0] >= 2)
    g.rename(kept, "kept")
    assert g.output(kept[:2], "y").shape == (2,)
    assert g.run({"x": np.float32([1, -1, 2, 3])})["y"].tolist() == [1, 2]
    with pytest.raises(gb.RunError, match="assumes"):
        g.run({"x": np.float32([1, -1])})


def test_a_promise_that_cannot_hold_changes_nothing():
    g, x = start()
    g.output(x @ ones(4, 2), "y")
    g.assume(x.shape[0] >= 2)
    before = snapshot(g)
    for promise, error in ((x.shape[0] < 2, gb.ShapeError), (x.shape[0] == 3, gb.ShapeError), (x, TypeError)):
        with pytest.raises(error):
            g.assume(promise)
    with pytest.raises(gb.ShapeError, match="promise"):
        g.specialize(n=1)
    assert snapshot(g) == before


def test_specialize_takes_a_symbol_that_a_promise_replaced():
    g = gb.load(parse("(float[n] x, float[m] y) => (float[n] z) { z = Add(x, y) }"))
    g.assume(gb.Dim("n") == gb.Dim("m"))
    g.specialize(m=3)
    assert g.var("z").shape == (3,)
