"""`gb.from_torch`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from graph_builder.builder.facade import GraphBuilder
from graph_builder.errors import UnsupportedError, at_users_line, some_of, warn
from graph_builder.frontends.torch.example import Example
from graph_builder.frontends.torch.tracing.capture import capture


@at_users_line
def from_torch(
    model: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset: int = 21,
) -> GraphBuilder:
    """A builder for a `torch.nn.Module`, a function or an `ExportedProgram`.

    `args` and `kwargs` are example inputs. Each tensor among them is an input of the model, and the rest is fixed.
    `dynamic_shapes` has the same structure, and gives each free axis a name or a `torch.export.Dim`.

    >>> import graph_builder as gb
    >>> layer = torch.nn.Linear(4, 2)
    >>> g = gb.from_torch(layer, (torch.ones(3, 4),), dynamic_shapes=({0: "batch"},))
    >>> g.var("output").shape, g.var("weight").shape
    ((batch, 2), (2, 4))
    """
    example = traced = None
    if not isinstance(model, torch.export.ExportedProgram):
        example = Example(model, args, kwargs, dynamic_shapes, input_names)
        _warn_of_training(example.module)
        traced = capture(example, output_names, opset)
        if traced and not traced.failures:
            return traced.g
    from graph_builder.frontends.torch.export.program import (  # torch.export takes seconds to load
        convert_program,
        export,
    )

    try:
        program = export(example) if example else model
    except UnsupportedError:
        if traced:
            traced.raise_failures()
        raise
    conversion = convert_program(program, example, input_names, output_names, opset)
    conversion.raise_failures()
    return conversion.g


def _warn_of_training(module: Any) -> None:
    def differs(each: Any) -> bool:
        is_dropout = isinstance(each, torch.nn.modules.dropout._DropoutNd) and each.p > 0
        return each.training and (is_dropout or isinstance(each, torch.nn.modules.batchnorm._BatchNorm))

    if names := [name or type(each).__name__ for name, each in module.named_modules() if differs(each)]:
        warn(f"{some_of(names, 3)} will be converted in training mode. For inference, call model.eval() first.")
