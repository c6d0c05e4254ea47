"""Running a model in onnxruntime-web, through node."""

import shutil

import numpy as np
import onnx
import pytest
from installed_runtimes import environment
from oracle import parse

from graph_builder.errors import ModelFileError, RunError
from graph_builder.targets import find_target, web_session

DOUBLED = parse("(float[N] x) => (float[N] y) { y = Add(x, x) }").SerializeToString()
X = np.arange(3, dtype=np.float32)


@pytest.fixture
def load(monkeypatch):
    if not shutil.which("npm"):
        pytest.skip("it needs Node.js")
    monkeypatch.setenv("NODE_PATH", environment("onnxruntime-web")["NODE_PATH"])
    return find_target("onnxruntime-web").open


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3), (300, 200)])
@pytest.mark.parametrize("dtype", "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 O".split())
def test_a_tensor_goes_there_and_back(load, dtype, shape):
    x = np.random.default_rng(0).integers(0, 100, shape[::-1]).T
    x = np.vectorize("Zoë\n{}".format, "O")(x) if dtype == "O" else x.astype(dtype)
    name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    model = parse(f"({name}[] x) => ({name}[] y) {{ y = Identity(x) }}")
    (y,) = load(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_array_equal(y, x, strict=True)


def with_external_weights(folder):
    model = parse("(float[N] x) => (float[N] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(1000, dtype=np.float32), "w"))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    return str(folder / "model.onnx")


def test_external_data(load, tmp_path):
    (y,) = load(with_external_weights(tmp_path)).run(None, {"x": np.ones(1000, np.float32)})
    np.testing.assert_array_equal(y, np.arange(1, 1001))


def test_external_data_stays_inside_the_models_folder(load, tmp_path):
    model = onnx.load(with_external_weights(tmp_path), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelFileError, match="inside the model's folder"):
        load(str(tmp_path / "inner" / "model.onnx"))


def test_errors_leave_the_session_usable(load):
    session = load(DOUBLED)
    with pytest.raises(RuntimeError, match="protobuf parsing failed"):
        load(b"no model")
    with pytest.raises(RuntimeError, match="Unexpected input data type"):
        session.run(None, {"x": np.arange(3)})
    with pytest.raises(RuntimeError, match="'z' is no input"):
        session.run(None, {"x": X, "z": X})
    with pytest.raises(RunError, match="takes tensors alone"):
        session.run(None, {"x": [X]})
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], 2 * X)


def test_a_crash_is_an_error_that_other_sessions_survive(load):
    session = load(DOUBLED)
    overflow = load(parse("(int32[1] a, int32[1] b) => (int32[1] y) { y = Div(a, b) }").SerializeToString())
    with pytest.raises(RuntimeError, match="it crashed"):
        overflow.run(None, {"a": np.int32([-(2**31)]), "b": np.int32([-1])})
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], 2 * X)


@pytest.mark.parametrize("variable", ["NODE_PATH", "PATH"])
def test_it_says_what_to_install(load, monkeypatch, tmp_path, variable):
    web_session._stop()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(RunError, match="npm install onnxruntime-web"):
        load(DOUBLED)
