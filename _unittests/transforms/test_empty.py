"""grad, jacobian, vmap and generalize with each size at 0, fixed and symbolic. The `large` tests take more calls."""

import numpy as np
import onnxruntime
import pytest
from like_numpy import assert_sizes_hold
from oracle import assert_close, reference, run, runtime
from random_calls import CALLS
from transform_empty import checks, declared
from transform_oracle import build, normal
from transform_programs import PROGRAMS, W, X
from transform_survey import random_cases

import graph_builder as gb
from graph_builder import op
from graph_builder.ops import Trait, having

pytestmark = pytest.mark.old_runtime

# Given an empty tensor, these kill the process, run where the specification forbids it, or give uninitialized memory.
_UNRELIABLE = ["Concat", "Conv", "ConvTranspose", "GRU", "LSTM", "RNN", "RoiAlign"]
if onnxruntime.__version__.startswith("1.23."):
    _UNRELIABLE += [*having(Trait.REDUCES), "DFT", "GatherND", "LpNormalization", "MatMul", "OneHot", "Resize", "TopK"]


def forward(model, feeds):
    """onnxruntime 1.23 gives some empty results a shape that the specification does not."""
    results, g = reference(model).run(None, feeds), gb.GraphBuilder(declared(model, feeds, symbolic=False))
    for value, result in zip(model.graph.output, results, strict=True):
        if (shape := g.var(value.name).shape) is not None:
            assert_sizes_hold(shape, result.shape, {})
    return results


def only_if_not_empty(model, feeds):
    assert all(x.size for x in feeds.values())
    return forward(model, feeds)


def count_checks(model, feeds, symbolic, forward=forward):
    count = 0
    for count, check in enumerate(checks(model, feeds, forward, symbolic), 1):  # noqa: B007
        try:
            assert_close(runtime(check.model).run(None, check.feeds), check.expected)
        except Exception as error:
            raise AssertionError(check.name) from error
    return count


@pytest.mark.parametrize("calls", [1, pytest.param(8, marks=pytest.mark.large)])
def test_random_calls_of_each_operator(calls):
    count = 0
    for index, (name, model, feeds) in enumerate(random_cases(CALLS, calls)):
        oracle = only_if_not_empty if model.graph.node[0].op_type in _UNRELIABLE else forward
        try:
            count += count_checks(model, feeds, symbolic=index % 4 > 0, forward=oracle)
        except Exception as error:
            raise AssertionError(name) from error
    assert count > 300


@pytest.mark.parametrize(("opset", "symbolic"), [(21, True), (13, True), (21, False)])
@pytest.mark.parametrize("function", PROGRAMS)
def test_branches_and_loops(function, opset, symbolic):
    def valid(model, feeds):
        build(function, feeds, symbolic=False)
        return forward(model, feeds)

    feeds = {"x": X.astype(np.float32), "w": W.astype(np.float32)}
    assert count_checks(build(function, feeds, opset), feeds, symbolic, valid) >= 3


@pytest.mark.parametrize(
    "source",
    [
        "x @ y.T, y @ x.mT, x @ y[0], y[0] @ x.mT, x @ x.mT",
        "x.mean(-1), x.max(-1, initial=0), x.var(-2), x.prod(0), np.cumsum(x, 1), np.cumprod(x, 0)",
        "x[:, ::-1][:, np.arange(6) % 1], np.where(x > 0, x, y.sum(0)), np.concatenate([x, x], 1), np.diff(x)",
        "np.pad(x, 1)[::-2], np.roll(x, 1, 0), np.tile(x, 2), np.repeat(x, 2, 1), x.reshape(-1), np.triu(x)",
        "np.linalg.solve(y @ y.T + 1, y), np.linalg.det(y @ y.T), np.linalg.cholesky(y @ y.T)",
        "np.tensordot(x, y, (2, 1)), np.einsum('abc,dc->dab', x, y)",
        "np.sort(x, 1), np.take_along_axis(x, np.argsort(x, -1), -1)",
        "np.polyval(y.sum(1), x)",
        "np.apply_along_axis(np.tanh, 1, x)",
    ],
)
def test_numpy_functions(source):
    feeds = {"x": normal(2, 3, 5, dtype=np.float32), "y": normal(4, 5, dtype=np.float32)}
    function = eval(f"lambda x, y: sum(np.sin(each).sum() for each in [{source}])")
    assert count_checks(build(function, feeds), feeds, symbolic=True) >= 8


@pytest.mark.parametrize("function", [lambda x: op.TopK(x, [2])[0], lambda x: op.Pad(x, [1, 2], mode="wrap")])
def test_kernels_that_need_a_row(function):
    feeds = {"x": normal(3, dtype=np.float32)}
    assert count_checks(build(function, feeds), feeds, symbolic=True, forward=only_if_not_empty) == 1


