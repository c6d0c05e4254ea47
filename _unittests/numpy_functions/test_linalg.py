import functools

import numpy as np
import pytest
from like_numpy import assert_like_numpy, assert_sizes_hold, in_numpy, listed, sample
from oracle import runtime

import graph_builder as gb

la = np.linalg


def compiled(function, *shapes, dtype="float64", opset=21):
    g = gb.GraphBuilder(opset)
    results = listed(function(*(g.input(f"x{i}", dtype, shape) for i, shape in enumerate(shapes))))
    for index, result in enumerate(results):
        g.output(result, f"y{index}")
    session = runtime(g.to_onnx())

    def call(*arrays):
        found = session.run(None, {f"x{i}": np.asarray(array, dtype) for i, array in enumerate(arrays)})
        pairs = (pair for shape, x in zip(shapes, arrays, strict=True) for pair in zip(shape, np.shape(x), strict=True))
        symbols = {name: size for name, size in pairs if isinstance(name, str)}
        for result, array in zip(results, found, strict=True):
            assert_sizes_hold(result.shape, array.shape, symbols)
        return found

    return call


@functools.cache
def for_any_stack(source, square=False):
    """One model for all sizes."""
    return compiled(lambda a: eval(source, {**vars(la), "a": a}), ("batch", "m", "m" if square else "n"))


def assert_near(actual, expected, scale=1.0, tolerance=1e-13):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def assert_orthonormal(columns):
    product = columns.mT @ columns
    assert_near(product, np.broadcast_to(np.eye(columns.shape[-1]), product.shape))


