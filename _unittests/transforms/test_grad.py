"""What gb.grad and gb.jacobian promise beyond each operator's rule."""

import numpy as np
import pytest
from oracle import EXPORT_NAMES, assert_close, op_types, parse, read_export, reference, run, runtime, sessions, snapshot
from transform_oracle import assert_gradient, assert_transforms, build, normal, with_input

import graph_builder as gb
from graph_builder import op


def slopes(function, *arrays, opset=21):
    feeds = {f"x{index}": np.asarray(x, np.float32) for index, x in enumerate(arrays)}
    return run(build(lambda *xs: gb.grad(function(*xs).sum(), xs), feeds, opset), **feeds)


def test_the_result_has_the_structure_of_x():
    g = gb.GraphBuilder()
    x, w, unused = g.input("x", np.float32, ("n",)), g.constant(np.float32(2), "w"), g.input("u", np.float64, ("n", 2))
    inner = x * w
    found = gb.grad((inner**2 * 2).sum(), {"w": w, "rest": [inner, (x, unused)]})
    assert list(found) == ["w", "rest"]
    for index, each in enumerate([found["w"], found["rest"][0], *found["rest"][1]]):
        g.output(each, f"d{index}")
    expected = [np.float32(40), np.float32([8, 16]), np.float32([16, 32]), np.zeros((2, 2))]
    assert_close(run(g, x=np.float32([1, 2]), u=np.ones((2, 2))), expected)


def test_stop_and_seed():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (2,))
    square = x * x
    g.output(gb.grad(square * x, x, seed=[1, 10], stop=[square]), "stopped")
    g.output(gb.grad(square, x, seed=x), "seeded")
    assert_close(run(g, x=np.float32([2, 3])), np.float32([[4, 90], [8, 18]]))


def test_only_what_is_asked_for_is_written():
    g = gb.GraphBuilder()
    x, w = g.input("x", np.float32, (5, 3)), g.input("w", np.float32, (3, 2))
    y = np.exp(np.sin(x) @ w).sum()
    count = len(g.graph)
    gb.grad(y, w)
    assert [node.op_type for node in g.graph][count:] == ["Expand", "Mul", "Transpose", "MatMul"]


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize(("n", "m"), [(1, 3), (3, 1), (3, 3), (1, 1), (0, 1)])
def test_symbols_that_may_be_one(n, m, opset):
    g = gb.GraphBuilder(opset)
    a, b = g.input("a", np.float64, ("n", 2)), g.input("b", np.float64, ("m", 1))
    for index, each in enumerate(gb.grad((a * b).sum(), [a, b])):
        g.output(each, f"d{index}")
    x, y = normal(n, 2), normal(m, 1)
    if n or opset >= 14:
        wide_x, wide_y = np.broadcast_arrays(x, y)
        for_a, for_b = wide_y.sum(0, keepdims=True) if n == 1 else wide_y, wide_x.sum(1, keepdims=True)
        assert_close(run(g, a=x, b=y), [for_a, for_b.sum(0, keepdims=True) if m == 1 else for_b])


@pytest.mark.parametrize("opset", [10, 11, 14, 21])
def test_repeated_indices(opset):
    picks = np.array([[2, 0, 2], [-1, 2, 0]])
    (found,) = slopes(lambda x: op.Gather(x, picks) * np.float32([1, 10]), np.ones((4, 2)), opset=opset)
    np.testing.assert_array_equal(found, [[2, 20], [0, 0], [3, 30], [1, 10]])


