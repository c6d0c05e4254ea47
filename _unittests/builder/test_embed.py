import numpy as np
import onnx
import pytest
from onnx import helper
from oracle import (
    VALID,
    assert_close,
    op_types,
    parse,
    read_case,
    read_export,
    reference,
    run,
    runtime,
    snapshot,
    trial_feeds,
)

import graph_builder as gb

X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)
SCALE = "(float[N, 4] x) => (float[N, 4] y) <float[1] w = {3}> { [mul] h = Mul(x, w)  y = Neg(h) }"


def host(opset=18):
    g = gb.GraphBuilder(opset)
    return g, g.input("x", np.float32, ("batch", 4))


def with_function(body, opset=18, call="local.f(x)", header="f"):
    function = f'<domain: "local", opset_import: ["": {opset}]> {header} (p) => (q) {{ {body} }}'
    return parse(f"(float[N, 4] x) => (float[?, ?] y) {{ y = {call} }}", opset, function)


def embedded_alone(model, opset, feeds):
    g = gb.GraphBuilder(opset)
    outputs = g.embed(model, *(g.input(info.name, info.type) for info in model.graph.input if info.name in feeds))
    for index, output in enumerate(outputs if isinstance(outputs, tuple) else [outputs]):
        g.output(output, f"result{index}")
    return g


def test_the_same_model_goes_in_twice_and_is_not_changed():
    (g, x), guest = host(), parse(SCALE)
    y = g.output(g.embed(guest, g.embed(guest, x)), "y")
    assert y.shape == ("batch", 4)
    assert_close(run(g, x=X), [9 * X])
    assert guest == parse(SCALE)


def test_a_loaded_model_takes_in_itself():
    g = gb.load(parse(SCALE))
    g.replace("y", g.embed(g, "y"))
    assert_close(run(g, x=X), [9 * X])


def test_a_prefix_and_a_scope_name_what_is_copied():
    g, x = host()
    with g.scope("outer"):
        g.output(g.embed(parse(SCALE), x, prefix="head/"), "y")
    assert_close(g.run({"x": X}, ["outer/head/h"])["outer/head/h"], 3 * X)
    assert g.nodes[0].name == "outer/head/mul"


def test_a_copied_name_gives_way_to_the_users():
    g, x = host()
    y = g.embed(parse(SCALE), x)
    g.output(y + g.input("h", np.float32, (4,)) + g.constant(np.float32(1), "w"), "y")
    assert_close(run(g, x=X, h=X[0]), [1 + X[0] - 3 * X])


def test_several_outputs_come_as_a_tuple_even_if_they_are_inputs_or_weights():
    g, x = host()
    same, weight = g.embed(parse("(float[N, 4] x) => (float[N, 4] x, float[1] w) <float[1] w = {3}> {}"), x)
    g.output(same * weight, "y")
    assert_close(run(g, x=X), [3 * X])


def test_an_input_with_a_default_may_be_given_or_left_out():
    g, x = host()
    guest = parse("(float[N, 4] x, float[1] w = {3}) => (float[N, 4] y) { y = Mul(x, w) }")
    g.output(g.embed(guest, g.embed(guest, x), [2]), "y")
    assert_close(run(g, x=X), [6 * X])


def test_a_path_and_a_builder_of_ours_are_models_too(tmp_path):
    (g, x), (other, z) = host(13), host(21)
    other.output(gb.op.Gelu(z), "y")
    onnx.save(parse(SCALE), tmp_path / "scale.onnx")
    g.output(g.embed(other, g.embed(tmp_path / "scale.onnx", x)), "y")
    assert_close(run(g, x=X), run(other, x=-3 * X))


def test_a_builder_of_onnx_array_api_is_a_model_too():
    from onnx_array_api.graph_api import GraphBuilder

    (g, x), other = host(), GraphBuilder(15)
    other.make_tensor_input("x", np.float32, ("N", 4))
    other.make_node("ReduceMean", [other.op.Add("x", np.ones(4, np.float32))], ["y"], axes=[1])
    other.make_tensor_output("y", np.float32, ("N", 1))
    g.output(g.embed(other, x), "y")
    assert_close(run(g, x=X), [X.mean(1, keepdims=True) + 1])


def test_embedding_works_inside_a_branch_a_loop_and_a_function():
    (g, x), guest = host(), parse(SCALE, 13)
    in_function = gb.function(lambda z: g.embed(guest, z))
    looped = gb.fori_loop(0, 2, lambda _, z: g.embed(guest, z), in_function(x))
    g.output(gb.cond(x.sum() < 1, lambda: g.embed(guest, looped), lambda: x), "y")
    assert_close(run(g, x=X), [81 * X])


def test_a_generated_name_avoids_those_that_were_embedded_in_a_subgraph():
    (g, x), steps = host(), " ".join(f"neg_{i + 1} = Neg(neg_{i})" for i in range(20))
    guest = parse(f"(float[N, 4] neg_0) => (float[N, 4] neg_20) {{ {steps} }}")

    def body(_, z):
        z = g.embed(guest, z)
        for _ in range(10):
            z = -z
        return z

    g.output(-gb.fori_loop(0, 2, body, x), "y")
    assert_close(run(g, x=X), [-X])


