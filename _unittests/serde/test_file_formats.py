import codecs

import numpy as np
import onnx
import pytest
from oracle import VALID, assert_close, parse, read_case, run

import graph_builder as gb
from graph_builder.serde import file_formats

TEXT_FORMATS = ("onnxtxt", "json", "textproto")
X = np.ones(2, np.float32)


def model():
    proto = parse('(float[N] x) => (float[N] "é y") <float[2] depth = {0.123456789, -1e-42}> { "é y" = Mul(x, depth) }')
    proto.doc_string = "two\nlines"
    return proto


def nested(depth):
    opening = "y = If(c) <else_branch = e () => (float y) {y = Neg(x)}, then_branch = t () => (float y) {"
    body = opening * depth + "y = Neg(x)" + "}>" * depth
    return f'<ir_version: 8, opset_import: ["": 18]> g (bool c, float x) => (float y) {{ {body} }}'


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("spell", [str.lower, str.upper])
@pytest.mark.parametrize("suffix", ["onnx", *TEXT_FORMATS])
def test_the_extension_chooses_the_format(tmp_path, suffix, spell):
    path = tmp_path / f"mon modèle 模型.{spell(suffix)}"
    gb.load(model()).save(str(path))
    by_onnx = onnx.load(path, format="protobuf" if suffix == "onnx" else suffix)
    assert gb.load(path).to_onnx() == by_onnx
    assert by_onnx.graph.initializer == model().graph.initializer


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
)
@pytest.mark.parametrize("suffix", TEXT_FORMATS)
def test_text_may_be_saved_as_windows_does(tmp_path, suffix, encode):
    gb.load(model()).save(path := tmp_path / f"model.{suffix}")
    plain = gb.load(path).to_onnx()
    path.write_bytes(encode(path.read_bytes().decode()))
    assert gb.load(path).to_onnx() == plain


def test_each_valid_case_survives_the_text_syntax(tmp_path):
    for case in VALID:
        gb.load(case).save(path := tmp_path / "model.onnxtxt", optimize=False)
        assert gb.load(path).to_onnx(optimize=False) == read_case(case), case.name


def test_the_text_syntax_refuses_what_it_would_change(tmp_path):
    proto = model()
    proto.graph.node[0].attribute.add(name="raw", type=onnx.AttributeProto.STRING, s=b"\xff\r")
    with pytest.raises(gb.ModelFileError, match="cannot hold this model exactly"):
        gb.load(proto).save(tmp_path / "model.onnxtxt")
    assert not list(tmp_path.iterdir())


def test_the_text_syntax_warns_of_words_that_it_drops(tmp_path):
    proto = model()
    proto.graph.node[0].doc_string = "words"
    with pytest.warns(UserWarning, match="doc strings") as caught:
        gb.load(proto).save(tmp_path / "model.onnxtxt")
    assert caught[0].filename == __file__
    assert_close(run(gb.load(tmp_path / "model.onnxtxt"), x=X), run(proto, x=X))


@pytest.mark.parametrize("suffix", ["onnx", *TEXT_FORMATS])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (b"<!DOCTYPE html>\n<html>Not found</html>", "not an ONNX model"),
        (b'{"hidden_size": 384}', "not an ONNX model"),
        (b"PK\x03\x04\xff\xfe\x80", "not an ONNX model|not UTF-8"),
        (onnx.numpy_helper.from_array(X, "w").SerializeToString(), "not an ONNX model|not UTF-8"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(tmp_path, suffix, content, words):
    (path := tmp_path / f"bad.{suffix}").write_bytes(content)
    with pytest.raises(gb.ModelFileError, match=words) as caught:
        gb.load(path)
    assert path.name in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("suffix", ["onnx", *TEXT_FORMATS])
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, suffix):
    gb.load(model()).save(path := tmp_path / f"model.{suffix}")
    whole = path.read_bytes().rstrip() if suffix in TEXT_FORMATS else path.read_bytes()
    for length in range(1, len(whole), 1 + len(whole) // 100):
        path.write_bytes(whole[:length])
        with pytest.raises(gb.ModelFileError, match=r"truncated|UTF-8"):
            gb.load(path)


def test_a_syntax_error_has_its_line_whatever_words_stand_near_it(tmp_path):
    (path := tmp_path / "m.onnxtxt").write_text('<ir_version: 8>\ng () => () {\n y = Neg("recursion depth" }')
    with pytest.raises(gb.ModelFileError, match="line 3"):
        gb.load(path)


def test_a_missing_file_and_a_folder_are_told_apart(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nothing\.onnx"):
        gb.load(tmp_path / "nothing.onnx")
    with pytest.raises(gb.ModelFileError, match="folder"):
        gb.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("m.onnxtxt", nested(depth)) for depth in (31, 40, 5000)),
        ("m.textproto", "graph {" + "node { attribute { g {" * 5000),
        ("m.json", '{"graph": {' + '"node": [{"attribute": [{"g": {' * 50 + "}}]}]" * 50 + "}}"),
    ],
    ids=lambda each: str(len(each)),
)
def test_nesting_past_the_limit_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(gb.LimitError, match="limit of 30"):
        gb.load(tmp_path / name)


@pytest.mark.parametrize("suffix", ["onnx", *TEXT_FORMATS])
def test_nesting_at_the_limit_is_saved_and_loaded(tmp_path, suffix):
    proto = onnx.parser.parse_model(nested(30))
    gb.load(proto).save(tmp_path / f"model.{suffix}")
    assert gb.load(tmp_path / f"model.{suffix}").to_onnx() == gb.load(proto).to_onnx()


def test_no_file_is_written_or_read_past_the_size_of_a_proto(tmp_path, monkeypatch):
    gb.load(model()).save(path := tmp_path / "model.onnx")
    monkeypatch.setattr(file_formats, "PROTO_LIMIT", 50)
    with pytest.raises(gb.LimitError, match="2 GB"):
        gb.load(path)
    with pytest.raises(gb.LimitError, match="external_data=True"):
        gb.load(model()).save(path)
