"""Chooses how a model is captured, and converts it."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import torch

from graph_builder.builder.facade import GraphBuilder
from graph_builder.errors import UnsupportedError, some_of, warn
from graph_builder.frontends.torch.conversion import Conversion
from graph_builder.frontends.torch.example import Example
from graph_builder.frontends.torch.tracing.capture import capture
from graph_builder.frontends.torch.tracing.proxies import TraceError


def convert(
    model: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    opset: int,
) -> GraphBuilder:
    if isinstance(model, torch.export.ExportedProgram):
        # Its sizes are settled, so `dynamic_shapes` only names them.
        args, kwargs = model.example_inputs or (args, kwargs)
        named = Example(model.module(), args, kwargs, dynamic_shapes, input_names) if dynamic_shapes else None
        conversion: Conversion = _exporter().convert_program(model, named, input_names, output_names, opset)
    else:
        example = Example(model, args, kwargs, dynamic_shapes, input_names)
        _warn_of_training(example.module)
        conversion = _convert_module(example, input_names, output_names, opset)
        for message in conversion.checks.failing_at(example.sizes)[:1]:
            warn(f"the model refuses the sizes of the example itself: {message}.")
    conversion.raise_failures()
    if read := [name for name in conversion.state if conversion.g.has_name(name)]:
        warn(f"the module changes {some_of(read)}. A model keeps no state: each run starts from the present values.")
    return conversion.g


def _exporter() -> Any:
    """It is loaded on demand, since torch.export takes seconds to load."""
    return import_module("graph_builder.frontends.torch.export.program")


def _convert_module(
    example: Example, input_names: Sequence[str] | None, output_names: Sequence[str] | None, opset: int
) -> Conversion:
    traced, refusal = None, None
    try:
        traced = capture(example, output_names, opset)
    except TraceError as error:
        refusal = f"the model cannot be traced: {error.args[0]}{error.origin.place}"
    if traced and not traced.failures:
        return traced
    try:
        program = _exporter().export(example)
    except UnsupportedError as error:
        if traced:
            return traced
        if refusal:
            raise UnsupportedError(f"{refusal}\n{error.args[0]}") from error.__cause__
        example.check_runs()
        raise
    conversion: Conversion = _exporter().convert_program(program, example, input_names, output_names, opset)
    return conversion


def _warn_of_training(module: Any) -> None:
    def differs(each: Any) -> bool:
        is_dropout = isinstance(each, torch.nn.modules.dropout._DropoutNd) and each.p > 0
        return each.training and (is_dropout or isinstance(each, torch.nn.modules.batchnorm._BatchNorm))

    if names := [name or type(each).__name__ for name, each in module.named_modules() if differs(each)]:
        warn(f"{some_of(names, 3)} will be converted in training mode. For inference, call model.eval() first.")
