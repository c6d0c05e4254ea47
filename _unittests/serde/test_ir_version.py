import numpy as np
import onnx
import pytest
from oracle import assert_close, parse, run

import graph_builder as gb

X = np.array([1, 2], np.float32)


def adding(g, weight=X):
    g.make_tensor_output(g.op.Add(g.make_tensor_input("x", np.float32, (2,)), weight))
    return g


@pytest.mark.parametrize("opset", range(7, 26))
def test_the_ir_version_is_the_lowest_for_the_opset_and_runtimes_load_it(opset):
    g = adding(gb.GraphBuilder(opset), "x")
    assert g.to_onnx().ir_version == onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    assert_close(run(g, x=X), [X + X])


def function(g):
    g.add_local_function("local", "F", adding(gb.GraphBuilder(7), "x"))


def scoped(g):
    with g.scope("layer"):
        g.op.Abs("x")


@pytest.mark.parametrize(
    ("add", "version"),
    [
        (lambda g: g.make_initializer(X), 4),
        (
            lambda g: g.input("maybe", onnx.helper.make_optional_type_proto(onnx.helper.make_tensor_type_proto(1, []))),
            8,
        ),
        (function, 8),
        (lambda g: g.make_tensor_input("narrow", onnx.TensorProto.FLOAT8E5M2, ()), 9),
        (lambda g: g.make_initializer(onnx.helper.make_tensor("w", onnx.TensorProto.UINT4, [1], [1])), 10),
        (scoped, 10),
    ],
)
def test_the_content_raises_the_ir_version(add, version):
    g = adding(gb.GraphBuilder(7), "x")
    add(g)
    assert g.to_onnx(optimize=False).ir_version == version


@pytest.mark.parametrize("version", [7, 10])
def test_a_loaded_model_keeps_its_own(version):
    g = gb.GraphBuilder(parse("(float[2] z) => (float[2] y) { y = Abs(z) }", 13, ir_version=version))
    assert adding(g).to_onnx().ir_version == version


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("weight", [X, np.array([1, 2])])
def test_a_weight_added_at_ir_version_3_does_not_become_an_input(weight, optimize):
    g = gb.GraphBuilder(parse("(float[2] x) => (float[2] y) { y = Abs(x) }", 8, ir_version=3))
    name = g.make_initializer(weight)
    onnx.checker.check_model(g.to_onnx(optimize=optimize))
    g.make_tensor_output(g.op.Identity(name))
    model = g.to_onnx(optimize=optimize)
    onnx.checker.check_model(model)
    assert len(model.graph.input) == 1
    assert_close(run(model, x=X), [X, weight])
