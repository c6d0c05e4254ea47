"""What a capture assumed about sizes. The model checks it, so that no other size gets a wrong result."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from graph_builder.dims import Condition, Dim, substitute
from graph_builder.frontends.torch.conversion import Conversion
from graph_builder.frontends.torch.example import Example
from graph_builder.ir.origin import Line

Guard = tuple[Condition, Line | None]
Captured = Callable[[Sequence[Any]], Sequence[Any]]  # runs the calls that were captured on other input tensors


def add_guards(
    conversion: Conversion, guards: Iterable[Guard], example: Example | None = None, captured: Captured | None = None
) -> None:
    """Code such as `is_causal = length > 1` only takes a short cut, which a run at the size 1 shows."""
    agrees: dict[str, bool] = {}
    for condition, line in guards:
        if example and captured and (name := _excluded_one(condition)):
            if name not in agrees:
                agrees[name] = _agrees_at_one(conversion, name, example, captured)
            if agrees[name]:
                continue
        place = f", as line {line.number} of {os.path.basename(line.path)} had it" if line else ""
        conversion.checks.add(condition, f"the model was captured for {condition}{place}")


def _excluded_one(condition: Condition) -> str | None:
    """The symbol of a condition that holds wherever that is 2 or more."""
    if len(condition.symbols) != 1:
        return None
    (name,) = condition.symbols
    return name if condition.map_sizes(lambda size: substitute(size, {name: Dim(name) + 2})) is True else None


def _agrees_at_one(conversion: Conversion, name: str, example: Example, captured: Captured) -> bool:
    """Whether the module and the captured calls agree on the example, cut to the size 1. Its floats are drawn anew."""
    shapes = [conversion.g.var(each.name).shape for each in example.inputs]
    sizes = {
        str(a): b
        for shape, each in zip(shapes, example.inputs, strict=True)
        for a, b in zip(shape, each.tensor.shape, strict=False)
    } | {name: 1}
    generator, tensors = torch.Generator().manual_seed(0), []
    try:
        for shape, each in zip(shapes, example.inputs, strict=True):
            cut = each.tensor[tuple(slice(substitute(size, sizes)) for size in shape[: each.tensor.ndim])]
            noise = torch.rand(cut.shape, generator=generator).to(cut) if cut.is_floating_point() else None
            tensors.append(cut if noise is None else cut + noise)
        with torch.no_grad(), example.restoring():
            expected = pytree.tree_leaves(example.call([each.clone() for each in tensors]))
            found = captured([each.clone() for each in tensors])
        torch.testing.assert_close(list(found), expected, equal_nan=True)
    except Exception:  # whatever the module raises at this size, the model must fail too
        return False
    return True
