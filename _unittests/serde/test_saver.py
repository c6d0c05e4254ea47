import errno
import itertools
import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from oracle import assert_close, parse, run

import graph_builder as gb
from graph_builder.serde import file_formats, saver

X = np.ones(300_000, np.float32)
on_unix = pytest.mark.skipif(os.name != "posix", reason="needs Unix")


def adding(number):
    """A model that gives x + 2 * number, with one half in its data file and the other in the graph."""
    g = gb.GraphBuilder(18)
    g.output(g.input("x", np.float32, X.shape) + number * X + float(number), "y")
    return g


def added_by(path):
    (y,) = run(path, x=0 * X)
    assert (y == y[0]).all()
    return y[0] / 2


def names(folder):
    return sorted(os.listdir(folder))


def external_entries(path):
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    return [{entry.key: entry.value for entry in tensor.external_data} for tensor in tensors if tensor.external_data]


@pytest.mark.parametrize(
    ("threshold", "external_data", "files"), [(10**7, None, 1), (10**6, None, 2), (10**7, True, 2), (10**6, False, 1)]
)
def test_weights_go_to_a_data_file_near_the_limit_or_on_request(tmp_path, monkeypatch, threshold, external_data, files):
    monkeypatch.setattr(saver, "EXTERNAL_THRESHOLD", threshold)
    adding(1).save(tmp_path / "m.onnx", external_data=external_data)
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"][:files]
    assert added_by(tmp_path / "m.onnx") == 1
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)


@pytest.mark.parametrize(("threshold", "files"), [(10**6, 4), (10**7, 3)])
def test_large_weights_that_were_external_stay_so(tmp_path, monkeypatch, threshold, files):
    monkeypatch.setattr(saver, "STAYS_EXTERNAL", threshold)
    adding(1).save(tmp_path / "a.onnx", external_data=True)
    gb.load(tmp_path / "a.onnx").save(tmp_path / "b.onnx")
    assert len(names(tmp_path)) == files


def test_a_model_too_large_for_a_proto_says_to_use_save():
    g = gb.GraphBuilder(18)
    g.output(g.constant(np.broadcast_to(np.float32(1), (file_formats.PROTO_LIMIT // 4 + 1,))), "y")
    with pytest.raises(gb.LimitError, match=r"g\.save"):
        g.to_onnx()


def test_a_model_without_large_weights_gets_no_empty_data_file(tmp_path):
    gb.load(parse("(float[N] x) => (float[N] y) { y = Neg(x) }")).save(tmp_path / "m.onnx", external_data=True)
    assert names(tmp_path) == ["m.onnx"]


def test_weights_of_any_type_and_layout_are_aligned_and_read_back_by_onnx(tmp_path):
    numbers = np.arange(600_006).reshape(-1, 6) % 7
    arrays = [
        numbers[:700].astype(np.float16),
        numbers.astype(np.float32).T,
        numbers.astype(">i4"),
        numbers[:701, :3].astype(ml_dtypes.int4),
        numbers[:700].astype(ml_dtypes.bfloat16),
        numbers[:700].astype(bool),
    ]
    g = gb.GraphBuilder(21)
    for index, array in enumerate([*arrays, np.array(["text" * 500], object)]):
        g.output(g.constant(array, f"w{index}"))
    g.save(tmp_path / "a.onnx", external_data=True)
    gb.load(tmp_path / "a.onnx").save(path := tmp_path / "b.onnx", external_data=True)
    entries = external_entries(path)
    assert len(entries) == len(arrays)
    assert all(int(entry["offset"]) % (65536 if int(entry["length"]) > 2**20 else 4096) == 0 for entry in entries)
    for tensor, array in zip(onnx.load(path).graph.initializer, arrays, strict=False):
        np.testing.assert_array_equal(numpy_helper.to_array(tensor).astype(int), array.astype(int))


def test_weights_in_constants_branches_and_functions_move_to_another_folder(tmp_path):
    ones = f"{{{', '.join(['1'] * 400)}}}"
    model = parse(
        f"""(bool c) => (float[400] y) {{
            k = Constant <value = float[400] named {ones}> ()
            y = If(c) <then_branch = t () => (float[400] p) <float[400] w = {ones}> {{ s = Add(k, w)  p = local.f(s) }},
                       else_branch = e () => (float[400] q) {{ q = Neg(k) }}> }}""",
        functions=f"""<domain: "local", opset_import: ["": 18]> f (a) => (b) {{
            k = Constant <value = float[400] {ones}> ()  b = Add(a, k) }}""",
    )
    (tmp_path / "b").mkdir()
    gb.load(model).save(tmp_path / "a.onnx", external_data=True)
    gb.load(tmp_path / "a.onnx").save(path := tmp_path / "b" / "b.onnx", external_data=True)
    (tmp_path / "a.onnx.data").unlink()
    assert path.stat().st_size < 1000
    assert onnx.load(path).graph.node[0].attribute[0].t.name == "named"
    assert_close(run(path, c=np.array(True)), [np.full(400, 3, np.float32)])


def test_sparse_weights_stay_where_other_tools_look_for_them(tmp_path):
    model = parse("(float[1000] x) => (float[1000] y) { y = Add(x, w) }")
    values, indices = numpy_helper.from_array(X[:500], "w"), numpy_helper.from_array(np.arange(500))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1000]))
    gb.load(model).save(tmp_path / "m.onnx", external_data=True)
    assert onnx.load(tmp_path / "m.onnx") == model


def test_a_memory_map_streams_from_file_to_file(tmp_path):
    weights = np.memmap(tmp_path / "w.bin", np.float32, "w+", shape=(2**23,))
    tracemalloc.start()
    try:
        g = gb.GraphBuilder(18)
        g.output(g.input("x", np.float32, (1,)) * weights, "y")
        g.save(tmp_path / "a.onnx", external_data=True)
        gb.load(tmp_path / "a.onnx").save(tmp_path / "b.onnx", external_data=True)
        assert tracemalloc.get_traced_memory()[1] < weights.nbytes / 2
    finally:
        tracemalloc.stop()


def test_a_tensor_with_too_little_data_does_not_take_its_neighbours(tmp_path):
    model = adding(1).to_onnx()
    model.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(gb.ModelFileError, match="does not fit"):
        gb.load(model).save(tmp_path / "m.onnx", external_data=True)
    assert not names(tmp_path)


def test_saving_over_the_loaded_model_works_again_and_again(tmp_path):
    adding(1).save(path := tmp_path / "m.onnx", external_data=True)
    g, bystander = gb.load(path), gb.load(path)
    for turn in (2, 3, 4):
        g.replace("y", g.var("y") + 2 * X)
        g.save(path, external_data=True)
        assert (added_by(path), len(names(tmp_path))) == (turn, 2)
    gb.load(path).save(path, external_data=False)
    assert (added_by(path), names(tmp_path)) == (4, ["m.onnx"])
    assert_close([*run(g, x=X), *run(bystander, x=X)], [9 * X, 3 * X])


def test_data_files_that_other_models_may_need_are_left_alone(tmp_path):
    adding(1).save(path := tmp_path / "m.onnx", external_data=True)
    path.rename(tmp_path / "backup.onnx")
    for name in ("m.onnx", "twin.onnx"):
        onnx.save(adding(2).to_onnx(), tmp_path / name, save_as_external_data=True, location=f"{name}.bin")
    (tmp_path / "twin.onnx").write_bytes(path.read_bytes())
    adding(3).save(path, external_data=True)
    assert [added_by(tmp_path / name) for name in ("backup.onnx", "twin.onnx", "m.onnx")] == [1, 2, 3]


def test_a_proto_that_came_without_its_data_can_only_be_saved_beside_it(tmp_path):
    adding(1).save(path := tmp_path / "m.onnx", external_data=True)
    g = gb.load(onnx.load(path, load_external_data=False))
    g.save(path)
    assert added_by(path) == 1
    (tmp_path / "other").mkdir()
    with pytest.raises(gb.ModelFileError, match="the model's path"):
        g.save(tmp_path / "other" / "m.onnx")


def test_writers_that_race_leave_one_whole_model(tmp_path):
    def save(number):
        adding(number).save(tmp_path / "m.onnx", external_data=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, [1, 10, 100, 1000] * 3))
    assert added_by(tmp_path / "m.onnx") in (1, 10, 100, 1000)


