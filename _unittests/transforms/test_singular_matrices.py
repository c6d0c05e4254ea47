"""At singular matrices and at repeated eigenvalues, a derivative is right, or the run fails."""

import itertools

import numpy as np
import pytest
from oracle import run, sessions

import graph_builder as gb

la = np.linalg
EYE, TWICE, DISTINCT = np.eye(3), np.diag([1.0, 1, 3]), np.diag([1.0, 2, 4])
TALL = np.array([[2.0, 0], [0, 0], [0, 0]])


def weights(shape, start=0):
    return np.cos(start + np.arange(np.prod(shape, dtype=int))).reshape(shape)


def eigh(a):
    return la.eigh((a + a.T) / 2)


def exponential(a):
    w, v = eigh(a)
    return (v * np.exp(w)) @ v.T


def from_two_calls(a):
    v = eigh(a)[1]
    return (v * la.eigvalsh((a + a.T) / 2)) @ v.T


def reconstruction(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return (u * s) @ vh


def polar(a):
    u, _, vh = la.svd(a)
    return u @ vh


def largest_pair(a):
    w, v = eigh(a)
    return w[-1] * np.outer(v[:, -1], v[:, -1])


def projector(a):
    w, v = eigh(a)
    return (v * (w < 2)) @ v.T


def squared_eigenvalues(a):
    return (eigh(a)[0] ** 2).sum()


def squared_singular_values(a):
    return (la.svdvals(a) ** 2).sum()


def values_of_lstsq(a):
    return (la.lstsq(a, a[0])[3] ** 2).sum()


def complex_values(a):
    z = a + 1j * (a - a.T)
    return (la.svdvals(z) ** 3).sum() + (la.eigvalsh(z) ** 3).sum() + (la.lstsq(z, z[0])[3] ** 3).sum()


def lstsq(a):
    return la.lstsq(a, a[0] + 1)[0]


def nuclear_norm(a):
    return la.norm(a, "nuc")


def weighted(function, a):
    y = function(a)
    return (y * weights(y.shape)).sum()


def derivative(function, point, order, saved=False):
    g = gb.GraphBuilder()
    a = g.input("a", "float64", point.shape)
    y = weighted(function, a)
    if saved:
        g.output(y)
        model, g = g.to_onnx(), gb.GraphBuilder()
        a = g.input("a", "float64", point.shape)
        y = g.embed(model, a)
    found = gb.grad(y, a)
    g.output(found if order == 1 else gb.grad(found, a, seed=weights(point.shape, 1)))
    return g


def differences(function, point, order, step=1e-4):
    def gradient(a):
        moves = step * np.eye(a.size).reshape(-1, *a.shape)
        found = [weighted(function, a + move) - weighted(function, a - move) for move in moves]
        return np.reshape(found, a.shape) / (2 * step)

    move = step * weights(point.shape, 1)
    return gradient(point) if order == 1 else (gradient(point + move) - gradient(point - move)) / (2 * step)


@pytest.mark.parametrize(
    ("function", "point", "order"),
    [
        *itertools.product([squared_eigenvalues, squared_singular_values, polar, values_of_lstsq], [EYE], [1]),
        *itertools.product([largest_pair, projector], [TWICE], [1]),
        *itertools.product([la.pinv, lstsq, nuclear_norm], [EYE], [1, 2]),
        *itertools.product([exponential, reconstruction, complex_values], [DISTINCT], [1, 2]),
        (from_two_calls, DISTINCT, 1),
        (reconstruction, np.diag([2.0, 1, 0]), 1),
    ],
)
def test_right(function, point, order):
    (found,) = run(derivative(function, point, order), a=point)
    np.testing.assert_allclose(found, differences(function, point, order), 1e-4, 1e-4)


def assert_fails(g, point):
    for session in sessions(g.to_onnx()):
        with pytest.raises(Exception, match="at_repeated_eigenvalues_or_singular_values"):
            session.run(None, {"a": point})


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    ("function", "point", "order"),
    [
        (exponential, TWICE, 1),
        (from_two_calls, EYE, 1),
        (reconstruction, EYE, 1),
        (reconstruction, TALL, 1),
        (largest_pair, TWICE, 2),
        *itertools.product([squared_eigenvalues, squared_singular_values, polar, values_of_lstsq], [EYE], [2]),
    ],
)
def test_a_missing_term_fails_the_run(function, point, order, saved):
    assert_fails(derivative(function, point, order, saved), point)


def test_one_row_of_a_vmap_fails_the_run():
    g = gb.GraphBuilder()
    g.output(gb.vmap(lambda a: gb.grad(weighted(exponential, a), a))(g.input("a", "float64", ("rows", 3, 3))))
    (found,) = run(g, a=np.stack([DISTINCT, DISTINCT]))
    np.testing.assert_allclose(found[1], differences(exponential, DISTINCT, 1), 1e-4, 1e-4)
    assert_fails(g, np.stack([EYE, DISTINCT]))


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_two_derivatives_of_a_determinant_at_every_rank(size):
    rng = np.random.default_rng(size)
    factors = [(rng.normal(size=(size, rank)), rng.normal(size=(rank, size))) for rank in range(size + 1)]
    points = [a @ b for a, b in factors] + [a.round() @ b.round() for a, b in factors]
    points = np.array([*points, np.eye(size, k=1), np.diag(np.arange(size)), np.eye(size)[::-1]])
    g = gb.GraphBuilder()
    a = g.input("a", "float64", ("rows", "n", "n"))
    first = g.output(gb.grad(la.det(a).sum(), a))
    g.output(gb.grad((first * g.input("along", "float64", ("n", "n"))).sum(), a))
    for point, *found in zip(points, *run(g, a=points, along=weights((size, size), 1)), strict=True):
        for order in (1, 2):
            np.testing.assert_allclose(found[order - 1], differences(la.det, point, order), 1e-4, 1e-4)


def test_the_hessians_of_a_batch_of_determinants_and_a_third_derivative():
    def hessian(a):
        return gb.jacobian(gb.grad(la.det(a), a), a)

    g = gb.GraphBuilder()
    a = g.input("a", "float64", (2, 3, 3))
    g.output(gb.vmap(hessian)(a))
    g.output(gb.grad(hessian(a[0])[0, 0, 1, 1], a)[0])
    points = np.stack([EYE, np.ones((3, 3))])
    second, third = run(g, a=points)
    signs = la.det(EYE[np.indices((3, 3, 3)).transpose(1, 2, 3, 0)])  # the Levi-Civita symbol
    np.testing.assert_allclose(second, np.einsum("ikm,jln,bmn->bijkl", signs, signs, points), atol=1e-12)
    np.testing.assert_allclose(third, np.diag([0, 0, 1]), atol=1e-12)
