import numpy as np
import onnx
import pytest
from model_fuzzer import raw_errors
from onnx import TensorProto, helper, numpy_helper
from oracle import INVALID, VALID, assert_close, op_types, parse, read_case, run

import graph_builder as gb
from graph_builder.cli.main import main
from graph_builder.tensors import Tensor
from graph_builder.types import DTYPES


def with_node(text, weight=None):
    model = parse(f"(float[2] x) => (float[2] y) {{ t = {text}  y = Neg(t) }}")
    model.graph.node[0].name = "culprit"
    model.graph.initializer.extend([weight] if weight else [])
    return model


def with_short_attribute():
    model = with_node("Constant<value = float[2] {1, 2}>()")
    model.graph.node[0].attribute[0].t.dims[0] = 3
    return model


MALFORMED = [
    *map(
        with_node,
        ["Slice()", "Gather(x)", "Cast(x)", "Relu(x, x)", 'Add(x, "")', "Softmax<axis = 0.5>(x)", "TopK(x, x)"],
    ),
    with_short_attribute(),
    with_node("Add(x, w)", TensorProto(name="w", data_type=1, dims=[2], raw_data=b"1234567")),
    with_node("Add(x, w)", TensorProto(name="w", data_type=1, dims=[-1], float_data=[1, 2])),
    with_node("Add(x, w)", TensorProto(name="w", data_type=99, dims=[2], float_data=[1, 2])),
]


@pytest.mark.parametrize("model", MALFORMED)
def test_a_malformed_node_is_named_in_one_line(model, tmp_path, capsys):
    host = gb.GraphBuilder()
    for use in (gb.optimize, lambda model: host.embed(model, np.ones(2, np.float32))):
        with pytest.raises(gb.GraphBuilderError, match="culprit"):
            use(model)
    onnx.save(model, source := tmp_path / "m.onnx")
    assert main(["optimize", str(source), "-o", str(tmp_path / "o.onnx")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "culprit" in line and not (tmp_path / "o.onnx").exists()
    assert main(["check", str(source)]) == 1


def test_a_malformed_node_that_nothing_needs_is_removed():
    assert op_types(gb.optimize(parse("(float[2] x) => (float[2] y) { t = Slice()  y = Neg(x) }"))) == ["Neg"]


@pytest.mark.parametrize("elem_type", DTYPES)
def test_data_fits_in_each_way_that_onnx_writes_it(elem_type):
    array = np.array(["a"] * 5 if elem_type == TensorProto.STRING else [1] * 5).astype(DTYPES[elem_type])
    for proto in (numpy_helper.from_array(array), helper.make_tensor("w", elem_type, [5], array)):
        assert not Tensor(proto).is_malformed
        proto.dims[0] = 40
        assert Tensor(proto).is_malformed


def test_damaged_models_give_only_our_errors(tmp_path):
    assert raw_errors(list(map(read_case, VALID)), range(300), tmp_path) == {}


def test_the_command_line_sorts_a_model_that_is_only_out_of_order(tmp_path, capsys):
    source, target = str(tmp_path / "m.onnx"), str(tmp_path / "o.onnx")
    onnx.save(parse("(float[2] x) => (float[2] y) { y = Neg(t)  t = Abs(x) }"), source)
    assert main(["check", source]) == 1
    assert main(["optimize", source, "-o", target, "--verify"]) == 0
    assert "sorted" in capsys.readouterr().out
    assert_close(run(onnx.load(target), x=np.float32([1, -2])), [np.float32([-1, -2])])


@pytest.mark.parametrize("path", INVALID, ids=lambda path: path.stem)
def test_the_command_line_refuses_what_sorting_does_not_mend(path, tmp_path):
    g = gb.load(path)
    try:
        g.sort()
        g.check_order()
        status = 0
    except gb.OrderError:
        status = 1
    assert main(["optimize", str(path), "-o", str(tmp_path / "o.onnx")]) == status