@pytest.mark.parametrize("failure", [OSError(errno.EIO, "I/O error"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("call", "turn", "is_done"), list(itertools.product(["fsync", "replace"], [0, 1], [False, True]))
)
def test_a_failure_at_any_step_leaves_one_whole_model(tmp_path, monkeypatch, call, turn, is_done, failure):
    adding(1).save(path := tmp_path / "m.onnx", external_data=True)
    plain, turns = getattr(os, call), itertools.count()

    def failing(*arguments):
        fails = next(turns) == turn
        if is_done or not fails:
            plain(*arguments)
        if fails:
            raise failure

    monkeypatch.setattr(os, call, failing)
    with pytest.raises(type(failure)):
        adding(10).save(path, external_data=True)
    if (call, turn, is_done) == ("replace", 1, True):
        assert added_by(path) == 10
    else:
        assert (added_by(path), names(tmp_path)) == (1, ["m.onnx", "m.onnx.data"])


@on_unix
@pytest.mark.parametrize("external_data", [True, False])
def test_a_full_disk_leaves_the_old_model_and_nothing_else(tmp_path, external_data):
    import resource

    adding(1).save(path := tmp_path / "m.onnx", external_data=True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (X.nbytes // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write '.*m\.onnx'") as caught:
            adding(10).save(path, external_data=external_data)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert isinstance(caught.value, gb.GraphBuilderError)
    assert caught.value.errno == errno.EFBIG
    assert (added_by(path), names(tmp_path)) == (1, ["m.onnx", "m.onnx.data"])


@on_unix
@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_kill_leaves_the_old_model_and_the_next_save_clears_up(tmp_path, call):
    adding(1).save(path := tmp_path / "m.onnx", external_data=True)
    script = """if True:
        import os, signal, sys, graph_builder as gb
        g = gb.load(sys.argv[1])
        g.replace("y", g.var("y") + 18)
        setattr(os, sys.argv[2], lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        g.save(sys.argv[1], external_data=True)"""
    assert subprocess.run([sys.executable, "-c", script, path, call], timeout=120).returncode == -signal.SIGKILL
    assert added_by(path) == 1
    assert len(names(tmp_path)) > 2
    adding(100).save(path, external_data=True)
    assert (added_by(path), len(names(tmp_path))) == (100, 2)


@on_unix
def test_a_private_model_stays_private(tmp_path):
    adding(1).save(path := tmp_path / "m.onnx")
    path.chmod(0o600)
    adding(2).save(path, external_data=True)
    assert [each.stat().st_mode & 0o777 for each in tmp_path.iterdir()] == [0o600, 0o600]


@on_unix
def test_only_a_regular_file_in_a_folder_that_exists_is_written(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, words in ((tmp_path, "a folder"), (tmp_path / "pipe", "not a regular file")):
        with pytest.raises(gb.ModelFileError, match=words):
            adding(1).save(path)
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        adding(1).save(tmp_path / "nowhere" / "m.onnx")
