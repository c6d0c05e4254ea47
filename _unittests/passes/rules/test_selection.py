"""Each selection rule fires where it should and nowhere else, and leaves every bit of the results as NumPy has them."""

import itertools

import numpy as np
import pytest
from oracle import op_types, run

import graph_builder as gb
from graph_builder.passes.rules.built_in import BuiltIn
from graph_builder.passes.rules.selection import RULES

SIZES = [(5, 3), (1, 1), (0, 2), (3, 0)]  # of n and m
DTYPES = itertools.cycle(["float32", "int64", "float64", "uint8", "int32"])


@pytest.fixture
def fired(monkeypatch):
    """The names of the selection rules that gave a replacement."""
    names, plain = set(), BuiltIn.replacement_for

    def recording(self, *args):
        result = plain(self, *args)
        if result is not None:
            names.update({self.name} & {each.name for each in RULES})
        return result

    monkeypatch.setattr(BuiltIn, "replacement_for", recording)
    return names


def sample(shape, dtype, rng):
    values = rng.integers(-3 if dtype != "uint8" else 0, 3, shape).astype(dtype)
    if values.dtype.kind == "f" and rng.random() < 0.7:
        return np.where(rng.random(shape) < 0.2, rng.choice([np.nan, np.inf, -np.inf], shape), values).astype(dtype)
    return values


def check(function, shapes, dtype, **options):
    """A shape that starts with "i" is one of indices."""
    kinds = [(shape[1:], "int64") if shape[:1] == ("i",) else (shape, dtype) for shape in shapes]
    g = gb.GraphBuilder(18)
    g.output(function(*(g.input(f"x{at}", np.dtype(kind), shape) for at, (shape, kind) in enumerate(kinds))), "y")
    model, rng = gb.optimize(g.to_onnx(), **options), np.random.default_rng(0)
    for index, (n, m) in enumerate(SIZES):
        arrays = [sample([{"n": n, "m": m}.get(size, size) for size in shape], kind, rng) for shape, kind in kinds]
        try:
            with np.errstate(all="ignore"):
                expected = function(*arrays)
        except (IndexError, ValueError):
            assert index > 0
            continue
        (found,) = run(model, **{f"x{at}": array for at, array in enumerate(arrays)})
        np.testing.assert_array_equal(found, expected, strict=True)
    return model


