import numpy as np
import onnx
import pytest
from oracle import EXPORT_NAMES, assert_close, op_types, parse, read_export, reference, run, snapshot

import graph_builder as gb
from graph_builder.infer import Inference

X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)
CHAIN = "(float[N, 4] x) => (float[N, 4] y) { a = Exp(x)  b = Neg(a)  y = Add(a, b) }"
BRANCH = """(bool c, float[N, 4] x) => (float[N, 4] y) <float[1] w = {3}> {
    a = Exp(x)
    y = If(c) <then_branch = t () => (float[N, 4] p) { p = Mul(a, w) },
               else_branch = e () => (float[N, 4] q) { q = Neg(a) }>
}"""
LINEAR = """(float[N, 4] x) => (float[N, 2] y) <float[4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[N, 2] h> {
    h = MatMul(x, w)  y = Relu(h)
}"""


def sizes(info):
    return [
        dim.dim_param or (dim.dim_value if dim.HasField("dim_value") else None)
        for dim in info.type.tensor_type.shape.dim
    ]


def described():
    model = parse(
        "(float[N, 4] x) => (float[N, 4] y) { a = local.twice(x)  b = Neg(a)  y = Exp(b) }",
        functions='<domain: "local", opset_import: ["": 18]> twice (p) => (q) { q = Add(p, p) }',
    )
    for part in (
        model,
        model.graph,
        model.graph.node[0],
        model.graph.input[0],
        model.graph.output[0],
        model.functions[0],
    ):
        part.doc_string = "words"
        part.metadata_props.add(key="key", value="value")
    return model


@pytest.mark.parametrize(
    "edit",
    [
        lambda g: g.extract(["x"], ["y"]),
        lambda g: g.replace("b", np.abs(g.var("a"))),
        lambda g: g.replace("y", g.var("y")[:, :2]),
        lambda g: g.rename("x", "other"),
        lambda g: g.specialize(N=3),
        lambda g: g.replace("b", g.embed(parse(CHAIN, 13), "b")),
    ],
)
def test_descriptions_and_functions_survive_an_edit(edit):
    g = gb.load(described())
    model = (edit(g) or g).to_onnx()
    for part in (
        model,
        model.graph,
        model.graph.node[0],
        model.graph.input[0],
        model.graph.output[0],
        model.functions[0],
    ):
        assert (part.doc_string, [(pair.key, pair.value) for pair in part.metadata_props]) == (
            "words",
            [("key", "value")],
        )
    onnx.checker.check_model(model, full_check=True)


def test_any_intermediate_can_become_an_output():
    g = gb.load(parse(CHAIN))
    g.output(g.var("a"))
    assert_close(run(g, x=X)[1], np.exp(X))


def test_a_cut_has_typed_ends_and_leaves_the_whole_as_it_was():
    g = gb.load(parse(CHAIN))
    before = snapshot(g)
    part = g.extract([g.var("a")], "b")
    part.rename("b", "negated")
    assert [sizes(info) for info in (*part.inputs, *part.outputs)] == [["N", 4], ["N", 4]]
    assert_close(run(part, a=X), [-X])
    assert snapshot(g) == before


def test_a_cut_does_not_believe_stale_value_info():
    g = gb.load(parse(LINEAR.replace("float[N, 2] h", "float[7, 7] h")))
    assert sizes(g.extract("h", "y").to_onnx().graph.input[0]) == ["N", 2]


def test_an_output_that_was_declared_without_a_type_can_start_a_cut():
    g = gb.GraphBuilder(18)
    g.make_tensor_input("x", np.float32, ("N", 4))
    g.make_node("Neg", [g.make_node("Exp", ["x"], ["a"])], ["y"])
    g.make_tensor_output(["a", "y"])
    assert_close(run(g.extract({"a"}, iter(["y"])), a=X), [-X])


def test_a_cut_keeps_what_only_its_branches_read():
    part = gb.load(parse(BRANCH)).extract(["c", "a"], ["y"])
    assert_close(run(part, c=np.array(True), a=X), [3 * X])


def test_a_weight_can_become_the_input_of_a_cut():
    w = np.ones((4, 2), np.float32)
    assert_close(run(gb.load(parse(LINEAR)).extract(["x", "w"], ["h"]), x=X, w=w), [X @ w])


def test_quantization_annotations_follow_a_rename_and_a_cut():
    model = parse(CHAIN.replace("{", "<float scale = {2}> {"))
    annotation = model.graph.quantization_annotation.add(tensor_name="b")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    g = gb.load(model)
    g.rename("b", "negated")
    part = g.extract("a", "y").to_onnx().graph
    assert (part.quantization_annotation[0].tensor_name, part.initializer[0].name) == ("negated", "scale")
    assert not g.extract("x", "a").to_onnx().graph.quantization_annotation


