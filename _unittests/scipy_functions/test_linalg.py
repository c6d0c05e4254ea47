import numpy as np
import pytest
import scipy
from scipy import linalg
from traced_like_scipy import Traced, assert_like_scipy, assert_transforms, noise

import graph_builder as gb

SQUARE, SIZES = ("n", "n"), (4, 1, 7)


def positive(a):
    return a @ a.conj().T + np.eye(len(a), dtype=a.dtype)


def dominant(shape, dtype, seed):
    """Any part of such a matrix that has its diagonal is far from singular."""
    x = noise(shape, dtype, seed)
    return x + (12 * np.eye(shape[0])).astype(dtype) if len(shape) == 2 and shape[0] == shape[1] else x


SYSTEMS = {
    "solve": lambda a, b: (linalg.solve(a, b), linalg.solve(a, b[:, 0], check_finite=False)),
    "symmetric": lambda a, b: [linalg.solve(a, b, True, assume_a="sym"), linalg.solve(positive(a), b, assume_a="pos")],
    "structured": lambda a, b: [linalg.solve(a, b, assume_a=each) for each in ("diagonal", "lower triangular")],
    "triangular": lambda a, b: [linalg.solve_triangular(a, b, trans, trans != 1, trans == 2) for trans in range(3)],
    "cholesky": lambda a, b: [linalg.cholesky(positive(a)), linalg.cho_factor(positive(a), True)[0]],
    "cho_solve": lambda a, b: [linalg.cho_solve(linalg.cho_factor(positive(a), lower), b) for lower in (False, True)],
    "lu_solve": lambda a, b: [linalg.lu_solve(linalg.lu_factor(a[::-1]), b, trans) for trans in range(3)],
    "inverses": lambda a, b: (linalg.inv(a), linalg.det(a[::-1]), linalg.pinv(b), linalg.pinvh(positive(a))),
    "toeplitz": lambda a, b: linalg.solve_toeplitz((a[:, 0], a[0]), b),
    "values": lambda a, b: (linalg.eigvalsh(positive(a), positive(a.T)), linalg.svdvals(b)),
}


@pytest.mark.parametrize("name", SYSTEMS)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_systems(name, dtype):
    assert_like_scipy(SYSTEMS[name], SQUARE, ("n", 3), sizes=SIZES, dtype=dtype, make=dominant, free=dtype == "float32")


def test_only_the_assumed_entries_are_read():
    assert_like_scipy(lambda a: linalg.solve(a, a[0], assume_a="tridiagonal", transposed=True), SQUARE, sizes=(5, 3))


