"""Converts one call: finds its converter, gives it torch's dtypes, and tracks what it writes and what it aliases."""

from collections.abc import Container, Sequence
from typing import Any

import torch

from graph_builder.dims import differ, same
from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.emit.error_context import reason_of
from graph_builder.errors import DTypeError, GraphBuilderError, UnsupportedError
from graph_builder.frontends.registry import Converter
from graph_builder.frontends.torch.aliases import (
    Alias,
    View,
    examples_of,
    flattened,
    map_nested,
    shares_memory,
    values_of,
)
from graph_builder.frontends.torch.arguments import (
    bind,
    call_converter,
    is_in_place,
    run_on_examples,
    split,
    written_by,
)
from graph_builder.frontends.torch.context import Call, converting
from graph_builder.frontends.torch.conversion import Conversion
from graph_builder.frontends.torch.decompositions import decomposed
from graph_builder.frontends.torch.promotion import cast, is_half, widened
from graph_builder.frontends.torch.registry import Operator, aten, find_converter, functional_twin
from graph_builder.frontends.torch.scalars import as_number
from graph_builder.interop import native
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.complex.complex_var import AnyVar, as_complex

_SCATTERS = {aten.select.int: aten.select_scatter.default, aten.slice.Tensor: aten.slice_scatter.default}
_RESHAPES = frozenset(
    getattr(aten, name)
    for name in "alias contiguous detach flatten reshape reshape_as squeeze to unflatten unsqueeze view view_as".split()
)


def convert_call(
    conversion: Conversion, op: Operator, arguments: Sequence[Any], example: Any, reads: Container[int] | None = None
) -> Any:
    """The results of a call, as `Alias` and `Number`. `example` is what torch gives, and `reads` what is needed."""
    try:
        if is_in_place(op):
            return _write(conversion, op, arguments, written_by(op, arguments), example)
        return _read(conversion, op, arguments, example, reads)
    except GraphBuilderError as error:
        if conversion.decomposing:
            raise UnsupportedError(f"{op}: {reason_of(error)}") from error
        return conversion.failed(op, error, example)


def _read(
    conversion: Conversion, op: Operator, arguments: Sequence[Any], example: Any, reads: Container[int] | None = None
) -> Any:
    source = arguments[0].example if arguments and type(arguments[0]) is Alias else None
    values = enumerate(_values(conversion, op, arguments, example, reads))

    def result(each: Any) -> Any:
        index, value = next(values)
        if value is None or not isinstance(each, torch.Tensor):
            return value
        is_view = source is not None and shares_memory(source, each)
        return Alias(value, each, _view(conversion, op, arguments, example, index) if is_view else None)

    return map_nested(result, example)


def _write(conversion: Conversion, op: Operator, arguments: Sequence[Any], targets: list[Alias], example: Any) -> Any:
    """A call that works in place, or has `out=`. It is converted as its functional twin, if it has one."""
    expected = examples_of(targets)
    if not find_converter(op) and (twin := functional_twin(op)):
        arguments = bind(twin, *split(op, arguments))
        if torch.Tag.inplace_view in op.tags:
            return _read(conversion, twin, arguments, example)
        op, expected = twin, run_on_examples(twin, arguments)
    for target, value in zip(targets, _values(conversion, op, arguments, expected), strict=True):
        with converting(Call(conversion, arguments, [], None)):
            target.write(cast(value, native(target.example.dtype)))
    return example if example is None else targets if isinstance(example, (list, tuple)) else targets[0]


def _values(
    conversion: Conversion, op: Operator, arguments: Sequence[Any], example: Any, reads: Container[int] | None = None
) -> list[Any]:
    """The results of the converter, or else of the decomposition, as one list."""
    converter = find_converter(op)
    if converter is None and torch.Tag.view_copy in op.tags and (twin := functional_twin(op)):
        converter = find_converter(twin)
    examples, failure = flattened(example), None
    if converter:
        dtypes = [native(each.dtype) if isinstance(each, torch.Tensor) else None for each in examples]
        try:
            with converting(Call(conversion, arguments, dtypes, reads)):
                return _conformed(conversion.like, _call(converter, op, arguments), example, reads)
        except GraphBuilderError as error:
            failure = error
        except Exception as error:
            failure = UnsupportedError(f"its converter raises {error!r:.200}.")
            failure.__cause__ = error
    try:
        found = decomposed(conversion, op, arguments, example, convert_call)
    except UnsupportedError as error:
        failure = failure or UnsupportedError(f"it has no converter, and {error}")
        found = NotImplemented
    if found is NotImplemented:
        raise failure or UnsupportedError("it has no converter.")
    return _conformed(conversion.like, found, example, reads)


def _call(converter: Converter, op: Operator, arguments: Sequence[Any]) -> Any:
    """Where an operator does not take float16 or bfloat16, the call is computed in float32."""
    values = [native(each) if isinstance(each, torch.dtype) else each for each in values_of(arguments)]
    try:
        return call_converter(converter, op, values)
    except DTypeError:
        if not any(map(is_half, flattened(values))):
            raise
    return call_converter(converter, op, widened(values))


def _conformed(like: Var, found: Any, example: Any, reads: Container[int] | None) -> list[Any]:
    values, examples = flattened(found) if example is not None else [None], flattened(example)
    if len(values) != len(examples):
        raise UnsupportedError(f"its converter gives {len(values)} results, and torch {len(examples)}.")
    for index, (value, each) in enumerate(zip(values, examples, strict=True)):
        if value is None and each is not None and (reads is None or index in reads):
            raise UnsupportedError(f"its converter does not give result {index}.")
        if value is not None and each is not None:
            values[index] = _as_tensor(like, value, each) if isinstance(each, torch.Tensor) else as_number(value, each)
    return values


def _as_tensor(like: Var, value: Any, example: Any) -> AnyVar:
    tensor: Any = (as_complex if example.is_complex() else as_var)(like, value, native(example.dtype))
    if tensor.ndim is None:
        tensor = tensor.with_shape([None] * example.ndim)
    sizes = () if example.is_meta else zip(tensor.shape, example.shape, strict=False)  # meta ones may be made up
    if tensor.ndim != example.ndim or any(type(ours) is int and differ(ours, theirs) for ours, theirs in sizes):
        raise UnsupportedError(f"its converter gives the shape {tensor.shape}, and torch {tuple(example.shape)}.")
    return tensor  # type: ignore[no-any-return]


def _view(conversion: Conversion, op: Operator, arguments: Sequence[Any], example: Any, index: int) -> View:
    parent, result = arguments[0], flattened(example)[index]

    def read(value: AnyVar, example: Any = example) -> Any:
        return _values(conversion, op, [Alias(value, parent.example), *arguments[1:]], example)[index]

    def select(positions: Var) -> Any:
        return read(positions, map_nested(lambda each: each.to("meta", torch.int64), example))

    def write(old: Any, new: Any) -> Any:
        if op in _SCATTERS:
            scattered = [Alias(old, parent.example), Alias(new, result), *arguments[1:]]
            return _values(conversion, _SCATTERS[op], scattered, parent.example)[0]
        if result.dtype != parent.example.dtype or result.is_conj() != parent.example.is_conj():
            raise UnsupportedError(f"it writes through {op}, which changes the elements.")
        if op.overloadpacket in _RESHAPES or result is parent.example:
            return new if same(new.shape, old.shape) else new.reshape(old.shape)
        # The same view of the elements' positions says where each goes.
        places = select(xp.arange(old.size, like=conversion.like).reshape(old.shape))
        return old.ravel().at[places.ravel()].set(new.ravel()).reshape(old.shape)

    return View(parent, read, select, write)
