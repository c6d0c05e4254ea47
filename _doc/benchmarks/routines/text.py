# mypy: ignore-errors
"""Before and after a language model."""

import numpy as np

from routines.registry import routine


@routine(("float", ("n", 12, 32)), ("label", ("n", 12)), size=500)
def mean_pooling(hidden, ids):
    mask = np.expand_dims(ids != 0, -1).astype(hidden.dtype)
    pooled = np.sum(hidden * mask, 1) / np.clip(mask.sum(1), a_min=1e-9, a_max=None)
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True) + 1e-12
    return pooled, np.argsort(pooled @ pooled[0])[-3:][::-1]


@routine(("float", ("n", 50)), size=2000)
def nucleus(logits, p=0.9):
    order = np.argsort(logits, axis=-1)[:, ::-1]
    probabilities = np.exp(np.take_along_axis(logits, order, -1))
    dropped = np.cumsum(probabilities / probabilities.sum(-1, keepdims=True), axis=-1) > p
    dropped[..., 1:] = dropped[..., :-1].copy()
    dropped[..., 0] = False
    mask = np.zeros_like(dropped)
    np.put_along_axis(mask, order, dropped, axis=-1)
    return np.where(mask, -float("inf"), logits)


@routine(("float", (50,)), ("token", ("n",)), size=2000)
def repetition_penalty(logits, history):
    logits = logits.copy()
    seen = logits[history]
    logits[history] = np.where(seen < 0, seen * 1.3, seen / 1.3)
    logits[[0, 1]] = -np.inf
    logits[logits < np.partition(logits, -5)[-5]] = -np.inf
    return logits


@routine(("float", ("n", 5)))
def ctc_decode(logits):
    best = logits.argmax(axis=-1)
    keep = np.ones(len(best), dtype=bool)
    keep[1:] = best[1:] != best[:-1]
    keep &= best != 0
    return best[keep]


@routine(("token", ("n", 12)), size=10_000)
def tf_idf(tokens, vocabulary=50):
    documents = tokens.shape[0]
    counts = np.zeros((documents, vocabulary), dtype=np.float32)
    np.add.at(counts, (np.repeat(np.arange(documents), tokens.shape[1]), tokens.ravel()), 1)
    return counts * (np.log((1 + documents) / (1 + np.count_nonzero(counts, axis=0))) + 1)


@routine(("token", ("n", 12)), size=10_000)
def shift_right(ids):
    shifted = np.zeros_like(ids)
    shifted[:, 1:] = ids[:, :-1]
    shifted[:, 0] = 2
    np.putmask(shifted, np.isin(shifted, [7, 9]), 0)
    mask = (shifted != 0).astype(np.int64)
    positions = mask.cumsum(-1) - 1
    positions[mask == 0] = 1
    return shifted, positions


@routine(("float", ("n", 16)), size=10_000)
def rotary(x):
    length, width = x.shape
    turns = np.exp(1j * np.outer(np.arange(length), 1.0 / 10000 ** (np.arange(0, width, 2) / width)))
    pairs = (x[:, ::2] + 1j * x[:, 1::2]) * turns
    out = np.empty(x.shape, x.dtype)
    out[:, ::2], out[:, 1::2] = pairs.real, pairs.imag
    return out


@routine(("float", (7, 4)), ("float", (4, 4)))
def viterbi(emissions, transitions):
    steps, states = emissions.shape
    score, back = np.zeros((steps, states)), np.zeros((steps, states), dtype=int)
    score[0] = emissions[0]
    for t in range(1, steps):
        candidates = score[t - 1][:, None] + transitions
        back[t], score[t] = candidates.argmax(0), candidates.max(0) + emissions[t]
    path = [int(np.argmax(score[-1]))]
    for t in range(steps - 1, 0, -1):
        path.append(back[t, path[-1]])
    return np.array(path[::-1])


@routine(("label", (5,)), ("label", (4,)))
def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int32)
    table[:, 0], table[0] = range(len(a) + 1), range(len(b) + 1)
    for i, left in enumerate(a, 1):
        for j, right in enumerate(b, 1):
            table[i][j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + int(left != right))
    return table


@routine(("float", ("n",)), ("float", ("n",)), size=384)
def best_span(start, end):
    scores = np.tril(np.triu(np.exp(start)[:, None] * np.exp(end)), 4)
    first, last = divmod(int(scores.argmax()), len(end))
    return first, last, scores[first, last]
