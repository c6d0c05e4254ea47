"""Tensors that are made from sizes and numbers. Those that torch leaves uninitialized are filled with zeros."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from graph_builder.dims import Dim, Size, maximum, same
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.casts import to
from graph_builder.frontends.torch.aten.views import expand
from graph_builder.frontends.torch.context import check, like, result_dtype
from graph_builder.frontends.torch.promotion import Operand, Scalar, cast, op_math
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.complex.complex_var import AnyVar, by_parts


@converts(aten.full)
def full(shape: Sequence[Size], value: Operand) -> AnyVar:
    return by_parts(lambda part: expand(part, shape), to(value))


converts(aten.zeros, aten.empty, aten.empty_strided, aten.empty_permuted)(lambda shape, _layout=(): full(shape, 0))
converts(aten.ones)(lambda shape: full(shape, 1))
converts(aten.scalar_tensor)(lambda value: full((), value))
converts(aten.zeros_like, aten.empty_like, aten.zero)(lambda x: full(x.shape, 0))
converts(aten.ones_like)(lambda x: full(x.shape, 1))
converts(aten.full_like, aten.fill)(lambda x, value: full(x.shape, value))
converts(aten.new_zeros, aten.new_empty, aten.new_empty_strided)(lambda _x, shape, _strides=(): full(shape, 0))
converts(aten.new_ones)(lambda _x, shape: full(shape, 1))
converts(aten.new_full)(lambda _x, shape, value: full(shape, value))


@converts(aten.eye)
def eye(rows: Size, columns: Size | None = None) -> AnyVar:
    return to(xp.eye(rows, columns, dtype=bool, like=like()))


@converts(aten.arange.start, aten.arange.start_step)
def arange(start: Scalar, end: Scalar, step: Scalar = 1) -> Var:
    """For integers, torch drops the fractions of the bounds: before or after it counts, by dtype and by release."""
    bounds, dtype = [start, end, step], result_dtype()
    if dtype.kind not in "iu" or all(isinstance(each, (int, Dim)) for each in bounds):
        return xp.arange(*bounds, like=like())
    first, last, stride = (cast(each, np.int64) for each in bounds)
    if len(torch.arange(1.5, dtype=getattr(torch, dtype.name), device="cpu")) == 1:
        return op.Range(first, last, stride)
    return op.Add(first, stride * xp.arange(xp.arange(*bounds, like=like()).size, like=like()))


converts(aten.arange.default)(lambda end: arange(0, end))


def _evenly_spaced(start: AnyVar, end: AnyVar, count: Size) -> AnyVar:
    """As in torch, each half is counted from its own end."""
    step, index = (end - start) / maximum(count - 1, 1), xp.arange(count, dtype=start.real.dtype, like=like())
    return xp.where(index < maximum(count // 2, 1), start + step * index, end - step * index[::-1])


@converts(aten.linspace)
def linspace(start: Operand, end: Operand, count: Size) -> AnyVar:
    dtype = np.float64 if result_dtype().kind in "iu" else op_math(result_dtype())
    return _evenly_spaced(to(start).astype(dtype), to(end).astype(dtype), count)


@converts(aten.logspace)
def logspace(start: Operand, end: Operand, count: Size, base: float) -> AnyVar:
    low, high = (
        to(bound).astype(np.complex128 if result_dtype().kind == "c" else np.float64) for bound in (start, end)
    )
    return to(base ** _evenly_spaced(low, high, count))


def _evaluated(operator: Any, *args: object) -> Any:
    """The schema takes plain numbers only, so the result is a constant."""
    return operator(*args, dtype=torch.int64 if result_dtype().kind == "i" else torch.float64).numpy()


_WINDOWS = aten.bartlett_window, aten.blackman_window, aten.hamming_window, aten.hann_window, aten.kaiser_window
for _operator in (*_WINDOWS, aten.tril_indices, aten.triu_indices):
    converts(_operator)(partial(_evaluated, _operator))


@converts(aten.one_hot)
def one_hot(x: Var, classes: Size) -> Var:
    count = x.max() + 1 if same(classes, -1) else classes
    check(((x >= 0) & (x < count)).all(), "one_hot needs values from 0 up to the number of classes")
    return op.Equal(x[..., None], xp.arange(count, like=x))
