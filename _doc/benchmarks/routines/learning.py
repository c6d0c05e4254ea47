# mypy: ignore-errors
"""Clustering, fitting and small networks."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from routines.registry import routine


@routine(("float", ("n", 4)), size=20_000)
def kmeans(x, k=3):
    centers = x[:k].copy()
    for _ in range(3):
        labels = np.argmin([np.sum((x - center) ** 2, axis=1) for center in centers], axis=0)
        for j in range(k):
            centers[j] = x[labels == j].mean(axis=0)
    return centers, labels


@routine(("float", ("n", 3)), ("label", ("n",)), size=1000)
def nearest_vote(x, y, k=3):
    squares = np.einsum("ij,ij->i", x, x)
    distances = squares[:, None] - 2 * x.dot(x.T) + squares
    distances[np.arange(len(x)), np.arange(len(x))] = np.inf
    votes = y[np.argpartition(distances, k, axis=1)[:, :k]]
    return np.apply_along_axis(lambda row: np.bincount(row, minlength=4).argmax(), 1, votes)


def _sigmoid(z):
    out = np.empty_like(z)
    positive = z >= 0
    out[positive] = 1 / (1 + np.exp(-z[positive]))
    e = np.exp(z[~positive])
    out[~positive] = e / (1 + e)
    return out


@routine(("float", ("n", 4)), ("label", ("n",)), size=20_000)
def logistic_regression(x, y):
    x = np.c_[np.ones(x.shape[0]), x]
    w = np.zeros(x.shape[1])
    for _ in range(4):
        w -= 0.5 * x.T @ (_sigmoid(x @ w) - (y > 1)) / len(y)
    return w


@routine(("float", ("n", 4)), ("label", ("n",)))
def cross_entropy(logits, y):
    p = np.exp(logits - np.max(logits, axis=1, keepdims=True))
    p /= np.sum(p, axis=1, keepdims=True)
    n = logits.shape[0]
    loss = -np.sum(np.log(p[np.arange(n), y])) / n
    p[np.arange(n), y] -= 1
    one_hot = np.zeros((y.size, y.max() + 1))
    one_hot[np.arange(y.size), y] = 1
    return loss, p / n, one_hot


class Dense:
    def __init__(self, rng, inputs, outputs):
        self.w, self.b = rng.normal(size=(inputs, outputs)) * inputs**-0.5, np.zeros(outputs)

    def __call__(self, x):
        self.x = np.atleast_2d(x)
        return self.x @ self.w + self.b

    def backward(self, dy, rate):
        dx = dy @ self.w.T
        self.w -= rate * self.x.T @ dy
        self.b -= rate * dy.sum(0)
        return dx


@routine(("float", ("n", 16)), ("float", ("n", 1)), size=5000)
def training_step(x, y):
    rng = np.random.default_rng(0)
    layers = Dense(rng, 16, 32), Dense(rng, 32, 1)
    hidden = layers[0](x)
    hidden[hidden < 0] = 0
    dh = layers[1].backward(2 * (layers[1](hidden) - y) / len(x), 0.1)
    dh[hidden <= 0] = 0
    layers[0].backward(dh, 0.1)
    return [weights for layer in layers for weights in (layer.w, layer.b)]


@routine(("float", ("n", 64)), size=256)
def causal_attention(x, heads=4):
    w = np.random.RandomState(0).randn(64, 192).astype(np.float32) / 8
    q, k, v = (np.stack(np.split(part, heads, axis=-1)) for part in np.split(x @ w, 3, axis=-1))
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]).astype(x.dtype)
    scores += (1 - np.tri(x.shape[0], dtype=x.dtype)) * -1e10
    np.exp(scores - scores.max(-1, keepdims=True), scores)
    return np.hstack(list(scores / scores.sum(-1, keepdims=True) @ v))


@routine(("float", ("n", 5, 8)), size=2000)
def lstm(x, width=8):
    w = np.random.default_rng(1).normal(size=(16, 4 * width)).astype(np.float32) / 4
    batch, steps, _ = x.shape
    h, c = np.zeros((2, batch, width), np.float32)
    out = np.empty((batch, steps, width), np.float32)
    for t in range(steps):
        gates = np.hstack((x[:, t], h)) @ w
        gates[:, width:] = 1 / (1 + np.exp(-gates[:, width:]))
        candidate, keep, admit, show = np.hsplit(gates, 4)
        c *= keep
        c += admit * np.tanh(candidate)
        out[:, t, :] = h = show * np.tanh(c)
    return out


@routine(("float", ("n", 2, 8, 8)), size=500)
def convolve_and_pool(images, k=3):
    filters = np.random.default_rng(2).normal(size=(4, 2, k, k))
    n, c, h, w = images.shape
    padded = np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)], "constant")
    columns = np.zeros((n, c, k, k, h, w))
    for y in range(k):
        for x in range(k):
            columns[:, :, y, x, :, :] = padded[:, :, y : y + h, x : x + w]
    out = columns.transpose(0, 4, 5, 1, 2, 3).reshape(n * h * w, -1) @ filters.reshape(4, -1).T
    return out.reshape(n, h // 2, 2, w // 2, 2, -1).max(axis=(2, 4))


@dataclass
class Scaler:
    data: np.ndarray

    @property
    def spread(self):
        spread = np.asarray(np.ptp(self.data, axis=0))
        spread[spread == 0.0] = 1.0
        return spread

    def transform(self, x):
        return (np.array(x, dtype=np.float64) - self.data.min(axis=0)) / self.spread


@routine(("float", ("n", 4)))
def pipeline(x):
    steps = [np.tanh, lambda a: Scaler(a).transform(a), lambda a: np.hstack([np.ones((len(a), 1)), a, a**2])]
    return reduce(lambda a, step: step(a), steps, x)


@routine(("float", ("n", 2)), ("float", (3, 2)), ("covariance", (3, 2, 2)), size=20_000)
def responsibilities(x, means, covariances):
    logs = np.empty((len(x), len(means)))
    for k, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
        lower = np.linalg.cholesky(covariance)
        z = np.linalg.solve(lower, (x - mean).T)
        logs[:, k] = -0.5 * np.sum(z**2, axis=0) - np.log(np.diag(lower)).sum()
    return np.exp(logs - np.logaddexp.reduce(logs, axis=1)[:, None])


@routine(("float", ("n", 16)), size=20_000)
def quantize_rows(w):
    scale = np.abs(w).max(axis=1, keepdims=True) / 7
    q = np.rint(w / scale)
    np.clip(q, -8, 7, out=q)
    q = (q + 8).astype(np.uint8)
    return q[:, 0::2] | (q[:, 1::2] << 4), scale.squeeze()
