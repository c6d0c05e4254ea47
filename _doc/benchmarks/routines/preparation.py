# mypy: ignore-errors
"""Tables, images and sequences, as they are prepared and scored."""

import numpy as np

from routines.registry import routine


@routine(("pixel", ("n", 320, 3)), size=480)
def grayscale_and_threshold(image):
    gray = 0.299 * image[..., 0] + 0.587 * image[..., 1] + 0.114 * image[..., 2]
    return np.where(gray > gray.mean(), 255, 0).astype(np.uint8)


@routine(("unit", ("n", 64, 64, 3)), size=32)
def average_pool(images):
    n, h, w, c = images.shape
    return images.reshape(n, h // 2, 2, w // 2, 2, c).mean(axis=(2, 4))


@routine(("float", ("n", 8, 32, 32)), size=32)
def max_pool(x):
    n, c, h, w = x.shape
    return x.reshape(n, c, h // 2, 2, w // 2, 2).max(axis=(3, 5))


@routine(("pixel", ("n", 160, 3)), size=240)
def upscale_and_flip(image):
    return np.fliplr(image.repeat(2, axis=0).repeat(2, axis=1)).copy()


@routine(("unit", ("n", 320, 4)), ("unit", ("n", 320, 3)), size=480)
def alpha_blend(front, back):
    alpha = front[..., 3:]
    out = front[..., :3] * alpha + back * (1 - alpha)
    return np.clip(out, 0, 1) ** (1 / 2.2) * 255


@routine(("pixel", ("n", 320, 3)), size=480)
def reflect_and_rotate(image):
    return np.rot90(np.pad(image, ((4, 4), (4, 4), (0, 0)), mode="reflect")).astype(np.float32)


@routine(("label", ("n", 320)), size=480)
def dilate_and_count(labels):
    mask = labels == 0
    grown = mask.copy()
    grown[1:] |= mask[:-1]
    grown[:-1] |= mask[1:]
    grown[:, 1:] |= mask[:, :-1]
    grown[:, :-1] |= mask[:, 1:]
    return grown, grown.sum(), grown.any(axis=0), grown.all(axis=1)


@routine(("label", ("n",)), ("label", ("n",)))
def f1_scores(truth, guess):
    scores = []
    for label in range(4):
        hits = np.sum((truth == label) & (guess == label))
        scores.append(2 * hits / (np.sum(truth == label) + np.sum(guess == label) + 1e-9))
    return np.array(scores), np.mean(truth == guess)


@routine(("float", ("n",)), ("float", ("n",)))
def losses(guess, truth):
    error = guess - truth
    huber = np.where(np.abs(error) <= 1, 0.5 * error**2, np.abs(error) - 0.5)
    return huber.mean(), np.logaddexp(0, -guess * np.sign(truth)).mean(), np.abs(error).max()


@routine(("float", ("n", 64)), size=2000)
def activations(x):
    gelu = 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))
    return gelu, np.where(x > 0, x, np.expm1(x)), np.log1p(np.exp(x))


@routine(("float", ("n", 6)), size=50_000)
def moments(x):
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    return (z**3).mean(axis=0), (z**4).mean(axis=0) - 3


@routine(("label", ("n",)))
def run_lengths(labels):
    starts = np.concatenate(([0], np.flatnonzero(labels[1:] != labels[:-1]) + 1))
    return labels[starts], np.diff(np.append(starts, len(labels)))


@routine(("float", ("n", 8)), size=20_000)
def wealth(returns):
    value = np.cumprod(1 + returns / 1000, axis=0)
    return (1 - value / np.maximum.accumulate(value, axis=0)).max(axis=0)


@routine(("float", ("n",)), size=2000)
def moving_average(x, alpha=0.1):
    out = np.empty_like(x)
    out[0] = x[0]
    for i in range(1, len(x)):
        out[i] = alpha * x[i] + (1 - alpha) * out[i - 1]
    return out


@routine(("float", ("n",)))
def rolling_range(x, window=8):
    windows = np.lib.stride_tricks.sliding_window_view(x, window)
    return windows.max(axis=1) - windows.min(axis=1)


@routine(("float", ("n",)))
def buckets(x):
    index = np.digitize(x, [-1.0, -0.5, 0.0, 0.5, 1.0])
    return np.select([x < -1, x < 0, x < 1], [0.0, x + 1, 1.0], 2 - x), np.bincount(index, weights=x, minlength=6)


@routine(("token", ("n",)))
def clock_features(ticks):
    seconds = ticks * 7919
    hours, minutes = seconds // 3600 % 24, seconds // 60 % 60
    angle = 2 * np.pi * hours / 24
    return np.stack([np.sin(angle), np.cos(angle), minutes / 60, (hours >= 9) & (hours < 17)], axis=1)


@routine(("gaps", ("n", 8)), size=20_000)
def scale_with_gaps(x):
    low, high = np.nanmin(x, axis=0), np.nanmax(x, axis=0)
    return np.nan_to_num((x - low) / (high - low)), np.isnan(x).sum(axis=1)


@routine(("float", ("n", 3)))
def to_spherical(points):
    x, y, z = points.T
    r = np.sqrt(x**2 + y**2 + z**2)
    return np.column_stack([r, np.arccos(np.clip(z / r, -1, 1)), np.arctan2(y, x)])


@routine(("float", ("n", 1000)), ("token", ("n",)), size=256)
def smoothed_loss(logits, y):
    shifted = logits - logits.max(axis=1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    target = np.full_like(logits, 1e-4)
    target[np.arange(len(y)), y] = 0.9
    return -(target * logs).sum(axis=1).mean(), (logits.argmax(axis=1) == y).mean()