def hard_matrices(m, n):
    """A stack of one matrix of each kind that breaks a naive method."""
    random, k = sample((m, n), "float64"), min(m, n)
    u, _, vh = la.svd(random, full_matrices=False)
    rows, columns = np.indices((m, n))
    spectra = [np.ones(k), np.arange(k) // 2, 10.0 ** (-3 * np.arange(k)), 1 + 1e-13 * np.arange(k)]
    kinds = [random, 0 * random, np.ones((m, n)), np.eye(m, n), np.eye(m, n)[::-1], np.eye(m, n, 1), np.triu(random)]
    kinds += [1 / (1 + rows + columns), rows * n + columns, random * (columns != 0), random * 1e200, random * 1e-200]
    return np.stack(kinds + [u * s @ vh for s in spectra] + [(u * s @ u.T)[:, np.arange(n) % m] for s in spectra])


def in_units(a):
    return np.maximum(abs(a).max((-2, -1), keepdims=True), 1e-300)


SHAPES = [(1, 1), (2, 2), (5, 5), (12, 12), (9, 4), (3, 8), (1, 4), (4, 1)]


def assert_svd(a, u, s, vh):
    unit, k = in_units(a), s.shape[-1]
    assert_near(s / unit[..., 0], la.svdvals(a / unit))
    assert_near(u[..., :k] * s[..., None, :] @ vh[..., :k, :] / unit, a / unit)
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("full", [True, False])
def test_svd(shape, full):
    a = hard_matrices(*shape)
    results = for_any_stack(f"svd(a, {full})")(a)
    assert [x.shape for x in results] == [x.shape for x in la.svd(a, full)]
    assert_svd(a, *results)


@pytest.mark.parametrize("shape", [(4, 4), (6, 3), (3, 6)])
def test_svd_of_one_matrix_of_known_shape(shape):
    call = compiled(la.svd, shape)
    for a in hard_matrices(*shape):
        assert_svd(a, *call(a))


@pytest.mark.parametrize("n", [1, 2, 3, 6, 17])
def test_eigh(n):
    a = hard_matrices(n, n)
    values, vectors = for_any_stack("eigh(a)", square=True)(a)
    a = np.tril(a) + np.tril(a, -1).mT
    unit = in_units(a)
    assert_near(values / unit[..., 0], la.eigvalsh(a / unit), n)
    assert_near(vectors * values[..., None, :] @ vectors.mT / unit, a / unit, n)
    assert_orthonormal(vectors)


def test_small_eigenvalues_keep_their_digits():
    scales = 10.0 ** np.array([6, 0, -6])
    a = (np.eye(3) + 0.1) * scales * scales[:, None]
    (values,) = compiled(la.eigvalsh, (3, 3))(a)
    assert np.prod(values) == pytest.approx(1.3, rel=1e-13)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr(shape, mode):
    a = hard_matrices(*shape)
    q, r = for_any_stack(f"qr(a, {mode!r})")(a)
    assert_orthonormal(q)
    assert_near(q @ r / in_units(a), a / in_units(a))
    assert not np.tril(r, -1).any()
    unique = [0, 1, 3, 5, 6, 9]  # in the others, rounding picks the columns of Q
    for found, expected in zip((q, r), la.qr(a[unique], mode), strict=True):
        assert_near(found[unique], expected, 100)


@pytest.mark.parametrize("shape", SHAPES)
def test_pinv_and_rank(shape):
    a = hard_matrices(*shape)
    inverse, rank = for_any_stack("pinv(a, 3e-8), matrix_rank(a, rtol=3e-8)")(a)
    expected = la.pinv(a, 3e-8)
    assert_near(inverse / in_units(expected), expected / in_units(expected), tolerance=1e-8)
    np.testing.assert_array_equal(rank, la.matrix_rank(a, rtol=3e-8))


@pytest.fixture(scope="module")
def lstsq():
    return compiled(la.lstsq, ("m", "n"), ("m", 2))


@pytest.mark.parametrize("shape", [(9, 4), (4, 4), (3, 8)])
def test_lstsq(lstsq, shape):
    b = sample((shape[0], 2), "float64", 5)
    for a in hard_matrices(*shape)[[0, 1, 2, 3, 8, 9, 13]]:
        for found, expected in zip(lstsq(a, b), map(np.asarray, la.lstsq(a, b)), strict=True):
            assert found.dtype == expected.dtype
            assert_near(found, expected, tolerance=1e-11)


@pytest.mark.parametrize("n", [1, 2, 5, 12])
def test_determinants(n):
    a = hard_matrices(n, n)[[0, 1, 2, 3, 4, 5, 6, 9, 12]]
    a = np.concatenate([a, np.eye(n)[[np.random.default_rng(seed).permutation(n) for seed in range(6)]]])
    found = for_any_stack("[det(a), *slogdet(a)]", square=True)(a)
    for actual, expected in zip(found, (la.det(a), *la.slogdet(a)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-14)
    assert not found[0][found[1] == 0].any()


def test_solve_pivots_and_leaves_a_small_residual():
    call = compiled(la.solve, ("n", "n"), ("n",))
    for a in (np.array([[1e-20, 1], [1, 1]]), np.eye(5)[::-1], hard_matrices(10, 10)[7]):
        b = a @ np.ones(len(a))
        assert_near(a @ call(a, b)[0], b, tolerance=1e-14)


@pytest.mark.parametrize(
    ("source", "bad"),
    [
        ("inv(a)", np.ones((2, 2))),
        ("solve(a, [1, 1])", np.zeros((2, 2))),
        ("matrix_power(a, -2)", [[0.0, 1], [0, 2]]),
        ("cholesky(a)", -np.eye(2)),
        ("cholesky(a)", np.ones((2, 2))),
        ("svdvals(a)", [[np.nan, 1], [1, 2]]),
        ("pinv(a)", [[1, 1], [1, np.nan]]),
    ],
)
def test_the_run_fails_where_numpy_raises_a_linalg_error(source, bad):
    stack = np.array([[[2.0, 1], [1, 2]], bad])
    with pytest.raises(la.LinAlgError):
        eval(source, {**vars(la), "a": stack})
    with pytest.raises(Exception, match="LinAlgError"):
        for_any_stack(source, square=True)(stack)


@pytest.mark.parametrize("source", ["inv(a)", "eigvalsh(a)"])
def test_nan_spares_the_rest_of_the_batch(source):
    good = np.array([[2.0, 1], [1, 2]])
    (found,) = for_any_stack(source, square=True)([good * [np.nan, 1], good])
    assert np.isnan(found[0]).any()
    assert_near(found[1], eval(source, {**vars(la), "a": good}))


EXPRESSIONS = [
    "solve(a, x), solve(a[0], x), solve(a, x[0]), solve(a, x[0, :, 0]), solve(a[:, None], x), solve(np.eye(3), x)",
    "inv(a), det(a), *slogdet(a), inv((p * 3).astype(int)), *[matrix_power(a, n) for n in (0, 1, 5, -2)]",
    "cholesky(p), cholesky(np.triu(p), upper=True), eigvalsh(a), eigvalsh(a, 'U'), *qr(x), qr(x.mT, 'r')",
    "svdvals(x), svd(a, compute_uv=False, hermitian=True), pinv(x), pinv(x.mT, rtol=None), matrix_rank(x @ x.mT)",
    "*lstsq(x[0], a[0, 0]), *lstsq(x[0].T, x[0, :2], rcond=-1), matrix_rank(a, 2.0), matrix_rank(a[0, 0])",
    "*[norm(x, order, (2, 1), True) for order in (None, 'fro', 'nuc', 1, -1, -2, np.inf, -np.inf)], norm(x)",
    "*[vector_norm(x, ord=order, axis=1) for order in (0, 1, 2, 3, -1, np.inf)], matrix_norm(x), norm(x[0], 2)",
    "cond(x), cond(p, 1), cond(p, 'fro'), cond(p, -2), cond(0 * a), cond(0 * a, np.inf)",
    "multi_dot([a[0, 0], a[0], p[0], x[0]]), multi_dot([x[0].T, a[0], a[0, 1]]), vecdot(a, p), matmul(a, x)",
    "trace(a, offset=1), diagonal(x), outer(a[0, 0], x[0, 0]), tensordot(a, x[0], axes=1)",
    "tensorinv(a[0].reshape(3, 1, 3)), tensorsolve(a[0][..., None], x[0, :, 0]), matrix_transpose(x)",
    "solve(z, x), inv(z), cholesky(z @ z.conj().mT + p), eigvalsh(z), svdvals(z), pinv(z[:, :2]), norm(z)",
    "*lstsq(z[0, :, :2], x[0]), matrix_rank(z), norm(z[0], 'nuc'), matrix_power(z, 2), cond(z), vecdot(z, z)",
]


# The work is in float64 for either dtype, and the tests above measure its digits. So few expressions need both.
@pytest.mark.parametrize(
    ("source", "dtype", "opset"),
    [(source, "float32", 13) for source in EXPRESSIONS]
    + [(source, "float64", 23) for source in [*EXPRESSIONS[:2], "cholesky(p), eigvalsh(z), *lstsq(x[0], a[0, 0])"]],
)
def test_expressions(source, dtype, opset):
    def function(a, x):
        names = {
            **vars(la),
            "np": np,
            "a": a,
            "x": x,
            "p": a @ a.mT + np.eye(3, dtype=dtype),
            "z": a + 1j * a.mT[:, ::-1],
        }
        results = eval(f"[{source}]", names)
        return [
            part
            for y in results
            for part in ((y.real, y.imag) if np.result_type(getattr(y, "dtype", int)).kind == "c" else (y,))
        ]

    arrays = sample((2, 3, 3), dtype, 1), sample((2, 3, 2), dtype, 2)
    found = compiled(function, ("batch", 3, 3), ("batch", 3, 2), dtype=dtype, opset=opset)(*arrays)
    for actual, expected in zip(found, in_numpy(function, *arrays), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        tolerance = 1e-4 if dtype == "float32" else 1e-11
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        ("polyfit(x, y[:, 0], 3), *polyfit(x, y, 1, w=abs(x), cov=True)", "float64"),
        ("*polyfit(x, y, 2, full=True)[:4], *polyfit(x, x, 0, cov='unscaled')", "float32"),
    ],
)
def test_polyfit(source, dtype):
    def function(x, y):
        return eval(f"[{source}]", {"polyfit": np.polyfit, "x": x, "y": y})

    assert_like_numpy(function, sample(9, dtype), sample((9, 2), dtype, 1), shapes=[("n",), ("n", 2)])


@pytest.mark.parametrize("name", ["inv", "det", "cholesky", "qr", "eigh", "pinv"])
def test_an_empty_batch(name):
    a = np.zeros((0, 3, 3))
    found = compiled(getattr(la, name), ("batch", 3, 3))(a)
    assert [x.shape for x in found] == [x.shape for x in listed(getattr(la, name)(a))]


def test_an_empty_batch_of_any_size():
    assert [x.shape for x in for_any_stack("svd(a, True)")(np.zeros((0, 3, 2)))] == [(0, 3, 3), (0, 2), (0, 2, 2)]


@pytest.mark.parametrize("name", ["inv", "slogdet", "cholesky", "qr", "eigh", "svd"])
def test_the_model_does_not_grow_with_the_matrix(name):
    def size(n):
        g = gb.GraphBuilder()
        for result in listed(getattr(la, name)(g.input("a", np.float32, ("batch", n, n)))):
            g.output(result)
        return g.to_onnx().ByteSize()

    assert size(1000) < 1.1 * size(10)


def test_errors():
    g = gb.GraphBuilder()
    a = g.input("a", np.float32, (3, 4))
    for call in (la.inv, la.det, la.eigh, la.cholesky, lambda a: la.qr(a[0]), lambda a: la.lstsq(a, a[0])):
        with pytest.raises(la.LinAlgError) as raised:
            call(a)
        assert isinstance(raised.value, gb.ShapeError)
    with pytest.raises(gb.ShapeError, match="3 rows"):
        la.solve(a[:, :3], a[0])
    with pytest.raises(gb.UnsupportedError, match="eigh"):
        la.eig(a[:, :3])
    with pytest.raises(gb.UnsupportedError, match="complex"):
        la.qr(a * 1j)


def by_elimination(a):
    return la.solve(a, a[:, :2] + 1), la.inv(a), *la.slogdet(a), la.cholesky(a @ a.T + 1e3 * np.eye(a.shape[0], like=a))


@pytest.mark.parametrize("size", ["n", 144, 150])
def test_elimination_in_blocks(size):
    model = compiled(by_elimination, (size, size))
    for n in (2, 127, 128, 143) if size == "n" else (size,):
        a = np.random.default_rng(n).normal(size=(n, n))
        for found, expected in zip(model(a), by_elimination(a), strict=True):
            assert_near(found, np.asarray(expected), abs(expected).max(), 1e-11)


def test_blocks_take_no_row_twice_and_find_a_singular_matrix():
    a = np.random.default_rng(0).normal(size=(130, 130))
    model, scales = compiled(la.slogdet, a.shape), np.geomspace(1e80, 1e-80, 130)[:, None]
    np.testing.assert_allclose(model(a * scales), la.slogdet(a * scales), rtol=1e-10)
    for singular in (a * (np.arange(130) != 70), (a * (np.arange(130) != 70)).T):
        assert model(singular) == [0, -np.inf]


@pytest.mark.parametrize("condition", [1, 1e2, 3e3, 1e5, 1e9])
@pytest.mark.parametrize("units", [1, 1e4, 1e-200])
def test_least_squares_is_as_accurate_as_the_condition_allows(condition, units):
    rng = np.random.default_rng(0)
    u, _, vh = la.svd(rng.normal(size=(40, 5)), full_matrices=False)
    scales = np.array([1, 1, 1, 1, units] if units > 1 else [units] * 5)
    a, x = (u * np.geomspace(1, 1 / condition, 5)) @ vh, rng.normal(size=5)
    found, rank = least_squares_for_any_size()(a * scales, a @ x, 1e-15)
    assert rank == 5
    assert_near(found * scales, x, condition * max(units * (condition > 3e3), 1), 1e-14)


def test_least_squares_keeps_the_cutoff_for_a_well_conditioned_matrix():
    a, b = np.diag([1, 0.5, 0.01]), np.ones(3)
    found, rank = least_squares_for_any_size()(a, b, 0.1)
    assert rank == 2
    assert_near(found, np.array([1.0, 2, 0]))


@functools.cache
def least_squares_for_any_size():
    return compiled(lambda a, b, rcond: la.lstsq(a, b, rcond)[::2], ("m", "n"), ("m",), ())
