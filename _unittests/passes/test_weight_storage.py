"""Weights are stored once, under their names and in their types."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from oracle import assert_close, op_types, run

import graph_builder as gb
from graph_builder import tensors

RNG = np.random.default_rng(0)
BF16 = ml_dtypes.bfloat16


def normal(*shape, dtype=np.float32):
    return RNG.normal(size=shape).astype(dtype)


def stored(model):
    arrays = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    return {name: array for name, array in arrays.items() if array.dtype.kind != "i"}


VIEWS = {
    "itself": lambda w: w[...],
    "transposed": lambda w: w.T,
    "reshaped": lambda w: w.reshape(64, 16, -1),
    "permuted": lambda w: w.reshape(64, 16, -1).transpose(1, 2, 0),
    "rows": lambda w: w[100:900],
    "columns": lambda w: w[:, 7:400].T,
    "stretch": lambda w: w.reshape(-1)[5:400_005].reshape(400, 1, 1000),
}


@pytest.mark.parametrize("opset", [9, 21])
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_of_a_weight_takes_no_more_bytes(view, opset):
    w, g = normal(1024, 512), gb.GraphBuilder(opset)
    x = g.input("x", np.float32, ())
    g.output(g.constant(VIEWS[view](w), "view") * x, "a")
    g.output(g.constant(w, "w") * x, "b")
    for model in g.to_onnx(), gb.optimize(g):
        assert model.ByteSize() < 1.01 * w.nbytes
        assert_close(run(model, x=np.array(2, np.float32)), [2 * VIEWS[view](w), 2 * w], 0, 0)


def test_random_pairs_of_views_keep_their_values():
    rng, w = np.random.default_rng(1), normal(80, 90, 100)

    def view():
        key = [
            slice(None) if rng.random() < 0.6 else slice(rng.integers(4), -1, rng.choice([1, 1, 2])) for _ in w.shape
        ]
        part = w[tuple(key)] if rng.random() < 0.8 else np.flip(w, rng.integers(3))
        return part.transpose(rng.permutation(3))

    for _ in range(12):
        g, views = gb.GraphBuilder(), [view(), view(), w.transpose(rng.permutation(3))]
        for each in views:
            g.output(-g.constant(each))
        assert_close(run(g), [-each for each in views], 0, 0)


def test_a_view_whose_memory_was_changed_is_not_replaced_by_a_later_one():
    w, g = normal(1024, 512), gb.GraphBuilder()
    g.output(-g.constant(w.T), "a")
    w += 1
    g.output(-g.constant(w, "w"), "b")
    with pytest.raises(gb.GraphError, match="has changed"):
        g.to_onnx()


@pytest.mark.parametrize("head", [lambda var, w: var.T, lambda var, w: w.T.copy(), lambda var, w: w.T])
@pytest.mark.parametrize("shape", [(128, 128), (300, 64)])
def test_a_tied_embedding_is_stored_as_its_table(head, shape):
    w, g, ids = normal(*shape), gb.GraphBuilder(), np.array([[3, 5]])
    table = g.constant(w, "table")
    g.output(table[g.input("ids", np.int64, ("b", "s"))] @ head(table, w), "y")
    for model in gb.optimize(g), gb.optimize(gb.optimize(g)):
        assert list(stored(model)) == ["table"]
        assert_close(run(model, ids=ids), [w[ids] @ w.T])


def test_a_square_weight_in_two_layouts_is_stored_once():
    w, x, g = normal(128, 128), normal(2, 128), gb.GraphBuilder()
    square = g.constant(w, "w")
    g.output(np.cos(g.input("x", np.float32, ("n", 128)) @ square) @ square.T, "y")
    for model in g.to_onnx(), gb.optimize(g), gb.optimize(gb.optimize(g)):
        assert list(stored(model)) == ["w"]
        assert_close(run(model, x=x), [np.cos(x @ w) @ w.T], atol=1e-3)


def test_matrices_that_share_only_a_diagonal_stay_apart():
    a, g = normal(128, 128), gb.GraphBuilder()
    b, x = a.T.copy(), normal(1, 2, 128)
    b[5, 77] += 1
    g.output(g.input("x", np.float32, x.shape) @ a @ b, "y")
    assert_close(run(gb.optimize(g), x=x), [x @ a @ b], atol=1e-3)


@pytest.mark.parametrize("size", [4, 256])
def test_folded_weights_keep_their_names(size):
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (1, "n", size))
    query, key = np.split(g.constant(normal(2 * size, size), "both"), 2)
    x = gb.op.Tanh(x @ query.T) * gb.op.Tanh(x @ key.T)
    x = gb.op.Tanh(x @ (g.constant(normal(size * size), "flat").reshape(size, size) * 0.5).T)
    g.output(x @ g.constant(normal(size, size), "scaled").T * 3, "y")
    for source in g, g.to_onnx():
        model = gb.optimize(source, verify=True)
        assert sorted(stored(model)) == ["both_1", "both_2", "flat", "scaled"]
        assert set(op_types(model)) == {"MatMul", "Tanh", "Mul"}


def test_lazy_views_fold_to_what_numpy_gives(tmp_path):
    rng, w = np.random.default_rng(2), normal(40, 64, 96)
    moves = [
        lambda x: x.T,
        lambda x: x.swapaxes(0, -1),
        lambda x: x[1:],
        lambda x: x[..., ::-2],
        lambda x: x.reshape(-1, x.shape[0]),
        lambda x: x[None],
        lambda x: np.take(x, np.array([0, -1, 0]), -1),
        lambda x: np.array_split(x, 2, -1)[0],
        lambda x: x.astype(BF16),
        lambda x: x.astype(np.float32),
    ]
    for turn in range(30):
        g = gb.GraphBuilder()
        var, array = g.constant(w), w
        for move in rng.choice(moves, 4):
            var, array = move(var), move(array)
        g.output(var, "y")
        g.save(tmp_path / "m.onnx", external_data=True)
        g = gb.load(tmp_path / "m.onnx") if turn % 2 else g
        np.testing.assert_array_equal(gb.load(gb.optimize(g)).run()["y"], array)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_narrow_weights_are_not_widened(dtype):
    g, w, b, x = gb.GraphBuilder(), normal(8, 16, dtype=dtype), normal(8, dtype=dtype), normal(2, 16)
    wide = [g.constant(array, name).astype(np.float32) for name, array in (("w", w), ("b", b))]
    g.output(g.input("x", np.float32, ("n", 16)) @ wide[0].T + wide[1], "y")
    model = gb.optimize(g)
    assert {name: array.dtype for name, array in stored(model).items()} == {"w": dtype, "b": dtype}
    assert_close(run(model, x=x), [x @ w.astype(np.float32).T + b.astype(np.float32)])


def test_optimizing_and_saving_verify_each_borrowed_array_once(tmp_path, monkeypatch):
    g = gb.GraphBuilder(optimization_options=gb.OptimizationOptions.full())
    x, experts = g.input("x", np.float32, (1, "n", 256)), g.constant(normal(8, 256, 256), "experts")
    for index in range(8):
        x = gb.op.Tanh(x @ experts[index].T)
    g.output(x, "y")
    calls, checksum = [], tensors._checksum_of
    monkeypatch.setattr(tensors, "_checksum_of", lambda array: calls.append(1) or checksum(array))
    g.save(tmp_path / "m.onnx")
    assert len(calls) == 1


def test_a_streamed_file_has_the_bytes_of_the_proto(tmp_path):
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (200,))
    inner = gb.function(lambda x: x @ normal(200, 200))
    x = gb.cond(x[0] > 0, lambda: x @ g.constant(normal(200, 200).T, "local"), lambda: inner(x))
    g.output(x @ gb.op(g).Constant(value=normal(200, 6000)) @ normal(200, 6000).T, "y")
    model = g.to_onnx()
    model.graph.initializer[-1].doc_string = "kept"
    model.graph.initializer[-1].data_location = onnx.TensorProto.DEFAULT
    for builder in g, gb.load(model):
        builder.save(tmp_path / "m.onnx")
        assert (tmp_path / "m.onnx").read_bytes() == builder.to_onnx().SerializeToString()
