import numpy as np
import onnx
import onnx.inliner
import pytest
from oracle import assert_close, assert_equivalent, op_types, parse, run, snapshot

import graph_builder as gb

X = np.array([-1, 2], np.float32)
LEAKY = """<domain: "local", opset_import: ["": 18]> Leaky <slope: float = 0.5> (a) => (b) {
    t = LeakyRelu<alpha: float = @slope>(a)  u = Identity(t)  b = Neg(u)
}"""


def scaling(opset=18):
    f = gb.GraphBuilder(opset, as_function=True)
    f.make_tensor_input("a", None, None)
    f.op.Mul(f.op.Abs("a"), X, outputs=["b"])
    f.make_tensor_output("b")
    return f


def calling(g, name, **attributes):
    g.make_tensor_input("x", np.float32, (2,))
    g.make_tensor_output(g.make_node(name, ["x"], ["y"], domain="local", **attributes))
    return g


def test_a_builder_exports_a_function_with_its_weights_as_constants():
    f = scaling()
    f.name = "Scale"
    function = f.to_onnx(as_function=True)
    assert (function.name, function.domain, function.input, function.output) == ("Scale", "local", ["a"], ["b"])
    model = parse("(float[2] x) => (float[2] y) { y = local.Scale(x) }")
    model.functions.append(function)
    onnx.checker.check_model(model, full_check=True)
    assert_close(run(model, x=X), [abs(X) * X])


@pytest.mark.parametrize("opset", [13, 18])
def test_an_added_function_is_called_by_name_and_typed(opset):
    g, f = gb.GraphBuilder(18), scaling(opset)
    g.add_local_function("local", "Scale", f)
    assert dict(g.functions_) == {("local", "Scale"): f}
    assert calling(g, "Scale").get_shape("y") == (2,)
    assert_close(run(g, x=X), [abs(X) * X])


def test_a_function_may_be_added_after_its_call():
    g = calling(gb.GraphBuilder(18), "Scale")
    g.add_local_function("local", "Scale", scaling())
    assert_close(run(g, x=X), [abs(X) * X])


def test_a_function_brings_the_functions_that_it_calls():
    outer, g = gb.GraphBuilder(18, as_function=True), gb.GraphBuilder(18)
    outer.add_local_function("local", "Scale", scaling())
    g.add_local_function("local", "Outer", calling(outer, "Scale"))
    assert set(g.functions_) == {("local", "Scale"), ("local", "Outer")}
    assert_close(run(calling(g, "Outer"), x=X), [abs(X) * X])


@pytest.mark.parametrize(("attributes", "low"), [({}, 0.5), ({"slope": 3.0}, 3)])
def test_a_proto_keeps_its_attribute_references_and_defaults(attributes, low):
    g = gb.GraphBuilder(18)
    g.add_local_function("local", "Leaky", onnx.parser.parse_function(LEAKY))
    assert_close(run(calling(g, "Leaky", **attributes), x=X), [np.float32([low, -2])])


