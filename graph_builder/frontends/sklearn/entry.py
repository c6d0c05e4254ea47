"""`gb.from_sklearn`."""

from collections.abc import Sequence
from typing import Any

from graph_builder.builder.facade import GraphBuilder
from graph_builder.errors import SignatureError, at_users_line, suggestion
from graph_builder.frontends.sklearn.dispatch import CONVERSION, Conversion, convert
from graph_builder.frontends.sklearn.inputs import declare
from graph_builder.frontends.sklearn.operands import dense
from graph_builder.frontends.sklearn.verification import by_output, reference, verify

_DEFAULT_METHODS = "predict", "predict_proba", "transform"


@at_users_line
def from_sklearn(
    estimator: Any,
    X: Any,  # noqa: N803
    *,
    methods: str | Sequence[str] | None = None,
    opset: int = 21,
) -> GraphBuilder:
    """Converts a fitted estimator or pipeline, or a booster of XGBoost or LightGBM, and checks it on the rows `X`.

    An array gives one input, "X", of its dtype. A DataFrame gives an input of one axis for each column that is read;
    strings and categories come as strings, and a missing one is "". The outputs are named after `methods`, by default
    those of `predict`, `predict_proba` and `transform` that the estimator has.
    """
    chosen = _methods(estimator, methods)
    g = GraphBuilder(opset)
    x, feeds = declare(g, X)
    expected = {name: each for m in chosen for name, each in by_output(m, reference(estimator, m, X)).items()}
    token = CONVERSION.set(conversion := Conversion(g, estimator, chosen))
    try:
        for method in chosen:
            for name, result in by_output(method, convert(estimator, method, x)).items():
                g.output(dense(result), name)
    finally:
        CONVERSION.reset(token)
    verify(conversion, feeds, expected)
    g.remove_unused()
    for value in [value for value in g.graph.inputs if not value.uses]:
        g.graph.inputs.remove(value)
    return g


def _methods(estimator: Any, methods: str | Sequence[str] | None) -> list[str]:
    kind = type(estimator).__name__
    if methods is None:
        methods = [method for method in _DEFAULT_METHODS if hasattr(estimator, method)]
    chosen = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods))
    if not chosen:
        raise SignatureError(f"there is no method of {kind} to convert. Pass a fitted estimator, or name its methods.")
    for method in chosen:
        if not callable(getattr(estimator, method, None)):
            raise SignatureError(
                f"{kind} has no method {method!r}.{suggestion(method, set(dir(estimator)) - {method})}"
            )
    return chosen
