import copy
import pickle

import numpy as np
import onnx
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


def test_the_optimizer_uses_a_promise():
    g, x = start()
    n = x.shape[0]
    g.output(gb.cond(n > 2, lambda: gb.op.Exp(x[:512]), lambda: -x), "y")
    g.assume((n >= 8) & (n <= 512))
    model = gb.optimize(g, verify=True)
    assert op_types(model) == ["Exp"]
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "n"
    assert [entry.value for entry in model.metadata_props] == ["n >= 8; n <= 512"]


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


def through_file(suffix):
    def reloaded(g, folder):
        g.save(folder / f"m{suffix}")
        return gb.load(folder / f"m{suffix}")

    return reloaded


def embedded(g, _):
    host = gb.GraphBuilder()
    x, w = host.input("x", np.float32, ("rows",)), host.input("w", np.float32, (None, 64))
    host.output(host.embed(g.to_onnx(), x, w)[0], "y")
    return host


def as_code(g, _):
    exec(gb.to_code(g), names := {})
    return names["build"]()


def as_code_by_name(g, folder):
    g.nodes.append(onnx.helper.make_node("Opaque", ["x"], [], domain="unknown"))
    g.opsets["unknown"] = 1
    assert "gb.op(g)" not in gb.to_code(g)
    return as_code(g, folder)


ROUTES = {
    **{suffix: through_file(suffix) for suffix in (".onnx", ".onnxtxt", ".json", ".textproto")},
    "pickle": lambda g, _: pickle.loads(pickle.dumps(g)),
    "copy": lambda g, _: copy.copy(g),
    "deepcopy": lambda g, _: copy.deepcopy(g),
    "extract": lambda g, _: gb.load(g.extract(["x", "w"], "y").to_onnx()),
    "optimize": lambda g, _: gb.load(gb.optimize(g)),
    "quantize": lambda g, _: gb.load(gb.quantize(g, "int8")),
    "embed": embedded,
    "code": as_code,
    "code by name": as_code_by_name,
}
PROMISES = [
    lambda n, m, positive: n >= 4,
    lambda n, m, positive: (n % 2 == 0) & (m < n),
    lambda n, m, positive: n == 2 * m,
    lambda n, m, positive: n == 6,
    lambda n, m, positive: (n < 3) | (np.minimum(n, m + 1) * n - (n - 1) // 2 > 12),
    lambda n, m, positive: positive >= 2,
]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("symbol", ["n", None, 'Dynamic "Dimension".0'])
def test_a_promise_survives(tmp_path, route, symbol):
    for promise in PROMISES:
        g, x = start(symbol)
        w, kept = g.input("w", np.float32, ("m", 64)), x[x > 0]
        g.assume(promise(x.shape[0], w.shape[0], kept.shape[0]))
        g.rename(kept, "kept")
        g.output(x.sum() + kept.sum(), "y")
        g.output(w @ np.eye(64, dtype=np.float32), "z")
        other = ROUTES[route](g, tmp_path)
        assert not other.metadata
        for n, m, positive in [(6, 3, 2), (3, 3, 1), (4, 2, 0), (2, 1, 2), (5, 1, 3)]:
            feeds = {"x": np.float32(np.arange(n) < positive), "w": ones(m, 64)}
            if promise(n, m, positive):
                assert other.run(feeds, "y")["y"] == 2 * positive
            else:
                with pytest.raises(gb.RunError, match="assumes"):
                    other.run(feeds, "y")


def test_a_cut_keeps_a_promise_in_its_own_sizes():
    g, x = start()
    g.assume(x.shape[0] >= 8)
    tail = x[3:]
    part = gb.load(g.extract(tail, g.output(tail[:5].sum() / tail[:5].shape[0], "y")).to_onnx())
    assert part.run({tail.name: ones(5)})["y"] == 1
    with pytest.raises(gb.RunError, match="assumes"):
        part.run({tail.name: ones(4)})


def test_a_model_is_not_embedded_where_its_promise_fails_and_binds_no_branch():
    guest, x = start()
    guest.assume(x.shape[0] >= 8)
    guest.output(-x, "y")
    g, x = start()
    before = snapshot(g)
    with pytest.raises(gb.ShapeError, match="assumes n >= 8, and n is 4"):
        g.embed(guest, ones(4))
    assert snapshot(g) == before
    g.output(gb.cond(x.shape[0] >= 8, lambda: g.embed(guest, x), lambda: x), "y")
    assert [g.run({"x": ones(n)})["y"][0] for n in (2, 8)] == [1, -1]


@pytest.mark.parametrize("inside", ["vmap", "cond", "function"])
def test_an_assumption_is_checked_where_the_host_cannot_make_it(inside):
    guest, x = start()
    guest.assume(x.shape[0] >= 8)
    guest.output(x[:8].sum() / x[:8].shape[0], "y")
    g, x = start()
    calls = {
        "vmap": lambda mean: gb.vmap(mean)(x[None])[0],
        "cond": lambda mean: gb.cond(x[0] > 0, lambda: mean(x), lambda: x[0]),
        "function": lambda mean: gb.function(mean)(x),
    }

    def mean(x):
        return g.embed(guest, x)

    g.output(calls[inside](mean), "y")
    assert g.run({"x": ones(9)})["y"] == 1
    with pytest.raises(gb.RunError, match="Gather"):
        g.run({"x": ones(4)})


@pytest.mark.parametrize("text", ["n >=", "exit()", "n >= 8; n < 2", "n // 0 > 1", "(" * 500, "1 > 2", "n = 1", "\0"])
def test_a_damaged_promise_warns_and_stays_in_the_metadata(text):
    model = parse("(float[n] x) => (float[n] y) { y = Neg(x) }")
    model.metadata_props.add(key="graph_builder.assumptions", value=text)
    with pytest.warns(UserWarning, match="cannot be read"):
        assert gb.load(model).to_onnx() == model


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_vars_are_copied_with_their_builder(copied):
    g, x = start()
    other, first, second = copied((g, x, np.exp(x)[1:]))
    other.output(first[1:] + second, "y")
    assert other.run({"x": np.zeros(3, np.float32)})["y"].tolist() == [1, 1] and not g.outputs


def test_a_var_of_a_branch_is_not_pickled():
    _, x = start()
    inner = []
    gb.cond(x.sum() > 0, lambda: inner.append(-x) or inner[0], lambda: x)
    with pytest.raises(gb.UnsupportedError, match="main graph"):
        pickle.dumps(inner[0])


def test_a_promise_about_an_unnamed_size_outlasts_edits_of_its_input():
    g, x = start(1, None)
    g.assume(x.shape[1] >= 8)
    g.output(-x, "y")
    g.rename(x, "signal")
    g.generalize()
    g = gb.load(g.to_onnx())
    assert g.run({"signal": ones(3, 8)})["y"].shape == (3, 8)
    with pytest.raises(gb.RunError, match="assumes"):
        g.run({"signal": ones(3, 7)})


def test_a_promise_that_contradicts_a_node_names_the_sizes():
    g, x = start("n", 4)
    gb.op.Concat(x, ones(2, 4), axis=1)
    with pytest.raises(gb.ShapeError, match="the sizes at axis 0 differ, n and 2"):
        g.assume(x.shape[0] >= 3)
