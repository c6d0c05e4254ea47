"""Removes the results of `If` and `Loop` nodes that nothing needs: a trace gives them all that a body changed."""

from collections.abc import Iterable, Sequence

from graph_builder.emit.emitter import Emitter
from graph_builder.emit.ir_builder import Mark
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reads
from graph_builder.ir.value import Value


def prune(emitter: Emitter, mark: Mark, kept: Sequence[Value]) -> None:
    """As `Emitter.prune`, and also within branches and loops."""
    made = emitter.made_since(mark)
    nodes = {node for node in made if node.attrs and _is_trimmed(node, emitter.opset)}
    if not nodes:
        with emitter.preserving_types():
            return emitter.prune(mark, kept)
    public = [
        x for node in made for x in node.outputs if x.is_public() and not (node.graph and node.graph.parent in nodes)
    ]
    live = _live([*kept, *public], set(made), nodes)
    dead = {node: [at for at, value in enumerate(node.outputs) if value not in live][::-1] for node in nodes}
    parameters = {node: [at for at in places if at < _carried(node)] for node, places in dead.items()}
    with emitter.preserving_types():
        for node, places in dead.items():
            for at in places:
                for graph in node.subgraphs:
                    del graph.outputs[at + (node.op_type == "Loop")]
            for at in parameters[node]:
                node.remove_input(at + 2)
        emitter.prune(mark, kept)
        for node, places in dead.items():
            for at in places if node.graph else ():
                node.erase_output(at)
            for at in parameters[node] if node.graph else ():
                del node.attrs["body"].inputs[at + 2]


def _is_trimmed(node: Node, opset: int) -> bool:
    """Before opset 11 a Loop must carry something."""
    return not node.domain and (node.op_type == "If" or (node.op_type == "Loop" and opset >= 11))


def _carried(node: Node) -> int:
    return len(node.inputs) - 2 if node.op_type == "Loop" else 0


def _live(roots: Iterable[Value], made: set[Node], trimmed: set[Node]) -> set[Value]:
    live: set[Value] = set()
    pending: list[Value | None] = list(roots)
    while pending:
        value = pending.pop()
        if value is None or value in live:
            continue
        live.add(value)
        node, holder = value.producer, value.graph and value.graph.parent
        if node in trimmed and node is not None:
            at, is_loop = node.outputs.index(value), node.op_type == "Loop"
            pending += [*node.inputs[: 1 + is_loop], *(graph.outputs[at + is_loop] for graph in node.subgraphs)]
            pending += [node.attrs["body"].outputs[0]] if is_loop else []
            pending += [node.inputs[at + 2]] if at < _carried(node) else []
        elif node is not None:
            inner = [output for graph in node.subgraphs for output in graph.outputs]
            pending += [*reads(node), *inner] if node in made or holder else []
        elif holder in trimmed and holder is not None and value in holder.subgraphs[0].inputs[2:]:
            pending.append(holder.outputs[holder.subgraphs[0].inputs.index(value) - 2])
    return live
