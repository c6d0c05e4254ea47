"""The window that a convolution or a pool slides over its input."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graph_builder.dims import Size, at_least, minimum
from graph_builder.errors import ShapeError
from graph_builder.ops.axes import Sizes
from graph_builder.ops.call import Call

AUTO_PADS = "NOTSET SAME_UPPER SAME_LOWER VALID"


class Window(NamedTuple):
    """One spatial axis of a convolution or a pool. `reach` is the kernel's size with its dilation."""

    size: Size
    reach: Size
    stride: int
    before: int
    after: int


def windows_of(call: Call, sizes: Sizes, kernel: Sequence[Size]) -> Iterator[Window]:
    rank = len(sizes)
    strides, dilations = call.attr("strides") or (1,) * rank, call.attr("dilations") or (1,) * rank
    pads = (call.attr("auto_pad") != "VALID" and call.attr("pads")) or (0,) * 2 * rank
    if not len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == rank:
        raise ShapeError(
            f"for {rank} spatial axes, the kernel, strides and dilations need {rank} entries, and pads {2 * rank}."
        )
    if any(at_least(0, size) for size in (*kernel, *strides, *dilations)):
        raise ShapeError("the kernel's sizes, strides and dilations must be positive.")
    for axis, size in enumerate(sizes):
        yield Window(size, (kernel[axis] - 1) * dilations[axis] + 1, strides[axis], pads[axis], pads[axis + rank])


def positions(call: Call, window: Window) -> Size | None:
    size, reach, stride, before, after = window
    is_pool = call.schema.name.endswith("Pool")
    if call.attr("auto_pad", "").startswith("SAME"):
        # onnxruntime's pools leave the dilation out when they work out the padding.
        return None if is_pool and set(call.attr("dilations", ())) - {1} else (size + stride - 1) // stride
    room = size + before + after - reach
    if at_least(-1, room):
        if not is_pool:
            raise ShapeError(f"the kernel spans {reach}, and the padded input only {size + before + after}.")
        return None
    if not call.attr("ceil_mode"):
        return room // stride + 1
    plain = (room + stride - 1) // stride + 1
    inside = minimum(plain, (size + before - 1) // stride + 1)  # a window cannot start past the input
    # Before opset 22 onnx's inference counts such a window, so that its checker would refuse the true size.
    return None if call.schema.since < 22 and isinstance(inside, int) and inside != plain else inside
