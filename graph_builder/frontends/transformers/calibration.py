"""Text to calibrate a decoder on. The model writes it itself, so it suits the model's languages and needs no data."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from graph_builder.frontends.transformers.interfaces import Decoder
from graph_builder.types import Array

_TEXTS, _LENGTH, _BATCH = 32, 128, 4
_LIKELIEST = 200  # the tokens that the next one is drawn from


def sampled_feeds(decoder: Decoder, tokenizer: Any, progress: Callable[[str], object]) -> list[Mapping[str, Array]]:
    """Prompts of the model's own text. Each batch has one that starts as a chat does, if there is a template."""
    config, generator = decoder.config, torch.Generator().manual_seed(0)
    length = min(_LENGTH, getattr(config, "max_position_embeddings", None) or _LENGTH)
    opening = _chat_opening(tokenizer)[: length // 2]
    # Tokens with low numbers are the frequent ones.
    tokens = torch.randint(max(config.vocab_size // 8, 1), (_TEXTS, length), generator=generator)
    is_given = torch.zeros_like(tokens, dtype=torch.bool)
    tokens[::_BATCH, : len(opening)], is_given[::_BATCH, : len(opening)] = torch.tensor(opening), True
    mask, outputs = torch.ones_like(tokens), None
    for at in range(1, length):
        progress(f"writing text to calibrate on, {at} of {length} tokens")
        outputs = decoder.run(decoder.inputs(tokens[:, at - 1 : at], mask[:, :at], outputs))
        scores, choices = outputs["logits"][:, -1].topk(min(_LIKELIEST, config.vocab_size))
        drawn = choices.gather(1, torch.multinomial(scores.softmax(1), 1, generator=generator))[:, 0]
        tokens[:, at] = torch.where(is_given[:, at], tokens[:, at], drawn)
    batches = (decoder.inputs(each, torch.ones_like(each)) for each in tokens.split(_BATCH))
    return [{name: np.asarray(each) for name, each in batch.items()} for batch in batches]


def _chat_opening(tokenizer: Any) -> list[int]:
    """The tokens before a user's first word, or else those that start any text."""
    if tokenizer is None:
        return []
    with suppress(ValueError):  # it has no template
        text = tokenizer.apply_chat_template([{"role": "user", "content": "\0"}], tokenize=False)
        return list(tokenizer(text.partition("\0")[0], add_special_tokens=False).input_ids)
    return list(tokenizer("").input_ids)
