import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from like_numpy import OPSETS, assert_expression, assert_like_numpy, assert_same, in_numpy, sample
from oracle import op_types, run, runtime

import graph_builder as gb


@pytest.mark.parametrize(
    "source",
    [
        "x[0], x[-1, -1], x[:, 0, 1], x[:, x.shape[1] - 1]",
        "x[1:], x[::-1], x[:, -2:], x[:, -5::-1], x[:, 3:0:-2], x[:, :-9:-1], x[:, 9:], x[()], x[...]",
        "x[:, :: x.shape[0]]",
        "x[:, :, i.sum() % 4], x[:, : i.sum()], x[:, i.sum() :], x[:, i.sum() :: -1], x[:, : i.sum() : -1]",
        "x[x > 0], x[i > 0], x[:, y > 0], x[i > 0, 1:], x[i > 0, 2]",
        "x[..., np.array([True, False, True, True])], x[..., []], y[:, i], y.T[i]",
        "x[np.arange(x.shape[0], like=x)[:, None], np.arange(x.shape[1], like=x), i]",
        "np.take(x, [0, -1], 2), np.take(y, i, 1), np.take(x, i, -1, mode='wrap'), np.take(x, i * 3, 2, mode='clip')",
        "np.take_along_axis(y[None], i[..., None], 2), np.take_along_axis(x, np.argsort(x, 1), 1)",
        "np.where(x > 0)",
        "np.diagonal(y), np.diagonal(x, 1, 0, 2), x.trace(-1, 1, 2)",
    ],
)
def test_equals_numpy(source):
    assert_expression(source, ("bool", "int16"), OPSETS)


NUMBERS = st.integers(-5, 5).map(str)
BOUNDS = st.just("") | NUMBERS | st.sampled_from(["a", "b", "-a", "b - 1", "a - b", "2 * b", "k", "10**20"])
ITEMS = st.one_of(
    st.builds("{}:{}:{}".format, BOUNDS, BOUNDS, st.sampled_from(["", "", "2", "-1", "-2", "3"])),
    st.sampled_from([":", "None", "...", "0", "-1", "1", "k", "b - 1"]),
    st.sampled_from(["[0]", "[-1, 0]", "[[0], [1]]", "[]", "i", "i[:, None]", "i >= 0", "[True, False]"]),
)


@settings(max_examples=200)
@given(
    st.lists(ITEMS, min_size=1, max_size=4).map(", ".join),
    st.tuples(*[st.sampled_from([0, 1, 2, 2, 3, 4])] * 3),
    st.integers(-3, 3),
    st.sampled_from([("a", "b", "c"), ("a", "b", "c"), None]),
    st.sampled_from(OPSETS),
)
def test_random_indexing_equals_numpy(key, sizes, k, shape, opset):
    function = eval(f"lambda x, i, k: (lambda a, b: x[{key}])(*x.shape[:2])")
    arrays = sample(sizes), np.array([0, -1]), np.array(k)
    try:
        (expected,) = in_numpy(function, *arrays)
        in_numpy(function, sample([size or 1 for size in sizes]), *arrays[1:])
    except (IndexError, DeprecationWarning):
        assume(False)
    assume(expected.size or "[]" not in key)  # beside an empty list, NumPy lets an index be out of range
    assert_like_numpy(function, *arrays, opset=opset, shapes=[shape or sizes, (2,), ()])


def test_slices_of_symbolic_axes_have_exact_sizes():
    g = gb.GraphBuilder()
    x, table = g.input("x", np.float32, ("seq", 8)), g.constant(np.zeros((512, 8), np.float32))
    keys = np.concatenate([g.input("past", np.float32, ("past", 8)), x])
    seq, total = x.shape[0], keys.shape[0]
    assert table[:seq].shape == ("min(seq, 512)", 8)
    assert (x + table[:seq]).shape == keys[total - seq :].shape == x[::-1].shape == ("seq", 8)
    assert np.concatenate([x[-1:], x[:-1]]).shape == np.roll(x, 1, 0).shape == ("seq", 8)
    assert x[1:][1:].shape == ("max(seq - 2, 0)", 8)
    assert x[::2].shape == ("(seq + 1)//2", 8)


def test_an_index_takes_few_nodes():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("a", "b", 4))
    g.output(x[1:, :-1, ::2][x[1:, :-1, ::2] > 0])
    assert op_types(g) == ["Slice", "Slice", "Greater", "NonZero", "Transpose", "GatherND"]


def test_an_index_that_is_out_of_range_when_the_model_runs_fails_the_run():
    g = gb.GraphBuilder()
    x, i = g.input("x", np.float32, (3, 3)), g.input("i", np.int64, (1,))
    g.output(x[[0], i])
    with pytest.raises(Exception, match="invalid index"):
        run(g, x=sample((3, 3)), i=np.array([4]))


@pytest.mark.parametrize(
    "source",
    [
        *("x[..., 0]", "x[0, ..., None, 1:, -1]", "x[..., 1, ::-1, None]", "x[:, [0, 1]]", "x[None, 1]"),
        *("np.take(x, [0], -1)", "np.flip(x, -1)", "np.sort(x)", "np.split(x, 2, -1)[1]", "x.sum(-1)", "x.T"),
    ],
)
def test_the_rank_need_not_be_known(source):
    g, array = gb.GraphBuilder(18), sample((2, 3, 4))
    g.output(eval(source, {"np": np, "x": g.input("x", np.float32, None)}), "y")
    assert_same(runtime(g.to_onnx()).run(None, {"x": array})[0], eval(source, {"np": np, "x": array}))


@pytest.mark.parametrize("name", ["max", "min"])
def test_an_extreme_that_is_scattered_keeps_the_nan_of_either_side(name):
    g = gb.GraphBuilder()
    x, new = (g.input(each, np.float32, (3,)) for each in ("x", "new"))
    g.output(getattr(x.at[g.input("at", np.int64, (3,))], name)(new), "y")
    (found,) = run(g, x=np.float32([np.nan, 1, 2]), at=np.arange(3), new=np.float32([5, np.nan, 2]))
    assert_same(found, np.float32([np.nan, np.nan, 2]))


@pytest.mark.parametrize(("start", "step", "axis"), [(0, 2, 0), (1, 2, 1), (2, 3, 0), (0, 3, 1), (3, 2, 0), (1, 4, 1)])
def test_a_strided_write_is_right_whether_or_not_the_step_divides_the_axis(start, step, axis):
    key = (*[slice(None)] * axis, slice(start, None, step))
    g = gb.GraphBuilder(18)
    x = np.tile(g.input("x", np.float32, ("n", "m")), (6, 6))
    g.output(x.at[key].set(-x[key]), "y")
    for shape in [(2, 3), (1, 1), (0, 2), (2, 0)]:
        block = np.random.default_rng(0).random(shape, np.float32)
        expected = np.tile(block, (6, 6))
        expected[key] *= -1
        np.testing.assert_array_equal(run(g.to_onnx(), x=block)[0], expected, strict=True)
