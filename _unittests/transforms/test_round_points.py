"""The gradient of every NumPy and SciPy function at 0, ±1, 0.5 and 2, at ties, at knots and at identity matrices."""

from functools import partial

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument
from oracle import run, sessions

import graph_builder as gb

pytest.importorskip("scipy")
from derivative_cases import assert_derivative, generate, loss, slopes
from scipy import special

CASES, UNLISTED = generate()
TOLERANCES = {"float32": 1e-4, "float64": 1e-7}
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.source[:50])


def forward(case, dtype="float64"):
    g = gb.GraphBuilder()
    xs = [g.input(name, dtype, x.shape) for name, x in zip(case.arguments, case.points[0], strict=True)]
    return g, xs, loss(case, xs).sum()


def with_gradients(g, y, xs):
    for gradient in gb.grad(y, xs):
        g.output(gradient)
    return g.to_onnx()


def feeds(case, point, dtype="float64"):
    return {name: x.astype(dtype) for name, x in zip(case.arguments, point, strict=True)}


def assert_gradients(case, model, expected, dtype="float64"):
    judged = 0
    for session in sessions(model):
        for point, differences in expected:
            results = session.run(None, feeds(case, point, dtype))[-len(point) :]
            judged += sum(map(partial(assert_derivative, tolerance=TOLERANCES[dtype]), results, differences))
    assert judged


def expected_of(case):
    """The differences at each point where the function is defined."""
    function = partial(loss, case)
    found = [(x, [slopes(function, x, i, case.is_elementwise) for i in range(len(x))]) for x in case.points]
    return [(point, differences) for point, differences in found if np.isfinite(differences).any()]


def has_composites(case):
    return "." not in case.name.removeprefix("linalg.") and any(node.domain for node in forward(case)[0].graph)


def test_every_function_has_a_case_or_is_listed():
    assert UNLISTED == []
    assert len(CASES) > 300


@every_case
def test_gradient(case):
    expected = expected_of(case)
    for dtype in TOLERANCES:
        g, xs, y = forward(case, dtype)
        assert_gradients(case, with_gradients(g, y, xs), expected, dtype)


# These call the operators of gammainc and betainc, whose loops take long to write out.
ALIKE = ("gammaincc", "chdtr", "chdtrc", "betaincc", "fdtr", "fdtrc")
COMPOSITE = [case for case in CASES if case.name not in ALIKE and has_composites(case)]
composite_case = pytest.mark.parametrize("case", COMPOSITE, ids=lambda case: case.source[:50])


def stripped(model):
    g = gb.load(model)
    g.strip()
    g.ir_version = 8
    return g.to_onnx()


@composite_case
def test_after_saving_a_gradient_is_right_or_refused(case):
    """Only the optimizer may leave a body that cannot be recognized."""
    expected, (g, _, y) = expected_of(case), forward(case)
    g.output(y, "loss")
    saved = g.to_onnx()
    for model, may_refuse in ((stripped(saved), False), (gb.optimize(saved), True)):
        host = gb.GraphBuilder()
        xs = [host.input(name, "float64", x.shape) for name, x in zip(case.arguments, case.points[0], strict=True)]
        try:
            model = with_gradients(host, host.embed(onnx.load_from_string(model.SerializeToString()), *xs), xs)
        except gb.UnsupportedError as error:
            assert may_refuse and "written out in standard operators" in str(error)
        else:
            assert_gradients(case, model, expected)


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case.name not in ALIKE and (case.is_elementwise or has_composites(case))],
    ids=lambda case: case.source[:50],
)
def test_second_derivatives(case):
    """Against differences of the gradient, where that is smooth."""
    g, xs, y = forward(case)
    gradients = gb.grad(y, xs)
    mixed = sum(each * (np.cos(np.arange(each.size)).reshape(each.shape) + 2 + at) for at, each in enumerate(gradients))
    g.output(mixed if case.is_elementwise else mixed.sum(), "mixed")
    first = sessions(g.to_onnx())[1]
    second = sessions(with_gradients(g, mixed.sum(), xs))
    for point, firsts in expected_of(case):
        with np.errstate(invalid="ignore"):
            is_smooth = np.all([abs(left - right) < 1e-3 * (1 + abs(left)) for left, right, *_ in firsts], 0)
        for index in range(len(xs)) if case.is_elementwise or is_smooth.all() else ():
            differences = slopes(lambda x: first.run(None, feeds(case, x))[0], point, index, case.is_elementwise, 1e-4)
            for session in second:
                try:
                    found = session.run(None, feeds(case, point))[1 + index]
                except (Fail, InvalidArgument) as error:
                    assert "at_repeated_eigenvalues" in str(error) and np.array_equal(point[0], np.eye(3))
                else:
                    assert_derivative(found, np.where(is_smooth, differences, np.nan), 1e-4)


@composite_case
@pytest.mark.filterwarnings("error")  # of a loop over the rows
def test_vmap(case):
    points = [point for point, _ in expected_of(case)]
    g = gb.GraphBuilder()
    xs = [g.input(name, "float64", ("rows", *x.shape)) for name, x in zip(case.arguments, points[0], strict=True)]
    g.output(gb.vmap(lambda *row: loss(case, row))(*xs))
    (found,) = run(g, **feeds(case, map(np.stack, zip(*points, strict=True))))
    with np.errstate(all="ignore"):
        expected = np.array([loss(case, point) for point in points])
    np.testing.assert_allclose(found[np.isfinite(expected)], expected[np.isfinite(expected)], 1e-9, 1e-12)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    ("source", "point", "expected"),
    [
        ("np.linalg.norm(x, axis=1)", [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
        ("np.linalg.norm(x, 3)", [0, 0], [0, 0]),
        ("np.linalg.norm(x, 1)", [0, -2], [0, -1]),
        ("np.std(x) + np.nanstd(x, ddof=1)", [1, 1], [0, 0]),
        ("np.arctan2(x[0], x[1]) + np.hypot(x[0], x[1])", [0, 0], [0, 0]),
        ("np.linalg.norm(x, 0.5)", [0, 1], [0, 1]),
        ("np.std(x + 1j)", [1, 1], [0, 0]),
        ("np.fmax(x[0], x[1]) + np.linalg.norm(x, np.inf)", [1, 1], [1, 1]),
        ("np.arcsin(x) - np.arccos(x)", [1, -1], [np.inf, np.inf]),
        ("np.cbrt(x)", [0], [np.inf]),
        ("special.entr(x)", [0], [np.inf]),
        ("abs(x)", [0], [0]),
        ("np.maximum(x[0], x[1]) + np.min(x)", [1, 1], [1, 1]),
        ("np.clip(x, 0, 1)", [0, 1], [1, 1]),
        ("np.logaddexp(x[0], x[1])", [-np.inf, -np.inf], [0.5, 0.5]),
        ("np.sort(x) * [1, 2, 3]", [1, 1, 0], [2, 3, 1]),
        ("np.interp(x, [0, 1, 2], [0, 1, 4])", [1], [3]),
    ],
)
def test_conventions_at_kinks(source, point, expected, dtype):
    g = gb.GraphBuilder()
    x = g.input("x", dtype, np.shape(point))
    g.output(gb.grad(eval(source, {"np": np, "special": special, "x": x}).sum(), x))
    np.testing.assert_allclose(run(g, x=np.array(point, dtype))[0], expected, 1e-6)