FIRING = [
    ("dot_by_sum", lambda x, y: x @ y, [("n",), ("n",)]),
    ("tiny_matrices_by_entry", lambda x, y: x @ y, [("n", "m", 2, 3), ("n", "m", 3, 4)]),
    ("tiny_matrices_by_entry", lambda x, y: x @ y, [(3, 1), ("n", 1, 2)]),
    ("sum_by_matmul", lambda x, y: (x[:, None] * y).sum(-1), [("n", 20), ("m", 20)]),
    ("sum_by_matmul", lambda x, y: (x * y).sum(1, keepdims=True), [("n", 4, 20), (4, 1)]),
    ("raise_scalars_to_rank", lambda x: x * 2, [("n", 1)]),
    ("raise_scalars_to_rank", lambda x, y: x > y, [("n", "m", 1), (1,)]),
    ("lengthen_span", lambda x, y: x - y, [("n", 3), (3,)]),
    ("lengthen_span", lambda x, y: y * x, [("n", "m", 4), ("n", "m", 1)]),
    ("lengthen_span", lambda x, y: x + y, [("n", 1, 2), ("m", 2)]),
    ("lengthen_span", lambda x, y: x < y, [("n", 1), (4,)]),
    ("lengthen_span", lambda x, y: np.maximum(x, y), [("n", 1, 2), (3, 2)]),
    ("lengthen_span", lambda x: x * np.arange(3, dtype=x.dtype), [("n", 6, 6, 3)]),
    ("lengthen_span", lambda x, y: np.where(y > 0, x, x * x), [("n", 3), ("n", 1)]),
    ("repeat_by_concat", lambda x: np.tile(x, (1, 3)), [("n", 1)]),
    ("repeat_by_concat", lambda x: np.broadcast_to(x, (x.shape[0], 2, 3)), [("n", 1, 3)]),
    ("slice_columns", lambda x: x[:, 1:2], [("n", 4)]),
    ("slice_columns", lambda x: x[..., 1::2], [("n", "m", 4)]),
    ("slice_columns", lambda x: x[..., ::-1], [("n", "m", 3)]),
    ("slice_columns", lambda x: x[..., ::2], [("n", 3)]),
    ("gather_columns", lambda x: x[..., -1], [("n", "m", 20)]),
    ("gather_columns", lambda x: x[:, [2, 0, -1]], [("n", 3)]),
    ("gather_elements", lambda x, i: x[i], [(3,), ("i", "n", "m")]),
    ("gather_elements", lambda x, i: x[i], [("n",), ("i", "m")]),
    ("gather_elements", lambda x, i: x[..., i], [("n", 2, 3), ("i", "m", 2)]),
    ("gather_by_offsets", lambda x, i, j: x[i, j], [("n", 3), ("i", "m"), ("i", "m")]),
    ("gather_by_offsets", lambda x, i, j: x[i, j, i], [(3, 4, 5, 2), ("i", "n", 1), ("i", 1, "m")]),
    ("transpose_by_gather", lambda x: x.transpose(0, 3, 2, 1), [("n", 5, 3, 4)]),
    ("transpose_by_gather", lambda x: x.transpose(0, 1, 4, 2, 5, 3), [("n", "m", 2, 3, 2, 2)]),
    ("select_without_branches", lambda x, y: np.where(x > 0, x, y), [("n", "m"), ("n", "m")]),
    ("select_without_branches", lambda x, y: np.where((x > 0) & (x < 2), y, x), [("n",), ()]),
    ("select_without_branches", lambda x: np.where(x > 0, x, 7), [("n", 3)]),
    ("gather_by_mask", lambda x: x[x > 0], [("n", "m")]),
    ("gather_by_mask", lambda x, y: x[(y > 0).nonzero()], [("n", "m", 2), ("n", "m")]),
    ("find_positions", lambda x: np.flatnonzero(x > 0), [("n",)]),
    ("find_positions", lambda x: np.flatnonzero(x != 1)[1], [("n",)]),
    ("search_for_end", lambda x: (at := np.flatnonzero(x != 1))[-1] - 2 * at[0], [("n",)]),
    ("concat_planes", lambda x, y: np.stack([x, y, x], -1).transpose(2, 0, 1), [("n", "m"), ("n", "m")]),
    ("square_by_mul", lambda x: x**2, [("n",)]),
    ("select_in_place_of_sort", lambda x: (s := np.sort(x))[x.size // 2] - s[-1 - x.size // 4], [("n",)]),
    ("select_in_place_of_sort", lambda x: (s := np.sort(x))[: x.size // 2] + s[x.size * 3 // 4], [("n",)]),
    ("accumulate_across_rows", lambda x: x.cumsum(-1, dtype=x.dtype), [("n", 2, "m")]),
    ("count_in_floats", lambda x: (x > 0).sum(), [("n", "m")]),
    ("count_in_floats", lambda x: (x > 0).sum(0, keepdims=True), [(3000, 2)]),
]
DECLINING = [
    ("dot_by_sum", lambda x, y: x @ y, [(9,), (9,)]),
    ("tiny_matrices_by_entry", lambda x, y: x @ y, [("n", 1, 2, 2), ("n", 3, 2, 2)]),
    ("tiny_matrices_by_entry", lambda x, y: x @ y, [("n", 6, 6), ("n", 6, 6)]),
    ("sum_by_matmul", lambda x, y: (x * y).sum(-1), [("n", 20), ("n", 20)]),
    ("sum_by_matmul", lambda x, y: (x[:, None] * y).sum(-1), [("n", 300), ("m", 300)]),
    ("bracket_by_sample", lambda x: np.quantile(x, 0.5, method="lower"), [(99,)]),
    ("raise_scalars_to_rank", lambda x: x * 2, [("n", 2)]),
    ("raise_scalars_to_rank", lambda x: x.mean(1, keepdims=True) + 1, [("n", 2)]),
    ("lengthen_span", lambda x, y: x - y, [(100, 3), (3,)]),
    ("lengthen_span", lambda x, y: x - y, [("n", 1, 2, 2), (2, 2)]),
    ("lengthen_span", lambda x: np.arange(x.size, like=x)[:, None] * np.array([0.5, 2]), [("n",)]),
    ("lengthen_span", lambda x, y: x - y, [("n", 32), (32,)]),
    ("lengthen_span", lambda x, y: x - y, [("n", 3), (1, 1)]),
    ("repeat_by_concat", lambda x: np.tile(x, (1, 3)), [("n", 2)]),
    ("slice_columns", lambda x: x[:, 1:3], [("n", 4)]),
    ("gather_columns", lambda x: x[:, 1], [("n", 3, 4)]),
    ("gather_elements", lambda x, i: x[i], [(3, 2), ("i", "n")]),
    ("gather_by_offsets", lambda x, i, j: x[i, j], [(3, 3, "m"), ("i", "n"), ("i", "n")]),
    ("transpose_by_gather", lambda x: x.transpose(0, 3, 1, 2), [("n", 5, 3, 4)]),
    ("select_without_branches", lambda x: np.where(np.isnan(x), 0, x), [("n",)]),
    ("select_without_branches", lambda x, y: np.where(x > 0, x, y), [("n", "m"), ("m",)]),
    ("select_without_branches", lambda x: np.where(abs(np.arange(x.size, like=x) - 2) > 1, x, 0), [("n",)]),
    ("gather_by_mask", lambda x: x[(x > 0).nonzero()[::-1]], [("n", "n")]),
    ("gather_by_mask", lambda x, y: x[(y > 0).nonzero()], [("n", 4), ("n", 3)]),
    ("gather_by_mask", lambda x: x[at := (x > 0).nonzero()] * at[0].astype(x.dtype), [("n", "m")]),
    ("find_positions", lambda x: np.argwhere(x > 0), [("n", 2)]),
    ("search_for_end", lambda x: (at := np.flatnonzero(x != 1))[0] + at, [("n",)]),
    ("concat_planes", lambda x: np.stack([x, x], -1).transpose(2, 1, 0), [("n", "m")]),
    ("square_by_mul", lambda x: x**3, [("n",)]),
    ("select_in_place_of_sort", lambda x: (s := np.sort(x)) - s[x.size // 2], [("n",)]),
    ("select_in_place_of_sort", lambda x: np.sort(x)[: x.size // 2 : 2], [("n",)]),
    ("power_by_arithmetic", lambda x: x**5, [("n",)]),
    ("accumulate_across_rows", lambda x: x.cumsum(0), [("n", 40)]),
    ("accumulate_across_rows", lambda x: x.cumsum(1), [(2, "m")]),
    ("count_in_floats", lambda x: (x > 0).sum(), [(9,)]),
    ("skip_nan_handling", lambda x: x.argmax(1), [(10, 3)]),
]


@pytest.mark.parametrize(("name", "function", "shapes"), FIRING)
def test_a_rule_fires(fired, name, function, shapes):
    for dtype in ("float32", next(DTYPES)):
        check(function, shapes, dtype)
    assert name in fired


@pytest.mark.parametrize(("name", "function", "shapes"), DECLINING)
def test_a_rule_declines(fired, name, function, shapes):
    check(function, shapes, "float32")
    assert name not in fired


@pytest.mark.parametrize("function", [lambda x: x.argmin(1), lambda x: x.max(-1), lambda x: x.argmax(0, keepdims=True)])
def test_nan_is_handled_only_where_there_is_one(fired, function):
    check(function, [("n", "m", 3)], "float32")
    assert "skip_nan_handling" in fired


@pytest.mark.parametrize("exponent", [4, -1, -2, 0.5])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_power_is_what_pow_gives(fired, exponent, dtype):
    g, limits = gb.GraphBuilder(), np.finfo(dtype)
    g.output(g.input("x", dtype, ("n",)) ** exponent, "y")
    x = np.array([0, 0.3, 1, 7, limits.tiny, limits.max, np.inf, np.nan], dtype)
    x = np.concatenate([x, -x])
    (found,), (expected,) = (run(model, x=x) for model in (gb.optimize(g.to_onnx()), g.to_onnx()))
    np.testing.assert_allclose(found, expected, rtol=2 * limits.eps)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()
    assert "power_by_arithmetic" in fired


@pytest.mark.parametrize(
    ("name", "function", "fires"),
    [
        ("tabulate_function_of_bytes", lambda x: (1 - x / 255) ** 2.2, True),
        ("tabulate_function_of_bytes", lambda x: np.log(x.astype(np.float32)), True),
        ("tabulate_function_of_bytes", lambda x: (x / np.array([255.0, 99])) ** 2.2, False),
        ("tabulate_function_of_bytes", lambda x: (x / (x.max(initial=0) + 1.0)) ** 2.2, False),
        ("tabulate_function_of_bytes", lambda x: (x.astype(np.int32) * 2) ** 2.2, False),
        ("divide_bytes_as_floats", lambda x: np.stack([x // divisor for divisor in (3, 7, 32, 255)]), True),
        ("divide_bytes_as_floats", lambda x: x // (x | 1), False),
    ],
)
def test_a_function_of_each_byte(fired, name, function, fires):
    g = gb.GraphBuilder()
    g.output(function(g.input("x", np.uint8, ("n", 2))), "y")
    model, pixels = gb.optimize(g.to_onnx()), np.arange(256, dtype=np.uint8)[::-1].reshape(-1, 2)
    for x in (pixels, pixels[:0]):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(run(model, x=x)[0], function(x), rtol=1e-6, strict=True)
    assert (name in fired) == fires


def test_a_rank_is_right_whether_or_not_the_sample_brackets_it(fired):
    def ranks(x):
        return np.quantile(x, [0, 0.4, 0.9], method="midpoint")

    g = gb.GraphBuilder()
    g.output(ranks(g.input("x", np.float64, ("n",))), "y")
    model, noise = gb.optimize(g.to_onnx()), np.random.default_rng(0).normal(size=9000)
    is_sampled = np.arange(9000) % 41 == 0
    misleading = [np.where(is_sampled, noise + shift, noise) for shift in (-9, 9)]
    for x in (noise, noise[:1], noise[:7], noise.round(), np.sort(noise), np.append(noise, np.nan), *misleading):
        np.testing.assert_allclose(run(model, x=x)[0], ranks(x), rtol=1e-15)
    assert "bracket_by_sample" in fired


@pytest.mark.parametrize(("length", "tests_the_length"), [("n", True), (9000, False)])
def test_only_a_long_vector_is_sampled(length, tests_the_length):
    g = gb.GraphBuilder()
    g.output(np.median(g.input("x", np.float32, (length,))), "y")
    model, x = gb.optimize(g.to_onnx()), np.random.default_rng(0).normal(size=9000).astype(np.float32)
    assert ("Compress" in [node.op_type for node in model.graph.node]) != tests_the_length
    assert run(model, x=x) == [np.median(x)]


@pytest.mark.parametrize("op_type", ["Softplus", "Mish"])
@pytest.mark.parametrize(("dtype", "opset"), [("float16", 18), ("float16", 22), ("float32", 18)])
def test_only_a_converted_softplus_of_float16_is_taken_apart(op_type, dtype, opset):
    g = gb.GraphBuilder(opset)
    g.output(getattr(gb.op, op_type)(g.input("x", dtype, ("n",))), "y")
    model = gb.optimize(g.to_onnx(), opset=23)
    assert (op_type not in op_types(model)) == ((dtype, opset) == ("float16", 18))
    x = np.array([np.nan, np.inf, 60000, 100, -100, *np.linspace(-20, 20, 999)], dtype)
    with np.errstate(invalid="ignore"):
        softplus = np.logaddexp(0, x.astype(np.float64))
    expected = softplus if op_type == "Softplus" else x * np.tanh(softplus)
    np.testing.assert_allclose(run(model, x=x)[0], expected, rtol=2e-3, atol=2e-6)


def test_a_dot_product_of_two_lengths_still_fails():
    g = gb.GraphBuilder()
    g.output(gb.op.MatMul(g.input("a", np.float32, ("n",)), g.input("b", np.float32, ("m",))), "y")
    model, three = gb.optimize(g.to_onnx()), np.ones(3, np.float32)
    assert "MatMul" not in op_types(model) and run(model, a=three, b=three) == [3]
    with pytest.raises(Exception, match="reshape"):
        run(model, a=three, b=three[:1])


def test_an_index_out_of_range_still_fails():
    model = check(lambda x, i, j: x[i, j], [(3, 3), ("i", "n"), ("i", "n")], "float32")
    with pytest.raises(Exception, match=r"(?i)out of"):
        run(model, x0=np.zeros((3, 3), np.float32), x1=np.array([0]), x2=np.array([3]))


def test_the_first_of_no_positions_still_fails():
    model = check(lambda x: np.flatnonzero(x != 1)[0], [("n",)], "float32")
    with pytest.raises(Exception, match=r"(?i)out.of"):
        run(model, x0=np.ones(3, np.float32))


def test_a_count_is_exact_past_the_digits_of_float32():
    model = check(lambda x: (x > 0).sum(), [("n",)], "uint8")
    assert run(model, x0=np.ones(2**24 + 1, np.uint8)) == [2**24 + 1]


@pytest.mark.parametrize(
    ("dtype", "options"),
    [("float16", {}), ("float32", {"target": "openvino"}), ("float32", {"skip": ["select_instructions"]})],
)
def test_nothing_is_selected(fired, dtype, options):
    assert op_types(check(lambda x, y: x - y, [("n", 3), (3,)], dtype, **options)) == ["Sub"]
    assert not fired