def test_a_body_that_divides_a_symbolic_width_into_heads():
    feeds = {"x": normal(2, 3, 8, dtype=np.float32), "angles": normal(2, 3, 2, dtype=np.float32)}
    g = gb.GraphBuilder(23)
    x, angles = g.input("x", np.float32, ("b", 3, "width")), g.input("angles", np.float32, ("b", 3, 2))
    g.output(gb.grad(op.RotaryEmbedding(x, np.cos(angles), np.sin(angles), num_heads=2), x, 1.0))
    assert run(g, **{name: array[:0] for name, array in feeds.items()})[0].shape == (0, 3, 8)


@pytest.mark.parametrize("sizes", [(0, 3, 4), (2, 0, 4), (2, 3, 0), (2, 3, 4)])
def test_an_einsum_that_transposes(sizes):
    g, x = gb.GraphBuilder(), normal(*sizes)
    rows = g.input("x", np.float64, ("a", "b", "c"))
    grams = g.output(gb.vmap(lambda row: op.Einsum(row, row, equation="ij,kj->ki"))(rows))
    g.output(gb.grad(grams.sum(), rows))
    assert_close(run(g, x=x), [x @ x.swapaxes(1, 2), np.broadcast_to(2 * x.sum(1, keepdims=True), sizes)])


@pytest.mark.parametrize("shapes", ["bmk bkn", "mk bkn", "bmk kn", "bmk k", "k bkn", "1mk 2kn"])
def test_products_that_broadcast(shapes):
    g, shapes = gb.GraphBuilder(), [[int(n) if n.isdigit() else n for n in shape] for shape in shapes.split()]
    a, b = g.input("a", np.float32, shapes[0]), g.input("b", np.float32, shapes[1])
    for gradient in gb.grad(op.MatMul(a, b), [a, b], 1.0):
        g.output(gradient)
    session = runtime(g.to_onnx())
    for empty in " bmkn":  # the first run leaves numbers in the memory that the others get
        sizes = {"b": 3, "m": 6, "k": 5, "n": 7, empty: 0}
        x, y = (np.ones([sizes.get(n, n) for n in shape], np.float32) for shape in shapes)
        expected = [np.full_like(each, (x @ y).sum() / max(each.size, 1)) for each in (x, y)]
        assert_close(session.run(None, {"a": x, "b": y}), expected)


@pytest.mark.parametrize("shape", [(2, 0, 3), (0, 2, 3), (2, 3, 0)])
def test_vmap_of_a_scan(shape):
    g = gb.GraphBuilder()
    running = gb.vmap(lambda x: gb.scan(lambda c, row: (c + row, c + row), x.sum(0) + 1, x))
    for result in running(g.input("x", np.float64, ("a", "b", "c"))):
        g.output(result)
    assert_close(run(g, x=np.zeros(shape)), [np.ones(shape[::2]), np.ones(shape)])


@pytest.mark.filterwarnings("ignore:.*loop over the rows")
def test_a_loop_over_no_rows_keeps_the_symbolic_sizes():
    g = gb.GraphBuilder()
    g.output(gb.vmap(lambda x: x * x[x > 0].sum())(g.input("x", np.float32, ("rows", "n"))))
    g.output(gb.vmap(lambda x: x * op.Unique(x).sum())(g.var("x")))
    assert [y.shape for y in run(g, x=np.zeros((0, 3), np.float32))] == [(0, 3), (0, 3)]


def test_the_filters_of_a_grouped_convolution_get_no_gradient_from_no_images():
    g = gb.GraphBuilder()
    x, w = g.input("x", np.float32, ("n", 2, 4, 4)), g.input("w", np.float32, (2, 1, 3, 3))
    g.output(gb.grad(op.Conv(x, w, group=2).sum(), w))
    weights = np.ones((2, 1, 3, 3), np.float32)
    assert_close(run(g, x=np.ones((0, 2, 4, 4), np.float32), w=weights), [weights * 0])


def test_generalize_leaves_no_minus_one_beside_an_empty_batch():
    g = gb.GraphBuilder()
    g.output(op.Reshape(g.input("x", np.float32, (1, 2, 3)), [0, -1]), "y")
    g.generalize("batch")
    assert run(g, x=np.zeros((0, 2, 3), np.float32))[0].shape == (0, 6)


@pytest.mark.parametrize("rows", [0, 1, 3])
@pytest.mark.parametrize("length", [1, 40])
def test_a_loop_over_rows_stacks_strings(rows, length):
    g, word = gb.GraphBuilder(21), "a" * length
    with pytest.warns(UserWarning, match="in a loop"):
        parts, counts = gb.vmap(lambda row: op.StringSplit(row, delimiter="."))(g.input("x", object, ("n", 2)))
    g.output(parts, "parts")
    g.output(counts, "counts")
    parts, counts = run(g, x=np.array([[f"{word}.{row}", "b"] for row in range(rows)], object).reshape(rows, 2))
    assert parts.tolist() == [[[word, str(row)], ["b", ""]] for row in range(rows)]
    assert counts.tolist() == [[2, 1]] * rows
