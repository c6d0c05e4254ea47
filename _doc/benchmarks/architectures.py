"""Small PyTorch models of well-known architectures, with random weights, and inputs of any size for them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers

_SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": 2}
_TEXT = _SIZES | {"vocab_size": 300, "pad_token_id": 0}
_DECODER: dict[str, Any] = _TEXT | {"num_key_value_heads": 2, "head_dim": 16, "use_cache": False}
_BART = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 128, "decoder_ffn_dim": 128}
_STAGES = {"hidden_sizes": [16, 32, 32, 64], "depths": [1, 1, 1, 1]}


class Case(NamedTuple):
    module: Any
    inputs: Callable[[int, int], dict[str, Any]]  # from a batch size and a length

    @property
    def free(self) -> dict[str, dict[int, str]]:
        inputs = self.inputs(2, 8)
        return {name: {0: "batch"} | ({} if each.ndim == 4 else {1: "length"}) for name, each in inputs.items()}


def _text(batch: int, length: int) -> dict[str, Any]:
    mask = torch.arange(length) < length - torch.arange(batch)[:, None]
    return {"input_ids": torch.randint(4, 300, (batch, length)), "attention_mask": mask.long()}


def _translation(batch: int, length: int) -> dict[str, Any]:
    return _text(batch, length) | {"decoder_input_ids": torch.randint(4, 300, (batch, length))}


def _image(batch: int, length: int) -> dict[str, Any]:
    return {"pixel_values": torch.randn(batch, 3, 64, 64)}


def _sound(batch: int, length: int) -> dict[str, Any]:
    return {"input_values": torch.randn(batch, 50 * length)}


def _configured(kind: str, inputs: Any, task: Any = "", **settings: Any) -> Case:
    config = transformers.AutoConfig.for_model(kind, **settings)
    return Case(getattr(transformers, f"AutoModel{task}").from_config(config), inputs)


class _Speech(torch.nn.Module):  # type: ignore[misc]
    """A spectrogram, and recurrent layers over it."""

    def __init__(self) -> None:
        super().__init__()
        self.context, self.head = torch.nn.GRU(33, 32, 2, bidirectional=True), torch.nn.Linear(64, 28)

    def forward(self, input_values: Any) -> tuple[Any]:
        spectrum = torch.stft(input_values, 64, 32, window=torch.hann_window(64), return_complex=True)
        return (self.head(self.context(spectrum.abs().permute(2, 0, 1))[0]).log_softmax(-1),)


_decoder = partial(_configured, inputs=_text, task="ForCausalLM", **_DECODER)
_CASES: dict[str, Callable[[], Case]] = {
    "bert": partial(_configured, "bert", _text, **_TEXT),
    "mpnet": partial(_configured, "mpnet", _text, **_TEXT),
    "llama": partial(_decoder, "llama"),
    "gemma2": partial(_decoder, "gemma2", sliding_window=6),
    "gpt_neox": partial(_decoder, "gpt_neox"),
    "qwen3_moe": partial(_decoder, "qwen3_moe", num_experts=4, num_experts_per_tok=2, moe_intermediate_size=32),
    "bart": partial(_configured, "bart", _translation, d_model=64, vocab_size=300, use_cache=False, **_BART),
    "hubert": partial(
        _configured, "hubert", _sound, conv_dim=[16, 16], conv_kernel=[10, 3], conv_stride=[5, 2], **_SIZES
    ),
    "dinov2": partial(_configured, "dinov2", _image, image_size=64, patch_size=16, **_SIZES),
    "swinv2": partial(_configured, "swinv2", _image, image_size=64, depths=[2, 2], num_heads=[2, 4], window_size=4),
    "resnet": partial(_configured, "resnet", _image, embedding_size=16, **_STAGES),
    "convnextv2": partial(_configured, "convnextv2", _image, **_STAGES),
    "speech": lambda: Case(_Speech(), _sound),
}
SMALL = list(_CASES)


def small(name: str) -> Case:
    torch.manual_seed(0)
    case = _CASES[name]()
    for weight in case.module.eval().parameters():  # a bias of zeros or a scale of ones would hide a mistake
        weight.data += 0.05 * torch.randn_like(weight)
    return case


def published(name: str) -> Case:
    module = transformers.AutoModel.from_pretrained(name).eval()
    is_vision = module.main_input_name == "pixel_values"
    return Case(module, (lambda batch, _: {"pixel_values": torch.randn(batch, 3, 224, 224)}) if is_vision else _text)
