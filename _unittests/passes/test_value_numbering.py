"""Nodes that are merged while a model is read: the outcome is that of reading it in full."""

import numpy as np
import onnx
import pytest
from oracle import op_types, parse, run

import graph_builder as gb
from graph_builder.passes.value_numbering import NumberingReader

BRANCH = "g () => (float[N] r) { r = Add(a, b) }"
OTHER = "g () => (float[N] r) { c = Exp(x)  r = Add(c, b) }"


def model_of(body):
    return parse(f"(float[N] x, bool flag) => (float[N] y) {{ {body} }}")


def read(model):
    return [node.op_type for node in NumberingReader().model(model).graph]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Exp(x)  b = Exp(x)  c = Sin(a)  d = Sin(b)  y = Add(c, d)", "Exp Sin Add"),
        (
            "a = Constant <value_float = 2.0> ()  b = Constant <value_float = 2.0> ()  y = Clip(x, a, b)",
            "Constant Clip",
        ),
        ("a = Elu <alpha = 2.0> (x)  b = Elu <alpha = 3.0> (x)  y = Add(a, b)", "Elu Elu Add"),
        ("a = Exp(x)  b = Sub(a, x)  c = Sub(x, a)  y = Div(b, c)", "Exp Sub Sub Div"),
        ("a = Exp(x)  y = Exp(x)", "Exp Exp"),
        ("y = Exp(x)  a = Exp(x)  b = Sin(a)", "Exp Sin"),
        (f"a = Exp(x)  b = Exp(x)  y = If(flag) <then_branch = {BRANCH}, else_branch = {OTHER}>", "Exp If"),
    ],
)
def test_repeats_are_left_out(body, left, tmp_path):
    model, feeds = model_of(body), {"x": np.float32([-1, 3]), "flag": np.array(False)}
    assert read(model) == left.split()
    onnx.save(model, path := tmp_path / "model.onnx")
    optimized = gb.optimize(model)
    assert optimized == gb.optimize(path) == gb.optimize(gb.load(model))
    np.testing.assert_allclose(run(optimized, **feeds), run(model, **feeds), rtol=1e-6)


@pytest.mark.parametrize("op_type", ["RandomUniformLike", "Unheard", "custom.Exp"])
def test_what_may_be_random_stays(op_type):
    assert len(read(model_of(f"a = {op_type}(x)  b = {op_type}(x)  y = Sub(a, b)"))) == 3


def test_a_name_that_an_annotation_has_stays():
    model = model_of("a = Exp(x)  b = Exp(x)  y = Add(a, b)")
    model.graph.quantization_annotation.add(tensor_name="b")
    assert "b" in [name for node in gb.optimize(model).graph.node for name in node.output]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Exp(x)  b = Exp(x)  b = Sin(x)  y = Add(a, b)", "'b' is defined twice"),
        ("a = Exp(x)  b = Sin(x)  b = Exp(x)  y = Add(a, b)", "'b' is defined twice"),
        ("a = Exp(x)  a = Exp(x)  y = Sin(a)", "'a' is defined twice"),
        ("a = Exp(x)  y = Sin(b)  b = Exp(x)", "reads 'b' before"),
    ],
)
def test_a_model_out_of_order_is_still_refused(body, message):
    with pytest.raises(gb.OrderError, match=message):
        gb.optimize(model_of(body))


def test_skipping_the_pass_keeps_the_repeats():
    model = model_of("a = Exp(x)  b = Exp(x)  y = Div(a, b)")
    assert op_types(gb.optimize(model, skip=["common_subexpressions"])) == ["Exp", "Exp", "Div"]
