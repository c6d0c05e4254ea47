"""Finds the strides that NumPy would give a result, by calling its function on tiny samples with the operands' layouts.

That also tells whether a result without axes is a scalar or an array, and whether it shares memory with an operand.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graph_builder.dims import Dim, Size, same
from graph_builder.dsl.var import Var
from graph_builder.numpy.complex.complex_var import ComplexVar
from graph_builder.tracing.arrays import Array, Flat, Scalar
from graph_builder.tracing.concrete_arrays import layout_of
from graph_builder.tracing.memory import MayAlias
from graph_builder.tracing.proxies import new_array, resolve, wrapped
from graph_builder.tracing.strides import Layout, dense, unknown
from graph_builder.tracing.tracers import Number, Range, TracedSequence
from graph_builder.tree import map_leaves
from graph_builder.types import DType

_SIZE = 3


class LayoutProbe:
    """A call on samples. Where the layout of an operand is not known, both C and Fortran order are tried."""

    def __init__(self, function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> None:
        self._operands: list[tuple[Any, Array]] = []
        self._guess, self._has_guessed, self._has_numbers = "C", False, False
        self._outcomes = [self._outcome(function, args, kwargs)]
        if self._has_guessed:
            self._guess = "F"
            self._outcomes.append(self._outcome(function, args, kwargs))

    def _outcome(self, function: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]) -> object:
        args, kwargs = map_leaves(self._shrunk, (args, kwargs))
        try:
            with np.errstate(all="ignore"):
                return function(*args, **kwargs)
        except Exception:  # an index or a size among the arguments does not fit the samples
            return None

    def _shrunk(self, item: object) -> object:
        if type(item) in (int, float, bool, str):
            return item
        item = resolve(item.copy() if isinstance(item, Flat) else item)
        if isinstance(item, Range):
            return [0] * _SIZE
        item = item.as_array() if isinstance(item, TracedSequence) else item
        if isinstance(item, Number):
            self._has_numbers = True
            return _SIZE if isinstance(item.content, Dim) else item.python_type(1)
        if isinstance(item, np.ndarray) and (item.ndim > 1 or item.size > _SIZE):
            return _sample(layout_of(item), item.dtype, "C")
        if isinstance(item, Array):
            self._has_guessed |= not item.place.layout.is_known
            small = _sample(item.place.layout, item.dtype, self._guess).view()
            self._operands.append((small, item))
            return small[()] if isinstance(item, Scalar) else small
        return item

    def arrays(self, result: object) -> Any:
        """The result of the real call, as tracers with the probed layouts."""
        return self._like(result, self._outcomes)

    def _like(self, result: object, outcomes: list[object]) -> object:
        if isinstance(result, (tuple, list)):
            lists = [
                each if isinstance(each, (tuple, list)) and len(each) == len(result) else None for each in outcomes
            ]
            parts = [self._like(part, [each and each[at] for each in lists]) for at, part in enumerate(result)]
            return getattr(type(result), "_make", type(result))(parts)
        if not isinstance(result, (Var, ComplexVar)) or (shape := result.shape) is None or result.dtype is None:
            return wrapped(result)
        first = outcomes[0]
        dtype = getattr(first, "dtype", None)
        if self._has_numbers and result.dtype.kind == "f" and dtype in (np.float16, np.float32):
            result = result.astype(dtype)  # a Python float is weakly typed, and its Var was not
        if type(first) in (bool, int, float) and not shape and result.dtype == type(first):
            return Number(result)
        if not isinstance(first, np.ndarray) and not shape:
            return wrapped(result)
        for small, operand in self._operands:
            if small is first and same(operand.place.layout.shape, shape):  # noqa: SIM102
                # Where another argument is traced, it may be that only its sample leaves the operand as it is.
                if (len(self._operands) == 1 and not self._has_numbers) or result is operand.read():
                    return operand
        shared = [operand for small, operand in self._operands if _shares_memory(first, small)]
        if not shared and all(_is_in_c_order(outcome, len(shape)) for outcome in outcomes):
            return wrapped(result, Array)
        layouts = {_layout(shape, outcome) for outcome in outcomes}
        layout = (layouts.pop() if len(layouts) == 1 and not shared else None) or unknown(shape)
        return new_array(result, layout, MayAlias(shared[0].place, None) if shared else None)


def _shares_memory(outcome: object, operand: NDArray[np.generic]) -> bool:
    return isinstance(outcome, np.ndarray) and np.may_share_memory(outcome, operand)


def _is_in_c_order(outcome: object, rank: int) -> bool:
    """And large enough to show that."""
    if not isinstance(outcome, np.ndarray) or outcome.ndim != rank:
        return False
    return outcome.flags.c_contiguous and min(outcome.shape, default=2) > 1


def _layout(shape: tuple[Size, ...], outcome: object) -> Layout | None:
    nonunit_axes = Layout(shape, ()).nonunit_axes
    if not isinstance(outcome, np.ndarray) or outcome.ndim != len(shape):
        return dense(shape) if len(nonunit_axes) <= 1 else None
    order = layout_of(outcome).axis_order()
    is_determined = len(nonunit_axes) <= 1 or all(outcome.shape[axis] > 1 for axis in nonunit_axes)
    return dense(shape, order) if is_determined and outcome.transpose(order).flags.c_contiguous else None


@lru_cache(maxsize=256)
def _sample(layout: Layout, dtype: DType, guess: str) -> NDArray[np.generic]:
    """Its axes lie in the same order, and it has gaps or repeats if the array has. Its integers are valid indices."""
    if not layout.is_known:
        layout = dense(layout.shape, None if guess == "C" else range(len(layout.shape))[::-1])
    (sizes, strides), order = layout.typical(), layout.axis_order()
    has_gaps = Layout(tuple(sizes), tuple(strides)).transposed(order).is_contiguous() is False
    shape = [max(min(size, _SIZE), 0) for size in sizes]
    stored = [*(shape[axis] if strides[axis] else min(shape[axis], 1) for axis in order), 1 + has_gaps]
    return _filled(tuple(stored), tuple(order), tuple(shape), dtype)


@lru_cache(maxsize=256)
def _filled(stored: tuple[int, ...], order: tuple[int, ...], shape: tuple[int, ...], dtype: DType) -> NDArray[Any]:
    count = math.prod(stored)
    numbers = np.sin(np.arange(count) ** 2) / 3 + 0.5 if dtype.kind in "fc" else np.full(count, dtype.kind == "b")
    array = numbers.astype(dtype).reshape(stored)[..., 0].transpose(np.argsort(order))
    return np.broadcast_to(array, shape)  # which also makes it read-only
