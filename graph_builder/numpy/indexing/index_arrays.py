"""Generating index arrays, and converting between flat indices and coordinates."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import differ
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import DTypeError, ShapeError, UnsupportedError
from graph_builder.numpy.common.arguments import apply_index_mode, one_of, size_list
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.promotion import as_var, common_dtype, is_weak
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import AnyDType, Count, Counts, Operand, op, xp
from graph_builder.numpy.creation.from_shape import full
from graph_builder.numpy.creation.matrices import tri
from graph_builder.numpy.creation.ranges import arange, meshgrid, slice_to_range


@implements("indices")
def indices(like: Var, dimensions: Counts, dtype: AnyDType = int, sparse: bool = False) -> Var | tuple[Var, ...]:
    vectors = [arange(like, size, dtype=dtype) for size in size_list(like, dimensions)]
    grids = meshgrid(*vectors, sparse=sparse, indexing="ij")
    return grids if sparse else xp.stack(grids)


@on_arrays("ix_")
def ix_(*args: Var) -> tuple[Var, ...]:
    if any(len(sizes(x)) != 1 for x in args):
        raise ShapeError("each index must lie along one axis.")
    return meshgrid(*(x.nonzero()[0] if x.dtype == bool else x for x in args), sparse=True, indexing="ij")


def _joined(join: Callable[[Sequence[Var]], Var], like: Var, key: Any) -> Var:
    items = list(key) if isinstance(key, tuple) else [key]
    if isinstance(items[0], str):
        raise UnsupportedError(f"the directive {items[0]!r} is not supported on a Var. Use np.concatenate.")
    items = [slice_to_range(like, item) if isinstance(item, slice) else item for item in items]
    dtype = common_dtype([item if is_weak(item) else as_var(like, item) for item in items])
    return join([xp.atleast_1d(as_var(like, item, dtype)) for item in items])


implements("r_")(partial(_joined, xp.concatenate))
implements("c_")(partial(_joined, lambda parts: xp.concatenate([x[:, None] if x.ndim == 1 else x for x in parts], -1)))


@implements("diag_indices")
def diag_indices(like: Var, n: Count, ndim: int = 2) -> tuple[Var, ...]:
    return (arange(like, n),) * ndim


@on_arrays("diag_indices_from")
def diag_indices_from(arr: Var) -> tuple[Var, ...]:
    if len(sizes(arr)) < 2 or any(differ(size, arr.shape[0]) for size in arr.shape):
        raise ShapeError("there must be two axes or more, all of one size.")
    length, rank = arr.shape[0], len(arr.shape)
    return (require_equal(arange(arr, length), arr.shape, [length] * rank, "the sizes must all be equal"),) * rank


def _triangle_indices(upper: bool, like: Var, n: Count, k: Count = 0, m: Count | None = None) -> tuple[Var, ...]:
    if isinstance(n, int) and isinstance(k, int) and isinstance(m, int | None):
        return tuple(as_var(like, each) for each in (np.triu_indices if upper else np.tril_indices)(n, k, m))
    return tuple((~tri(like, n, m, k - 1, bool) if upper else tri(like, n, m, k, bool)).nonzero())


def _triangle_indices_from(upper: bool, like: Var, arr: Operand, k: Count = 0) -> tuple[Var, ...]:
    shape = sizes(as_var(like, arr))
    if len(shape) != 2:
        raise ShapeError(f"it takes a matrix, which has 2 axes and not {len(shape)}.")
    return _triangle_indices(upper, like, shape[0], k, shape[1])


for _name, _upper in (("triu", True), ("tril", False)):
    implements(f"{_name}_indices")(partial(_triangle_indices, _upper))
    implements(f"{_name}_indices_from")(partial(_triangle_indices_from, _upper))


@implements("mask_indices")
def mask_indices(like: Var, n: Count, mask_func: Callable[[Var, Any], Var], k: Count = 0) -> tuple[Var, ...]:
    return tuple(mask_func(full(like, (n, n), 1), k).nonzero())


def _as_index(x: Var) -> Var:
    if x.dtype.kind not in "biu":
        raise DTypeError(f"indices are integers, not {x.dtype}.")
    return x.astype(np.int64)


def _bounds_checked(index: Var, size: Any, what: str) -> Var:
    return index + failing_unless(
        ((index >= 0) & (index < size)).all(), as_var(index, 0), f"{what} needs indices in range"
    )


@on_arrays("unravel_index")
def unravel_index(indices: Var, shape: Counts, order: str = "C") -> tuple[Var, ...]:
    one_of("the order", order, "C", "F")
    lengths, found = size_list(indices, shape), []
    rest = _bounds_checked(_as_index(indices), math.prod(lengths), "unravel_index")
    for length in lengths[:0:-1] if order == "C" else lengths[:-1]:
        whole = op.Div(rest, length)
        found.append(rest - whole * length)
        rest = whole
    return (rest, *found[::-1]) if order == "C" else (*found, rest)


@on_arrays("ravel_multi_index")
def ravel_multi_index(multi_index: Sequence[Var], dims: Counts, mode: Any = "raise", order: str = "C") -> Var:
    one_of("the order", order, "C", "F")
    lengths, flat = size_list(multi_index[0], dims), as_var(multi_index[0], 0)
    modes = [mode] * len(lengths) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(lengths):
        raise ShapeError(f"there must be indices, and a mode, for each of the {len(lengths)} axes.")
    axes = list(zip(map(_as_index, multi_index), lengths, modes, strict=True))
    for index, length, how in axes if order == "C" else axes[::-1]:
        index = _bounds_checked(index, length, "ravel_multi_index") if how == "raise" else index
        flat = flat * length + apply_index_mode(index, length, how)
    return flat
