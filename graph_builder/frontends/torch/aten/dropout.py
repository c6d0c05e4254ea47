"""Dropout, which in training mode draws new random numbers in each run."""

from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.torch.registry import aten, converts


@converts(aten.dropout, aten.feature_dropout, aten.alpha_dropout, aten.feature_alpha_dropout)
def dropout(x: Var, rate: float, training: bool) -> Var:
    if training and rate:
        raise UnsupportedError("it is in training mode.")
    return x
