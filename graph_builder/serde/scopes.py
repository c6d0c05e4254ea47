"""Makes names unique for export: those of nodes, and of values that clash with one in a graph around theirs."""

from operator import attrgetter

from graph_builder.ir import name_resolution
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import check_nesting
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import LOADED, Value


def new_names(root: Graph) -> dict[Value, str]:
    """A name that is unique in the whole model for each subgraph value whose own name will not do."""
    graphs = all_graphs(root)
    depths: dict[Graph | None, int] = {root: 0}
    lenient = root.is_as_loaded()
    clashing = []
    for graph in graphs[1:]:
        depths[graph] = depths[graph.outer] + 1
        check_nesting(depths[graph])
        for name, value in graph.names.items():
            outer = name_resolution.find(graph.outer, name)
            if outer is not None and not (lenient and _may_shadow(value, outer)):
                clashing.append(value)
    taken = {name for graph in graphs for name in graph.names} if clashing else set()
    renamed, count = {}, 0
    for value in clashing:
        while (name := f"{value.name}_{count}") in taken:
            count += 1
        taken.add(name)
        renamed[value] = name
    return renamed


def _may_shadow(inner: Value, outer: Value) -> bool:
    """Whether onnx's checker allows this shadowing. An unedited model keeps it."""
    return inner.producer is None or (outer.producer is not None and not outer.producer.is_before(inner.producer))


def node_names(nodes: list[Node], loaded_too: bool = False) -> list[str]:
    """A name for each node of one graph: its own, or else that of its first output. A loaded node may go without.

    onnxruntime refuses two nodes of one name. It also derives the names of fused nodes from those that they replace,
    and in 1.20 these collide unless the nodes have one.
    """
    spared = 0 if loaded_too else LOADED
    names = [
        node.name or (node.outputs[0]._name if node.outputs and not node.outputs[0].flags & spared else "")
        for node in nodes
    ]
    # The names of values are unique, so only given names can collide.
    if any(map(attrgetter("name"), nodes)) and len(taken := set(names)) < len(names):
        counts: dict[str, int] = {}
        for index in sorted(range(len(nodes)), key=lambda index: not nodes[index].name):  # given names come first
            if (stem := names[index]) and stem in counts:
                while names[index] in taken:
                    counts[stem] += 1
                    names[index] = f"{stem}_{counts[stem]}"
                taken.add(names[index])
            counts.setdefault(stem, 1)
    return names


def name_nodes(root: Graph) -> None:
    """Names every node, loaded ones too, for a graph that has been rewritten."""
    for nodes in map(list, all_graphs(root)):
        for node, name in zip(nodes, node_names(nodes, loaded_too=True), strict=True):
            node.name = name
