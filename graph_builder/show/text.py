"""A model as text: a node to a line, with each value's type."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from onnx import TypeProto

from graph_builder.errors import ModelFileError
from graph_builder.ir.attributes import AttributeRef
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.serde.in_memory import weight_bytes
from graph_builder.show.tables import byte_size, table
from graph_builder.tensors import Tensor
from graph_builder.types import elem_name, type_from_proto

_MOST_ITEMS = 8
_MOST_DISPLAYED = 200  # lines


def printable(text: str) -> str:
    """A user's text on one line, with control characters spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def headline(model: Model) -> str:
    graph = model.graph
    opsets = ", ".join(f"{domain or 'opset'} {version}" for domain, version in model.opsets.items())
    counts = (
        (len(graph.inputs), "input"),
        (len(graph), "node"),
        (len(graph.initializers), "initializer"),
        (len(graph.outputs), "output"),
    )
    return printable(f"{graph.name or 'graph'} ({opsets}): {', '.join(counted(*count) for count in counts)}")


def op_counts(model: Model) -> Counter[str]:
    """How often each op occurs, in subgraphs and functions too."""
    return Counter(map(op_name, model.nodes()))


def op_name(node: Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def summary(model: Model, most: int | None = 12) -> str:
    graph, counts = model.graph, op_counts(model)
    lines = [headline(model), f"weights: {byte_size(weight_bytes(model))}"]
    for word, values in (("input", graph.inputs), ("output", graph.outputs)):
        lines += [f"{word} {typed(value)}" for value in values[:most]]
        lines += [f"... and {counted(len(values) - most, 'more ' + word)}"] if most and len(values) > most else []
    rows = [[printable(name), f"{count:,}"] for name, count in counts.most_common(most)]
    if others := counts.total() - sum(count for _, count in counts.most_common(most)):
        rows.append(["others", f"{others:,}"])
    return "\n".join([*lines, table(rows)]).rstrip()


def displayed(model: Model) -> str:
    """All of a small model, and a summary of a large one."""
    graph = model.graph
    lines = len(graph.inputs) + len(graph.initializers) + len(list(islice(model.nodes(), _MOST_DISPLAYED + 1)))
    return to_text(model) if lines <= _MOST_DISPLAYED else summary(model)


def typed(value: Value) -> str:
    return printable(f"{value.name}: {value.type or '?'}")


def is_short(tensor: Tensor) -> bool:
    """Whether a tensor's elements are shown. One that is not all there, as in a broken model, has none to show."""
    if max((tensor.size, *tensor.shape)) > _MOST_ITEMS:
        return False
    try:
        tensor.numpy()
    except ModelFileError:
        return False
    return True


def shown(value: object) -> str:
    """An attribute's value, or a tensor, in short."""
    if isinstance(value, Tensor):
        return shown(value.numpy().tolist()) if is_short(value) else f"<{value.type}, {byte_size(value.nbytes)}>"
    if isinstance(value, (tuple, list)):
        return f"[{', '.join(map(shown, value[:_MOST_ITEMS]))}{', ...' * (len(value) > _MOST_ITEMS)}]"
    if isinstance(value, AttributeRef):
        return f"@{value.name}"
    if isinstance(value, Graph):
        return f"<graph {value.name}>"
    if isinstance(value, TypeProto):
        return str(type_from_proto(value))
    return f"{value:.6g}" if isinstance(value, float) else f"{value!r:.60}"


def attributes_of(node: Node) -> list[str]:
    """Each attribute but the subgraphs, as `name=value`."""
    graphs = dict(subgraphs_of(node))
    return [
        f"{name}={elem_name(value) if (node.op_type, name, type(value)) == ('Cast', 'to', int) else shown(value)}"
        for name, value in node.attrs.items()
        if name not in graphs
    ]


def subgraphs_of(node: Node) -> list[tuple[str, Graph]]:
    """A node's subgraphs, each with the name of its attribute."""
    return [
        (name, graph)
        for name, value in (node.attrs.items() if node.subgraphs else ())
        for graph in (value if isinstance(value, tuple) else [value])
        if isinstance(graph, Graph)
    ]


def to_text(model: Model) -> str:
    lines = [headline(model), *_lines(model.graph, "")]
    for function in model.functions.values():
        parameters = [
            name if value is None else f"{name}={shown(value)}" for name, value in function.parameters.items()
        ]
        lines += [
            "",
            printable(f"function {function.domain}.{function.name}({', '.join(parameters)})"),
            *_lines(function, "  "),
        ]
    return "\n".join(lines)


def _lines(graph: Graph, indent: str) -> Iterator[str]:
    def spelled(value: Value) -> str:
        return printable(value.name or "_") if isinstance(graph, Function) or not value.name else typed(value)

    for value in graph.inputs:
        yield f"{indent}input {spelled(value)}"
    for value in graph.initializers.values():
        tensor = value.tensor
        data = tensor and (f" = {shown(tensor)}" if is_short(tensor) else f", {byte_size(tensor.nbytes)}")
        yield f"{indent}initializer {typed(value)}{data or ''}"
    for node in graph:
        arguments = [*(value.name if value else "None" for value in node.inputs), *attributes_of(node)]
        call = printable(f"{op_name(node)}({', '.join(arguments)})")
        yield f"{indent}{', '.join(map(spelled, node.outputs))} = {call}"
        for name, subgraph in subgraphs_of(node):
            yield f"{indent}  {printable(name)}:"
            yield from _lines(subgraph, indent + "    ")
    for value in graph.outputs:
        yield f"{indent}output {spelled(value)}"
