import numpy as np
import onnx
import pytest
from oracle import op_types, run, trial_feeds
from rewriting import assert_declines, assert_fires, model_of, optimized

import graph_builder as gb
from graph_builder.passes.rules import attention, attention_heads

HEADS = "float[B, 2, S, 4] q, float[B, 2, T, 4] k, float[B, 2, T, 4] v"
FIXED = "float[2, 2, 3, 4] q, float[2, 2, 5, 4] k, float[2, 2, 5, 4] v"
SCORES = "t = Transpose <perm = [0, 1, 3, 2]> (k)  p = MatMul(q, t)  s = Div(p, two) "
MASKED = SCORES + "m = Add(s, mask)  a = Softmax(m)  y = MatMul(a, v)"
SAFE = "a = Softmax(s)  bad = IsNaN(a)  b = Where(bad, zero, a)  y = MatMul(b, v)"
PROJECTED = "".join(
    f"{name}1 = MatMul(x, w8x8_{name})  {name}2 = Reshape({name}1, at_0_0_2_4) "
    f"{name} = Transpose <perm = [0, 2, 1, 3]> ({name}2) "
    for name in "qkv"
)
NORMALIZED = "x = LayerNormalization(u, w8) " + PROJECTED


def with_one(model, name, number, where):
    """Feeds of several sizes, in which a part of one input is set to a number."""
    trials = trial_feeds(model)
    for feeds in trials:
        feeds[name][where] = number
    return trials


def test_plain_attention_is_fused():
    model = model_of(FIXED, SCORES + "a = Softmax(s)  y = MatMul(a, v)", opset=23)
    assert_fires(attention.attention, model, "Attention")


@pytest.mark.parametrize("number", [np.finfo(np.float32).min, -np.inf, np.inf, np.nan, -1e9, -1e4])
@pytest.mark.parametrize("where", [np.s_[0, :, 0], np.s_[0, :, 0, 0]], ids=["row", "element"])
def test_a_mask_keeps_its_meaning_whatever_it_holds(number, where):
    model = model_of(HEADS + ", float[B, 1, S, T] mask", MASKED, opset=23)
    assert "Attention" in op_types(optimized(model, with_one(model, "mask", number, where))[0])


@pytest.mark.parametrize("name", "qkv")
@pytest.mark.parametrize("number", [np.nan, np.inf])
def test_nan_and_infinity_spread_as_before(name, number):
    model = model_of(FIXED, SCORES + "a = Softmax(s)  y = MatMul(a, v)", opset=23)
    assert_fires(attention.attention, model, "Attention", with_one(model, name, number, np.s_[0, 0, 0, 0]))


@pytest.mark.parametrize("shape", ["[T]", "[B, 1, 1, T]", "[S, 1]", "[2, S, T]", "[1]", ""])
def test_masks_broadcast(shape):
    model = model_of(f"{HEADS}, float{shape} mask", MASKED, opset=23)
    assert "Attention" in op_types(optimized(model)[0])


def test_a_mask_that_may_broadcast_the_scores_stays():
    inputs = "float[1, 2, one_or_N, 4] q, float[1, 2, T, 4] k, float[1, 2, T, 4] v, float[S, T] mask"
    assert_declines(attention.attention, model_of(inputs, MASKED, opset=23))


def test_keys_that_the_batch_shares_stay():
    inputs = "float[B, 2, S, 4] q, float[1, 2, T, 4] k, float[1, 2, T, 4] v, float[T] mask"
    assert_declines(attention.attention, model_of(inputs, MASKED, opset=23))


def test_a_softmax_over_the_queries_stays():
    model = model_of(HEADS, SCORES + "a = Softmax <axis = 2> (s)  y = MatMul(a, v)", opset=23)
    assert_declines(attention.attention, model)


def test_weights_that_are_an_output_stay():
    assert_declines(attention.attention, model_of(HEADS, SCORES + "z = Softmax(s)  y = MatMul(z, v)", opset=23))


