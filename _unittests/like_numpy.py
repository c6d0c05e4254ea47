"""NumPy as the oracle for Vars: one Python function is run on arrays, and is traced and run in onnxruntime."""

import itertools
import warnings

import numpy as np
from oracle import run

import graph_builder as gb
from graph_builder.dims import substitute

OPSETS = (13, 18, 21, 23)
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
FLOATS = ("float16", "float32", "float64")
DTYPES = ("bool", *INTEGERS, *FLOATS)
_TOLERANCES = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-12}


def sample(shape, dtype="float32", seed=0):
    rng = np.random.default_rng(seed)
    kind = np.dtype(dtype).kind
    if kind == "f":
        return np.asarray(rng.normal(0, 2, shape), dtype)
    return np.asarray(rng.integers(-9 * (kind == "i"), 2 if kind == "b" else 10, shape), dtype)


def in_numpy(function, *arrays):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return [np.asarray(result) for result in listed(function(*arrays))]


def listed(results):
    return list(results) if isinstance(results, (tuple, list)) else [results]


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if tolerance := _TOLERANCES.get(expected.dtype.name):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_sizes_hold(inferred, actual, symbols):
    """Each inferred size is the true one, given the sizes of the inputs' symbols."""
    assert len(inferred) == len(actual)
    for size, true in zip(inferred, actual, strict=True):
        size = substitute(size, symbols)
        assert isinstance(size, gb.Dim) or size == true, (inferred, actual, symbols)


def assert_like_numpy(function, *arrays, opset=18, shapes=None, reference=None):
    """`shapes` declares the inputs; by default they are static. Returns the builder."""
    shapes = shapes or [array.shape for array in arrays]
    g = gb.GraphBuilder(opset)
    feeds = {f"x{index}": array for index, array in enumerate(arrays)}
    inputs = [g.input(name, feeds[name].dtype, shape) for name, shape in zip(feeds, shapes, strict=True)]
    outputs = [g.output(var, f"y{index}") for index, var in enumerate(listed(function(*inputs)))]
    symbols = {
        size: true
        for shape, array in zip(shapes, arrays, strict=True)
        for size, true in zip(shape, array.shape, strict=True)
        if isinstance(size, str)
    }
    expected = in_numpy(reference or function, *arrays)
    for var, actual, wanted in zip(outputs, run(g, **feeds), expected, strict=True):
        assert_same(actual, wanted)
        assert var.dtype == wanted.dtype
        assert_sizes_hold(var.shape, wanted.shape, symbols)
    return g


SIZES = ((2, 3), (0, 3), (2, 0), (1, 1))


def assert_expression(source, dtypes=("float32",), opsets=(18,), sizes=SIZES):
    """An expression in `x[a, b, 4]`, `y[b, 4]` and the integers `i[a, b]`, wherever NumPy can compute it."""
    function, checked = eval(f"lambda x, y, i: ({source})", {"np": np, "gb": gb}), 0
    symbolic = [("a", "b", 4), ("b", 4), ("a", "b")]
    cases = [("float32", size, symbolic) for size in sizes] + [(dtype, (3, 2), None) for dtype in dtypes]
    for (dtype, (a, b), shapes), opset in zip(cases, itertools.cycle(opsets)):
        arrays = sample((a, b, 4), dtype, 1), sample((b, 4), dtype, 2), sample((a, b), "int64") % 8 - 4
        try:
            in_numpy(function, *arrays)
        except (ValueError, IndexError, TypeError, OverflowError):
            continue
        assert_like_numpy(function, *arrays, opset=opset, shapes=shapes)
        checked += 1
    assert checked
