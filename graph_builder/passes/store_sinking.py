"""Moves the writes into an array out of a loop that does not read it. In the loop, each would copy the whole array."""

from graph_builder.emit.emitter import Emitter
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ops.scatter_add import SCATTERS_EXTREMA

_FEW_TRIPS = 32  # the write after the loop costs about as much as so many copies


def sink_stores(emitter: Emitter) -> None:
    if emitter.opset < SCATTERS_EXTREMA:  # finding the last write to each place would take a sort
        return
    for node in reversed(list(filter(_scatters_often, RecursiveGraphIterator(emitter.root)))):  # inner loops first
        from graph_builder.transforms.loop_writes import replace_by_sunk  # few models need the transforms

        replace_by_sunk(emitter, node)


def _scatters_often(node: Node) -> bool:
    if node.op_type != "Loop" or node.domain or not node.subgraphs or len(node.inputs) < 3:
        return False
    (trips,) = (node.inputs[0] and node.inputs[0].content) or (None,)
    is_short = isinstance(trips, int) and trips < _FEW_TRIPS
    return not is_short and any(each.op_type in ("ScatterND", "ScatterElements") for each in node.attrs["body"])
