import numpy as np
import pytest
from like_numpy import assert_sizes_hold, sample
from onnx import TensorProto, helper
from oracle import run

import graph_builder as gb

SVM = {"kernel_type": "LINEAR", "kernel_params": [0.0, 0.0, 0.0], "rho": [0.0]}


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Scaler", {"scale": [2.0], "offset": [1.0]}),
        ("Normalizer", {"norm": "L2"}),
        ("Imputer", {"imputed_value_floats": [0.0], "replaced_value_float": 1.0}),
        ("LinearRegressor", {"coefficients": [1.0] * 6, "intercepts": [0.0] * 2, "targets": 2}),
        ("LinearClassifier", {"coefficients": [1.0] * 6, "intercepts": [0.0] * 2, "classlabels_ints": [0, 1]}),
        ("SVMRegressor", {"coefficients": [1.0] * 3, **SVM}),
        ("SVMClassifier", {"coefficients": [1.0] * 6, "classlabels_ints": [0, 1], **SVM}),
        ("FeatureVectorizer", {"inputdimensions": [5]}),
    ],
)
def test_the_result_has_a_shape_and_the_model_is_valid(op_type, attributes):
    g = gb.GraphBuilder()
    results = getattr(g.ml, op_type)(g.input("x", np.float32, ("n", 3)), **attributes)
    outputs = [g.output(var) for var in (results if isinstance(results, tuple) else [results])]
    for var, array in zip(outputs, run(g, x=sample((4, 3))), strict=True):
        assert (var.dtype, var.shape[0]) == (array.dtype, "n")
        assert_sizes_hold(var.shape, array.shape, {"n": 4})


def test_a_dict_becomes_one_row():
    g = gb.GraphBuilder()
    entries = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    y = g.output(g.ml.DictVectorizer(g.input("x", entries), string_vocabulary=["a", "b"]))
    (array,) = run(g, x={"b": 2.0})
    assert (y.dtype, y.shape) == (array.dtype, array.shape)
