import numpy as np
import pytest
from like_numpy import sample
from oracle import op_types, run, sessions

import graph_builder as gb
from graph_builder.dsl.var import apply


def assert_transforms(source, x, shape=None, opset=21):
    """Errors are relative to the largest value, since a transform mixes all of them."""
    g = gb.GraphBuilder(opset)
    var = g.input("x", x.dtype, shape or x.shape)
    results, expected = (eval(f"[{source}]", {**vars(np.fft), "np": np, "x": each}) for each in (var, x))
    for index, result in enumerate(results):
        g.output(np.stack([result.real, result.imag]) if result.dtype.kind == "c" else result, f"y{index}")
    for result, found, wanted in zip(results, run(g, x=x), expected, strict=True):
        found = found[0] + 1j * found[1] if result.dtype.kind == "c" else found
        assert (result.dtype, found.shape) == (wanted.dtype, wanted.shape)
        assert all(a == b for a, b in zip(result.shape, wanted.shape, strict=True) if isinstance(a, int))
        tolerance = 2e-6 if np.finfo(wanted.dtype).bits == 32 else 1e-12
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * abs(wanted).max(initial=0))
    return g


ONE_AXIS = "fft(x), ifft(x), rfft(x), fft(x * (1 + 2j)), ifft(x + 1j), irfft(rfft(x), x.shape[-1])"


@pytest.mark.parametrize(
    ("dtype", "n"),
    [("float32", n) for n in (1, 2, 16, 400, 521, 1200, 20_000)] + [("float64", n) for n in (7, 256, 509, 1042)],
)
def test_lengths(n, dtype):
    assert_transforms(ONE_AXIS, sample((2, n), dtype), ("batch", n))


@pytest.mark.parametrize("opset", [13, 17, 20, 23])
def test_opsets(opset):
    assert_transforms("rfft(x), ifft(x[:16] * 1j)", sample(1024), opset=opset)


def test_symbolic_lengths():
    source = "fft(x), ifft(x + 1j), rfft(x, 5), fft(x, 2 * x.shape[1], norm='ortho')"
    assert_transforms(source, sample((2, 75)), ("batch", "n"))


@pytest.mark.parametrize("source", ["irfft(x)", "hfft(x + 1j)", "fft(x, 2 * x.shape[1] - 1)", "rfft(x[:, 1:])"])
def test_computed_lengths_of_many_points(source):
    assert_transforms(source, sample((9, 513)), ("batch", "n"))


@pytest.mark.parametrize(
    "source",
    [
        "fft(x, 4, 0), rfft(x, 9, 1), irfft(x), irfft(x * 1j + 1, 8), irfft(x + 1j, 13, 0), hfft(x + 1j), ihfft(x)",
        "*[f(x, norm=norm) for f in (fft, ifft, irfft, hfft, ihfft) for norm in ('ortho', 'forward')]",
        "fft2(x), ifft2(x, (3, 8)), rfft2(x), irfft2(rfft2(x), x.shape[1:]), fftn(x), rfftn(x, axes=(2, 0))",
        "ifftn(x, (-1, 2), (0, 1)), irfftn(x * 1j + x, norm='ortho'), fft(x.astype(np.int8)), rfft(x > 0)",
        "fftshift(x), ifftshift(x), fftshift(fft(x), -1), ifftshift(x, (0, 1))",
    ],
)
def test_arguments(source):
    assert_transforms(source, sample((3, 4, 5)), ("batch", 4, 5))


@pytest.mark.parametrize("n", [6, 16, 1200])
def test_the_spectrum_is_exactly_real_at_both_ends(n):
    assert_transforms("np.angle(rfft(x)[:, [0, -1]])", sample((9, n)))


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies_of_a_symbolic_length(n):
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n",))
    for name in ("fftfreq", "rfftfreq"):
        g.output(apply(x, f"fft.{name}", (x.shape[0], 0.1)), name)
    whole, half = run(g, x=sample(n))
    np.testing.assert_array_max_ulp(whole, np.fft.fftfreq(n, 0.1))
    np.testing.assert_array_max_ulp(half, np.fft.rfftfreq(n, 0.1))


