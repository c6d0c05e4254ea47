"""Padding. Torch lists the amounts from the last axis backwards, and a negative one crops."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least, maximum, same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.registry import aten, converts


def _by_axis(x: Var, amounts: Sequence[Size]) -> dict[int, tuple[Size, Size]]:
    pairs = zip(range(x.ndim - 1, -1, -1), amounts[::2], amounts[1::2], strict=False)
    return {axis: (before, after) for axis, before, after in pairs if not same((before, after), (0, 0))}


def _padded(x: Var, pads: dict[int, tuple[Size, Size]], value: Any = None, mode: str | None = None) -> Var:
    amounts = [pads.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(x.ndim)]
    return op.Pad(x, amounts, value, mode=mode) if pads else x


def _crops(pads: dict[int, tuple[Size, Size]]) -> bool:
    return not all(at_least(amount, 0) for pair in pads.values() for amount in pair)


def _cropped(x: Var, pads: dict[int, tuple[Size, Size]]) -> tuple[Var, dict[int, tuple[Size, Size]]]:
    """`x` without what the negative amounts remove, and the positive ones."""
    if not _crops(pads):
        return x, pads
    starts = [maximum(-before, 0) for before, _ in pads.values()]
    ends = [x.shape[axis] - maximum(-after, 0) for axis, (_, after) in pads.items()]
    rest = {axis: (maximum(before, 0), maximum(after, 0)) for axis, (before, after) in pads.items()}
    return op.Slice(x, starts, ends, list(pads)), rest


@converts(aten.constant_pad_nd)
def constant_pad(x: Var, amounts: Sequence[Size], value: Any) -> Var:
    fill = np.array(value).astype(x.dtype) if isinstance(value, (int, float)) else xp.asarray(value, x.dtype, like=x)
    return _padded(x, _by_axis(x, amounts), None if isinstance(value, (int, float)) and not value else fill)


def _from_the_edges(mode: str, x: Var, amounts: Sequence[Size]) -> Var:
    """Torch pads first and crops then, and ONNX the other way round."""
    pads = _by_axis(x, amounts)
    y = _padded(x, {axis: (maximum(a, 0), maximum(b, 0)) for axis, (a, b) in pads.items()}, mode=mode)
    return _cropped(y, pads)[0]


converts(aten.reflection_pad1d, aten.reflection_pad2d, aten.reflection_pad3d)(partial(_from_the_edges, "reflect"))
converts(aten.replication_pad1d, aten.replication_pad2d, aten.replication_pad3d)(partial(_from_the_edges, "edge"))


@converts(aten._pad_circular)
def circular_pad(x: Var, amounts: Sequence[Size]) -> Var:
    x, pads = _cropped(x, _by_axis(x, amounts))
    return xp.pad(x, [pads.get(axis, (0, 0)) for axis in range(x.ndim)], "wrap")


@converts(aten.pad)
def pad(x: Var, amounts: Sequence[Size], mode: str, value: Any) -> Var:
    if mode == "constant":
        return constant_pad(x, amounts, 0 if value is None else value)
    if mode == "circular":
        return circular_pad(x, amounts)
    return _from_the_edges("edge" if mode == "replicate" else mode, x, amounts)
