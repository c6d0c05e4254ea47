"""Traces a method that has no converter. Where it calls an estimator that has one, that converter takes over."""

from collections.abc import Callable
from typing import Any

from graph_builder.frontends.sklearn.operands import Data, dense
from graph_builder.tracing.entry import trace


def traced(function: Callable[..., Any], x: Data) -> Any:
    return trace(function)(dense(x))
