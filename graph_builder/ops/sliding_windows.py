"""The window that a convolution or a pool slides over its input."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from graph_builder.dims import Size, at_least, maximum, minimum, same
from graph_builder.errors import ShapeError
from graph_builder.ops.axes import Sizes
from graph_builder.ops.call import Call
from graph_builder.ops.operands import Operand
from graph_builder.ops.tensor_ops import framed, iota, typed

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
    return None if call.schema.since < 22 and isinstance(inside, int) and not same(inside, plain) else inside


class Geometry(NamedTuple):
    """Where the windows lie, with an entry for each spatial axis. The first starts `befores` ahead of the input."""

    kernel: Sequence[Size]
    strides: Sequence[int]
    dilations: Sequence[int]
    befores: Sequence[Size]

    @property
    def reaches(self) -> list[Size]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    def spans(self, counts: Sequence[Size]) -> list[Size]:
        """From the start of the first window to the end of the last."""
        return [(count - 1) * s + reach for count, s, reach in zip(counts, self.strides, self.reaches, strict=True)]


def geometry_of(call: Call, kernel: Sequence[Size], sizes: Sequence[Size], counts: Sequence[Size]) -> Geometry:
    """For `counts` windows over an input of these sizes."""
    rank, mode = len(sizes), call.attr("auto_pad", "NOTSET")
    pads = (mode != "VALID" and call.attr("pads")) or (0,) * rank
    geometry = Geometry(kernel, call.attr("strides") or (1,) * rank, call.attr("dilations") or (1,) * rank, pads[:rank])
    if not mode.startswith("SAME") and not call.attr("output_shape"):
        return geometry
    if call.schema.name.endswith("Pool"):
        return geometry._replace(befores=list(map(partial(_pool_padding, mode), sizes, kernel, geometry.strides)))
    extras = zip(geometry.spans(counts), call.attr("output_padding") or (0,) * rank, sizes, strict=True)
    totals = [maximum(span + more - size, 0) for span, more, size in extras]
    return geometry._replace(befores=[total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals])


def _pool_padding(mode: str, size: Size, kernel: Size, stride: int) -> Size:
    """As onnxruntime has it: without the dilation, and negative where the windows leave much of the input out."""
    total = (size - 1) // stride * stride + kernel - size + (mode == "SAME_LOWER")
    return maximum(total, 0) // 2 - maximum(-total, 0) // 2


def convolved(x: Operand, w: Operand, geometry: Geometry, counts: Sequence[Size], group: int = 1) -> Operand:
    """A convolution with exactly this many windows."""
    spans = geometry.spans(counts)
    afters = [span - before - size for span, before, size in zip(spans, geometry.befores, x.shape[2:], strict=True)]
    # What is left over at the end does no harm, as long as no further window fits into it.
    pads = [
        *geometry.befores,
        *(0 if at_least(0, a) and at_least(a + s, 1) else a for a, s in zip(afters, geometry.strides, strict=True)),
    ]
    if not all(isinstance(amount, int) and amount >= 0 for amount in pads):
        x, pads = framed(x, geometry.befores, spans), [0] * len(pads)
    y = x.op.Conv(x, w, strides=geometry.strides, dilations=geometry.dilations, pads=pads, group=group)
    return typed(y, (x.shape[0], w.shape[0], *counts))


def spread_windows(y: Operand, w: Operand, geometry: Geometry, sizes: Sequence[Size], group: int = 1) -> Operand:
    """The adjoint of `convolved`: each result goes back to the places of its window, in an input of these sizes."""
    op, spans, rank = y.op, geometry.spans(y.shape[2:]), len(sizes)
    afters = [span - before - size for span, before, size in zip(spans, geometry.befores, sizes, strict=True)]
    write = partial(op.ConvTranspose, y, w, strides=geometry.strides, dilations=geometry.dilations, group=group)
    numbers = [each for each in (*geometry.befores, *afters) if isinstance(each, int)]
    if (
        len(numbers) == 2 * rank
        and min(numbers[:rank]) >= 0
        and all(after > -s for after, s in zip(numbers[rank:], geometry.strides, strict=True))
    ):
        return write(pads=[max(each, 0) for each in numbers], output_padding=[max(-each, 0) for each in numbers[rank:]])
    return framed(write(), [-before for before in geometry.befores], sizes)


def patches(x: Operand, geometry: Geometry, counts: Sequence[Size]) -> Operand:
    """The elements of each window, with the shape [batch, channels, *kernel, *counts]."""
    op, rank = x.op, len(counts)
    x = framed(x, geometry.befores, geometry.spans(counts))
    for axis, (size, stride, dilation, count) in enumerate(zip(*geometry[:3], counts, strict=True)):
        x = op.Gather(x, iota(op, size, 0, 2) * dilation + iota(op, count) * stride, axis=2 + 2 * axis)
    return x.transpose(0, 1, *range(2, 2 + 2 * rank, 2), *range(3, 2 + 2 * rank, 2))
