"""Sizes that several families read from a call in the same way."""

import math
from typing import Any

from graph_builder.dims import Size, at_least
from graph_builder.errors import ShapeError
from graph_builder.ops.axes import same_size
from graph_builder.ops.call import MAX_CONTENT, Call, Content, UnknownError


def output_sizes(call: Call, index: int = 0) -> list[int]:
    return [int(size) for size in call.output_shape(index)]


def is_small(shape: Any) -> bool:
    return all(isinstance(size, int) for size in shape) and math.prod(shape) <= MAX_CONTENT


def target_sizes(call: Call, name: str, least: int = 0) -> Content:
    """A list of sizes that an input gives."""
    value = call.operand(name)
    if value is not None and len(value.shape or (0,)) != 1:
        call.ranked(name, 1)
    sizes = call.sizes(name)
    if sizes is None:
        raise UnknownError
    if any(size is not None and at_least(least - 1, size) for size in sizes):
        raise ShapeError(f"{name} cannot be {list(sizes)}: a size is negative.")
    return sizes


def check_per_channel(call: Call, channels: Size, *names: str) -> None:
    for name in names:
        if (value := call.operand(name)) and value.shape is not None:
            same_size([channels, *call.ranked(name, 1)], f"the number of channels and the size of {name}")
