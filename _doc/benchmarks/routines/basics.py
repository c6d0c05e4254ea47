# mypy: ignore-errors
"""Assignment, aliases, sizes as numbers, and the most used functions."""

import math

import numpy as np

from routines.registry import routine


@routine(("float", ("n", 4)))
def corners(boxes):
    out = np.empty_like(boxes)
    half = boxes[..., 2:] / 2
    out[..., :2] = boxes[..., :2] - half
    out[..., 2:] = boxes[..., :2] + half
    return out


@routine(("float", ("n",)))
def on_circle(angles):
    points = np.zeros((len(angles), 3))
    points[:, 0] = np.cos(angles)
    points[:, 1] = np.sin(angles)
    return points


@routine(("float", ("n", 4)))
def clip_outliers(x):
    x = np.array(x)
    low, high = np.percentile(x, [10, 90])
    x[x < low] = low
    x[x > high] = high
    return x


def _center(a):
    a -= a.mean(axis=0)


@routine(("float", ("n", 4)))
def changed_through_aliases(x):
    x = x.copy()
    _center(x)
    first = x[:, 0]
    first *= 2
    x.T[1] += 1
    return x, first


@routine(("float", ("n",)))
def diffuse(u):
    u = u.copy()
    for _ in range(3):
        u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


@routine(("float", (4,)), ("covariance", (4, 4)), ("float", (2,)))
def kalman_update(state, covariance, seen):
    h = np.eye(2, 4)
    gain = covariance @ h.T @ np.linalg.inv(h @ covariance @ h.T + np.eye(2))
    return state + gain @ (seen - h @ state), (np.eye(4) - gain @ h) @ covariance


@routine(("float", ("n", 3)), ("float", ("n",)))
def ridge(x, y):
    design = np.column_stack([np.ones(len(x)), x])
    return np.linalg.solve(design.T @ design + 0.1 * np.eye(4), design.T @ y)


@routine(("float", ("n", 3)))
def whiten(x):
    x = np.asarray(x) - np.mean(x, axis=0)
    values, vectors = np.linalg.eigh(np.cov(x, rowvar=False))
    return x @ vectors @ np.diag(values**-0.5) @ vectors.T


@routine(("float", ("n",)), ("sorted", (6,)), ("float", (6,)))
def interpolate(x, knots, values):
    i = np.clip(np.searchsorted(knots, x) - 1, 0, len(knots) - 2)
    return values[i] + (x - knots[i]) / (knots[i + 1] - knots[i]) * (values[i + 1] - values[i]), np.interp(
        x, knots, values
    )


@routine(("float", ("n",)))
def running_means(x):
    total = np.cumsum(np.insert(x, 0, 0))
    return (
        (total[3:] - total[:-3]) / 3,
        np.convolve(x, np.ones(3) / 3, "valid"),
        np.cumsum(x) / np.arange(1, len(x) + 1),
    )


@routine(("float", ("n",)))
def standard_error(x):
    return x.std(ddof=1) / np.sqrt(x.size), x.mean() / math.sqrt(len(x)), x * x.shape[0] ** -0.5


@routine(("float", ("n",)))
def density(x):
    counts, edges = np.histogram(x, bins=5)
    return counts / counts.sum() / np.diff(edges)


@routine(("label", ("n",)), ("label", ("n",)))
def confusion(truth, guess):
    table = np.zeros((4, 4), np.int64)
    np.add.at(table, (truth, guess), 1)
    return table, np.eye(4)[truth], np.bincount(guess, minlength=4)


@routine(("float", ("n", 4)), ("float", (3, 4)))
def kmeans_step(x, centers):
    nearest = np.linalg.norm(x[:, None] - centers[None], axis=2).argmin(1)
    return np.array(
        [x[nearest == k].sum(0) / max(1, np.count_nonzero(nearest == k)) for k in range(len(centers))], np.float32
    )


@routine(("float", ("n", 3)), size=1000)
def nearest_neighbour(x):
    distances = ((x[:, None] - x) ** 2).sum(-1)
    np.fill_diagonal(distances, np.inf)
    return distances.argmin(1)


@routine(("gaps", ("n", 3)))
def impute(x):
    x = x.copy()
    rows, columns = np.where(np.isnan(x))
    x[rows, columns] = np.nanmean(x, axis=0)[columns]
    return x


@routine(("float", ("n", 64)), size=10000)
def log_spectrogram(audio):
    frames = np.lib.stride_tricks.sliding_window_view(audio, 16, axis=1)[:, ::8] * np.hanning(16).astype(np.float32)
    return np.log10(np.maximum(np.abs(np.fft.rfft(frames)) ** 2, 1e-2))


@routine(("pixel", ("n", 6, 6, 3)), size=10000)
def prepare_images(images):
    x = images[..., ::-1].astype(np.float32)
    x /= 255
    x -= np.array([0.485, 0.456, 0.406])
    canvas = np.full((len(x), 8, 8, 3), 0.5, np.float32)
    canvas[:, 1:7, 1:7] = x
    return np.ascontiguousarray(canvas.transpose(0, 3, 1, 2))


@routine(("float", ("n", 4)))
def positions(x):
    length, width = x.shape
    angles = np.arange(length)[:, None] / 10000 ** (np.arange(0, width, 2) / width)
    table = np.zeros((length, width), dtype=x.dtype)
    table[:, 0::2], table[:, 1::2] = np.sin(angles), np.cos(angles)
    return x + table


@routine(("float", ("n", 10)), size=20000)
def keep_top_three(logits):
    rest = np.argsort(-logits, axis=1)[:, 3:]
    logits = logits.copy()
    np.put_along_axis(logits, rest, -np.inf, axis=1)
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    np.divide(weights, weights.sum(axis=1, keepdims=True), out=weights)
    return weights
