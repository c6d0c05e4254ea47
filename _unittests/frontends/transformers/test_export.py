"""`graph-builder export`."""

import json
import os

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import onnx  # noqa: E402
from oracle import op_types, runtime  # noqa: E402
from tiny_transformers import assert_decodes_alike, assert_decodes_in_place, tiny  # noqa: E402

import graph_builder as gb  # noqa: E402
from graph_builder.cli.main import main  # noqa: E402
from graph_builder.frontends import packages  # noqa: E402
from graph_builder.serde import saver  # noqa: E402


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(*arguments, **settings):
    (model := tiny(*arguments, **settings)).save_pretrained("source")
    return model


def export(*options, source="source", folder="out"):
    return main(["export", source, "-o", folder, *options])


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def test_a_decoder_with_its_tokenizer_and_configurations(tmp_path, capsys):
    model = saved("gpt2")
    transformers.GPT2Tokenizer({"a": 0, "b": 1, "ab": 2}, [("a", "b")]).save_pretrained("source")
    assert export(folder="new/out") == 0
    assert "checked against PyTorch" in capsys.readouterr().out
    folder = tmp_path / "new/out"
    assert_decodes_in_place(model, runtime(folder / "model.onnx").default)
    assert transformers.AutoTokenizer.from_pretrained(folder).encode("abb") == [2, 1]
    assert transformers.AutoConfig.from_pretrained(folder).n_layer == 2
    genai = json.loads((folder / "genai_config.json").read_text())
    assert genai["search"]["past_present_share_buffer"] and genai["model"]["decoder"]["head_size"] == 16
    assert not [name for name in os.listdir(folder) if name.startswith(".")]


def test_another_target_copies_the_cache(tmp_path):
    model = saved("llama")
    assert export("--target", "onnxruntime-web") == 0
    assert_decodes_alike(model, runtime(tmp_path / "out/model.onnx"))
    assert not json.loads((tmp_path / "out/genai_config.json").read_text())["search"]["past_present_share_buffer"]


def test_an_image_model_replaces_an_earlier_export(capsys):
    saved("llama")
    assert export() == 0 and "No tokenizer was written" in capsys.readouterr().out
    saved("vit", "AutoModelForImageClassification", image_size=32)
    with open("source/preprocessor_config.json", "w") as file:
        json.dump({"image_processor_type": "ViTImageProcessor", "size": 32}, file)
    assert export() == 0
    assert "preprocessor_config.json" in os.listdir("out") and "genai_config.json" not in os.listdir("out")


@pytest.mark.parametrize(("format", "tolerance"), [("int4", 0.4), ("int8", 0.1), ("float16", 0.01)])
def test_a_quantized_decoder(format, tolerance, tmp_path, capsys):
    model = saved("llama", tie_word_embeddings=True, intermediate_size=128, max_position_embeddings=24)
    assert export() == 0 and export("--quantize", format, folder="small") == 0
    assert f"in {format}, that of logits is" in capsys.readouterr().out
    assert os.path.getsize("small/model.onnx") < 0.6 * os.path.getsize("out/model.onnx")
    assert_decodes_alike(model, runtime(tmp_path / "small/model.onnx").default, tolerance)
    assert "GroupQueryAttention" in op_types(onnx.load("small/model.onnx"))


def test_int4_keeps_8_bits_where_the_logits_are_most_sensitive():
    model, name = tiny("llama", num_hidden_layers=6), "model.layers.1.mlp.down_proj"
    model.get_submodule(name).weight.data *= 10
    g = gb.load(gb.optimize(gb.from_transformers(model), target="onnxruntime"))
    ids = np.random.default_rng(0).integers(96, size=(4, 32))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.ones_like(ids).cumsum(1)}
    feeds |= {each: np.zeros((4, 2, 0, 16), np.float32) for each in g.input_names[3:]}
    rows = [row for row in g.quantize("int4", feeds=feeds, target="onnxruntime") if row.op_type == "MatMul"]
    fine = [row.name for row in rows if row.format == "int8"]
    assert any(each.startswith(name) for each in fine) and len(fine) < len(rows) / 2
    assert "ReduceSum" not in op_types(g)  # no NaN can reach a layer, so none is looked for


