"""A function may read the values of a constant while the model is built. As a weight, it still gets its gradient."""

import numpy as np
import pytest
from oracle import run

import graph_builder as gb


@pytest.mark.parametrize(
    "function", [np.convolve, np.correlate, np.polymul, lambda x, w: np.correlate(w, x), lambda x, w: np.polyval(w, x)]
)
def test_a_constant_gets_its_gradient(function):
    g, x = gb.GraphBuilder(21), np.arange(5.0)
    weights = g.constant(np.array([0.5, 0.25]))
    g.output(gb.grad(function(g.input("x", np.float64, (5,)), weights).sum(), weights))
    np.testing.assert_allclose(run(g, x=x)[0], [function(x, unit).sum() for unit in np.eye(2)])
