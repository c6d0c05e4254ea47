"""`gb.from_torch`."""

from typing import Any

import numpy as np
import torch

from graph_builder.builder.facade import GraphBuilder
from graph_builder.frontends.torch.aliases import Alias, values_of
from graph_builder.frontends.torch.checks import Checks
from graph_builder.frontends.torch.context import Conversion
from graph_builder.frontends.torch.walk import walk
from graph_builder.interop import native
from graph_builder.numpy.complex.complex_var import ComplexVar, part_dtype


def from_torch(
    model: Any,
    args: Any = (),
    kwargs: Any = None,
    *,
    dynamic_shapes: Any = None,
    input_names: Any = None,
    output_names: Any = None,
    opset: int = 21,
) -> GraphBuilder:
    program = model
    if not isinstance(model, torch.export.ExportedProgram):
        if not isinstance(model, torch.nn.Module):
            module = torch.nn.Module()
            module.forward, model = model, module
        with torch.fx.experimental._config.patch(backed_size_oblivious=True), torch.no_grad():
            program = torch.export.export(model, tuple(args), kwargs, dynamic_shapes=dynamic_shapes)
    g = GraphBuilder(opset)
    conversion, stored = Conversion(g, Checks(g)), program.state_dict | program.constants
    inputs, names = [], iter(input_names or ())
    for node, spec in zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True):
        example = node.meta.get("val")
        if not isinstance(example, torch.Tensor):
            inputs.append(example)
            continue
        if spec.target:
            data = native(stored[spec.target])
            value: Any = (
                ComplexVar(g.constant(data.real), g.constant(data.imag))
                if example.is_complex()
                else g.constant(data, spec.target)
            )
        elif example.is_complex():
            pair = g.input(next(names, node.name), part_dtype(native(example.dtype)), (*example.shape, 2))
            value = ComplexVar(pair[..., 0], pair[..., 1])
        else:
            value = g.input(next(names, node.name), example.dtype, example.shape)
        inputs.append(Alias(value, example))
    results = zip(
        values_of(walk(conversion, program.graph_module, inputs)), program.graph_signature.output_specs, strict=True
    )
    kept = [each for each, spec in results if spec.kind.name == "USER_OUTPUT" and each is not None]
    kept = [np.stack([each.real, each.imag], -1) if isinstance(each, ComplexVar) else g.constant(each) for each in kept]
    names = iter(output_names or ())
    for index, each in enumerate(conversion.checks.guarded(kept)):
        g.output(each, next(names, f"output_{index}"))
    return g
