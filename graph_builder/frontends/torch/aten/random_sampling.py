"""Random numbers. They have torch's distributions, and not its values: each run of the model draws anew."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.torch.context import check, like, result_dtype
from graph_builder.frontends.torch.promotion import HALVES, finfo, in_float32, widened
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar
from graph_builder.numpy.random_draws import normal_like, uniform_like

_MOST_INTEGERS = 2**53  # a float64 tells so many apart


def uniform(shape: Sequence[Size], dtype: Any = np.float32) -> Var:
    """From 0 up to, and without, 1."""
    return uniform_like(xp.full(shape, 0, dtype, like=like()))


def _exponential(shape: Sequence[Size], dtype: Any) -> Var:
    """Never 0, as in torch: models divide by it, and take its logarithm."""
    return op.Max(-op.Log(1 - uniform(shape, dtype)), np.finfo(dtype).epsneg / 2)


def _precision() -> Any:
    return np.float64 if result_dtype() in (np.float64, np.complex128) else np.float32


def _for_each_part(draw: Callable[[], Var]) -> AnyVar:
    return ComplexVar(draw(), draw()) if result_dtype().kind == "c" else draw()


@converts(aten.rand)
def rand(shape: Sequence[Size], low: float = 0, high: float = 1) -> AnyVar:
    def draw() -> Var:
        drawn = uniform(shape, _precision()) * (high - low) + low
        rounded = drawn.astype(result_dtype()).astype(drawn.dtype) if result_dtype() in HALVES else drawn
        return op.Where(rounded < high, drawn, low)  # torch's answer to a number that rounds up to the bound

    return _for_each_part(draw)


@converts(aten.randn)
def randn(shape: Sequence[Size]) -> AnyVar:
    drawn = _for_each_part(lambda: normal_like(xp.full(shape, 0, _precision(), like=like())))
    return drawn * math.sqrt(0.5) if isinstance(drawn, ComplexVar) else drawn


@converts(aten.normal)
@in_float32
def normal(mean: Any, deviation: Any, shape: Sequence[Size] | None = None) -> AnyVar:
    result: AnyVar = randn((mean + deviation).shape if shape is None else shape) * deviation + mean
    return result


converts(aten.rand_like, aten.uniform)(lambda x, low=0, high=1: rand(x.shape, low, high))
converts(aten.randn_like)(lambda x: randn(x.shape))
converts(aten.normal_functional)(lambda x, mean, deviation: normal(mean, deviation, x.shape))
converts(aten.log_normal)(lambda x, mean, deviation: np.exp(normal(mean, deviation, x.shape)))
converts(aten.exponential)(lambda x, rate: _exponential(x.shape, _precision()) / rate)
converts(aten.geometric)(lambda x, p: op.Ceil(_exponential(x.shape, np.float64) / -math.log1p(-p)))
converts(aten.cauchy)(lambda x, median, scale: median + scale * np.tan(np.pi * (uniform(x.shape, _precision()) - 0.5)))
converts(aten.bernoulli)(lambda x, p=None: uniform(x.shape, _precision()) < widened(x if p is None else p))


def _integers(shape: Sequence[Size], low: Any, high: Any) -> Var:
    count = high - low
    if isinstance(count, int) and count > _MOST_INTEGERS:
        raise UnsupportedError("a model draws among at most 2**53 integers.")
    check(count > 0, "the bounds of random integers must have some between them")
    result: Var = (uniform(shape, np.float64) * count).astype(np.int64) + low
    return result


converts(aten.randint)(lambda *args: _integers(args[-1], *(0, *args[:-1])[-2:]))
converts(aten.randint_like)(lambda x, *bounds: _integers(x.shape, *(0, *bounds)[-2:]))


@converts(aten.random)
def random(x: Var, *bounds: int | None) -> Var:
    """Without an upper bound, it is the last integer up to which the dtype holds them all."""
    low, high = (0, *(bounds or [None]))[-2:]
    if high is None and x.dtype.kind in "biu":
        high = 2 if x.dtype == bool else int(np.iinfo(x.dtype).max) + 1
    return _integers(x.shape, low, int(2 / finfo(x.dtype).eps) + 1 if high is None else high)


@converts(aten.randperm)
def randperm(count: Size) -> Var:
    return uniform([count], np.float64).argsort()


@converts(aten.multinomial)
@in_float32
def multinomial(weights: Var, count: Size, replacement: bool) -> Var:
    """Each category waits for an exponential time at the rate of its weight, and the first to come is drawn."""
    total = weights.sum(-1)
    check((weights >= 0).all() & (xp.isfinite(total) & (total > 0)).all(), "multinomial needs a distribution")
    if not replacement or at_least(1, count):
        return list(op.TopK(weights / _exponential(weights.shape, weights.dtype), [count]))[1]
    # Many draws search the cumulative distribution. That of row i lies from i to i + 1, so one search serves all.
    sums = weights.astype(np.float64).cumsum(-1)
    rows = xp.arange(total.size, like=total).reshape(*total.shape, 1)
    points = uniform((*total.shape, count), np.float64) + rows
    found = xp.searchsorted((sums / sums[..., -1:] + rows).ravel(), points, "right")
    return op.Sub(found, rows * weights.shape[-1])
