# mypy: ignore-errors
"""Routines whose time goes to one kernel: a contraction, an order statistic, a transform or a convolution."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from routines.registry import routine


@routine(("float", ("n", 3)), ("float", ("n", 3, 3)), size=50_000)
def rotate_each(points, matrices):
    moved = np.einsum("nij,nj->ni", matrices, points)
    return moved, np.einsum("ni,nij,nj->n", points, matrices, points)


@routine(("float", ("n", 16)), ("float", (8, 16)), ("covariance", (8, 16, 16)), size=5000)
def mahalanobis(x, means, precisions):
    offsets = x[:, None] - means
    return np.einsum("nki,kij,nkj->nk", offsets, precisions, offsets)


@routine(("float", ("n", 64)), ("float", (20, 64)), size=2000)
def retrieve(documents, queries, k=5):
    scores = (queries[:, None, :] * documents[None, :, :]).sum(-1)
    best = np.argsort(scores, axis=1)[:, ::-1][:, :k]
    return best, np.take_along_axis(scores, best, 1)


@routine(("float", ("n",)), size=50_000)
def hampel(x, width=7):
    windows = sliding_window_view(x, width)
    centers = np.median(windows, axis=1)
    spread = 1.4826 * np.median(np.abs(windows - centers[:, None]), axis=1)
    inner = x[width // 2 : -(width // 2)]
    return np.where(np.abs(inner - centers) > 3 * spread, centers, inner)


@routine(("pixel", ("n", 320)), size=240)
def despeckle(gray):
    h, w = gray.shape
    padded = np.pad(gray, 1, "edge")
    return np.median([padded[i : i + h, j : j + w] for i in range(3) for j in range(3)], axis=0).astype(np.uint8)


@routine(("float", ("n",)), size=200_000)
def box_plot(x):
    low, middle, high = np.percentile(x, [25, 50, 75])
    return middle, np.count_nonzero((x < low - 1.5 * (high - low)) | (x > high + 1.5 * (high - low)))


@routine(("float", ("n", 100)), size=5000)
def margins(logits):
    two = np.partition(logits, -2, axis=1)[:, -2:]
    return two.max(axis=1) - two.min(axis=1)


@routine(("token", ("n",)))
def commonest_pairs(tokens):
    pairs, counts = np.unique(tokens[:-1] * 50 + tokens[1:], return_counts=True)
    best = np.argsort(-counts, kind="stable")[:5]
    return pairs[best], counts[best]


@routine(("float", ("n",)), size=160_000)
def spectral_centroid(audio, length=1024, hop=256):
    frames = sliding_window_view(np.pad(audio, length // 2), length)[::hop] * np.hanning(length).astype(np.float32)
    power = np.abs(np.fft.rfft(frames)) ** 2
    return (power * np.arange(length // 2 + 1, dtype=np.float32)).sum(1) / power.sum(1)


@routine(("float", ("n",)), ("float", ("n",)), size=48_000)
def time_delay(a, b):
    cross = np.fft.rfft(a, 2 * len(a)) * np.conj(np.fft.rfft(b, 2 * len(a)))
    return np.fft.irfft(cross / (np.abs(cross) + 1e-9))


@routine(("unit", ("n", 256)), size=256)
def blur_by_spectrum(image):
    rows, columns = np.fft.fftfreq(image.shape[0])[:, None], np.fft.rfftfreq(image.shape[1])
    gains = np.exp(-200 * (rows**2 + columns**2)).astype(image.dtype)
    return np.fft.irfft2(np.fft.rfft2(image) * gains, image.shape)


@routine(("float", ("n",)), ("float", (200,)))
def matched_filter(x, template):
    energy = np.convolve(x**2, np.ones(len(template)), "full")
    return np.correlate(x, template, "full") / np.sqrt(energy + 1)
