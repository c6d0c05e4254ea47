"""Programs that run on onnx-array-api's builder and on ours, and must come out alike."""

import inspect

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_array_api.graph_api import graph_builder as original
from onnx_array_api.translate_api import translate
from oracle import assert_close, assert_equivalent, op_types, parse, reference, runtime

import graph_builder as gb

F = TensorProto.FLOAT
W = np.arange(12, dtype=np.float32).reshape(4, 3) / 8
X = np.linspace(-2, 2, 8, dtype=np.float32).reshape(2, 4)
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def start(api, opset=18, shape=("batch", 4), **options):
    g = api.GraphBuilder(opset, ir_version=8, **options)
    g.make_tensor_input("X", np.float32, shape)
    return g


def finish(g, name="Y", shape=None):
    assert g.make_tensor_output(name, F, shape) == name
    return g


def loaded(api, body, signature="(float[N, 4] X) => (float[N, 4] Y)"):
    return api.GraphBuilder(parse(f"{signature} {body}", ir_version=8))


@program
def arrays_become_initializers(api):
    g = start(api)
    g.op.Relu(g.op.Add(g.op.MatMul("X", W), W[0]), outputs="Y")
    return finish(g, shape=("batch", 3))


@program
def inputs_and_outputs_in_any_spelling(api):
    g = start(api, shape=None)
    halves = g.make_node("Split", "X", 2, axis=1, num_outputs=2)
    assert isinstance(halves, list) and g.make_node("Sub", tuple(halves), "Y", name="difference") == "Y"
    assert g.make_node("TopK", ["X", g.make_initializer(np.array([2]))], ["Z", "at"]) == ["Z", "at"]
    assert g.make_tensor_output(["Y", "Z"], F) == ["Y", "Z"]
    return g


@program
def attributes_as_protos(api):
    g = start(api)
    g.make_node("Elu", ["X"], ["Y"], attributes=[helper.make_attribute("alpha", 0.25)])
    return finish(g)


@program
def max_pool_gives_two_outputs(api):
    g = start(api)
    pooled, _ = g.op.MaxPool(g.op.Unsqueeze("X", np.array([0])), kernel_shape=[2])
    g.op.make_node("Exp", pooled, outputs=["Y"])
    return finish(g)


@program
def an_old_opset_takes_its_own_attributes(api):
    g = start(api, 9)
    wide = g.op.Unsqueeze(g.op.Slice("X", starts=[1], ends=[3], axes=[1]), axes=[0])
    g.op.ReduceSum(g.make_node("Clip", [wide], min=-1.0, max=1.0), axes=[2], keepdims=0, outputs=["Y"])
    return finish(g)


@program
def identities_and_unused_things_go_and_constants_stay(api):
    g = start(api)
    g.op.Mul("X", g.make_initializer(W[:2].ravel()[:4], "spare"))
    two = g.op.Constant(value=numpy_helper.from_array(np.array(2, np.float32)))
    g.op.Identity(g.op.Mul(g.op.Identity("X"), two), outputs=["Y"])
    return finish(g)


@program
def unused_things_stay_if_asked(api):
    g = start(api, optimization_options=api.OptimizationOptions(remove_unused=False))
    g.op.Exp("X")
    g.op.Identity("X", outputs=["Y"])
    return finish(g)


@program
def folding_by_call(api):
    g = start(api)
    flipped = g.make_node("Transpose", [g.op.Initializer(W.T, "w")], perm=[1, 0])
    g.op.MatMul("X", flipped, outputs=["Y"])
    finish(g).constant_folding()
    np.testing.assert_array_equal(g.get_constant(flipped), W)
    return g


@program
def folding_by_the_originals_options(api):
    g = start(api, optimization_options=original.OptimizationOptions(constant_folding=True))
    g.op.MatMul("X", g.op.Exp(g.op.Sub(W, W[0])), outputs=["Y"])
    finish(g).optimize(check_order=True)
    return g


@program
def folding_before_any_output_is_declared(api):
    g = start(api)
    flipped = g.op.Transpose(tied := g.make_initializer(W.T), perm=[1, 0])
    result = g.op.Identity(g.op.MatMul("X", flipped))
    g.constant_folding()
    g.op.MatMul(result, tied, outputs=["Y"])
    return finish(g)


