import numpy as np
import pytest
from oracle import assert_close, parse, run, runtime

import graph_builder as gb

W = np.array([[1, 2], [3, 5]], np.float32)


def test_shapes_and_types_are_inferred_for_a_loaded_model():
    g = gb.GraphBuilder(parse("(float[N, 3] x) => (int64[N] y) { y = ArgMax<axis = 1, keepdims = 0>(x) }"))
    assert (g.get_shape("y"), g.get_type("y"), g.rank("x")) == (("N",), 7, 2)
    with pytest.raises(ValueError, match="no value named 'z'"):
        g.get_shape("z")


@pytest.mark.parametrize("first", [False, True])
def test_what_is_stated_for_a_custom_op_is_inferred_from(first):
    g = gb.GraphBuilder(18)
    steps = [
        lambda: g.make_node("Gelu", [g.make_tensor_input("x", np.float32, ("N", 2))], ["t"], domain="com.microsoft"),
        lambda: (g.set_type("t", np.float32), g.set_shape("t", ("N", 2))),
    ]
    for step in steps[::-1] if first else steps:
        step()
    g.make_tensor_output(g.op.Transpose("t", outputs="y"))
    assert g.get_shape("y") == (2, "N")
    assert run(g, x=W)[0].shape == (2, 2)


def test_what_is_unknown_says_how_to_state_it():
    g = gb.GraphBuilder(18)
    g.make_tensor_output(g.make_node("Custom", [], ["t"], domain="my"))
    assert not g.has_shape("t") and not g.has_type("t")
    for ask in (g.get_shape, g.get_type, lambda _: g.to_onnx()):
        with pytest.raises(gb.GraphBuilderError, match="set_type"):
            ask("t")


def test_what_is_stated_for_an_input_is_exported():
    g = gb.GraphBuilder(18)
    g.make_tensor_output(g.op.Abs(g.make_tensor_input("x", None, None)))
    g.set_type("x", np.float32)
    g.set_shape("x", ("N", 2))
    assert_close(run(g, x=W), [W])


def test_a_statement_that_is_known_to_be_wrong_is_refused():
    g = gb.GraphBuilder(18)
    name = g.op.Abs(W)
    with pytest.raises(gb.ShapeError):
        g.set_shape(name, (2, 3))
    with pytest.raises(gb.DTypeError):
        g.set_type(name, np.int64)
    assert (g.get_shape(name), g.get_type(name)) == ((2, 2), 1)


def test_constants_are_what_follows_from_fixed_initializers_alone():
    g = gb.GraphBuilder(
        parse("""(float[1] x, float[1] default) => (float[1] y) <float[1] w = {1}, float[1] default = {2}> {
            c = Constant<value_float = 2.0>()  fixed = Add(w, c)  noise = RandomUniformLike(w)
            fed = Neg(default)  y = Sum(x, fixed, noise, fed)
        }""")
    )
    assert dict(g.constants_) == {"w": None, "c": g.nodes[0], "fixed": g.nodes[1]}
    with pytest.raises(ValueError, match="'fed' is not a constant"):
        g.get_constant("fed")


@pytest.mark.parametrize("op_type", ["Exp", "Transpose", "Det", "Softmax"])
def test_a_constant_is_computed_as_onnxruntime_does(op_type):
    g = gb.GraphBuilder(11)
    g.make_tensor_output(g.make_node(op_type, ["later"], ["y"]))
    g.op.Neg(np.stack([W, W.T]), outputs="later")
    g.sort()
    constant = g.get_constant("y")
    assert_close([constant], runtime(g.to_onnx()).run(None, {}))
    assert not constant.flags.writeable


@pytest.mark.parametrize(
    ("name", "shape", "advice"),
    [
        ("x", ("N", "k"), r"g.generalize\('N'\)"),
        ("x", (None, "k"), "g.generalize"),
        ("y", ("N", "k"), "g.generalize"),
        ("x", (1, 5), "g.specialize"),
        ("x", (1, "other"), "g.inputs"),
    ],
)
def test_a_shape_that_a_loaded_model_does_not_take_warns(name, shape, advice):
    g = gb.load(parse("(float[1, k] x) => (float[1, k] y) { y = Neg(x) }"))
    g.set_shape(name, (1, "k"))
    with pytest.warns(UserWarning, match=advice):
        g.set_shape(name, shape)
    assert g.get_shape("x") == (1, "k")