@pytest.mark.parametrize("n", [400, 512, 16000, 2**20, 100_003])
def test_a_fixed_length_needs_no_dft_and_no_large_table(n):
    g = gb.GraphBuilder()
    g.output(abs(np.fft.rfft(g.input("x", np.float32, ("batch", n)))))
    model = gb.optimize(g.to_onnx())
    assert "DFT" not in op_types(model) and model.ByteSize() < 40_000


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_model_serves_each_kind_of_free_length(dtype):
    """The operator DFT, three stages, factors of 1, a large first factor, and primes."""
    g = gb.GraphBuilder()
    x = g.input("x", dtype, ("batch", "n"))
    spectrum = np.fft.rfft(x)
    g.output(np.stack([spectrum.real, spectrum.imag]), "spectrum")
    g.output(np.fft.irfft(spectrum, x.shape[1]), "again")
    small = [(2, 1), (2, 8), (1, 75), (0, 6), (0, 4096), (300, 7)]
    large = [(1, 2048), (2, 44100), (200, 17), (40, 67), (3, 4 * 331), (1, 4099), (2, 2 * 1031), (1, 3**7)]
    tolerance = 10 * np.finfo(dtype).eps
    for session in sessions(g.to_onnx()):
        for data in (sample(shape, dtype) for shape in small + large):
            (real, imag), again = session.run(None, {"x": data})
            wanted = np.fft.rfft(data.astype(np.float64))
            slack = 1000 if data.shape in small and dtype == "float64" else 1
            np.testing.assert_allclose(real + 1j * imag, wanted, 0, slack * tolerance * abs(wanted).max(initial=0))
            np.testing.assert_allclose(again, data, 0, slack * tolerance * abs(data).max(initial=0))


def test_the_gradient_of_a_free_length():
    g = gb.GraphBuilder()
    x = g.input("x", np.float64, ("n",))
    z = np.fft.fft(x)
    g.output(gb.grad((z.real**2 + z.imag**2).sum(), x), "y")
    for session in sessions(g.to_onnx()):
        for data in (sample(n, "float64") for n in (12, 2100, 2053)):
            np.testing.assert_allclose(session.run(None, {"x": data})[0], 2 * data.size * data, atol=1e-6)


def optimized_like_the_source(source, x):
    """The operators of the optimized model."""
    g = assert_transforms(source, x, ("batch", x.shape[1]))
    model = gb.optimize(g.to_onnx())
    np.testing.assert_allclose(run(model, x=x)[0], run(g, x=x)[0], rtol=1e-5, atol=1e-5)
    return op_types(model)


@pytest.mark.parametrize(
    ("source", "is_folded"),
    [
        ("x * np.hanning(128)", True),
        ("np.hanning(128) * x", True),
        ("x * x[0]", False),
        ("x[:, :1] * np.hanning(128)", False),
    ],
)
def test_a_constant_window_is_folded_into_the_matrix(source, is_folded):
    x = sample((3, 128), "float64")
    model = gb.optimize(assert_transforms(f"(rfft({source}) * (1 + 2j)).real", x, ("batch", 128)).to_onnx())
    np.testing.assert_allclose(run(model, x=x)[0], (np.fft.rfft(eval(source)) * (1 + 2j)).real, atol=1e-9)
    assert [node.input[0] == "x" for node in model.graph.node if node.op_type == "MatMul"] == [is_folded] * 2


def test_gradients_reach_the_windowed_frames_and_the_magnitudes():
    g, data = gb.GraphBuilder(), sample(16, "float64")
    frames = g.input("x", np.float64, (16,)) * np.hanning(16)
    magnitudes = abs(np.fft.fft(frames))
    g.output(np.stack([gb.grad((magnitudes**2).sum(), each) for each in (frames, magnitudes)]), "y")
    windowed = data * np.hanning(16)
    np.testing.assert_allclose(run(g, x=data)[0], [32 * windowed, 2 * abs(np.fft.fft(windowed))], atol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("source", "roots"), [("abs(rfft(x)) ** 2", 0), ("np.square(abs(fft(x)))", 0), ("abs(rfft(x)) ** 3", 1)]
)
def test_a_power_spectrum_takes_no_root(source, roots, dtype):
    assert optimized_like_the_source(source, sample((3, 8), dtype)).count("Sqrt") == roots


def test_a_free_length_is_batched():
    g = gb.GraphBuilder()
    g.output(gb.vmap(lambda row: np.fft.rfft(row).real)(g.input("x", np.float64, ("batch", "n"))), "y")
    for session in sessions(g.to_onnx()):
        for x in (sample((2, n), "float64") for n in (12, 2100, 2053)):
            np.testing.assert_allclose(session.run(None, {"x": x})[0], np.fft.rfft(x).real, atol=1e-9)


def test_errors():
    x = gb.GraphBuilder(15).input("x", np.float32, (4, "n"))
    with pytest.raises(gb.OpsetError, match="opset 17"):
        np.fft.fft(x)
    with pytest.raises(gb.ShapeError, match="at least one point"):
        np.fft.fft(x, 0)
    with pytest.raises(gb.SignatureError, match="ortho"):
        np.fft.fft(x, axis=0, norm="unit")
    with pytest.raises(gb.DTypeError, match="real numbers"):
        np.fft.rfft(x * 1j)
