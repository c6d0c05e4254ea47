import numpy as np
import pytest
from scipy import signal
from traced_like_scipy import Traced, assert_like_scipy, assert_transforms, noise

WINDOW = signal.windows.hamming(12)
SPECTRA = {
    "welch": lambda x: signal.welch(x, 100),
    "median": lambda x: signal.welch(x, 8, "hamming", 15, 4, 20, "linear", scaling="spectrum", average="median"),
    "welch with a window": lambda x: signal.welch(x.T, window=WINDOW, detrend=False, return_onesided=False, axis=0),
    "csd": lambda x: signal.csd(x, x[:, 2:] ** 2, nperseg=16, average="median"),
    "coherence": lambda x: signal.coherence(x, x**2, nperseg=6),
    "periodogram": lambda x: signal.periodogram(x, 10, ("kaiser", 4)),
    "periodogram of a length": lambda x: signal.periodogram(x.T, nfft=24, axis=0),
    "spectrogram": lambda x: signal.spectrogram(x, 50, nperseg=32),
    "magnitudes": lambda x: signal.spectrogram(x.T, 2, WINDOW, noverlap=7, axis=0, mode="magnitude"),
    "stft": lambda x: signal.stft(x, nperseg=20),
    "odd stft": lambda x: signal.stft(x, 3, "bartlett", 9, 2, 16, "constant", boundary="odd", scaling="psd"),
    "stft without padding": lambda x: signal.stft(x, window=WINDOW, nperseg=12, boundary=None, padded=False),
}


@pytest.mark.parametrize(("index", "name"), list(enumerate(SPECTRA)))
def test_spectra(index, name):
    dtype = ("float32", "float64", "complex64", "int16")[index % 4]
    assert_like_scipy(SPECTRA[name], (2, "n"), sizes=(70, 13, 20, 600), dtype=dtype)


@pytest.mark.parametrize("seed", range(8))
def test_short_time_fft(seed):
    window = np.pad(signal.get_window("hann", 9 + seed), (seed // 3 * 2, 0))
    mode, padding = (
        ("onesided", "twosided", "centered", "onesided2X")[seed % 4],
        ("zeros", "edge", "even", "odd")[seed // 2],
    )
    transform = signal.ShortTimeFFT(
        window,
        1 + seed,
        10,
        fft_mode=mode,
        mfft=len(window) + seed % 3,
        scale_to="psd",
        phase_shift=[0, None, 2][seed % 3],
    )

    def function(x):
        part = transform.spectrogram(x, detr="linear", p0=0, p1=2, k_offset=1)
        return transform.stft(x, padding=padding), part, transform.t(len(x)), transform.k_max(len(x))

    assert_like_scipy(function, ("n",), sizes=range(30, 39))


def test_a_long_signal_is_one_transform():
    assert len(Traced(lambda x: signal.welch(x)[1], ["float32"], [(100_000,)]).model.graph.node) < 100


def test_what_scipy_refuses_fails_the_run():
    traced = Traced(lambda x: signal.welch(x, nperseg=16, noverlap=8), ["float64"], [("n",)])
    for n, reason in ((8, "noverlap"), (0, "at_least_one_sample|indow")):
        with pytest.raises(Exception, match=reason):
            traced(noise(n))


def test_gradient_and_batching():
    assert_transforms(lambda x: signal.welch(x, nperseg=8)[1], noise(30))
