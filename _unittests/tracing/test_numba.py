"""What numba compiled is traced through its Python, and gives what the compiled code gives."""

import numpy as np
import pytest
from traced_like_numpy import assert_traces, build

import graph_builder as gb

numba = pytest.importorskip("numba")


@numba.njit
def leaky_sums(x, out, leak=0.5):
    total = 0.0
    for row in numba.prange(len(x)):
        total = leak * total + x[row, 0]
        out[row] = total
    return total, x[0] * 2


@numba.vectorize(["float32(float32, float32)", "float64(float64, float64)"])
def hinge(x, margin):
    if x > margin:
        return x - margin
    return 0


@numba.vectorize(["int64(int8)"])
def squared(k):
    return k * k * k * k


@numba.stencil(cval=-1.0)
def slope(x, gain):
    return gain * (x[1, 0] - x[-1, 1])


@numba.guvectorize(["void(float32[:], float64, float64[:], float32[:])"], "(n),()->(n),()")
def shifted(x, by, y, first):
    y[:] = x + by
    first[0] = x[0]


def with_an_output(x, i):
    out = np.zeros(len(x))
    return *leaky_sums(x.astype(np.float64), out), out


@pytest.mark.parametrize(
    "function",
    [
        with_an_output,
        lambda x, i: (hinge(x, x[0]), hinge(x[:, 0], i), squared(i.astype(np.int8))),
        lambda x, i: slope(x.astype(np.float64), 2.0),
        lambda x, i: (*shifted(x, 1.5), *shifted(x.T, x[0])),
    ],
    ids=["jit", "vectorize", "stencil", "guvectorize"],
)
def test_like_the_compiled_code(function):
    assert_traces(function)


def test_narrow_integers_which_python_would_wrap_around_are_refused():
    with pytest.raises(gb.UnsupportedError, match="leaky_sums"):
        build(lambda x, i: leaky_sums(x.astype(np.uint8), np.zeros(len(x))))
