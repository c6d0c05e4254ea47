"""Merges the slices that partition an axis of one tensor into one `Split`."""

from graph_builder.dims import same
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused, substitute
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import Value
from graph_builder.passes.slice_ranges import range_of

_FIRST_OPSET = 11
Cuts = dict[int, tuple[int, Node]]  # by its start: the end of a slice, and its node


def slices_to_splits(emitter: Emitter) -> None:
    for graph in all_graphs(emitter.root) if emitter.opset >= _FIRST_OPSET else ():
        groups: dict[tuple[Value, int], Cuts] = {}
        for node in graph:
            if node.op_type != "Slice" or not node.outputs:
                continue
            with emitter.inserting_before(node):
                part = range_of(Var(emitter, node.outputs[0]))
            if part and part.start < part.end:
                groups.setdefault((part.whole.value, part.axis), {}).setdefault(part.start, (part.end, node))
        for (_, axis), cuts in groups.items():
            _split(emitter, axis, cuts)
    emitter.undo_log.clear()


def _split(emitter: Emitter, axis: int, cuts: Cuts) -> None:
    sizes: dict[Node, int] = {}
    reached = 0
    while reached in cuts:
        end, node = cuts[reached]
        sizes[node], reached = end - reached, end
    if len(sizes) < 2:
        return
    first = next(node for _, node in cuts.values() if node in sizes)
    whole, olds = first.inputs[0], [node.outputs[0] for node in sizes]
    if whole is None or whole.shape is None or not same(reached, whole.shape[axis]):
        return
    with emitter.inserting_before(first):
        news = emitter.call("", "Split", [whole], {"split": list(sizes.values()), "axis": axis}, len(sizes))
    split = news[0].producer
    assert split is not None
    split.name = first.name
    for node in sizes:
        split.annotate_like(node)
    substitute(olds, news, {split})
    remove_if_unused(olds)
