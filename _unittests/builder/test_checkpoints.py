"""`g.weights`, on files that the safetensors package writes."""

import copy
import json
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from oracle import assert_close, run

import graph_builder as gb
from graph_builder.data_files import DataFile

save_file = pytest.importorskip("safetensors.numpy").save_file
RNG = np.random.default_rng(0)
W, B, X = (RNG.normal(size=shape).astype(np.float32) for shape in ((192, 256), 192, (3, 256)))


@pytest.fixture
def path(tmp_path):
    save_file({"fc.weight": W, "fc.bias": B, "unused": W + 1}, path := tmp_path / "model.safetensors", {"a": "b"})
    return path


def linear(source):
    g = gb.GraphBuilder()
    weights = g.weights(source)
    with g.scope("layer"):
        y = g.input("x", np.float32, ("n", 256)) @ weights["fc.weight"].T + weights["fc.bias"]
    g.output(y, "y")
    return g


def names(model):
    return sorted(tensor.name for tensor in model.graph.initializer if tensor.data_type != onnx.TensorProto.INT64)


def assert_is_linear(model):
    assert_close(run(model, x=X), [X @ W.T + B])


def write_raw(path, header, data=b""):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def test_a_weight_becomes_an_initializer_on_first_use(path):
    g = gb.GraphBuilder()
    weights = g.weights(str(path))
    assert sorted(weights) == ["fc.bias", "fc.weight", "unused"]
    assert ("unused" in weights, weights.get("other"), len(weights), len(g.initializers_dict)) == (True, None, 3, 0)
    assert weights["fc.bias"].value is weights["fc.bias"].value is g.weights(path.parent)["fc.bias"].value
    assert list(g.initializers_dict) == ["fc.bias"]


@pytest.mark.parametrize("source", [lambda path: path, lambda path: {"fc.weight": W, "fc.bias": B}])
def test_names_outlast_scopes_and_optimizing(path, source):
    g = linear(source(path))
    for model in g.to_onnx(), gb.optimize(g):
        assert names(model) == ["fc.bias", "fc.weight"]
        assert_is_linear(model)


@pytest.mark.parametrize("indexed", [False, True])
def test_shards_behind_symbolic_links(tmp_path, indexed):
    (folder := tmp_path / "snapshot").mkdir()
    for name, array in {"fc.weight": W, "fc.bias": B}.items():
        save_file({name: array}, tmp_path / name)
        (folder / f"{name}.safetensors").symlink_to(tmp_path / name)
    if indexed:
        save_file({"fc.bias": -B}, folder / "not_listed.safetensors")
        homes = {name: f"{name}.safetensors" for name in ("fc.weight", "fc.bias")}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    linear(folder).save(folder / "model.onnx")
    assert_is_linear(onnx.load(folder / "model.onnx"))


DTYPES = {"BOOL": "bool", "BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "C64": "complex64"}
DTYPES |= {"F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu"}
DTYPES |= {f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (16, 32, 64)}


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_every_type_keeps_its_values(tmp_path, shape):
    for code, dtype in {**DTYPES, "I8": "int8", "U8": "uint8"}.items():
        array = (2 ** np.arange(np.prod(shape))).reshape(shape).astype(dtype)
        entry = {"dtype": code, "shape": shape, "data_offsets": [1, 1 + array.nbytes]}
        found = gb.GraphBuilder().weights(write_raw(tmp_path / "w", {"w": entry}, b"." + array.tobytes()))["w"].constant
        assert (found.dtype, found.tolist()) == (array.dtype, array.tolist())


def test_four_bits_come_low_half_first(tmp_path):
    path = write_raw(tmp_path / "w", {"w": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}}, b"\x42")
    assert gb.GraphBuilder().weights(path)["w"].constant.tolist() == [1, 2]


def test_nothing_is_read_before_export(path, monkeypatch):
    def compute(w, x):
        return x[:, :96] @ w.reshape(96, 2, 256)[:, 1].astype(np.float16).astype(np.float32) @ w.T[:, 2:] * w[0, 0]

    g = gb.GraphBuilder()
    weights = g.weights(path)
    with monkeypatch.context() as patch:
        patch.delattr(DataFile, "_open")
        g.output(compute(weights["fc.weight"], g.input("x", np.float32, ("n", 256))), "y")
    assert_close(run(g, x=X), [compute(W, X)], atol=1e-2)


@pytest.mark.parametrize("external", [False, True])
def test_optimizing_and_saving_hold_no_copy_of_the_weights(tmp_path, external):
    arrays = {f"w{i}": np.full((1024, 1024), 2.0**-i, np.float32) for i in range(12)}
    save_file(arrays, tmp_path / "w.safetensors")
    g = gb.GraphBuilder(optimization_options=gb.OptimizationOptions.full())
    h = g.input("x", np.float32, (1, "n", 1024))
    for w in g.weights(tmp_path).values():
        h = gb.op.Tanh(h @ w.T)
    g.output(h, "y")
    gb.optimize(linear({"fc.weight": W, "fc.bias": B}))  # imports the optimizer
    tracemalloc.start()
    try:
        g.optimize()
        g.save(tmp_path / "m.onnx", external_data=external)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    saved = onnx.load(tmp_path / "m.onnx").graph
    assert {each.name: each.raw_data for each in saved.initializer} == {k: v.tobytes() for k, v in arrays.items()}
    assert "Transpose" not in {node.op_type for node in saved.node}


def in_a_branch(layer, x):
    return gb.cond(x.sum() < np.inf, lambda: layer(x), lambda: -layer(x))


def in_a_loop(layer, x):
    return gb.while_loop(lambda y: y.shape[1] > 192, lambda y: layer(x), x)


