"""For each kind of model: its inputs and outputs by name, their free sizes, and sample inputs."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import transformers
from transformers.cache_utils import DummyLayer, DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from graph_builder.builder.facade import GraphBuilder
from graph_builder.dsl.assertions import failure_flag
from graph_builder.errors import GraphBuilderError, UnsupportedError, some_of
from graph_builder.frontends.torch.entry import from_torch

Tensors = dict[str, Any]
PAST, PRESENT = "past_key_values", "present"
_TOKENS = {0: "batch", 1: "sequence"}


class Interface:
    """A model as a function from named tensors to named tensors."""

    def __init__(self, model: Any) -> None:
        self.model, self.config = model, model.config.get_text_config()
        self._parameters = inspect.signature(model.forward).parameters
        self.rotations = [each for each in model.modules() if "longrope" in str(getattr(each, "rope_type", ""))]
        if any("dynamic" in str(getattr(each, "rope_type", "")) for each in model.modules()):
            raise self.refusal("its rotary embedding is 'dynamic', and so depends on the inputs of earlier calls.")

    def __call__(self, inputs: Tensors) -> Tensors:
        flags = {"use_cache": False} if "use_cache" in self._parameters else {}
        outputs = self.model(**inputs, **flags, return_dict=True)
        return {name: each for name, each in outputs.items() if isinstance(each, torch.Tensor)}

    def samples(self) -> Iterator[Tensors]:
        """Inputs of several sizes. The first is the example for the capture."""
        raise NotImplementedError

    def free_sizes(self, name: str) -> Mapping[int, str]:
        raise NotImplementedError

    def run(self, inputs: Tensors) -> Tensors:
        with self._running(inputs):
            return self(inputs)

    @contextmanager
    def _running(self, names: Iterable[str]) -> Iterator[None]:
        try:
            with torch.no_grad():
                yield
        except Exception as error:
            raise self.refusal(f"it does not run on {some_of(names, 3)}: {error}") from error

    def refusal(self, reason: str) -> UnsupportedError:
        return UnsupportedError(f"cannot convert a {type(self.model).__name__}, since {reason}")

    def convert(self, opset: int) -> GraphBuilder:
        example = next(self.samples())
        names, outputs = list(example), list(self.run(example))
        g = from_torch(
            _Flattened(self, names),
            (list(example.values()),),
            dynamic_shapes=([dict(self.free_sizes(name)) for name in names],),
            input_names=names,
            output_names=outputs,
            opset=opset,
        )
        for name, axis in ((names[0], axis) for axis in self.free_sizes(names[0])):
            g.assume(g.var(name).shape[axis] >= 1)  # transformers fails on empty inputs too
        return g


class _Flattened(torch.nn.Module):  # type: ignore[misc]
    """What is captured. It has the model's own children, so that weights and scopes keep their paths."""

    def __init__(self, interface: Interface, names: list[str]) -> None:
        super().__init__()
        self._interface, self._names = interface, names
        for table in "_modules", "_parameters", "_buffers", "_non_persistent_buffers_set":
            object.__setattr__(self, table, getattr(interface.model, table))

    def forward(self, inputs: list[Any]) -> list[Any]:
        for module in self._interface.rotations:  # LongRoPE writes to these before each use, so they are no state
            module._buffers.update({name: each.clone() for name, each in module._buffers.items()})
        return list(self._interface(dict(zip(self._names, inputs, strict=True))).values())


class TextEncoder(Interface):
    def samples(self) -> Iterator[Tensors]:
        for batch, length in (2, 7), (1, 1), (3, 12):
            mask = (torch.arange(length) < length - 2 * torch.arange(batch)[:, None]).long()
            inputs = {"input_ids": _tokens(self.config, batch, length), "attention_mask": mask}
            if isinstance(end := getattr(self.config, "eos_token_id", None), int):  # some heads read this token
                inputs["input_ids"][range(batch), mask.sum(1) - 1] = end % self.config.vocab_size
            if (getattr(self.config, "type_vocab_size", None) or 0) > 1:
                inputs["token_type_ids"] = (torch.arange(length) > 3) * mask
            yield {name: each for name, each in inputs.items() if name in self._parameters}

    def free_sizes(self, name: str) -> Mapping[int, str]:
        return _TOKENS


class ImageModel(Interface):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        size = getattr(model.config, "image_size", None) or 224
        self._size, self._is_resizable = (size, size) if isinstance(size, int) else tuple(size), True

    def samples(self) -> Iterator[Tensors]:
        (height, width), channels = self._size, getattr(self.model.config, "num_channels", 3)
        other = (min(height, 224) + 64, min(width, 224) + 32) if self._is_resizable else self._size
        for batch, size in (2, other), (1, self._size):
            pixels = torch.randn(batch, channels, *size, generator=torch.Generator().manual_seed(batch))
            yield {"pixel_values": pixels.to(self.model.dtype)}

    def free_sizes(self, name: str) -> Mapping[int, str]:
        return {0: "batch", 2: "height", 3: "width"} if self._is_resizable else {0: "batch"}

    def convert(self, opset: int) -> GraphBuilder:
        """The height and the width are free if the model takes another size, and that graph serves its usual one."""
        *_, usual = self.samples()
        try:
            # Told that they are traced, models interpolate their position embeddings even at the usual size.
            with patch.object(torch.jit, "is_tracing", lambda: True):
                g = super().convert(opset)
            if any(map(failure_flag, g.graph)):
                g.run(usual)
            return g
        except GraphBuilderError:
            self._is_resizable = False
        return super().convert(opset)