def test_a_cut_takes_only_the_functions_that_it_calls():
    assert not gb.load(described()).extract("a", "y").to_onnx().functions


@pytest.mark.parametrize(
    ("inputs", "outputs", "words"),
    [(["b"], ["y"], "unbounded.*'x'"), (["x"], ["yy"], "'yy'"), (["x"], [], "output"), ([0], ["y"], "by its name")],
)
def test_a_bad_cut_is_explained(inputs, outputs, words):
    with pytest.raises(gb.GraphError, match=words):
        gb.load(parse(CHAIN)).extract(inputs, outputs)


def test_a_cut_cannot_end_at_an_unknown_type():
    g = gb.load(parse("(float[N] x) => (float[N] y) { a = com.microsoft.Novel(x)  y = Neg(a) }"))
    with pytest.raises(gb.DTypeError, match="set_type"):
        g.extract("x", "a")


@pytest.mark.parametrize("name", EXPORT_NAMES[::3])
def test_the_halves_of_an_export_compute_what_it_does(name):
    model, (feeds, *_) = read_export(name)
    g, nodes = gb.load(model), model.graph.node
    early, late = nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]
    crossing = sorted({out for node in early for out in node.output} & {name for node in late for name in node.input})
    first = g.extract(list(feeds), crossing)
    second = g.extract([*feeds, *crossing], [info.name for info in model.graph.output])
    between = dict(zip(crossing, run(first, **feeds), strict=True))
    assert_close(run(second, **feeds, **between), reference(model).run(None, feeds))


def test_replace_spares_the_nodes_that_compute_the_new_value():
    g = gb.load(parse(CHAIN))
    g.replace("a", g.var("a") * 2 + g.var("b"))
    g.check_order()
    assert_close(run(g, x=X), [np.exp(X) - np.exp(X)])
    assert op_types(g) == ["Exp", "Neg", "Mul", "Add", "Add"]


def test_replace_reaches_into_branches():
    g = gb.load(parse(BRANCH))
    g.replace("a", np.sqrt(g.var("a")))
    assert_close(run(g, c=np.array(False), x=X), [-np.exp(X / 2)])


def test_a_replaced_output_keeps_its_name_and_follows_the_new_shape():
    g = gb.load(parse(CHAIN))
    total = g.var("a").sum(axis=1)
    g.replace("y", total)
    assert [(info.name, sizes(info)) for info in g.to_onnx().graph.output] == [("y", ["N"])]
    g.output(total + 1, "more")
    assert_close(run(g, x=X), [np.exp(X).sum(1), np.exp(X).sum(1) + 1])


def test_an_output_can_be_replaced_by_an_input():
    g = gb.load(parse(CHAIN))
    g.replace("y", "x")
    assert_close(run(g, x=X), [X])


def test_an_input_can_be_preprocessed():
    g = gb.load(parse(LINEAR))
    g.replace("x", g.var("x") / 2)
    assert_close(run(g, x=X), run(parse(LINEAR), x=X / 2))


def test_declarations_follow_a_weight_of_another_shape():
    g, w = gb.load(parse(LINEAR)), np.ones((4, 5), np.float32)
    g.replace("w", w)
    assert g.var("y").shape == ("N", 5)
    assert_close(run(g, x=X), [np.maximum(X @ w, 0)])


def test_shapes_follow_a_replaced_target_of_reshape():
    g = gb.load(parse("(float[3, 4] x) => (float[2, 6] y) <int64[2] s = {2, 6}> { y = Reshape(x, s) }"))
    g.replace("s", [6, 2])
    assert_close(run(g, x=X), [X.reshape(6, 2)])


def test_sizes_are_not_read_from_a_value_that_was_replaced():
    g = gb.GraphBuilder(18)
    x = g.input("x", np.float32, ("N", 4))
    g.output(g.constant(x.shape[0]), "rows")
    other = g.input("other", np.float32, ("M", 4))
    g.replace(x, other)
    g.output(g.constant(x.shape[0]), "still")
    assert run(g, x=X, other=X[:1]) == [1, 3]


@pytest.mark.parametrize(
    ("new", "error"),
    [
        (lambda g: np.ones((5, 2), np.float32), gb.ShapeError),
        (lambda g: g.var("i"), gb.DTypeError),
        (lambda g: "nothing", gb.GraphError),
        (lambda g: gb.GraphBuilder().input("z", np.float32, (4, 2)), gb.GraphError),
    ],
)
def test_a_wrong_replacement_is_refused_and_changes_nothing(new, error):
    g = gb.load(parse(LINEAR.replace("x)", "x, int64[4, 2] i)", 1)))
    before = snapshot(g)
    with pytest.raises(error):
        g.replace("w", new(g))
    assert snapshot(g) == before


