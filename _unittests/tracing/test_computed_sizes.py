"""A size that is computed through floats or arrays is still an expression in the inputs' sizes."""

import random

import numpy as np
import pytest
from traced_like_numpy import assert_traces, compiled

import graph_builder as gb
from graph_builder.dims import substitute, symbols_of

STEPS = [
    *(
        "{} / 3",
        "{} / 8",
        "{} / 2.5",
        "{} * 0.5",
        "{} * 3",
        "{} * 0.1",
        "({} - 7)",
        "({} + 0.5)",
        "(4 - {})",
        "abs({})",
    ),
    *("np.floor({})", "np.ceil({})", "np.round({})", "int({})", "max({}, 2)", "np.minimum({}, 6)", "({} + n / 5)"),
    *("np.array([[{}, 3], [1, n]]).max(0)[0]", "np.array([{}, 2])[::-1][1]", "np.sum([{}, n])", "({} > 2) * n"),
]


def length_of(source):
    """Of an array that is given this size."""
    g, function = gb.GraphBuilder(), compiled(f"n = len(x); return np.zeros(abs(int({source})))")
    return gb.trace(function)(g.input("x", np.float32, ("n", 4)), None).shape[0]


@pytest.mark.parametrize(
    "source",
    ["math.ceil((1.0 * n - 4) / 3)", "round(n / 4)", "n / 2", "np.round(np.array(x.shape) * 0.5).astype(int).prod()"],
)
def test_it_gets_no_new_symbol(source):
    assert symbols_of([length_of(source)]) == {"n"}


def test_what_is_found_is_what_python_computes():
    rng, found = random.Random(0), 0
    for _ in range(150):
        source = "n"
        for step in rng.choices(STEPS, k=4):
            source = step.format(source)
        if symbols_of([size := length_of(source)]) <= {"n"}:
            found += 1
            expected = [abs(int(eval(source, {"np": np, "n": n}))) for n in range(64)]
            assert [substitute(size, {"n": n}) for n in range(64)] == expected, source
    assert found > 75


def test_shapes_that_are_broadcast_in_an_array_stay_equal():
    body = """
        table = np.ones((2, 2), int)
        table[0], table[1, 1:] = x.shape, x.shape[1:]
        shape = table.max(0) * table.all(0)
        return x if np.broadcast_to(x[0], tuple(shape)).shape == x.shape else None
    """
    assert_traces(compiled(body))


def test_a_long_chain_of_choices_does_not_grow_exponentially():
    assert_traces(compiled("k = len(x)\nfor j in range(40): k = int(np.where(k % 3 == 0, k // 2, k + j))\nreturn k"))
