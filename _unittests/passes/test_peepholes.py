import numpy as np
import pytest
from oracle import CASES, assert_optimizes_safely, op_types, read_case, run
from rewriting import model_of, optimized

import graph_builder as gb

SORT = "v, i = TopK(x, at_9) "


@pytest.mark.parametrize("path", sorted((CASES / "leftovers").glob("*.onnxtxt")), ids=lambda path: path.stem)
def test_a_leftover_is_within_its_count(path):
    assert len(assert_optimizes_safely(read_case(path)).graph.node) <= int(path.read_text().split()[1])


@pytest.mark.parametrize(
    ("readers", "leaving"),
    [
        ("y = Slice(v, at_0, at_3, at_1)  z = Slice(i, at_0, at_3, at_m1)", "TopK"),
        ("y = Slice(v, at_0, at_2, at_1)  z = Slice(i, at_0, at_4, at_1)", "TopK Slice"),
        ("y = Slice(i, at_1, at_5, at_1, at_2)", "TopK Slice"),
        ("y = Gather <axis = 1> (i, n2)", "TopK Gather"),
    ],
)
def test_a_sort_finds_only_what_is_read(readers, leaving):
    ties = [{"x": np.float32([[1, 2, 2, 0, 2, 1, 1, 2, 0]])}, {"x": np.zeros((2, 9), np.float32)}]
    result, fired = optimized(model_of("float[N, 9] x", SORT + readers), ties)
    assert "shorten_sorts" in fired and op_types(result) == leaving.split()


@pytest.mark.parametrize(
    "readers",
    [
        "y = Slice(v, at_m3, at_end, at_1)  z = Slice(v, at_0, at_3, at_1)",
        "y = Slice(v, at_0, at_m1, at_1)",
        "y = Slice(v, at_0, at_1, at_0)",
        "y = Slice(v, at_0, at_3, at_1)  z = Neg(i)",
        "y = Gather <axis = 1> (v, at_0_m1)",
    ],
)
def test_a_sort_of_which_more_than_one_end_is_read_stays(readers):
    assert "shorten_sorts" not in optimized(model_of("float[N, 9] x", SORT + readers))[1]


@pytest.mark.parametrize(("k", "is_shortened"), [("at_9", True), ("at_5", False)])
def test_the_back_of_a_sort_is_found_alone_if_it_is_that_of_the_whole_axis(k, is_shortened):
    ties = [{"x": np.float32([[1, 2, 2, 0, 2, 1, 1, 2, 0]])}, {"x": np.zeros((1, 9), np.float32)}]
    body = f"v, i = TopK(x, {k})  y = Slice(v, at_m3, at_end, at_1)  z = Slice(i, at_m3, at_m1, at_1)"
    assert ("shorten_sorts" in optimized(model_of("float[1, 9] x", body), ties)[1]) == is_shortened


def test_a_sort_of_any_length_is_shortened():
    model = model_of("float[N] x", "k = Shape(x)  v, i = TopK(x, k)  y = Slice(v, at_0, at_4)")
    assert "Min" in op_types(optimized(model)[0])


def test_each_layer_of_a_stack_drops_its_part_of_the_zeros():
    zeros = "n = Shape <start = 1, end = 2> (x)  s = Concat <axis = 0> (at_2, n, at_2)  all = ConstantOfShape(s) "
    layer = "h = Slice(all, at_0, at_1)  c = Slice(all, at_1, at_2) "
    layer += "y = LSTM <hidden_size = 2> (x, w1x8x2, w1x8x2_r, , , h, c)"
    result, _ = optimized(model_of("float[T, N, 2] x", zeros + layer))
    assert op_types(result) == ["LSTM"] and len(result.graph.node[0].input) == 3


def test_a_state_that_is_not_zero_stays():
    body = "h = Expand(zero, at_1_1_2)  y = LSTM <hidden_size = 2> (x, w1x8x2, w1x8x2_r, , , h, w1x1x2)"
    result, _ = optimized(model_of("float[T, 1, 2] x", body))
    assert list(result.graph.node[0].input[3:]) == ["", "", "", "w1x1x2"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("shape", [("n", 19), (3, 19), ("n", "m")])
@pytest.mark.parametrize(
    "top",
    [
        lambda x: np.sort(x)[:, :2],
        lambda x: np.argsort(-x, stable=True)[:, 1:4],
        lambda x: np.sort(x)[:, -4:-1],
        lambda x: np.argsort(x, stable=True)[:, ::-1][:, :4],
    ],
)
def test_numpys_sorts_find_only_what_is_read(top, shape, dtype):
    g = gb.GraphBuilder()
    g.output(top(g.input("x", dtype, shape)), "y")
    model, fired = optimized(g.to_onnx())
    assert "shorten_sorts" in fired
    x = np.random.default_rng(0).integers(0, 5, (3, 19)).astype(dtype)
    if dtype != np.int64:
        x[0, 1:], x[1, :2] = np.nan, (np.nan, np.inf)
    for part in [x, x[:0]][: 1 + (shape[0] == "n")] + [x[:, :3], x[:, :0]] * (shape[1] == "m"):
        np.testing.assert_array_equal(run(model, x=part)[0], top(part), strict=True)


@pytest.mark.parametrize(
    ("other", "readers", "target", "leaving"),
    [
        ("[N, 3, 4]", "", None, "Sum"),
        ("[N, 3, 4]", "", "openvino", "Add"),
        ("[N, 3, 4]", "z = Neg(s)", None, "Add"),
        ("[4]", "", None, "Add"),
    ],
)
def test_a_residual_that_onnxruntime_would_fuse_becomes_a_sum(other, readers, target, leaving):
    nodes = f"s = Add(x, skip)  y = LayerNormalization(s, scale)  {readers}"
    model = model_of(f"float[N, 3, 4] x, float{other} skip, float[4] scale", nodes)
    result = gb.optimize(model, target=target) if target else assert_optimizes_safely(model)
    assert leaving in op_types(result)
