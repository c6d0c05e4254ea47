"""Writes decision trees as `TreeEnsembleRegressor`, which every release of onnxruntime runs alike.

The operator gives float32, and adds the trees in an order that depends on the number of threads. So a sum is either
split into parts that any order adds well, or the operator only finds the leaves, and other nodes add their values.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from graph_builder.dims import at_least
from graph_builder.dsl.control import fori_loop
from graph_builder.dsl.typed_namespaces import ml, op
from graph_builder.dsl.var import Var
from graph_builder.errors import LimitError
from graph_builder.frontends.trees.tables import Trees
from graph_builder.types import Array

_FLOAT32_BITS = 24
_MODES = np.array(["BRANCH_LEQ", "LEAF"], object)
_MOST_VALUES_PER_ROW = 512  # with more of them to add, a large batch goes through in blocks
_LEAST_BLOCK, _MOST_BLOCKS = 256, 256


class Accuracy(Enum):
    """That of a sum of trees. Each is slower than the one before."""

    FLOAT32 = auto()
    FLOAT64 = auto()  # about 13 digits
    BITWISE = auto()  # as if tree were added after tree


def leaf_values(trees: Trees, x: Var, slots: Array | None = None) -> Var:
    """The values of the leaf that each row reaches in each tree, side by side. Tree t's take the place `slots[t]`."""
    slots = np.arange(trees.count) if slots is None else slots
    values = trees.values[trees.is_leaf]
    width = values.shape[1]
    if _fits_float32(values) and (width == 1 or trees.count == 1 or values.dtype == np.float32):
        return _ensemble(trees, x, values, slots * width, trees.count * width).astype(values.dtype)
    if len(values) > 2**_FLOAT32_BITS:
        raise LimitError(f"the trees have {len(values):,} leaves, and at most {2**_FLOAT32_BITS:,} can be numbered.")
    leaves = _ensemble(trees, x, np.arange(len(values))[:, None], slots, trees.count).astype(np.int32)
    return op.Gather(values[:, 0], leaves) if width == 1 else op.Flatten(op.Gather(values, leaves))


