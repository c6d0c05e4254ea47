import json
import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from oracle import assert_close, assert_equivalent, op_types, parse, run

import graph_builder as gb
from graph_builder.cli.feed_files import read_feeds
from graph_builder.cli.main import main

X = np.ones((1, 400), np.float32)
MODEL = f"""(float[batch, 400] x) => (float[batch, 400] y) <float[400] w = {{{", ".join(["2"] * 400)}}}> {{
    same = Identity(x)  h = Mul(same, w)  y = Relu(h) }}"""
COMMANDS = [
    "info {}",
    "check {}",
    "show {}",
    "code {}",
    "optimize {} -o o.onnx",
    "extract {} -o o.onnx",
    "verify m.onnx {}",
]


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with `m.onnx`, and returns its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(MODEL), "m.onnx")

    def shell(line):
        try:
            status = main(line.split())
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return shell


def test_info_describes_the_model_to_people_and_to_programs(shell):
    assert all(words in shell("info m.onnx")[1] for words in ("x: float32[batch, 400]", "opset 18", "Relu", "1.6 kB"))
    facts = json.loads(shell("info m.onnx --json")[1])
    assert (facts["inputs"][0]["shape"], facts["opsets"], facts["weight_bytes"]) == (["batch", 400], {"": 18}, 1600)
    assert facts["ops"] == {"Identity": 1, "Mul": 1, "Relu": 1}


def test_check_lists_every_problem(shell):
    assert shell("check m.onnx") == (0, "m.onnx: ok\n", "")
    onnx.save(parse("(float[2, 3] x) => (float[2, 3] y) { a = MatMul(x, x)  y = Neg(ghost) }"), "bad.onnx")
    status, out, _ = shell("check bad.onnx")
    assert status == 1
    assert all(words in out for words in ("MatMul", "'ghost'", "2 problems"))


def test_optimize_prints_ops_and_bytes_before_and_after(shell):
    status, out, err = shell("optimize m.onnx -o o.onnx --verify")
    rows = [line.split() for line in out.splitlines()]
    assert (status, err) == (0, "")
    assert ["Identity", "1", "0"] in rows
    assert ["model", "file", "bytes", *(f"{os.path.getsize(name):,}" for name in ("m.onnx", "o.onnx"))] in rows
    assert_equivalent(parse(MODEL), onnx.load("o.onnx"))


def test_optimize_converts_and_fixes_sizes(shell):
    assert shell("optimize m.onnx -o o.json --opset 21 --dim batch=1")[0] == 0
    g = gb.load("o.json")
    assert (g.opsets[""], g.var("y").shape) == (21, (1, 400))


def test_a_model_is_optimized_in_place_with_its_data_file(shell):
    gb.load("m.onnx").save("m.onnx", external_data=True, optimize=False)
    assert shell("optimize m.onnx -o m.onnx")[0] == 0
    assert len(os.listdir()) == 2
    assert_close(run(Path("m.onnx"), x=X), [2 * X])


@pytest.mark.parametrize(
    ("ends", "ops"),
    [
        ("--inputs same --outputs h", ["Mul"]),
        ("--inputs h", ["Relu"]),
        ("--outputs same --outputs h", ["Identity", "Mul"]),
    ],
)
def test_extract_cuts_between_the_given_values_or_the_models_own(shell, ends, ops):
    assert shell(f"extract m.onnx -o o.onnx {ends}")[0] == 0
    onnx.checker.check_model("o.onnx", full_check=True)
    assert op_types(onnx.load("o.onnx")) == ops


def test_verify_prints_the_largest_difference(shell):
    onnx.save(parse(MODEL.replace("2, 2", "2, 2.5", 1)), "other.onnx")
    np.savez("feeds.npz", x=X)
    for line, status, gap in (
        ("verify m.onnx m.onnx", 0, "0"),
        ("verify m.onnx other.onnx --feeds feeds.npz", 1, "0.5"),
    ):
        result = shell(line)
        assert (result[0], result[1].split()[-2:]) == (status, ["y", gap])


def test_show_prints_text_or_writes_a_picture(shell):
    assert "Relu(h)" in shell("show m.onnx")[1]
    pytest.importorskip("pygraphviz")
    assert shell("show m.onnx -o m.SVG")[0] == 0
    assert "<svg" in Path("m.SVG").read_text()


def test_code_finds_its_weights_from_any_folder(shell, tmp_path, monkeypatch):
    g = gb.GraphBuilder(18)
    g.output(g.input("x", np.float32, X.shape) @ np.random.default_rng(0).random((400, 400), np.float32), "y")
    g.save("large.onnx")
    assert shell("code large.onnx -o build.py") == (0, "", "")
    assert os.path.getsize("build.py") < 2000
    monkeypatch.chdir(tmp_path.parent)
    assert_close(run(runpy.run_path(str(tmp_path / "build.py"))["build"](), x=X), run(g, x=X))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", ["missing.onnx", "junk.onnx", "."])