KINKS = {
    "relu": (op.Relu, [0], [0]),
    "leaky": (lambda x: op.LeakyRelu(x, alpha=0.5), [0], [0.5]),
    "abs": (abs, [0], [0]),
    "clip": (lambda x: op.Clip(x, 0, 1), [0, 1, 2], [1, 1, 0]),
    "maximum": (lambda x: np.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
    "max": (np.max, [3, 1, 3], [0.5, 0, 0.5]),
    "pool": (lambda x: op.MaxPool(x[None, None], kernel_shape=[2], strides=[2]), [1, 1, 0, 2], [1, 0, 0, 1]),
    "tiles": (
        lambda x: op.MaxPool(x.reshape(1, 1, 2, 2), kernel_shape=[2, 2], strides=[2, 2]),
        [0, 3, 3, 1],
        [0, 1, 0, 0],
    ),
    "norm": (op.ReduceL2, [0, 0], [0, 0]),
    "one zero": (np.prod, [2, 0, 3], [0, 6, 0]),
    "two zeros": (np.prod, [0, 0, 3], [0, 0, 0]),
    "cumprod": (lambda x: op.CumProd(x, 0), [2, 0, 3, 0], [1, 8, 0, 0]),
    "power of 0": (lambda x: op.Pow(x, x * 0), [0, 2], [0, 0]),
    "exponent": (lambda x: op.Pow(0.0, x), [2], [0]),
    "root of relu": (lambda x: np.sqrt(op.Relu(x)), [-1, 4], [0, 0.25]),
    "softplus": (op.Softplus, [-200, 200], [0, 1]),
    "logaddexp": (lambda x: np.logaddexp(x, 0), [-200, 0, 200], [0, 0.5, 1]),
    "log1p": (np.log1p, [0, 1e-20, 1], [1, 1, 0.5]),
    "expm1": (np.expm1, [0, -200], [1, 0]),
    "logsumexp": (op.ReduceLogSumExp, [1e6, 1e6, -1e6], [0.5, 0.5, 0]),
    "log softmax": (lambda x: op.LogSoftmax(x)[0], [-500, 500], [1, -1]),
    "sigmoid": (op.Sigmoid, [-200, 200], [0, 0]),
    "unchosen root": (lambda x: np.where(x > 0, np.sqrt(x), x), [-1, 0, 4], [1, 1, 0.25]),
    "unchosen quotient": (lambda x: np.where(x == 0, 1, np.sin(x) / x), [0], [0]),
}


@pytest.mark.parametrize("name", KINKS)
def test_kinks_are_pytorchs_and_stable_forms_stay_stable(name):
    function, x, expected = KINKS[name]
    np.testing.assert_allclose(slopes(function, x, opset=26)[0], expected, atol=1e-6)


def test_dropout_uses_the_mask_that_was_drawn():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (200,))
    y = g.output(op.Dropout(x, 0.5, True), "y")
    g.output(gb.grad(y.sum(), x), "slopes")
    for session in sessions(g.to_onnx()):
        y, found = session.run(None, {"x": np.ones(200, np.float32)})
        assert 0 < y.sum() < 400
        np.testing.assert_array_equal(found, y)


def test_a_jacobian_and_a_hessian():
    g = gb.GraphBuilder()
    x, w = g.input("x", np.float64, ("n",)), g.input("w", np.float64, (2, "n"))
    for index, each in enumerate([*gb.jacobian(np.sin(w @ x), [x, w]), gb.jacobian(gb.grad(np.prod(x), x), x)]):
        g.output(each, f"j{index}")
    point, weights = np.array([2.0, 0, 5]), normal(2, 3)
    outer = np.diag(np.cos(weights @ point))
    hessian = np.array([[0.0, 5, 0], [5, 0, 2], [0, 2, 0]])
    assert_close(run(g, x=point, w=weights), [outer @ weights, outer[..., None] * point, hessian])


def test_the_fourth_derivative():
    g = gb.GraphBuilder()
    x = g.input("x", np.float64, ())
    y = np.exp(2 * x) / x
    for _ in range(4):
        y = gb.grad(y, x)
    g.output(y, "y")
    np.testing.assert_allclose(run(g, x=np.array(1.0))[0], 8 * np.exp(2))


def test_float16_sums_in_float32():
    g = gb.GraphBuilder()
    table = g.input("table", np.float16, (2, 1))
    g.output(gb.grad(table[np.zeros(4000, np.int64)].astype(np.float32).sum(), table), "slopes")
    np.testing.assert_array_equal(run(g, table=np.ones((2, 1), np.float16))[0], [[4000], [0]])


@gb.operator("test.transforms")
def SoftCap(x, *, limit=3.0):  # noqa: N802
    return np.tanh(x / limit) * limit


@gb.operator("test.transforms")
def Snap(x, step):  # noqa: N802
    return np.round(x / step) * step, x.sum(-1)


@Snap.gradient
def straight_through(dy, x, step):
    return dy[0] + dy[1][..., None], None


@gb.operator("test.transforms")
def RoundThrough(x):  # noqa: N802
    return np.round(x)


@RoundThrough.gradient
def unchanged(dy, x):
    return dy


@gb.operator("test.transforms")
def Opaque(x):  # noqa: N802
    return np.float32, x.shape


def test_users_operators_in_a_loaded_model():
    x = normal(2, 3, dtype=np.float32)
    g = gb.GraphBuilder(build(lambda x: SoftCap(x, limit=2.0).sum() + Snap(x, x * x)[0].sum(), {"x": x}))
    g.output(gb.grad(g.var("y0"), g.var("x")), "slopes")
    assert_close(g.run({"x": x})["slopes"], 2 - np.tanh(x / 2) ** 2)