class _Past(DynamicLayer):  # type: ignore[misc]
    """One layer's cache. It keeps every token: a sliding window is left to the mask."""

    def __init__(self, keys: Any, values: Any) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, True

    def get_seq_length(self) -> Any:
        return self.keys.shape[2]  # transformers' own asks whether it is empty, which a capture would take as fixed


class Decoder(Interface):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        with self._running(["input_ids"]):
            cache = getattr(model(_tokens(self.config, 1, 3), use_cache=True, return_dict=True), "cache", None)
        if cache is None or "cache" not in self._parameters:
            raise self.refusal("it keeps no cache of keys and values.")
        layers = cache.layers if type(cache) is DynamicCache else [cache]
        for layer in layers:
            if type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer, DummyLayer):
                raise self.refusal(f"its cache is a {type(layer).__name__}, and holds more than keys and values.")
        self._layers = len(layers)
        # By its name after the prefix, each tensor of the cache. Layers that share another's keys have none.
        self.cache: Tensors = {}
        self._indices = [index for index, layer in enumerate(layers) if layer.keys is not None]
        for number, index in enumerate(self._indices):
            self.cache |= {f"{number}.key": layers[index].keys, f"{number}.value": layers[index].values}
        windows = [layer.sliding_window for layer in layers if type(layer) is DynamicSlidingWindowLayer]
        if windows and max(windows) < getattr(self.config, "max_position_embeddings", 0):
            self._check_window(max(windows))

    def _check_window(self, window: int) -> None:
        """transformers' own cache drops the keys before a sliding window. Ours leaves that to the mask."""
        theirs, generator = DynamicCache(config=self.model.config), torch.Generator().manual_seed(0)
        earlier = {
            f"{PRESENT}.{name}": torch.randn(1, each.shape[1], window, each.shape[3], generator=generator).to(each)
            for name, each in self.cache.items()
        }
        for number, index in enumerate(self._indices):
            keys, values = (earlier[f"{PRESENT}.{number}.{kind}"] for kind in ("key", "value"))
            values[:, :, 0] *= window  # so that one key too many shows
            theirs.update(keys, values, index)
        inputs = self.inputs(_tokens(self.config, 1, 1), torch.ones(1, window + 1, dtype=torch.long), earlier)
        given = {name: each for name, each in inputs.items() if not name.startswith(PAST)}
        with self._running(given):
            expected = self.model(**given, cache=theirs, use_cache=True, return_dict=True).logits
        share = max(1e-3, 10 * torch.finfo(self.model.dtype).eps)
        if (self.run(inputs)["logits"] - expected).norm() > share * expected.norm():
            raise self.refusal("its sliding window is in its cache alone, and not in its mask.")

    def __call__(self, inputs: Tensors) -> Tensors:
        cache, pasts = DynamicCache(), iter(inputs[f"{PAST}.{name}"] for name in self.cache)
        cache.layers = [
            _Past(next(pasts), next(pasts)) if index in self._indices else DummyLayer() for index in range(self._layers)
        ]
        total = inputs[f"{PAST}.0.key"].shape[2] + inputs["input_ids"].shape[1]
        torch._check(inputs["attention_mask"].shape[1] == total)
        given = {name: each for name, each in inputs.items() if not name.startswith(PAST)}
        logits = self.model(**given, cache=cache, use_cache=True, return_dict=True).logits
        presents = [each for index in self._indices for each in (cache.layers[index].keys, cache.layers[index].values)]
        return {"logits": logits} | {f"{PRESENT}.{name}": each for name, each in zip(self.cache, presents, strict=True)}

    def inputs(self, tokens: Any, mask: Any, earlier: Tensors | None = None) -> Tensors:
        """The inputs for some tokens, after the outputs of an earlier call. The mask covers both."""
        inputs = {"input_ids": tokens, "attention_mask": mask}
        if "position_ids" in self._parameters:
            inputs["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :].contiguous()
        for name, each in self.cache.items():
            empty = each.new_empty(len(tokens), each.shape[1], 0, each.shape[3])
            inputs[f"{PAST}.{name}"] = empty if earlier is None else earlier[f"{PRESENT}.{name}"]
        return inputs

    def samples(self) -> Iterator[Tensors]:
        """Three tokens after a padded prompt, that prompt, and one token after it."""
        tokens, mask = _tokens(self.config, 2, 8), (torch.arange(8) >= torch.tensor([[0], [2]])).long()
        prompt = self.inputs(tokens[:, :5].contiguous(), mask[:, :5].contiguous())
        outputs = self.run(prompt)
        yield self.inputs(tokens[:, 5:].contiguous(), mask, outputs)
        yield prompt
        yield self.inputs(tokens[:, 5:6], mask[:, :6], outputs)

    def free_sizes(self, name: str) -> Mapping[int, str]:
        if name == "attention_mask":
            return {0: "batch", 1: "past + sequence"}
        return {0: "batch", 2: "past"} if name.startswith(PAST) else _TOKENS


def interface_of(model: Any) -> Interface:
    generates = isinstance(model, transformers.GenerationMixin)
    kind = {"input_ids": Decoder if generates else TextEncoder, "pixel_values": ImageModel}.get(model.main_input_name)
    if kind is None or (generates and model.config.is_encoder_decoder):
        raise UnsupportedError(
            f"a {type(model).__name__} is no text encoder, image model or decoder. gb.from_torch converts its parts."
        )
    return kind(model)


def _tokens(config: Any, batch: int, length: int) -> Any:
    """Ordinary tokens: the special ones are mostly at the ends of a vocabulary."""
    count = config.vocab_size
    return torch.randint(count // 4, count // 2 + 1, (batch, length), generator=torch.Generator().manual_seed(length))
