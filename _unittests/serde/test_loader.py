import numpy as np
import onnx
import pytest
from oracle import assert_close, parse, run

import graph_builder as gb
from graph_builder.data_files import DataFile

W = np.arange(2048, dtype=np.float32)


def write_model(path, **fields):
    model = parse("(float[2048] x) => (float[2048] y) { t = Identity(x)  y = Add(t, w) }")
    weight = model.graph.initializer.add(name="w", data_type=1, dims=W.shape, data_location=onnx.TensorProto.EXTERNAL)
    for key, value in ({"location": "w.bin"} | fields).items():
        weight.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def assert_adds_the_weights(path):
    assert_close(run(gb.load(path), x=W), [2 * W])


def test_weights_are_found_at_their_offset_in_a_subfolder(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "w.bin").write_bytes(bytes(8) + W.tobytes() + bytes(8))
    assert_adds_the_weights(write_model(tmp_path / "m.onnx", location="./sub/w.bin", offset=8, length=W.nbytes))


def test_weights_are_found_after_the_working_directory_changed(tmp_path, monkeypatch):
    W.tofile(write_model(tmp_path / "a" / "m.onnx").with_name("w.bin"))
    monkeypatch.chdir(tmp_path / "a")
    g = gb.load("m.onnx")
    monkeypatch.chdir(tmp_path)
    assert_close(run(g, x=W), [2 * W])


def test_loading_editing_and_optimizing_read_no_weights(tmp_path, monkeypatch):
    W.tofile(tmp_path / "w.bin")
    reads = []
    monkeypatch.setattr(DataFile, "read", lambda *place, plain=DataFile.read: reads.append(place) or plain(*place))
    g = gb.load(write_model(tmp_path / "m.onnx"))
    g.replace("y", g.embed(tmp_path / "m.onnx", "y"))
    g.rename("w", "first")
    part = g.extract("x", "y")
    part.optimize()
    assert not reads
    assert_close(run(part, x=W), [3 * W])


@pytest.mark.parametrize(
    ("content", "fields", "words"),
    [
        (None, {}, "'w.bin' is missing"),
        (W.tobytes()[:-1], {}, "'w.bin' is too short"),
        (W.tobytes(), {"offset": 4}, "'w.bin' is too short"),
        (W.tobytes(), {"length": 16}, "takes 8192 bytes"),
        (W.tobytes(), {"offset": -4}, "offset -4"),
        (W.tobytes(), {"offset": "9" * 5000}, "offset 9"),
        (W.tobytes(), {"location": ""}, "no usable location"),
        (W.tobytes(), {"location": "w" * 5000}, "data file"),
        (b"version https://git-lfs.github.com/spec/v1\n", {}, "w.bin' is a Git LFS pointer"),
    ],
    ids=range(9),
)
def test_a_bad_data_file_is_named_on_loading(tmp_path, content, fields, words):
    if content:
        (tmp_path / "w.bin").write_bytes(content)
    with pytest.raises(gb.ModelFileError, match=words):
        gb.load(write_model(tmp_path / "m.onnx", **fields))


@pytest.mark.parametrize("location", ["../w.bin", "sub/../../w.bin", "..\\w.bin", "{folder}/w.bin", "C:\\w.bin"])
def test_a_location_outside_the_folder_is_refused(tmp_path, location):
    W.tofile(tmp_path / "w.bin")
    with pytest.raises(gb.ModelFileError, match="refused"):
        gb.load(write_model(tmp_path / "model" / "m.onnx", location=location.format(folder=tmp_path)))


@pytest.mark.parametrize(
    ("link", "target", "location"), [("w.bin", "../model2/w.bin", "w.bin"), ("sub", "../model2", "sub/w.bin")]
)
def test_a_link_that_leaves_the_folder_is_refused(tmp_path, link, target, location):
    path = write_model(tmp_path / "model" / "m.onnx", location=location)
    (tmp_path / "model2").mkdir()
    W.tofile(tmp_path / "model2" / "w.bin")
    path.with_name(link).symlink_to(target)
    with pytest.raises(gb.ModelFileError, match="links to a place outside"):
        gb.load(path)


def test_a_link_inside_the_folder_is_followed(tmp_path):
    W.tofile(tmp_path / "real.bin")
    (tmp_path / "w.bin").symlink_to("real.bin")
    assert_adds_the_weights(write_model(tmp_path / "m.onnx"))


def test_the_hugging_face_cache_is_read_and_saving_there_leaves_its_blobs_alone(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    W.tofile(write_model(blobs / "1a", location="m.onnx.data").with_name("2b"))
    snapshot.mkdir(parents=True)
    (path := snapshot / "m.onnx").symlink_to("../../blobs/1a")
    (snapshot / "m.onnx.data").symlink_to("../../blobs/2b")
    before = {blob: blob.read_bytes() for blob in blobs.iterdir()}
    g = gb.load(path)
    g.save(path, external_data=True)
    assert {blob: blob.read_bytes() for blob in blobs.iterdir()} == before
    assert_adds_the_weights(path)
    assert_close(run(g, x=W), [2 * W])


@pytest.mark.parametrize(
    ("change", "words"), [(lambda path: path.unlink(), "cannot be read"), (np.tile(W, 2).tofile, "has changed")]
)
def test_a_data_file_that_changes_after_loading_is_not_misread(tmp_path, change, words):
    W.tofile(tmp_path / "w.bin")
    g = gb.load(write_model(tmp_path / "m.onnx"))
    change(tmp_path / "w.bin")
    with pytest.raises(gb.ModelFileError, match=f"w.bin' {words}"):
        g.save(tmp_path / "copy.onnx", external_data=True)
    assert {path.name for path in tmp_path.iterdir()} <= {"m.onnx", "w.bin"}


@pytest.mark.parametrize("text", [b"Identity", b"words", b"batch"])
def test_text_that_is_not_utf8_is_reported_as_damage(tmp_path, text):
    model = parse("(float[batch] x) => (float[batch] y) { y = Identity(x) }")
    model.graph.node[0].doc_string = "words"
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(text, b"\xff" + text[1:]))
    with pytest.raises(gb.ModelFileError, match="damaged"):
        gb.load(tmp_path / "m.onnx")


def test_a_function_that_calls_itself_is_refused(tmp_path):
    function = '<domain: "local", opset_import: ["local": 1]> again (p) => (q) { q = local.again(p) }'
    model = parse("(float[N] x) => (float[N] y) { y = local.again(x) }", functions=function)
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(gb.LimitError, match="calls itself"):
        gb.load(tmp_path / "m.onnx")
