"""The compiled functions under `scipy.spatial.distance`'s `cdist`, `pdist` and `squareform`."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dims import Size
from graph_builder.dsl.nested import vars_in
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import Operand, op, xp
from graph_builder.numpy.complex.complex_var import real_part
from graph_builder.numpy.creation.ranges import arange
from graph_builder.scipy.operands import require
from graph_builder.scipy.spatial.metrics import METRICS
from graph_builder.types import Array

_MODULE = "scipy.spatial.distance"
_WRAPPED = ("cosine", "seuclidean", "mahalanobis", "jensenshannon")


def _above_diagonal(like: Var, side: Size, count: Size) -> Var:
    """The flat indices of a square matrix's `count` elements above its diagonal, row by row."""
    rows = arange(like, dims.maximum(side - 1, 0))
    starts = rows * (2 * side - 1 - rows) // 2
    steps = op.ScatterElements(xp.broadcast_to(as_var(like, 1), (count,)), starts, rows + 2)
    return op.CumSum(steps, 0) - 1


def _condensed(square: Var) -> Var:
    side = square.shape[0]
    return op.GatherElements(square.ravel(), _above_diagonal(square, side, side * (side - 1) // 2))


def _weights(x: Var, w: Operand | None) -> Var | None:
    if w is None:
        return None
    weights, reason = as_var(x, w, np.float64), "the weights must be one for each feature"
    if weights.ndim != 1 or dims.differ(weights.shape[0], x.shape[1]):
        raise ShapeError(f"{reason}: their shape is {list(weights.shape)}, and there are {x.shape[1]} features.")
    has_negative = (weights < 0).any() if weights.constant is None else (weights.constant < 0).any()
    weights = real_part(require(~has_negative, weights, "the weights must not be negative"))
    return require_equal(weights, weights.shape, x.shape[1:], reason).with_shape(x.shape[1:])


def _distances(name: str, x: Operand, y: Operand | None, out: Operand | None, **options: Any) -> Var:
    """Without `y`, those between the rows of `x`, in condensed form."""
    like = vars_in([x, y, out, options])[0]
    rows, metric = as_var(like, x, np.float64), METRICS[name]
    options |= {"w": _weights(rows, options["w"])} if "w" in options else {}
    if y is None:
        found = _condensed(metric(rows, rows, **options))
    else:
        others = as_var(like, y, np.float64)
        found = metric(rows, others.with_shape((others.shape[0], rows.shape[1])), **options)
    if out is None:
        return found
    target, reason = as_var(like, out), "out must be a float64 array of the result's shape"
    if target.dtype != np.float64 or target.ndim != found.ndim or any(map(dims.differ, target.shape, found.shape)):
        raise ShapeError(f"{reason}.")
    return require_equal(found, found.shape, target.shape, reason).with_shape(target.shape)


def _replacement(is_pdist: bool, name: str | None = None) -> Callable[..., object]:
    """For a function that takes one matrix or two, and then `out`. Without a name, it is told the metric's function."""

    def distances(*arrays: Any, out: Any = None, metric: Any = None, **options: Any) -> object:
        module = sys.modules[_MODULE]
        if name is None and (metric not in (module.cosine, module.correlation) or "centered" in options):
            return NotImplemented
        y, *rest = (None, *arrays[1:]) if is_pdist else arrays[1:]
        (out,) = rest or [out]
        found = _distances(name or metric.__name__, arrays[0], y, out, **options)
        if out is None:
            return found
        out[...] = found
        return out

    return distances


for _function in ("cdist", "pdist"):
    for _name in METRICS.keys() - {"correlation"}:  # SciPy's Python centers the rows, and asks for the cosine
        _places = f"_distance_pybind:{_function}_{_name}", f"_distance_wrap:{_function}_{_name}_double_wrap"
        replaces(f"scipy.spatial.{_places[_name in _WRAPPED]}", traced=True)(_replacement(_function == "pdist", _name))
    # With weights, SciPy computes the cosine and the correlation in a Python loop over all pairs.
    replaces(f"{_MODULE}:_{_function}_callable", traced=True)(_replacement(_function == "pdist"))


@replaces("scipy.spatial._distance_wrap:to_vector_from_squareform_wrap", writes="vector")
def to_vector(like: Var, matrix: Var, vector: Var | Array) -> Var:
    return _condensed(matrix)


@replaces("scipy.spatial._distance_wrap:to_squareform_from_vector_wrap", writes="matrix")
def to_squareform(like: Var, matrix: Var | Array, vector: Var) -> Var:
    side, count = matrix.shape[0], vector.shape[0]
    nowhere = xp.broadcast_to(as_var(like, 0), (side * side,))
    upper = op.ScatterElements(nowhere, _above_diagonal(like, side, count), arange(like, count) + 1).reshape(side, side)
    return op.GatherElements(xp.pad(vector, (1, 0)), (upper + upper.T).ravel()).reshape(side, side)
