"""What gathers and scatters in a transform's result rely on: no position twice, no neighbour's numbers, no float32."""

import numpy as np
import onnx
import pytest
from oracle import assert_close, reference, run
from transform_oracle import assert_transforms, build, normal

import graph_builder as gb
from graph_builder import op

pytestmark = pytest.mark.old_runtime

OPSETS = [9, 10, 11, 13, 16, 21]


def assert_no_position_twice(model, feeds):
    """For the scatters of the main graph that have no reduction."""
    nodes = [node for node in model.graph.node if node.op_type in ("Scatter", "ScatterElements")]
    for node in nodes:
        if not any(each.name == "reduction" and each.s != b"none" for each in node.attribute):
            probe = onnx.ModelProto.FromString(model.SerializeToString())
            probe.graph.output.add().name = node.input[1]
            indices = reference(probe).run(None, feeds)[-1]
            assert len(np.unique(indices)) == indices.size


def gather_gradient(opset, dtype):
    g = gb.GraphBuilder(opset)
    table, ids, seed = (
        g.input("table", dtype, ("n", 2)),
        g.input("ids", np.int64, ("k",)),
        g.input("seed", dtype, ("k", 2)),
    )
    g.output(gb.grad(op.Gather(table, ids), table, seed))
    return g


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("opset", OPSETS)
def test_each_row_of_a_table_gets_only_its_own_gradients(opset, dtype):
    g, rng = gather_gradient(opset, dtype), np.random.default_rng(opset)
    for rows, count in ((9, 40), (30, 12), (1, 9), (3, 1), (3, 0), (0, 0)):
        table, ids = np.zeros((rows, 2), dtype), rng.integers(-rows, max(rows, 1), count)
        seed = rng.uniform(1, 2, (count, 2)).astype(dtype)
        seed[:4, 0] = [np.nan, np.inf, 1e30, -np.inf][:count]
        expected = table.copy()
        with np.errstate(invalid="ignore"):
            np.add.at(expected, ids, seed)
        feeds = {"table": table, "ids": ids, "seed": seed}
        assert_close(run(g, **feeds), [expected], rtol=np.finfo(dtype).eps * 20, atol=0)
        assert_no_position_twice(g.to_onnx(), feeds)


@pytest.mark.parametrize("opset", [11, 13])
def test_the_gradient_of_a_gather_takes_more_transforms_before_scatters_add(opset):
    feeds = {"x": normal(4, 3)}
    assert_transforms(build(lambda x: op.Gather(x * x, [1, 1, 3, 1, 0]), feeds, opset), feeds)


@pytest.mark.parametrize("opset", OPSETS[2:])
@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: gb.vmap(op.Gather)(x, i),
        lambda x, i: gb.grad(op.GatherElements(x, i, axis=1), x, 1.0),
        lambda x, i: gb.grad(op.GatherND(x, op.Concat([[0], [1]], i[:, :1], axis=1)), x, 1.0),
    ],
)
def test_an_index_out_of_range_does_not_reach_another_row(function, index, opset):
    g = gb.GraphBuilder(opset)
    g.output(function(g.input("x", np.float32, (2, 3)), g.input("i", np.int64, (2, 2))))
    x = np.zeros((2, 3), np.float32)
    g.run({"x": x, "i": np.array([[2, 0], [-3, 0]])})
    with pytest.raises(gb.RunError, match=r"[Oo]ut of"):
        g.run({"x": x, "i": np.array([[index, 0], [0, 0]] if index > 0 else [[0, 0], [index, 0]])})


@pytest.mark.parametrize("opset", [11, 16, 21])
def test_unpooling_windows_that_overlap(opset):
    g = gb.GraphBuilder(opset)
    x = g.input("x", np.float32, (1, 1, 5))
    y, places = op.MaxPool(x, kernel_shape=[3], outputs=2)
    g.output(gb.grad(op.MaxUnpool(y, places, kernel_shape=[3]), x, np.float32([[[1, 2, 3, 4, 5]]])))
    feeds = {"x": np.float32([[[0, 0, 9, 0, 0]]])}
    assert_close(run(g, **feeds), [np.float32([[[0, 0, 3, 0, 0]]])])
    assert_no_position_twice(g.to_onnx(), feeds)


def test_a_masked_window_keeps_its_gradient_in_its_channel():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (1, 2, 4))
    g.output(gb.grad(op.MaxPool(x, kernel_shape=[2], strides=[2]), x, 1.0))
    found = run(g, x=np.float32([[[2, 1, -np.inf, -np.inf], [-np.inf, -np.inf, 1, 2]]]))
    assert_close(found, [np.float32([[[1, 0, 1, 0], [1, 0, 0, 1]]])])


def test_a_sample_outside_an_image_takes_nothing_from_its_edge():
    g = gb.GraphBuilder()
    grid = g.input("grid", np.float32, (1, 1, 1, 2))
    g.output(gb.grad(op.GridSample(np.full((1, 1, 2, 2), np.inf, np.float32), grid), grid, 1.0))
    assert_close(run(g, grid=np.full((1, 1, 1, 2), 9, np.float32)), [np.zeros((1, 1, 1, 2), np.float32)])


@pytest.mark.parametrize("stride", [1, 2])
def test_a_gradient_in_float64_keeps_its_digits(stride):
    g, w, seed = gb.GraphBuilder(), normal(1, 1, 3), normal(1, 1, 4 // stride + 1)
    x = g.input("x", np.float64, (1, 1, 7))
    g.output(gb.grad(g.var(g.op.Conv("x", w, strides=[stride])), x, seed))  # by name, since it has no kernel
    gapped = np.zeros(5)
    gapped[::stride] = seed.ravel()
    assert_close(run(g, x=normal(1, 1, 7)), [np.convolve(gapped, w.ravel())[None, None]], rtol=1e-13, atol=0)
