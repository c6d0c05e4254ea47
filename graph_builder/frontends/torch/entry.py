"""`gb.from_torch`. This module loads without torch."""

from collections.abc import Mapping, Sequence
from typing import Any

from graph_builder.builder.facade import GraphBuilder
from graph_builder.errors import at_users_line
from graph_builder.frontends.packages import require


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

    >>> import torch
    >>> import graph_builder as gb
    >>> layer = torch.nn.Linear(4, 2)
    >>> g = gb.from_torch(layer, (torch.ones(3, 4),), dynamic_shapes=({0: "batch"},))
    >>> g.var("output").shape, g.var("weight").shape
    ((batch, 2), (2, 4))
    """
    require("torch")
    from graph_builder.frontends.torch.driver import convert

    return convert(model, args, kwargs, dynamic_shapes, input_names, output_names, opset)