def test_replace_puts_a_disordered_graph_in_order():
    g = gb.load(parse("(float[N, 4] x) => (float[N, 4] y) { y = Neg(b)  b = Abs(a)  a = Exp(x) }"))
    g.replace("a", "x")
    assert_close(run(g, x=X), [-abs(X)])


def test_a_series_of_replacements_goes_over_the_graph_once(monkeypatch):
    body = " ".join(f"v{i + 1} = Relu(v{i})" for i in range(20))
    g = gb.load(parse(f"(float[N, 4] v0) => (float[N, 4] v20) {{ {body} }}"))
    g.var("v0")
    walks = []
    monkeypatch.setattr(Inference, "run", lambda self, plain=Inference.run: walks.append(plain(self)))
    monkeypatch.setattr(gb.ir.Graph, "sort", lambda self, plain=gb.ir.Graph.sort: walks.append(plain(self)))
    for i in range(1, 21):
        g.replace(f"v{i}", gb.op.Tanh(g.var(f"v{i}")))
    assert len(walks) == 1
    assert op_types(g) == ["Relu", "Tanh"] * 20


def test_examples_follow_a_replacement():
    g = gb.GraphBuilder(18)
    x = g.input("x", np.float32, ("N", 4), example=X)
    y = (a := -x) + 1
    assert_close(y.example, 1 - X)
    g.replace(a, x)
    assert_close(y.example, 1 + X)


def test_inputs_weights_and_outputs_can_be_renamed():
    g = gb.load(parse(BRANCH))
    # `p` and `q` are names inside the branches, which read the renamed values.
    for old, new in (("x", "p"), ("a", "q"), ("w", "the weight"), ("y", "x")):
        g.rename(old, new)
    model = g.to_onnx()
    assert [part.name for part in (*model.graph.initializer, *model.graph.output)] == ["the weight", "x"]
    assert_close(run(g, c=np.array(True), p=X), [3 * np.exp(X)])


@pytest.mark.parametrize(("old", "new"), [("a", "b"), ("a", ""), ("a", ["b"]), ("nothing", "c")])
def test_a_bad_rename_changes_nothing(old, new):
    g = gb.load(parse(CHAIN))
    with pytest.raises(gb.GraphError):
        g.rename(old, new)
    assert snapshot(g) == parse(CHAIN).SerializeToString()


def test_specialize_reaches_expressions_and_leaves_the_other_axes_as_they_were_spelled():
    model = parse("""(float[batch, past, ?] k, float[batch, seq, ?] x, float[batch, "past+seq"] m)
                     => (float[batch, total, width] y) { y = Concat <axis = 1> (k, x) }""")
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    g = gb.load(model)
    g.specialize(batch=2)
    assert [sizes(info) for info in (*g.inputs, *g.outputs)] == [
        [2, "past", None],
        [2, "seq", None],
        [2, "past+seq"],
        [2, "total", "width"],
    ]
    assert g.inputs[0].type.tensor_type.shape.dim[0].denotation == "DATA_BATCH"
    g.specialize(past=3, seq=np.int64(1))
    assert [sizes(g.inputs[2]), sizes(g.outputs[0])] == [[2, 4], [2, 4, "width"]]


def test_specialize_reaches_what_is_declared_past_a_custom_op():
    g = gb.load(parse("(float[N, 4] x) => (float[N, 4] y) { y = com.microsoft.Gelu(x) }"))
    g.specialize(N=3)
    assert sizes(g.to_onnx().graph.output[0]) == [3, 4]


def test_specialize_lets_the_optimizer_fold_shapes():
    g = gb.load(parse("(float[N, 4] x) => (int64[2] y) { y = Shape(x) }"))
    g.specialize(N=3)
    assert "Shape" not in op_types(gb.optimize(g.to_onnx()))


def test_a_dim_that_was_read_before_specialize_still_works():
    g = gb.GraphBuilder(18)
    x = g.input("x", np.float32, ("N", 4))
    n = x.shape[0]
    g.specialize(N=3)
    g.output(x.reshape(4, n), "y")
    assert_close(run(g, x=X), [X.reshape(4, 3)])


@pytest.mark.parametrize(
    ("fixed", "words"),
    [
        ({"n": 1}, "Did you mean 'N'"),
        ({"N": -1}, "whole"),
        ({"N": 1.5}, "whole"),
        ({"N": True}, "whole"),
        ({"N": 2}, "cannot run"),
    ],
)
def test_a_bad_size_is_refused_and_changes_nothing(fixed, words):
    model = parse("(float[N] x, float[3] z) => (float[3] y) { y = Add(x, z) }")
    g = gb.load(model)
    with pytest.raises(gb.ShapeError, match=words):
        g.specialize(**fixed)
    assert snapshot(g) == model.SerializeToString()


