"""Converts one call: finds its converter, gives it torch's dtypes, and tracks what it writes and what it aliases."""

from collections.abc import Container, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from graph_builder.dims import Dim, same
from graph_builder.dsl.var import Var
from graph_builder.errors import DTypeError, UnsupportedError
from graph_builder.frontends.registry import Converter
from graph_builder.frontends.torch import scalars
from graph_builder.frontends.torch.aliases import (
    Alias,
    View,
    examples_of,
    flattened,
    map_nested,
    shares_memory,
    values_of,
)
from graph_builder.frontends.torch.arguments import bind, call_converter, parameters_of, split
from graph_builder.frontends.torch.context import Call, Conversion, converting
from graph_builder.frontends.torch.promotion import is_half, widened
from graph_builder.frontends.torch.registry import Operator, aten, find_converter, functional_twin
from graph_builder.interop import native
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.complex.complex_var import AnyVar, as_complex

_SCATTERS = {aten.select.int: aten.select_scatter.default, aten.slice.Tensor: aten.slice_scatter.default}


def convert_call(
    conversion: Conversion, op: Operator, arguments: Sequence[Any], example: Any, reads: Container[int] | None = None
) -> Any:
    """The results of a call, with an `Alias` for each tensor. `example` is what torch gives, on the meta device."""
    parameters = parameters_of(op)
    written = [item for each, item in zip(parameters, arguments, strict=True) if each.is_written and item is not None]
    if written and all(each.alias_info for each in op._schema.returns):
        return _convert_write(conversion, op, arguments, flattened(written), example)
    values = _results(conversion, op, arguments, example, reads)
    source = arguments[0] if arguments and type(arguments[0]) is Alias else None
    results = []
    for index, (value, each) in enumerate(zip(values, flattened(example), strict=True)):
        if isinstance(each, torch.Tensor) and value is not None:
            is_view = source is not None and shares_memory(source.example, each)
            value = Alias(value, each, _view(conversion, op, arguments, example, index) if is_view else None)
        results.append(value)
    remaining = iter(results)
    return map_nested(lambda _: next(remaining), example)


def _convert_write(
    conversion: Conversion, op: Operator, arguments: Sequence[Any], targets: list[Alias], example: Any
) -> Any:
    """A call that works in place, or has `out=`."""
    twin = None if find_converter(op) else functional_twin(op)
    if twin:
        args, kwargs = split(op, arguments)
        op, arguments = twin, bind(twin, args, kwargs)
        if torch.Tag.inplace_view in op.tags or op.is_view:
            return convert_call(conversion, op, arguments, _example_result(op, arguments))
    expected = _example_result(op, arguments) if twin else examples_of(targets)
    for target, value in zip(targets, _results(conversion, op, arguments, expected), strict=True):
        target.write(value.astype(native(target.example.dtype)))
    return example if example is None else targets if isinstance(example, (list, tuple)) else targets[0]


def _example_result(op: Operator, arguments: Sequence[Any]) -> Any:
    args, kwargs = split(
        op, map_nested(lambda each: 2 if isinstance(each, (Dim, Var)) else each, examples_of(arguments))
    )
    return op(*args, **kwargs)


def _results(
    conversion: Conversion, op: Operator, arguments: Sequence[Any], example: Any, reads: Container[int] | None = None
) -> list[Any]:
    """The values that a call gives, in the dtypes of the example."""
    converter = find_converter(op)
    if converter is None and torch.Tag.view_copy in op.tags and (twin := functional_twin(op)):
        converter = find_converter(twin)
    if converter is None:
        raise UnsupportedError("it has no converter.")
    examples = flattened(example)
    dtypes = [native(each.dtype) if isinstance(each, torch.Tensor) else None for each in examples]
    with converting(Call(conversion, arguments, dtypes, reads)):
        found = _call(converter, op, [_as_argument(each) for each in values_of(arguments)])
    values = flattened(found) if example is not None else [None]
    if len(values) != len(examples):
        raise UnsupportedError(f"its converter gives {len(values)} results, and torch {len(examples)}.")
    return [_conformed(conversion.like, value, each) for value, each in zip(values, examples, strict=True)]


def _as_argument(item: Any) -> Any:
    return native(item) if isinstance(item, torch.dtype) else item


def _call(converter: Converter, op: Operator, values: list[Any]) -> Any:
    try:
        return call_converter(converter, op, values)
    except DTypeError:
        if not any(map(is_half, flattened(values))):
            raise
    return call_converter(converter, op, widened(values))


def _conformed(like: Var, value: Any, example: Any) -> Any:
    if value is None or example is None:
        return None
    if isinstance(example, torch.Tensor):
        value = (as_complex if example.is_complex() else as_var)(like, value, native(example.dtype))
        if value.ndim is None:
            return value.with_shape([None] * example.ndim)
        if value.ndim != example.ndim:
            raise UnsupportedError(f"its converter gives {value.ndim} axes, and torch {example.ndim}.")
        return value
    if not isinstance(value, Var):
        return value
    if isinstance(example, (int, torch.SymInt)) and not isinstance(example, bool):
        return scalars.as_size(value)
    return value.astype(np.float64 if isinstance(example, (float, torch.SymFloat)) else bool)


def _view(conversion: Conversion, op: Operator, arguments: Sequence[Any], example: Any, index: int) -> View:
    parent, result = arguments[0], flattened(example)[index]

    def read(value: AnyVar, dtype: Any = None) -> Any:
        retyped = partial(map_nested, lambda each: each.to(dtype) if dtype else each)
        return _results(conversion, op, [Alias(value, parent.example), *arguments[1:]], retyped(example))[index]

    def write(old: Any, new: Any) -> Any:
        if op in _SCATTERS:
            scatter = [Alias(old, parent.example), Alias(new, result), *arguments[1:]]
            return _results(conversion, _SCATTERS[op], scatter, parent.example)[0]
        if result.dtype != parent.example.dtype:
            raise UnsupportedError(f"it writes through {op}, which changes the dtype.")
        if op.overloadpacket in _RESHAPES:
            return new if same(new.shape, old.shape) else new.reshape(old.shape)
        places = read(np.arange(old.size, like=conversion.like).reshape(old.shape), torch.int64)
        return old.ravel().at[places.ravel()].set(new.ravel()).reshape(old.shape)

    return View(parent, read, write)


_RESHAPES = frozenset(
    getattr(aten, name)
    for name in "alias contiguous detach flatten reshape reshape_as squeeze to unflatten unsqueeze view view_as".split()
)