def test_a_model_that_differs_from_pytorch_is_not_written(tmp_path, monkeypatch, capsys):
    from graph_builder.frontends import registry

    saved("llama")
    assert export() == 0
    before = contents(tmp_path)
    monkeypatch.setitem(registry._USERS._functions, torch.ops.aten.silu, lambda x: x)
    assert export() == export(folder="new") == 1
    assert "differs from PyTorch's" in capsys.readouterr().err and contents(tmp_path) == before


def test_a_failed_write_leaves_the_files_as_they_were(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    saved("gpt2")
    assert export() == 0
    saved("llama")
    before = contents(tmp_path)
    monkeypatch.setattr(saver, "save_model", full)
    assert export() == export(folder="new/out") == 1 and contents(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "places", "reason"),
    [
        ((), {"source": "./missing"}, "no folder with a config.json"),
        ((), {"folder": "source"}, "would overwrite"),
        ((), {"folder": "source/config.json/out"}, "is no folder"),
        (("--task", "translation"), {}, "'translation' is not supported"),
        (("--task", "text-classification"), {}, "no weights for 'score.weight'"),
    ],
)
def test_bad_arguments_get_a_clear_error(options, places, reason, tmp_path, capsys):
    saved("llama")
    before = contents(tmp_path)
    assert export(*options, **places) == 1
    assert reason in capsys.readouterr().err and contents(tmp_path) == before


def test_a_checkpoints_own_code_is_never_run(tmp_path, capsys):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}})
    )
    (tmp_path / "source/own.py").write_text("open('ran', 'w')")
    assert export() == 1
    assert "code of its own" in capsys.readouterr().err and os.listdir() == ["source"]


def test_a_missing_package_is_named(monkeypatch, capsys):
    monkeypatch.setattr(packages, "find_spec", lambda name: name != "transformers")
    assert export() == 1 and "pip install transformers" in capsys.readouterr().err


@pytest.fixture
def genai(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    return pytest.importorskip("onnxruntime_genai")


def assert_generates_alike(genai, model, prompts, count=12):
    """Greedily: the first prompt alone, and all as a batch that is padded on the right."""
    loaded, settings = genai.Model("out"), {"do_sample": False, "max_new_tokens": count}
    with open("out/genai_config.json") as file:
        padding = json.load(file)["model"]["pad_token_id"]
    for batch in prompts[:1], prompts:
        length, parameters = max(map(len, batch)), genai.GeneratorParams(loaded)
        parameters.set_search_options(max_length=length + count, batch_size=len(batch))
        generator = genai.Generator(loaded, parameters)
        generator.append_tokens(np.int32([each + [padding] * (length - len(each)) for each in batch]))
        while not generator.is_done():
            generator.generate_next_token()
        for row, prompt in enumerate(batch):
            expected = model.generate(torch.tensor([prompt]), **settings)[0, len(prompt) :].tolist()
            expected = expected[:-1] if len(expected) < count else expected  # it leaves out the token that ends a text
            assert generator.get_sequence(row)[length:].tolist()[: len(expected)] == expected


@pytest.mark.large
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_genai_generates_the_tokens_of_transformers(name, genai):
    assert export(source=name) == 0
    tokenizer = genai.Tokenizer(genai.Model("out"))
    prompts = [
        tokenizer.encode(each).tolist() for each in ("The capital of France is", "Once upon a time, there was a")
    ]
    assert prompts[0] == transformers.AutoTokenizer.from_pretrained(name).encode("The capital of France is")
    assert_generates_alike(genai, transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), prompts)


@pytest.mark.large
@pytest.mark.parametrize("kind", ["bloom", "falcon", "gemma2", "mixtral", "gpt_oss"])
def test_genai_runs_other_architectures(kind, genai):
    model = saved(kind, **{"sliding_window": 32} if kind in ("gemma2", "mixtral", "gpt_oss") else {})
    assert export() == 0
    assert_generates_alike(genai, model, [[5, 6, 7], [8, 9, 10, 11, 12]])


@pytest.mark.large
@pytest.mark.parametrize("name", ["distilbert/distilbert-base-uncased", "facebook/dinov2-small"])
def test_published_models_pass_their_check(name):
    assert export(source=name) == 0 and len(os.listdir("out")) > 2
