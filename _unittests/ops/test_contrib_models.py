"""Models that hold onnxruntime's operators: as it saves them, and as users write them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from oracle import assert_close, assert_optimizes_safely, op_types, parse, run

import graph_builder as gb
from graph_builder import op
from graph_builder.cli.main import main

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 5, 8)).astype(np.float32)


def weights(*shape):
    return RNG.normal(size=shape).astype(np.float32)


@pytest.fixture(params=[14, 21])
def saved(request, tmp_path):
    """At opset 14, onnxruntime writes a LayerNormalization that the standard does not have yet."""
    g = gb.GraphBuilder(request.param)
    x = g.input("x", np.float32, ("batch", "seq", 8))
    centered = x - x.mean(-1, keepdims=True)
    h = centered / np.sqrt((centered**2.0).mean(-1, keepdims=True) + 1e-5) * weights(8) + weights(8)
    h = op.Softmax(h @ h.transpose(0, 2, 1) * 0.3, axis=-1) @ h
    h = h / np.sqrt((h**2.0).mean(-1, keepdims=True) + 1e-5) * weights(8)
    h = h @ weights(8, 6)
    g.output(h * op.Sigmoid(h) + 1, "y")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path := tmp_path / "saved.onnx")
    onnxruntime.InferenceSession(g.to_onnx().SerializeToString(), options)
    fused = {"LayerNormalization", "FusedMatMul", "SimplifiedLayerNormalization", "QuickGelu"}
    assert fused <= set(op_types(onnx.load(path)))
    return path


def test_a_saved_model_passes_check_and_has_every_shape(saved):
    assert main(["check", str(saved)]) == 0
    model = onnx.load(saved)
    del model.graph.value_info[:]
    g = gb.load(model)
    for node in model.graph.node:
        assert set(g.get_shape(node.output[0])) <= {"batch", "seq", 6, 8}


def test_a_saved_model_is_expanded_on_the_command_line(saved, tmp_path):
    target = tmp_path / "standard.onnx"
    assert main(["optimize", str(saved), "-o", str(target), "--expand"]) == 0
    onnx.checker.check_model(target, full_check=True)
    assert {node.domain for node in onnx.load(target).graph.node} == {""}
    assert_close(run(target, x=X), run(saved, x=X))


def test_a_saved_model_is_cut_at_a_fused_operator(saved):
    (name,) = next(node.output for node in onnx.load(saved).graph.node if node.op_type == "FusedMatMul")
    g = gb.load(saved)
    front, back = g.extract(["x"], [name]), g.extract([name, "x"], ["y"])
    assert front.get_shape(name) == ("batch", "seq", "seq")
    assert_close(run(back.to_onnx(), x=X, **{name: run(front.to_onnx(), x=X)[0]}), run(saved, x=X))


@pytest.mark.parametrize("stale", ["float[1, 4]", "float[4]", "float[N, 4, 1]"])
def test_a_stale_value_info_is_not_believed(stale):
    text = "{ h = com.microsoft.FastGelu(x) s = Shape(h) y = ConstantOfShape(s) }"
    model = parse(f"(float[N, 4] x) => (float[M, K] y) <{stale} h> {text}")
    assert run(gb.optimize(model), x=X[0, :, :4])[0].shape == (5, 4)


def test_shapes_are_known_past_an_operator():
    text = "{ h = com.microsoft.Gelu(x) s = Shape(h) r = Reshape(x, s) y = Add(r, h) }"
    assert op_types(assert_optimizes_safely(parse(f"(float[N, 4] x) => (float[N, 4] y) {text}"))) == ["Gelu", "Add"]


def test_calls_are_checked_and_an_unknown_name_warns():
    g = gb.GraphBuilder()
    x, microsoft = g.input("x", np.float32, ("n", 8)), g.domain("com.microsoft")
    with pytest.raises(gb.ShapeError, match="size of the bias"):
        microsoft.FastGelu(x, weights(7))
    with pytest.raises(gb.SignatureError, match="Did you mean 'alpha'"):
        microsoft.QuickGelu(x, alfa=1.0)
    with pytest.warns(UserWarning, match="Did you mean 'FastGelu'") as caught:
        g.output(microsoft.FastGelo(x, output_types=x), "y")
    assert [each.filename for each in caught] == [__file__]
    with pytest.raises(gb.UnsupportedError, match=r"FastGelo.*no body"):
        g.expand()
    assert op_types(g) == ["FastGelo"]


def test_a_builder_still_lowers_what_its_opset_lacks():
    g = gb.GraphBuilder(14)
    x = g.domain("com.microsoft").Gelu(g.input("x", np.float32, ("n", 8)))
    g.output(op.LayerNormalization(x, weights(8)), "y")
    assert "LayerNormalization" not in op_types(g)


def u8(*shape):
    return RNG.integers(0, 50, shape).astype(np.uint8)


Q = (np.array(0.1, np.float32), np.array(3, np.uint8))  # a scale and a zero point
WITHOUT_A_BODY = [
    ("QLinearAdd", [u8(2, 1, 4), *Q, u8(3, 1), *Q, *Q], {}),
    ("QLinearMul", [u8(2, 4), *Q, u8(4), *Q, *Q], {}),
    ("QLinearSigmoid", [u8(2, 4), *Q, *Q], {}),
    ("QLinearLeakyRelu", [u8(2, 4), *Q, *Q], {"alpha": 0.1}),
    ("QLinearSoftmax", [u8(2, 4), *Q, *Q], {"opset": 13}),
    ("QLinearWhere", [u8(2, 1) > 9, u8(4), *Q, u8(1), *Q, *Q], {}),
    ("QLinearConcat", [*Q, u8(2, 4), *Q, u8(2, 3), *Q], {"axis": 1}),
    ("QLinearAveragePool", [u8(2, 3, 7, 6), *Q, *Q], {"kernel_shape": [3, 2], "strides": [2, 2]}),
    ("QLinearAveragePool", [u8(2, 7, 6, 3), *Q, *Q], {"kernel_shape": [3, 2], "channels_last": 1}),
    ("QLinearGlobalAveragePool", [u8(2, 3, 7, 6), *Q, *Q], {}),
    ("QLinearConv", [u8(2, 3, 7, 6), *Q, u8(5, 3, 3, 3), *Q, *Q], {}),
    ("QLinearConv", [u8(2, 7, 6, 3), *Q, u8(5, 3, 3, 3), *Q, *Q], {"channels_last": 1}),
    ("NhwcMaxPool", [u8(2, 7, 6, 3)], {"kernel_shape": [2, 2]}),
    ("QGemm", [u8(2, 4), *Q, u8(5, 4), *Q], {"transB": 1}),
    ("QGemm", [u8(2, 4), *Q, u8(4, 5), *Q, None, *Q], {}),
    ("MatMulInteger16", [u8(2, 4).astype(np.int16), u8(4, 5).astype(np.int16)], {}),
    ("MatMulNBits", [weights(2, 3, 32), u8(5, 2, 8), weights(10)], {"K": 32, "N": 5, "bits": 4, "block_size": 16}),
    ("GatherBlockQuantized", [u8(60, 16), u8(2, 3).astype(np.int64), weights(60, 2)], {"block_size": 16}),
    ("QAttention", [u8(2, 3, 8), u8(8, 24), weights(24), Q[0], Q[0]], {"num_heads": 2}),
    ("CDist", [weights(2, 4), weights(5, 4)], {}),
    ("Inverse", [weights(2, 3, 3)], {}),
    ("ExpandDims", [weights(2, 3), np.array(-1, np.int32)], {}),
    ("Range", [np.array(1), np.array(8), np.array(3)], {}),
    ("GatherND", [weights(2, 3, 4), np.zeros((5, 2), np.int64)], {}),
    ("Pad", [weights(2, 3), np.array([1, 0, 2, 4])], {}),
    ("UnfoldTensor", [weights(2, 9)], {"size": 3, "step": 2}),
    ("MurmurHash3", [u8(2, 3).astype(np.int32)], {"positive": 0}),
    ("ConvTransposeWithDynamicPads", [weights(2, 3, 4, 4), weights(3, 5, 3, 3), np.array([1, 0, 1, 0])], {}),
    ("CropAndResize", [weights(2, 3, 6, 6), weights(4, 4), np.zeros(4, np.int32), np.array([3, 5], np.int32)], {}),
]


@pytest.mark.parametrize(("op_type", "inputs", "attrs"), WITHOUT_A_BODY, ids=[each[0] for each in WITHOUT_A_BODY])
def test_inference_agrees_with_the_kernel(op_type, inputs, attrs):
    g, feeds, operands = gb.GraphBuilder(), {}, []
    for index, array in enumerate(inputs):
        if array is not None and array.ndim > 1 and len(array) == 2:
            feeds[f"in{index}"] = array
            array = g.input(f"in{index}", array.dtype, ("batch", *array.shape[1:]))
        operands.append(array)
    y = g.output(op(g).make_node(op_type, *operands, domain="com.microsoft", **attrs), "y")
    (expected,) = run(g, **feeds)
    assert (y.dtype, tuple(eval(str(size), {"batch": 2}) for size in y.shape)) == (expected.dtype, expected.shape)
