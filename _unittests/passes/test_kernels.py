"""The kernels on awkward numbers. onnx's node cases, which have ordinary ones, are run in their own file."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from oracle import SPECIAL, assert_equivalent, op_types, reference
from rewriting import model_of, optimized

import graph_builder as gb
from graph_builder.ops.registry import Trait, all_operators

DTYPES = (np.float16, np.float32, np.float64, np.int8, np.uint8, np.int32, np.int64, np.bool_)
_COMPUTING = {
    name for (domain, name), op in all_operators().items() if not domain and op.kernel and not op.traits & Trait.MOVES
}
_NOT_ELEMENTWISE = ("Range", "Pad", "CumSum", "Cast", "CastLike")


def samples(dtype):
    """Ordinary numbers, and those at the edges of the type."""
    if np.dtype(dtype).kind == "f":
        with np.errstate(over="ignore"):
            return np.array([-2.5, -0.5, 0.5, 1.5, 3, 7, 2, 1], dtype), np.array(SPECIAL, dtype)
    edge = [1, 0] if dtype is np.bool_ else [np.iinfo(dtype).max, np.iinfo(dtype).min + 1]
    return np.array([-7, -3, -1, 1, 2, 3, 5, 7]).astype(dtype), np.array([*edge, 1, 2, 3, 4, 5, 6], dtype)


def check(op_type, arrays, **attributes):
    """Whether the node was folded, which it may be only to what onnxruntime computes."""
    names = [f"k{index}" for index in range(len(arrays))]
    node = helper.make_node(op_type, names, ["y"], **attributes)
    tensors = list(map(numpy_helper.from_array, arrays, names))
    graph = helper.make_graph([node], "g", [], [helper.make_empty_tensor_value_info("y")], tensors)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    try:
        (y,) = reference(model).run(None, {})
    except Exception:
        return False
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info("y", helper.np_dtype_to_tensor_dtype(y.dtype), y.shape)
    )
    result = gb.optimize(model)
    assert_equivalent(model, result, [{}])
    return not result.graph.node


@pytest.mark.parametrize("op_type", sorted(_COMPUTING - {*_NOT_ELEMENTWISE}))
def test_a_kernel_agrees_with_onnxruntime_or_declines(op_type):
    schema = onnx.defs.get_schema(op_type, 18)
    count = 2 if schema.max_input > 9 or op_type == "Gemm" else schema.min_input
    folded = []
    for dtype in DTYPES:
        for sample in samples(dtype):
            square = np.tile(sample, (8, 1))
            folded.append(check(op_type, [square, square.T][:count]))
    assert any(folded)


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(DTYPES, 2)))
def test_a_cast_agrees_with_onnxruntime_or_declines(source, target):
    for sample in samples(source):
        check("Cast", [sample], to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))
    assert check("Cast", [np.ones(1, source)], to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))


@pytest.mark.parametrize(
    "body",
    [
        "y = Gemm <alpha = 2.0, beta = 3.0, transA = 1> (w3x2, w3x4, w4)",
        "y = GatherND(w2x3, at_m1)",
        "i = Unsqueeze(at_m1, at_0)  y = ScatterND(w2x3, i, w1x3)",
        "y = Slice(w6, at_m9, at_m9, at_0, at_m1)",
        "y = Range(one, six, two)",
    ],
)
def test_a_node_with_indices_or_coefficients_is_folded(body):
    assert op_types(optimized(model_of("float[N] x", body))[0]) == []
