"""NumPy's functions that fill a part of a tensor: its borders, or one side of its diagonal."""

from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dsl.namespaces import op
from graph_builder.dsl.registry import implements
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError, UnsupportedError
from graph_builder.numpy.arguments import size_list
from graph_builder.numpy.promotion import lift, select, widened
from graph_builder.ops.axes import normalize_axis


@implements("pad")
def pad(first: Var, array: Var, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise UnsupportedError(f"numpy.pad with mode={mode!r} is not supported on a Var.")
    widths = [size_list(first, pair) for pair in _pairs(pad_width, len(sizes(array)))]
    if any(isinstance(width, int) and width < 0 for pair in widths for width in pair):
        raise ShapeError("a width cannot be negative.")
    fills = _pairs(constant_values, array.ndim)
    flat = [width for side in zip(*widths, strict=True) for width in side]
    if not any(width != 0 for width in flat if not isinstance(width, Var)) and Var not in map(type, flat):
        return array
    if mode != "constant":
        for axis, (before, after) in enumerate(widths):
            if isinstance(before, Var) or isinstance(after, Var) or (before, after) != (0, 0):
                array = array.take(_padding_indices(array, array.shape[axis], before, after, mode), axis)
        return array
    x = widened("Pad", array)
    if all(fill is fills[0][0] for pair in fills for fill in pair):
        return op.Pad(x, flat, lift(first, fills[0][0], array.dtype).astype(x.dtype)).astype(array.dtype)
    for axis, side in np.ndindex(array.ndim, 2):
        only = [width if index == axis + side * array.ndim else 0 for index, width in enumerate(flat)]
        x = op.Pad(x, only, lift(first, fills[axis][side], array.dtype).astype(x.dtype))
    return x.astype(array.dtype)


def _pairs(given: Any, rank: int) -> list[list[Any]]:
    """One (before, after) for each axis, from any of the ways that NumPy lets them be given."""
    if isinstance(given, dict):
        by_axis = {normalize_axis(axis, rank): _pairs(pair, 1)[0] for axis, pair in given.items()}
        return [by_axis.get(axis, [0, 0]) for axis in range(rank)]
    given = given.tolist() if isinstance(given, np.ndarray) else given
    rows = given if isinstance(given, (list, tuple)) else [given]
    rows = rows if rows and isinstance(rows[0], (list, tuple)) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ShapeError(f"{given!r:.60} is not a (before, after) pair for each of {rank} axes.")
    return [[row[0], row[-1]] for row in rows] * (rank if len(rows) == 1 else 1)


def _padding_indices(like: Var, size: Any, before: Any, after: Any, mode: str) -> Any:
    """Pad cannot reach further than the axis is long, and wraps only from opset 19 on, so elements are gathered."""
    if size == 0:
        raise ShapeError(f"an empty axis cannot be padded in the mode {mode!r}.")
    if all(isinstance(item, int) for item in (size, before, after)):
        return np.pad(np.arange(size), (before, after), mode)  # type: ignore[call-overload]
    at = op(like).Range(-before, size + after, 1)
    if mode == "edge":
        return at.clip(0, size - 1)
    period = dims.maximum({"wrap": size, "reflect": 2 * size - 2, "symmetric": 2 * size}[mode], 1)
    at = op.Mod(at, period)
    return at if mode == "wrap" else op.Min(at, period - at - int(mode == "symmetric"))


def _triangle(m: Var, k: Any, upper: bool) -> Any:
    x = op.Expand(m, [m.shape[0]] * 2) if m.ndim == 1 else m
    if x._emitter.opset >= 14:
        return op.Trilu(widened("Trilu", x), k, upper=int(upper)).astype(x.dtype)
    if len(sizes(x)) < 2:
        raise ShapeError("a scalar has no diagonal.")
    rows, columns = (op(x).Range(0, size, 1) for size in sizes(x)[-2:])
    offset = columns - rows[:, None]
    return select(offset >= k if upper else offset <= k, x, np.zeros((), x.dtype))


@implements("tril")
def tril(first: Var, m: Var, k: Any = 0) -> Any:
    return _triangle(m, k, upper=False)


@implements("triu")
def triu(first: Var, m: Var, k: Any = 0) -> Any:
    return _triangle(m, k, upper=True)
