"""Lets a decoder take caches that are longer than its past, so that each past and its present can be one buffer.

The length of the past is then read from other inputs: that of the attention mask, less that of the new tokens.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from graph_builder.dims import Assumptions, Dim, Size, maximum, substitute, symbols_of
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.infer import Inference
from graph_builder.ir import splice
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import Value
from graph_builder.passes.context import Context
from graph_builder.passes.queries import inputs_of, sizes_of
from graph_builder.passes.rules.typed_op import op
from graph_builder.types import TensorType

_TOKENS = 2  # the axis of a cache
_UNBOUNDED = 2**62


class InputAxis(NamedTuple):
    input: Var
    axis: int

    def read(self) -> Var:
        return op.Shape(self.input, start=self.axis, end=self.axis + 1)


def replace_node(emitter: Emitter, node: Node, write: Callable[[], list[Var]]) -> None:
    """Replaces a node's results with those that `write` computes in front of it."""
    with emitter.inserting_before(node):
        mark = emitter.mark()
        results = [each.value for each in write()]
        made = emitter.made_since(mark)
    for each in made:
        each.annotate_like(node)
    splice.substitute(node.outputs, results, set(made))
    splice.remove_if_unused(node.outputs)
    emitter.undo_log.clear()


def allow_longer_caches(
    context: Context, pasts: list[Value], presents: list[Value], total: InputAxis, length: InputAxis
) -> None:
    """No node may depend on the length of these caches, other than a `Shape`."""
    for cache in (*pasts, *presents):
        for node in [node for node, _ in cache.uses if node.op_type == "Shape"]:
            if _TOKENS in _axes(node):
                replace_node(
                    context.emitter, node, partial(_filled_shape, node, total, length if cache in pasts else None)
                )
    _declare_capacity(context, pasts, presents, total)


def _axes(shape: Node) -> range:
    return range(4)[shape.attrs.get("start") : shape.attrs.get("end")]


def _filled_shape(shape: Node, total: InputAxis, new: InputAxis | None) -> list[Var]:
    """What a `Shape` of a cache gives for the part that is filled."""
    count = total.read() if new is None else op.Sub(total.read(), new.read())
    limits = op.Concat(*(count if axis == _TOKENS else [_UNBOUNDED] for axis in _axes(shape)), axis=0)
    return [op.Min(op.Shape(inputs_of(count, shape)[0], **shape.attrs), limits)]


def _declare_capacity(context: Context, pasts: list[Value], presents: list[Value], mask: InputAxis) -> None:
    """The caches get the size `capacity`, and the mask `total`. What was said of the past's length is said in these."""
    inference, model = context.emitter.inference, context.emitter.model
    past = sizes_of(Var(context.emitter, pasts[0]))[_TOKENS]
    length, capacity = mask.input.shape[mask.axis] - past, _fresh_symbol("capacity", inference)
    total = _declared_sizes(mask.input.value)[mask.axis]
    total = total if isinstance(total, Dim) and str(total).isidentifier() else _fresh_symbol("total", inference)
    renaming = {str(past): total - length}

    def renamed(size: Size | None) -> Size | None:
        return None if size is None else substitute(size, renaming)

    def restated(assumptions: Assumptions) -> Assumptions:
        return assumptions.with_sizes(renaming).also(total >= length).also(total - length <= capacity)

    for value in (value for graph in all_graphs(model.graph) for value in graph.names.values()):
        value.stated = value.stated and value.stated.map_sizes(renamed)
        own = inference.read_type(value.declared.type) if value.declared else None
        own = own or (value.type if value.is_graph_input() else None)
        if own and str(past) in symbols_of(own.sizes()):
            value.declare(own.map_sizes(renamed))
    for caches, room in (pasts, capacity), (presents, maximum(capacity, total)):
        for value in caches:
            batch, groups, _, size = value.shape or ()
            value.declare(TensorType(value.elem_type, (batch, groups, room, size)))
    model.assumptions, context.promised = restated(model.assumptions), restated(context.promised)
    inference.forget()
    inference.run()


def _declared_sizes(value: Value) -> list[Size | None]:
    type_ = value.declared_type or value.type
    return list(type_.sizes()) if type_ else []


def _fresh_symbol(name: str, inference: Inference) -> Dim:
    return _fresh_symbol(f"{name}_", inference) if name in inference.symbols.declared else Dim(name)
