import numpy as np
import pytest
from oracle import run
from scipy import signal
from traced_like_scipy import Traced, assert_like_scipy, assert_transforms, noise

import graph_builder as gb

B, A = signal.butter(3, 0.3)
SOS = signal.ellip(5, 1, 40, 0.2, output="sos")
LENGTHS = (70, 1, 2, 31, 32, 33, 64, 1000)
DESIGNS = {
    "narrow low pass": signal.butter(4, 0.002),
    "narrow high pass": signal.butter(3, 0.0005, "high"),
    "narrow band": signal.butter(3, [0.1, 0.104], "band"),
    "sharp notch": signal.iirnotch(50, 300, fs=48000),
    "high order": signal.cheby1(14, 1, 0.4),
    "integrators": ([1], [1, -3, 3, -1]),
    "oscillator": ([1], [1, -2 * np.cos(0.001), 1]),
    "growth": ([1], [1, -1.001]),
    "comb": ([1], [1, *[0] * 30, -0.99]),
    "long numerator": (signal.firwin(25, 0.1), [2, -1.98]),
    "near the Nyquist frequency": signal.butter(4, 0.998, "high"),
}


@pytest.mark.parametrize(
    ("b", "a", "dtype"),
    [
        (B, A, "float32"),
        (B.astype("float32"), A.astype("float32"), "float32"),
        ([3], [2, -1.5, 0.5], "int16"),
        ([1, 2, 3, 4], [2, 1.0], "complex128"),
        ([1, 1j], [1, -0.9j], "float64"),
        (B, A * [1, 1j, -1, -1j], "complex64"),
        ([1, -0.97], 1, "float32"),
        (signal.firwin(40, 0.2) * 1j, [2], "float64"),
        (signal.firwin(50, 0.2), [2, -1], "float32"),
        ([1], [1, *[0] * 45, 0.5], "float64"),
    ],
)
def test_lfilter(b, a, dtype):
    order = max(len(b), np.size(a)) - 1

    def function(x, zi):
        return signal.lfilter(b, a, x[:, 0]), signal.lfilter(b, a, x, 0, zi)

    assert_like_scipy(function, ("n", 2), (order, 1), sizes=LENGTHS, dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "uint8"])
def test_sosfilt(dtype):
    def function(x, zi):
        return signal.sosfilt(SOS.astype("float32"), x), signal.sosfilt(SOS, x, 1, zi)

    assert_like_scipy(function, ("m", "n", 3), (3, "m", 2, 3), sizes=[(n, 1 + n % 3) for n in LENGTHS], dtype=dtype)


def test_an_empty_signal_keeps_the_state():
    traced = Traced(lambda x, zi: signal.lfilter(B, A, x, zi=zi), ["float64"] * 2, [("m", "n"), ("m", 3)])
    y, last = traced(np.zeros((2, 0)), zi := noise((2, 3)))
    assert y.shape == (2, 0)
    np.testing.assert_allclose(last, zi)
    assert [each.shape for each in traced(np.zeros((0, 40)), zi[:0])] == [(0, 40), (0, 3)]


@pytest.mark.parametrize("name", DESIGNS)
def test_a_long_signal_is_as_exact_as_in_scipy(name):
    b, a = (np.asarray(each, np.float64) for each in DESIGNS[name])
    x = noise(100_000) + 1
    exact = signal.lfilter(b, a, x.astype(np.longdouble))
    (found,) = Traced(lambda x: signal.lfilter(b, a, x), ["float64"], [("n",)])(x)
    assert abs(found - exact).max() <= 3 * abs(signal.lfilter(b, a, x) - exact).max() + 1e-11 * abs(exact).max()


def test_narrow_sections_on_a_long_signal():
    for sos in signal.butter(12, 1e-4, output="sos"), signal.ellip(8, 1, 80, [0.01, 0.0102], "band", output="sos"):
        assert_like_scipy(lambda x, sos=sos: signal.sosfilt(sos, x), ("n",), sizes=(100_000,), tolerance=1e-8)


def test_coefficients_that_are_inputs():
    def function(x, b, a, sos):
        return signal.lfilter(b[:2], a[:2], x), signal.lfilter(b, a, x), signal.lfilter(b, 2, x), signal.sosfilt(sos, x)

    traced = Traced(function, ["float64"] * 4, [("n",), (4,), (4,), (3, 6)])
    for n, sos in ((1, SOS), (45, SOS), (5000, signal.butter(6, 0.001, output="sos"))):
        traced.check(noise(n), B, A * [2, 1, 1, 1], sos, tolerance=1e-9)
    with pytest.raises(Exception, match="denominator"):
        traced(noise(5), B, A, 2 * SOS)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: signal.lfilter(B, A, x, zi=np.ones((3, 3))),
        lambda x: signal.lfilter([1, 1], [1, -0.5], x),
        lambda x: signal.lfilter([1, 2, 3], 1, x),
        lambda x: signal.sosfilt(SOS, x),
        lambda x: signal.sosfilt(SOS, x * (1 + 2j)).imag,
        lambda x: signal.upfirdn([1, 2, 3, 4, 5], x, 3, 2),
    ],
)
def test_what_is_not_finite_spreads_as_in_scipy(function):
    traced = Traced(function, ["float64"], [(3, "n")])
    for special in (np.nan, np.inf, -np.inf):
        for at in (0, 40, 99):
            x = noise((3, 100))
            x[1, at] = special
            traced.check(x)