def test_a_bad_file_gives_one_line_and_status_1(shell, command, name):
    Path("junk.onnx").write_text("junk")
    status, out, err = shell(command.format(name))
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert f"'{name}'" in err
    assert sorted(os.listdir()) == ["junk.onnx", "m.onnx"]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("", 2, "COMMAND"),
        ("optimise m.onnx", 2, "invalid choice"),
        ("optimize m.onnx", 2, "-o"),
        ("optimize m.onnx -o o.onnx --opset 999", 2, "the newest"),
        ("optimize m.onnx -o o.onnx --dim batch", 2, "NAME=SIZE"),
        ("show m.onnx -o m.png", 2, ".svg"),
        ("code m.onnx -o m.onnx", 2, ".py"),
        ("optimize m.onnx -o o.onnx --dim bach=1", 1, "Did you mean 'batch'"),
        ("optimize m.onnx -o nowhere/o.onnx", 1, "folder does not exist"),
        ("extract m.onnx -o o.onnx --outputs hh", 1, "'hh'"),
        ("verify m.onnx m.onnx --feeds m.onnx", 1, "not an .npz"),
    ],
)
def test_a_mistake_is_explained(shell, line, status, words):
    result = shell(line)
    assert result[0] == status
    assert words in result[2]


def test_help_and_version(shell):
    assert shell("--version") == (0, f"graph-builder {gb.__version__}\n", "")
    assert all(command.split()[0] in shell("--help")[1] for command in COMMANDS)


def test_a_warning_is_one_line(shell):
    model = parse(MODEL)
    model.graph.node[1].doc_string = "words"
    onnx.save(model, "m.onnx")
    status, _, err = shell("optimize m.onnx -o o.onnxtxt")
    assert (status, err.count("\n")) == (0, 1)
    assert err.startswith("graph-builder: warning:")


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal_and_is_wiped(shell, monkeypatch):
    screen, terminal = os.openpty()
    with open(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        out = shell("extract m.onnx -o o.onnx")[1]
        print("end", file=stream, flush=True)
        shown = b""
        while b"end" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert b"writing o.onnx\r\x1b[Kend" in shown
    assert "\r" not in out


def test_an_ascii_pipe_that_is_closed_early_changes_nothing(shell):
    onnx.save(parse('(float[2] x) => (float[2] y) { y = Neg("fantôme") }'), "bad.onnx")
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [sys.executable, "-m", "graph_builder", "check", "bad.onnx"],
        stdout=writer,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        timeout=120,
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


def test_the_advice_for_a_batch_on_another_axis_can_be_followed(shell):
    onnx.save(parse("(float[2, 1] x) => (float[2, 1] y) { y = Softmax <axis = 0> (x) }"), "t.onnx")
    assert "--batch-axis x=0" in shell("optimize t.onnx -o o.onnx --dynamic-batch")[2]
    assert shell("optimize t.onnx -o o.onnx --batch-axis x=1 --verify")[0] == 0
    assert gb.load("o.onnx").var("y").shape == (2, "batch")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_feeds_that_are_damaged_anywhere_give_a_message_or_their_values(tmp_path, save):
    array = np.arange(6, dtype=np.float32)
    save(path := tmp_path / "f.npz", x=array)
    whole = path.read_bytes()
    places = range(len(whole))
    flipped = [whole[:at] + bytes([whole[at] ^ bits]) + whole[at + 1 :] for at in places for bits in (1, 12, 14, 128)]
    for content in [*flipped, *(whole[:end] for end in places)]:
        path.write_bytes(content)
        try:
            (feed,) = read_feeds([path])
        except gb.ModelFileError as error:
            assert "f.npz" in str(error)
        else:
            assert all(np.array_equal(each, array) for each in feed.values())


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda file: None, "not an .npz"),
        (lambda file: np.save(file, X), "not an .npz"),
        (lambda file: pickle.dump({"x": X}, file), "not an .npz"),
        (lambda file: np.savez(file, x=np.array([{}])), "pickled"),
        (lambda file: np.savez(file), "no feed for the input 'x'"),
        (lambda file: np.savez(file, X), "'arr_0' is not an input"),
        (lambda file: np.savez(file, x=X.astype(str)), "must be float32"),
        (lambda file: np.savez(file, x=X.astype(int).astype("M8[s]")), "the feed for 'x'"),
        (lambda file: np.savez(file, x=np.zeros(2, "f,f")), "the feed for 'x'"),
        (lambda file: np.savez(file, x=X[0]), "must be float32"),
    ],
)
@pytest.mark.parametrize("command", ["compare m.onnx m.onnx", "profile m.onnx", "quantize m.onnx -o o --to float16"])
def test_feeds_of_a_wrong_kind_give_a_message(shell, command, write, words):
    with Path("f.npz").open("wb") as file:
        write(file)
    status, _, message = shell(f"{command} --feeds f.npz")
    assert status == 1 and words in message