def inference_runs(monkeypatch):
    runs, original = [], Inference.run
    monkeypatch.setattr(Inference, "run", lambda self: runs.append(self) or original(self))
    return runs


def test_replacing_a_small_weight_looks_only_at_its_readers(monkeypatch):
    g, w = gb.load(parse(LINEAR)), np.ones((4, 2), np.float32)
    g.var("w")
    runs = inference_runs(monkeypatch)
    g.replace("w", w)
    assert not runs
    assert_close(run(g, x=X), [np.maximum(X @ w, 0)])


def test_replacing_a_small_weight_that_decides_a_shape_changes_the_shape():
    g = gb.load(
        parse("(float[3, 4] x) => (float[?, ?] y) <float[2] s = {2, 6}> { t = Cast <to = 7> (s) y = Reshape(x, t) }")
    )
    g.replace("t", [6, 2])
    assert g.get_shape("y") == (6, 2)
    with pytest.raises(gb.ShapeError):
        g.replace(g.nodes[-1].input[1], [5, 2])


def test_renames_between_replacements_do_not_sort_again(monkeypatch):
    g, sorts, original = gb.load(parse(CHAIN)), [], gb.ir.Graph.sort
    monkeypatch.setattr(gb.ir.Graph, "sort", lambda self: sorts.append(self) or original(self))
    for name in "ab":
        g.rename(name, name.upper())
        g.replace(name.upper(), np.abs(g.var(name.upper())))
    assert len(sorts) == 1


def test_replace_sorts_a_node_that_was_inserted_too_early():
    g = gb.load(parse(CHAIN))
    g.replace("a", np.abs(g.var("a")))
    g.nodes.insert(0, onnx.helper.make_node("Relu", ["b"], ["early"]))
    g.replace("y", "early")
    assert_close(run(g, x=X), [np.zeros_like(X)])


def test_a_rename_shows_in_the_protos_that_are_held():
    g = gb.load(parse(BRANCH))
    (first, branch), (_, x), (y,) = g.nodes, g.inputs, g.outputs
    for name in "xay":
        g.rename(name, name.upper())
    assert (x.name, y.name, first.input, first.output, branch.output) == ("X", "Y", ["X"], ["A"], ["Y"])
    assert branch.attribute[0].g.node[0].input[0] == "A"


def test_specialize_keeps_an_example_of_a_sequence_while_it_fits():
    g, items = gb.GraphBuilder(18), onnx.helper.make_tensor_type_proto(1, ["n", "m"])
    count = gb.op.SequenceLength(g.input("s", onnx.helper.make_sequence_type_proto(items), example=[X]))
    g.specialize(n=3)
    assert count.example == 1
    g.specialize(m=5)
    with pytest.raises(gb.RunError, match="needs an example"):
        _ = count.example


def test_an_exposed_value_of_unknown_type_is_not_exported():
    g = gb.load(parse("(float[N] x) => (float[N] y) { a = com.microsoft.Novel(x)  y = Neg(a) }"))
    g.output(g.var("a"))
    with pytest.raises(gb.DTypeError, match="set_type"):
        g.to_onnx()
    g.set_type("a", np.float32)
    assert g.to_onnx().graph.output[1].type.tensor_type.elem_type == 1


@pytest.mark.parametrize(
    "call", [lambda g, v: g.output(v, "z"), lambda g, v: g.replace("b", v), lambda g, v: g.embed(parse(CHAIN), v)]
)
def test_a_value_of_another_graph_is_refused(call):
    g, other = gb.load(parse(CHAIN)), gb.load(parse(CHAIN))
    with pytest.raises(gb.GraphError, match="not a value of this graph"):
        call(g, other.graph.value("a"))
    assert snapshot(g) == snapshot(other)


def test_a_refused_dict_of_weights_changes_nothing():
    g = gb.load(parse(LINEAR))
    with pytest.raises(gb.ShapeError, match="default of 'x'"):
        g.initializers_dict = {"new": X, "x": X.T}
    assert snapshot(g) == snapshot(gb.load(parse(LINEAR)))


def test_a_nodes_name_leads_to_its_result():
    g = gb.load(parse("(float[N] x) => (float[N] y) { [first] a = Exp(x)  y = Neg(a) }"))
    for call in (g.var, lambda name: g.extract("x", name)):
        with pytest.raises(gb.GraphError, match="a node, whose result is 'a'"):
            call("first")
