import numpy as np
import pytest
from oracle import op_types, reference
from rewriting import model_of, optimized

import graph_builder as gb

X = "float[N, 2, 3, 4] x"
LAST, FIRST = "Transpose <perm = [0, 2, 3, 1]>", "Transpose <perm = [0, 3, 1, 2]>"


def transposes(body, inputs=X, constants="", opset=18, **options):
    return op_types(optimized(model_of(inputs, body, constants, opset), **options)[0]).count("Transpose")


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize(
    "middle",
    [
        "a = Mul(t, w2)  m = Elu(a)",
        "a = Sigmoid(t)  b = Add(t, w3x4x1)  m = Mul(a, b)",
        "a = Relu(t)  m = Concat <axis = -1> (t, a, t)",
        "a, b = Split <axis = 3> (t, at_1_1)  m = Sub(a, b)",
        "a = ReduceSum(t, at_1_2)  m = Mul(t, a)",
        "m = Pad(t, at_0_1_2_0_0_0_1_3)",
        'm = Pad <mode = "reflect"> (t, at_0_1_2_0_0_0_1_0)',
        "m = Slice(t, at_0_1, at_1_3)",
        "m = Slice(t, at_m1, at_0, at_m2, at_m1)",
        "m = Tile(t, at_1_2_1_3)",
        "m = Gather <axis = 2> (t, at_3_0)",
        "m = PRelu(t, w2)",
        "m = Softmax(t)",
        "m = CumSum(t, n1)",
        "a = ReduceSum <keepdims = 0> (t)  m = Div(t, a)",
        "q = QuantizeLinear(t, half)  m = DequantizeLinear(q, half)",
        "m = Resize(t, , , at_3_6_8_2)",
        "a = Cast <to = 7> (t)  m, i = TopK <axis = 1> (a, at_2)",
        "a = Clip(t, zero, six)  b = Greater(a, one)  m = Where(b, t, w2)",
    ],
)
def test_transposes_around_a_region_cancel(middle, opset):
    inputs = X.replace("N", "3") if "Resize" in middle else X
    assert transposes(f"t = {LAST} (x)  {middle}  y = {FIRST} (m)", inputs, opset=opset) == 0


def test_attributes_of_old_opsets_follow():
    middle = "p = Pad <pads = [0, 1, 0, 0, 0, 0, 2, 0]> (t)  s = Slice <starts = [1], ends = [3], axes = [2]> (p)"
    assert transposes(f"t = {LAST} (x)  {middle}  m = ReduceSum <axes = [3]> (s)  y = {FIRST} (m)", opset=9) == 0


def test_a_softmax_that_flattens_stays_between_them():
    assert transposes(f"t = {LAST} (x)  m = Softmax <axis = 2> (t)  y = {FIRST} (m)", opset=11) == 2


def test_a_pool_that_drops_its_axes_ends_the_region():
    assert transposes(f"t = {LAST} (x)  r = Relu(t)  y = ReduceMean <keepdims = 0> (r, at_1_2)") == 0


def test_branches_that_join_share_one_transpose():
    assert transposes(f"a = {LAST} (x)  b = {LAST} (u)  y = Add(a, b)", f"{X}, float[N, 2, 3, 4] u") == 1


def test_no_transpose_moves_to_a_larger_tensor():
    body = f"a = {LAST} (x)  b = {LAST} (u)  c = Add(a, b)  y = Tile(c, at_9_9_9_9)"
    result, _ = optimized(model_of(f"{X}, float[N, 2, 3, 4] u", body))
    assert op_types(result)[-1] == "Tile"


def test_the_shape_of_a_value_inside_is_that_of_the_old_order():
    assert transposes(f"t = {LAST} (x)  r = Relu(t)  a = Add(r, w2)  z = Shape(a)  y = {FIRST} (a)") == 0


def test_a_region_that_would_need_as_many_stays():
    body = f"t = {LAST} (x)  a = Add(t, u)  z = Mul(a, v)  y = {FIRST} (a)"
    _, fired = optimized(model_of(f"{X}, float[N, 3, 4, 2] u, float[N, 3, 4, 2] v", body))
    assert not fired


def test_a_normalization_that_runtimes_fuse_keeps_its_last_axis():
    middle = "q = Pow(t, two)  v = ReduceMean(q, at_m1)  e = Add(v, tiny)  r = Sqrt(e)  m = Div(t, r)"
    assert transposes(f"t = {LAST} (x)  {middle}  y = {FIRST} (m)") == 2


def test_the_pass_can_be_skipped():
    assert transposes(f"t = {LAST} (x)  m = Add(t, w2)  y = {FIRST} (m)", skip=["push_transposes"]) == 2


def test_layers_over_one_axis_that_run_as_over_two_lose_their_transposes():
    between = (
        f"t = {LAST} (c)  s = Squeeze(t, at_m3)  a = Add(s, w2)  e = Elu(a)  n = Unsqueeze(e, at_1)  u = {FIRST} (n)"
    )
    assert transposes(f"c = Conv(x, w2x2x1x1)  {between}  y = Conv(u, w2x2x1x3)", "float[N, 2, 1, 5] x") == 0


def test_a_transpose_that_a_product_absorbs_is_not_traded():
    body = (
        "t = Transpose <perm = [0, 2, 1, 3]> (x)  e = Elu(t)  k = Transpose <perm = [0, 1, 3, 2]> (e)  y = MatMul(e, k)"
    )
    assert not optimized(model_of(X, body))[1]


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(
    "search",
    [
        "m = ReduceMax(t, at_{})",
        "m = ReduceMin(t, at_{}_3)",
        "m = ReduceLogSumExp(t, at_{})",
        "m = ArgMax <axis = {}> (t)",
        "m = ArgMin <axis = {}, select_last_index = 1> (t)",
        "m = Hardmax <axis = {}> (t)",
        "v, m = TopK <axis = {}> (t, at_2)",
    ],
)
def test_a_search_for_extremes_treats_nan_as_before(search, axis):
    model = model_of("float[3, 20, 4, 5] x", f"t = {LAST} (x)  {search.format(axis)}  y = {FIRST} (m)")
    rng = np.random.default_rng(axis)
    feeds = {"x": np.where(rng.random((3, 20, 4, 5)) < 0.3, np.nan, rng.normal(size=(3, 20, 4, 5))).astype(np.float32)}
    np.testing.assert_equal(reference(gb.optimize(model)).run(None, feeds), reference(model).run(None, feeds))
