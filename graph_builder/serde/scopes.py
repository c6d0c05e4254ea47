"""Resolves, for export, the names that clash between a subgraph and the graphs around it."""

from graph_builder.ir import naming
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import check_nesting
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import Value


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
            outer = naming.find(graph.outer, name)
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
    """What the checker allows, and so what an untouched model keeps."""
    return inner.producer is None or (outer.producer is not None and not outer.producer.is_before(inner.producer))
