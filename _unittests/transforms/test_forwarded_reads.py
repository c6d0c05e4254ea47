"""Indexing may read past a Var, from its sources. A gradient for that Var is then right or refused."""

import numpy as np
import pytest

import graph_builder as gb

X = np.arange(4, dtype=np.float32)
# How the Var is made, how it is read, and the gradient of the sum of that.
CASES = {
    "windows": (
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 2),
        lambda x, made: made[::2],
        [[1, 1], [0, 0], [1, 1]],
    ),
    "masked": (lambda x: x[x > 1], lambda x, made: x.at[x > 1].set(made * 3), [3, 3]),
    "joined": (lambda x: np.concatenate([x, x]), lambda x, made: made.at[:4].set(x), [0, 0, 0, 0, 1, 1, 1, 1]),
    "sliced": (lambda x: x[1:], lambda x, made: made.at[0].set(x[0]), [0, 1, 1]),
    "filled": (lambda x: np.broadcast_to(x[0], (3,)), lambda x, made: made.at[1].set(x[1]), [1, 0, 1]),
}


def slope(make, read):
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (4,))
    made = make(x)
    g.output(gb.grad(read(x, made).sum(), made), "slope")
    return g.run({"x": X})["slope"].tolist()


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_that_would_miss_a_read_is_refused_with_advice_that_works(name):
    make, read, expected = CASES[name]
    with pytest.raises(gb.UnsupportedError, match="Identity"):
        slope(make, read)
    assert slope(lambda x: gb.op.Identity(make(x)), read) == expected


@pytest.mark.parametrize(
    ("make", "key", "expected"),
    [
        (lambda x: np.stack([x, 2 * x]), 1, [[0] * 4, [1] * 4]),
        (lambda x: np.concatenate([x, 2 * x]), slice(2), [1, 1, 0, 0, 0, 0, 0, 0]),
        (lambda x: x[None], 0, [[1] * 4]),
        (CASES["windows"][0], slice(None, None, 2), CASES["windows"][2]),
    ],
)
def test_a_trace_reads_its_arguments_themselves(make, key, expected):
    assert slope(make, lambda x, made: gb.trace(lambda array: array[key])(made)) == expected
