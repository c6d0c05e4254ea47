"""Scalers. A threshold often follows, so they have scikit-learn's operations, in its order and its precision."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from graph_builder.dsl.assertions import assertion
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.sklearn.dispatch import convert
from graph_builder.frontends.sklearn.operands import dense, floats
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.types import Array

_Matrix = TypeVar("_Matrix", Var, Sparse)


def _updated(x: Var, operator: Callable[..., Var], operand: Array | Var | None) -> Var:
    """As `x -= operand` and the like, which compute in the common dtype and then round to that of `x`."""
    if operand is None:
        return x
    dtype = np.result_type(x.dtype, operand.dtype)
    return operator(x.astype(dtype), operand.astype(dtype)).astype(x.dtype)


def _standardized(x: _Matrix, center: Array | None, scale: Array | None) -> _Matrix:
    if isinstance(x, Sparse):
        return x if scale is None else x.map(lambda values, factors: _updated(values, op.Mul, factors), 1 / scale)
    return _updated(_updated(x, op.Sub, center), op.Div, scale)


@converts("StandardScaler", "transform", takes=(Sparse,), handles_nan=True)
def standard_scaler(estimator: Any, method: str, x: _Matrix) -> _Matrix:
    import sklearn

    x = floats(x)
    moments = [estimator.mean_ if estimator.with_mean else None, estimator.scale_ if estimator.with_std else None]
    if isinstance(x, Var) and tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 8):
        moments = [None if each is None else each.astype(x.dtype) for each in moments]
    return _standardized(x, *moments)


@converts("RobustScaler", "transform", takes=(Sparse,), handles_nan=True)
def robust_scaler(estimator: Any, method: str, x: _Matrix) -> _Matrix:
    return _standardized(floats(x), estimator.center_, estimator.scale_)


@converts("MaxAbsScaler", "transform", takes=(Sparse,), handles_nan=True)
def max_abs_scaler(estimator: Any, method: str, x: _Matrix) -> _Matrix:
    x = _standardized(floats(x), None, estimator.scale_)
    if not getattr(estimator, "clip", False):
        return x
    return x.map(lambda values: values.clip(-1, 1)) if isinstance(x, Sparse) else x.clip(-1, 1)


@converts("MinMaxScaler", "transform", handles_nan=True)
def min_max_scaler(estimator: Any, method: str, x: Var) -> Var:
    x = _updated(_updated(floats(x), op.Mul, estimator.scale_), op.Add, estimator.min_)
    return x.clip(*np.array(estimator.feature_range, x.dtype)) if estimator.clip else x


def normalized(x: _Matrix, norm: str) -> _Matrix:
    """scikit-learn's `normalize`. It sums a sparse row in float64, and takes a tiny norm of a dense one for 0."""
    values = x.stored() if isinstance(x, Sparse) else x
    if norm == "max":
        norms = op.ReduceMax(op.Abs(values), axes=[1])
    else:
        terms = op.Abs(values) if norm == "l1" else op.Mul(values, values)
        sums = op.ReduceSum(terms.astype(np.float64) if isinstance(x, Sparse) else terms, axes=[1])
        norms = sums if norm == "l1" else op.Sqrt(sums)
    is_zero = op.Equal(norms, 0.0) if isinstance(x, Sparse) else op.Less(norms, float(10 * np.finfo(x.dtype).eps))
    divisors = op.Where(is_zero, 1.0, norms)
    return x.map(lambda each: _updated(each, op.Div, divisors)) if isinstance(x, Sparse) else op.Div(x, divisors)


@converts("Normalizer", "transform", takes=(Sparse,), handles_nan=True)
def normalizer(estimator: Any, method: str, x: _Matrix) -> _Matrix:
    return normalized(floats(x), estimator.norm)


def _box_cox(logarithms: Var, powers: Array | Var, dtype: Any) -> Var:
    return op.Div(xp.expm1(op.Mul(logarithms, powers)), powers).astype(dtype)


@converts("PowerTransformer", "transform", handles_nan=True)
def power_transformer(estimator: Any, method: str, x: Var) -> Var:
    x = floats(x)
    wide, powers = x.astype(np.float64), np.stack([estimator.lambdas_, 2 - estimator.lambdas_]).astype(np.float64)
    positive, negative = np.where(powers == 0, 1e-30, powers)  # so small a power gives the limit, the logarithm
    if estimator.method == "box-cox":
        wide = assertion((x <= 0).any(), wide, "the Box-Cox transformation needs positive values")
        found = _box_cox(op.Log(wide), positive, x.dtype)
    else:
        chosen = op.Where(op.Less(x, 0.0), negative, positive)
        found = op.Mul(op.Sign(x), _box_cox(xp.log1p(op.Abs(wide)), chosen, x.dtype))
    return dense(convert(estimator._scaler, "transform", found)) if estimator.standardize else found