@program
def inputs_are_renamed_in_advance(api):
    g = api.GraphBuilder(18, input_names=["X"], ir_version=8)
    assert g.make_tensor_input("arg0", F, (2, 4)) == "arg0"
    assert (g.input_names, g.current_input, g.get_shape("arg0")) == (["X"], 1, (2, 4))
    g.op.Exp("arg0", outputs=["Y"])
    return finish(g)


@program
def one_builder_is_appended_to_another_twice(api):
    part, g = start(api, shape=None), start(api)
    part.op.Mul(part.op.Exp("X"), W[:, 0], outputs=["Y"])
    finish(part)
    g.op.Relu(g.make_nodes(part, [g.make_nodes(part, ["X"], ["t"], prefix="a")], ["u"], prefix="b"), outputs=["Y"])
    return finish(g)


@program
def names_are_used_before_they_are_defined(api):
    g = finish(start(api))
    g.op.MatMul("t", "w", outputs=["Y"])
    g.op.Relu("X", outputs=["t"])
    g.make_initializer(W, "w")
    g.nodes.reverse()
    g.check_order()
    return g


@program
def attributes_are_updated_and_deleted(api):
    g = loaded(api, "{ t = Selu<alpha = 2.0, gamma = 3.0>(X)  u = Selu<gamma = 2.0>(t)  Y = Softmax(u) }")
    assert g.update_attribute(g.np(op_type="Selu"), alpha=0.5, gamma=g.DELETE) == 2
    assert g.update_attribute(g.np(name="none"), alpha=0.1) == 0
    assert g.update_node(next(api.NodePattern(index=2).find(g)), axis=0)
    return g


@program
def protos_are_appended_and_edited_in_place(api):
    g = loaded(api, "{ t = Abs(X)  Y = Neg(t) }")
    g.nodes[0].op_type = "Exp"
    g.nodes[-1].output[0] = "inner"
    g.initializers_dict["w"] = W
    g.nodes.append(helper.make_node("MatMul", ["inner", "w"], ["Y"]))
    g.outputs = [helper.make_tensor_value_info("Y", F, None)]
    g.outputs.append(helper.make_tensor_value_info("t", F, None))
    return g


@program
def the_graph_is_emptied_and_written_again(api):
    g = start(api)
    g.op.Relu(g.op.MatMul("X", W), outputs=["Y"])
    nodes, weights = g.nodes, g.initializers_dict
    g.nodes, g.initializers_dict = [], {}
    for name, array in weights.items():
        g.make_initializer(-array, name, exists=True)
    for node in nodes:
        g.make_node(node.op_type.replace("Relu", "Exp"), node.input, node.output)
    return finish(g)


@program
def weights_are_rewritten_while_iterating(api):
    g = start(api)
    g.op.Add(g.op.MatMul("X", W), W[1], outputs=["Y"])
    for name, array in g.initializers_dict.items():
        g.initializers_dict[name] = array * 2
    return finish(g)


@program
def an_input_becomes_dynamic_despite_value_info(api):
    body = "<float[1, 4] t> { t = Abs(X)  s = Shape(t)  Y = Reshape(X, s) }"
    g = loaded(api, body, "(float[1, 4] X) => (float[1, 4] Y)")
    for info in (*g.inputs, *g.outputs):
        info.type.tensor_type.shape.dim[0].dim_param = "N"
    return g


@program
def a_branch_reads_an_outer_name(api):
    g = start(api)
    then, otherwise = (onnx.parser.parse_graph(f"b () => (float[N, 4] r) {{ r = {op}(t) }}") for op in ("Neg", "Exp"))
    g.op.Relu("X", outputs=["t"])
    assert g.hidden_inputs_graph(then) == {"t"}
    condition = g.op.Cast(np.array(1), to=TensorProto.BOOL)
    g.make_node("If", [condition], ["Y"], then_branch=then, else_branch=otherwise)
    return finish(g)


@program
def another_domain_is_called_by_name(api):
    g = start(api, {"": 18, "com.microsoft": 1})
    g.make_node("Gelu", ["X"], ["Y"], domain="com.microsoft")
    return finish(g)