def test_a_reference_written_by_name_becomes_an_attribute_of_the_function():
    f, g = gb.GraphBuilder(18, as_function=True), gb.GraphBuilder(18)
    reference = onnx.AttributeProto(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    f.make_tensor_output(f.make_node("LeakyRelu", [f.make_tensor_input("a")], attributes=[reference]))
    g.add_local_function("local", "Leaky", f)
    assert_close(run(calling(g, "Leaky", slope=3.0), x=X), [np.float32([-3, 2])])


def test_a_name_is_added_once():
    g = gb.GraphBuilder(18)
    g.add_local_function("local", "Scale", scaling())
    before = snapshot(g)
    with pytest.raises(ValueError, match="'Scale'"):
        g.add_local_function("local", "Scale", scaling())
    assert snapshot(g) == before


def test_a_function_proto_comes_back_and_can_be_edited():
    function = onnx.parser.parse_function(LEAKY)
    g = gb.GraphBuilder(function)
    assert g.to_onnx(as_function=True, optimize=False) == function
    g.nodes[-1].output[0] = "c"
    g.op.Add("c", g.op.Constant(value_float=1.0), outputs=["b"])
    model = parse("(float[2] x) => (float[2] y) { y = local.Leaky(x) }")
    model.functions.append(g.to_onnx())
    assert [node.op_type for node in model.functions[0].node] == ["LeakyRelu", "Neg", "Constant", "Add"]
    assert_close(run(model, x=X), [np.float32([1.5, -1])])
    assert function == onnx.parser.parse_function(LEAKY)


def test_a_function_whose_types_are_stated_can_be_saved_as_a_model(tmp_path):
    g = gb.GraphBuilder(
        onnx.parser.parse_function('<domain: "local", opset_import: ["": 18]> F (a) => (b) { b = Neg(a) }')
    )
    with pytest.raises(TypeError, match="'a'"):
        g.save(tmp_path / "f.onnx")
    g.set_type("a", np.float32)
    g.save(tmp_path / "f.onnx")
    assert_close(run(tmp_path / "f.onnx", a=X), [-X])


def test_an_inlined_model_is_checked_optimized_and_exported():
    outer = """<domain: "local", opset_import: ["": 18, "local": 1]> Pick (a, c) => (b, same) {
        t = Identity(a)
        same = Identity(t)
        b = If(c) <then_branch = p () => (u) { v = local.Leaky<slope = 2.0>(t)  u = Identity(v) },
                   else_branch = q () => (u) { u = Identity(same) }>
    }"""
    model = parse(
        "(float[N] x, bool c) => (float[N] y, float[N] z) { t, z = local.Pick(x, c)  y, unused = local.Pick(t, c) }",
        functions=LEAKY + outer,
    )
    g = gb.GraphBuilder(onnx.inliner.inline_local_functions(model))
    g.optimize(check_order=True)
    g.check_order()
    assert op_types(g) == ["Identity", "If", "If"]
    assert_equivalent(model, g.to_onnx())


def running_total(a):
    return gb.scan(lambda total, row: (total + row, total), a[0], a)[1]


@pytest.mark.parametrize("way", ["added", "proto", "decorated"])
@pytest.mark.parametrize(
    "body",
    [
        lambda a: np.linalg.eigh(a)[0],
        lambda a: np.linalg.svd(a)[1],
        lambda a: gb.fori_loop(0, 2, lambda _, b: running_total(b), a),
        lambda a: running_total(gb.fori_loop(0, 2, lambda _, b: b + b, a)),
    ],
)
def test_a_scan_runs_where_the_runtime_infers_no_rank(body, way):
    matrix = np.float32([[2, 0, 1], [0, 2, 0.5], [1, 0.5, 4]])
    f, g = gb.GraphBuilder(21), gb.GraphBuilder(21)
    f.output(body(f.input("x", np.float32, (3, 3))), "y")
    x = g.input("x", np.float32, (3, 3))
    if way == "decorated":
        g.output(gb.function(body)(x))
    else:
        g.add_local_function("local", "F", f if way == "added" else f.to_onnx(as_function=True))
        g.make_tensor_output(g.make_node("F", ["x"], ["y"], domain="local"))
    assert_close(run(g, x=matrix), run(f, x=matrix))


def test_a_function_with_a_scan_takes_other_sizes():
    f, g = gb.GraphBuilder(21), gb.GraphBuilder(21)
    f.output(running_total(f.input("x", np.float32, (4, 5))), "y")
    g.add_local_function("local", "F", f)
    g.input("x", np.float32, (3, 2))
    g.make_tensor_output(g.make_node("F", ["x"], ["y"], domain="local"))
    ones = np.ones((3, 2), np.float32)
    assert_close(run(g, x=ones), [ones.cumsum(0)])
