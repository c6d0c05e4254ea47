import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from oracle import VALID, assert_close, parse, read_case, sessions, snapshot, trial_feeds

import graph_builder as gb
from graph_builder.run.runtime import has_onnxruntime

pytestmark = pytest.mark.usefixtures("each_runtime")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def two_inputs():
    g = gb.GraphBuilder(18)
    return g, g.input("x", np.float32, ("n", 3)), g.input("other", np.float32, ("n", 3))


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_each_case_gives_what_onnxruntime_gives(path):
    model = read_case(path)
    if path.stem == "pool-rounds-up" and not has_onnxruntime():
        pytest.skip("the reference evaluator refuses ceil_mode")
    # g.run leaves out the declarations of inner values, which would mislead the default session here.
    g, session = gb.load(model), sessions(model)[path.stem == "stale-value-info" or not has_onnxruntime()]
    for feeds in trial_feeds(model)[:2]:
        assert_close(list(g.run(feeds).values()), session.run(None, feeds))


def test_any_value_can_be_fetched_before_there_is_an_output_and_nothing_changes():
    g, x, _ = two_inputs()
    weight = g.constant(X, "weight")
    name = g.op.Neg("x")
    total = (x * weight).sum(axis=1)
    before = snapshot(g)
    found = g.run({x: X}, [total, name, "weight", x, name])
    assert list(found) == [total.name, name, "weight", "x"]
    assert_close(list(found.values()), [(X * X).sum(axis=1), -X, X, X])
    found["weight"][:] = 0
    assert snapshot(g) == before


def test_only_what_is_fetched_has_to_be_runnable():
    g, x, _ = two_inputs()
    g.domain("mine").Unknown(x)
    g.make_node("Neg", ["later"], ["waiting"])
    assert_close(list(g.run({"x": X}, (-x).name).values()), [-X])
    with pytest.raises(gb.OrderError, match="'later'"):
        g.run({"x": X}, "waiting")


def test_a_scalar_comes_as_an_array():
    g, x, _ = two_inputs()
    (total,) = g.run({"x": X}, x.sum() * 2).values()
    assert (type(total), total.dtype, total) == (np.ndarray, np.float32, 30)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": X}, "no feed for the input 'other'"),
        ({}, "no feed for the inputs 'other', 'x'"),
        ({"x": X, "othre": X}, "'othre' is not an input. Did you mean 'other'"),
        ({"x": X, "other": X.T}, r"'other' is float32\[3, 2\], and must be float32\[n, 3\]"),
        ({"x": X, "other": X[0]}, r"'other' is float32\[3\]"),
        ({"x": X, "other": X.astype(float)}, r"'other' is float64\[2, 3\]"),
        ({"x": X, "other": X[:1]}, "n is 1 in 'other', and 2 by the shape of 'x'"),
        ({"x": X, "other": None}, "the feed for 'other' is not"),
        ({"x": X, "other": [[1, 2, 3], [4]]}, "the feed for 'other' is not"),
        ({"x": X, "other": "text"}, "the feed for 'other' is not"),
        ([X, X], "a dict of arrays"),
    ],
)
def test_a_bad_feed_is_named(feeds, message):
    g, x, other = two_inputs()
    g.output(x + other, "y")
    with pytest.raises(gb.RunError, match=message):
        g.run(feeds)


def test_an_unknown_name_or_no_name_cannot_be_fetched():
    g, _, _ = two_inputs()
    with pytest.raises(gb.GraphError, match="Did you mean 'other'"):
        g.run({"x": X}, ["othr"])
    with pytest.raises(gb.RunError, match="Declare an output"):
        g.run({"x": X})


def test_lists_views_and_other_byte_orders_are_taken():
    g, x, other = two_inputs()
    g.output(x + other, "y")
    for feed in X.tolist(), X.astype(">f4"), np.asfortranarray(X):
        assert_close(g.run({"x": feed, "other": X[::-1]})["y"], X + X[::-1])


def test_a_default_serves_unless_it_is_fed():
    g = gb.load(parse("(float[1] k) => (float[1] y) <float[1] k = {2}> { y = Neg(k) }"))
    assert_close(list(g.run({}, ["y", "k"]).values()), [np.float32([-2]), np.float32([2])])
    assert_close(list(g.run({"k": [5]}, ["y", "k"]).values()), [np.float32([-5]), np.float32([5])])