def total(trees: Trees, x: Var, accuracy: Accuracy, start: Array | None = None, groups: Array | None = None) -> Var:
    """`start` plus the values of the leaves that each row reaches, as a matrix in the values' dtype.

    Tree t adds to the columns of the group `groups[t]`, and each group has as many trees.
    """
    groups = np.zeros(trees.count, np.int64) if groups is None else groups
    count, width = int(groups.max()) + 1, trees.values.shape[1]
    stages = np.empty_like(groups)
    stages[np.argsort(groups, kind="stable")] = np.arange(trees.count) % (trees.count // count)
    if start is not None:
        values, is_first = trees.values.copy(), stages[trees.tree] == 0
        values[is_first] += start.reshape(count, width)[groups[trees.tree[is_first]]]
        trees = trees.with_values(values)
    if trees.count == count:
        return leaf_values(trees, x, groups)

    values, columns = trees.values[trees.is_leaf], count * width
    high = _on_grid(trees, values)
    if np.array_equal(high, values):
        return _ensemble(trees, x, values, groups * width, columns).astype(values.dtype)
    if accuracy is not Accuracy.BITWISE and _fits_float32(high):
        if accuracy is Accuracy.FLOAT32 or values.dtype == np.float32:  # the operator adds in its input's dtype
            return _ensemble(trees, x.astype(values.dtype), values, groups * width, columns).astype(values.dtype)
        limbs = np.stack([high, values - high], axis=2).reshape(len(values), -1)
        sums = _ensemble(trees, x, limbs, groups * width * 2, columns * 2).astype(values.dtype)
        if columns == 1:
            return op.ReduceSum(sums, axes=[1])
        return op.ReduceSum(op.Reshape(sums, [-1, columns, 2]), axes=[2], keepdims=0)

    def add(rows: Var) -> Var:
        terms = leaf_values(trees, rows, stages * count + groups)
        if columns == 1:
            return op.Gather(op.CumSum(terms, 1), [-1], axis=1)
        return op.Gather(op.CumSum(op.Reshape(terms, [-1, trees.count // count, columns]), 1), -1, axis=1)

    is_wide = trees.count * width > _MOST_VALUES_PER_ROW
    return _in_blocks(add, x, np.zeros((0, columns), values.dtype)) if is_wide else add(x)


def _fits_float32(values: Array) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(values.astype(np.float32), values)


def _on_grid(trees: Trees, values: Array) -> Array:
    """The leaves' values, rounded so that float32 adds them without error. NaN if it cannot hold their sums."""
    firsts = np.searchsorted(trees.tree[trees.is_leaf], np.arange(trees.count))
    largest = np.maximum.reduceat(np.abs(values).ravel(), firsts * values.shape[1]).sum(dtype=np.float64)
    if not 2.0**-64 < largest < 2.0**64:
        return np.full_like(values, np.nan)
    step = 2.0 ** (int(np.frexp(largest)[1]) + 1 - _FLOAT32_BITS)
    return np.round(values / step) * step


def _in_blocks(function: Callable[[Var], Var], x: Var, empty: Array) -> Var:
    """`function(x)` for one block of rows after another, which needs less memory."""
    rows = op.Shape(x, end=1)
    size = op.Add(op.Div(rows, _MOST_BLOCKS), _LEAST_BLOCK)

    def append(index: Var, done: Var) -> Var:
        first = op.Mul(index, size)
        return op.Concat(done, function(op.Slice(x, first, op.Add(first, size), [0])), axis=0)

    blocks = op.Squeeze(op.Div(op.Add(rows, op.Sub(size, 1)), size), axes=[0])
    result: Var = fori_loop(0, blocks, append, empty)
    return result.with_shape((x.shape[0], empty.shape[1]))


def _ensemble(trees: Trees, x: Var, weights: Array, offsets: Array, targets: int) -> Var:
    """The node. Each leaf has a row of `weights`, which tree t adds to the targets from `offsets[t]` on."""
    trees = replace(trees, threshold=_rounded_down(trees.threshold, x.dtype))
    trees, x = _likely_side_right(trees, x)
    is_leaf, positions = trees.is_leaf, trees.positions
    is_stored = weights != 0
    is_stored[:, 0] |= ~is_stored.any(axis=1)
    rows, columns = np.nonzero(is_stored)
    leaves, nan_goes_left = np.flatnonzero(is_leaf)[rows], trees.nan_goes_left & ~is_leaf
    return ml.TreeEnsembleRegressor(
        x,
        n_targets=targets,
        nodes_treeids=trees.tree,
        nodes_nodeids=positions,
        nodes_modes=_MODES[is_leaf.astype(np.int8)],
        nodes_featureids=trees.feature,
        nodes_values_as_tensor=np.where(is_leaf, 0, trees.threshold),
        nodes_truenodeids=np.where(is_leaf, 0, positions[trees.left]),
        nodes_falsenodeids=np.where(is_leaf, 0, positions[trees.right]),
        nodes_missing_value_tracks_true=nan_goes_left.astype(np.int8) if nan_goes_left.any() else None,
        target_treeids=trees.tree[leaves],
        target_nodeids=positions[leaves],
        target_ids=offsets[trees.tree[leaves]] + columns,
        target_weights_as_tensor=weights[is_stored].astype(x.dtype),
    )


def _rounded_down(thresholds: Array, dtype: np.dtype[np.floating]) -> Array:
    """The largest numbers of the dtype that are no greater, with which `<=` gives the same."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(dtype)
    return np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)


def _likely_side_right(trees: Trees, x: Var) -> tuple[Trees, Var]:
    """Swaps the children wherever most rows go left, by testing `-x` there.

    onnxruntime stores a right child after its parent, and the processor learns that one branch is mostly not taken.
    """
    if at_least(x.shape[1], trees.count + 1):  # copying x would cost more than it saves
        return trees, x
    # It refuses a right child that another path has reached before.
    swaps = (trees.cover[trees.left] > trees.cover[trees.right]) & (trees.parent_counts[trees.left] == 1)
    swaps &= trees.threshold < np.inf
    if not swaps.any():
        return trees, x
    with np.errstate(over="ignore"):
        mirrored = -np.nextafter(trees.threshold, np.inf)
    swapped = replace(
        trees,
        left=np.where(swaps, trees.right, trees.left),
        right=np.where(swaps, trees.left, trees.right),
        feature=trees.feature + swaps * x.shape[1],
        threshold=np.where(swaps, mirrored, trees.threshold),
        nan_goes_left=trees.nan_goes_left ^ swaps,
    )
    return swapped, op.Concat(x, op.Neg(x), axis=1)
