"""Composite operators are one node in the builder, and standard ones on every way out of it."""

import copy
import pickle
from collections import Counter

import numpy as np
import onnx
import pytest
from oracle import run

import graph_builder as gb

X = np.float32([[1, 1], [0, 1], [1, 0], [-2, 0.5]])
SLOPES = X[:, ::-1] * np.float32([1, -1]) / (X * X).sum(1, keepdims=True)


def angle(x):
    return np.arctan2(x[:, 0], x[:, 1])


@gb.operator("test.composites")
def Angle(x):  # noqa: N802
    return angle(x)


def in_branch(x):
    return gb.cond(x.sum() > 0, lambda: angle(x), lambda: x[:, 0])


def in_loop(x):
    return gb.scan(lambda _, row: (None, np.arctan2(row[0], row[1])), None, x)[1]


PLACES = {"main": angle, "branch": in_branch, "loop": in_loop, "function": gb.function(angle)}


def built(function=angle, opset=21):
    g = gb.GraphBuilder(opset)
    g.output(function(g.input("x", np.float32, ("n", 2), example=X)), "y")
    return g


def composites(g):
    return [node.op_type for node in g.graph if node.domain]


def after(change):
    def way_out(g):
        change(g)
        assert {node.domain for node in g.graph} <= {"", "local"}
        return g.to_onnx()

    return way_out


def embedded(source, opset):
    host = gb.GraphBuilder(opset)
    host.output(host.embed(source, host.input("x", np.float32, ("n", 2))), "y")
    return host.to_onnx()


def from_code(g):
    exec(gb.to_code(g), names := {})
    return names["build"]().to_onnx()


WAYS_OUT = {
    "to_onnx": lambda g: g.to_onnx(),
    "not optimized": lambda g: g.to_onnx(optimize=False),
    "gb.optimize": gb.optimize,
    "converted": lambda g: gb.optimize(g, opset=17),
    "g.optimize": after(lambda g: g.optimize()),
    "g.expand": after(lambda g: g.expand()),
    "g.strip": after(lambda g: g.strip()),
    "g.constant_folding": after(lambda g: g.constant_folding()),
    "g.nodes": after(lambda g: list(g.nodes)),
    "pickle": lambda g: pickle.loads(pickle.dumps(g)).to_onnx(),
    "deepcopy": lambda g: copy.deepcopy(g).to_onnx(),
    "extract": lambda g: g.extract("x", "y").to_onnx(),
    "embed": lambda g: embedded(g, 15),
    "to_code": from_code,
}


def assert_standard(model):
    onnx.checker.check_model(model, full_check=True)
    assert {each.domain for each in model.opset_import} <= {"", "local"}


def loaded_slopes(source):
    g = gb.load(source)
    return run(g.extract("x", g.output(gb.grad(g.var("y").sum(), g.var("x")))), x=X)[0]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("way", WAYS_OUT)
def test_a_way_out_writes_standard_operators(way, place):
    model = WAYS_OUT[way](built(PLACES[place]))
    assert_standard(model)
    np.testing.assert_allclose(run(model, x=X)[0], angle(X), 1e-6)
    try:
        np.testing.assert_allclose(loaded_slopes(model), SLOPES, 1e-6)
    except gb.UnsupportedError as error:
        assert way in ("gb.optimize", "converted") and "a part of Atan2" in str(error)


@pytest.mark.parametrize("place", PLACES)
def test_running_and_measuring_leave_the_builder_as_it_is(place):
    g = built(PLACES[place])
    before = g.to_text()
    np.testing.assert_allclose(g.run({"x": X})["y"], angle(X), 1e-6)
    np.testing.assert_allclose(g.var("y").example, angle(X), 1e-6)
    assert gb.verify(g, g.to_onnx(), {"x": X}) == {"y": 0}
    assert gb.compare(g, g, {"x": X}).first_difference is None
    assert "Atan2" not in gb.profile(g, {"x": X}).by_op_type()
    assert g.to_text() == before and list(g.opsets) in ([""], ["", "local"])


@pytest.mark.parametrize("name", ["model.onnx", "model.onnxtxt", "model.json"])
def test_a_saved_body_is_recognized(name, tmp_path):
    built().save(tmp_path / name)
    np.testing.assert_allclose(loaded_slopes(tmp_path / name), SLOPES, 1e-6)


def test_an_edited_body_is_refused():
    g = gb.load(built().to_onnx())
    next(node for node in g.nodes if node.op_type == "Atan").op_type = "Tanh"
    with pytest.raises(gb.UnsupportedError, match="a part of Atan2"):
        loaded_slopes(g)


def test_a_gradient_for_a_value_inside_a_body_is_refused():
    g = gb.load(built().to_onnx())
    inner = g.var(next(node.output[0] for node in g.nodes if node.op_type == "Atan"))
    with pytest.raises(gb.UnsupportedError, match="a part of Atan2"):
        gb.grad(g.var("y").sum(), inner)


@pytest.mark.parametrize("is_edited", [False, True])
def test_batching_a_loaded_body_keeps_its_gradient_right_or_refused(is_edited):
    guest = gb.load(built().to_onnx())
    next(node for node in guest.nodes if node.op_type == "Atan").op_type = "Tanh" if is_edited else "Atan"
    g = built(lambda x: x)
    x = g.var("x")
    y = gb.vmap(lambda row: g.embed(guest, row[None]))(x).sum()
    if is_edited:
        with pytest.raises(gb.UnsupportedError, match="a part of Atan2"):
            gb.grad(y, x)
    else:
        g.output(gb.grad(y, x))
        np.testing.assert_allclose(run(g, x=X)[1], SLOPES, 1e-6)


