# mypy: ignore-errors
"""Audio and other signals."""

import math

import numpy as np

from routines.registry import routine


def _mel_filters(bands, n_fft, rate):
    mels = np.linspace(0, 2595 * math.log10(1 + rate / 2 / 700), bands + 2)
    bins = np.floor((n_fft + 1) * 700 * (10 ** (mels / 2595) - 1) / rate).astype(int)
    bank = np.zeros((bands, n_fft // 2 + 1))
    for m in range(1, bands + 1):
        for k in range(bins[m - 1], bins[m]):
            bank[m - 1, k] = (k - bins[m - 1]) / (bins[m] - bins[m - 1])
        for k in range(bins[m], bins[m + 1]):
            bank[m - 1, k] = (bins[m + 1] - k) / (bins[m + 1] - bins[m])
    return bank


@routine(("float", ("n",)), size=160_000)
def mfcc(signal, length=128, step=64):
    signal = np.append(signal[0], signal[1:] - 0.97 * signal[:-1])
    count = int(np.ceil(float(np.abs(len(signal) - length)) / step))
    padded = np.append(signal, np.zeros(count * step + length - len(signal)))
    indices = np.tile(np.arange(length), (count, 1)) + np.tile(np.arange(0, count * step, step), (length, 1)).T
    frames = padded[indices.astype(np.int32, copy=False)]
    frames *= np.hamming(length)
    energies = np.dot(np.absolute(np.fft.rfft(frames, length)) ** 2 / length, _mel_filters(10, length, 8000).T)
    energies = 20 * np.log10(np.where(energies == 0, np.finfo(float).eps, energies))
    return energies @ np.cos(np.pi / 10 * np.outer(np.arange(10) + 0.5, np.arange(1, 6)))


@routine(("float", ("n",)), size=160_000)
def frame_energy(y, length=8, hop=4):
    count = 1 + (len(y) - length) // hop
    frames = np.lib.stride_tricks.as_strided(y, shape=(count, length), strides=(hop * y.strides[0], y.strides[0]))
    crossings = np.mean(np.abs(np.diff(np.signbit(frames).astype(int), axis=1)), axis=1)
    return np.sqrt(np.mean(frames**2, axis=1)), crossings


@routine(("float", ("n",)), size=65_536)
def low_pass(x):
    spectrum = np.fft.rfft(x)
    spectrum[np.fft.rfftfreq(len(x), d=1 / 100) > 21] = 0
    spectrum[0] *= 0.5
    return np.fft.irfft(spectrum, n=len(x))


@routine(("float", ("n",)), size=65_536)
def envelope(x):
    n = x.shape[-1]
    h = np.zeros(n)
    h[0] = 1
    h[1 : (n + 1) // 2] = 2
    analytic = np.fft.ifft(np.fft.fft(x) * h)
    return np.abs(analytic), analytic.imag


@routine(("float", ("n",)), size=50_000)
def autocorrelation(x):
    n = len(x)
    size = 1 << (2 * n - 1).bit_length()
    f = np.fft.fft(x - np.mean(x), n=size)
    result = np.fft.ifft(f * np.conjugate(f))[:n].real
    result /= result[0]
    return result


@routine(("float", ("n",)), size=160_000)
def trim_and_fade(audio):
    loud = np.flatnonzero(np.abs(audio) > 0.1 * np.abs(audio).max())
    audio = audio[loud[0] : loud[-1] + 1].copy()
    fade = min(100, len(audio) // 2)
    audio[:fade] *= np.linspace(0.0, 1.0, fade)
    audio[-fade:] *= np.linspace(1.0, 0.0, fade)
    audio /= max(np.max(np.abs(audio)), 1e-8)
    return audio


@routine(("float", ("n", 2)), size=160_000)
def resample(stereo, rate=44100, target=16000):
    mono = stereo.mean(axis=1) if stereo.ndim > 1 else stereo
    count = math.ceil(len(mono) * target / rate)
    out = np.interp(np.linspace(0, len(mono) - 1, count), np.arange(len(mono)), mono)
    return np.sign(out) * np.log1p(255 * np.abs(out)) / np.log1p(255)


@routine(("float", ("n",)))
def peaks(x):
    is_peak = np.r_[False, (x[1:-1] > x[:-2]) & (x[1:-1] > x[2:]), False]
    (places,) = np.where(is_peak)
    return places, x[places], np.diff(places, prepend=0)


@routine(("float", ("n", 8)), size=20_000)
def overlap_add(frames, hop=4):
    count, length = frames.shape
    out = np.zeros((count - 1) * hop + length)
    norm = np.zeros_like(out)
    index = hop * np.arange(count)[:, None] + np.arange(length)
    np.add.at(out, index, frames * np.hanning(length))
    np.add.at(norm, index, np.broadcast_to(np.hanning(length) ** 2, frames.shape))
    covered = norm > 1e-6
    out[covered] /= norm[covered]
    return out


@routine(("float", ("n", 40)), size=3000)
def pad_or_trim(features, length=12):
    out = np.zeros((length, features.shape[1]), dtype=features.dtype)
    used = min(len(features), length)
    out[:used] = features[:used]
    padded = np.pad(features, ((0, -len(features) % 4), (0, 0)))
    return out, np.arange(length) < used, padded.reshape(-1, 4 * features.shape[1])


@routine(("float", ("n",)))
def median_filter(x, k=5):
    columns = np.zeros((len(x), k), dtype=x.dtype)
    columns[:, k // 2] = x
    for i in range(k // 2):
        j = k // 2 - i
        columns[j:, i], columns[:j, i] = x[:-j], x[0]
        columns[:-j, -(i + 1)], columns[-j:, -(i + 1)] = x[j:], x[-1]
    return np.median(columns, axis=1)
