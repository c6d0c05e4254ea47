import numpy as np
import onnx
import pytest
from oracle import op_types, parse
from rewriting import model_of, optimized

import graph_builder as gb

X = "float[N] x"


def left(*args, **keywords):
    return op_types(optimized(model_of(*args, **keywords))[0])


def test_a_chain_of_constants_becomes_one_initializer():
    result, _ = optimized(
        model_of(X, "k = Constant <value_float = 4.0> ()  r = Sqrt(k)  s = Add(r, one)  y = Mul(x, s)")
    )
    assert [onnx.numpy_helper.to_array(tensor).tolist() for tensor in result.graph.initializer] == [3]
    assert op_types(result) == ["Mul"]


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_has_the_meaning_of_its_opset(opset):
    assert left(X, "y = Softmax <axis = 1> (w2x3x4)", opset=opset) == []


def test_a_default_is_not_folded():
    assert left("float k", "y = Neg(k)", "float k = {2}") == ["Neg"]


def test_a_result_that_would_grow_the_file_stays():
    assert left(X, "y = Add(w300x1, w300)") == ["Add"]


def test_many_small_folds_do_not_add_up_to_a_large_file():
    body = " ".join(f"a{i} = Add(w60x1_{i}, w60)" for i in range(120))
    names = ", ".join(f"a{i}" for i in range(120))
    assert "Add" in left("float[1] x", f"{body}  y = Max(x, {names})")


@pytest.mark.parametrize(
    "body", ["y = DequantizeLinear(q, half)", "f = Cast <to = 1> (q)  y = Mul(f, half)", "y = Cast <to = 6> (q)"]
)
def test_quantized_weights_stay_quantized(body):
    result, _ = optimized(model_of(X, body, "int8[4] q = {1, -2, 3, 4}"))
    assert onnx.TensorProto.INT8 in [tensor.data_type for tensor in result.graph.initializer]


def test_quantized_weights_are_still_transposed():
    assert left(X, "t = Transpose(q)  y = DequantizeLinear(t, half)", "int8[1, 2] q = {1, 2}") == ["DequantizeLinear"]


def test_a_cast_that_runtimes_differ_on_stays():
    assert left(X, "y = Cast <to = 6> (nan)") == ["Cast"]


def test_a_logarithm_stays_before_a_floor():
    assert left(X, "l = Log(three)  y = Floor(l)") == ["Log", "Floor"]


def test_a_branch_on_a_known_rank_is_inlined():
    branches = "then_branch = t () => (float[N] a) { a = Exp(x) }, else_branch = e () => (float[N] b) { b = Neg(x) }"
    assert left(X, f"s = Shape(x)  r = Size(s)  c = Equal(r, n1)  y = If(c) <{branches}>") == ["Exp"]


def test_a_bad_index_in_a_branch_that_is_never_taken_stays():
    branches = (
        "then_branch = t () => (int64 a) { a = Gather(at_1_2, n5) }, else_branch = e () => (int64 b) { b = Neg(n1) }"
    )
    model = model_of(X, f"s = Size(x)  c = Equal(s, n99)  y = If(c) <{branches}>")
    result, _ = optimized(model, [{"x": np.ones(2, np.float32)}])
    assert [node.op_type for node in result.graph.node[-1].attribute[0].g.node] == ["Gather"]


def test_what_overflows_float16_on_the_way_is_not_folded():
    body = """a = Cast <to = 10> (large)  b = Cast <to = 10> (two)  c = Mul(a, b)  d = Div(c, b)  y = Add(x, d)"""
    model = model_of("float16[N] x", body, "float large = {60000}")
    assert op_types(optimized(model)[0]) == ["Mul", "Div", "Add"]


def test_weights_in_sixteen_bits_stay_quantized():
    assert left("float[2] x", "w = Cast <to = 1> (q)  y = Mul(x, w)", "int16[2] q = {1, 2}") == ["Cast", "Mul"]


@pytest.mark.parametrize(
    "body",
    [
        "c = Conv(w1x2x3x3, w1x2x3x3_k)",
        "v, i = TopK(w4, at_4)  f = Cast <to = 1> (i)  c = Add(v, f)",
        'c = Einsum <equation = "ij,j->i"> (w4x3, w3)',
        "c = CumSum <reverse = 1> (w4, n0)",
        "u = Unique(w4)  c = ReduceSum(u)",
        "c = com.microsoft.FastGelu(w4)",
        """c = Loop(n3, , w4) <body = b (int64 i, bool go, float[4] s) => (bool on, float[4] t)
           { on = Identity(go)  t = Mul(s, half) }>""",
    ],
)
def test_what_has_no_kernel_of_ours_is_folded_by_the_runtime(body):
    assert left("float[4] x", f"{body}  y = Add(x, c)") == ["Add"]


@pytest.mark.parametrize(
    "node",
    [
        "RandomUniformLike(w4)",
        "DequantizeLinear(bias, half)",
        """Loop(n2, , w4) <body = b (int64 i, bool go, float[4] s) => (bool on, float[4] t)
           { on = Identity(go)  t = RandomNormalLike(s) }>""",
        """Loop(n100000, , w4) <body = b (int64 i, bool go, float[4] s) => (bool on, float[4] t)
           { on = Identity(go)  t = Neg(s) }>""",
    ],
    ids=["random", "quantized bias", "random loop", "long loop"],
)
def test_what_is_random_quantized_or_slow_is_not_folded(node):
    model = model_of("float[4] x", f"c = {node}  y = Add(x, c)", "int32[4] bias = {1, 2, 3, 4}")
    assert op_types(gb.optimize(model)) == [node.partition("(")[0], "Add"]


@pytest.mark.parametrize(
    ("chain", "numbers"),
    [
        ("s = Add(a, b)  c = Sub(s, a)", (2048, 1)),
        ("s = Mul(a, a)  t = Div(s, b)  c = Div(t, b)", (1e-4, 1e-4)),
        ("s = Div(a, b)  t = Mul(s, s)  u = Mul(t, a)  c = Sin(u)", (100, 7)),
        ("s = Div(a, b)  c = Floor(s)", (2047, 2048)),
        ("s = Add(a, b)  t = Greater(s, a)  c = Cast <to = 10> (t)", (2048, 0.5)),
    ],
)
def test_a_chain_in_float16_is_rounded_once(chain, numbers):
    model = parse(f"(float16[1] x) => (float16[1] y) {{ {chain}  y = Mul(x, c) }}")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, np.float16(numbers), "ab"))
    optimized(model)
