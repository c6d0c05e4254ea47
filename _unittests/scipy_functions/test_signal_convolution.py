import itertools

import numpy as np
import pytest
from scipy import signal
from traced_like_scipy import Traced, assert_like_scipy, assert_transforms, noise

import graph_builder as gb

MODES = ("full", "same", "valid")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("method", ["auto", "direct", "fft"])
def test_two_free_lengths(mode, method):
    function = signal.correlate if len(mode + method) % 2 else signal.convolve
    sizes = [(20, 6), (1, 1), (6, 20), (7, 7), (1, 4), (5, 1), (300, 170)]
    assert_like_scipy(lambda x, h: function(x, h, mode, method), ("n",), ("m",), sizes=sizes)


@pytest.mark.parametrize("seed", range(18))
def test_a_known_kernel(seed):
    rng, mode, rank = np.random.default_rng(seed), MODES[seed % 3], 1 + seed // 6
    dtypes = ["float32", "float64", "complex64", "int32", "uint8", "bool"]
    h = noise(rng.integers(1, [90, 6, 4][rank - 1], rank), dtypes[seed % 6])
    function, method = (signal.convolve, signal.correlate)[seed % 2], "auto" if seed % 4 < 2 else "direct"
    dtype = dtypes[(seed + seed // 6) % (6 if rank == 1 else 5)]
    sizes = (20, 5, 130) if mode == "valid" and rank > 1 else (20, 1, 2, 130)

    def both(x):
        return function(x, h, mode, method), function(h, x, mode, method)

    assert_like_scipy(both, ("n", 6, 5)[:rank], sizes=sizes, dtype=dtype, tolerance=2e-5)


@pytest.mark.parametrize(("function", "mode"), list(itertools.product((signal.fftconvolve, signal.oaconvolve), MODES)))
def test_convolution_along_axes(function, mode):
    h = noise((3, 4), "float32")

    def calls(x, y):
        return (
            function(x, h[:1], mode, axes=1),
            function(x, h, mode, axes=-1),
            function(h[:1].T, x.T, mode, axes=0),
            function(x, y, mode, axes=[1]),
            function(x[0], (y[0] * 99).astype(int), mode),
            function(x, h[:2, :1] * 1j, mode),
        )

    sizes = [(9, 4), (1, 1), (2, 11)]
    assert_like_scipy(calls, (3, "n"), (1, "m"), sizes=sizes, dtype="float32")


@pytest.mark.parametrize(("mode", "boundary"), list(itertools.product(MODES, ("fill", "wrap", "symm"))))
def test_two_dimensions(mode, boundary):
    dtype = {"fill": "float32", "wrap": "int16", "symm": "complex128"}[boundary]

    def calls(x, h):
        return signal.convolve2d(x, h, mode, boundary, 2), signal.correlate2d(x, h, mode, boundary, 2)

    sizes = [(7, 9), (4, 3), (2, 2), (1, 1)]
    assert_like_scipy(calls, ("n", "m"), (4, 3), sizes=sizes, dtype=dtype)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, h: signal.convolve(x[0], h[0], "same"),
        lambda x, h: signal.correlate(h[0], x[0], "full", "direct"),
        lambda x, h: signal.convolve(x[0], x[1]),
        lambda x, h: signal.convolve2d(x, h, "same", "symm"),
        lambda x, h: signal.convolve(x, h, "valid", "direct"),
    ],
)
def test_what_is_not_finite_stays_in_its_window(function):
    traced = Traced(function, ["float64"] * 2, [(5, "n"), (2, 3)])
    for special, which in itertools.product((np.nan, np.inf), (0, 1)):
        arrays = noise((5, 40)), noise((2, 3))
        arrays[which][0, 2] = special
        traced.check(*arrays)


def test_nan_fills_a_transform():
    x = noise((2, 40))
    x[0, 30] = np.nan
    Traced(lambda x: signal.fftconvolve(x, np.ones((1, 3)), axes=1), ["float64"], [(2, "n")]).check(x)


def test_large_integers_are_exact():
    Traced(lambda x: signal.convolve(x, x), ["int64"], [("n",)]).check(noise(9, "int64") * 2**26 + 1)


def test_sizes_that_scipy_refuses_fail():
    with pytest.raises(gb.GraphBuilderError, match="valid"):
        Traced(lambda x: signal.convolve(x, np.ones((2, 5)), "valid"), ["float64"], [(3, 4)])
    traced = Traced(lambda x: signal.convolve(x, np.ones((2, 5)), "valid"), ["float64"], [("n", 4)])
    for n, reason in ((3, "valid"), (0, "empty")):
        with pytest.raises(Exception, match=reason):
            traced(noise((n, 4)))


def test_gradients_and_batching():
    assert_transforms(lambda x, h: signal.convolve(x, h, "same"), noise(30), noise(5))
    assert_transforms(lambda x, h: signal.correlate2d(x, h, "same", "symm"), noise((6, 7)), noise((3, 3)))
    assert_transforms(lambda x: signal.fftconvolve(x, x[::-1]), noise(11))
