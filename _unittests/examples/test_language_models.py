"""The two language models against NumPy forward passes, with small random weights, and with their published ones."""

import subprocess
import sys
from pathlib import Path

import generate
import gpt2
import llama
import numpy as np
import onnx
import pytest
from oracle import assert_close, runtime

WIDTH, HEADS, KV_HEADS, HIDDEN, LAYERS, VOCABULARY = 24, 4, 2, 40, 2, 50
HEAD_SIZE = WIDTH // HEADS
GPT2 = {"n_embd": WIDTH, "n_head": HEADS, "n_layer": LAYERS, "layer_norm_epsilon": 1e-5}
LLAMA = {
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "num_hidden_layers": LAYERS,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
}


def random_weights(shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def gpt2_weights():
    sizes = {"ln_1": (WIDTH,), "ln_2": (WIDTH,), "attn.c_attn": (WIDTH, 3 * WIDTH), "attn.c_proj": (WIDTH, WIDTH)}
    sizes |= {"mlp.c_fc": (WIDTH, HIDDEN), "mlp.c_proj": (HIDDEN, WIDTH)}
    parts = {f"h.{i}.{name}": shape for i in range(LAYERS) for name, shape in sizes.items()} | {"ln_f": (WIDTH,)}
    shapes = {"transformer.wte.weight": (VOCABULARY, WIDTH), "transformer.wpe.weight": (16, WIDTH)}
    for name, shape in parts.items():
        shapes |= {f"transformer.{name}.weight": shape, f"transformer.{name}.bias": shape[-1:]}
    return random_weights(shapes)


def llama_weights():
    sizes = {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,), "mlp.down_proj": (WIDTH, HIDDEN)}
    sizes |= {f"self_attn.{each}_proj": (KV_HEADS * HEAD_SIZE if each in "kv" else WIDTH, WIDTH) for each in "qkvo"}
    sizes |= {"mlp.gate_proj": (HIDDEN, WIDTH), "mlp.up_proj": (HIDDEN, WIDTH)}
    shapes = {f"model.layers.{i}.{name}.weight": shape for i in range(LAYERS) for name, shape in sizes.items()}
    return random_weights(shapes | {"model.embed_tokens.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)})


def causal_attention(query, key, value):
    """Each is [batch, seq, heads, head size]."""
    key, value = (np.repeat(each, HEADS // each.shape[2], axis=2) for each in (key, value))
    scores = np.einsum("bqhd,bkhd->bhqk", query, key) / np.sqrt(HEAD_SIZE)
    shares = np.tril(np.exp(scores - scores.max(-1, keepdims=True)))
    return np.einsum("bhqk,bkhd->bqhd", shares / shares.sum(-1, keepdims=True), value).reshape(*query.shape[:2], WIDTH)


def gpt2_forward(weights, ids):
    w = {name.removeprefix("transformer."): array.astype(np.float64) for name, array in weights.items()}

    def norm(x, name):
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return scaled * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][ids] + w["wpe.weight"][: ids.shape[1]]
    for i in range(LAYERS):
        parts = np.split(linear(norm(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn"), 3, axis=-1)
        x = x + linear(causal_attention(*(each.reshape(*ids.shape, HEADS, -1) for each in parts)), f"h.{i}.attn.c_proj")
        h = linear(norm(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc")
        x = x + linear(h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))), f"h.{i}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


def llama_forward(weights, ids):
    w = {name[len("model.") : -len(".weight")]: array.astype(np.float64) for name, array in weights.items()}
    turns = np.exp(1j * np.arange(ids.shape[1])[:, None, None] * 100 ** -(np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE))

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * w[name]

    def rotated(x):
        real, imaginary = np.split(x, 2, axis=-1)
        z = (real + 1j * imaginary) * turns
        return np.concatenate([z.real, z.imag], axis=-1)

    x = w["embed_tokens"][ids]
    for at in (f"layers.{i}" for i in range(LAYERS)):
        h = norm(x, f"{at}.input_layernorm")
        q, k, v = ((h @ w[f"{at}.self_attn.{each}_proj"].T).reshape(*ids.shape, -1, HEAD_SIZE) for each in "qkv")
        x = x + causal_attention(rotated(q), rotated(k), v) @ w[f"{at}.self_attn.o_proj"].T
        h = norm(x, f"{at}.post_attention_layernorm")
        gate = h @ w[f"{at}.mlp.gate_proj"].T
        x = x + (gate / (1 + np.exp(-gate)) * (h @ w[f"{at}.mlp.up_proj"].T)) @ w[f"{at}.mlp.down_proj"].T
    return norm(x, "norm") @ w["embed_tokens"].T


MODELS = {
    "gpt2": (gpt2.build, GPT2, gpt2_weights, gpt2_forward),
    "llama": (llama.build, LLAMA, llama_weights, llama_forward),
}


@pytest.mark.parametrize("opset", [13, 17, 23])
@pytest.mark.parametrize("name", MODELS)
def test_logits_match_numpy_when_the_tokens_come_in_pieces(name, opset):
    build, config, make_weights, forward = MODELS[name]
    weights, ids = make_weights(), np.random.default_rng(1).integers(VOCABULARY, size=(2, 8))
    model = build(config, weights, opset).to_onnx()
    onnx.checker.check_model(model, full_check=True)
    session, pieces = runtime(model), []
    cache = generate.empty_cache(session, batch=2)
    for piece in np.split(ids, [4, 5], axis=1):
        logits, *present = session.run(None, {"input_ids": piece, **cache})
        cache = dict(zip(cache, present, strict=True))
        pieces.append(logits)
    assert_close(np.concatenate(pieces, axis=1), forward(weights, ids).astype(np.float32))


@pytest.mark.parametrize("opset", [17, 23])
@pytest.mark.parametrize("name", MODELS)
def test_every_value_has_a_full_shape_in_three_symbols(name, opset):
    build, config, make_weights, _ = MODELS[name]
    g = build(config, make_weights(), opset)
    for value in (value for node in g.graph for value in node.outputs if value.name):
        for size in g.get_shape(value.name):
            assert isinstance(size, int) or size.symbols <= {"batch", "seq", "past"}, value
    assert g.get_shape("present_key_1")[2] == "past + seq"


@pytest.mark.large
@pytest.mark.parametrize(("name", "word"), [("distilgpt2", "five"), ("smollm2", "five")])
def test_published_weights_write_the_same_text_at_both_opsets(name, word):
    texts = {generate.generate(name, opset, "One, two, three, four,", 4) for opset in (17, 23)}
    assert len(texts) == 1
    assert word in texts.pop()


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_saving_smollm2_takes_less_memory_than_its_checkpoint(tmp_path):
    program = f"""
import json, llama
from huggingface_hub import hf_hub_download
repository = {generate.MODELS["smollm2"][0]!r}
config, checkpoint = (hf_hub_download(repository, name) for name in ("config.json", "model.safetensors"))
llama.build(json.load(open(config)), checkpoint).save({str(tmp_path / "m.onnx")!r})
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    peak = 1024 * int(subprocess.check_output([sys.executable, "-c", program], cwd=Path(llama.__file__).parent))
    assert peak < (tmp_path / "m.onnx").stat().st_size < 275e6
