"""What a trace runs in the place of library code that branches on the data, or fixes a size, without need."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from graph_builder.frontends.torch.tracing.python_builtins import Namespace


def polyfills(module: Any, namespaces: Sequence[Namespace]) -> Iterator[tuple[Namespace, Namespace]]:
    """Each namespace that needs them, with its replacements. `namespaces` are those of the model's own code."""
    yield vars(torch.nn.modules.transformer), {"_detect_is_causal_mask": _is_said_to_be_causal}
    attention = torch.nn.functional.scaled_dot_product_attention
    yield from _replaced(attention, partial(_attention, attention), [vars(torch.nn.functional), *namespaces])
    for layer in module.modules():
        if isinstance(layer, torch.nn.RNNBase):
            yield vars(layer), {"check_forward_args": partial(_unless_packed, layer.check_forward_args)}
        if type(coder := vars(layer).get("box_coder")) is _box_coder():
            yield vars(coder), {"decode": partial(_decoded_boxes, coder)}
    if operators := sys.modules.get("torchvision.ops"):
        yield from _replaced(operators.batched_nms, _batched_nms, [vars(operators), vars(operators.boxes), *namespaces])
        yield vars(operators.poolers), {"_infer_scale": partial(_example_scale, operators.poolers._infer_scale)}


def _replaced(old: object, new: object, namespaces: Sequence[Namespace]) -> Iterator[tuple[Namespace, Namespace]]:
    return ((names, {key: new for key, each in names.items() if each is old}) for names in namespaces)


@contextmanager
def unvalidated_distributions() -> Iterator[None]:
    """torch.distributions looks at the data of its arguments, to raise for those out of range."""
    base = torch.distributions.Distribution
    validates = base._validate_args
    base.set_default_validate_args(False)
    try:
        yield
    finally:
        base.set_default_validate_args(validates)


def _attention(original: Callable[..., Any], query: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
    """`is_causal` takes no symbolic truth, such as `length > 1`, so that becomes a mask. Nor does `scale`."""
    if isinstance(kwargs.get("scale"), torch.SymFloat):
        query, kwargs["scale"] = query * kwargs["scale"], 1.0
    if isinstance(is_causal := kwargs.get("is_causal"), torch.SymBool):
        if len(args) > 1 or kwargs.get("attn_mask") is not None:
            kwargs["is_causal"] = bool(is_causal)
        else:
            rows, columns = (torch.arange(each.shape[-2], device=query.device) for each in (query, key))
            is_visible = (rows[:, None] >= columns) | ~torch.scalar_tensor(is_causal, dtype=torch.bool)
            kwargs |= {"attn_mask": is_visible, "is_causal": False}
    return original(query, key, *args, **kwargs)


def _is_said_to_be_causal(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    """torch looks at the mask's data, for a short cut. The mask alone gives the same result."""
    return is_causal is True


def _unless_packed(check: Callable[..., None], x: Any, states: Any, batch_sizes: Any) -> None:
    """The check would read a packed sequence's batch size from its data."""
    if batch_sizes is None:
        check(x, states, None)


def _box_coder() -> type | None:
    return getattr(sys.modules.get("torchvision.models.detection._utils"), "BoxCoder", None)


def _decoded_boxes(coder: Any, codes: Any, boxes: Sequence[Any]) -> Any:
    """torchvision asks whether there is a box, only to avoid an ambiguous reshape."""
    return coder.decode_single(codes, torch.cat(list(boxes))).reshape(codes.shape[0], codes.shape[1] // 4, 4)


def _example_scale(infer: Callable[..., float], feature: Any, image_size: Sequence[Any]) -> float:
    """MultiScaleRoIAlign keeps the scales of its first call, whatever sizes come later."""
    sizes = [each.node.hint if isinstance(each, torch.SymInt) else each for each in image_size]
    return infer(feature.alias.example, sizes)


def _batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """torchvision picks an algorithm by the number of boxes. Here each class is moved clear of the others."""
    coordinates = torch.cat([boxes.flatten(), boxes.new_zeros(1)])
    offsets = idxs.to(boxes) * (coordinates.max() - coordinates.min() + 1)
    return torch.ops.torchvision.nms(boxes + offsets[:, None], scores, iou_threshold)
