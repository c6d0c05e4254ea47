"""torch's type promotion."""

from collections.abc import Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import torch

from graph_builder.dsl.var import Var
from graph_builder.frontends.registry import Converter
from graph_builder.frontends.torch import context
from graph_builder.frontends.torch.aliases import map_nested
from graph_builder.frontends.torch.arguments import parameters_of
from graph_builder.frontends.torch.registry import Operator
from graph_builder.interop import native
from graph_builder.numpy.complex.complex_var import ComplexVar

_F = TypeVar("_F", bound=Converter)


def promoted(op: Operator, arguments: Sequence[Any]) -> list[Any]:
    """The arguments of a pointwise call, with its tensors in the dtype that it computes in."""
    places = [
        index
        for index, each in enumerate(parameters_of(op))
        if each.name not in ("condition", "mask") and isinstance(arguments[index], (Var, ComplexVar))
    ]
    dtype = context.result_dtype()
    if any(isinstance(arguments[index], ComplexVar) for index in places) and dtype.kind != "c":
        return list(arguments)
    if dtype.kind == "b":
        first, *others = context.example_arguments()
        is_pair = others and isinstance(others[0], (torch.Tensor, int, float)) and 0 in places
        if not is_pair:
            return list(arguments)
        dtype = native(torch.result_type(first, others[0]))
    return [item.astype(dtype) if index in places else item for index, item in enumerate(arguments)]


def is_half(item: object) -> bool:
    return isinstance(item, Var) and item.dtype.name in ("float16", "bfloat16")


def widened(arguments: Any) -> Any:
    return map_nested(lambda item: item.astype("float32") if is_half(item) else item, arguments)


def in_float32(converter: _F) -> _F:
    """For a formula whose steps must not round to float16 or bfloat16."""

    @wraps(converter)
    def wide(*args: Any, **kwargs: Any) -> Any:
        return converter(*widened(args), **{name: widened(item) for name, item in kwargs.items()})

    return cast(_F, wide)
