"""`genai_config.json`, from which onnxruntime-genai learns how to run a decoder."""

from typing import Any

from graph_builder.frontends.transformers.interfaces import PAST, PRESENT, Decoder
from graph_builder.ir.model import Model

_USUAL_CONTEXT = 2048  # for a model that names no limit
# The settings of a search that have the same name in transformers.
_SEARCH = (
    "do_sample length_penalty min_length no_repeat_ngram_size num_beams repetition_penalty temperature top_k top_p"
)


def genai_config(decoder: Decoder, model: Model) -> dict[str, Any] | None:
    """None for a cache that it cannot hold."""
    shapes = [each.shape for each in decoder.cache.values()]
    if shapes[::2] != shapes[1::2]:
        return None
    config, generation = decoder.config, decoder.model.generation_config
    _, groups, _, head_size = decoder.cache["0.key"].shape
    inputs = {value.name: value.name for value in model.graph.inputs if not value.name.startswith(PAST)}
    ends = next((each.eos_token_id for each in (generation, config) if _has(each, "eos_token_id")), config.vocab_size)
    tokens = {"bos_token_id": 0, "eos_token_id": ends, "pad_token_id": ends[0] if isinstance(ends, list) else ends}
    tokens |= {name: getattr(generation, name) for name in ("bos_token_id", "pad_token_id") if _has(generation, name)}
    length = getattr(config, "max_position_embeddings", None) or _USUAL_CONTEXT
    if decoder.rotations:  # past this length transformers reads the whole text again, with other frequencies
        length = config.rope_parameters.get("original_max_position_embeddings", length)
    return {
        "model": {
            "type": "decoder",
            "vocab_size": model.graph.outputs[0].shape[-1],  # type: ignore[index]
            "context_length": length,
            **tokens,
            "decoder": {
                "filename": "model.onnx",
                "session_options": {"provider_options": []},
                "num_hidden_layers": len(decoder.cache) // 2,
                "num_attention_heads": getattr(config, "num_attention_heads", groups),
                "num_key_value_heads": groups,
                "head_size": head_size,
                "hidden_size": config.hidden_size,
                "inputs": inputs | {f"past_{kind}_names": f"{PAST}.%d.{kind}" for kind in ("key", "value")},
                "outputs": {"logits": "logits"}
                | {f"present_{kind}_names": f"{PRESENT}.%d.{kind}" for kind in ("key", "value")},
            },
        },
        "search": {
            "max_length": length,
            "past_present_share_buffer": any(node.op_type == "GroupQueryAttention" for node in model.graph),
            **{name: getattr(generation, name) for name in _SEARCH.split() if _has(generation, name)},
        },
    }


def _has(config: Any, name: str) -> bool:
    return getattr(config, name, None) is not None