def test_scores_that_are_overwritten_stay_since_they_may_be_nan():
    body = SCORES + "m = Where(keep, s, lowest)  a = Softmax(m)  y = MatMul(a, v)"
    model = model_of(HEADS + ", bool[S, T] keep", body, opset=23)
    assert_declines(attention.attention, model, with_one(model, "k", np.nan, np.s_[0, 0, 0, 0]))


@pytest.mark.parametrize("fill", ["lowest", "minus_inf"])
@pytest.mark.parametrize("number", [1, np.nan])
def test_overwritten_scores_of_a_normalized_tensor_are_fused(fill, number):
    body = NORMALIZED + SCORES + f"m = Where(keep, s, {fill})  a = Softmax(m)  y = MatMul(a, v)"
    model = model_of("float[B, S, 8] u, bool[S, S] keep", body, opset=23)
    assert "Attention" in op_types(optimized(model, with_one(model, "u", number, np.s_[0, 0, 0]))[0])


def test_overwriting_hides_a_mask_that_was_added_before():
    body = "padding = Where(real, zero, lowest)  added = Add(s, padding)  m = Where(keep, added, lowest) "
    body = NORMALIZED + SCORES + body + "a = Softmax(m)  y = MatMul(a, v)"
    model = model_of("float[B, S, 8] u, bool[S, S] keep, bool[S] real", body, opset=23)
    assert "Attention" in op_types(optimized(model, with_one(model, "real", True, 0))[0])


@pytest.mark.parametrize(("axis", "leaving"), [(2, ["Attention"]), (1, ["Unsqueeze", "Expand", "Reshape"] * 2)])
def test_heads_are_grouped_only_if_neighbours_share(axis, leaving):
    target = "at_1_1_2_1_1" if axis == 2 else "at_1_2_1_1_1"
    body = "".join(
        f"{x}1 = Unsqueeze({x}0, at_{axis})  {x}2 = Expand({x}1, {target})  {x} = Reshape({x}2, at_0_4_3_4) "
        for x in "kv"
    )
    inputs = "float[2, 4, 5, 4] q, float[2, 2, 3, 4] k0, float[2, 2, 3, 4] v0"
    model = model_of(inputs, body + SCORES + "a = Softmax(s)  y = MatMul(a, v)", opset=23)
    assert op_types(optimized(model)[0])[: len(leaving)] == leaving


@pytest.mark.parametrize("number", [1, np.nan, np.inf, 1e30])
def test_a_safe_softmax_of_a_normalized_tensor_is_fused(number):
    model = model_of("float[B, S, 8] u", NORMALIZED + SCORES + SAFE, opset=23)
    _, fired = optimized(model, with_one(model, "u", number, np.s_[0, 0, 0]))
    assert attention.attention_with_safe_softmax.name in fired


def test_a_safe_softmax_of_inputs_stays():
    model = model_of(HEADS, SCORES + SAFE, opset=23)
    assert_declines(attention.attention_with_safe_softmax, model, with_one(model, "q", np.nan, np.s_[0, 0, 0, 0]))


@pytest.mark.parametrize("number", [-np.inf, np.finfo(np.float32).min])
def test_an_expanded_attention_is_fused_back(number):
    g = gb.GraphBuilder(17)
    q, k, v = (g.input(name, np.float32, ("B", 2, "S", 4)) for name in "qkv")
    g.output(gb.op.Attention(q, k, v, g.input("mask", np.float32, ("S", "S"))), "y")
    model = g.to_onnx()
    result, _ = optimized(model, with_one(model, "mask", number, 0), opset=23)
    assert "Attention" in op_types(result)


def test_rows_that_another_tensor_blanks_stay():
    body = "m = Add(s, mask)  a = Softmax(m)  top = ReduceMax(other, at_m1)  none = Equal(top, minus_inf) "
    body += "b = Where(none, zero, a)  y = MatMul(b, v)"
    model = model_of(HEADS + ", float[S, T] mask, float[S, T] other", SCORES + body, opset=23)
    assert_declines(attention.attention_as_onnx_defines_it, model, with_one(model, "other", -np.inf, 0))


