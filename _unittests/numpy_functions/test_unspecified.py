"""Results do not rest on what ONNX leaves open: NaN in TopK, a scatter to one place twice, or sums through floats."""

import copy
import itertools
from functools import partial

import numpy as np
import onnx
import pytest
from differential import LINES, calls_of, compare
from like_numpy import assert_like_numpy, assert_same, in_numpy, listed
from oracle import op_types, reference, run

import graph_builder as gb

pytestmark = pytest.mark.old_runtime


def _function(source):
    return eval(f"lambda x, y=None: ({source})", {"np": np})


def _inputs_seen(g, op_type, index, arrays):
    """Each node of this type, with the array that reaches one of its inputs."""
    model = g.to_onnx()
    nodes = [node for node in model.graph.node if node.op_type.startswith(op_type)]
    names = list(dict.fromkeys(node.input[index] for node in nodes))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = reference(model).run(names, {f"x{at}": x for at, x in enumerate(arrays)}) if names else []
    return [(node, values[names.index(node.input[index])]) for node in nodes]


def _make_top_k_fail_on_nan(graph):
    """Also in subgraphs: the keys pass through a Gather whose index is their number of NaN. Returns how many do."""
    nodes, count = [], 0
    for node in graph.node:
        count += sum(_make_top_k_fail_on_nan(each.g) for each in node.attribute if each.HasField("g"))
        if node.op_type == "TopK":
            keys, own = node.input[0], node.output[1]
            steps = f"""{own}_0 = Constant<value_ints = [0]>()
                {own}_1 = Cast<to = 1>({keys})  {own}_2 = IsNaN({own}_1)
                {own}_3 = Cast<to = 7>({own}_2)  {own}_4 = ReduceSum<keepdims = 0>({own}_3)
                {own}_5 = Unsqueeze({keys}, {own}_0)  {own}_6 = Gather({own}_5, {own}_4)"""
            nodes += onnx.parser.parse_graph(f"g () => () {{ {steps} }}").node
            node.input[0], count = f"{own}_6", count + 1
        nodes.append(copy.deepcopy(node))
    del graph.node[:]
    graph.node.extend(nodes)
    return count


def _with_gaps(shape, dtype, seed):
    rng, largest = np.random.default_rng(seed), np.finfo(dtype).max
    odd = rng.choice([np.nan, np.nan, np.inf, -np.inf, 0.0, -0.0, largest, -largest], shape)
    return np.where(rng.random(shape) < 0.5, odd, rng.integers(-4, 5, shape)).astype(dtype)


ORDERS = [
    "np.sort(x), np.sort(x, 0), np.argsort(x, stable=True), np.argsort(x, 0, stable=True), np.lexsort((x, x[::-1]))",
    "np.partition(x, 290)[:, 290], np.partition(x, -3)[:, -3], np.partition(x, -100)[:, -100]",
    "np.sort(np.partition(x, 280)[:, :280]), np.sort(np.partition(x, -280)[:, -280:])",
    "np.median(x.clip(-9, 9), 0), np.median(x.clip(-9, 9), 1), np.nanmedian(x.clip(-9, 9), 1)",
    "np.quantile(x, [0.1, 0.8], 1, method='lower'), np.nanquantile(x.clip(-9, 9), 0.9, 1)",
    "*np.unique(x, True, True, True), np.isin(x, x[0]), np.setdiff1d(x, x[0, :5]), np.searchsorted(np.sort(x[0]), x)",
]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("source", ORDERS, ids=lambda source: source[:20])
def test_no_nan_reaches_top_k(source, dtype):
    x = _with_gaps((3, 300), dtype, 0)
    g = assert_like_numpy(_function(source), x, shapes=[("n", "m")])
    model = g.to_onnx()
    assert _make_top_k_fail_on_nan(model.graph)
    for array in (x, np.where(x == np.inf, 5, x)):
        for found, wanted in zip(
            reference(model).run(None, {"x0": array}), in_numpy(_function(source), array), strict=True
        ):
            assert_same(found, wanted)


def _set(key):
    def write(x, i, v):
        x[eval(key, {"np": np, "i": i})] = v

    return write


