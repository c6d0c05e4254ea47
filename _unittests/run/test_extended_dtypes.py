import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from oracle import op_types, sessions

import graph_builder as gb


def scaled(elem_type, factor):
    g = gb.GraphBuilder(21)
    x = g.input("x", elem_type, ("n", 4))
    wide = gb.op.Cast(x, to=TensorProto.FLOAT) * factor
    g.output(gb.op.Cast(wide, to=TensorProto.BFLOAT16), "y")
    g.output(x)
    return g.to_onnx()


@pytest.mark.parametrize("name", ["BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "INT4", "UINT4"])
def test_verify_takes_the_types_that_numpy_lacks(name):
    elem_type = getattr(TensorProto, name)
    model = scaled(elem_type, 2)
    feeds = {"x": np.arange(8).reshape(2, 4).astype(helper.tensor_dtype_to_np_dtype(elem_type))}
    for given in (None, feeds):
        assert gb.verify(model, gb.optimize(model), given) == {"y": 0, "x": 0}
        with pytest.raises(gb.VerificationError, match="'y'"):
            gb.verify(model, scaled(elem_type, 3), given)


@pytest.mark.parametrize("function", [np.sin, np.sort, lambda x: gb.op.Conv(x[None, None], x[None, None, :2])[0, 0]])
def test_bfloat16_is_computed_in_float32_where_the_opset_lacks_it(function):
    x, results = np.array([3, -1, 0.5], np.float32), []
    for dtype in np.float32, ml_dtypes.bfloat16:
        g = gb.GraphBuilder(18)
        g.output(function(g.input("x", dtype, (3,))), "y")
        results.append(g.run({"x": x.astype(dtype)})["y"])
    np.testing.assert_array_equal(results[1], results[0].astype(ml_dtypes.bfloat16), strict=True)


def bfloat16_block(op, x, w):
    hidden = op.Gelu(op.LayerNormalization(op.MatMul(x, op.Transpose(w)), op.ReduceMax(w, axes=[1], keepdims=0)))
    return op.Softmax(op.Add(op.Mul(hidden, hidden), op.Sqrt(op.Abs(hidden))))


@pytest.mark.parametrize("style", ["vars", "names", "loaded", "optimized"])
def test_a_bfloat16_model_runs_and_keeps_its_weights(style):
    rng, results = np.random.default_rng(0), []
    x, w = (rng.normal(size=shape).astype(ml_dtypes.bfloat16) for shape in ((3, 16), (8, 16)))
    for dtype in np.float32, ml_dtypes.bfloat16:
        g = gb.GraphBuilder()
        operands = g.input("x", dtype, ("n", 16)), g.constant(w.astype(dtype), "w")
        by_name = style in ("names", "loaded")
        g.output(bfloat16_block(g.op, *(each.name if by_name else each for each in operands)), "y")
        model = gb.optimize(g) if style == "optimized" else g.to_onnx()
        results.append((g if style in ("vars", "names") else gb.load(model)).run({"x": x.astype(dtype)})["y"])
    assert results[1].dtype == ml_dtypes.bfloat16
    np.testing.assert_allclose(results[1].astype(np.float32), results[0], atol=0.03)
    assert [each.data_type for each in model.graph.initializer if each.name == "w"] == [TensorProto.BFLOAT16]
    if by_name:  # it may be meant for an accelerator
        assert "Cast" not in op_types(model)
    else:
        sessions(model)
