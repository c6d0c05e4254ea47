import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from oracle import run

import graph_builder as gb
from graph_builder.cli.main import main

X = np.zeros(1000, np.float32)
on_unix = pytest.mark.skipif(os.name != "posix", reason="needs Unix")


def adding(number):
    g = gb.GraphBuilder(18)
    g.output(g.input("x", np.float32, X.shape) + (X + number), "y")
    return g


def added_by(path):
    return run(gb.load(path), x=X)[0][0]


@pytest.mark.parametrize("command", [["optimize"], ["extract", "--outputs", "y"]])
def test_the_weights_that_are_read_are_not_overwritten(tmp_path, capsys, command):
    adding(1).save(path := tmp_path / "m.onnx", external_data=True)
    assert main([command[0], str(path), *command[1:], "-o", f"{tmp_path}/./m.onnx.data"]) == 1
    assert "holds the weights of" in capsys.readouterr().err
    with pytest.raises(gb.ModelFileError, match="holds the weights of"):
        gb.load(path).save(tmp_path / "m.onnx.data")
    assert added_by(path) == 1


@on_unix
@pytest.mark.parametrize("name", ["v:1.onnx", "a\\b.onnx", "a..onnx", "#1.onnx", "w" * 250 + ".onnx", "\udcff.onnx"])
def test_any_name_that_can_be_saved_can_be_loaded(tmp_path, name):
    for number in (1, 2):
        adding(number).save(path := tmp_path / name, external_data=True)
        assert (added_by(path), len(os.listdir(tmp_path))) == (number, 2)
    if name.isascii():
        assert onnx.load(path).graph.initializer[0].raw_data == (X + 2).tobytes()
        assert run(path, x=X)[0][0] == 2


def test_a_copy_beside_the_model_keeps_its_weights(tmp_path):
    for number in (1, 2, 3):
        adding(number).save(path := tmp_path / "w.onnx", external_data=True)
        shutil.copy(path, tmp_path / f"backup{number}.onnx")
    adding(4).save(path)
    assert [added_by(tmp_path / f"backup{number}.onnx") for number in (1, 2, 3)] == [1, 2, 3]


@pytest.mark.parametrize("between", ["save", "save inline", "delete"])
def test_a_copy_that_comes_back_never_gets_other_weights(tmp_path, between):
    adding(1).save(path := tmp_path / "w.onnx", external_data=True)
    backup = path.read_bytes()
    if between == "delete":
        for each in tmp_path.iterdir():
            each.unlink()
    else:
        adding(2).save(path, external_data=between == "save")
    adding(3).save(path, external_data=True)
    (tmp_path / "backup.onnx").write_bytes(backup)
    with pytest.raises(gb.ModelFileError, match="are gone"):
        gb.load(tmp_path / "backup.onnx")


def test_a_model_that_shares_the_data_survives_being_saved_over_its_owner(tmp_path):
    adding(1).save(path := tmp_path / "w.onnx", external_data=True)
    variant = onnx.load(path, load_external_data=False)
    variant.doc_string = "not a copy"
    (tmp_path / "variant.onnx").write_bytes(variant.SerializeToString())
    assert main(["optimize", str(tmp_path / "variant.onnx"), "-o", str(path)]) == 0
    assert added_by(tmp_path / "variant.onnx") == added_by(path) == 1


def test_a_first_save_gives_the_same_bytes_each_time(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        adding(1).save(tmp_path / folder / "m.onnx", external_data=True)
    for name in ("m.onnx", "m.onnx.data"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


KILLED_AT_EACH_STEP = """
import os, signal, sys, graph_builder as gb
for folder in sys.argv[1:]:
    g = gb.load(folder + "/m.onnx")
    g.replace("y", g.var("y") + 1)
    g.to_onnx()
    if os.fork() == 0:
        left = int(os.path.basename(folder))
        def counting(plain):
            def step(*args, **keywords):
                global left
                if (left := left - 1) < 0:
                    os.kill(os.getpid(), signal.SIGKILL)
                return plain(*args, **keywords)
            return step
        for name in ("fsync", "replace", "unlink", "link"):
            setattr(os, name, counting(getattr(os, name)))
        g.save(folder + "/m.onnx", external_data=True)
        g.save(folder + "/new.onnx", external_data=True)
        os._exit(0)
    os.wait()
"""


@on_unix
def test_whenever_a_save_is_killed_the_next_one_clears_up(tmp_path):
    folders = [tmp_path / str(steps) for steps in range(11)]
    for folder in folders:
        folder.mkdir()
        adding(1).save(folder / "m.onnx", external_data=True)
    subprocess.run([sys.executable, "-c", KILLED_AT_EACH_STEP, *folders], timeout=120, check=True)
    assert {added_by(folder / "m.onnx") for folder in folders} == {1, 2}
    for folder in folders:
        adding(5).save(folder / "other.onnx")
        models = sorted(folder.glob("[mn]*.onnx"))
        assert len(os.listdir(folder)) == 1 + 2 * len(models), os.listdir(folder)
        assert {added_by(path) for path in models} <= {1, 2}
