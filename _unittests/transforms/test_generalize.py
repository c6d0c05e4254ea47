"""g.generalize and `optimize --dynamic-batch`."""

import numpy as np
import onnx
import pytest
from oracle import EXPORT_NAMES, assert_close, op_types, parse, read_export, reference, run, runtime, snapshot
from transform_oracle import all_op_types, normal

import graph_builder as gb
from graph_builder.cli.main import main

FOLDED = """(float[1, n, 4] x) => (float[1, ?, 4] y, float[4] pooled, float largest)
    <int64[2] rows = {-1, 4}, int64[3] back = {1, -1, 4}, float[1, 1, 4] token = {1, 2, 3, 4}, int64[1] first = {0}> {
    joined = Concat<axis = 1>(token, x)
    matrix = Reshape(joined, rows)
    scores = Gemm<transB = 1>(matrix, matrix)
    weights = Softmax<axis = 0>(scores)
    mixed = MatMul(weights, matrix)
    y = Reshape(mixed, back)
    pooled = ReduceMean<keepdims = 0>(mixed, first)
    largest = ReduceMax<keepdims = 0>(x)
}"""


def assert_gives_the_rows(single, batched, feeds):
    onnx.checker.check_model(batched, full_check=True)
    session, count = reference(single), len(next(iter(feeds.values())))
    rows = [session.run(None, {name: x[row : row + 1] for name, x in feeds.items()}) for row in range(count)]
    expected = [(np.concatenate if ys[0].shape[:1] == (1,) else np.stack)(ys) for ys in zip(*rows, strict=True)]
    assert_close(runtime(batched).run(None, feeds), expected)
    assert "Loop" not in all_op_types(batched)


def test_a_one_that_was_folded_away():
    g = gb.GraphBuilder(parse(FOLDED))
    g.generalize("batch")
    assert_gives_the_rows(parse(FOLDED), g.to_onnx(optimize=False), {"x": normal(3, 5, 4, dtype=np.float32)})
    assert [str(g.var(name).shape[0]) for name in ("x", "y", "pooled", "largest")] == ["batch"] * 4


def test_nodes_that_take_a_batch_stay_as_they_are():
    g = gb.GraphBuilder()
    features = gb.op.Conv(g.input("x", np.float32, (1, 2, 5, 5)), normal(3, 2, 3, 3, dtype=np.float32), name="first")
    g.output(gb.op.Gemm(gb.op.Flatten(gb.op.Relu(features)), normal(27, 4, dtype=np.float32)), "y")
    single = g.to_onnx(optimize=False)
    g.generalize("rows")
    assert g.to_onnx(optimize=False).graph.node == single.graph.node
    assert features.shape == (gb.Dim("rows"), 3, 3, 3)


def test_other_inputs_and_axes():
    g = gb.GraphBuilder()
    g.output(g.input("steps", np.float32, (3, 1, 2)).cumsum(0) * g.input("scale", np.float32, (2,)), "y")
    g.generalize("batch", inputs=["steps"], axis=1)
    steps, scale = normal(3, 4, 2, dtype=np.float32), np.float32([1, 2])
    assert_close(run(g, steps=steps, scale=scale), [steps.cumsum(0) * scale])


def test_bad_arguments_change_nothing():
    g = gb.GraphBuilder()
    g.output(g.input("x", np.float32, (1, "n")) + g.input("bias", np.float32, ("n",)), "y")
    before = snapshot(g)
    for error, message, arguments in [
        (gb.ShapeError, "'bias'.*is not 1", {}),
        (gb.GraphError, "Did you mean 'bias'", {"inputs": "bais"}),
        (gb.OutOfRangeError, "no axis 2", {"inputs": "x", "axis": 2}),
        (gb.ShapeError, "already has the size 'n'", {"symbol": "n", "inputs": "x"}),
        (gb.SignatureError, "a name such as", {"symbol": 4}),
    ]:
        with pytest.raises(error, match=message):
            g.generalize(**arguments)
    assert snapshot(g) == before


def test_the_command_line(tmp_path):
    onnx.save(parse(FOLDED), tmp_path / "a.onnx")
    assert (
        main(["optimize", str(tmp_path / "a.onnx"), "-o", str(tmp_path / "b.onnx"), "--dynamic-batch", "--verify"]) == 0
    )
    assert_gives_the_rows(parse(FOLDED), onnx.load(tmp_path / "b.onnx"), {"x": normal(3, 2, 4, dtype=np.float32)})


@pytest.mark.parametrize("name", EXPORT_NAMES)
def test_each_export_gets_its_batch_back(name):
    model, trials = read_export(name)
    g = gb.GraphBuilder(model)
    g.specialize(batch=1)
    g = gb.GraphBuilder(single := gb.optimize(g))
    g.generalize("batch")
    batched = gb.optimize(g)
    assert_gives_the_rows(single, batched, trials[-1])
    assert len(op_types(batched)) <= 1.25 * len(op_types(single)) + 10


@pytest.mark.parametrize("sizes", [("batch", "batch"), ("n", "m"), ("DynamicDimension.0", "?"), (None, -1), (1, "unk")])
@pytest.mark.parametrize("target", ["0, 2, 2", "1, 2, 2", "1, -1, 2"])
def test_a_batch_that_is_only_declared_free(sizes, target):
    model = parse(f"""(float[1, 4] x, float[1, seq] k) => (float[rows, 2, 2] y) <int64[3] s = {{{target}}}> {{
        r = Reshape(x, s)  m = ReduceMax(k)  y = Mul(r, m) }}""")
    for value, size in zip(model.graph.input, sizes, strict=True):
        dim = value.type.tensor_type.shape.dim[0]
        dim.Clear() if size is None else setattr(dim, "dim_param" if isinstance(size, str) else "dim_value", size)
    g = gb.load(model)
    g.generalize()
    assert [g.var(name).shape for name in "xky"] == [("batch", 4), ("batch", "seq"), ("batch", 2, 2)]
    assert g.to_onnx().graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    x, k = normal(3, 4, dtype=np.float32), normal(3, 5, dtype=np.float32)
    assert_close(run(g, x=x, k=k), [x.reshape(3, 2, 2) * k.max(1)[:, None, None]])
