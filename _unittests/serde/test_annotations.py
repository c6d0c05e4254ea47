"""`Gradient` names values in its attributes, and needs them although it does not read them."""

import numpy as np
import onnx
import pytest

import graph_builder as gb

DOMAIN = "ai.onnx.preview.training"
TEXT = f"""<ir_version: 8, opset_import: ["": 18, "{DOMAIN}": 1]>
g (float[2] a, float[2] b) => (float[2] dh) <float[2] w = {{1, 1}}> {{
    h = Neg(a)  back = Neg(h)  same = Identity(back)  c = Mul(same, w)  loss = Add(c, b)  unused = Exp(a)
    dh = {DOMAIN}.Gradient <xs = ["h"], zs = ["w", "b"], y = "loss"> (a, w, b)
}}"""


def built():
    g = gb.GraphBuilder(18)
    a, b = g.input("a", np.float32, (2,)), g.input("b", np.float32, (2,))
    h, w = -a, g.constant(np.ones(2, np.float32), "w")
    attributes = {"xs": [h.name], "zs": ["w", "b"], "y": (-h * w + b).name}
    g.output(g.domain(DOMAIN, 1).Gradient(a, w, b, output_types=(np.float32, (2,)), **attributes), "dh")
    return g


def renamed(g):
    g.rename("b", "bias")
    g.rename("w", "weight")
    return g.to_onnx()


def embedded(g):
    host = gb.GraphBuilder(18)
    x = host.input("h", np.float32, (2,))
    host.output(host.embed(g, x, -x, prefix="inner/"), "y")
    return gb.optimize(host)


@pytest.mark.parametrize("source", [lambda: gb.load(onnx.parser.parse_model(TEXT)), built])
@pytest.mark.parametrize(
    "edit",
    [lambda g: g.to_onnx(), gb.optimize, renamed, embedded, lambda g: g.extract(["a", "b"], ["dh"]).to_onnx()],
)
def test_what_a_gradient_differentiates_stays(source, edit):
    model = edit(source())
    onnx.checker.check_model(model)
    graph = gb.load(model).graph
    (attributes,) = [node.attributes for node in graph if node.op_type == "Gradient"]
    part = gb.ir.extract(graph, [*attributes["xs"], *attributes["zs"]], [attributes["y"]])
    assert [node.op_type for node in part if node.op_type != "Identity"] == ["Neg", "Mul", "Add"]
    assert "Exp" not in [node.op_type for node in graph]
