"""Transformers that compare each value with its column's thresholds: flags, bins and quantiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var, apply
from graph_builder.frontends.sklearn.operands import dense, floats
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.sparse import Block, Sparse
from graph_builder.types import Array

_MARGIN = 1e-7  # the QuantileTransformer's, for a normal distribution
_LARGEST_SCORE = 5.19933758270342  # that distribution's quantile at 1 less the margin


def binarized(x: Var | Sparse, threshold: float) -> Var | Sparse:
    if isinstance(x, Sparse):
        return x.map(lambda values: dense(binarized(values, threshold)))
    return (x > threshold).astype(x.dtype)


@converts("Binarizer", "transform", takes=(Sparse,))
def binarizer(estimator: Any, method: str, x: Var | Sparse) -> Var | Sparse:
    return binarized(x, estimator.threshold)


def bins(x: Var, edges: Sequence[Array]) -> Var:
    """For each float64 value, how many of its column's sorted edges it reaches. It bisects all columns at once."""
    levels = max(max(map(len, edges)).bit_length(), 1)
    table = np.full((2**levels, len(edges)), np.nan)
    for column, own in enumerate(edges):
        table[: len(own), column] = own
    found = op.GreaterOrEqual(x, table[2 ** (levels - 1) - 1]).astype(np.int64)
    for level in reversed(range(levels - 1)):
        middles = op.GatherElements(table[2**level - 1 :: 2 ** (level + 1)], found)
        found = op.Add(op.Add(found, found), op.GreaterOrEqual(x, middles).astype(np.int64))
    return found


@converts("KBinsDiscretizer", "transform")
def k_bins(estimator: Any, method: str, x: Var) -> Var | Sparse:
    x = floats(x).astype(estimator.dtype or floats(x).dtype)
    found = bins(x.astype(np.float64), [edges[1:-1] for edges in estimator.bin_edges_])
    if estimator.encode == "ordinal":
        return found.astype(x.dtype)
    counts = estimator.n_bins_
    flags = Sparse((Block(xp.ones_like(x), op.Add(found, counts.cumsum() - counts), int(counts.sum())),))
    return flags if estimator.encode == "onehot" else flags.toarray()


def _ranks(x: Var, quantiles: Array, references: Array) -> Var:
    """Interpolates in each column. A value that equals several quantiles lies halfway between their references."""
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = np.nan_to_num(np.diff(references)[:, None] / np.diff(quantiles, axis=0), posinf=0)
    at_knots = np.stack(
        [(np.interp(own, own, references) - np.interp(-own, -own[::-1], -references[::-1])) / 2 for own in quantiles.T],
        1,
    )
    inside = op.Min(op.Max(x, quantiles[0]), quantiles[-1])
    knot = bins(inside, [*quantiles[1:].T])
    offset = op.Sub(inside, op.GatherElements(quantiles, knot))
    rise = op.Mul(op.GatherElements(np.pad(slopes, [(0, 1), (0, 0)]), knot), offset)
    return op.Where(op.Equal(offset, 0.0), op.GatherElements(at_knots, knot), op.Add(rise, op.Gather(references, knot)))


@converts("QuantileTransformer", "transform", takes=(Sparse,), handles_nan=True)
def quantile_transformer(estimator: Any, method: str, x: Var | Sparse) -> Var | Sparse:
    values, quantiles = floats(dense(x)), estimator.quantiles_.astype(np.float64)
    is_normal = estimator.output_distribution == "normal"
    is_low = values - _MARGIN < quantiles[0] if is_normal else values <= quantiles[0]
    is_high = values + _MARGIN > quantiles[-1] if is_normal else values >= quantiles[-1]
    ranks = _ranks(values.astype(np.float64), quantiles, estimator.references_).astype(values.dtype)
    found = op.Where(is_low, 0.0, op.Where(is_high, 1.0 if is_normal else float(estimator.references_[-1]), ranks))
    if is_normal:
        found = apply(found, "ndtri", (found,)).clip(-_LARGEST_SCORE, _LARGEST_SCORE)
    return Sparse.of(op.Where(values == 0, 0.0, found)) if isinstance(x, Sparse) else found
