"""Evaluates one node on constants, with its operator's NumPy kernel or else with the runtime."""

import math
from collections.abc import Sequence

import numpy as np

from graph_builder.dims import same
from graph_builder.errors import GraphBuilderError
from graph_builder.infer import Inference
from graph_builder.ir.clone import Copier
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator, reads
from graph_builder.ir.value import Value
from graph_builder.ops import Call, Trait, has, operator
from graph_builder.ops.call import UnknownError
from graph_builder.ops.registry import flops
from graph_builder.types import DTYPES, Array, TensorType

_MOST_FLOPS = 2**32
_MOST_TRIPS = 1024  # of a loop
_LARGEST_INSIDE = 2**20  # elements of a value in a body


class CannotRunError(Exception):
    """The node fails on its inputs, perhaps in a branch that is never taken."""


def by_kernel(
    inference: Inference, node: Node, inputs: Sequence[Array | None], wide: bool = False
) -> list[Array] | None:
    """A typed node's results for these arrays, or None where no kernel can compute them reliably.

    With `wide`, results of float16 come in float32.
    """
    call, kernel = Call.of(node, inference, arrays=inputs), operator(node.domain, node.op_type).kernel
    if call is None or kernel is None or not all(value.elem_type in DTYPES for value in node.outputs):
        return None
    try:
        results = kernel.compute(call, *inputs)
    except (ValueError, IndexError, TypeError, UnknownError):
        raise CannotRunError from None
    if results is None:
        return None
    listed = zip(results if isinstance(results, list) else [results], node.outputs, strict=False)
    exact = [(np.asarray(result), DTYPES[value.elem_type]) for result, value in listed]
    arrays = [result.astype(dtype, copy=False) for result, dtype in exact]
    if not _fit(arrays, node):
        return None
    return [result.astype(np.float32 if dtype == np.float16 else dtype) for result, dtype in exact] if wide else arrays


def by_runtime(inference: Inference, node: Node, before: Sequence[Node] = ()) -> list[Array] | None:
    """The results of a node that reads only constants, unless they may vary from run to run or take long.

    It may also read the results of the nodes `before`, such as sequences, which no constant can hold.
    """
    from graph_builder.run.runtime import Runtime

    nodes = [*before, node]
    if not all(_is_deterministic(inference, each) and _is_quick(inference, each) for each in nodes):
        return None
    graph = Graph(name="node")
    constants = dict.fromkeys(value for each in nodes for value in reads(each) if value.producer not in before)
    Copier().fill(graph, [], constants, nodes, [value for value in node.outputs if value.name])
    for value in graph.outputs:
        value.declare(TensorType(value.elem_type, None))
    domains = {"", *(each.domain for each in RecursiveGraphIterator(graph))}
    model = Model(graph, {domain: version for domain in domains if (version := inference.opset(domain))})
    try:
        runtime = Runtime(model, {"intra_op_num_threads": 1})
        results = runtime.run({})
        # Nothing says whether somebody's own operator draws random numbers.
        again = runtime.run({}) if len(domains) > 1 else results
    except GraphBuilderError:
        return None
    if any(not isinstance(a, np.ndarray) or a.tobytes() != b.tobytes() for a, b in zip(results, again, strict=True)):
        return None
    named = iter(results)
    arrays = [next(named) if value.name else np.zeros(0) for value in node.outputs]
    return arrays if _fit(arrays, node) else None


def most_bytes(node: Node) -> int | None:
    """That a node's results can take, if its inputs are constants."""
    total = 0
    for value in node.outputs:
        count = _fixed_size(value)
        if count is None and has(node, Trait.SELECTS_BY_VALUE):
            count = max((_fixed_size(each) or 0) * max(len(each.shape or ()), 1) for each in node.inputs if each)
        if value.name and (count is None or value.elem_type not in DTYPES):
            return None
        total += count * DTYPES[value.elem_type].itemsize if count and value.name else 0
    return total


def _fixed_size(value: Value) -> int | None:
    sizes = [size for size in value.shape or () if isinstance(size, int)]
    return math.prod(sizes) if value.shape is not None and len(sizes) == len(value.shape) else None


def _fit(arrays: list[Array], node: Node) -> bool:
    return len(arrays) == len(node.outputs) and all(
        not value.name
        or (array.dtype == DTYPES[value.elem_type] and (same(array.shape, value.shape) or _fixed_size(value) is None))
        for array, value in zip(arrays, node.outputs, strict=True)
    )


def _inside(node: Node) -> list[Node]:
    return [inner for graph in node.subgraphs for inner in RecursiveGraphIterator(graph)]


def _is_deterministic(inference: Inference, node: Node) -> bool:
    return all(
        inference.schema(each.domain, each.op_type)
        and not has(each, Trait.RANDOM)
        and not inference.model.callee(each)
        and each not in inference.problems
        for each in (node, *_inside(node))
    )


def _is_quick(inference: Inference, node: Node) -> bool:
    trips, inside = _trip_count(node), _inside(node)
    if trips is None or trips > _MOST_TRIPS or any(_trip_count(each) != 1 for each in inside):
        return False
    sizes = [_fixed_size(value) for each in inside for value in each.outputs if value.name]
    if any(size is None or size > _LARGEST_INSIDE for size in sizes):
        return False
    calls = [Call.of(each, inference) for each in inside or [node]]
    counts = [flops(call) for call in calls if call]
    return trips * sum(count for count in counts if isinstance(count, int)) <= _MOST_FLOPS


def _trip_count(node: Node) -> int | None:
    """How often a node runs its subgraphs at most."""
    if not node.subgraphs or node.op_type == "If":
        return 1
    if node.op_type == "Scan":
        sizes = [size for value in node.inputs if value for size in value.shape or [None]]
        return max(filter(None, (size if isinstance(size, int) else _MOST_TRIPS + 1 for size in sizes)), default=1)
    (count, *_) = (node.op_type == "Loop" and node.inputs[0] and node.inputs[0].content) or [None]
    return count if isinstance(count, int) else None
