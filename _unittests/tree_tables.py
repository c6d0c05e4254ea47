"""Tables on which trees are hard to get right: rounded values, gaps, and rows on and beside the thresholds."""

import numpy as np

WIDTH = 5


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def drawn(rng, **choices):
    return {name: pick(rng, *values) for name, values in choices.items()}


def training_rows(rng, count=150, gaps=False, dtype=np.float64):
    """The last two columns hold the codes of categories. Also an amount that depends on all."""
    x = np.round(rng.normal(size=(count, WIDTH)) * 2, pick(rng, 0, 1))
    x[:, -2], x[:, -1] = rng.integers(0, 4, count), rng.integers(0, pick(rng, 9, 70), count)
    amounts = x[:, 0] - x[:, 1] * (x[:, 2] > 0) + x[:, -2] % 2 * 2 + np.sin(x[:, -1] * 5) * 3 + rng.normal(size=count)
    if gaps:
        is_gap = rng.random(x.shape) < [0.15, 0, 0.1, 0, 0.1]
        x[is_gap], amounts = np.nan, amounts + 3 * is_gap[:, 0]
    return x.astype(dtype), amounts


def classes_of(amounts, count):
    return np.digitize(amounts, np.quantile(amounts, np.arange(1, count) / count))


def new_rows(rng, x, *special, count=600):
    """The training rows, mixtures of them, their midpoints and the neighbours of those, and the special values."""
    first, second = (np.take_along_axis(x, rng.integers(len(x), size=(count, x.shape[1])), 0) for _ in range(2))
    if x.dtype.kind != "f":
        return np.vstack([x, first, second + 1])
    middle = (first + second) / 2
    beside = np.nextafter(middle, rng.choice([-99, 99], middle.shape).astype(x.dtype))
    odd = np.where(rng.random(first.shape) < 0.3, rng.choice([0.0, -0.0, -0.5, -1, 300, *special], first.shape), first)
    return np.vstack([x, first, middle, beside, odd]).astype(x.dtype)
