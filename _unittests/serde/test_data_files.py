"""Which data files a save deletes, and which damage is noticed, in each layout that a data file may have."""

import gc
import hashlib
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from oracle import assert_close, parse, run

import graph_builder as gb
from graph_builder import data_files
from graph_builder.cli.main import main
from graph_builder.serde import checksums

X = np.ones((1, 40), np.float32)
LAYOUTS = ["sha1", "crc", "plain", "foreign"]
on_unix = pytest.mark.skipif(os.name != "posix", reason="needs Unix")


def network(seed=0):
    rng, g = np.random.default_rng(seed), gb.GraphBuilder(18)
    a, b = rng.normal(size=(2, 40, 40)).astype(np.float32)
    g.output(g.input("x", np.float32, X.shape) @ g.constant(a, "a") @ g.constant(b, "b"), "y")
    return g


def write(layout, path, model=None):
    """Returns the data file. "crc" and "plain" are what earlier versions wrote."""
    model = model or network().to_onnx()
    if layout == "sha1":
        gb.load(model).save(path, external_data=True)
        return path.with_name(f"{path.name}.data")
    content, crc, entries = b"", 0, []
    for tensor in model.graph.initializer:
        content += bytes(0 if layout == "foreign" else -len(content) % (65536 if tensor.dims[0] > 2**18 else 4096))
        entries.append({"offset": len(content), "length": len(tensor.raw_data)})
        content, crc = content + tensor.raw_data, zlib.crc32(tensor.raw_data, crc)
    checksum = {"crc": f"crc32:{crc:08x}@{len(content)}", "foreign": hashlib.sha1(content).hexdigest().upper()}
    data = path.with_name(f"{path.name}.1.data" if layout == "plain" else f"{path.name}.data")
    data.write_bytes(content + checksum["crc"].encode() * (layout == "crc"))
    for tensor, entry in zip(model.graph.initializer, entries, strict=True):
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": data.name, **entry, "checksum": checksum.get(layout)}.items():
            if value is not None:
                tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return data


def assert_holds(path, seed=0):
    assert_close(run(gb.load(path), x=X), run(network(seed), x=X))


def bare(path):
    return onnx.load(path, load_external_data=False)


def data_in(folder):
    return sorted(folder.glob("*.data"))


def assert_checksums_fit(path):
    for tensor in bare(path).graph.initializer:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        digest = hashlib.sha1(path.with_name(fields["location"]).read_bytes()).hexdigest()
        assert fields.get("checksum", digest) == digest


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("external_data", [True, False])
def test_each_layout_opens_and_only_our_own_files_are_deleted(tmp_path, layout, external_data):
    data = write(layout, path := tmp_path / "m.onnx")
    for _ in range(3):
        gb.load(path).save(path, external_data=external_data)
    assert_holds(path)
    assert (data.exists(), len(data_in(tmp_path))) == (layout == "foreign", external_data + data.exists())


def reading_from(place, tensor):
    """A model that has its one reference to a data file in this place."""
    model = parse("() => (float[40, 40] y) { }")
    constant = helper.make_node("Constant", [], ["y"], value=tensor)
    if place == "initializer":
        model.graph.initializer.append(tensor)
    elif place == "attribute":
        model.graph.node.append(constant)
    elif place == "subgraph":
        model.graph.node.append(helper.make_node("If", ["c"], ["y"], then_branch=onnx.GraphProto(node=[constant])))
    elif place == "function":
        model.functions.add(name="f", node=[constant])
    elif place == "sparse":
        model.graph.sparse_initializer.add(values=tensor)
    else:
        model.training_info.add().algorithm.initializer.append(tensor)
    model.graph.initializer.append(numpy_helper.from_array(np.zeros(30_000, np.float32), "inline"))
    return model


@pytest.mark.parametrize("place", ["initializer", "attribute", "subgraph", "function", "sparse", "training"])
@pytest.mark.parametrize("layout", LAYOUTS[:3])
def test_a_reference_in_any_part_of_a_sibling_keeps_the_file(tmp_path, layout, place):
    data = write(layout, path := tmp_path / "m.onnx")
    (tmp_path / "sibling").write_bytes(reading_from(place, bare(path).graph.initializer[1]).SerializeToString())
    network(1).save(path)
    assert data.exists()


