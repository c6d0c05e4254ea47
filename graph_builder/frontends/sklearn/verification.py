"""The check of a converted model against the estimator, on the rows that were given."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from graph_builder.builder.facade import GraphBuilder
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.errors import RunError, VerificationError
from graph_builder.frontends.sklearn.dispatch import Call
from graph_builder.frontends.sklearn.frames import Column, Frame, is_text
from graph_builder.frontends.sklearn.operands import Data, as_tensor, dense
from graph_builder.frontends.sklearn.registry import reference
from graph_builder.frontends.sklearn.sparse import Sparse
from graph_builder.run.runtime import Runtime, runnable
from graph_builder.types import Array

_RELATIVE, _ABSOLUTE = 1e-4, 1e-5  # the first is of the largest value


def by_output(method: str, result: Any) -> dict[str, Any]:
    """A list, such as the probabilities for several targets, gives an output for each item."""
    if isinstance(result, (list, tuple)) and all(getattr(each, "shape", ()) for each in result):
        return {f"{method}_{index}": each for index, each in enumerate(result)}
    return {method: result}


def mismatch(outputs: list[Var], feeds: Mapping[str, Array], expected: Mapping[str, Any]) -> str | None:
    """How the first of the model's outputs that is wrong differs."""
    if [each.name for each in outputs] != list(expected):
        return f"the model has {len(outputs)} results, and the estimator {len(expected)}"
    model = runnable(emitter_of(outputs[0]).model, workarounds=True)
    try:
        found = Runtime(model, {"intra_op_num_threads": 1}, legalizes=False).run(feeds)
    except RunError as error:
        return str(error).removesuffix(".")
    return _first_difference(dict(zip(expected, found, strict=True)), expected)


def _first_difference(found: Mapping[str, Any], expected: Mapping[str, Any]) -> str | None:
    problems = ((name, _difference(_as_array(found[name]), _as_array(each))) for name, each in expected.items())
    return next((f"{name} {problem}" for name, problem in problems if problem), None)


def _as_array(result: Any) -> Array:
    array = np.asarray(result.toarray() if hasattr(result, "toarray") else result)
    if array.dtype.kind == "O" and array.ndim == 2:  # strings and numbers may stand side by side
        return np.array([as_tensor(column) for column in array.T], object).T if len(array.T) else array
    return as_tensor(array)


def _difference(found: Array, expected: Array) -> str | None:
    if found.shape != expected.shape:
        return f"has the shape {found.shape} in the model, and {expected.shape} in the estimator"
    if np.array_equal(found, expected):
        return None
    with suppress(ValueError):
        if found.dtype.kind in "biuf" and expected.dtype == object:
            expected = expected.astype(float)
    if expected.dtype.kind == "f" and found.dtype.kind in "biuf":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        agree = np.isclose(found, expected, 0, _RELATIVE * scale + _ABSOLUTE, equal_nan=True)
    else:
        agree = found == expected
    if np.all(agree):
        return None
    place = tuple(np.argwhere(~agree)[0].tolist())
    return f"at {list(place)} is {found.item(place)!r} in the model, and {expected.item(place)!r} in the estimator"


def blame(g: GraphBuilder, calls: list[Call], feeds: Mapping[str, Array], problem: str) -> VerificationError:
    """Gives each step what the model gives it, to find the first whose results differ."""
    for call in calls[:-1]:
        with suppress(Exception):  # a step that cannot be compared is not the one to name
            expected = by_output(call.method, reference(call.estimator, call.method, _computed(g, call.x, feeds)))
            found = {name: _computed(g, each, feeds) for name, each in by_output(call.method, call.result).items()}
            if own := _first_difference(found, expected):
                return VerificationError(f"{call.step} is not converted faithfully: {own}.")
    return VerificationError(f"{calls[-1].step} is not converted faithfully: {problem}.")


def _computed(g: GraphBuilder, x: Data, feeds: Mapping[str, Array]) -> Any:
    """The values, in the container that scikit-learn would hold them in."""

    def fetched(var: Var) -> Any:
        return g.run(feeds, [var])[var.name]

    def column(c: Column) -> Any:
        if c.source is None:
            return np.nan
        values = fetched(c.values)
        return np.where(values == "", np.nan, values) if is_text(c) and not c.is_filled else values

    if isinstance(x, Sparse):
        from scipy import sparse

        return sparse.csr_matrix(fetched(x.toarray()))
    if not isinstance(x, Frame) or (x.is_array and not x.is_mixed):
        return fetched(dense(x))
    if x.is_array:
        return np.array([*map(column, x.columns)], object).T
    import pandas

    categories = {c.name: c.pandas_dtype for c in x.columns if getattr(c.pandas_dtype, "name", "") == "category"}
    frame = pandas.DataFrame({c.name: column(c) for c in x.columns}).astype(categories)
    return frame.iloc[:, 0] if x.is_series else frame