def test_a_stale_declaration_does_not_matter():
    g = gb.load(parse("(float[N, 3] x) => (float[N, 3] y) <int64[7] t> { t = Neg(x)  y = Abs(t) }"))
    assert_close(list(g.run({"x": X}, ["t", "y"]).values()), [-X, X])


def test_strings_and_sequences_go_in_and_out():
    g = gb.GraphBuilder(20)
    words = g.input("words", str, ("n",))
    items = g.input("items", helper.make_sequence_type_proto(helper.make_tensor_type_proto(TensorProto.FLOAT, None)))
    g.output(gb.op.StringConcat(words, words), "doubled")
    g.output(gb.op.SequenceInsert(items, g.constant(X)), "more")
    found = g.run({"words": np.array(["a", "bc"]), "items": [X]})
    assert_close(list(found.values()), [np.array(["aa", "bcbc"], object), [X, X]])
    with pytest.raises(gb.RunError, match="item 1 of the feed for 'items' is int64"):
        g.run({"words": ["a"], "items": [X, np.arange(3)]})


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_types_that_numpy_lacks_go_in_and_out(dtype):
    g = gb.GraphBuilder(21)
    feed = np.array([1.5, -np.inf, 0.25], dtype)
    g.output(gb.op.Reshape(g.input("x", dtype, (3,)), [3, 1]), "y")
    found = g.run({"x": feed})["y"]
    assert (found.dtype, found.tobytes()) == (feed.dtype, feed.tobytes())


def test_external_weights_are_read_from_any_directory(tmp_path, monkeypatch):
    weight = np.random.default_rng(0).normal(size=(3, 500)).astype(np.float32)
    g, x, _ = two_inputs()
    g.output(x @ weight, "y")
    g.save(tmp_path / "model.onnx", external_data=True)
    monkeypatch.chdir(tmp_path)
    loaded = gb.load("model.onnx")
    with pytest.raises(gb.RunError, match="the model's path"):
        gb.load(onnx.load("model.onnx", load_external_data=False)).run({"x": X})
    monkeypatch.chdir(tmp_path.parent)
    assert_close(loaded.run({"x": X})["y"], X @ weight)
    monkeypatch.setattr("graph_builder.run.runtime._IN_MEMORY", 0)
    assert_close(loaded.run({"x": X})["y"], X @ weight)


def test_a_failure_in_the_runtime_is_a_run_error():
    g, x, _ = two_inputs()
    with pytest.raises(gb.RunError, match="cannot run the model"):
        g.run({"x": X}, gb.op.Reshape(x, [9]))
    with pytest.raises(gb.RunError, match=r"cannot load the model.*Unknown"):
        g.run({"x": X}, g.domain("mine").Unknown(x, output_types=x))


def test_control_flow_and_functions_run():
    @gb.function
    def step(total, row):
        return gb.cond(row.sum() > 5, lambda: total + row, lambda: total - row)

    g, x, _ = two_inputs()
    g.output(gb.fori_loop(0, x.shape[0], lambda i, total: step(total, x[i]), x[0] * 0), "y")
    g.output(gb.scan(lambda carry, row: (carry + row, carry), x[0], x)[1], "z")
    g.output(gb.while_loop(lambda c: c.sum() < 20, lambda c: c * 2, x[0]), "w")
    assert_close(list(g.run({"x": X}).values()), [X[1] - X[0], np.stack([X[0], 2 * X[0]]), 8 * X[0]])


@pytest.mark.parametrize("collect", [set, dict.fromkeys, iter])
def test_any_collection_of_names_can_be_fetched(collect):
    g, _, _ = two_inputs()
    name = g.op.Neg("x")
    assert_close(g.run({"x": X}, collect([name]))[name], -X)


@pytest.mark.parametrize("feed", [["a", np.nan], [None], np.array(["a", np.nan], object)])
def test_a_missing_value_is_no_string(feed):
    with pytest.raises(gb.RunError, match="which is no string"):
        gb.load(parse("(string[N] x) => (string[N] y) { y = Identity(x) }")).run({"x": feed})
