"""Dropout, which in training mode draws new random numbers in each run."""

from functools import partial

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.promotion import widened
from graph_builder.frontends.torch.registry import aten, converts

_SATURATED = -1.7580993408473766  # SELU's lower bound, which alpha dropout puts in the place of 0


def _kept(x: Var, rate: float, by_channel: bool) -> Var:
    """From Dropout, since onnxruntime has no other random operator at opset 22 and later."""
    shape = (*x.shape[:2], *[1] * (x.ndim - 2)) if by_channel else x.shape
    if rate == 1:
        return xp.full(shape, False, like=x)
    _, kept = op.Dropout(xp.full(shape, 1, np.float32, like=x), np.float32(rate), True, outputs=2)
    return kept


def _scaled(x: Var, kept: Var, rate: float) -> Var:
    y: Var = widened(x) * kept * (1 / (1 - rate) if rate < 1 else 0)
    return y.astype(x.dtype)


@converts(aten.dropout)
def dropout(x: Var, rate: float, training: bool, *, by_channel: bool = False) -> Var:
    return _scaled(x, _kept(x, rate, by_channel), rate) if training and rate else x


@converts(aten.native_dropout)
def native_dropout(x: Var, rate: float, training: bool | None) -> tuple[Var, Var]:
    rate = 0 if training is False else rate
    kept = _kept(x, rate, False)
    return _scaled(x, kept, rate), kept


@converts(aten.alpha_dropout)
def alpha_dropout(x: Var, rate: float, training: bool, *, by_channel: bool = False) -> Var:
    if not training or rate in (0, 1):
        return dropout(x, rate, training)
    factor: float = ((_SATURATED**2 * rate + 1) * (1 - rate)) ** -0.5
    return (op.Where(_kept(x, rate, by_channel), widened(x), _SATURATED) - _SATURATED * rate) * factor


converts(aten.feature_dropout)(partial(dropout, by_channel=True))
converts(aten.feature_alpha_dropout)(partial(alpha_dropout, by_channel=True))
