"""Pipelines, and the transformers that join the results of others."""

from typing import Any

from graph_builder.frontends.sklearn.dispatch import convert
from graph_builder.frontends.sklearn.frames import Frame
from graph_builder.frontends.sklearn.operands import Data
from graph_builder.frontends.sklearn.registry import converts
from graph_builder.frontends.sklearn.sparse import Sparse

METHODS = "predict predict_proba predict_log_proba decision_function score_samples transform"


@converts("Pipeline", METHODS, takes=(Frame, Sparse), handles_nan=True)
def pipeline(estimator: Any, method: str, x: Data) -> Any:
    for position, (name, step) in enumerate(estimator.steps, 1):
        if step is not None and not isinstance(step, str):
            x = convert(step, method if position == len(estimator.steps) else "transform", x, name)
    return x
