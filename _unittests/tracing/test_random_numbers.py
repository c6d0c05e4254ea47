"""A generator that is seeded inside the function gives its own numbers. Any other is drawn from in each run."""

import os
import random

import numpy as np
import pytest
from oracle import sessions
from traced_like_numpy import assert_traces, build, compiled

import graph_builder as gb

N = 4000
OUTSIDE = np.random.default_rng(0)


def function_of(body):
    function = compiled(body)
    function.__globals__.update(random=random, os=os, rng=OUTSIDE)
    return function


def runs(body, rows, count=2):
    model = build(function_of(body)).to_onnx(optimize=True)
    session = next(iter(sessions(model)))
    feeds = {"x": np.zeros((rows, 4), np.float32), "i": np.arange(rows)}
    return [session.run(None, feeds)[0] for _ in range(count)]


@pytest.mark.parametrize(
    "source",
    [
        "rng.random(x.shape, np.float32)",
        "rng.normal([1, 2, 3, 4], 0.5, x.shape)",
        "rng.uniform(x - 1, x + 3)",
        "rng.standard_normal(len(x)) - rng.standard_normal(len(x))",
        "rng.integers(2, 5, len(x), np.int32, endpoint=True)",
        "rng.exponential(2, len(x))",
        "rng.laplace(1, 2, len(x))",
        "rng.lognormal(0, 0.3, len(x))",
        "rng.binomial(3, 0.3, x.shape)",
        "rng.choice([1, 5, 9], len(x), p=[0.2, 0.5, 0.3])",
        "rng.choice(i, len(x) // 2, replace=False)",
        "rng.permutation(len(x))",
        "np.random.randn(*x.shape)",
        "np.random.rand(len(x))",
        "np.random.randint(10, size=len(x))",
        "np.random.RandomState().choice(4, len(x))",
        "np.random.default_rng(rng).random(len(x))",
        "np.random.default_rng(np.random.SeedSequence()).random(len(x))",
        "np.random.Generator(np.random.PCG64()).random(len(x))",
    ],
)
def test_an_unseeded_draw_has_numpys_distribution_and_is_fresh(source):
    first, second = runs(f"return {source}", N)
    expected = function_of(f"return {source}")(np.zeros((N, 4), np.float32), np.arange(N))
    assert (first.shape, first.dtype) == (expected.shape, expected.dtype)
    assert not np.array_equal(first, second)
    points = np.quantile(expected, np.linspace(0, 1, 21))
    shares = [(each.reshape(-1, 1) <= points).mean(0) for each in (first, expected)]
    np.testing.assert_allclose(*shares, atol=0.09)


@pytest.mark.parametrize(
    ("source", "values"),
    [
        ("random.randint(1, 3)", {1, 2, 3}),
        ("random.randrange(2, 9, 3)", {2, 5, 8}),
        ("random.choice([4, 7])", {4, 7}),
        ("int(random.uniform(0, 2))", {0, 1}),
        ("random.SystemRandom().random() < 0.5", {False, True}),
        ("random.gauss(0, 1) < 0", {False, True}),
        ("np.random.randint(len(x))", {0, 1, 2}),
        ("np.random.shuffle(i) or i[0]", {0, 1, 2}),
    ],
)
def test_a_single_draw_takes_each_of_its_values(source, values):
    assert {each.item() for each in runs(f"return {source}", 3, 100)} == values


@pytest.mark.parametrize(
    "source",
    [
        "x += np.random.default_rng(0).gamma(2, size=4)",
        "x += np.random.Generator(np.random.PCG64(np.random.SeedSequence(3))).spawn(2)[1].random()",
        "x += np.random.RandomState(seed=1).rand(4)",
        "np.random.seed(2); x += np.random.rand(4)",
        "x += random.Random(5).random()",
        "random.seed(1); x += random.random()",
    ],
)
def test_a_seeded_generator_gives_its_own_numbers(source):
    assert_traces(function_of(source))


@pytest.mark.parametrize(
    "source",
    [
        "x += rng.gamma(2, size=4)",
        "x += os.urandom(1)[0]",
        "x += random.getrandbits(8)",
        "x += np.random.default_rng(0).random(x.shape)",
        "own = np.random.default_rng(0); x = gb.fori_loop(0, 3, lambda k, y: y + own.random(), x)",
    ],
)
def test_a_draw_that_would_be_frozen_is_refused(source):
    with pytest.raises(gb.UnsupportedError, match=r"[Ss]eed"):
        build(function_of(source))


def test_draws_in_two_branches_are_independent():
    body = """
        def noise():
            return np.random.randn(len(x)) if x[0, 0] == 0 else np.zeros(len(x))
        return np.stack([noise(), noise()])
    """
    assert abs(np.corrcoef(runs(body, N)[0])[0, 1]) < 0.1
