"""Cutting a signal into the segments of a short-time transform."""

from typing import Any

from graph_builder.dims import Size, same
from graph_builder.dsl.var import Var, apply
from graph_builder.numpy.common.arguments import as_size, one_of, size_list
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import AnyVar, by_parts, real_part
from graph_builder.scipy.signal.filters import detrend as without_lines

_PADDINGS: dict[str, dict[str, str]] = {
    "zeros": {"mode": "constant"},
    "edge": {"mode": "edge"},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
}


def frames(x: AnyVar, length: Size, hop: Size, count: Size) -> AnyVar:
    """The first windows of the last axis, along the two last axes of the result."""

    def of_part(part: Var) -> Var:
        if same(count, 1):
            return part[..., None, :length]
        windows: Var = apply(part, "lib.stride_tricks.sliding_window_view", (part, length, -1))
        return windows[..., : (count - 1) * hop + 1 : hop, :]

    return by_parts(of_part, x).with_shape((*x.shape[:-1], count, length))


def detrended(segments: AnyVar, kind: str | bool | None) -> AnyVar:
    if not kind:
        return segments
    one_of("detrend", kind, "constant", "c", "linear", "l")
    flat: AnyVar = (
        without_lines(real_part(segments), segments)
        if kind in ("linear", "l")
        else segments - segments.mean(-1, keepdims=True)
    )
    return flat


def extended(x: AnyVar, before: Size, after: Size, padding: str) -> AnyVar:
    one_of("the padding", padding, *_PADDINGS)
    return xp.pad(x, [*[(0, 0)] * (x.ndim - 1), (before, after)], **_PADDINGS[padding])


def size_of(like: Var, given: Any) -> Size:
    return as_size(size_list(like, int(given) if isinstance(given, float) else given)[0])
