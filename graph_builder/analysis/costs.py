"""What a model costs, as formulas in its sizes: operations, parameters and memory."""

import math
import random
from collections.abc import Iterator
from typing import Any

from onnx import TensorProto

from graph_builder import dims, ops
from graph_builder.dims import Dim, Size
from graph_builder.infer import Inference
from graph_builder.ir.clone import Copier
from graph_builder.ir.constants import constant_of
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import all_graphs, reads
from graph_builder.ir.value import Value
from graph_builder.types import DTYPES

_FEW_CANDIDATES = 4
_NOT_PARAMETERS = (TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING)  # shapes, axes, masks and labels


class Costs:
    """Infers a model's types and counts each node's FLOPs. `unknown` lists the nodes whose shapes are unknown."""

    def __init__(self, model: Model) -> None:
        self._model, self._calls = model, dict[tuple[Any, ...], Size]()
        self.flops: dict[Node, Size] = {}
        self.unknown: list[Node] = []
        inference = Inference(model)
        inference.run()
        self.total = self._of_graph(model.graph, inference, 1)

    def _of_graph(self, graph: Graph, inference: Inference, times: Size) -> Size:
        """`times` is the trip count of the enclosing loops. Of two branches, the more expensive one counts."""
        total: Size = 0
        for node in graph:
            own = self.flops[node] = times * self._of_node(node, inference)
            inner = [self._of_graph(body, inference, times * _iterations(node)) for body in node.subgraphs]
            total = total + own + dims.maximum(0, *inner)
        return total

    def _of_node(self, node: Node, inference: Inference) -> Size:
        if node.subgraphs or node.op_type == "Constant":
            return 0
        call, function = ops.Call.of(node, inference), self._model.callee(node)
        flops = ops.flops(call) if call else self._of_call(node, function) if function else None
        if flops is None:
            self.unknown.append(node)
            return 0
        return flops

    def _of_call(self, node: Node, function: Function) -> Size:
        """The cost of a function call. The body is inferred once for each distinct signature."""
        key = (function, str(node.attrs), *(value and (value.type, value.content) for value in node.inputs))
        if key not in self._calls:
            body = Copier(function.parameters | node.attrs).graph(function)
            for value in body.names.values():
                value.declared = value.stated = None  # these types belong to another call site
            for formal, actual in zip(body.inputs, node.inputs, strict=False):
                formal.type, formal.content = (actual.type, actual.content) if actual else (None, None)
            inference = Inference(self._model, body)
            inference.graph(body)
            self._calls[key] = self._of_graph(body, inference, 1)
        return self._calls[key]


def _iterations(node: Node) -> Size:
    """The most times that a node runs its subgraph. A data-dependent trip count becomes a new symbol."""
    first = node.inputs[0] if node.inputs else None
    count: Size | None = None
    if node.op_type == "If":
        count = 1
    elif node.op_type == "Loop" and first and first.content:
        count = first.content[0]
    elif node.op_type == "Scan" and (scanned := node.inputs[-node.attrs["num_scan_inputs"]]) and scanned.shape:
        count = scanned.shape[node.attrs.get("scan_input_axes", (0,))[0]]
    # Exporters write "while" as a huge trip count.
    is_bounded = count is not None and not (isinstance(count, int) and count >= 2**31 - 1)
    name = "".join(c if c.isalnum() else "_" for c in node.name or node.outputs[0].name)
    return count if count is not None and is_bounded else Dim(f"iterations_of_{name}")


def bytes_of(value: Value) -> Size:
    """A value's size in bytes, or 0 unless it is a tensor of known shape."""
    sizes = [size for size in value.shape or () if size is not None]
    if value.shape is None or len(sizes) < len(value.shape) or not value.elem_type:
        return 0
    return math.prod(sizes, start=DTYPES[value.elem_type].itemsize)


def parameters(model: Model) -> int:
    """The number of weight elements. A tensor with several uses counts once, and scalars do not count."""
    graphs = [graph for root in model.roots for graph in all_graphs(root)]
    tensors = {value.tensor for graph in graphs for value in graph.initializers.values()}
    tensors.update(map(constant_of, model.nodes()))
    return sum(each.size for each in tensors if each and each.shape and each.elem_type not in _NOT_PARAMETERS)


def peak_bytes(graph: Graph) -> Size:
    """The peak memory of inputs and intermediate values, if each is freed after its last use."""
    candidates = sorted(set(_live_bytes(graph)), key=str)
    return dims.maximum(*(candidates if len(candidates) <= _FEW_CANDIDATES else _dominant(candidates)))


def _dominant(candidates: list[Size]) -> list[Size]:
    """The formulas that are the largest at some sampled sizes.

    Keeping all that are not provably smaller would fill a page.
    """
    symbols, rng, kept = sorted(dims.symbols_of(candidates)), random.Random(0), set[Size]()
    samples = [dict.fromkeys(symbols, 4**power) for power in range(7, -1, -1)]
    samples += [{name: 4 ** rng.randrange(8) for name in symbols} for _ in range(24 * (len(symbols) > 1))]
    for sizes in samples:
        counts = {candidate: int(dims.substitute(candidate, sizes)) for candidate in candidates}
        largest = max(candidates, key=counts.__getitem__)
        if not kept or counts[largest] > 1.01 * max(counts[candidate] for candidate in kept):
            kept.add(largest)
    return list(kept)


def _live_bytes(graph: Graph) -> Iterator[Size]:
    last_reader = {value: node for node in graph for value in reads(node)}
    held = {value: bytes_of(value) for value in graph.inputs if not value.is_initializer()}
    alive: Size = sum(held.values())
    yield alive
    for node in graph:
        for value in node.outputs if node.op_type != "Constant" else ():
            held[value] = bytes_of(value)
            alive = alive + held[value]
        yield alive + dims.maximum(0, *map(peak_bytes, node.subgraphs))
        for value in (*reads(node), *node.outputs):
            if value in held and last_reader.get(value, node) is node and not value.is_graph_output():
                alive = alive - held.pop(value)
