"""Converts an estimator on a few rows, and compares the model with it on all of them."""

import warnings

import numpy as np
import onnx
from oracle import runtime

import graph_builder as gb


def feeds_for(model, rows):
    """The rows, as a user would feed them."""
    feeds = {}
    by_name = {str(name): column for name, column in rows.items()} if hasattr(rows, "columns") else {"X": rows}
    for value in model.graph.input:
        data, elem_type = by_name[value.name], value.type.tensor_type.elem_type
        data = data.toarray() if hasattr(data, "toarray") else data
        if elem_type == onnx.TensorProto.STRING:
            items = np.asarray(data.astype(object) if hasattr(data, "isna") else data, object)
            feeds[value.name] = np.vectorize(lambda item: "" if _is_gap(item) else str(item), otypes=[object])(items)
        else:
            data = data.astype(object).where(data.notna(), np.nan) if hasattr(data, "isna") else data
            feeds[value.name] = np.asarray(data, onnx.helper.tensor_dtype_to_np_dtype(elem_type))
    return feeds


def _is_gap(item):
    return item is None or type(item).__name__ == "NAType" or item != item


def assert_like_sklearn(estimator, rows, methods=None, tolerance=1e-5, **options):
    """Labels must be equal, and other numbers within `tolerance` of the largest, or of 1. Returns the model."""
    model = gb.from_sklearn(estimator, rows[:3], methods=methods, **options).to_onnx()
    onnx.checker.check_model(model, full_check=True)
    session = runtime(model)
    for part in (rows, rows[-1:]):
        for output, found in zip(model.graph.output, session.run(None, feeds_for(model, part)), strict=True):
            method, _, index = output.name.rpartition("_")
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                expected = getattr(estimator, method if index.isdigit() else output.name)(part.copy())
            assert_same(found, expected[int(index)] if index.isdigit() else expected, tolerance, output.name)
    return model


def assert_same(found, expected, tolerance=1e-5, name=""):
    expected = np.asarray(expected.toarray() if hasattr(expected, "toarray") else expected)
    assert found.shape == expected.shape, name
    if found.dtype.kind == "f":
        expected = expected.astype(np.float64)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(found, expected, 0, tolerance * largest, err_msg=name)
    else:
        assert found.ravel().tolist() == ["" if _is_gap(item) else item for item in expected.ravel().tolist()], name