def in_nested_functions(layer, x):
    inner = gb.function(lambda x: layer(x))
    return gb.function(lambda x: (in_a_branch(inner, x) + inner(x)) / 2)(x)


def in_a_trace(layer, x):
    def traced(x):
        if x.sum() > 1e9:
            return -layer(x)
        return layer(x)

    return gb.trace(traced)(x)


@pytest.mark.parametrize("place", [in_a_branch, in_a_loop, in_nested_functions, in_a_trace])
def test_first_use_inside_a_body(path, place):
    g = gb.GraphBuilder()
    weights = g.weights(path)
    y = place(lambda x: x @ weights["fc.weight"].T + weights["fc.bias"], g.input("x", np.float32, ("n", 256)))
    g.output(y, "y")
    g.output(weights["fc.weight"][0], "row")
    model = g.to_onnx()
    assert {"fc.bias", "fc.weight"} <= set(names(model))
    assert model.ByteSize() < 1.1 * W.nbytes
    assert_close(run(g, x=X), [X @ W.T + B, W[0]])


@pytest.mark.parametrize("place", [in_a_branch, in_nested_functions, in_a_trace])
def test_a_failed_call_leaves_no_weight(path, place):
    g = gb.GraphBuilder()
    weights, x = g.weights(path), g.input("x", np.float32, ("n", 256))
    with pytest.raises(gb.ShapeError):
        place(lambda x: x @ weights["fc.weight"], x)
    assert not g.has_name("fc.weight")
    g.output(x @ weights["fc.weight"].T + weights["fc.bias"], "y")
    assert_is_linear(g)


def test_a_name_that_is_taken_gets_a_number(path):
    g = gb.GraphBuilder()
    g.output(g.weights(path)["fc.bias"] + g.weights({"fc.bias": 2 * B})["fc.bias"], "y")
    assert names(g.to_onnx()) == ["fc.bias", "fc.bias_1"]
    assert_close(run(g), [3 * B])


def test_a_weight_is_itself_after_its_transpose_has_taken_its_name(path):
    g = gb.GraphBuilder(optimization_options=gb.OptimizationOptions.full())
    weights = g.weights(path)
    w = weights["fc.weight"]
    g.output(g.input("x", np.float32, (1, "n", 256)) @ w.T, "y")
    g.optimize()
    assert g.var("fc.weight").shape == W.T.shape
    np.testing.assert_array_equal(weights["fc.weight"].constant, W)
    with pytest.raises(gb.GraphError, match="removed"):
        w + 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_a_copy_of_the_builder_has_its_own_weights(path, clone):
    g = linear(path)
    other, weights = clone((g, g.weights(path)))
    assert_is_linear(other)
    other.output(weights["unused"], "more")
    assert (other.has_name("unused"), g.has_name("unused")) == (True, False)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("to", ["int8", "int4", "float16"])
def test_quantizing(tmp_path, dtype, to):
    save_file({"w": W.astype(dtype)}, tmp_path / "w.safetensors")
    g = gb.GraphBuilder()
    g.output(g.input("x", np.float32, ("n", 256)) @ g.weights(tmp_path)["w"].astype(np.float32).T, "y")
    model = gb.quantize(g, to)
    assert model.ByteSize() < {"int8": 0.3, "int4": 0.2, "float16": 0.55}[to] * W.nbytes
    assert np.linalg.norm(gb.load(model).run({"x": X})["y"] - X @ W.T) < 0.15 * np.linalg.norm(X @ W.T)


def test_a_misspelt_name(path):
    with pytest.raises(KeyError, match=r"^the checkpoint has no weight 'fc.wieght'. Did you mean 'fc.weight'\?$"):
        gb.GraphBuilder().weights(path)["fc.wieght"]


def entry(**changes):
    return lambda path: write_raw(
        path, {"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]} | changes}, b"1234"
    )


def index(text):
    return lambda path: path.with_suffix(".safetensors.index.json").write_text(text)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "is truncated: it has"),
        (lambda path: path.write_bytes(path.read_bytes()[:30]), "truncated or damaged"),
        (lambda path: path.write_bytes(b""), "not a safetensors file"),
        (lambda path: path.write_bytes(b"PK\x03\x04" * 9), "torch.load"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda path: path.unlink(), "no file that ends in"),
        (lambda path: path.with_name("copy.safetensors").write_bytes(path.read_bytes()), "both 'copy.safetensors' and"),
        (entry(dtype="F33"), "unknown type 'F33'"),
        (entry(shape=[2]), "has 4 bytes"),
        (entry(shape=[-1, -1]), "no valid"),
        (entry(data_offsets=None), "damaged"),
        (index("[]"), "weight_map"),
        (index('{"weight_map": {"w": "gone.safetensors"}}'), "gone.safetensors' cannot be read"),
        (index('{"weight_map": {"w": "model.safetensors"}}'), "does not have it"),
    ],
)
def test_bad_files_are_refused(path, damage, message):
    damage(path)
    with pytest.raises(gb.ModelFileError, match=message):
        gb.GraphBuilder().weights(path.parent)


@pytest.mark.parametrize("change", [lambda path: path.unlink(), lambda path: save_file({"fc.weight": -W}, path)])
def test_a_file_that_changes_before_export_is_an_error(path, change):
    g = linear(path)
    change(path)
    for export in g.to_onnx, lambda: g.save(path.with_name("m.onnx")), lambda: gb.optimize(g), lambda: g.run({"x": X}):
        with pytest.raises(gb.ModelFileError, match=path.name):
            export()
    assert {each.name for each in path.parent.iterdir()} <= {path.name}


def test_the_checkpoint_is_not_overwritten(path):
    g, before = linear(path), path.read_bytes()
    with pytest.raises(gb.ModelFileError, match=r"g\.weights reads"):
        g.save(path)
    assert path.read_bytes() == before
