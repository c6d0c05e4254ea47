"""Captures a module with `torch.export`, and converts an ExportedProgram."""

import io
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

from graph_builder.dims import Condition
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.torch.aliases import Alias
from graph_builder.frontends.torch.conversion import Conversion
from graph_builder.frontends.torch.example import Example
from graph_builder.frontends.torch.export.recurrent_capture import free_sequence_lengths
from graph_builder.frontends.torch.export.symbols import Symbols
from graph_builder.frontends.torch.export.walk import example_for, walk
from graph_builder.frontends.torch.guards import Probe, add_guards
from graph_builder.frontends.torch.interface import chosen_names, declare_inputs, declare_outputs
from graph_builder.frontends.torch.module_state import restoring
from graph_builder.frontends.torch.scalars import as_number
from graph_builder.frontends.torch.tracing.export_mode import sizes_passing_for_ints
from graph_builder.frontends.torch.tracing.polyfills import unvalidated_distributions

_FED = (torch.Tensor, torch.SymInt)


def export(example: Example, may_fix_sizes: bool = False) -> Any:
    """`torch.export`, with no size taken to be above 1. The strict mode is slower, and follows `int(size)`."""
    free = example.dynamic_shapes
    if not example.has_free_numbers:
        shapes = torch.export.ShapesCollection()
        for each in example.inputs:
            shapes[each.tensor] = {axis: Dim.AUTO if may_fix_sizes else size.given for axis, size in each.free.items()}
        free = shapes.dynamic_shapes(example.module, example.args, example.kwargs) if example.sizes else None
    free = pytree.tree_map_only(str, lambda _: Dim.DYNAMIC, free)
    export_ = partial(torch.export.export, example.module, example.args, example.kwargs, dynamic_shapes=free)
    oblivious = torch.fx.experimental._config.patch(backed_size_oblivious=True)
    with oblivious, _quiet_on_failure(), torch.no_grad(), unvalidated_distributions(), free_sequence_lengths():
        try:
            with restoring(example.module, tensors=True), sizes_passing_for_ints(example.module):
                return export_()
        except Exception as error:
            if "Constraints violated" in str(error):
                with suppress(Exception), restoring(example.module, tensors=True):
                    return export_(strict=True)
            reason = "\n".join(f"{type(error).__name__}: {error}".partition("\n\n")[0].splitlines()[:8])
            raise UnsupportedError(f"torch.export cannot capture the model: {reason}") from error


@contextmanager
def _quiet_on_failure() -> Iterator[None]:
    """Before it raises, torch.export prints its graph so far, or logs a traceback, which would bury our message."""
    logger = logging.getLogger("torch._guards")
    with patch.object(logger, "disabled", True), redirect_stderr(io.StringIO()) as printed:
        yield
    print(printed.getvalue(), end="", file=sys.stderr)


def convert_program(
    program: Any,
    example: Example | None,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    opset: int,
) -> Conversion:
    conversion, stored = Conversion(opset), program.state_dict | program.constants
    targets, fed = _targets(program), _fed(program)
    fakes = {node: node.meta.get("val") for node in targets}
    if example and not example.has_free_numbers:
        input_names = [each.name for each in example.inputs]
    names = chosen_names(input_names, [node.name for node in fed], "input", ())
    symbols = Symbols([fake for fake in fed.values() if isinstance(fake, torch.Tensor)], example)
    declarations = [(name, *symbols.type_of(fake)) for name, fake in zip(names, fed.values(), strict=True)]
    values: dict[Any, Any] = dict(zip(fed, declare_inputs(conversion.g, declarations), strict=True))
    conversion.weights.name((name, each) for name, each in stored.items() if isinstance(each, torch.Tensor))

    def tracked(node: Any) -> Any:
        fake = fakes[node]
        if isinstance(fake, torch.SymInt):
            return as_number(symbols.add_number(fake, values[node]), example_for(fake))
        if not isinstance(fake, torch.Tensor) or not (node in fed or node.users):
            return fake
        return Alias(values[node] if node in fed else conversion.constant(stored[targets[node]]), example_for(fake))

    def captured(tensors: Sequence[Any]) -> list[Any]:
        given = {node: stored.get(targets[node], fakes[node]) for node in targets}
        return _user_outputs(program, program.graph_module(*(given | dict(zip(fed, tensors, strict=True))).values()))

    calls = (node.target for module in program.graph_module.modules() for node in module.graph.nodes)
    conversion.tracks_views = any(isinstance(op, torch._ops.OpOverload) and _sees_memory(op) for op in calls)
    inputs = {node: tracked(node) for node in targets}
    results = walk(conversion, program.graph_module, *inputs.values())
    if conversion.failures:
        return conversion
    state = [targets[node] for node, each in inputs.items() if targets[node] and getattr(each, "writes", 0)]
    state += [each.target for each in program.graph_signature.output_specs if each.kind.name == "BUFFER_MUTATION"]
    can_probe = example and not state and not example.has_free_numbers
    probe = Probe(conversion, example, captured, partial(_guards_at, example)) if example and can_probe else None
    add_guards(conversion, symbols.guards(program, {node.name: fake for node, fake in fed.items()}), probe)
    declare_outputs(conversion, _user_outputs(program, results), program.call_spec.out_spec, output_names)
    conversion.state = state
    return conversion


def _targets(program: Any) -> dict[Any, Any]:
    """Each placeholder, with the name of the weight that it stands for."""
    placeholders = program.graph.find_nodes(op="placeholder")
    return {node: spec.target for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True)}


def _fed(program: Any) -> dict[Any, Any]:
    """The placeholders that become inputs, with their fake values."""
    fakes = {node: node.meta.get("val") for node, target in _targets(program).items() if not target}
    return {node: fake for node, fake in fakes.items() if isinstance(fake, _FED)}


def _guards_at(example: Example, sizes: dict[str, int]) -> list[Condition]:
    """What the module's own code asks at other sizes, if it can be captured there."""
    other = example.resized(sizes)
    try:
        program = export(other, may_fix_sizes=True)
    except UnsupportedError:
        return []
    fakes = {node.name: fake for node, fake in _fed(program).items()}
    return [guard for guard, line in Symbols(list(fakes.values()), other).guards(program, fakes) if line]


def _user_outputs(program: Any, results: Sequence[Any]) -> list[Any]:
    specs = program.graph_signature.output_specs
    return [each for each, spec in zip(results, specs, strict=True) if spec.kind.name == "USER_OUTPUT"]


def _sees_memory(op: Any) -> bool:
    return bool(op._schema.is_mutable or op.__name__.startswith(("as_strided", "resize", "sym_storage_offset")))
