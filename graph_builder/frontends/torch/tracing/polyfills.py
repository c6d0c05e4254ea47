"""What a trace runs in the place of library code that branches on the data, or fixes a size, without need."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

Namespace = dict[str, Any]


def polyfills(module: Any, namespaces: Sequence[Namespace]) -> Iterator[tuple[Namespace, Namespace]]:
    """Each namespace that needs them, with its replacements. `namespaces` are those of the model's own code."""
    yield vars(torch.nn.modules.transformer), {"_detect_is_causal_mask": _is_said_to_be_causal}
    for layer in module.modules():
        if isinstance(layer, torch.nn.RNNBase):
            yield vars(layer), {"check_forward_args": partial(_unless_packed, layer.check_forward_args)}
    if operators := sys.modules.get("torchvision.ops"):
        original = operators.batched_nms
        for names in (vars(operators), vars(operators.boxes), *namespaces):
            yield names, {key: _batched_nms for key, each in names.items() if each is original}


def _is_said_to_be_causal(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    """torch looks at the mask's data, for a short cut. The mask alone gives the same result."""
    return is_causal is True


def _unless_packed(check: Callable[..., None], x: Any, states: Any, batch_sizes: Any) -> None:
    """The check would read a packed sequence's batch size from its data."""
    if batch_sizes is None:
        check(x, states, None)


def _batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """torchvision picks an algorithm by the number of boxes. Here each class is moved clear of the others."""
    coordinates = torch.cat([boxes.flatten(), boxes.new_zeros(1)])
    offsets = idxs.to(boxes) * (coordinates.max() - coordinates.min() + 1)
    return torch.ops.torchvision.nms(boxes + offsets[:, None], scores, iou_threshold)
