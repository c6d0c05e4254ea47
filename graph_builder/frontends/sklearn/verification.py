"""The check of a converted model against the estimator, on the rows that were given."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from graph_builder.errors import VerificationError
from graph_builder.frontends.sklearn.dispatch import Conversion
from graph_builder.frontends.sklearn.operands import as_tensor
from graph_builder.frontends.sklearn.registry import candidates
from graph_builder.types import Array


def reference(estimator: Any, method: str, rows: Any) -> Any:
    """The library's own result. It gets a copy, since a step may write to its input."""
    rows = rows.copy() if hasattr(rows, "copy") else rows
    compute = next((each.reference for each in candidates(estimator, method) if each.reference), None)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compute(estimator, method, rows) if compute else getattr(estimator, method)(rows)


def by_output(method: str, result: Any) -> dict[str, Any]:
    """A list, such as the probabilities for several targets, gives an output for each item."""
    if isinstance(result, (list, tuple)) and all(getattr(each, "shape", ()) for each in result):
        return {f"{method}_{index}": each for index, each in enumerate(result)}
    return {method: result}


def as_array(result: Any) -> Array:
    return as_tensor(result.toarray() if hasattr(result, "toarray") else result)


def difference(found: Array, expected: Array) -> str | None:
    if found.shape != expected.shape:
        return f"the shape is {found.shape}, and should be {expected.shape}"
    if expected.dtype.kind == "f" and found.dtype.kind in "biuf":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        agree = np.isclose(found, expected, 0, 1e-4 * scale + 1e-6, equal_nan=True)
    else:
        agree = found == expected
    if np.all(agree):
        return None
    place = tuple(np.argwhere(~agree)[0].tolist())
    return f"at {list(place)} it is {found.item(place)!r}, and should be {expected.item(place)!r}"


def verify(conversion: Conversion, feeds: Mapping[str, Array], expected: Mapping[str, Any]) -> None:
    found = conversion.builder.run(feeds)
    for name, wanted in expected.items():
        if problem := difference(found[name], as_array(wanted)):
            raise VerificationError(f"the model's {name!r} differs from the estimator's: {problem}.")
