import numpy as np
import pytest
from like_numpy import sample
from oracle import runtime

import graph_builder as gb

SOURCES = [
    "solve(a, a[:, 0, :, None] ** 2), inv(a), det(a), slogdet(a)[1], cholesky(a @ a.mT), *qr(a[..., :2])",
    "eigh(a + a.mT)[0], eigh(a + a.mT)[1] ** 2",
    "svdvals(a), (parts := svd(a[..., :2], full_matrices=False)).U @ parts.Vh",
    "pinv(a[:, :2]), lstsq(a[0, :, :2], a[1, 0])[0]",
    "abs(np.fft.rfft(a, 8)), np.fft.irfft(np.fft.fft2(a), 6), np.fft.fft(a, axis=0).real",
]


def assert_gradient(source, point):
    """Against central differences in NumPy, along random directions."""

    def loss(a):
        return sum(np.sin(part + 1).sum() for part in eval(f"[{source}]", {**vars(np.linalg), "np": np, "a": a}))

    g = gb.GraphBuilder(21)
    a = g.input("a", np.float64, ("batch", 3, 3))
    g.output(gb.grad(loss(a), a))
    (gradient,) = runtime(g.to_onnx()).run(None, {"a": point})
    for seed in range(3):
        step = sample(point.shape, "float64", 10 + seed) * 1e-6
        assert (gradient * step).sum() == pytest.approx((loss(point + step) - loss(point - step)) / 2, rel=1e-5)


@pytest.mark.parametrize("source", SOURCES)
def test_gradients(source):
    assert_gradient(source, sample((2, 3, 3), "float64", 3))


def test_gradients_at_a_singular_matrix_and_at_repeated_values():
    point = np.stack([np.eye(3), np.diag([2.0, 0, 1])])
    assert_gradient("det(a), np.exp(eigvalsh(a + a.mT)).sum(-1), pinv(a[0])", point)
