import gc
import weakref

import numpy as np
import pytest
from like_numpy import assert_like_numpy, sample
from oracle import run

import graph_builder as gb

STANDARD = """abs acos acosh add all any arange argmax argmin argsort asarray asin asinh astype atan atan2 atanh
bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor bool broadcast_arrays
broadcast_shapes broadcast_to can_cast ceil clip complex128 complex64 concat conj copysign cos cosh count_nonzero
cumulative_prod cumulative_sum diff divide e empty empty_like equal exp expand_dims expm1 eye finfo flip float32 float64
floor floor_divide from_dlpack full full_like greater greater_equal hypot iinfo imag inf int16 int32 int64 int8 isdtype
isfinite isin isinf isnan less less_equal linspace log log10 log1p log2 logaddexp logical_and logical_not logical_or
logical_xor matmul matrix_transpose max maximum mean meshgrid min minimum moveaxis multiply nan negative newaxis
nextafter nonzero not_equal ones ones_like permute_dims pi positive pow prod real reciprocal remainder repeat reshape
result_type roll round searchsorted sign signbit sin sinh sort sqrt square squeeze stack std subtract sum take
take_along_axis tan tanh tensordot tile tril triu trunc uint16 uint32 uint64 uint8 unique_all unique_counts
unique_inverse unique_values unstack var vecdot where zeros zeros_like __array_api_version__ __array_namespace_info__"""


def namespace():
    x = gb.GraphBuilder().input("x", np.float32, ("n", 4))
    return x, x.__array_namespace__()


def test_it_has_the_standards_names():
    _, xp = namespace()
    assert [name for name in STANDARD.split() if not hasattr(xp, name)] == []
    assert set(np.fft.__all__) <= set(dir(xp.fft))
    assert set(np.linalg.__all__) <= set(dir(xp.linalg))


@pytest.mark.parametrize(
    "source",
    [
        "xp.acos(xp.tanh(x)), xp.pow(x, 2), xp.atan2(x, x + 1), xp.concat([x, x], axis=None)",
        "xp.permute_dims(x, (1, 0)), xp.matrix_transpose(x), xp.vecdot(x, x, axis=0)",
        "xp.var(x, axis=0, correction=1), xp.cumulative_sum(x, axis=1, include_initial=True), xp.clip(x, min=0)",
        "xp.zeros(x.shape, dtype=x.dtype, device=x.device), xp.arange(x.shape[0]), xp.eye(x.shape[0], k=1)",
        "xp.full((x.shape[0], 2), 1.5), xp.linspace(0, 1, 5), xp.asarray([1, 2], dtype=xp.int8), xp.ones_like(x)",
        "xp.sort(x, axis=0, stable=True), *xp.unique_counts(x > 0), *xp.nonzero(x > 0), *xp.unstack(x, axis=1)",
        "xp.astype(x, xp.int32), xp.reshape(x, (-1,), copy=True), xp.expand_dims(x, axis=0), xp.from_dlpack(x)",
        "xp.linalg.solve(x.mT @ x, x[0, :]), xp.linalg.vector_norm(x, axis=0), xp.linalg.svdvals(x)",
        "xp.abs(xp.fft.rfft(x)), xp.real(xp.astype(x, xp.complex128) * 1j), xp.fft.fftfreq(x.shape[0])",
        "(y := xp.asarray(x)) / y.shape[0] ** 0.5, y * (1 / (y.shape[0] - 1))",
    ],
)
def test_like_numpys_namespace(source):
    def function(x):
        return eval(f"[{source}]", {"x": x, "xp": x.__array_namespace__()})

    assert_like_numpy(function, sample((6, 4), "float64"), shapes=[("n", 4)])