def test_the_heads_are_split_inside():
    body = PROJECTED + "a = Attention(q, k, v)  t = Transpose <perm = [0, 2, 1, 3]> (a)  y = Reshape(t, at_0_0_8)"
    model = model_of("float[B, S, 8] x", body, opset=23)
    assert_fires(attention_heads.attention_splits_heads, model, "MatMul MatMul MatMul Attention")


def test_heads_that_are_joined_otherwise_stay_outside():
    body = PROJECTED + "a = Attention(q, k, v)  t = Transpose <perm = [0, 2, 1, 3]> (a)  y = Reshape(t, at_0_m1_4)"
    assert_declines(attention_heads.attention_splits_heads, model_of("float[B, S, 8] x", body, opset=23))


def test_a_mask_that_may_broadcast_a_single_key_stays():
    inputs = "float[1, 2, 3, 4] q, float[1, 2, one_or_N, 4] k, float[1, 2, N, 4] v, float[3, N] mask"
    assert_declines(attention.attention, model_of(inputs, MASKED, opset=23))


def flat_attention(inputs, source, target):
    split = f"r = Reshape(f, {target})  q = Transpose <perm = [0, 2, 1, 3]> (r)  k = Identity(q)  v = Identity(q)"
    merge = "a = Softmax(s)  o = MatMul(a, v)  u = Transpose <perm = [0, 2, 1, 3]> (o)  m = Reshape(u, at_0_0_m1)"
    return model_of(inputs, f"{source}  {split}  {SCORES} {merge}  y = MatMul(m, w)", opset=23)


def test_flat_values_whose_size_onnx_cannot_infer_are_declared():
    source = "n = Shape(ids)  all = Concat <axis = 0> (n, at_8)  f = Expand(w1, all)  w = Identity(w8x3)"
    model = flat_attention("int64[B, S] ids", source, "at_0_0_2_4")
    assert attention_heads.attention_splits_heads.name in optimized(model)[1]


def test_heads_of_a_symbolic_size_are_split_outside():
    model = flat_attention(
        "float[B, S, D] x, float[K, 3] half_w",
        """f = Concat <axis = 2> (x, x)
        w = Concat <axis = 0> (half_w, half_w)""",
        "at_0_0_2_m1",
    )
    assert_declines(attention_heads.attention_splits_heads, model)


def cached():
    """A decoder's block: two groups of two heads, whose keys and values are joined to a past and handed back."""
    body = "".join(
        f"{present} = Concat <axis = 2> (past_{x}, new_{x})  {x}1 = Unsqueeze({present}, at_2) "
        f"{x}2 = Expand({x}1, at_1_1_2_1_1)  {x} = Reshape({x}2, at_0_4_m1_4) "
        for x, present in (("k", "z"), ("v", "present"))
    )
    inputs = ["float[2, 4, 3, 4] q", *(f"float[2, 2, P, 4] past_{x}, float[2, 2, 3, 4] new_{x}" for x in "kv")]
    return model_of(", ".join(inputs), body + SCORES + SAFE, opset=23)


def test_the_cache_and_the_groups_go_inside_if_inputs_are_finite():
    model = cached()
    trials = trial_feeds(model)
    trials.append({name: x[:, :, :0] if "past" in name else x for name, x in trials[0].items()})
    (node,) = optimized(model, trials, assume_finite=True)[0].graph.node
    assert list(node.input) == ["q", "new_k", "new_v", "", "past_k", "past_v"] and node.output[1] == "z"


def test_the_report_says_that_assume_finite_would_allow_it():
    g = gb.GraphBuilder(cached(), optimization_options=gb.OptimizationOptions.full())
    (sentence,) = g.optimize().not_done
    assert sentence.startswith("1 attention block was not fused, since a NaN in `q` would come out differently")
    assert "assume_finite" in sentence and "Softmax" in op_types(g)


