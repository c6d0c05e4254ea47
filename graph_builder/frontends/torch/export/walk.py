"""Walks the graph of an exported program."""

import operator
import re
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from graph_builder.dims import Dim, differ
from graph_builder.errors import GraphBuilderError, UnsupportedError
from graph_builder.frontends.torch import scalars
from graph_builder.frontends.torch.aliases import Alias, Number, flattened, map_nested
from graph_builder.frontends.torch.arguments import bind, run_on_examples
from graph_builder.frontends.torch.conversion import NOT_USERS, Conversion
from graph_builder.frontends.torch.dispatch import convert_call
from graph_builder.frontends.torch.export.control_flow import HIGHER_ORDER
from graph_builder.frontends.torch.registry import Operator, aten, is_composite
from graph_builder.ir.origin import Author, Line, Origin

_SIZE_FROM_DATA = 4  # the example for a size that has none
_FRAME = re.compile(r'File "(.*)", line (\d+), in (\S+)')


def walk(conversion: Conversion, module: Any, *inputs: Any) -> Any:
    """The results of a GraphModule. Tensors are `Alias`es, and symbolic numbers are `Number`s."""
    values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in module.graph.nodes:
        if node.op == "get_attr":
            values[node] = partial(walk, conversion, operator.attrgetter(node.target)(module))
        elif node.op == "call_function":
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            path = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("",))[0]
            with conversion.at(path or conversion.emitter.scope[:-1], _origin(node.stack_trace or "")):
                try:
                    values[node] = _convert(conversion, node, args, kwargs)
                except GraphBuilderError as error:
                    values[node] = conversion.failed(node.target, error, example_for(node.meta.get("val")))
    return torch.fx.node.map_arg(module.graph.output_node().args[0], values.__getitem__)


@lru_cache(maxsize=1024)
def _origin(stack_trace: str) -> Origin:
    lines = [Line(path, int(number), function) for path, number, function in _FRAME.findall(stack_trace)]
    users = [line for line in lines if not line.path.startswith(NOT_USERS)]
    return Origin(Author.VARS, recorded=(users or lines)[-1] if lines else None)


def example_for(fake: Any) -> Any:
    """Tensors on the meta device and plain numbers, for the fake tensors and symbolic numbers of a node."""

    def convert(each: Any) -> Any:
        if isinstance(each, torch.Tensor):
            sizes, strides = (map_nested(convert, tuple(part)) for part in (each.shape, each.stride()))
            return torch.empty_strided(sizes, strides, dtype=each.dtype, device="meta")
        if isinstance(each, torch.SymInt):
            return optimization_hint(each, _SIZE_FROM_DATA)
        if isinstance(each, (torch.SymFloat, torch.SymBool)):
            return each.node.pytype(each.node.hint if each.node.has_hint() else 1)
        return each

    return map_nested(convert, fake)


def _convert(conversion: Conversion, node: Any, args: Any, kwargs: Any) -> Any:
    op, fake = node.target, node.meta.get("val")
    if op is operator.getitem:
        return args[0][args[1]]
    example = example_for(fake)
    if op in scalars.FUNCTIONS:
        return scalars.apply(op, args, conversion.like, example)
    if not isinstance(op, torch._ops.OpOverload):
        if op.__name__ not in HIGHER_ORDER:
            raise UnsupportedError("it has no converter.")
        return HIGHER_ORDER[op.__name__](conversion, example, *args, **kwargs)
    if op.overloadpacket in (aten.item, aten._local_scalar_dense) and _is_size(fake):
        return Number(scalars.as_size(args[0].read(), may_be_negative=False), example)
    if op is aten._assert_scalar.default and _is_false_bound(node.args[0]):
        return None
    arguments = bind(op, args, kwargs)
    reads = {user.args[1] for user in node.users if user.users} if isinstance(fake, (list, tuple)) else None
    if conversion.tracks_views and arguments and type(arguments[0]) is Alias:
        example = _with_sharing(op, arguments, example)
    results = convert_call(conversion, op, arguments, example, reads)
    for found, each in zip(flattened(results), flattened(fake), strict=True):
        if type(found) is Alias:
            _state_fixed_sizes(found, each)
    return results


def _is_size(number: Any) -> bool:
    """Whether the program asserts that an integer is not negative."""
    return isinstance(number, torch.SymInt) and bool(number.node.shape_env.bound_sympy(number.node.expr).lower >= 0)


def _is_false_bound(condition: Any) -> bool:
    """torch asserts that masked_select finds at most as many elements as its tensor has, before that is broadcast.

    It also asserts that torchvision's nms keeps two boxes or more.
    """
    match condition:
        case Node(target=operator.ge, args=(Node(args=(Node(target=torch._ops.OpOverload() as op), 0)), 2)):
            return bool(op.name() == "torchvision::nms")
        case Node(
            target=operator.le, args=(Node(args=(Node(target=aten.masked_select.default) as call, 0)), int(most))
        ):
            return type(count := call.args[0].meta["val"].numel()) is int and count == most
    return False


def _with_sharing(op: Operator, arguments: list[Any], example: Any) -> Any:
    """The example of a view must share the memory of its source. Fake tensors do not always, so torch is asked."""
    if op.is_view or (not op._schema.is_mutable and is_composite(op)):
        with suppress(RuntimeError, IndexError):  # it needs data, or the examples of sizes from the data do not fit
            return run_on_examples(op, arguments)
    return example


def _state_fixed_sizes(found: Alias, fake: Any) -> None:
    """torch may know a size that inference does not."""
    shape = found.read().shape
    fixed = [size if type(size) is int else None for size in fake.shape]
    pairs = [(ours, theirs) for ours, theirs in zip(shape, fixed, strict=True) if theirs is not None]
    if any(differ(*pair) for pair in pairs):
        raise UnsupportedError(f"its converter gives the shape {shape}, and torch {tuple(fake.shape)}.")
    if any(isinstance(ours, Dim) for ours, _ in pairs):
        found.state_shape(fixed)
