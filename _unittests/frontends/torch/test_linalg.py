"""Matrix products, `torch.linalg` and Fourier transforms."""

import math

import pytest

torch = pytest.importorskip("torch")

from like_torch import assert_like_torch  # noqa: E402
from oracle import run  # noqa: E402

import graph_builder as gb  # noqa: E402


def random(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(math.prod(shape)))


def test_a_beta_of_zero_ignores_nan():
    def added(x, a):
        return (
            torch.addmm(x, a, a, beta=0, alpha=2),
            torch.baddbmm(x, a[None], a[None], beta=0),
            x.addr(a[0], a[1], beta=0),
        )

    assert_like_torch(added, torch.full((3, 3), math.nan), random(3, 3).float())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int64], ids=str)
def test_products_of_integers_wrap_around(dtype):
    x = (random(2, 4, 4) * 2**40).long().to(dtype)
    assert_like_torch(lambda x: (x @ x, x[0] @ x[0, 0], torch.einsum("bij,bkj->ik", x, x)), x)


def test_close_points_far_from_the_origin_keep_their_distance():
    x = random(4, 3).float() / 100 + 50
    assert_like_torch(lambda x: torch.cdist(x, x), x, free=({0: "n"},))


FUNCTIONS = {
    "solve": lambda a: (torch.linalg.solve(a, a[..., 0]), torch.linalg.solve(a, a.mT, left=False), torch.linalg.inv(a)),
    "determinants": lambda a: (torch.linalg.det(a), torch.linalg.slogdet(a), torch.logdet(a)),
    "cholesky": lambda a: (factor := torch.linalg.cholesky(a @ a.mH), torch.cholesky_solve(a, factor)),
    "lu": lambda a: (torch.linalg.lu(a), torch.linalg.lu_solve(*torch.linalg.lu_factor(a), a.mT, adjoint=True)),
    "reflections": lambda a: (packed := torch.geqrf(a), torch.orgqr(*packed), torch.ormqr(*packed, a, left=False)),
    "spectra": lambda a: (
        torch.linalg.svdvals(a),
        torch.linalg.eigvalsh(a + a.mH),
        torch.linalg.matrix_rank(a, atol=1),
    ),
    "least squares": lambda a: torch.linalg.lstsq(torch.cat([a, a * a], 1), a.repeat(1, 2, 1), driver="gels"),
    "functions": lambda a: (torch.linalg.pinv(a, atol=1), torch.matrix_exp(a), torch.linalg.matrix_power(a, -2)),
}


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_matrices_of_a_free_size(name, dtype):
    others = [(random(1, 5, 5, dtype=dtype),), (random(4, 1, 1, dtype=dtype),)]
    free = ({0: "batch", 1: "n", 2: "n"},)
    assert_like_torch(FUNCTIONS[name], random(2, 3, 3, dtype=dtype), free=free, others=others, rtol=1e-6, atol=1e-8)


def test_info_tells_which_step_fails():
    def infos(a):
        results = torch.linalg.cholesky_ex(a), torch.linalg.inv_ex(a), torch.linalg.solve_ex(a, a)
        return [each.info for each in (*results, torch.linalg.lu_factor_ex(a))]

    assert_like_torch(infos, torch.diag_embed(torch.tensor([[1.0, 2, 3], [1, 0, 0], [1, 2, -3], [0, 1, 1]])))


@pytest.mark.parametrize("function", [torch.linalg.inv, torch.linalg.cholesky, torch.linalg.lu_factor])
def test_a_singular_matrix_fails_the_run(function):
    model = gb.from_torch(function, (torch.eye(2),), input_names=["a"]).to_onnx()
    with pytest.raises(Exception, match="matrix"):
        run(model, a=torch.ones(2, 2).numpy())


@pytest.mark.parametrize(
    "options",
    [
        {"n_fft": 16},
        {"n_fft": 20, "hop_length": 7, "win_length": 13, "normalized": True},
        {"n_fft": 15, "hop_length": 4, "onesided": False},
        {"n_fft": 1024, "hop_length": 300},
    ],
    ids=str,
)
def test_short_time_transforms_of_a_free_length(options):
    window = torch.hamming_window(options.get("win_length", options["n_fft"]))

    def there_and_back(x):
        z = torch.stft(x, window=window, return_complex=True, **options)
        return z, *(torch.istft(z * 1j, window=window, length=n, **options) for n in (None, x.shape[1]))

    n = options["n_fft"]
    x, other = random(2, 3 * n).float(), random(1, 4 * n + 5).float()
    assert_like_torch(there_and_back, x, free=({0: "batch", 1: "samples"},), others=[(other,)], atol=2e-4)


def test_transforms_after_torch_has_decomposed_them():
    class Spectra(torch.nn.Module):
        def forward(self, x):
            z = torch.fft.ifft2(torch.fft.rfft(x, norm="ortho"))
            return torch.fft.irfft2(torch.fft.fft(z), x.shape, norm="forward"), torch.fft.ifft(x).real

    x = random(3, 5)
    program = torch.export.export(Spectra(), (x,)).run_decompositions()
    for found, expected in zip(run(gb.from_torch(program).to_onnx(), x=x.numpy()), Spectra()(x), strict=True):
        assert found == pytest.approx(expected.numpy())


def test_grids_of_a_free_length():
    def grids(x):
        n = x.shape[0]
        return torch.linspace(-1, 1, n), torch.logspace(0, 2, steps=n), torch.fft.fftfreq(n), torch.fft.rfftfreq(n, 0.5)

    assert_like_torch(grids, torch.ones(4), free=({0: "n"},), others=[(torch.ones(7),), (torch.ones(1),)])
