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


TREE = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [1, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
    "n_targets": 1,
}


@pytest.mark.parametrize(
    ("op_type", "attributes", "words"),
    [
        ("Scaler", {"scale": [1.0] * 3, "offset": [0.0] * 3}, "has 3 entries, and needs 2"),
        ("LinearRegressor", {"coefficients": [1.0] * 3, "targets": 2}, "coefficients has 3 entries, and needs 4"),
        (
            "LinearClassifier",
            {"coefficients": [1.0] * 6, "intercepts": [0.0] * 3, "classlabels_ints": [0, 1]},
            "classlabels_ints",
        ),
        (
            "SVMRegressor",
            {"coefficients": [1.0] * 2, "n_supports": 2, "support_vectors": [1.0] * 3, **SVM},
            "support_vectors",
        ),
        ("ZipMap", {"classlabels_int64s": [0, 1, 2]}, "column"),
        ("FeatureVectorizer", {"inputdimensions": [1, 1]}, "each input"),
        ("TreeEnsembleRegressor", TREE | {"nodes_values": [0.5]}, "nodes_values"),
        ("TreeEnsembleRegressor", TREE | {"target_weights": [0.5]}, "target_weights"),
        ("TreeEnsembleRegressor", TREE | {"nodes_featureids": [2, 0, 0]}, "feature 2"),
    ],
)
def test_attributes_of_the_wrong_length_are_refused(op_type, attributes, words):
    g = gb.GraphBuilder()
    with pytest.raises(gb.GraphBuilderError, match=words):
        getattr(g.ml, op_type)(g.input("x", np.float32, ("n", 2)), **attributes)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [("Imputer", {"imputed_value_floats": [0.0] * 3}), ("LinearRegressor", {"coefficients": [1.0] * 3})],
)
def test_a_wrong_length_that_onnxruntime_takes_gets_a_warning(op_type, attributes):
    g = gb.GraphBuilder()
    with pytest.warns(UserWarning, match="has 3 entries, and needs 2"):
        g.output(getattr(g.ml, op_type)(g.input("x", np.float32, ("n", 2)), **attributes))
    assert len(run(g, x=sample((4, 2)))[0]) == 4
