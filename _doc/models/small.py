"""Small models with random weights, unoptimized, from both of PyTorch's exporters. They show what exporters write."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch_export import Feeds, Recipe, write

_EXPORTERS: dict[str, dict[str, Any]] = {
    "dynamo": {"opset_version": 18, "optimize": False, "external_data": False},
    "script": {"opset_version": 14, "dynamo": False},
}
_WORDS, _WIDTH = 64, 32
_SIZES = {"vocab_size": _WORDS, "hidden_size": _WIDTH, "intermediate_size": 64, "num_attention_heads": 4}
_TEXT_AXES = {"input_ids": {0: "batch", 1: "seq"}, "attention_mask": {0: "batch", 1: "seq"}}


def _hidden(model: Any, **feeds: Any) -> Any:
    return model(**feeds).last_hidden_state


def _tokens(*lengths: int, padded_left: bool = False) -> dict[str, Any]:
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    return {"input_ids": torch.randint(_WORDS, mask.shape), "attention_mask": mask.flip(1) if padded_left else mask}


def _recipe(model: Any, axes: dict[str, dict[int, str]], *feeds: Feeds) -> Recipe:
    for weight in model.parameters():  # a bias of zeros or a scale of ones would be optimized away
        weight.data += 0.05 * torch.randn_like(weight)
    return Recipe(model, _hidden, ["hidden"], axes, feeds[0], {str(index): each for index, each in enumerate(feeds)})


def bert() -> Recipe:
    config = transformers.BertConfig(**_SIZES, num_hidden_layers=2, max_position_embeddings=64)
    return _recipe(transformers.BertModel(config, add_pooling_layer=False), _TEXT_AXES, _tokens(7, 5, 2), _tokens(4))


def llama(layers: int = 2) -> Recipe:
    config = transformers.LlamaConfig(**_SIZES, num_hidden_layers=layers, num_key_value_heads=2, use_cache=False)
    feeds = _tokens(7, 5, 2), _tokens(4), _tokens(6, 3, padded_left=True)
    return _recipe(transformers.LlamaModel(config), _TEXT_AXES, *feeds)


def t5() -> Recipe:
    config = transformers.T5Config(
        vocab_size=_WORDS, d_model=_WIDTH, d_kv=8, d_ff=64, num_layers=2, num_heads=4, use_cache=False
    )
    config._attn_implementation = "eager"  # PyTorch cannot export its other one
    feeds = [
        _tokens(*lengths) | {"decoder_input_ids": torch.randint(_WORDS, (len(lengths), target))}
        for lengths, target in (((7, 5, 2), 6), ((4,), 2))
    ]
    return _recipe(transformers.T5Model(config), _TEXT_AXES | {"decoder_input_ids": {0: "batch", 1: "target"}}, *feeds)


def resnet() -> Recipe:
    model = transformers.ResNetModel(transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[2, 2]))
    feeds = [{"pixel_values": torch.randn(batch, 3, 32, 32)} for batch in (3, 1)]
    return _recipe(model, {"pixel_values": {0: "batch"}}, *feeds)


def _make(recipe: Callable[[], Recipe], exporter: str, path: Path) -> None:
    write(path, recipe(), **_EXPORTERS[exporter])


MODELS: dict[str, Callable[[Path], None]] = {
    **{f"{net.__name__}_{how}": partial(_make, net, how) for net in (bert, llama, resnet, t5) for how in _EXPORTERS},
    "llama_deep_dynamo": partial(_make, partial(llama, 32), "dynamo"),
}
