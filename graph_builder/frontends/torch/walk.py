"""Walks the graph of an exported program."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from graph_builder.dims import differ
from graph_builder.errors import GraphBuilderError, UnsupportedError
from graph_builder.frontends.torch import scalars
from graph_builder.frontends.torch.aliases import flattened, map_nested
from graph_builder.frontends.torch.arguments import bind
from graph_builder.frontends.torch.context import Conversion
from graph_builder.frontends.torch.dispatch import convert_call

_KINDS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


def walk(conversion: Conversion, module: Any, inputs: Sequence[Any]) -> Any:
    values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in module.graph.nodes:
        if node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(module)
        elif node.op == "call_function":
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            path = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("",))[0]
            with conversion.g._emitter.namer.using(path and f"{path}/", ""):
                try:
                    values[node] = _convert(conversion, node, args, kwargs)
                except GraphBuilderError as error:
                    raise UnsupportedError(f"{node.target}: {error}") from error
    return torch.fx.node.map_arg(module.graph.output_node().args[0], values.__getitem__)


def _convert(conversion: Conversion, node: Any, args: Any, kwargs: Any) -> Any:
    op, example = node.target, node.meta.get("val")
    if op is operator.getitem:
        if args[0][args[1]] is None and node.users:
            raise UnsupportedError(f"result {args[1]} is not converted.")
        return args[0][args[1]]
    if op in scalars.FUNCTIONS:
        return scalars.apply(op, list(args), conversion.like, _KINDS.get(type(example), type(example)))
    if op.__name__ in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
        at = 1 if op.__name__ == "wrap_with_set_grad_enabled" else 4
        return walk(conversion, args[at], args[at + 1 :])
    if not isinstance(op, torch._ops.OpOverload):
        raise UnsupportedError("it has no converter.")
    reads = {user.args[1] for user in node.users if user.users} if isinstance(example, (list, tuple)) else None
    results = convert_call(conversion, op, bind(op, args, kwargs), map_nested(lambda each: each, example), reads)
    for found, each in zip(flattened(results), flattened(example), strict=True):
        if isinstance(each, torch.Tensor) and found is not None:
            shape = found.read().shape
            if any(type(b) is int and differ(a, b) for a, b in zip(shape, each.shape, strict=True)):
                raise UnsupportedError(f"its converter gives the shape {shape}, and torch {tuple(each.shape)}.")
    return results
