"""Parsing NumPy's arguments: `axis=` and `shape=` in any of their forms, and options."""

import operator
from typing import Any

import numpy as np

from graph_builder.dims import Condition, Dim, Size
from graph_builder.dsl.var import Var, apply, emitter_of, readable, sizes
from graph_builder.errors import DTypeError, SignatureError, UnsupportedError, warn
from graph_builder.numpy.common.static_types import Axes, Count
from graph_builder.ops.axes import normalize_axes


def _listed(given: Any) -> list[Any]:
    is_list = isinstance(given, (list, tuple, range)) or (isinstance(given, np.ndarray) and given.ndim)
    return list(given) if is_list else [given]


def integers(given: object) -> list[int]:
    """One axis or several, as a list of ints."""
    try:
        return [operator.index(item) for item in _listed(given)]
    except TypeError:
        raise DTypeError(f"an axis is a Python int, not {given!r:.60}.") from None


def axes_of(x: Var, axis: Axes) -> list[int]:
    """The axes, made non-negative if the rank is known. None means all of them."""
    axes = list(range(len(sizes(x)))) if axis is None else integers(axis)
    return axes if x.shape is None else normalize_axes(axes, x.ndim)


def axis_of(x: Var, axis: int) -> int:
    return axes_of(x, [axis])[0]


def flat_or_along(x: Var, axis: int | None) -> tuple[Var, int]:
    """For functions where `axis=None` means the flattened tensor."""
    return (x.ravel(), 0) if axis is None else (x, axis_of(x, axis))


def along(axis: int, item: object) -> tuple[object, ...]:
    """The index that applies `item` to one axis."""
    return (*[slice(None)] * axis, item)


def size_list(like: Var, shape: object) -> list[Any]:
    """Sizes as a list of ints, Dims, and scalar Vars whose values are not known."""
    if isinstance(shape, Var) and shape.ndim == 1:
        shape = _known(like, shape) or list(shape)
    try:
        return [_size(like, item) for item in _listed(shape)]
    except TypeError:
        raise DTypeError(f"sizes are ints, Dims or scalar Vars of integers, not {shape!r:.60}.") from None


def _known(like: Var, x: Var) -> list[Any] | None:
    from graph_builder.numpy.common.symbolic_values import symbolic_values  # most programs give sizes as ints

    readable(emitter_of(like), x)
    return symbolic_values(x)


def _size(like: Var, item: Any) -> Any:
    if isinstance(item, Var) and (item.dtype is None or item.dtype.kind in "iu"):
        known = _known(like, item) if item.shape == () else None
        return known[0] if known else item.astype(np.int64)
    return item if isinstance(item, Dim) else operator.index(item)


def as_size(count: Count) -> Size:
    """A computed integer as a symbol: the length of an array that has no elements."""
    size: Size = apply(count, "zeros", ((count, 0), np.float32)).shape[0] if isinstance(count, Var) else count
    return size


def shape_with(x: Var, axis: int, size: Count) -> tuple[Any, ...]:
    """The shape of `x`, with another size at `axis`."""
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def apply_index_mode(index: Var, size: Count, mode: str) -> Var:
    """NumPy's `mode=` for indices that are out of range. For "raise", the bounds check is left to the caller."""
    one_of("the mode", mode, "raise", "wrap", "clip")
    if mode == "raise":
        return index
    return index % size if mode == "wrap" else index.clip(0, size - 1)


def flag(given: object) -> object:
    """Checks that a boolean option is known at build time: a condition on symbolic sizes, like `n == 1`, is not."""
    if isinstance(given, Condition):
        raise UnsupportedError(
            f"an option is True or False, and {given} is known only when the model runs. Use gb.cond."
        )
    return given


def one_of(what: str, given: Any, *choices: Any) -> None:
    if not any(given == choice for choice in choices):
        raise SignatureError(f"{what} is one of {', '.join(map(repr, choices))}, not {given!r:.60}.")


def check_device(device: str | None) -> None:
    if device not in (None, "cpu"):
        warn(f"device={device!r} is ignored: the runtime decides where a model runs.")
