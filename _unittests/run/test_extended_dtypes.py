import numpy as np
import pytest
from onnx import TensorProto, helper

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