def test_names_in_the_guests_branches_do_not_capture_the_hosts():
    g = gb.GraphBuilder(18)
    guest = parse("""(bool c, float[N, 4] x) => (float[N, 4] y) {
        y = If(c) <then_branch = t () => (float[N, 4] r) { p = Exp(x)  r = Sub(p, x) },
                   else_branch = e () => (float[N, 4] r) { r = Neg(x) }> }""")
    g.output(g.embed(guest, g.input("c", bool, ()), g.input("p", np.float32, ("batch", 4))), "r")
    assert_close(run(g, c=np.array(True), p=X), [np.exp(X) - X])


def test_the_guests_symbols_do_not_leak_into_the_host():
    g = gb.GraphBuilder(18)
    g.input("unrelated", np.float32, ("N",))
    guest = parse("(float[N, 4] x) => (float[N, 4] y) { y = com.microsoft.Gelu(x) }")
    rows, columns = g.embed(guest, g.input("x", np.float32, ("batch", 4))).shape
    assert (rows != "N", columns) == (True, 4)


def test_a_rank_that_only_the_guest_declares_is_kept():
    g, x = host()
    guest = parse("(float[N, 4] x, int64[K] s) => (float[A, B, 2] y) { y = Reshape(x, s) }")
    assert g.embed(guest, x, g.input("s", np.int64, (None,))).shape[2:] == (2,)


def test_the_hosts_metadata_wins():
    (g, x), guest = host(), parse(SCALE)
    helper.set_model_props(guest, {"author": "guest", "labels": "a, b"})
    g.metadata["author"] = "host"
    g.embed(guest, x)
    assert g.metadata == {"author": "host", "labels": "a, b"}


def test_equal_functions_are_stored_once_and_different_ones_get_names_of_their_own():
    g, y = host()
    for body in ("q = Exp(p)", "q = Neg(p)", "q = Exp(p)", "q = Neg(p)"):
        y = g.embed(with_function(body), y)
    g.output(y, "y")
    assert op_types(g) == ["f", "f_2", "f", "f_2"]
    assert_close(run(g, x=X), [-np.exp(-np.exp(X))])


def test_functions_that_look_equal_differ_by_what_they_call():
    def nested(op):
        header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
        functions = f"{header} f (p) => (q) {{ q = local.f_2(p) }} {header} f_2 (p) => (q) {{ q = {op}(p) }}"
        return parse("(float[N, 4] x) => (float[N, 4] y) { y = local.f(x) }", functions=functions)

    g, x = host()
    g.output(g.embed(nested("Neg"), g.embed(nested("Exp"), x)), "y")
    assert_close(run(g, x=X), [-np.exp(X)])


@pytest.mark.parametrize(
    ("guest", "opset", "stays"),
    [
        (with_function("q = ReduceMax <axes = [1]> (p)", 13), 21, True),
        (with_function("q = ReduceMax <axes: ints = @a> (p)", 13, "local.f <a = [1]> (x)", "f <a>"), 18, True),
        (with_function("q = ReduceMax <axes: ints = @a> (p)", 13, "local.f(x)", "f <a>"), 18, False),
        (with_function("q = Softmax <axis: int = @a> (p)", 13, "local.f <a = 0> (x)", "f <a>"), 11, False),
        (with_function("q = LeakyRelu <alpha: float = @a> (p)", 18, "local.f(x)", "f <a: float = 0.5>"), 13, True),
    ],
)
def test_a_function_is_converted_or_else_inlined(guest, opset, stays):
    g, x = host(opset)
    g.output(g.embed(guest, x), "y")
    assert bool(g.to_onnx().functions) == stays
    assert_close(run(g, x=X), run(guest, x=X))


def test_the_standard_domain_may_be_spelled_out():
    (g, x), guest = host(18), parse("(float[N, 4] x) => (float[N, 1] y) { y = ReduceMax <axes = [1]> (x) }", 13)
    guest.opset_import[0].domain = guest.graph.node[0].domain = "ai.onnx"
    g.output(g.embed(guest, x), "y")
    assert_close(run(g, x=X), [X.max(1, keepdims=True)])


def in_domain(domain, version, call):
    model = parse(f"(float[N, 4] x) => (float[N, 4] y) {{ y = {domain}.{call} }}")
    del model.opset_import[1:]
    model.opset_import.add(domain=domain, version=version)
    return model


def test_another_domain_keeps_the_hosts_version_where_the_guests_ops_are_the_same():
    g = gb.load(in_domain("ai.onnx.ml", 1, "Binarizer(x)"))
    g.replace("y", g.embed(in_domain("ai.onnx.ml", 3, "Scaler <offset = [1.0], scale = [2.0]> (x)"), "y"))
    assert g.opsets["ai.onnx.ml"] == 1
    assert_close(run(g, x=X), [2 * (X > 0).astype(np.float32) - 2])