WRITES = {
    "vector": (_set("i"), (5,), (9,), (9,)),
    "rows": (_set("i"), (5, 2), (3, 3), (3, 3, 2)),
    "columns": (_set("slice(None), i"), (2, 5), (9,), (2, 9)),
    "pairs": (_set("i, i[::-1]"), (5, 5), (40,), (40,)),
    "known": (_set("np.array([0, -1, 4, 1, 0, 2])"), (5,), (1,), (6,)),
    "wrapping range": (_set("np.arange(-i.size, i.size, like=i)"), (5,), (3,), (6,)),
    "put": (np.put, (5,), (9,), (4,)),
    "along rows": (lambda x, i, v: np.put_along_axis(x, i, v, 1), (3, 5), (3, 8), (3, 8)),
    "along columns": (lambda x, i, v: np.put_along_axis(x, i, v, 0), (5, 3), (8, 3), (8, 3)),
    "delete": (lambda x, i, v: x.fill(np.delete(x, i).sum()), (5,), (4,), (1,)),
}


def _places(node, indices, data):
    """One row for each element or row that a scatter writes, counted from the front."""
    if node.op_type == "ScatterND":
        return (indices % data.shape[: indices.shape[-1]]).reshape(-1, indices.shape[-1])
    axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
    grid = np.indices(indices.shape)
    grid[axis] = indices % data.shape[axis]
    return grid.reshape(indices.ndim, -1).T


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("name", WRITES)
def test_the_last_write_wins_and_no_scatter_repeats_a_place(name, opset):
    write, *shapes = WRITES[name]

    def written(x, i, v):
        x = x.copy()
        write(x, i, v)
        return x

    rng = np.random.default_rng(1)
    arrays = rng.normal(size=shapes[0]), rng.integers(-5, 5, shapes[1]), rng.normal(size=shapes[2])
    symbolic = [[f"{key}{axis}" for axis in range(len(shape))] for key, shape in zip("xiv", shapes, strict=True)]
    g = assert_like_numpy(gb.trace(written), *arrays, opset=opset, shapes=symbolic, reference=written)
    for (node, data), (_, indices) in zip(*(_inputs_seen(g, "Scatter", at, arrays) for at in (0, 1)), strict=True):
        if not any(attribute.name == "reduction" for attribute in node.attribute):
            places = _places(node, indices, data)
            assert len(np.unique(places, axis=0)) == len(places)


@pytest.mark.parametrize("key", ["np.arange(n, like=x), i", "np.nonzero(i)[0]", "np.argsort(i)[:2]", "i[0], i[:1]"])
def test_distinct_places_take_one_scatter(key):
    g = gb.GraphBuilder()
    x, i = g.input("x", np.float32, ("n", 4)), g.input("i", np.int64, ("n",))
    g.output(x.at[eval(key, {"np": np, "x": x, "i": i, "n": x.shape[0]})].set(1), "y")
    assert not any(each.name == "reduction" for node in g.to_onnx().graph.node for each in node.attribute)
    assert "ScatterND" in op_types(g)


def _extremes(shape, dtype, seed):
    """Integers at both ends of their range, around 0, and around 2³¹ and 2⁵³."""
    rng, info = np.random.default_rng(seed), np.iinfo(dtype)
    near = [each + step for each in (info.min, info.max, 0, 2**31, 2**53) for step in (-2, -1, 0, 1, 3)]
    return rng.choice(np.array([each for each in near if info.min <= each <= info.max], dtype), shape)


EXACT = [
    "x.sum(), x.sum(0), x.sum(1, keepdims=True), x.sum(1, x.dtype), x.sum(where=y > 0, initial=1), np.trace(x)",
    "(x | 1).prod(), (x | 1).prod(0), (x | 1).prod(1, x.dtype), np.multiply.reduce(x | 1), np.nansum(x, 1)",
    "np.einsum('ij->j', x), np.einsum('ij,ij', x, y), np.einsum('ij,kl->ik', x, y), np.tensordot(x, y), x @ y.T",
    "x.max(), x.min(0), x.max(1), np.maximum(x, y), np.minimum(x, y[0, 0]), x.clip(1, y), np.sign(x), np.ptp(x, 0)",
    "x // y, x % y, np.fmod(x, y), np.gcd(x, y), x // np.array(-1).astype(x.dtype), x // 0",
    "x**3, x**0, x ** (y % 70), 2 ** (y % 70), x << y % 70, x >> y % 70",
    "x < y.astype(np.uint64), x.astype(np.int64) == y.astype(np.uint64), x == 2**63, 2**64 > x, x >= -(2**63) - 1",
]


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("source", EXACT, ids=lambda source: source[:20])
def test_integers_are_exact_and_wrap_around(source, dtype):
    x, y = (_extremes((23, 7), dtype, seed) for seed in (0, 1))
    x[0, 0], y[0, 0] = np.iinfo(dtype).min, np.array(-1).astype(dtype)
    assert_like_numpy(_function(source), x, y, shapes=[("n", 7)] * 2)


