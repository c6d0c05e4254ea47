"""The reader and the writer together: a model comes back whole, as it was loaded and after an edit."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from oracle import EXPORT_NAMES, VALID, assert_close, parse, read_case, read_export, run

import graph_builder as gb

F = TensorProto.FLOAT


def described(proto, what):
    proto.doc_string = f"about {what}"
    if hasattr(proto, "metadata_props"):
        proto.metadata_props.add(key="what", value=what)
    return proto


def tensor(name, *values, dtype=np.float32):
    return described(numpy_helper.from_array(np.array(values, dtype), name), name)


def sparse(name):
    return helper.make_sparse_tensor(tensor(name, 1, 2), tensor("at", 0, 3, dtype=np.int64), [2, 2])


def info(name, type_=None):
    type_ = type_ or helper.make_tensor_type_proto(F, ["batch size", None, 0], ["DATA_BATCH", "", "DATA_FEATURE"])
    type_.denotation = "TENSOR"
    return described(helper.make_value_info(name, type_), name)


def types():
    plain = helper.make_tensor_type_proto(F, None)
    opaque = onnx.TypeProto(opaque_type={"domain": "my", "name": "Handle"})
    nested = helper.make_optional_type_proto(helper.make_sequence_type_proto(plain))
    return [
        nested,
        helper.make_map_type_proto(TensorProto.STRING, plain),
        helper.make_sparse_tensor_type_proto(F, [3]),
        opaque,
    ]


def tensors():
    """Each element type in its typed field and as raw bytes, and a reference to a file that is not there."""
    for code in sorted(helper.get_all_tensor_dtypes()):
        array = np.array(["a", "é", ""] if code == TensorProto.STRING else [1, 1, 1]).astype(
            helper.tensor_dtype_to_np_dtype(code)
        )
        yield helper.make_tensor(f"typed_{code}", code, [3], array)
        yield numpy_helper.from_array(array, f"raw_{code}")
    entries = [
        {"key": "location", "value": "absent.bin"},
        {"key": "offset", "value": "64"},
        {"key": "checksum", "value": "0"},
    ]
    yield TensorProto(name="far", data_type=F, dims=[9], data_location=TensorProto.EXTERNAL, external_data=entries)


def subgraph(name):
    node = described(helper.make_node("Add", ["x", "own"], ["mid"], "add"), "an inner node")
    nodes = [node, helper.make_node("Clip", ["mid", "", "arg"], ["out"])]
    graph = helper.make_graph(nodes, name, [info("arg")], [info("out")], [tensor("own", 1)], value_info=[info("mid")])
    graph.sparse_initializer.append(sparse("thin"))
    return described(graph, name)


def attributes():
    single = {"i": -(2**63), "f": 0.1, "s": b"\xff\x00", "t": tensor("t", 1), "sp": sparse("sp"), "tp": types()[0]}
    values = single | {f"{name}s": [value] * 2 for name, value in single.items()}
    values |= {"g": subgraph("one"), "gs": [subgraph("first"), subgraph("second")]}
    empty = [AttributeProto(name=f"empty_{kind}", type=kind) for kind in (6, 7, 8, 9, 10, 12, 14)]
    return [described(helper.make_attribute(*item), item[0]) for item in values.items()] + empty


def function(overload):
    node = helper.make_node("LeakyRelu", ["a"], ["t"])
    node.attribute.append(described(AttributeProto(name="alpha", ref_attr_name="slope", type=1), "a reference"))
    defaults = [described(helper.make_attribute("slope", 0.5), "slope"), helper.make_attribute("table", tensor("t", 1))]
    nodes, opsets = [node, helper.make_node("Neg", ["t"], ["b"])], [helper.make_opsetid("", 25)]
    proto = helper.make_function("local", "F", ["a"], ["b"], nodes, opsets, ["bare"], defaults, overload=overload)
    proto.value_info.extend([info("a"), info("t"), info("b")])
    return described(proto, "a function")


def everything():
    weights = list(tensors())
    inputs = [info("x"), *(info(f"other_{i}", type_) for i, type_ in enumerate(types()))]
    read = [each.name for each in (*inputs, *weights)]
    custom = helper.make_node("Custom", [*read, "", "thin_w"], ["c", "", "d"], "custom", domain="my")
    custom.attribute.extend(attributes())
    custom.device_configurations.add(configuration_id="two", pipeline_stage=1).sharding_spec.add(
        tensor_name="x", device=[0, 1]
    )
    call = helper.make_node("F", ["c"], ["y"], domain="local", overload="second")
    graph = helper.make_graph([described(custom, "a node"), call], "main", inputs, [info("y"), info("d", types()[0])])
    graph.initializer.extend([*weights, tensor("scale", 2), tensor("trained", 3)])
    graph.sparse_initializer.append(sparse("thin_w"))
    graph.value_info.append(info("c"))
    graph.quantization_annotation.add(tensor_name="c").quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value="scale"
    )
    opsets = [onnx.OperatorSetIdProto(version=25), helper.make_opsetid("my", 3), helper.make_opsetid("local", 1)]
    model = helper.make_model(
        described(graph, "the graph"), opset_imports=opsets, functions=map(function, ["", "second"])
    )
    model.producer_name, model.producer_version, model.domain, model.model_version = "p", "", "org.example", 7
    model.configuration.add(name="two", num_devices=2, device=["a", "b"])
    step = onnx.parser.parse_graph("step () => (float[1] new) { new = Neg(trained) }")
    model.training_info.add(algorithm=step).update_binding.add(key="trained", value="new")
    return described(model, "the model")


def unchanged(g):
    pass


def touched(g):
    g.graph.append(node := gb.ir.Node("Constant", [], {"value_int": 1}))
    node.destroy()


def through_the_views(g):
    for view in (g.nodes, g.inputs, g.outputs):
        view[:] = [type(proto).FromString(proto.SerializeToString()) for proto in view]
    dict(g.initializers_dict)


@pytest.mark.parametrize("handle", [unchanged, touched, through_the_views])
@pytest.mark.parametrize("copied", [False, True])
def test_every_field_comes_back(handle, copied):
    model = everything()
    g = gb.GraphBuilder(model)
    handle(g)
    exported = (gb.load(g) if copied else g).to_onnx(optimize=False)
    assert str(exported) == str(model)
    assert model == everything()


def test_cleaning_keeps_what_annotations_and_training_refer_to():
    graph = gb.GraphBuilder(everything()).to_onnx().graph
    assert graph.initializer == everything().graph.initializer
    assert graph.quantization_annotation == everything().graph.quantization_annotation


def test_renaming_reaches_annotations_and_spares_the_loaded_model():
    g = gb.GraphBuilder(model := everything())
    for name in ("x", "c", "scale"):
        g.rename(name, name.upper())
    graph = g.to_onnx().graph
    (annotation,) = graph.quantization_annotation
    assert (annotation.tensor_name, annotation.quant_parameter_tensor_names[0].value) == ("C", "SCALE")
    assert graph.node[0].device_configurations[0].sharding_spec[0].tensor_name == "X"
    assert model == everything()


def test_later_changes_to_the_loaded_models_structure_do_not_reach_the_builder():
    g = gb.GraphBuilder(model := everything())
    model.graph.input[0].doc_string = model.graph.output[0].name = "other"
    for entries in (model.graph.node, model.graph.output, model.graph.value_info, model.opset_import):
        del entries[:]
    assert g.to_onnx(optimize=False) == everything()


@pytest.mark.parametrize("path", VALID, ids=lambda path: path.stem)
def test_a_case_comes_back(path):
    assert gb.GraphBuilder(read_case(path)).to_onnx(optimize=False) == read_case(path)


@pytest.mark.parametrize("name", EXPORT_NAMES)
def test_an_export_comes_back(name):
    model, _ = read_export(name)
    before = model.SerializeToString()
    assert gb.GraphBuilder(model).to_onnx(optimize=False).SerializeToString() == before == model.SerializeToString()


SHADOWING = """(float[2] x, bool c) => (float[2] y) {
    p = If(c) <then_branch = t () => (float[2] u) { u = Neg(x) }, else_branch = e () => (float[2] u) { u = Exp(x) }>
    u = Abs(p)
    y = Identity(u)
}"""


def test_a_name_that_a_branch_had_first_is_kept_until_the_model_is_edited():
    model, feeds = parse(SHADOWING), {"x": np.ones(2, np.float32), "c": np.array(True)}
    g = gb.GraphBuilder(model)
    assert g.to_onnx(optimize=False) == model
    g.rename("x", "renamed")
    g.rename("u", "x")
    g.rename("renamed", "u")
    assert_close(run(g, u=feeds["x"], c=feeds["c"]), run(model, **feeds))


def test_nodes_of_one_name_are_told_apart_for_onnxruntime():
    g = gb.GraphBuilder(18)
    name = g.make_tensor_input("x", F, ())
    for node_name in ("n", "n", "n_2", "n"):
        name = g.op.Neg(name, name=node_name)
    g.make_tensor_output(name)
    assert run(g, x=np.array(2, np.float32)) == [2]


def test_subgraphs_past_the_limit_are_refused():
    graph = gb.ir.Graph()
    for _ in range(31):
        graph = gb.ir.Graph(nodes=[gb.ir.Node("Custom", [], {"body": graph}, domain="my")])
    g = gb.GraphBuilder()
    g.graph.append(gb.ir.Node("Custom", [], {"body": graph}, domain="my"))
    with pytest.raises(gb.LimitError, match="30"):
        g.to_onnx(optimize=False)
