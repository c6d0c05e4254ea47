"""The paths that only many elements take: sorting networks, selection from either end, and counting."""

import numpy as np
import pytest
from like_numpy import assert_like_numpy
from oracle import op_types, run

import graph_builder as gb


def with_ties(shape, dtype, specials=()):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 9, shape).astype(dtype)
    for special in specials if x.dtype.kind == "f" else ():
        x[rng.random(shape) < 0.03] = special
    return x


def built(function, x, shape=None):
    g = gb.GraphBuilder(21)
    results = function(g.input("x", x.dtype, shape or ("n", *x.shape[1:])))
    for result in results if isinstance(results, tuple) else [results]:
        g.output(result)
    return g


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int32", "bool"])
@pytest.mark.parametrize("length", [2, 5, 12])
def test_a_short_median_is_a_network(length, dtype):
    x = with_ties((300, length), dtype, [np.nan, np.inf])
    g = built(lambda x: np.median(x, 1), x)
    assert "TopK" not in op_types(g.to_onnx())
    np.testing.assert_array_equal(run(g, x=x)[0], np.median(x, 1), strict=True)
    assert run(g, x=x[:0])[0].shape == (0,)


@pytest.mark.parametrize(("shape", "dtype"), [((20, 5), "float32"), ((300, 28), "float32"), ((300, 5), "int64")])
def test_few_rows_long_rows_and_int64_use_top_k(shape, dtype):
    assert "TopK" in op_types(built(lambda x: np.median(x, 1), np.zeros(shape, dtype), shape).to_onnx())


@pytest.mark.parametrize("length", [7, 90])
@pytest.mark.parametrize("method", ["linear", "nearest", "midpoint"])
def test_quantiles_from_both_ends(method, length):
    x = np.random.default_rng(0).normal(size=(length, 300))
    x[3, 0] = np.nan
    assert_like_numpy(lambda x: np.quantile(x, [0, 0.3, 0.77, 1], 0, method=method), x)


@pytest.mark.parametrize("specials", [(), (np.inf,), (np.inf, -np.inf), (np.nan, np.inf)])
@pytest.mark.parametrize("length", [3, 16])
def test_a_short_sort(length, specials):
    x = with_ties((40, length, 3), "float32", specials)
    np.testing.assert_array_equal(run(built(lambda x: np.sort(x, 1), x), x=x)[0], np.sort(x, 1), strict=True)


def test_a_network_keeps_the_zeros_of_both_signs():
    x = np.where(np.random.default_rng(0).random((301, 7)) < 0.5, 0.0, -0.0)
    np.testing.assert_array_equal(np.signbit(run(built(np.sort, x), x=x)[0]).sum(1), np.signbit(x).sum(1))
    np.testing.assert_array_equal(np.signbit(run(built(lambda x: np.sort(x, stable=True), x), x=x)[0]), np.signbit(x))


def test_the_gradient_of_a_network_follows_the_stable_order():
    x, weights = with_ties((30, 5), "float64"), np.arange(5.0)
    g = built(lambda x: (gb.grad((np.sort(x) * weights).sum(), x), gb.grad(np.median(x, 1).sum(), x)), x)
    ranks = np.argsort(np.argsort(x, stable=True))
    np.testing.assert_array_equal(run(g, x=x), [weights[ranks], ranks == 2])


def test_networks_are_batched():
    x = with_ties((4, 300, 5), "float32")
    g = built(gb.vmap(lambda rows: np.sort(rows) - np.median(rows, 1, keepdims=True)), x)
    np.testing.assert_array_equal(run(g, x=x)[0], np.sort(x) - np.median(x, 2, keepdims=True))


@pytest.mark.parametrize("kth", [0, 3, -4])
@pytest.mark.parametrize("specials", [(), (np.nan, np.inf)])
def test_a_partition_of_a_free_length(kth, specials):
    g = built(lambda x: (np.partition(x, kth), x[np.argpartition(x, kth)]), np.zeros(1, np.float32))
    for x in (with_ties(n, "float32", specials) for n in (4, 256, 257, 600)):
        for found in run(g, x=x):
            pieces = np.sort(found[:kth]), found[[kth]], np.sort(found[kth:][1:])
            np.testing.assert_array_equal(np.concatenate(pieces), np.sort(x))


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("int8", 30, -128), ("bool", 1, 0), ("int64", 3, -(2**40)), ("int64", 2**59, -(2**62)), ("int64", 1, 2**60)],
)
def test_unique_integers_of_narrow_and_wide_ranges(dtype, scale, offset):
    x = (with_ties(400, "int64") * scale + offset).astype(dtype)
    g = built(lambda x: np.unique(x, True, True, True), x)
    for part in (x, x[:9], x[:0]):
        for found, wanted in zip(run(g, x=part), np.unique(part, True, True, True), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)
