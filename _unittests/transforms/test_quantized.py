"""A gradient through quantized weights is near the float model's. One through quantized activations is refused."""

import numpy as np
import onnx
import pytest
from oracle import parse, run, snapshot
from transform_oracle import normal

import graph_builder as gb
from graph_builder import op

X = normal(8, 64, dtype=np.float32)
IMAGES = normal(4, 16, 8, 8, dtype=np.float32)


def dense():
    g = gb.GraphBuilder()
    h = g.input("x", np.float32, ("n", 64))
    for seed in range(2):
        h = op.Tanh(h @ (normal(64, 64, seed=seed, dtype=np.float32) / 8))
    g.output(h, "y")
    return g


def convolutional():
    g = gb.GraphBuilder()
    h = g.input("x", np.float32, ("n", 16, 8, 8))
    for seed in range(2):
        h = op.Tanh(op.Conv(h, normal(16, 16, 3, 3, seed=seed, dtype=np.float32) / 12, pads=[1] * 4))
    g.output(h, "y")
    return g


def gradient(g, x):
    g.output(gb.grad(np.sin(g.var("y")).sum(), g.var("x")), "gradient")
    return run(g.to_onnx(), x=x)[-1]


@pytest.mark.parametrize(("make", "x"), [(dense, X), (convolutional, IMAGES)])
@pytest.mark.parametrize(("to", "calibrated"), [("int8", False), ("int8", True), ("int4", False), ("float16", False)])
def test_our_schemes_after_a_save_and_a_load(make, x, to, calibrated, tmp_path):
    g = make()
    g.quantize(to, **({"feeds": {"x": x}} if calibrated else {}))
    g.save(tmp_path / "small.onnx")
    g = gb.load(tmp_path / "small.onnx")
    if any(node.op_type == "QuantizeLinear" for node in g.graph):
        with pytest.raises(gb.UnsupportedError, match="quantized activations"):
            gradient(g, x)
    else:
        expected = gradient(make(), x)
        assert np.linalg.norm(gradient(g, x) - expected) < 0.3 * np.linalg.norm(expected)


QUANTIZED = {
    "qdq": "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
    "moved": "q = QuantizeLinear(x, s, z) t = Transpose(q) y = DequantizeLinear(t, s, z)",
    "beside": "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Add(d, x)",
    "qoperator": "q = QuantizeLinear(x, s, z) p = QLinearMatMul(q, s, z, w, s, z, s, z) y = DequantizeLinear(p, s, z)",
    "dynamic": "q, a, b = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, b, z) y = Cast<to=1>(p)",
    "fused": "y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z)",
    "contrib": "q = com.microsoft.QuantizeLinear(x, s, z) y = com.microsoft.DequantizeLinear(q, s, z)",
    "float8": "q = Cast<to=17>(x) y = Cast<to=1>(q)",
    "function": "q = local.codes(x, s, z) y = DequantizeLinear(q, s, z)",
    "branch": """c = Constant<value = bool {1}>() q = If(c) <
        then_branch = t () => (uint8[2, 2] a) { a = QuantizeLinear(x, s, z) },
        else_branch = e () => (uint8[2, 2] b) { b = Identity(w) }> y = DequantizeLinear(q, s, z)""",
}


def loaded(nodes):
    return gb.load(
        onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "local": 1]>
        m (float[2, 2] x) => (float[2, 2] y) <float s = {{0.1}}, uint8 z = {{127}}, uint8[2, 2] w = {{1, 2, 3, 4}}>
        {{ {nodes} }}
        <domain: "local", opset_import: ["": 21]> codes (x, s, z) => (q) {{ q = QuantizeLinear(x, s, z) }}""")
    )


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_activations_are_refused(name):
    g = loaded(QUANTIZED[name])
    y, x = g.var("y").sum(), g.var("x")
    before = snapshot(g)
    with pytest.raises(gb.UnsupportedError, match="quantized activations"):
        gb.grad(y, x)
    assert snapshot(g) == before


def test_batching_does_not_hide_a_quantizer():
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, ("n", 64))
    codes = gb.vmap(lambda row: op.DynamicQuantizeLinear(row)[0])(x)
    with pytest.raises(gb.UnsupportedError, match="quantized activations"):
        gb.grad(codes.astype(np.float32).sum(), x)


def test_stop_keeps_the_gradient_from_the_codes():
    g = loaded(QUANTIZED["beside"])
    g.output(gb.grad(g.var("y").sum(), g.var("x"), stop=[g.var("q")]), "gradient")
    assert (run(g.to_onnx(), x=X[:2, :2])[-1] == 1).all()


@pytest.mark.parametrize(
    "nodes",
    [
        "r = Round(x)",
        "i = Cast<to=3>(x) r = Cast<to=1>(i)",
        "q = QuantizeLinear(x, s) i = ArgMax(q) r = Cast<to=1>(i)",
    ],
)
def test_rounding_and_indices_have_the_gradient_zero(nodes):
    g = gb.load(parse(f"(float[2, 2] x) => (float[2, 2] y) <float s = {{0.1}}> {{ {nodes} y = Add(x, r) }}"))
    g.output(gb.grad(g.var("y").sum(), g.var("x")), "gradient")
    assert (run(g.to_onnx(), x=X[:2, :2])[-1] == 1).all()
