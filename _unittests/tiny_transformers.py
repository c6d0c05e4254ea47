"""Models of transformers with random weights and a few narrow layers, and transformers as the oracle of decoders."""

import inspect

import numpy as np
import torch
import transformers

SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 64,
    "sliding_window": 4,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "moe_intermediate_size": 16,
    "num_local_experts": 4,
    "num_experts": 4,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
}


def tiny(kind, auto="AutoModelForCausalLM", **settings):
    usual = transformers.AutoConfig.for_model(kind)
    sizes = {
        usual.attribute_map.get(name, name): size
        for name, size in SIZES.items()
        if usual.attribute_map.get(name, name) in vars(usual)
    }
    torch.manual_seed(0)
    return getattr(transformers, auto).from_config(transformers.AutoConfig.for_model(kind, **sizes | settings)).eval()


def output_names(g):
    return [value.name for value in g.graph.outputs]


def steps(model, mask, lengths):
    """For a batch that is read in chunks of these lengths: the feeds but for the cache, and transformers' logits."""
    mask = torch.tensor(mask)
    tokens = torch.randint(3, model.config.get_text_config().vocab_size, mask.shape, generator=torch.manual_seed(1))
    positions, cache, start = (mask.cumsum(1) - 1).clamp(min=0), None, 0
    for end in np.cumsum(lengths):
        inputs = {"input_ids": tokens[:, start:end], "attention_mask": mask[:, :end]}
        if "position_ids" in inspect.signature(model.forward).parameters:
            inputs["position_ids"] = positions[:, start:end]
        with torch.no_grad():
            outputs = model(**inputs, cache=cache, use_cache=True)
        cache, start = outputs.cache, end
        yield {name: each.contiguous().numpy() for name, each in inputs.items()}, outputs.logits.float().numpy()


def zero_cache(session, batch, length=0, dtype=np.float32):
    pasts = [each for each in session.get_inputs() if each.name.startswith("past_key_values.")]
    return {each.name: np.zeros((batch, each.shape[1], length, each.shape[3]), dtype) for each in pasts}


# Padding on the left, none, and on the right of a prompt, as onnxruntime-genai has it. Then one token at a time.
BATCHES = [
    ([[0, 0, 0, 1, 1, 1, 1, 1, 1, 1], [1] * 10, [1, 1, 1, 0, 0, 1, 1, 1, 1, 1]], [5, 1, 3, 1]),
    ([[0, 1, 1]], [1, 1, 1]),
]


def assert_decodes_alike(model, session, tolerance=2e-4, dtype=np.float32):
    for mask, lengths in BATCHES:
        cache = zero_cache(session, len(mask), dtype=dtype)
        for feeds, expected in steps(model, mask, lengths):
            logits, *presents = session.run(None, feeds | cache)
            np.testing.assert_allclose(logits, expected, 0, tolerance * np.abs(expected).max())
            cache = dict(zip(cache, presents, strict=True))
            assert {each.shape[2] for each in presents} == {feeds["attention_mask"].shape[1]}


def assert_decodes_in_place(model, session):
    """Each past and its present are one long buffer, whose unused end holds large numbers."""
    import onnxruntime

    for mask, lengths in BATCHES:
        buffers = {name: each + 1e4 for name, each in zero_cache(session, len(mask), 17).items()}
        values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(each) for name, each in buffers.items()}
        for feeds, expected in steps(model, mask, lengths):
            binding = session.io_binding()
            binding.bind_output("logits")
            for name, each in feeds.items():
                binding.bind_cpu_input(name, each)
            for name, value in values.items():
                binding.bind_ortvalue_input(name, value)
                binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)
            session.run_with_iobinding(binding)
            np.testing.assert_allclose(binding.get_outputs()[0].numpy(), expected, 0, 2e-4 * np.abs(expected).max())
