# mypy: ignore-errors
"""Statistics and finance."""

from math import erf, exp, log, sqrt

import numpy as np

from routines.registry import routine


@routine(("float", ("n", 4)))
def robust_scores(x):
    median = np.median(x, axis=0)
    scores = 0.6745 * (x - median) / np.median(np.abs(x - median), axis=0)
    return scores, x[(np.abs(scores) < 2).all(axis=1)]


@routine(("float", ("n",)), ("float", ("n",)))
def spearman(x, y):
    def ranks(a):
        out = np.empty(len(a), dtype=float)
        out[np.argsort(a, kind="stable")] = np.arange(1, len(a) + 1)
        return out

    n = len(x)
    return 1 - 6 * np.sum((ranks(x) - ranks(y)) ** 2) / (n * (n**2 - 1)), np.corrcoef(x, y)[0, 1]


@routine(("float", ("n",)), ("float", ("n",)))
def welch(a, b):
    va, vb = a.var(ddof=1) / len(a), b.var(ddof=1) / b.size
    t = float(a.mean() - b.mean()) / sqrt(va + vb)
    return t, 1 - erf(abs(t) / sqrt(2)), (va + vb) ** 2 / (va**2 / (len(a) - 1) + vb**2 / (len(b) - 1))


@routine(("unit", ("n",)))
def adjusted_p_values(p):
    p = np.asarray(p, dtype=np.float64)
    order = p.argsort()[::-1]
    adjusted = np.empty_like(p)
    adjusted[order] = np.minimum(1, np.minimum.accumulate(float(len(p)) / np.arange(len(p), 0, -1) * p[order]))
    return adjusted


@routine(("label", ("n",)), ("float", ("n",)))
def roc_auc(labels, scores):
    hits = (labels > 1)[np.argsort(-scores, kind="mergesort")]
    tpr, fpr = (np.concatenate(([0], np.cumsum(each) / max(each.sum(), 1))) for each in (hits, ~hits))
    return np.trapezoid(tpr, fpr)


@routine(("label", ("n",)), ("float", ("n", 3)))
def group_means(groups, x):
    names, inverse, counts = np.unique(groups, return_inverse=True, return_counts=True)
    sums = np.zeros((len(names), x.shape[1]))
    np.add.at(sums, inverse, x)
    p = counts / counts.sum()
    return x - (sums / counts[:, None])[inverse], -np.sum(p * np.log2(p))


@routine(("gaps", ("n",)))
def fill_gaps(y):
    y = np.array(y, copy=True)
    missing = np.isnan(y)
    last = np.where(~missing, np.arange(len(y)), 0)
    np.maximum.accumulate(last, out=last)
    carried = y[last]
    y[missing] = np.interp(missing.nonzero()[0], (~missing).nonzero()[0], y[~missing])
    return y, carried


@routine(("float", ("n",)))
def trimmed_mean(x):
    x = x.copy()
    x.sort()
    cut = int(0.2 * len(x))
    gini = (2 * np.arange(1, x.size + 1) - x.size - 1).dot(x) / x.size**2
    return x[cut : len(x) - cut].mean(), x[len(x) // 2], gini


@routine(("float", ("n", 5)), size=20_000)
def principal_components(x):
    centered = x - x.mean(0)
    _, s, vt = np.linalg.svd(centered, full_matrices=False)
    vt *= np.sign(vt[range(len(vt)), np.argmax(np.abs(vt), axis=1)])[:, np.newaxis]
    return centered @ vt[:2].T, s**2 / (len(x) - 1)


@routine(("float", ("n",)), size=5000)
def kernel_density(x):
    width = 1.06 * np.std(x) * len(x) ** (-1 / 5)
    grid = np.linspace(x.min() - width, x.max() + width, 64)
    return np.exp(-0.5 * np.square(np.subtract.outer(grid, x) / width)).sum(1) / (len(x) * width * sqrt(2 * np.pi))


@routine(("price", ("n",)))
def drawdown(prices):
    returns = np.zeros_like(prices)
    returns[1:] = prices[1:] / prices[:-1] - 1
    peak = np.maximum.accumulate(prices)
    end = np.argmax(peak - prices)
    sharpe = sqrt(252) * returns.mean() / returns.std()
    return (
        (prices - peak) / peak,
        prices[: end + 1].argmax(),
        sharpe,
        returns[returns <= np.quantile(returns, 0.05)].mean(),
    )


@routine(("price", ("n",)))
def bollinger(prices, window=5):
    windows = np.lib.stride_tricks.sliding_window_view(prices, window)
    bands = np.full((len(prices), 2), np.nan)
    bands[window - 1 :] = windows.mean(-1)[:, None] + np.array([-2, 2]) * windows.std(-1)[:, None]
    signal = np.zeros(len(prices), dtype=np.int8)
    signal[prices < bands[:, 0]] = 1
    signal[prices > bands[:, 1]] = -1
    return bands, signal


@routine(("price", (3,)))
def option_price(market, steps=12):
    spot, strike, rate = float(market[0]), market[1].item(), log(market[2]) / 100
    up = exp(0.3 * sqrt(1 / steps))
    p = (exp(rate / steps) - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(steps, -steps - 1, -2)
    values = np.maximum(strike - prices, 0)
    for i in reversed(range(steps)):
        prices = prices[:-1] / up
        values[: i + 1] = exp(-rate / steps) * (p * values[: i + 1] + (1 - p) * values[1 : i + 2])
        np.maximum(values[: i + 1], strike - prices, out=values[: i + 1])
    return values[0]


@routine(("price", ("n", 4)), size=20_000)
def least_variance(prices):
    covariance = np.cov(np.diff(np.log(prices.astype(float)), axis=0).T)
    covariance[np.diag_indices_from(covariance)] += 1e-4
    covariance.flat[:: len(covariance) + 1] *= 1.1
    weights = np.linalg.inv(covariance).dot(np.ones(prices.shape[1]))
    weights /= sum(weights)
    return weights
