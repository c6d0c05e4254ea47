"""Writes a PyTorch model as an ONNX file, with inputs to run it on."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

Feeds = Mapping[str, Any]  # tensors by input name


class Recipe(NamedTuple):
    """`forward(model, **feeds)` gives the outputs. `axes` names the symbolic sizes of each input."""

    model: Any
    forward: Callable[..., Any]
    outputs: Sequence[str]
    axes: Mapping[str, Mapping[int, str]]
    example: Feeds
    stored: Mapping[str, Feeds]  # by the label that their file gets


class _Positional(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.recipe = recipe.model, recipe

    def forward(self, *tensors: Any) -> Any:
        return self.recipe.forward(self.model, **dict(zip(self.recipe.example, tensors, strict=True)))


def write(path: Path, recipe: Recipe, **options: Any) -> None:
    """`NAME.onnx` comes last, so that a run that was stopped is taken up at that model."""
    for label, feeds in recipe.stored.items():
        np.savez(path.with_suffix(f".{label}.npz"), **{name: each.contiguous().numpy() for name, each in feeds.items()})
    if not options.get("dynamo", True):
        options["dynamic_axes"] = recipe.axes
    elif recipe.axes:
        options["dynamic_shapes"] = (tuple(dict(recipe.axes[name]) for name in recipe.example),)
    example, module = tuple(recipe.example.values()), _Positional(recipe).eval()
    names = {"input_names": list(recipe.example), "output_names": list(recipe.outputs)}
    torch.onnx.export(module, example, path, verbose=False, **names, **options)
