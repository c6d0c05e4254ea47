"""Converts an ExportedProgram: its inputs with their sizes, its weights, and what its export assumed."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from graph_builder.dims import Condition, Dim, Size, Truth, substitute
from graph_builder.dims.assumptions import linear
from graph_builder.errors import UnsupportedError, some_of, warn
from graph_builder.frontends.torch.aliases import Alias
from graph_builder.frontends.torch.conversion import NOT_USERS, Conversion
from graph_builder.frontends.torch.example import Example
from graph_builder.frontends.torch.guards import add_guards
from graph_builder.frontends.torch.interface import chosen_names, declare_inputs, declare_outputs
from graph_builder.frontends.torch.scalars import as_number, as_size
from graph_builder.frontends.torch.walk import example_for, walk
from graph_builder.interop import native
from graph_builder.interop.torch_sizes import read_condition, read_size
from graph_builder.ir.origin import Line


def export(example: Example) -> Any:
    """`torch.export`, with no size taken to be above 1."""
    free = pytree.tree_map_only(str, lambda _: torch.export.Dim.DYNAMIC, example.dynamic_shapes)
    if not example.has_free_numbers:
        free = torch.export.ShapesCollection()
        for each in example.inputs:
            hints = {axis: torch.export.Dim.DYNAMIC for axis, size in each.free.items() if isinstance(size, str)}
            free[each.tensor] = each.free | hints
    try:
        with torch.fx.experimental._config.patch(backed_size_oblivious=True), torch.no_grad(), example.restoring():
            return torch.export.export(example.module, example.args, example.kwargs, dynamic_shapes=free)
    except Exception as error:
        reason = "\n".join(str(error).strip().splitlines()[:8])
        raise UnsupportedError(f"torch.export cannot capture the model: {type(error).__name__}: {reason}") from error


def convert_program(
    program: Any,
    example: Example | None,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    opset: int,
) -> Conversion:
    conversion, stored = Conversion(opset), program.state_dict | program.constants
    specs = dict(zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True))
    fakes = {node: node.meta.get("val") for node in specs}
    fed = [
        node
        for node, spec in specs.items()
        if not spec.target and isinstance(fakes[node], (torch.Tensor, torch.SymInt))
    ]
    if example and not example.has_free_numbers:
        input_names = [each.name for each in example.inputs]
    names = chosen_names(input_names, [node.name for node in fed], "input", ())
    sizes = _Sizes([fakes[node] for node in fed], example)
    declarations = [
        (
            name,
            *(
                (fakes[node].dtype, sizes.of(fakes[node]))
                if isinstance(fakes[node], torch.Tensor)
                else (torch.int64, ())
            ),
        )
        for name, node in zip(names, fed, strict=True)
    ]
    values = dict(zip(fed, declare_inputs(conversion.g, declarations), strict=True))
    conversion.weights.name((name, each) for name, each in stored.items() if isinstance(each, torch.Tensor))
    inputs = {}
    for node, spec in specs.items():
        fake = fakes[node]
        if isinstance(fake, torch.SymInt):
            inputs[node] = as_number(sizes.number(fake, values[node]), example_for(fake))
        elif isinstance(fake, torch.Tensor) and (node in values or node.users):
            inputs[node] = Alias(
                values[node] if node in values else conversion.constant(stored[spec.target]), example_for(fake)
            )
        else:
            inputs[node] = fake

    def captured(tensors: Sequence[Any]) -> list[Any]:
        given = dict(zip(fed, tensors, strict=True)) | {
            node: stored[spec.target] for node, spec in specs.items() if spec.target
        }
        return _user_outputs(program, program.graph_module(*(given.get(node, fakes[node]) for node in specs)))

    guards = [
        (sizes.translated(condition), line) for condition, line in _guards(program, [fakes[node] for node in fed])
    ]
    results = walk(conversion, program.graph_module, *inputs.values())
    if not conversion.failures:
        state = [spec.target for node, spec in specs.items() if spec.target and getattr(inputs[node], "writes", 0)]
        state += [each.target for each in program.graph_signature.output_specs if each.kind.name == "BUFFER_MUTATION"]
        kept = [(truth, line) for truth, line in [*guards, *sizes.remainders] if isinstance(truth, Condition)]
        add_guards(conversion, kept, None if state else example, captured)
        declare_outputs(conversion, _user_outputs(program, results), program.call_spec.out_spec, output_names)
        if read := [name for name in state if conversion.g.has_name(name)]:
            warn(f"the module changes {some_of(read)}. A model keeps no state: each run starts from the values of now.")
    return conversion


def _user_outputs(program: Any, results: Sequence[Any]) -> list[Any]:
    specs = program.graph_signature.output_specs
    return [each for each, spec in zip(results, specs, strict=True) if spec.kind.name == "USER_OUTPUT"]


class _Sizes:
    """torch's symbols as sizes of the model, under the user's names."""

    def __init__(self, fakes: Sequence[Any], example: Example | None) -> None:
        tensors = [each for each in fakes if isinstance(each, torch.Tensor)]
        axes = [
            (
                native(size),
                example.inputs[index].size_name(axis) if example and axis in example.inputs[index].free else None,
            )
            for index, each in enumerate(tensors)
            for axis, size in enumerate(each.shape)
        ]
        named = example.named_sizes if example else set()
        axes.sort(key=lambda pair: (not getattr(pair[0], "atom", None), pair[1] not in named))
        self._symbols: dict[str, Size] = {}
        self.remainders: list[tuple[Truth, None]] = []
        for size, name in axes:
            if isinstance(size, Dim) and (line := linear(size)) and line[0] not in self._symbols:
                symbol, factor, constant = line
                is_plain = (factor, constant) == (1, 0)
                whole = Dim(
                    name if name and (is_plain or name.isidentifier()) else symbol if is_plain else f"{symbol}_derived"
                )
                self._symbols[symbol] = (whole - constant) // factor
                self.remainders.append(((whole - constant) % factor == 0, None))
        self._wholes = {str(substitute(size, self._symbols)): size for size, _ in axes}

    def of(self, fake: Any) -> list[Size | str]:
        return [self._declared(native(size)) for size in fake.shape]

    def _declared(self, size: Size) -> Size | str:
        line = linear(size) if isinstance(size, Dim) else None
        found = substitute(size, self._symbols)
        if (
            line
            and line[1] != 1
            and isinstance(own := self._symbols[line[0]], Dim)
            and not (own.atom and own.atom.name)
        ):
            return next(iter(own.symbols))
        return found if isinstance(found, int) else str(found)

    def number(self, fake: Any, value: Any) -> Any:
        """An integer among the arguments."""
        size = as_size(value)
        self._symbols.setdefault(str(fake), size)
        return size

    def translated(self, condition: Truth) -> Truth:
        if not isinstance(condition, Condition) or not condition.symbols <= self._symbols.keys():
            return True
        return condition.map_sizes(lambda size: substitute(size, self._symbols))


def _guards(program: Any, fakes: Sequence[Any]) -> Iterator[tuple[Truth, Line | None]]:
    """The ranges of the sizes, and the answers that code got. torch gives most sizes a lower bound of 2 unasked."""
    for symbol, bounds in program.range_constraints.items():
        size = read_size(symbol)
        yield from [(size >= int(bounds.lower), None)] if bounds.lower.is_Integer and bounds.lower > 2 else ()
        yield from [(size <= int(bounds.upper), None)] if bounds.upper.is_Integer else ()
    symbolic = [size for each in fakes for size in getattr(each, "shape", [each]) if isinstance(size, torch.SymInt)]
    if not symbolic:
        return
    environment = symbolic[0].node.shape_env
    for guard in environment.guards:
        condition = read_condition(str(environment.replace(guard.expr)))
        frame = guard.sloc.framework_loc
        path = getattr(frame, "filename", NOT_USERS[-1])
        if not path.startswith(NOT_USERS[-1]):
            yield condition, Line(path, frame.lineno, frame.name)
        elif not _is_about_layout(condition):
            yield condition, None


def _is_about_layout(condition: Truth) -> bool:
    """torch's kernels ask whether a size is 0 or 1 to choose strides, which change no result."""
    if not isinstance(condition, Condition):
        return True
    if condition.is_compound:
        return (all if condition.relation == "&" else any)(map(_is_about_layout, (condition.left, condition.right)))
    highest = {"!=": 1, ">": 1, ">=": 2}.get(condition.relation)
    return highest is not None and type(condition.right) is int and condition.right <= highest
