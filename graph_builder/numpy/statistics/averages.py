"""Weighted means, spreads and covariances."""

import numpy as np

from graph_builder.dims import differ, same
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.var import Var, dtype_of, sizes
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.numpy.common.arguments import axes_of
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.promotion import inexact, lift
from graph_builder.numpy.common.reductions import count_of
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import AnyDType, Axes, Number, Operand, xp
from graph_builder.ops.composite.elementary import Norm, Override


@on_arrays("var")
def variance(
    a: Var,
    axis: Axes = None,
    dtype: AnyDType = None,
    *,
    ddof: Number = 0,
    keepdims: bool = False,
    where: Operand = True,
    mean: Var | None = None,
    correction: Number | None = None,
) -> Var:
    dtype = np.dtype(dtype or inexact(a).dtype)
    return _variance(a, axis, dtype, ddof, keepdims, where, mean, correction).astype(dtype)


@on_arrays("std")
def deviation(
    a: Var,
    axis: Axes = None,
    dtype: AnyDType = None,
    *,
    ddof: Number = 0,
    keepdims: bool = False,
    where: Operand = True,
    mean: Var | None = None,
    correction: Number | None = None,
) -> Var:
    dtype = np.dtype(dtype or inexact(a).dtype)
    return Norm(_variance(a, axis, dtype, ddof, keepdims, where, mean, correction)).astype(dtype)


def _variance(
    a: Var,
    axis: Axes,
    dtype: AnyDType,
    ddof: Number,
    keepdims: bool,
    where: Operand,
    mean: Var | None,
    correction: Number | None,
) -> Var:
    """In single precision at least: float16 can hold neither a large count nor a large sum of squares."""
    is_plain = isinstance(ddof, (int, float)) and ddof == 0
    if correction is not None and not is_plain:
        raise SignatureError("ddof and correction are the same thing. Give one of them.")
    x = a.astype(np.float32 if dtype == np.float16 else dtype)
    centered = x - (x.mean(axis, keepdims=True, where=where) if mean is None else mean.astype(x.dtype))
    squares = centered * centered
    if is_plain and correction is None:
        return squares.mean(axis, keepdims=keepdims, where=where)
    freedom = lift(x, count_of(x, axis, keepdims, where)) - (ddof if correction is None else correction)
    return squares.sum(axis, keepdims=keepdims, where=where) / xp.maximum(freedom, 0).astype(x.dtype)


@on_arrays("ptp")
def peak_to_peak(a: Var, axis: Axes = None, *, keepdims: bool = False) -> Var:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@on_arrays("average")
def average(
    a: Var, axis: Axes = None, weights: Var | None = None, returned: bool = False, *, keepdims: bool = False
) -> Var | tuple[Var, Var]:
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        total = lift(a, count_of(a, axis), mean.dtype)
    else:
        dtype = np.result_type(inexact(a).dtype, dtype_of(weights))
        weights = aligned_weights(weights, a, axis).astype(dtype)
        total = weights.sum(axis, keepdims=keepdims)
        total = failing_unless((total != 0).all(), total, "average needs weights whose sum is not zero")
        mean = (a.astype(dtype) * weights).sum(axis, keepdims=keepdims) / total
    return (mean, xp.broadcast_to(total, mean.shape)) if returned else mean


def aligned_weights(weights: Var, a: Var, axis: Axes) -> Var:
    """Weights have the shape of `a`, or the sizes of the axes that are averaged."""
    axes = list(range(len(sizes(a)))) if len(sizes(weights)) == a.ndim else [] if axis is None else axes_of(a, axis)
    if len(axes) != weights.ndim or any(differ(a.shape[index], size) for index, size in zip(axes, weights.shape)):  # noqa: B905
        raise ShapeError(f"weights of shape {list(weights.shape)} do not fit {list(a.shape)} with axis={axis}.")
    weights = require_equal(weights, weights.shape, [a.shape[index] for index in axes], "the weights must fit")
    return xp.expand_dims(weights.transpose(np.argsort(axes)), [index for index in range(a.ndim) if index not in axes])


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
        products, freedom = x @ x.T, lift(x, x.shape[1], dtype) - ddof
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
    return failing_unless(lift(matrix, count) != 1, matrix, "the cov of one variable needs that number to be fixed")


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