def test_sorting_in_descending_order_is_stable():
    def function(x):
        xp = x.__array_namespace__()
        return xp.sort(x, descending=True), xp.argsort(x, descending=True), xp.argsort(x, axis=0, descending=True)

    def reference(x):
        return -np.sort(-x), np.argsort(-x, stable=True), np.argsort(-x, 0, stable=True)

    assert_like_numpy(function, sample((6, 9), "int64") // 4, shapes=[("n", 9)], reference=reference)


def test_assignment_reaches_views_and_spares_copies():
    def function(x):
        xp = x.__array_namespace__()
        y = xp.asarray(x, copy=True)
        column, flat, picked = y[:, 1], xp.reshape(y, (-1,)), y[xp.asarray([0, 1])]
        reordered = xp.reshape(y.T, (-1,))
        column += 1
        y[y < 0] = 0
        flat[0] = 7
        y.T[2] *= 2
        picked[0] = 9
        reordered[1] = 5
        return x, y, column, flat, picked, reordered

    assert_like_numpy(function, sample((3, 4)), shapes=[("n", 4)])


def test_only_values_that_follow_from_constants_can_be_looked_at():
    x, xp = namespace()
    labels = xp.asarray([3, 1, 3])
    assert xp.unique_values(labels).shape == (2,)
    assert (float(xp.mean(labels * 3.0)), bool(xp.any(labels > 3))) == (7, False)
    for look in (bool, float, int, np.asarray):
        with pytest.raises(gb.UnsupportedError):
            look(xp.sum(x))
    with pytest.raises(gb.UnsupportedError):
        float(xp.asarray(x).shape[0])


def test_errors():
    x, xp = namespace()
    with pytest.raises(gb.SignatureError, match="2019"):
        x.__array_namespace__(api_version="2019.12")
    with pytest.raises(gb.UnsupportedError, match="cuda"):
        xp.zeros(3, device="cuda")
    with pytest.raises(gb.SignatureError, match="copy"):
        xp.asarray(x, dtype=xp.int8, copy=False)


def test_a_namespace_does_not_keep_its_builder_alive():
    g = gb.GraphBuilder()
    xp, alive = g.input("x", np.float32, ("n",)).__array_namespace__(), weakref.ref(g)
    del g
    gc.collect()
    assert alive() is None
    with pytest.raises(gb.GraphError, match="no longer exists"):
        xp.zeros(3)


X = np.float32([[1, -2, 3, 0], [4, 5, -6, 2]])


def mutable():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n", 4))
    xp = x.__array_namespace__()
    return g, x, xp, xp.asarray(x, copy=True)


def computed(g, result):
    g.output(result)
    return run(g, x=X)[0]


def assign(array, value):
    array[0] = value
    return array


def test_it_returns_the_arrays_of_gb_trace():
    _, x, xp, y = mutable()
    seen = []
    gb.trace(lambda a: seen.extend([a, a.__array_namespace__().zeros(3), xp.ones(2)]))(x)
    assert [type(each) for each in seen] == [type(y)] * 3
    assert isinstance(y, gb.Var)
    assert y.shape == x.shape
    assert y.shape == ("n", 4)


@pytest.mark.parametrize("wrap", [gb.trace, lambda function: function], ids=["traced", "eager"])
@pytest.mark.parametrize(
    "write",
    [
        "xp.flip(y, axis=1)[:, 0] = 7",
        "xp.moveaxis(y, 1, 0)[2][...] = 7",
        "xp.split(y, 2, axis=1)[1][0] += 7",
        "xp.astype(y, xp.float32, copy=False)[0] = 7",
        "xp.expand_dims(y, axis=0)[0, 1] = 7",
        "xp.reshape(y[:, ::2], (-1,))[1] = 7",
        "xp.negative(y, out=y)",
        "xp.add.at(y, ([0, 0], [1, 1]), 7)",
        "y.__iadd__(7)",
        "y.sort()",
        "z = xp.asarray(y + 1j); z.real[0] = 7; z[1] *= 2j; y = xp.real(z)",
    ],
)
def test_a_write_reaches_the_array(write, wrap):
    scope = {"np": np}
    exec(f"def f(x):\n xp = x.__array_namespace__(); y = xp.asarray(x, copy=True); {write}; return y", scope)
    g, x, _, _ = mutable()
    np.testing.assert_array_equal(computed(g, wrap(scope["f"])(x)), scope["f"](X), strict=True)


@pytest.mark.parametrize(
    "write",
    [
        "gb.fori_loop(0, 2, lambda i, total: total + assign(y, y[0] + 1), x)",
        "gb.scan(lambda carry, row: (carry, assign(y.T, 1)), x[0], x)",
        "gb.cond(x.sum() > 0, lambda a: assign(a, 1), lambda a: a, y)",
        "gb.vmap(lambda row: assign(y, row))(x)",
        "xp.add(y, 1, out=x)",
        "np.add(y, 1, out=X.copy())",
        "np.copyto(x, y)",
        "assign(xp.asarray(x, copy=False), 1)",
    ],
)
def test_a_write_that_would_be_lost_is_refused(write):
    g, x, xp, y = mutable()
    with pytest.raises(gb.GraphBuilderError, match=r"cannot change|can be written to|read-only"):
        eval(write, globals() | {"x": x, "xp": xp, "y": y})
    np.testing.assert_array_equal(computed(g, y), X)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("gb.op.Reshape(gb.op.Relu(y), [y.shape[0], -1])", np.maximum(X, 0)),
        ("gb.grad(xp.sum(assign(y * y, 0)), x)", assign(2 * X, 0)),
        ("gb.vmap(lambda row: assign(xp.asarray(row), 9))(y)", assign(X.T.copy(), 9).T),
        ("gb.cond(y.shape[0] > 1, lambda: y * 2, lambda: y)", 2 * X),
        ("gb.fori_loop(0, y.shape[0], lambda i, total: total + y[i], xp.zeros(4, dtype=y.dtype))", X.sum(0)),
        ("gb.fori_loop(0, 2, lambda i, z: z * 1j, assign(xp.asarray(x + 0j), 1)).real", -assign(X.copy(), 1)),
        ("gb.vmap(lambda z: z * 1j)(xp.asarray(x + 0j)).imag", X),
        ("x * y.shape[0] ** -2.0", X / 4),
        ("x.at[0].set(y[1])[: y.shape[0] - 1]", X[1:]),
        ("g.constant(y.sum().item())", np.float64(7)),
        ("y.astype(6)", X.astype(np.int32)),
        ("gb.trace(assign)(y, 7) * 0 + y", assign(X.copy(), 7)),
        ("gb.trace(lambda: assign(y[1], 7).sum())() * 0 + y", np.float32([X[0], [7, 5, -6, 2]])),
    ],
)
def test_its_arrays_and_sizes_go_wherever_vars_do(source, expected):
    g, x, xp, y = mutable()
    result = eval(source, globals() | {"g": g, "x": x, "xp": xp, "y": y})
    np.testing.assert_array_equal(computed(g, result), expected, strict=True)


def test_a_failed_trace_leaves_its_argument_as_it_was():
    g, _, _, y = mutable()
    row = y[0]
    with pytest.raises(gb.UnsupportedError):
        gb.trace(lambda a: bool(assign(a, 7).sum()) or a)(y)
    np.testing.assert_array_equal(computed(g, y + row), X + X[0])
