"""Small programs with branches, loops and functions, of an x and a w."""

import numpy as np
from transform_oracle import normal

import graph_builder as gb

X, W = normal(4, 3), normal(3, 3) / 2


def branch(x, w):
    return gb.cond(x.sum() > 0, lambda: np.tanh(x @ w), lambda: x * x)


def branch_on_a_size(x, w):
    return gb.cond(x.shape[0] > 2, lambda: np.sin(x @ w), lambda: x)


def counted(x, w):
    return gb.fori_loop(0, x.shape[0], lambda i, h: np.tanh(h @ w + x[i]), x[0])


def until_small(x, w):
    return gb.while_loop(lambda v: (v * v).sum() > 0.2, lambda v: np.sin(v @ w) * 0.7, x)


def scanned(x, w):
    last, each = gb.scan(lambda h, row: (np.tanh(h @ w + row), h * row), x[0], x)
    return each * last


def scanned_backward(x, w):
    return gb.scan(lambda h, row: (np.tanh(h @ w + row), h), np.zeros_like(x[0]), x, reverse=True)[1]


def nested(x, w):
    def outer(i, h):
        return gb.cond(h.sum() > 0, lambda: gb.fori_loop(0, i + 1, lambda j, v: np.sin(v @ w) + x[j], h), lambda: -h)

    return gb.fori_loop(0, 3, outer, x[0])


def passing_a_value_along(x, w):
    return gb.fori_loop(0, 3, lambda i, c: (c[1], c[2], c[2] @ w), (np.ones_like(x), np.ones_like(x), x))[0]


@gb.function
def layer(x, w):
    return np.tanh(x @ w)


@gb.function
def two_layers(x, w):
    return gb.fori_loop(0, 2, lambda i, h: layer(h, w), x)


def functions(x, w):
    return two_layers(x, w) + layer(x[:1], w)


@gb.trace
def mutating(x, w):
    out = np.zeros((len(x), 3))
    out[1:] = x[:-1] @ w
    out[:, 0] *= x[:, 1]
    np.add.at(out, [0, 0, 1], np.sort(x, axis=0)[:3])
    return out


PROGRAMS = [branch, branch_on_a_size, counted, until_small, scanned, scanned_backward, nested]
PROGRAMS += [passing_a_value_along, functions, mutating]
