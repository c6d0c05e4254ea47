"""Fits the arguments of a call to its schema, and then to the parameters of its converter."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from graph_builder.dims import same
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.registry import Converter
from graph_builder.frontends.torch.aliases import examples_of, flattened
from graph_builder.frontends.torch.registry import Operator

# These say how a tensor is stored. The dtype of a result is set after the call.
_STORAGE = frozenset(["copy", "device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"])


class Parameter(NamedTuple):
    name: str
    default: Any
    is_keyword: bool
    is_written: bool
    is_out: bool
    length: int | None  # of a list for which one number may stand


@cache
def parameters_of(op: Operator) -> list[Parameter]:
    return [
        Parameter(each.name, _default(each), each.kwarg_only, each.is_write, each.is_out, each.N)
        for each in op._schema.arguments
    ]


def _default(argument: Any) -> Any:
    """A schema holds a default dtype as its number."""
    default = argument.default_value
    is_dtype = default is not None and "ScalarType" in str(argument.real_type)
    return {3: torch.int32, 4: torch.int64}[default] if is_dtype else default


def bind(op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """One argument for each of the schema's."""
    parameters = parameters_of(op)
    given = [*args, *(kwargs.get(each.name, each.default) for each in parameters[len(args) :])]
    return [
        [item] * each.length if each.length and type(item) is int else item
        for each, item in zip(parameters, given, strict=True)
    ]


def split(op: Operator, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The positional arguments and the keywords."""
    pairs = list(zip(parameters_of(op), arguments, strict=True))
    positional = [item for each, item in pairs if not each.is_keyword]
    return positional, {each.name: item for each, item in pairs if each.is_keyword}


def written_by(op: Operator, arguments: Sequence[Any]) -> list[Any]:
    """The tensors that a call writes to."""
    written = [item for each, item in zip(parameters_of(op), arguments, strict=True) if each.is_written]
    return [each for each in flattened(written) if each is not None]


def is_in_place(op: Operator) -> bool:
    """Whether a call gives nothing but the arguments that it writes to."""
    return bool(op._schema.is_mutable) and all(each.alias_info for each in op._schema.returns)


def run_on_examples(op: Operator, arguments: Sequence[Any]) -> Any:
    args, kwargs = split(op, examples_of(arguments))
    return op(*args, **kwargs)


@cache
def _accepted(converter: Converter) -> tuple[int | None, frozenset[str] | None]:
    """How many positional arguments a function takes, and which keywords. None stands for any."""
    if isinstance(converter, np.ufunc):
        return converter.nin, frozenset()
    parameters = inspect.signature(converter).parameters.values()
    kinds = [each.kind for each in parameters]
    count = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
    return (
        None if inspect.Parameter.VAR_POSITIONAL in kinds else count,
        None if inspect.Parameter.VAR_KEYWORD in kinds else frozenset(each.name for each in parameters),
    )


def call_converter(converter: Converter, op: Operator, arguments: Sequence[Any]) -> Any:
    """An argument that the converter does not take is left out if it makes no difference, and else refused."""
    count, names = _accepted(converter)
    args, kwargs = [], {}
    for index, (parameter, item) in enumerate(zip(parameters_of(op), arguments, strict=True)):
        if not parameter.is_keyword and (count is None or index < count):
            args.append(item)
        elif parameter.is_keyword and not parameter.is_out and (names is None or parameter.name in names):
            kwargs[parameter.name] = item
        elif parameter.name not in _STORAGE and not parameter.is_out and not _is_default(item, parameter.default):
            raise UnsupportedError(f"its converter does not take {parameter.name}={item!r:.40}.")
    return converter(*args, **kwargs)


def _is_default(item: object, default: object) -> bool:
    return item is default or (isinstance(item, (int, float, str, list, tuple)) and same(item, default))