@pytest.mark.parametrize("name", ["m.onnx", "modèle 1.onnx"])
@pytest.mark.parametrize("fmt", ["protobuf", "json", "textproto", "onnxtxt", "json in utf-16"])
@pytest.mark.parametrize(
    ("sibling", "folder"),
    [("a/b/.v1.bak", ""), ("a/b/x.data", "./"), ("a/up.pb", "b/"), ("a/b/c/d/down", "../../"), ("a/e/beside", "../b/")],
)
def test_a_sibling_of_any_name_format_and_folder_keeps_the_file(tmp_path_factory, name, fmt, sibling, folder):
    root = tmp_path_factory.mktemp("near")
    for each in ("a/b/c/d", "a/e"):
        (root / each).mkdir(parents=True)
    data = write("sha1", path := root / "a/b" / name)
    model = bare(path)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = folder + data.name
    content = onnx.serialization.registry.get(fmt.split()[0]).serialize_proto(model)
    (root / sibling).write_bytes(content.decode().encode("utf-16") if "utf-16" in fmt else content)
    network(1).save(path, external_data=True)
    assert data.exists()
    (root / sibling).unlink()
    network(2).save(path)
    assert not data_in(path.parent)


@on_unix
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_model_that_reads_through_a_link_keeps_its_weights(tmp_path, link):
    for each in "ab":
        (tmp_path / each).mkdir()
    data = write("sha1", path := tmp_path / "a" / "m.onnx")
    link(data, tmp_path / "b" / data.name)
    shutil.copy(path, tmp_path / "b")
    content = data.read_bytes()
    network(1).save(path, external_data=True)
    assert (tmp_path / "b" / data.name).read_bytes() == content


def test_mentions_and_namesakes_keep_no_file(tmp_path):
    data = write("sha1", path := tmp_path / "m.onnx")
    (tmp_path / "sub").mkdir()
    write("sha1", tmp_path / "sub" / "m.onnx")
    for name, text in {
        "notes.md": "# ",
        "index.json": "{",
        "page.html": "<",
        "empty.onnx": "",
        "b": "\x08\x01:",
    }.items():
        (tmp_path / name).write_text(text and f'{text}"location": "{data.name}"')
    network(1).save(path)
    assert not data.exists()


def test_a_backup_without_its_data_can_be_put_back(tmp_path):
    write("sha1", path := tmp_path / "m.onnx")
    (tmp_path / "backup").mkdir()
    backup = shutil.copy(path, tmp_path / "backup")
    for seed in (1, 2):
        network(seed).save(path, external_data=True)
    assert_holds(shutil.copy(backup, path))