@pytest.mark.parametrize(("queries", "masking", "fuses"), [(1, "", True), (3, "", False), (1, ", mask", False)])
def test_a_soft_cap_is_fused_only_for_one_query_without_a_mask(queries, masking, fuses):
    body = SCORES + f"h = Tanh(s)  c = Mul(h, three)  m = Sum(c{masking})  a = Softmax(m)  y = MatMul(a, v)"
    model = model_of(HEADS.replace("S", str(queries)) + ", float[T] mask", body, opset=23)
    result, fired = optimized(model)
    assert ("Attention" in op_types(result)) == (attention.attention_with_soft_cap.name in fired) == fuses


def test_a_cap_on_masked_scores_stays():
    body = SCORES + "m = Add(s, mask)  h = Tanh(m)  c = Mul(h, three)  a = Softmax(c)  y = MatMul(a, v)"
    assert "Softmax" in op_types(optimized(model_of(HEADS + ", float[S, T] mask", body, opset=23))[0])


@pytest.mark.parametrize("number", [0, -65504])
def test_float16_with_its_softmax_in_float32_is_fused(number):
    body = "t = Transpose <perm = [0, 1, 3, 2]> (k)  p = MatMul(q, t)  m = Add(p, mask)  f = Cast <to = 1> (m) "
    body += "a = Softmax(f)  h = Cast <to = 10> (a)  y = MatMul(h, v)"
    model = model_of(f"{HEADS}, float[S, T] mask".replace("float", "float16"), body, opset=23)
    result = gb.optimize(model)
    assert "Attention" in op_types(result)
    for feeds in with_one(model, "mask", number, 0):
        np.testing.assert_allclose(run(result, **feeds)[0], run(model, **feeds)[0], atol=0.05)


def test_one_projection_for_queries_keys_and_values_is_fused():
    body = "all = MatMul(x, w8x24)  q1, k1, v1 = Split <axis = 2> (all, at_8_8_8) "
    body += "".join(f"{x}2 = Reshape({x}1, at_0_0_2_4)  {x} = Transpose <perm = [0, 2, 1, 3]> ({x}2) " for x in "qkv")
    body += (
        SCORES + "a = Softmax(s)  o = MatMul(a, v)  u = Transpose <perm = [0, 2, 1, 3]> (o)  y = Reshape(u, at_0_0_8)"
    )
    assert_fires(
        attention_heads.attention_splits_heads, model_of("float[2, 3, 8] x", body, opset=23), "MatMul Split Attention"
    )


@pytest.mark.parametrize(("fill", "count"), [("zero", 3), ("minus_one", 4)])
def test_a_mask_of_zeros_goes(fill, count):
    model = model_of(
        HEADS.replace("S", "3").replace("T", "3"), f"m = Expand({fill}, at_3_3)  y = Attention(q, k, v, m)", opset=23
    )
    assert len(optimized(model)[0].graph.node[-1].input) == count


@pytest.mark.parametrize(("number", "fuses"), [(1, True), (np.nan, False), (np.inf, False), (-np.inf, False)])
def test_overwritten_scores_are_fused_only_if_the_weights_are_finite(number, fuses):
    body = "q = Gather(w10x4, ids)  v = Gather(w10x4_v, ids)  k = Gather(w10x4_k, ids) "
    body += "t = Transpose <perm = [0, 2, 1]> (k) "
    model = model_of("int64[B, S] ids", body + "s = MatMul(q, t) " + SAFE, opset=23)
    weights = onnx.numpy_helper.to_array(table := model.graph.initializer[0]).copy()
    weights[:, 0] = number
    table.CopyFrom(onnx.numpy_helper.from_array(weights, table.name))
    assert ("Attention" in op_types(optimized(model)[0])) == fuses
