"""`np.pad`."""

from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError, UnsupportedError, some_of, warn
from graph_builder.numpy.common.arguments import along, one_of, shape_with, size_list
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.promotion import as_var, select, widened
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Count, op, xp
from graph_builder.numpy.creation.ranges import arange
from graph_builder.ops.axes import normalize_axis

_STATISTICS = ("maximum", "minimum", "mean", "median")
_KEYWORDS = {
    **dict.fromkeys(("edge", "wrap", "empty"), ""),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
    "constant": "constant_values",
    "linear_ramp": "end_values",
}


@on_arrays("pad")
def pad(array: Var, pad_width: Any, mode: str = "constant", **kwargs: object) -> Var:
    if mode not in _KEYWORDS:
        raise UnsupportedError(
            f"numpy.pad with mode={mode!r} is not supported on a Var. It has {some_of(_KEYWORDS, 11)}."
        )
    for keyword in kwargs.keys() - {_KEYWORDS[mode]}:
        if keyword not in _KEYWORDS.values():
            raise UnsupportedError(f"numpy.pad is not supported on a Var with the argument {keyword!r}.")
        warn(f"{keyword} is ignored in the mode {mode!r}, and NumPy would refuse it.")
    widths = [size_list(array, pair) for pair in _pairs(pad_width, len(sizes(array)))]
    if any(isinstance(width, int) and width < 0 for pair in widths for width in pair):
        raise ShapeError("a width cannot be negative.")
    options = _pairs(kwargs.get(_KEYWORDS[mode]), array.ndim)
    if mode in ("constant", "empty") and not all(_is_zero(width) for pair in widths for width in pair):
        return _with_constants(array, widths, _pairs(kwargs.get(_KEYWORDS[mode], 0), array.ndim))
    for axis, size in enumerate(array.shape):
        sides = [(side, width) for side, width in enumerate(widths[axis]) if not _is_zero(width)]
        if sides and dims.at_least(0, size):
            raise ShapeError(f"an empty axis cannot be padded in the mode {mode!r}.")
        if sides and mode in _STATISTICS:  # in the other modes, the Gather fails
            array = require_at_least(array, size, 1, "pad needs an axis that is not empty")
        borders = {side: [_border(array, axis, side, width, mode, options[axis][side])] for side, width in sides}
        array = op.Concat(*borders.get(0, ()), array, *borders.get(1, ()), axis=axis) if sides else array
    return array


def _is_zero(width: Count) -> bool:
    return isinstance(width, int) and width == 0


def _with_constants(array: Var, widths: list[list[Any]], fills: list[list[Any]]) -> Var:
    x, flat = widened("Pad", array), [width for side in zip(*widths, strict=True) for width in side]
    if all(fill is fills[0][0] for pair in fills for fill in pair):
        return op.Pad(x, flat, as_var(x, fills[0][0], array.dtype).astype(x.dtype)).astype(array.dtype)
    for axis, side in np.ndindex(array.ndim, 2):
        only = [width if index == axis + side * array.ndim else 0 for index, width in enumerate(flat)]
        x = op.Pad(x, only, as_var(x, fills[axis][side], array.dtype).astype(x.dtype))
    return x.astype(array.dtype)


def _border(x: Var, axis: int, side: int, width: Count, mode: str, option: Any) -> Var:
    """The padding before (side 0) or after (side 1) an axis. Pad's modes cannot pad by more than the axis's size."""
    size, shape = x.shape[axis], shape_with(x, axis, width)
    if mode in ("wrap", "reflect", "symmetric"):
        one_of("the reflect_type", option, None, "even", "odd")
        bounds = (size, size + width) if side else (-width, 0)
        at = np.arange(*bounds) if all(isinstance(each, int) for each in (size, width)) else arange(x, *bounds)
        return x.take(at % size, axis) if mode == "wrap" else _mirrored(x, axis, at, mode, option == "odd")
    if mode == "edge":
        return xp.broadcast_to(x.take([-side], axis), shape)
    if mode == "linear_ramp":
        ramp = xp.linspace(0 if option is None else option, x.take(-side, axis), width, False, dtype=x.dtype, axis=axis)
        return xp.flip(ramp, axis) if side else ramp
    if option is not None:
        x = x[along(axis, slice(-option, None) if side else slice(option))]
    value = getattr(xp, {"maximum": "max", "minimum": "min"}.get(mode, mode))(x, axis, keepdims=True)
    return xp.broadcast_to((value.round() if x.dtype.kind in "iu" else value).astype(x.dtype), shape)


def _mirrored(x: Var, axis: int, at: Any, mode: str, is_odd: bool) -> Var:
    """The reflected elements at indices beyond the ends. An odd reflection negates too, adding an offset per period."""
    repeats_edge = int(mode == "symmetric")
    period = dims.maximum(2 * (x.shape[axis] - 1 + repeats_edge), 1)
    phase = at % period
    found = x.take(np.minimum(phase, period - phase - repeats_edge), axis)
    if not is_odd:
        return found
    first, last, spread = x.take([0], axis), x.take([-1], axis), (..., *[None] * (x.ndim - 1 - axis))
    offset = as_var(x, (at // period)[spread], x.dtype) * 2 * (last - first)
    return select(as_var(x, (phase >= x.shape[axis])[spread]), 2 * last - found, found) + offset


def _pairs(given: Any, rank: int) -> list[list[Any]]:
    """One (before, after) for each axis, from any of the ways that NumPy lets them be given."""
    if isinstance(given, dict):
        by_axis = {normalize_axis(axis, rank): _pairs(pair, 1)[0] for axis, pair in given.items()}
        return [by_axis.get(axis, [0, 0]) for axis in range(rank)]
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(given, Var) and given.ndim:
        given = [list(row) if row.ndim else row for row in given]
    rows = given if isinstance(given, (list, tuple)) else [given]
    rows = rows if rows and isinstance(rows[0], (list, tuple)) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(f"{given!r:.60} is not a (before, after) pair for each of {rank} axes.")
    return [[row[0], row[-1]] for row in rows] * (rank if len(rows) == 1 else 1)
