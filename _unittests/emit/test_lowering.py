"""One source gives a valid model with the same results and shapes at each opset. Opset 24 has each op natively."""

import numpy as np
import onnx
import pytest
from like_numpy import assert_like_numpy, assert_sizes_hold, listed, sample
from oracle import assert_close, op_types, runtime

import graph_builder as gb
from graph_builder.dims import symbols_of

SHAPES = {
    "x": ("b", "s", 8),
    "image": ("b", 4, "s", "t"),
    "q": ("b", 4, "s", 6),
    "k": ("b", 2, "t", 6),
    "v": ("b", 2, "t", 4),
    "past_k": ("b", 2, "p", 6),
    "past_v": ("b", 2, "p", 4),
    "mask": ("s", "t"),
    "q3": ("b", "s", 24),
    "k3": ("b", "t", 12),
    "cos": ("b", "s", 3),
    "positions": ("b", "s"),
}
SIZES = [dict(zip("bstp", sizes, strict=True)) for sizes in [(2, 3, 5, 4), (1, 1, 1, 0), (2, 5, 3, 1)]]


def build(source, opset):
    g = gb.GraphBuilder(opset)
    code = compile(f"({source})", "<source>", "eval")
    inputs = {name: g.input(name, np.float32, shape) for name, shape in SHAPES.items() if name in code.co_names}
    results = listed(eval(code, {"op": gb.op, "np": np, "weight": lambda *shape: sample(shape), **inputs}))
    return g, [g.output(var, f"y{index}") for index, var in enumerate(results)]


@pytest.mark.parametrize(
    "source",
    [
        "op.LayerNormalization(x + 100, weight(8), weight(8))",
        "op.LayerNormalization(x, weight(8), axis=1, epsilon=0.1, outputs=3)",
        "op.Gelu(x), op.Gelu(x, approximate='tanh'), op.Mish(x), op.HardSwish(x), op.Swish(x, alpha=0.5)",
        "op.GroupNormalization(image, weight(4), weight(4), num_groups=2)",
        "op.RMSNormalization(x, weight(8)), op.RMSNormalization(x, weight(8), axis=1, epsilon=0.1)",
        "op.RotaryEmbedding(q, cos, cos * 2), op.RotaryEmbedding(q3, cos, -cos, num_heads=4, interleaved=1)",
        "op.RotaryEmbedding(q, weight(9, 2), weight(9, 2), abs(positions).astype(int), rotary_embedding_dim=4)",
        "op.Attention(q, k, v, is_causal=1, scale=0.3), op.Attention(q, k, v, mask, softcap=2.0)",
        "op.Attention(q, k, v, mask > 0), op.Attention(q3, k3, k3, q_num_heads=4, kv_num_heads=2)",
        "op.Attention(q, k, v, None, past_k, past_v, is_causal=1, outputs=3)",
        "*op.Split(x, num_outputs=3, axis=2), *op.Split(x, outputs=3, axis=2), *op.Split(x, split=[3, 5], axis=-1)",
        "op.Split(np.concatenate([x, x, x], 1), num_outputs=2, axis=1)",
        "op.ReduceMean(x, axes=[1]), op.ReduceMax(x, [2], keepdims=0), op.ReduceSum(x, axes=1), op.ReduceL2(x)",
        "op.ReduceProd(x, axes=[], noop_with_empty_axes=1), op.ReduceSumSquare(x, axes=[])",
        "op.Shape(x, start=1), op.Shape(x, end=-1), op.Squeeze(op.Unsqueeze(x, axes=0), axes=[0]), op.CastLike(1, x)",
        "op.Pad(x, [1, 0, 0, 2], 1.5, [2, 1]), op.Reshape(x, [x.shape[1], x.shape[0], 8], allowzero=1)",
        "op.Resize(image, scales=[2, 2], axes=[2, 3]), op.Resize(image, sizes=[4, 6], axes=[2, 3])",
        "op.AveragePool(image, kernel_shape=[1, 1], dilations=[1, 1]), op.MeanVarianceNormalization(image)",
    ],
)
def test_the_same_at_each_opset(source):
    native, expected = build(source, 24)
    trials = [
        {name: sample([sizes.get(n, n) for n in SHAPES[name]], seed=i) for i, name in enumerate(native.input_names)}
        for sizes in SIZES
    ]
    session = runtime(native.to_onnx())
    wanted = [session.run(None, feeds) for feeds in trials]
    for opset in (*range(13, 24), 25, 26):
        g, outputs = build(source, opset)
        assert [var.type for var in outputs] == [var.type for var in expected]
        assert all(symbols_of(value.shape) <= set("bstp") for value in g.graph.names.values())
        onnx.checker.check_model(model := g.to_onnx(), full_check=True)
        session = runtime(model)
        for sizes, feeds, results in zip(SIZES, trials, wanted, strict=True):
            assert_close(session.run(None, feeds), results)
            for var, result in zip(outputs, results, strict=True):
                assert_sizes_hold(var.shape, result.shape, sizes)