@program
def questions_are_answered(api):
    g = start(api, shape=(None, 4))
    assert [g.unique_name(name) for name in ("t", "t", "t", "X")] == ["t", "t2", "t3", "X2"]
    w = g.make_initializer(W)
    assert (g.get_shape("X"), g.rank(w), g.get_type(w), g.opsets, g.op.opset) == ((None, 4), 2, F, {"": 18}, 18)
    assert g.is_constant(g.op.Exp(w)) and not g.is_constant(g.op.Exp("X")) and g.constants_[w] is None
    assert not (g.has_shape("Y") or g.has_type("Y") or g.is_constant("Y"))
    assert g.from_array(W, "w") == g.from_np_array(W, "w") == numpy_helper.from_array(W, "w")
    g.set_shape(g.op.MatMul("X", w, outputs=["Y"]), ("rows", 3))
    assert g.get_shape("Y") == ("rows", 3)
    return finish(g)


@pytest.mark.parametrize("build", PROGRAMS)
def test_a_program_gives_the_same_model_on_both(build):
    theirs, ours = build(original).to_onnx(), build(gb).to_onnx()
    assert op_types(ours) == op_types(theirs)
    assert len(ours.graph.initializer) == len(theirs.graph.initializer)
    assert (ours.ir_version, ours.opset_import) == (theirs.ir_version, theirs.opset_import)
    assert ours.graph.input == theirs.graph.input
    assert [output.name for output in ours.graph.output] == [output.name for output in theirs.graph.output]
    onnx.shape_inference.infer_shapes(ours, strict_mode=True)
    assert_close(runtime(ours).run(None, {"X": X}), reference(theirs).run(None, {"X": X}))


@pytest.mark.parametrize("name", ["GraphBuilder", "OptimizationOptions", "NodePattern"])
def test_each_public_member_is_here_with_the_same_arguments(name):
    theirs, ours = getattr(original, name)(), getattr(gb, name)()
    for member in ["__init__", *(member for member in dir(theirs) if not member.startswith("_"))]:
        ours_member = getattr(ours, member)
        if inspect.ismethod(getattr(theirs, member)):
            wanted, found = (inspect.signature(each).parameters for each in (getattr(theirs, member), ours_member))
            assert list(found)[: len(wanted)] == list(wanted), member
            required = [key for key, parameter in found.items() if parameter.default is parameter.empty]
            assert all(wanted[key].default is inspect.Parameter.empty for key in required), member


@pytest.mark.parametrize("api", [original, gb])
@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda api, g: api.GraphBuilder([]), NotImplementedError),
        (lambda api, g: api.GraphBuilder(onnx.GraphProto()), NotImplementedError),
        (lambda api, g: g.make_tensor_input("X", F, None), ValueError),
        (lambda api, g: g.make_initializer(W, "X"), ValueError),
        (lambda api, g: g.make_initializer(W, g.make_initializer(W, "w")), ValueError),
        (lambda api, g: g.op.Nonsense, AttributeError),
        (lambda api, g: g.make_node("Elu", ["X"], alpha=object()), TypeError),
        (lambda api, g: g._get_type("nonsense"), ValueError),
    ],
)
def test_a_mistake_raises_the_same_built_in(api, mistake, error):
    with pytest.raises(error):
        mistake(api, start(api))


def test_a_custom_ops_attributes_may_be_named_like_a_calls_options():
    attributes = [helper.make_attribute(name, 1) for name in ("axis", "domain", "name", "outputs")]
    theirs, ours = start(original), start(gb)
    for g in (theirs, ours):
        g.make_node("Custom", ["X"], ["Y"], "my", attributes)
    assert ours.nodes == theirs.nodes


def test_the_code_that_its_translator_writes_builds_the_model_again():
    model = parse("(float[N, 4] X) => (float[4, N] Y) <float[1] w = {2}> { t = Mul(X, w)  Y = Transpose(t) }")
    model.graph.name = "body"
    exec(translate(model, api="builder"), scope := {"np": np, "onnx": onnx, "GraphBuilder": gb.GraphBuilder})
    assert op_types(scope["model"]) == op_types(model)
    assert_equivalent(model, scope["model"])


def test_patterns_and_options_look_the_same():
    assert repr(gb.NodePattern(1, name="n")) == repr(original.NodePattern(1, name="n"))
    assert vars(original.OptimizationOptions()).items() <= vars(gb.OptimizationOptions()).items()


def test_the_originals_builder_can_be_appended_to_ours():
    g = start(gb)
    g.make_nodes(arrays_become_initializers(original), ["X"], ["Y"])
    assert_close(finish(g).run({"X": X})["Y"], np.maximum(X @ W + W[0], 0))
