"""Covariances, correlation coefficients and cross-correlation."""

import numpy as np

from graph_builder.dims import differ, same
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import AnyDType, Number, xp
from graph_builder.numpy.mathematics.convolution import cross_correlation
from graph_builder.numpy.statistics.averages import aligned_weights
from graph_builder.ops.composite.elementary import Override


def _covariances(m: Var, y: Var | None, rowvar: bool, ddof: Number, weights: list[Var | None], dtype: AnyDType) -> Var:
    given = [m] if y is None else [m, y]
    if any(len(sizes(x)) > 2 for x in given):
        raise ShapeError("the observations can have at most two axes.")
    dtype = dtype or np.float64
    parts = [xp.atleast_2d(x if rowvar else x.T).astype(dtype) for x in given]
    x = parts[0] if y is None else xp.concatenate(parts)
    frequencies, importances = (None if each is None else _checked_weights(each, x, dtype) for each in weights)
    if frequencies is not None and weights[0] is not None and weights[0].dtype.kind == "f":
        are_whole = (frequencies == xp.rint(frequencies)).all()
        frequencies = failing_unless(are_whole, frequencies, "cov needs whole fweights")
    both = frequencies if importances is None else importances if frequencies is None else frequencies * importances
    if both is None:
        x = x - x.mean(1, keepdims=True)
        products, freedom = x @ x.T, as_var(x, x.shape[1], dtype) - ddof
    else:
        total = both.sum()
        total = failing_unless(total != 0, total, "cov needs weights whose sum is not zero")
        x = x - (x * both).sum(1, keepdims=True) / total
        products = x @ (x * both).T
        freedom = total - (ddof if importances is None else ddof * (both * importances).sum() / total)
    return products / xp.maximum(freedom, 0)


def _checked_weights(weights: Var, x: Var, dtype: AnyDType) -> Var:
    if len(sizes(weights)) != 1:
        raise ShapeError(f"the weights must lie along one axis, not {weights.ndim}.")
    weights = aligned_weights(weights.astype(dtype), x, 1)[0]
    return failing_unless(~(weights < 0).any(), weights, "cov needs weights that are not negative")


def _squeezed(matrix: Var) -> Var:
    """For one variable NumPy gives a scalar, and the rank of a model's value cannot depend on a symbolic size."""
    count = matrix.shape[0]
    if same(count, 1):
        return matrix[0, 0]
    if differ(count, 1):
        return matrix
    return failing_unless(as_var(matrix, count) != 1, matrix, "the cov of one variable needs that number to be fixed")


@on_arrays("cov")
def cov(
    m: Var,
    y: Var | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Var | None = None,
    aweights: Var | None = None,
    *,
    dtype: AnyDType = None,
) -> Var:
    return _squeezed(_covariances(m, y, rowvar, int(not bias) if ddof is None else ddof, [fweights, aweights], dtype))


@on_arrays("corrcoef")
def corrcoef(x: Var, y: Var | None = None, rowvar: bool = True, *, dtype: AnyDType = None) -> Var:
    matrix = _covariances(x, y, rowvar, 1, [None, None], dtype)
    spread = xp.sqrt(matrix.diagonal())
    ratios = matrix / spread[:, None] / spread
    return _squeezed(Override(abs(ratios) > 1, xp.sign(ratios), ratios))


@on_arrays("correlate")
def correlate(a: Var, v: Var, mode: str = "valid") -> Var:
    return cross_correlation(a, v, mode, flips=False)
