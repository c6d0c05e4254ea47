"""The recipes' pages, as they are written. Quick tests give their functions small models, and large ones run it all.

`make docs` runs the page on text.
"""

import ast
import json
import re
import wave
from pathlib import Path
from pydoc_data import topics

import generate
import llama
import numpy as np
import onnxruntime
import pytest
import whisper_features
from huggingface_hub import hf_hub_download
from oracle import assert_close, parse, run

import graph_builder as gb

RECIPES = Path(__file__).parents[2] / "_doc" / "recipes"


def statements(page):
    blocks = re.findall(r"```python\n(.*?)```", (RECIPES / f"{page}.md").read_text(encoding="utf-8"), re.DOTALL)
    return ast.parse("\n".join(blocks)).body


def execute(page, body, names):
    exec(compile(ast.Module(body, []), page, "exec"), names)
    return names


def functions(page):
    return execute(page, [each for each in statements(page) if isinstance(each, ast.FunctionDef)], {"np": np, "gb": gb})


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda page: execute(page, statements(page), {})


@pytest.mark.parametrize("size", [(64, 96), (100, 40), (16, 16)])
def test_an_image_of_any_size_gets_the_labels_of_its_middle(size):
    brightness = parse("(float[1, 3, 8, 8] x) => (float[1, 6] y) { m = GlobalAveragePool(x) f = Flatten(m) "
                       "n = Neg(f) y = Concat <axis = 1> (f, n) }")  # fmt: skip
    labels = ["red", "green", "blue", "cyan", "magenta", "yellow"]
    g = functions("images")["with_labels"](brightness, labels, short_side=16, crop=8, mean=[0.5] * 3, std=[0.25] * 3)
    image = np.zeros((*size, 3), np.uint8)
    image[size[0] // 8 : -size[0] // 8, size[1] // 8 : -size[1] // 8] = color = np.array([100, 250, 30])
    names, probabilities = run(g, image=image)
    assert names.tolist() == ["green", "yellow", "cyan", "red", "blue"]
    weights = np.exp(np.r_[color / 255 - 0.5, 0.5 - color / 255] * 4)
    assert_close(probabilities, np.sort(weights / weights.sum())[:0:-1].astype(np.float32))


def small_llama():
    rng, width = np.random.default_rng(0), 16
    parts = {f"self_attn.{each}_proj": (width, width) for each in "qkvo"}
    parts |= {f"mlp.{each}_proj": (width, width) for each in ("gate", "up", "down")}
    parts |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    shapes = {f"layers.0.{name}": shape for name, shape in parts.items()} | {"embed_tokens": (50, width), "norm": width}
    weights = {f"model.{name}.weight": rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    config = {"hidden_size": width, "num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 1}
    return llama.build(config | {"rms_norm_eps": 1e-5, "rope_theta": 100}, weights)


@pytest.mark.parametrize("limit", [0, 1, 6])
def test_the_loop_gives_the_tokens_of_a_loop_in_python_and_stops_each_row_at_its_end(limit):
    recipe, decoder, prompts = functions("generating"), small_llama(), np.array([[3, 1, 4], [15, 9, 26]])
    wanted = np.array([list(generate.greedy(decoder.to_onnx(), prompt, 6)) for prompt in prompts])
    end = wanted[0, 2]
    wanted[np.cumsum(wanted == end, axis=1) > 0] = end
    recipe["keep_last_token"](decoder)
    assert decoder.var("logits").shape[1] == "min(seq, 1)"
    g = recipe["with_loop"](decoder, int(end))
    (tokens,) = run(g, input_ids=prompts, attention_mask=np.ones_like(prompts), limit=np.array(limit))
    np.testing.assert_array_equal(tokens, wanted[:, :limit])
    (alone,) = run(g, input_ids=prompts[:1], attention_mask=np.ones_like(prompts[:1]), limit=np.array(99))
    assert alone[0].tolist() == wanted[0, : wanted[0].tolist().index(end) + 1].tolist()


def test_ctc_joins_repeats_and_drops_blanks():
    nearest = gb.GraphBuilder(18)
    levels = np.array([0, -1, 1], np.float32)
    nearest.output(-abs(nearest.input("x", np.float32, (1, "n"))[..., None] - levels), "logits")
    g = functions("audio")["ctc_transcriber"](nearest, ["", "a", "b"])
    (letters,) = run(g, audio=np.float32([[3, 3, 5, 3, 7, 7, 7, 5]]))
    assert letters.tolist() == ["a", "a", "b"]


@pytest.mark.large
def test_images_agree_with_the_models_own_processor(follow):
    transformers = pytest.importorskip("transformers")
    page = follow("images")
    pixels = transformers.ConvNextImageProcessorPil.from_pretrained("microsoft/resnet-50")(
        page["photograph"], return_tensors="pt"
    )
    wanted = page["resnet"](**pixels).logits[0].softmax(0).detach().topk(5)
    assert page["names"][0] == page["labels"][wanted.indices[0]]
    np.testing.assert_allclose(page["probabilities"], wanted.values, atol=0.02)


@pytest.mark.large
def test_the_decoder_completes_a_sentence(follow):
    pytest.importorskip("transformers")
    assert follow("generating")["text"].startswith(" Paris.")


def say(phonemes, path):
    voice = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    table = json.loads(Path(hf_hub_download(voice[0], f"{voice[1]}.json")).read_bytes())["phoneme_id_map"]
    ids = [each for phoneme in f"^{phonemes}$" for each in (*table[phoneme], 0)]
    feeds = {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.float32([0, 1, 0])}
    sound = onnxruntime.InferenceSession(hf_hub_download(*voice)).run(None, feeds)[0].ravel()
    sound = np.interp(np.arange(0, len(sound), 22_050 / whisper_features.RATE), np.arange(len(sound)), sound)
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, whisper_features.RATE, 0, "NONE", ""))
        file.writeframes((sound * 32767).astype(np.int16).tobytes())


@pytest.mark.large
def test_a_synthetic_voice_is_transcribed(follow):
    pytest.importorskip("transformers")
    say("ðə wˈɛðɚ ɪz vˈɛɹi nˈaɪs tədˈeɪ.", "speech.wav")
    assert follow("audio")["text"] == " The weather is very nice today."


@pytest.mark.large
def test_librosas_features_stand_in_front_of_a_model():
    librosa, rng = pytest.importorskip("librosa"), np.random.default_rng(0)
    model, weights = gb.GraphBuilder(18), rng.normal(size=(64, 3)).astype(np.float32)
    model.output(model.input("features", np.float32, ("batch", 64, "frames")).mean(-1) @ weights)
    g = functions("audio")["with_mel_features"](model)
    for shape in (1, 512), (3, 16_000), (2, 160_001):
        audio = rng.normal(0, 0.1, shape).astype(np.float32)
        power = librosa.feature.melspectrogram(y=audio, sr=16_000, n_fft=512, hop_length=160, n_mels=64)
        assert_close(run(g, audio=audio)[0], librosa.power_to_db(power).mean(-1) @ weights, atol=1e-3)
    with pytest.raises(Exception, match=r"not.finite"):
        run(g, audio=np.full((1, 600), np.nan, np.float32))


@pytest.mark.large
def test_the_smaller_model_finds_the_same_sentences(follow):
    pytest.importorskip("transformers")
    prose = " ".join(line for line in "\n".join(topics.topics.values()).splitlines() if line[:1].isalpha())
    sentences = [each for each in dict.fromkeys(prose.split(". ")) if 40 < len(each) < 120]
    Path("sentences.txt").write_text("\n".join(sentences), encoding="utf-8")
    page = follow("shrinking")
    assert page["megabytes"] < 30
    assert page["error"] < 0.1
    assert page["same"] > 0.8
