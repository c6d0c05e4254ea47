"""Polynomial and spline features."""

import math
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np

from graph_builder.dsl.assertions import assertion
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.errors import LimitError
from graph_builder.frontends.sklearn.converters.discretizers import bins
from graph_builder.frontends.sklearn.operands import floats
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.types import Array

_MOST_MONOMIALS = 2**22


@converts("PolynomialFeatures", "transform", handles_nan=True)
def polynomial_features(estimator: Any, method: str, x: Var) -> Var:
    """A monomial is its first factor times one of the degree before. Each is a row, which is quick to gather."""
    if estimator.n_output_features_ > _MOST_MONOMIALS:
        raise LimitError(f"it gives {estimator.n_output_features_:,} features, and the limit is {_MOST_MONOMIALS:,}.")
    features, width = floats(x).T, estimator.n_features_in_
    choose = combinations if estimator.interaction_only else combinations_with_replacement
    degrees = [features]
    places: dict[tuple[int, ...], int] = {(column,): column for column in range(width)}
    for degree in range(2, estimator._max_degree + 1):
        if monomials := list(choose(range(width), degree)):
            firsts, rests = [each[0] for each in monomials], [places[each[1:]] for each in monomials]
            degrees.append(op.Mul(op.Gather(degrees[-1], rests), op.Gather(features, firsts)))
            places = {each: place for place, each in enumerate(monomials)}
    kept = degrees[max(estimator._min_degree - 1, 0) : estimator._max_degree] or [features[:0]]
    found = op.Concat(*kept, axis=0)
    return (op.Pad(found, [1, 0, 0, 0], 1.0) if estimator.include_bias else found).T


def _pieces(spline: Any, extrapolation: str) -> tuple[Array, Array]:
    """Where each polynomial starts, and its Taylor coefficients there. The first and the last lie outside the knots."""
    knots = spline.t[spline.k : len(spline.t) - spline.k]
    starts = np.concatenate([knots[:1], knots])
    terms = np.stack([spline(starts, nu=power) / math.factorial(power) for power in range(spline.k + 1)])
    terms[{"constant": 1, "linear": 2}.get(extrapolation, len(terms)) :, [0, -1]] = 0
    return starts, terms


@converts("SplineTransformer", "transform")
def spline_transformer(estimator: Any, method: str, x: Var) -> Any:
    x, splines = floats(x), estimator.bsplines_
    starts, terms = zip(*(_pieces(each, estimator.extrapolation) for each in splines), strict=True)
    knots, wide = np.stack(starts, 1), x.astype(np.float64)
    if (np.diff(knots[1:], axis=0) == 0).any() or estimator.degree == 0:  # the basis then jumps at knots
        return NotImplemented
    if estimator.degree == 1 and estimator.extrapolation == "linear":  # scikit-learn's later columns lose two knots
        return NotImplemented
    if estimator.extrapolation == "periodic":
        wide = knots[0] + (wide - knots[0]) % (knots[-1] - knots[0])
    elif estimator.extrapolation == "error":
        wide = assertion(((wide < knots[0]) | (wide > knots[-1])).any(), wide, "a value lies beyond the knots")
    piece = bins(wide, [*knots[1:].T])
    offsets = op.Unsqueeze(op.Sub(wide, op.GatherElements(knots, piece)), axes=[2])
    rows = op.Add(piece, np.arange(len(splines)) * len(knots))
    tables = np.concatenate(terms, axis=1)[:, :, : None if estimator.include_bias else -1]
    basis = op.Gather(tables[-1], rows)
    for table in tables[-2::-1]:
        basis = op.Add(op.Mul(basis, offsets), op.Gather(table, rows))
    if getattr(estimator, "handle_missing", "error") == "zeros":
        basis = op.Where(xp.isnan(offsets), 0.0, basis)
    found = op.Flatten(basis, axis=1)
    return Sparse.of(found) if estimator.sparse_output else found.astype(x.dtype)
