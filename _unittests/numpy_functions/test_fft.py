import numpy as np
import pytest
from like_numpy import sample
from oracle import run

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
    [("float32", n) for n in (1, 2, 16, 400, 521, 1200)] + [("float64", n) for n in (7, 16, 521, 1200)],
)
def test_lengths(n, dtype):
    assert_transforms(ONE_AXIS, sample((2, n), dtype), ("batch", n))


@pytest.mark.parametrize("opset", [13, 17, 20, 23])
def test_opsets(opset):
    assert_transforms("rfft(x), ifft(x[:16] * 1j)", sample(1024), opset=opset)


@pytest.mark.parametrize("shape", [(2, 1), (2, 8), (1, 75), (0, 6)])
def test_symbolic_lengths(shape):
    assert_transforms(f"{ONE_AXIS}, rfft(x, 5), fft(x, 2 * x.shape[1], norm='ortho')", sample(shape), ("batch", "n"))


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


def test_a_power_of_two_is_one_dft_and_other_lengths_keep_the_file_small():
    assert [node.op_type for node in assert_transforms("rfft(x)", sample((2, 512))).nodes].count("DFT") == 1
    assert assert_transforms("rfft(x)", sample((2, 400))).to_onnx().ByteSize() < 12_000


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