def test_a_users_gradient_survives_vmap():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n", 3))
    with pytest.warns(UserWarning, match="'Snap' could not be batched"):
        y = gb.vmap(lambda row: RoundThrough(row) + 2 * Snap(row, 0.5)[0] + SoftCap(row * 0))(x)
    g.output(gb.grad(y.sum(), x), "slopes")
    assert "SoftCap" not in op_types(g)
    np.testing.assert_array_equal(g.run({"x": np.ones((2, 3), np.float32)})["slopes"], np.full((2, 3), 3))


def test_a_refusal_names_the_node_and_changes_nothing():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (3,))
    hidden = Opaque(np.sin(x))
    y = g.output(op.Dropout(hidden * x, 0.5, True).sum(), "y")
    before = snapshot(g)
    with pytest.raises(gb.UnsupportedError, match=rf"{hidden.name}.*Opaque.*has no gradient"):
        gb.grad(y, x)
    assert snapshot(g) == before
    assert gb.grad(y, x, stop=hidden).shape == (3,)


def test_bad_arguments():
    g = gb.GraphBuilder()
    x, ids = g.input("x", np.float32, ("n", 2)), g.input("ids", np.int64, (2,))
    other = gb.GraphBuilder().input("other", np.float32, ())
    for error, message, arguments in [
        (gb.ShapeError, "must be a scalar", (x, x)),
        (gb.ShapeError, "seed must have the shape", (x, x, np.ones((4, 3)))),
        (gb.DTypeError, "only floats", (x.sum(), ids)),
        (gb.DTypeError, "only floats", (ids.sum(), x)),
        (gb.SignatureError, "Call the function", (np.sum, x)),
        (gb.SignatureError, r"g.var\(name\)", (x.sum(), "x")),
        (gb.GraphError, "another builder", (x.sum(), other)),
    ]:
        with pytest.raises(error, match=message):
            gb.grad(*arguments)


def test_values_whose_rank_is_not_known():
    model = parse(
        """(float[n, 3] x, float[3] b, int64[k] shape) => (float y) {
            r = Reshape(x, shape)
            s = Mul(r, b)
            t = Tanh(s)
            y = ReduceMean<keepdims = 0>(t)
        }"""
    )
    feeds = {"x": normal(4, 3, dtype=np.float32), "b": normal(3, dtype=np.float32), "shape": np.array([2, 2, 3])}
    assert_gradient(model, feeds, "x")
    assert_gradient(model, feeds, "b")


FUSED = [
    "SkipLayerNormalization(x, x, b, b)",
    "BiasGelu(x, b)",
    "FusedMatMul<transB = 1, alpha = 0.5>(x, x)",
    "MultiHeadAttention<num_heads = 2>(x, x, x)",
]


@pytest.mark.parametrize("call", FUSED)
def test_onnxruntimes_operators(call):
    model = parse(f"(float[n, s, 4] x, float[4] b) => (float[?, ?, ?] y) {{ y = com.microsoft.{call} }}")
    assert_transforms(model, {"x": normal(2, 3, 4, dtype=np.float32), "b": normal(4, dtype=np.float32)}, second=False)


@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize("name", EXPORT_NAMES)
def test_the_largest_weight_of_each_export(name, optimized):
    model, (feeds, *_) = read_export(name)
    model = gb.optimize(model, opset=23) if optimized else model
    weights = [each for each in model.graph.initializer if each.data_type == 1]
    name = max(weights, key=lambda each: np.prod(each.dims)).name
    precise, weight = with_input(model, feeds, name)
    session, g = reference(precise), gb.GraphBuilder(model)
    seed = normal(*session.run(None, feeds | {name: weight})[0].shape, dtype=np.float32)
    g.output(gb.grad(g.var(model.graph.output[0].name), g.var(name), seed), "slopes")
    (found,) = runtime(g.to_onnx(optimize=False)).run(["slopes"], feeds)
    # Along the gradient the signal is strongest, and so the step can be short enough to pass few kinks.
    direction = found / np.linalg.norm(found) + normal(*found.shape, dtype=np.float32) / found.size**0.5
    up, down = (session.run(None, feeds | {name: weight + step * direction})[0] for step in (3e-4, -3e-4))
    np.testing.assert_allclose(np.sum(found * direction), np.sum((up - down) * seed, dtype=float) / 6e-4, rtol=0.01)
