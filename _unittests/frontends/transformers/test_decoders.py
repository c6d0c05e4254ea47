import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from like_torch import both_captures  # noqa: E402, F401
from oracle import op_types, runtime  # noqa: E402
from tiny_transformers import assert_decodes_alike, assert_decodes_in_place, output_names, tiny  # noqa: E402

import graph_builder as gb  # noqa: E402

LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16}
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 8, "long_factor": [3.0] * 8}
PLAIN = "llama mistral qwen2 qwen3 gemma2 gemma3_text phi gpt2 gpt_neox falcon gpt_bigcode olmo2 granite cohere mixtral"
IN_PLACE = [
    *((kind, {}) for kind in PLAIN.split()),
    ("llama", {"attn_implementation": "eager"}),
    ("gptj", {"rotary_dim": 8}),
    ("opt", {"ffn_dim": 32, "word_embed_proj_dim": 64}),
    ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 6}),
]
COPYING = [
    ("bloom", {}),
    ("gpt_oss", {}),
    ("deepseek_v3", LATENT | {"head_dim": 8, "num_key_value_heads": 4, "n_group": 1, "topk_group": 1}),
]


@pytest.mark.parametrize(("kind", "settings"), IN_PLACE + COPYING, ids=[kind for kind, _ in IN_PLACE + COPYING])
def test_a_decoder_gives_the_logits_of_transformers(kind, settings):
    model = tiny(kind, **settings)
    g = gb.from_transformers(model)
    assert_decodes_alike(model, runtime(g.to_onnx()))
    optimized = gb.optimize(g, target="onnxruntime")
    assert_decodes_alike(model, session := runtime(optimized))
    if (kind, settings) in IN_PLACE:
        assert op_types(optimized).count("GroupQueryAttention") == 2
        assert_decodes_in_place(model, session.default)


@pytest.mark.usefixtures("both_captures")
def test_the_cache_has_the_usual_names_under_either_capture():
    model = tiny("llama", num_hidden_layers=1)
    g = gb.from_transformers(model)
    cache = ["past_key_values.0.key", "past_key_values.0.value"]
    assert g.input_names == ["input_ids", "attention_mask", "position_ids", *cache]
    assert output_names(g) == ["logits", "present.0.key", "present.0.value"]
    assert g.var(cache[0]).shape == ("batch", 2, "past", 16)
    assert g.var("model.layers.0.mlp.up_proj.weight").shape == (48, 64)
    assert_decodes_in_place(model, runtime(gb.optimize(g, target="onnxruntime")).default)


@pytest.mark.parametrize(("opset", "target"), [(18, None), (23, None), (23, "onnxruntime-1.18")])
def test_a_decoder_at_other_opsets_and_targets(opset, target):
    model = tiny("mistral")
    optimized = gb.optimize(gb.from_transformers(model, opset=opset), target=target)
    assert {node.domain for node in optimized.graph.node} == {""}
    assert_decodes_alike(model, runtime(optimized))


def test_a_decoder_in_float16():
    model = tiny("llama").half()
    optimized = gb.optimize(gb.from_transformers(model), target="onnxruntime")
    assert "GroupQueryAttention" in op_types(optimized)
    assert_decodes_alike(model, runtime(optimized).default, 1e-2, np.float16)


def test_the_users_model_stays_as_it_was():
    model = tiny("phi3", rope_parameters=LONG_ROPE, original_max_position_embeddings=2, resid_pdrop=0.5).train()

    def state():
        tensors = [each.tolist() for each in model.buffers()]
        return tensors, model.config.to_dict(), [(each.training, sorted(vars(each))) for each in model.modules()]

    before, seed = state(), torch.get_rng_state()
    g = gb.from_transformers(model)
    assert state() == before and torch.equal(seed, torch.get_rng_state())
    assert_decodes_alike(model.eval(), runtime(g.to_onnx()))


@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [
        ("mamba", {}, "more than keys and values"),
        ("bert", {}, "no cache"),
        ("moshi", {"ffn_dim": 32}, "sliding window is in its cache alone"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, "'dynamic'"),
    ],
)
def test_what_cannot_be_served_is_refused(kind, settings, reason):
    with pytest.raises(gb.UnsupportedError, match=reason):
        gb.from_transformers(tiny(kind, **settings))


def test_a_decoder_runs_inside_a_loop():
    model, g = tiny("gpt2"), gb.GraphBuilder(23)
    decoder, prompt = gb.from_transformers(model), g.input("prompt", np.int64, (1, "length"))

    def step(_, state):
        tokens, ids, *cache = state
        mask = np.ones_like(tokens)
        logits, *cache = g.embed(decoder, ids, mask, mask.cumsum(axis=1)[:, -ids.shape[1] :] - 1, *cache)
        ids = gb.op.ArgMax(logits[:, -1], axis=1)
        return np.hstack([tokens, ids]), ids, *cache

    empty = [g.constant(np.zeros((1, 4, 0, 16), np.float32))] * 4
    g.output(gb.fori_loop(0, 5, step, (prompt, prompt, *empty))[0], "tokens")
    expected = model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=5)
    np.testing.assert_array_equal(runtime(g.to_onnx()).run(None, {"prompt": np.array([[5, 6, 7]])})[0], expected)
