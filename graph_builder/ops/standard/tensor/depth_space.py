"""DepthToSpace and SpaceToDepth, which move blocks of pixels to and from the channels."""

from __future__ import annotations

import numpy as np

from graph_builder.dims import Size, differ
from graph_builder.errors import ShapeError
from graph_builder.ops.argument_rules import choices
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.opset_changes import again, new_at
from graph_builder.ops.registry import Results, Trait, batch_axes_of, declare, decomposes, infers
from graph_builder.ops.trait_rules import first_axis

declare(Trait.KEEPS_ROUNDING | Trait.WIDENS, "DepthToSpace", "SpaceToDepth")
choices("mode", "DCR CRD", "DepthToSpace", "SpaceToDepth")
batch_axes_of("DepthToSpace", "SpaceToDepth")(first_axis(0))


@infers("DepthToSpace", "SpaceToDepth")
def move_blocks(call: Call) -> Fact:
    (batch, channels, height, width), block = call.ranked(0, 4), call.attr("blocksize")
    divided = [(channels, block * block)] if call.schema.name == "DepthToSpace" else [(height, block), (width, block)]
    if block < 1 or any(differ(size % by, 0) for size, by in divided):
        raise ShapeError(f"the shape does not divide into blocks of {block}.")
    if call.schema.name == "DepthToSpace":
        return call.result([batch, channels // (block * block), height * block, width * block])
    return call.result([batch, channels * block * block, height // block, width // block])


@new_at(11, "DepthToSpace")
@new_at(28, "SpaceToDepth")
def channels_in_the_other_order(call: Call) -> Results:
    """The two modes differ only in the order of the channels on the side that has more of them."""
    if call.attr("mode") != "CRD":
        return None
    op, x, channels, area = call.op, call.input(), call.ranked(0, 4)[1], call.attr("blocksize") ** 2

    def regrouped(count: Size, *groups: int) -> object:
        if isinstance(count, int):
            return np.arange(count).reshape(groups).T.ravel()
        return op.Reshape(op.Transpose(op.Reshape(op.Range(0, count, 1), list(groups))), [-1])

    if call.schema.name == "DepthToSpace":
        return again(call, op.Gather(x, regrouped(channels, -1, area), axis=1), mode=None)
    return op.Gather(again(call, x, mode=None), regrouped(channels * area, area, -1), axis=1)


@decomposes("DepthToSpace", "SpaceToDepth")
def blocks_by_transposing(call: Call) -> Results:
    (batch, channels, height, width), block, result = call.shape(), call.attr("blocksize"), call.output_shape()
    by_column = call.attr("mode") == "CRD"
    if call.schema.name == "SpaceToDepth":
        blocks = call.input().reshape(batch, channels, result[2], block, result[3], block)
        return blocks.transpose(*((0, 1, 3, 5, 2, 4) if by_column else (0, 3, 5, 1, 2, 4))).reshape(*result)
    depth = (result[1], block, block) if by_column else (block, block, result[1])
    blocks = call.input().reshape(batch, *depth, height, width)
    return blocks.transpose(*((0, 1, 4, 2, 5, 3) if by_column else (0, 3, 4, 1, 5, 2))).reshape(*result)