def test_an_unstable_filter_stays_at_rest():
    x = np.zeros(3000)
    x[-5] = 1
    Traced(lambda x: signal.lfilter([1], [1, -2.0], x), ["float64"], [("n",)]).check(x)


MODES = "constant symmetric edge smooth wrap reflect antisymmetric antireflect line".split()


@pytest.mark.parametrize("seed", range(18))
def test_upfirdn(seed):
    rng = np.random.default_rng(seed)
    up, down = [(1, 1), (3, 2), (1, 5), (4, 1), (4, 6), (160, 147), (2, 41)][seed % 7]
    h = noise(int(rng.integers(1, 12 * up + 30)), rng.choice(["float32", "float64", "complex64"]))
    mode, cval = MODES[seed % 9], seed % 2 * 1.5
    dtype = str(rng.choice(["float32", "float64", "int16", "complex128"]))
    assert_like_scipy(
        lambda x: signal.upfirdn(h, x, up, down, 0, mode, cval),
        ("n", 2),
        sizes=(50, 2, 3, 333),
        dtype=dtype,
        tolerance=2e-5,
    )


def test_upfirdn_with_taps_of_a_free_length():
    sizes = [(40, 7), (1, 1), (5, 300)]
    assert_like_scipy(lambda x, h: signal.upfirdn(h, x, 3, 2), ("n",), ("m",), sizes=sizes)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: signal.lfilter(B, [0, 1], x),
        lambda x: signal.lfilter(B, A, x, zi=np.zeros((4, 2))),
        lambda x: signal.lfilter([[1.0]], A, x),
        lambda x: signal.lfilter([1], [1, 2], x.astype(int)),
        lambda x: signal.sosfilt(2 * SOS, x),
        lambda x: signal.sosfilt(SOS, x, zi=np.zeros((3, 2))),
        lambda x: signal.upfirdn([1], x, 0),
        lambda x: signal.upfirdn([1], x, mode="mirror"),
    ],
)
def test_bad_arguments_raise(call):
    with pytest.raises(gb.GraphBuilderError):
        Traced(call, ["float64"], [(4, "n")])


COMPOSED = {
    "filtfilt": lambda x: signal.filtfilt(B, A, x),
    "sosfiltfilt": lambda x: signal.sosfiltfilt(SOS, x.T, 0, "even"),
    "resample_poly": lambda x: signal.resample_poly(x, 3, 7, 1, padtype="mean"),
    "resample": lambda x: signal.resample(x, 40, axis=1),
    "decimate": lambda x: signal.decimate(x, 3),
    "savgol_filter": lambda x: signal.savgol_filter(x, 7, 2, deriv=1),
    "hilbert": signal.hilbert,
    "detrend": lambda x: (signal.detrend(x), signal.detrend(x.T, 0, bp=[9, 8, 20])),
    "medfilt": lambda x: (signal.medfilt(x[0], 5), signal.medfilt2d(x)),
    "wiener": lambda x: signal.wiener(x, (1, 5)),
    "istft": lambda x: signal.istft(signal.stft(x, nperseg=16)[2])[1],
}


@pytest.mark.parametrize(("index", "name"), list(enumerate(COMPOSED)))
def test_scipys_python_above_the_filters(index, name):
    assert_like_scipy(COMPOSED[name], (2, "n"), sizes=(40, 33, 150), dtype=("float64", "float32")[index % 2])


def test_coefficients_that_are_weights_get_a_gradient():
    g, x = gb.GraphBuilder(21), noise(40)
    b = g.constant(np.array([0.5, 0.25]))
    g.output(gb.grad(gb.trace(signal.lfilter)(b, [1, -0.5], g.input("x", np.float64, ("n",))).sum(), b))
    expected = [signal.lfilter(unit, [1, -0.5], x).sum() for unit in np.eye(2)]
    np.testing.assert_allclose(run(g, x=x)[0], expected)


def test_gradients_and_batching():
    assert_transforms(lambda x: signal.sosfilt(SOS, x), noise(70))
    assert_transforms(lambda x, b, a: signal.lfilter(b, a, x), noise(70), *signal.butter(2, 0.3))
    assert_transforms(lambda x, b, a: signal.lfilter(b, a, x), noise(9), B, A)
    assert_transforms(lambda x, h: signal.upfirdn(h, x, 2, 3), noise(40), noise(7))