@pytest.mark.parametrize("source", ["x.sum()", "x.sum(-1)", "x.prod(0)", "x.max(-1)", "x.min()", "np.sort(x * 0.5)"])
def test_the_rank_may_be_unknown(source):
    x, g = _extremes((5, 3), "int64", 0), gb.GraphBuilder()
    result = _function(source)(g.input("x", x.dtype, ("n", "m")).squeeze())
    g.output(result.with_shape([None] * np.ndim(_function(source)(x))), "y")
    assert_same(*run(g, x=x), *in_numpy(_function(source), x))


@pytest.mark.parametrize("part", range(4))
def test_each_line_of_calls_on_large_integers(part):
    assert sum(compare(calls_of(line), "int64", extreme=True) for line in LINES[part::4])


@pytest.mark.parametrize("wrap", [lambda function: function, gb.trace])
def test_the_square_of_booleans_has_numpys_dtype(wrap):
    function = _function("x**2, x**3")
    assert_like_numpy(wrap(function), np.array([True, False]), reference=function)


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ("np.digitize(x, y)", [3, 2, 1], [1, 3, 2]),
        ("np.histogram(x, y)", [1, 2, 3], [1, 3, 2]),
        ("np.histogram(x, y[0])", [2, 0, 0], [0, 1, 1]),
        ("np.average(x, weights=y)", [1, -1, 1], [1, -1, 0]),
        ("np.cov(x, fweights=y)", [1, 2, 0], [1, 2, -1]),
        ("np.cov(x, fweights=y / 2)", [2, 4, 0], [2, 4, 1]),
        ("np.cov(x, aweights=y)", [1, 2, 0], [0, 0, 0]),
        ("np.quantile(x, 0.5, method='inverted_cdf', weights=y)", [1, 0, 2], [1, -1, 2]),
        ("np.repeat(x, y)", [1, 0, 2], [1, -1, 2]),
        ("np.partition(x, y[0])[y[0]]", [2, 0, 0], [3, 0, 0]),
        ("np.insert(x, y[0], 7)", [3, 0, 0], [4, 0, 0]),
        ("y**y", [1, 0, 2], [1, -1, 2]),
        ("2**y", [1, 0, 2], [1, -1, 2]),
    ],
)
def test_the_run_fails_on_values_that_numpy_refuses(source, good, bad):
    function, x = _function(source), np.array([2.5, 1, 2])
    g = assert_like_numpy(function, x, np.array(good))
    with pytest.raises((ValueError, TypeError, IndexError, ZeroDivisionError)):
        in_numpy(function, x, np.array(bad))
    with pytest.raises(Exception, match=r"needs|must"):
        run(g, x0=x, x1=np.array(bad))


def test_einsum_equals_numpy_on_generated_equations():
    rng, lengths = np.random.default_rng(0), dict(zip("abcd", (2, 3, 4, 2), strict=True))
    for trial in range(60):
        terms = ["".join(rng.choice(list(lengths), rng.integers(4))) for _ in range(1 + trial % 3)]
        letters = rng.permutation(sorted(set("".join(terms))))
        dots = "..." * (trial % 4 == 0)
        result = f"->{dots}{''.join(letters[: rng.integers(len(letters) + 1)])}" if trial % 5 else ""
        equation = ",".join(dots + term for term in terms) + result
        stretched = dict.fromkeys(letters[: trial % 2], 1)  # in the first operand, which NumPy broadcasts
        arrays = [
            rng.normal(
                size=[*(3, 2)[at % 3 :][: len(dots)], *((lengths if at else lengths | stretched)[c] for c in term)]
            )
            for at, term in enumerate(terms)
        ]
        shapes = [[f"size{at}_{axis}" for axis in range(x.ndim)] for at, x in enumerate(arrays)]
        assert_like_numpy(partial(np.einsum, equation), *arrays, shapes=shapes if trial % 7 else None)


def test_a_transposed_matrix_times_a_vector_survives_optimizing():
    x, v = np.arange(6, dtype=np.float32).reshape(3, 2), np.float32([1, -2, 4])
    for source, optimize in itertools.product(["x.T @ y", "y @ x", "x[0] @ x.T", "np.dot(x.T, y)"], [False, True]):
        g = gb.GraphBuilder()
        g.output(_function(source)(g.input("x", x.dtype, x.shape), g.input("v", v.dtype, v.shape)), "y")
        assert_same(*run(g.to_onnx(optimize=optimize), x=x, v=v), *listed(_function(source)(x, v)))