def test_two_versions_of_a_custom_op_are_not_taken_to_be_the_same():
    g = gb.load(in_domain("custom", 1, "Op(x)"))
    with pytest.raises(gb.OpsetError, match="custom at the versions 1 and 2"):
        g.embed(in_domain("custom", 2, "Op(x)"), "y")


@pytest.mark.parametrize(
    ("guest", "inputs", "error", "words"),
    [
        (parse(SCALE), ["x", "x"], gb.SignatureError, r"1 input \('x'\), not 2"),
        (parse(SCALE), ["i"], gb.DTypeError, "'x' is float32"),
        (parse(SCALE), ["z"], gb.ShapeError, r"\[N, 4\]"),
        (
            parse("(float[A, B] a, float[A, B] b) => (float[A, B] y) { y = Add(a, b) }"),
            ["x", "z"],
            gb.ShapeError,
            "Add",
        ),
        (parse("(int64[N, 4] i) => (int64[N, 4] y) { y = BitwiseNot(i) }"), ["i"], gb.OpsetError, "needs opset 18"),
        (parse("(float[N, 4] x) => (float[N, 4] y) { y = Neg(ghost) }"), ["x"], gb.OrderError, "ghost"),
        (parse("(float[N, 4] x) => () { y = Neg(x) }"), ["x"], gb.GraphError, "no outputs"),
    ],
)
def test_a_wrong_call_is_refused_and_changes_nothing(guest, inputs, error, words):
    g, x = host(13)
    g.input("i", np.int64, ("batch", 4))
    g.input("z", np.float32, ("batch", 5))
    g.output(-x, "out")
    before = snapshot(g)
    with pytest.raises(error, match=words):
        g.embed(guest, *inputs)
    assert snapshot(g) == before


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_each_valid_case_computes_the_same_when_embedded(path):
    model = read_case(path)
    feeds = trial_feeds(model)[0]
    expected = reference(model).run(None, feeds)
    actual = runtime(embedded_alone(model, max(21, model.opset_import[0].version), feeds).to_onnx()).run(None, feeds)
    if "random" not in path.stem and "dropout" not in path.stem:
        assert_close(actual, expected)
    assert [np.shape(each) for each in actual] == [np.shape(each) for each in expected]


@pytest.mark.parametrize(
    ("name", "opset"), [("llama_dynamo", 11), ("t5_script", 11), ("bert_dynamo", 13), ("resnet_script", 21)]
)
def test_an_export_computes_the_same_at_another_opset(name, opset):
    model, (feeds, *_) = read_export(name)
    assert_close(run(embedded_alone(model, opset, feeds), **feeds), reference(model).run(None, feeds))


def annotated():
    model = parse(SCALE.replace("<", "<float scale = {2}, "))
    for name in "xy":
        annotation = model.graph.quantization_annotation.add(tensor_name=name)
        annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    return model


def test_quantization_annotations_come_along_under_the_new_names():
    (g, x), guest = host(), annotated()
    g.output(g.embed(guest, g.embed(guest, x)), "y")
    graph = g.to_onnx().graph
    names = [value.name for value in (graph.input[0], *graph.initializer)]
    negations = [node.output[0] for node in graph.node if node.op_type == "Neg"]
    assert [each.tensor_name for each in graph.quantization_annotation] == ["x", *negations]
    assert all(each.quant_parameter_tensor_names[0].value in names for each in graph.quantization_annotation)
    assert guest == annotated()
    assert_close(run(g, x=X), [9 * X])


def test_the_annotations_of_a_branch_come_along_too():
    guest = parse("""(float[N, 2] x) => (float[N, 2] y) <float scale = {2}, bool c = {1}> {
        y = If(c) <then_branch = t () => (float[N, 2] p) { p = Neg(x) },
                   else_branch = e () => (float[N, 2] q) { q = Abs(x) }> }""")
    annotation = guest.graph.node[0].attribute[0].g.quantization_annotation.add(tensor_name="p")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    g = gb.GraphBuilder()
    g.output(g.embed(guest, g.input("x", np.float32, ("n", 2)), prefix="a/"), "y")
    graph = g.to_onnx().graph
    branch = graph.node[0].attribute[0].g
    (carried,) = branch.quantization_annotation
    assert (carried.tensor_name, carried.quant_parameter_tensor_names[0].value) == (branch.output[0].name, "a/scale")
    assert "a/scale" in [tensor.name for tensor in graph.initializer]


def test_a_failed_call_takes_the_annotations_back():
    g, x = host()
    flag = x.sum() > 0
    before = snapshot(g)
    with pytest.raises(gb.GraphBuilderError):
        gb.cond(flag, lambda: g.embed(annotated(), x), lambda: (x, x))
    assert snapshot(g) == before
    g.output(g.embed(annotated(), x), "z")
    assert len(g.to_onnx().graph.quantization_annotation) == 2


def test_inputs_in_a_list_are_explained():
    with pytest.raises(gb.SignatureError, match="separate arguments"):
        host()[0].embed(parse(SCALE), ["x"])
