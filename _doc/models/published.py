"""Published models with their real weights, as PyTorch exports them by default. Time and accuracy are measured on them.

Each has four `fit` inputs, which may guide a lossy change, and four `test` inputs, which judge it. The decoder also has
`step`: one token after 512.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data import topics
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from torch_export import Feeds, Recipe, write

_LABELS = [f"{purpose}.{index}" for purpose in ("fit", "test") for index in range(4)]


def _stored(sample: Callable[[np.random.Generator], Feeds]) -> dict[str, Feeds]:
    return {label: sample(np.random.default_rng(seed)) for seed, label in enumerate(_LABELS)}


def _prose(rng: np.random.Generator, count: int) -> str:
    """So many words of Python's language reference, without its tables and code."""
    lines = "\n".join(topics.topics.values()).splitlines()
    words = [word for line in lines if line.count(" ") > 8 and not line.startswith(" ") for word in line.split()]
    return " ".join(words[rng.integers(len(words) - count) :][:count])


def _photograph(rng: np.random.Generator) -> Feeds:
    images = load_sample_images().images
    image = images[rng.integers(len(images))]
    row, column = rng.integers(np.subtract(image.shape[:2], 224))
    crop = torch.tensor(image[row:, column:][:224, :224]) / 255
    normalized = (crop - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    return {"pixels": normalized.permute(2, 0, 1)[None].contiguous()}


def _babble(rng: np.random.Generator) -> Any:
    """Random phonemes in a synthetic voice, taken from its 22,050 Hz to 16,000."""
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    count, without_noise = 200, np.array([0, 1, 0], np.float32)
    feeds = {"input": rng.integers(14, 40, (1, count)), "input_lengths": np.array([count]), "scales": without_noise}
    wave = onnxruntime.InferenceSession(path).run(None, feeds)[0].ravel()
    length = len(wave) * 16_000 // 22_050
    return np.fft.irfft(np.fft.rfft(wave), length) * length / len(wave)


def _with_one_output(model: Any, forward: Callable[..., Any], name: str, stored: dict[str, Feeds]) -> Recipe:
    return Recipe(model, forward, [name], {}, stored[_LABELS[0]], stored)


def distilbert() -> Recipe:
    name = "distilbert/distilbert-base-uncased"
    tokenize, axes = transformers.AutoTokenizer.from_pretrained(name), {0: "batch", 1: "seq"}
    inputs = {"input_ids": axes, "attention_mask": axes}

    def sample(rng: np.random.Generator) -> Feeds:
        batch = tokenize([_prose(rng, 80), _prose(rng, 50)], padding=True, return_tensors="pt")
        return {key: batch[key] for key in inputs}

    model = transformers.AutoModel.from_pretrained(name)
    return _with_one_output(model, lambda m, **feeds: m(**feeds)[0], "hidden", _stored(sample))._replace(axes=inputs)


def dinov2() -> Recipe:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return _with_one_output(model, lambda m, pixels: m(pixels).pooler_output, "features", _stored(_photograph))


def resnet18() -> Recipe:
    """timm's weights in the same architecture from transformers, which spares installing torchvision."""
    sizes = {"hidden_sizes": [64, 128, 256, 512], "depths": [2] * 4, "layer_type": "basic", "num_labels": 1000}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes))
    places = {"conv1": "resnet.embedder.embedder.convolution", "bn1": "resnet.embedder.embedder.normalization"}
    places["fc"] = "classifier.1"
    for stage, block, (step, kind) in (
        (s, b, k) for s in range(4) for b in range(2) for k in enumerate(("conv", "bn"))
    ):
        theirs, ours = f"layer{stage + 1}.{block}", f"resnet.encoder.stages.{stage}.layers.{block}"
        part = ("convolution", "normalization")[step]
        places |= {f"{theirs}.{kind}{index + 1}": f"{ours}.layer.{index}.{part}" for index in range(2)}
        places[f"{theirs}.downsample.{step}"] = f"{ours}.shortcut.{part}"
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    split = {key.rpartition("."): tensor for key, tensor in weights.items()}
    model.load_state_dict({f"{places[layer]}.{name}": tensor for (layer, _, name), tensor in split.items()})
    return _with_one_output(model, lambda m, pixels: m(pixels).logits, "features", _stored(_photograph))


def whisper_encoder() -> Recipe:
    name = "openai/whisper-tiny"
    extract = partial(transformers.AutoFeatureExtractor.from_pretrained(name), sampling_rate=16_000)
    stored = _stored(lambda rng: {"mel": extract(_babble(rng), return_tensors="pt").input_features})
    return _with_one_output(
        transformers.AutoModel.from_pretrained(name).encoder, lambda m, mel: m(mel)[0], "hidden", stored
    )


def _cached(model: Any, input_ids: Any, attention_mask: Any, **past: Any) -> list[Any]:
    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[f"past_key_{layer}"], past[f"past_value_{layer}"], layer)
    logits = model(input_ids, attention_mask=attention_mask, past_key_values=cache, use_cache=True).logits
    return [logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))]


def smollm() -> Recipe:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    caches = [f"{kind}_{layer}" for layer in range(model.config.num_hidden_layers) for kind in ("key", "value")]

    def sample(rng: np.random.Generator, read: int = 1, new: int = 128, batch: int = 1) -> Feeds:
        ids = tokenize(_prose(rng, read + new), return_tensors="pt").input_ids[:, : read + new].repeat(batch, 1)
        with torch.no_grad():
            _, *past = _cached(model, ids[:, :read], None)
        feeds = {"input_ids": ids[:, read:], "attention_mask": torch.ones_like(ids)}
        feeds |= {f"past_{each}": tensor for each, tensor in zip(caches, past, strict=True)}
        return {key: tensor.contiguous() for key, tensor in feeds.items()}

    axes = {"input_ids": {0: "batch", 1: "seq"}, "attention_mask": {0: "batch", 1: "total"}}
    axes |= {f"past_{each}": {0: "batch", 2: "past"} for each in caches}
    rng, outputs = np.random.default_rng(len(_LABELS)), ["logits", *(f"present_{each}" for each in caches)]
    return Recipe(model, _cached, outputs, axes, sample(rng, 5, 3, 2), _stored(sample) | {"step": sample(rng, 512, 1)})


def _make(recipe: Callable[[], Recipe], path: Path) -> None:
    write(path, recipe())


MODELS: dict[str, Callable[[Path], None]] = {
    each.__name__: partial(_make, each) for each in (distilbert, dinov2, resnet18, whisper_encoder, smollm)
}