def test_an_op_is_expanded_only_where_the_target_lacks_it():
    assert op_types(build("op.Gelu(x)", 20)[0]) == ["Gelu"]
    assert "Erf" in op_types(build("op.Gelu(x)", 19)[0])


@pytest.mark.parametrize(
    ("source", "needed"),
    [
        ("op.DFT(x[..., :2])", 17),
        ("op.Relu(x.astype(int))", 14),
        ("op.ReduceMax(x, x.astype(int)[0, 0, :1])", 18),
        ("op.ScatterElements(x, x.astype(int), x, reduction='max')", 18),
    ],
)
def test_what_cannot_be_lowered_says_which_opset_it_needs(source, needed):
    with pytest.raises(gb.GraphBuilderError, match=f"needs opset {needed}"):
        build(source, 13)
    assert build(source, needed)[1]


@pytest.mark.parametrize("opset", [18, 25])
def test_a_rule_ends_when_its_replacement_is_lowered_to_its_pattern(opset):
    g = gb.GraphBuilder(opset)
    g.output(gb.op.Swish(g.input("x", np.float32, ("n",))), "y")
    swish = gb.Rule(lambda x: x * gb.op.Sigmoid(x), lambda x: gb.op.Swish(x))
    assert [node.op_type for node in gb.optimize(g, rules=[swish]).graph.node] == ["Sigmoid", "Mul"]


@pytest.mark.parametrize("shape", [(2, 3), (0, 3), (2, 0), (0, 0)])
def test_reshape_at_opset_13_takes_sizes_of_zero(shape):
    def reshaped(x):
        (a, b), flat = x.shape[:2], x.reshape(-1, 4)
        return x.reshape(b, a, 4), x.reshape(4, a * b), flat.reshape(a, b, 2, 2), x.reshape(2, b, 2, a)

    assert_like_numpy(reshaped, sample((*shape, 4)), opset=13, shapes=[("a", "b", 4)])


@pytest.mark.parametrize("opset", [13, 17, 18])
def test_a_symbolic_size_splits_with_a_smaller_last_part(opset):
    def parts(x):
        return gb.op.Split(x, outputs=3)

    assert_like_numpy(parts, sample(8), opset=opset, shapes=[("n",)], reference=lambda x: np.split(x, [3, 6]))


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_a_split_into_unequal_parts(opset):
    g = gb.GraphBuilder(opset)
    parts = gb.op.Split(g.input("x", np.float32, (5,)), outputs=2)
    found = g.run({"x": np.arange(5, dtype=np.float32)}, fetch=parts)
    assert [each.tolist() for each in found.values()] == [[0, 1, 2], [3, 4]]


def test_a_whole_float_must_fit_an_integer_attribute():
    with pytest.raises(gb.SignatureError, match="must be an int"):
        gb.op.ReduceMax(gb.GraphBuilder(13).input("x", np.float32, (5,)), axes=1e40)