def test_a_rotating_backup_piles_nothing_up(tmp_path):
    write("sha1", path := tmp_path / "m.onnx")
    for seed in range(1, 5):
        shutil.copy(path, backup := tmp_path / "m.bak")
        network(seed).save(path, external_data=True)
        assert len(data_in(tmp_path)) == 2
        assert_holds(backup, seed - 1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("command", [["optimize"], ["extract"], ["quantize", "--to", "int8"]])
def test_no_command_harms_the_weights_of_another_model(tmp_path, capsys, layout, command):
    data = write(layout, path := tmp_path / "m.onnx")
    onnx.save(bare(path), sibling := tmp_path / "sibling.json")
    network(1).save(source := tmp_path / "source.onnx")
    assert main([*command, str(source), "-o", str(data)]) == 1
    assert "holds the weights of" in capsys.readouterr().err
    assert main([*command, str(path), "-o", str(path)]) == 0
    assert_holds(sibling)


def test_under_windows_rules_a_file_goes_with_its_last_reader(tmp_path, monkeypatch):
    def unlink(path, plain=os.unlink):
        if any(file._held for file in data_files.readers_of(Path(path))):
            raise PermissionError(13, "the file is in use")
        plain(path)

    monkeypatch.setattr(os, "unlink", unlink)
    write("sha1", path := tmp_path / "m.onnx")
    g, bystander = gb.load(path), gb.load(path)
    for _ in range(3):
        g.save(path, external_data=True)
        assert len(data_in(tmp_path)) == 2
    del g
    gc.collect()
    assert_close(run(bystander, x=X), run(path, x=X))
    del bystander
    gc.collect()
    assert len(os.listdir(tmp_path)) == 2


READS = [
    lambda path: gb.load(path).to_onnx(),
    lambda path: gb.load(path).save(path, external_data=True),
    lambda path: gb.load(path).run({"x": X}),
    lambda path: gb.load(path).get_constant("a"),
    lambda path: gb.load(bare(path)).save(path.with_name("other.onnx")),
    lambda path: gb.quantize(path, "int8"),
    gb.optimize,
    gb.to_code,
]


@pytest.mark.parametrize("layout", ["sha1", "crc", "foreign"])
@pytest.mark.parametrize("is_large", [False, True])
def test_whatever_reads_the_weights_notices_one_flipped_bit(tmp_path, monkeypatch, capsys, layout, is_large):
    if is_large:
        monkeypatch.setattr(checksums, "_VERIFIED_ON_LOADING", 0)
    data = write(layout, path := tmp_path / "m.onnx")
    whole, rng = data.read_bytes(), np.random.default_rng(0)
    assert main(["check", str(path)]) == 0
    for read in READS:
        damaged = bytearray(whole)
        damaged[rng.choice([0, 8192]) + rng.integers(4000)] ^= 1
        data.write_bytes(damaged)
        with pytest.raises(gb.ModelFileError, match="checksum"):
            read(path)
    assert main(["check", str(path)]) == 1
    assert "checksum" in "".join(capsys.readouterr())
    assert sorted(tmp_path.iterdir()) == [path, data]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("source", [lambda path: path, bare])
def test_a_saved_checksum_is_the_sha1_of_the_file(tmp_path, layout, source):
    write(layout, path := tmp_path / "m.onnx")
    g = gb.load(source(path))
    g.constant(np.ones((40, 40), np.float32), "b", replace=True)
    g.save(path, external_data=True)
    assert_checksums_fit(path)
    assert_close(run(path, x=X), [X @ network().get_constant("a") @ np.ones((40, 40), np.float32)])


@pytest.mark.parametrize("layout", ["sha1", "crc"])
@pytest.mark.parametrize("removed", range(4))
def test_a_file_still_serves_after_onnx_removed_a_weight_or_appended_some(tmp_path, layout, removed):
    g = gb.GraphBuilder(18)
    for index, count in enumerate([300, 400, 300_000, 500]):
        g.output(g.constant(np.full(count, index + 1, np.float32), f"w{index}"))
    data = write(layout, path := tmp_path / "m.onnx", g.to_onnx())
    model = bare(path)
    del model.graph.initializer[removed], model.graph.output[removed]
    path.write_bytes(model.SerializeToString())
    with data.open("ab") as file:
        file.write(b"the weights of another model" * (removed < 3))
    assert [each[-1] for each in gb.load(path).run().values()] == [n + 1 for n in range(4) if n != removed]


@pytest.mark.parametrize("layout", ["sha1", "crc"])
def test_a_model_beside_other_weights_of_the_same_size_does_not_load(tmp_path, layout):
    write(layout, path := tmp_path / "m.onnx")
    old = path.read_bytes()
    for each in tmp_path.iterdir():
        each.unlink()
    write(layout, path, network(1).to_onnx())
    path.write_bytes(old)
    with pytest.raises(gb.ModelFileError, match="are gone"):
        gb.load(path)


@pytest.mark.parametrize("start", [0, 1000, 65000, 65536, 70000])
def test_damage_that_runs_across_padding_is_not_taken_for_a_removed_weight(tmp_path, start):
    g = gb.GraphBuilder(18)
    for count in (300, 300_000):
        g.output(g.constant(np.ones(count, np.float32)))
    with write("crc", path := tmp_path / "m.onnx", g.to_onnx()).open("rb+") as file:
        file.seek(start)
        file.write(b"\xff" * 8192)
    assert main(["check", str(path)]) == 1