@pytest.mark.parametrize("dtype", ["int16", "int32", "float16"])
def test_result_types(dtype):
    def function(a):
        return (
            linalg.solve(a, a[0]),
            linalg.inv(a),
            linalg.det(a),
            linalg.cholesky(np.triu(a) // 4),
            linalg.expm(a // 8),
        )

    assert_like_scipy(function, (2, 2), dtype=dtype, make=lambda *_: np.array([[14, 3], [2, 9]], dtype))


@pytest.mark.skipif(scipy.__version__ < "1.17", reason="it takes no stacks")
def test_stacks():
    def function(a, b):
        factor = linalg.cho_factor(a @ a.mT)
        return linalg.solve_triangular(a, b), linalg.lu_solve(linalg.lu_factor(a), b), linalg.cho_solve(factor, b)

    assert_like_scipy(function, ("n", 3, 3), (3, 2), sizes=(2, 1), tolerance=1e-9)


def test_lu():
    def function(a):
        return linalg.lu_factor(a), linalg.lu(a), linalg.lu(a, True), linalg.lu(a, p_indices=True)[1:]

    assert_like_scipy(function, ("n", "m"), sizes=[(5, 5), (2, 6), (6, 3)])
    Traced(linalg.lu_factor, ["float64"], [(3, 3)]).check(np.array([[0.0, 1, 2], [0, 2, 4], [0, 4, 8]]))


@pytest.mark.parametrize("bands", [(1, 1), (0, 2), (2, 0), (3, 1), (0, 0)])
def test_banded_systems(bands):
    def function(ab, b):
        return linalg.solve_banded(bands, ab, b), linalg.solve_banded(bands, ab, b[:, 0])

    dtype = "complex128" if bands == (3, 1) else "float64"
    assert_like_scipy(function, (sum(bands) + 1, "n"), ("n", 2), sizes=(9, 2, 3, 30), dtype=dtype, tolerance=1e-9)


def test_least_squares():
    assert_like_scipy(linalg.lstsq, ("n", 3), ("n", 2), sizes=(6, 3, 2), dtype="float32")
    assert_like_scipy(linalg.lstsq, ("n", 3), ("n",), sizes=(6, 4))
    assert_like_scipy(lambda a, b: linalg.lstsq(a[:, [0, 1, 1]], b, 1e-9)[::2], ("n", 2), ("n",), sizes=(6, 2))
    assert_like_scipy(lambda a: linalg.pinv(a, atol=1.5, rtol=0.01, return_rank=True), ("n", 4), sizes=(5, 2))


@pytest.mark.parametrize("type", [1, 2, 3])
def test_eigenvectors(type):
    def function(a, b):
        pairs = linalg.eigh(a, positive(b), type=type, lower=type != 2), linalg.eigh(a, subset_by_index=[1, len(a) - 1])
        return [(w, v * v) for w, v in (*pairs, linalg.eigh(a, subset_by_value=[0, np.inf]))]

    assert_like_scipy(function, SQUARE, SQUARE, sizes=(4, 2), free=type == 1, tolerance=1e-9)


def test_other_factorizations():
    def function(a):
        u, s, vh = linalg.svd(a, full_matrices=False)
        return abs(u), s, abs(vh), linalg.qr(a, mode="economic"), linalg.qr(a, mode="r")

    assert_like_scipy(function, ("n", 3), sizes=(5, 2))


def test_norms():
    assert_like_scipy(lambda a: (linalg.norm(a), linalg.norm(a[0]), linalg.norm(a, 1, 0)), ("n", 3), sizes=(4, 1))
    traced = Traced(linalg.norm, ["float64"], [("n",)])
    for scale in (1e200, 0):
        traced.check(noise(5) * scale)


def test_the_exponential():
    traced = Traced(linalg.expm, ["float64"], [("m", "n", "n")])
    for a in noise((3, 4, 4)) * [[[1e-3]], [[1]], [[20]]], np.array([[[1, 1e8], [0, -1]]]), np.zeros((1, 1, 1)):
        for found, each in zip(traced(a)[0], a, strict=True):
            np.testing.assert_allclose(found, linalg.expm(each), 1e-10)
    assert_like_scipy(linalg.expm, (3, 3), dtype="complex64")


@pytest.mark.parametrize(
    ("function", "a", "reason"),
    [
        (linalg.inv, [[1, np.nan], [0, 1]], "infs_or_NaNs"),
        (linalg.inv, [[1, 2], [2, 4]], "singular"),
        (lambda a: linalg.solve_triangular(a, a), [[1, 2], [2, 0]], "singular"),
        (lambda a: linalg.solve_banded((1, 0), a, a), [[1, 0], [2, 0]], "singular"),
        (linalg.cholesky, [[1, 2], [2, 1]], "positive_definite"),
        (lambda a: linalg.lstsq(a[[0, 0, 0]], a[[0, 1, 1], 0])[1], [[1, 0], [2, 1]], "residual"),
    ],
)
def test_what_scipy_refuses_fails_the_run(function, a, reason):
    traced = Traced(function, ["float64"], [(2, 2)])
    with pytest.raises(Exception, match=reason):
        traced(np.array(a, np.float64))


def test_a_failure_can_be_caught():
    def function(a):
        try:
            return linalg.cho_solve(linalg.cho_factor(a), a[0])
        except linalg.LinAlgError:
            return -a[0]

    traced = Traced(function, ["float64"], [(2, 2)])
    for corner in (9.0, 1.0):
        traced.check(np.array([[1, 2], [2, corner]]))


def test_what_has_no_replacement_is_named():
    with pytest.raises(gb.UnsupportedError, match="compiled code"):
        Traced(linalg.schur, ["float64"], [(2, 2)])
    with pytest.raises(gb.UnsupportedError, match="pivoting"):
        Traced(lambda a: linalg.qr(a, pivoting=True), ["float64"], [(2, 2)])


def test_gradients_and_batching():
    def function(b, a):
        x = linalg.cho_solve(linalg.cho_factor(positive(a)), b.T) + linalg.lu_solve(linalg.lu_factor(a), b.T)
        return linalg.expm(a) @ linalg.solve_banded((1, 1), a, x)

    assert_transforms(function, noise((2, 3)), noise((3, 3), seed=1))