def test_it_stays_one_node_under_the_transforms():
    g = gb.GraphBuilder()
    a = g.input("a", np.float64, ("rows", 3, 3))
    y = gb.vmap(lambda m: np.linalg.eigvalsh(m)[0] + np.linalg.solve(m, m[0]).sum())(a)
    assert Counter(composites(g)) == {"Eigh": 1, "Solve": 1}
    gb.grad(gb.grad(y.sum(), a).sum(), a)
    assert composites(g).count("Eigh") == 1 and not any(node.subgraphs for node in g.graph)


def test_vars_go_on_working_after_the_nodes_were_read():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n", 2))
    y = angle(x)
    assert "Atan" in [node.op_type for node in g.nodes]
    g.output(gb.grad(y.sum(), x))
    np.testing.assert_allclose(run(g, x=X)[0], SLOPES, 1e-6)


def test_as_a_function_and_as_a_constant():
    function = built().to_onnx(as_function=True)
    assert {each.domain for each in (*function.node, *function.opset_import)} == {""}
    g = gb.GraphBuilder()
    np.testing.assert_allclose(g.get_constant(angle(g.constant(X)).name), angle(X), 1e-6)


def test_in_the_body_of_an_operator():
    g = built(Angle)
    np.testing.assert_allclose(g.run({"x": X})["y"], angle(X), 1e-6)
    g.expand()
    assert_standard(g.to_onnx())
    np.testing.assert_allclose(loaded_slopes(g), SLOPES, 1e-6)


def test_quantizing():
    weights = np.random.default_rng(0).normal(size=(2, 256)).astype(np.float32)
    g = built(lambda x: np.linalg.norm(x @ weights, axis=1))
    models = [gb.quantize(g, "float16")]
    g.quantize("float16")
    for model in (*models, g.to_onnx()):
        assert_standard(model)
        np.testing.assert_allclose(run(model, x=X)[0], np.linalg.norm(X @ weights, axis=1), 1e-2)


def test_in_a_pattern_and_in_a_replacement():
    rule = gb.Rule(lambda a, b: np.arctan2(a, b), lambda a, b: np.hypot(a, b))
    assert "applies" in rule.explain(built(), "y")
    model = gb.optimize(built(), rules=[rule])
    assert_standard(model)
    np.testing.assert_allclose(run(model, x=X)[0], np.hypot(*X.T), 1e-6)


def test_an_error_of_the_body_is_raised_by_the_call():
    g = gb.GraphBuilder(8)
    x = g.input("x", np.float32, ("n",))
    with pytest.raises(gb.GraphBuilderError, match="needs opset") as caught:
        np.arctan2(x, x)
    assert [entry.name for entry in caught.traceback if str(entry.path) == __file__] and not len(g.graph)


@pytest.mark.parametrize("opset", [14, 21])
def test_sizes_that_depend_on_the_data(opset):
    def function(x):
        kept = x[x[:, 0] >= 0]
        return np.sort(np.linalg.svd(kept @ kept.T)[1]) + np.interp(kept[:, 1], [0, 1], [1, 3])

    g = built(function, opset)
    np.testing.assert_allclose(run(g, x=X)[0], function(X), 1e-5)
    np.testing.assert_allclose(g.var("y").example, function(X), 1e-5)


def test_generalizing_keeps_the_operator():
    g = gb.GraphBuilder()
    g.output(angle(g.input("x", np.float32, (1, 2))), "y")
    g.generalize("n")
    assert composites(g) == ["Atan2"]
    np.testing.assert_allclose(loaded_slopes(g), SLOPES, 1e-6)


def test_the_standards_gradient_node_through_a_saved_body():
    g = gb.load(built(lambda x: angle(x).sum()).to_onnx())
    g.make_node("Gradient", ["x"], ["slopes"], domain="ai.onnx.preview.training", xs=["x"], y="y")
    g.make_tensor_output("slopes", np.float32, ("n", 2))
    g.expand("ai.onnx.preview.training")
    assert not composites(g)
    np.testing.assert_allclose(run(g, x=X)[1], SLOPES, 1e-6)


@pytest.mark.parametrize("shape", [(2, 3), (3, 2)])
def test_singular_vectors_of_a_matrix_of_any_size(shape):
    def loss(a):
        u, s, vh = np.linalg.svd(a)
        return np.sin(u[:, :2] * s[:2] ** 2 @ vh[:2]).sum() + (u**4).sum() + (vh**4).sum()

    g = gb.GraphBuilder()
    a = g.input("a", np.float64, ("m", "n"))
    g.output(gb.grad(loss(a), a))
    point, step = np.random.default_rng(0).normal(size=(2, *shape))
    expected = (loss(point + step * 1e-6) - loss(point - step * 1e-6)) / 2e-6
    assert (run(g, a=point)[0] * step).sum() == pytest.approx(expected, rel=1e-6)


def test_a_body_is_named_in_the_scope_of_its_call():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n", 2))
    with g.scope("polar"):
        g.output(angle(x))
    assert all(node.name.startswith("polar/") for node in g.to_onnx().graph.node)
