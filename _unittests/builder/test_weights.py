import copy

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from oracle import assert_close, op_types, parse, run

import graph_builder as gb

X = np.array([1, 2], np.float32)
SCALED = "(float[2] x) => (float[2] y) <float[2] w = {3, 4}> { t = Neg(w)  y = Mul(x, t) }"


def test_a_loaded_weight_is_a_proto_that_can_be_changed_without_changing_the_model():
    model = parse(SCALED)
    g = gb.GraphBuilder(model)
    assert dict(g.initializers_dict) == {"w": model.graph.initializer[0]}
    g.initializers_dict["w"].CopyFrom(numpy_helper.from_array(X, "w"))
    assert_close(run(g, x=X), [-X * X])
    assert model == parse(SCALED)


def test_an_array_changed_in_place_counts_also_for_shapes():
    g = gb.GraphBuilder(18)
    target = g.make_initializer(np.array([1, 2]), "target")
    g.make_tensor_output(g.op.Reshape(g.make_tensor_input("x", np.float32, (2,)), target))
    held = g.initializers_dict[target]
    g.initializers_dict = {name: array for name, array in g.initializers_dict.items() if array.size}
    held[:] = 2, 1
    assert_close(run(g, x=X), [X.reshape(2, 1)])


@pytest.mark.parametrize("count", [4, 10**6])
@pytest.mark.parametrize("copied", [copy.deepcopy, gb.load, lambda g: g.extract([], "w")])
def test_a_lent_array_changes_its_own_model_alone(count, copied):
    g, given = gb.GraphBuilder(18), np.zeros(count, np.uint8)
    g.make_tensor_output(g.make_initializer(given, "w"))
    lent = g.initializers_dict["w"]
    other = copied(g)
    lent[0], given[1] = 1, 1
    assert [run(each)[0][:2].tolist() for each in (g, other)] == [[1, 0], [0, 0]]


def test_a_new_shape_reaches_the_readers():
    g = gb.GraphBuilder(parse(SCALED))
    g.initializers_dict["w"] = np.ones((3, 1), np.float32)
    assert g.get_shape("y") == (3, 2)


def test_a_converter_may_fold_a_node_by_hand():
    g = gb.GraphBuilder(parse(SCALED))
    g.initializers_dict["t"] = X
    g.constants_["t"] = None
    del g.nodes[0]
    assert op_types(g) == ["Mul"] and "t" in g.constants_
    assert_close(run(g, x=X), [X * X])


def test_a_deleted_weight_is_awaited():
    g = gb.GraphBuilder(parse(SCALED))
    weight = g.initializers_dict.pop("w")
    with pytest.raises(gb.OrderError, match="'w'"):
        g.check_order()
    with pytest.raises(KeyError):
        del g.initializers_dict["w"]
    g.inputs.append(onnx.helper.make_tensor_value_info("w", weight.data_type, weight.dims))
    assert_close(run(g, x=X, w=X), [-X * X])


@pytest.mark.parametrize("elem_type", sorted(onnx.helper.get_all_tensor_dtypes()))
@pytest.mark.parametrize("shape", [(), (0,), (3, 5)])
def test_an_initializer_has_any_dtype(elem_type, shape):
    dtype, g = onnx.helper.tensor_dtype_to_np_dtype(elem_type), gb.GraphBuilder(25)
    array = np.resize(["é", ""] if dtype.kind == "O" else [1, 1, 0], shape[::-1]).astype(dtype).T
    g.make_tensor_output(g.make_initializer(array, "w"))
    model = g.to_onnx()
    assert model.graph.initializer[0] == numpy_helper.from_array(array, "w")
    assert model.graph.output[0] == onnx.helper.make_tensor_value_info("w", elem_type, shape)


@pytest.mark.parametrize(
    ("given", "expected"),
    [(np.array(["ab"]), ["ab"]), (np.array([b"ab"]), ["ab"]), (np.array([258], ">i4"), [258]), (np.float16(2), 2)],
)
def test_text_and_foreign_byte_orders_are_converted(given, expected):
    g = gb.GraphBuilder(18)
    g.make_tensor_output(g.op.Identity(g.make_initializer(given)))
    assert run(g)[0].tolist() == expected


@pytest.mark.parametrize("count", [2, 300_000])
def test_a_proto_keeps_its_name_and_may_be_reused(count):
    ones = np.ones(count, np.float32)
    g, proto = gb.GraphBuilder(18), numpy_helper.from_array(ones, "w")
    assert g.make_tensor_output(g.make_initializer(proto)) == "w"
    for var in (g.constant(proto), gb.op(g).Identity(proto), gb.op(g).Constant(value=proto)):
        g.output(var)
    proto.raw_data = (-ones).tobytes()
    assert_close(run(g), [ones] * 4)


MISFITS = [np.ones(2, np.float64), np.ones(3, np.float32)]


@pytest.mark.parametrize("data", MISFITS)
def test_a_loaded_weight_refuses_values_that_its_consumers_cannot_take(data):
    g = gb.load(parse(SCALED))
    with pytest.raises(gb.GraphBuilderError, match="as 'w'"):
        g.constant(data, "w", replace=True)
    assert g.to_onnx() == parse(SCALED)


@pytest.mark.parametrize("data", MISFITS)
def test_a_replaced_weight_never_keeps_its_old_values(data, tmp_path):
    g = gb.GraphBuilder()
    x = g.input("x", np.float32, (2,))
    g.output(x * g.constant(X, "w"), "y")
    w = g.constant(data, "w", replace=True)
    for use in (g.to_onnx, lambda: g.run({"x": X}), lambda: g.save(tmp_path / "m.onnx"), lambda: gb.optimize(g)):
        with pytest.raises(gb.GraphError, match="'w' was replaced"):
            use()
    g.output(x.sum() * w, "y", replace=True)
    assert_close(run(g, x=X), [X.sum() * data])
    assert_close(run(gb.optimize(g), x=X), [X.sum() * data])
