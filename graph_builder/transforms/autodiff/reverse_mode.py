"""Reverse-mode differentiation: visits nodes from the last to the first, and applies each one's gradient rule."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import TypeAlias

from graph_builder.dims import known_in, same
from graph_builder.emit.recognition import recognize
from graph_builder.errors import ShapeError, UnsupportedError
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.provenance import MARK, parse_mark
from graph_builder.ir.traversal import reads
from graph_builder.ir.value import OMITTED, Value
from graph_builder.ops.call import UnknownError
from graph_builder.ops.composite.definition import find_composite
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import reshape_exactly
from graph_builder.ops.registry import Trait, has, operator
from graph_builder.ops.scatter_add import add_flat, is_few
from graph_builder.ops.tensor_ops import full_like, iota, sum_to
from graph_builder.ops.trait_rules import gradient_rules
from graph_builder.ops.transform_calls import Backward, IndexedSlices, Selected
from graph_builder.transforms.autodiff.activity import ActiveValues, is_quantized
from graph_builder.transforms.autodiff.control_flow_gradients import CONTROL_GRADIENTS, check_deterministic
from graph_builder.transforms.autodiff.cotangents import Cotangent, Cotangents, Mask
from graph_builder.transforms.autodiff.sparse_gradients import densified, is_known_in, through_view, viewed
from graph_builder.transforms.autodiff.value_numbering import ValueNumbering
from graph_builder.transforms.dependence import control_kind
from graph_builder.transforms.loop_writes import sink_writes
from graph_builder.transforms.replay import decompose_node
from graph_builder.transforms.transform_builder import TransformBuilder, as_list, attribute_errors_to
from graph_builder.types import TensorType, contradicts, elem_name

Decomposition: TypeAlias = Callable[[TransformBuilder, Node, Sequence[Value | None]], Sequence[Value | None] | None]
_COMPUTED_AXES = 13  # the opset from which ReduceSum takes its axes as an input


def _may_be_broadcast(node: Node, value: Value) -> bool:
    if value.shape is not None:
        return not same(value.shape, node.outputs[0].shape)
    return any(other is not None and other is not value and other.shape != () for other in node.inputs)


class ReversePass:
    """Propagates cotangents back through one list of nodes, to the `sources`. The `sparse` ones also take slices."""

    def __init__(
        self,
        builder: TransformBuilder,
        sources: Iterable[Value],
        stop: Collection[Value] = (),
        sparse: Collection[Value] = (),
    ) -> None:
        self._sparse = sparse
        self._slices: dict[Value, list[IndexedSlices]] = {}
        self.builder, self._sources, self._stop = builder, set(sources), stop
        self._active, self._cotangents = ActiveValues(builder.emitter.model, self._sources, stop), Cotangents()
        self._numbering = ValueNumbering()
        self._peers: dict[int, list[object]] = {}

    def within(self, sources: Iterable[Value], sparse: Collection[Value]) -> "ReversePass":
        """A separate pass, for the copy of a subgraph."""
        return ReversePass(self.builder, sources, sparse=sparse)

    def is_active(self, value: Value | None) -> bool:
        return value in self._active

    def run(self, nodes: Sequence[Node], seeds: Iterable[tuple[Value | None, Operand | Cotangent | None]]) -> None:
        self._active.visit(nodes)
        for value, seed in seeds:
            if value is not None and seed is not None:
                self._add(value, seed if isinstance(seed, Cotangent) else Cotangent(seed))
        for node in reversed(nodes):
            if self._slices:
                self._pass_slices_on(node)
            if any(map(self._has_cotangent, node.outputs)):
                with attribute_errors_to(node, "differentiated"):
                    self._node(node)

    def gradient(self, value: Value) -> Operand:
        """The accumulated cotangent of a value, or zeros."""
        if value not in self._cotangents:
            return full_like(self.builder.op.wrap(value), 0)
        return self.builder.with_type(self._cotangents.materialize(self._cotangents.total(value)), value.type)

    def has_dense_gradient(self, value: Value) -> bool:
        return value in self._cotangents

    def takes_slices(self, value: Value | None) -> bool:
        """Whether a value is a sparse source, or a view of one."""
        while self._sparse and value is not None and value not in self._sources:
            value = viewed(value)
        return value in self._sparse

    def slices(self, node: Node, value: Value, outside: Graph) -> list[IndexedSlices]:
        """The terms of a sparse source that can leave the node's subgraph. The others join its dense gradient."""
        terms = []
        for term in self._slices.pop(value, ()):
            if is_known_in(self.builder, outside, term):
                terms.append(term)
            else:
                self._add_densified(node, value, term)
        return terms

    def _add_slices(self, node: Node, value: Value, term: IndexedSlices) -> None:
        if self.takes_slices(value) and is_few(term.positions.shape[0], term.length):
            self._slices.setdefault(value, []).append(term)
        else:
            self._add_densified(node, value, term)

    def _add_densified(self, node: Node, value: Value, term: IndexedSlices) -> None:
        self._add(value, Cotangent(densified(self.builder, node, value, term)))

    def _pass_slices_on(self, node: Node) -> None:
        """From a view to what it views."""
        for value in node.outputs:
            for term in self._slices.pop(value, ()) if value not in self._sources else ():
                if (source := viewed(value)) and (moved := through_view(node, term)):
                    self._add_slices(node, source, moved)
                else:
                    self._add_densified(node, value, term)

    def _wants(self, value: Value | None) -> bool:
        """Whether a value needs a gradient. An empty tensor does not."""
        return value is not None and self.is_active(value) and not known_in(0, value.shape or ())

    def _has_cotangent(self, value: Value) -> bool:
        return value in self._cotangents and value not in self._stop

    def _add(self, value: Value, term: Cotangent) -> None:
        if self._wants(value):
            self._cotangents.add(value, Cotangent(self.builder.with_type(term.gradient, value.type), term.masks))

    def _node(self, node: Node) -> None:
        if problem := self.builder.emitter.inference.problems.get(node):
            raise problem
        if codes := next((value for value in reads(node) if self._wants(value) and is_quantized(value)), None):
            raise UnsupportedError(
                f"it reads {codes.name!r}, which is quantized to {elem_name(codes.elem_type)}, and no gradient flows "
                "through quantized activations. Take the gradient of the float model, or keep it out with stop=."
            )
        if MARK in node.name and any(map(self._wants, reads(node))):
            self._as_composite(node)
        elif kind := control_kind(node):
            check_deterministic(self.builder, node)
            if kind == "If" or not self._decompose(node, sink_writes):
                self._control_flow(node, kind)
        elif not any(map(self._wants, node.inputs)) and not node.subgraphs:
            return  # it computes a source, and nothing before it is asked for
        elif not self._apply_rule(node) and not self._decompose(node):
            raise UnsupportedError(self._refusal(node))

    def _control_flow(self, node: Node, kind: str) -> None:
        dys = [self.gradient(value) if self._has_cotangent(value) else None for value in node.outputs]
        for value, gradient in CONTROL_GRADIENTS[kind](self, node, dys):
            if isinstance(gradient, IndexedSlices):
                self._add_slices(node, value, gradient)
            else:
                self._add(value, Cotangent(gradient))

    def _as_composite(self, node: Node) -> None:
        """The derivative of a marked body is not that of its operator."""
        found = recognize(self.builder.emitter.model, node)
        inner = {*found.values} - {*found.leaves, *node.outputs} if found else set()
        if (
            not (found and find_composite(found.op_type))
            or inner & {*self._sources, *self._stop}
            or not self._decompose(node)
        ):
            raise UnsupportedError(
                f"it is a part of {parse_mark(node.name)[0]}, which was written out in standard operators and has been "
                "changed since. Take the gradient before the model is optimized or converted."
            )

    def _apply_rule(self, node: Node) -> bool:
        arguments, rules = self.builder.arguments(node), gradient_rules(operator(node.domain, node.op_type))
        if arguments is None or not rules:
            return False
        wanted = list(map(self._wants, node.inputs))
        is_selected = self._cotangents.is_masked(node.outputs[0])
        call = Backward(
            **arguments,
            wanted=wanted,
            is_selected=is_selected,
            takes_slices=self.takes_slices(node.inputs[0]),
            ask_for=partial(self._require_output, node),
            peers=lambda: self._peers.setdefault(self._numbering.number(node.inputs[0]), []),
        )
        masks: tuple[Mask, ...] = ()
        dys: list[Operand | None]
        if has(node, Trait.UNARY | Trait.BROADCASTS | Trait.CASTS):
            dy, masks = self._cotangents.total(node.outputs[0])
            dys = [dy]
        else:
            dys = [self.gradient(value) if self._has_cotangent(value) else None for value in node.outputs]
            while dys[-1] is None:
                dys.pop()
        for rule in rules:
            results = as_list(self.builder.attempt(partial(rule, call, *dys), UnknownError))
            # A rule that stops short of a wanted input has no gradient for it, which is not a gradient of 0.
            if results and not any(wanted[len(results) :]):
                for value, is_wanted, result in zip(node.inputs, wanted, results, strict=False):
                    if value is not None and is_wanted and isinstance(result, IndexedSlices):
                        self._add_slices(node, value, result)
                    elif value is not None and is_wanted and result is not None:
                        self._add(value, self._match_input(node, call, value, result, masks))
                return True
        return False

    def _match_input(
        self, node: Node, call: Backward, value: Value, result: Operand | Selected, masks: tuple[Mask, ...]
    ) -> Cotangent:
        """A rule's result, with the type of the input that it is for."""
        if isinstance(result, Selected):
            masks = (*masks, (result.condition.value, result.taken))
            result = result.gradient
        if has(node, Trait.BROADCASTS) and _may_be_broadcast(node, value):
            result, masks = self._unbroadcast(call, self._cotangents.materialize(Cotangent(result, masks)), value), ()
        result = result.cast(value.elem_type) if value.elem_type else result
        if contradicts(result.value.type, value.type):
            raise ShapeError(f"the gradient for {value.name!r} must be {value.type}, not {result.value.type}.")
        return Cotangent(result, masks)

    def _unbroadcast(self, call: Backward, x: Operand, value: Value) -> Operand:
        op = self.builder.op
        if x.value.shape is not None and value.shape is not None:
            return sum_to(x, op.wrap(value).shape)
        own, whole = op.Shape(value), op.Shape(x)
        if value.shape is not None and all(same(size, 1) for size in value.shape):
            return op.ReduceSum(x, keepdims=0).reshape(*[1] * len(value.shape))
        if op.opset < _COMPUTED_AXES:
            # Each element of x is added to the element of the value that it was broadcast from.
            elements = op.Reshape(value, [-1])
            count = elements.shape[0]
            sources = op.Reshape(op.Expand(reshape_exactly(iota(op, count), own), whole), [-1])
            terms = op.Reshape(x, [-1]).reshape(*sources.shape)
            return reshape_exactly(add_flat(call, [count], sources, terms), own)
        # Where a rank is not known, the axes to add up are found when the model runs.
        aligned = op.Concat(op.Expand([1], op.Shape(whole) - op.Shape(own)), own, axis=0)
        axes = op.Reshape(op.NonZero(~op.Equal(aligned, whole)), [-1])
        return op.Reshape(op.ReduceSum(x, axes, noop_with_empty_axes=1), own, allowzero=1)

    def _decompose(self, node: Node, write: Decomposition = decompose_node) -> bool:
        emitter = self.builder.emitter
        mark = emitter.mark()
        inputs = [self._as_non_constant(value) if value and self.is_active(value) else value for value in node.inputs]
        results = write(self.builder, node, inputs)
        if results is None:
            return False
        parts = [part for part in emitter.made_since(mark) if part.graph is emitter.graph]
        for part in parts:
            check_deterministic(self.builder, part)
        pairs = zip(node.outputs, [*results, *[None] * len(node.outputs)], strict=False)
        seeds = [(result, self._cotangents.total(value)) for value, result in pairs if self._has_cotangent(value)]
        if any(result is None for result, _ in seeds):
            return False
        self.run(parts, seeds)
        return True

    def _as_non_constant(self, value: Value) -> Value:
        """A body may simplify a constant away, and then no gradient would reach it."""
        if value.content is None and value.tensor is None:
            return value
        copy = self.builder.op.Identity(value).value
        copy.content = None
        return copy

    def _require_output(self, node: Node, index: int) -> Operand:
        emitter = self.builder.emitter
        with emitter.preserving_types():
            while len(node.outputs) <= index:
                node.add_output()
                emitter.undo_log.append(partial(node.erase_output, len(node.outputs) - 1))
        value = node.outputs[index]
        if value.flags & OMITTED:
            emitter.rename(value, emitter.fresh_name(node.op_type.lower()))
        emitter.inference.node(node)
        return self.builder.op.wrap(value)

    def _refusal(self, node: Node) -> str:
        values = [value for value in (*node.inputs, *node.outputs) if value is not None]
        if any(value.type is not None and not isinstance(value.type, TensorType) for value in values):
            return "gradients flow through tensors, and through sequences only to a constant position."
        if operator(node.domain, node.op_type).gradient is None:
            return "its operator has no gradient. gb.operator can give it one, and stop= keeps the gradient out."
        unknown = next((value for value in values if value.shape is None), None)
        if unknown is not None:
            return f"the rank of {unknown.name!r} is not known. with_shape can state it."
        return "its operator has no gradient for these inputs and attributes."
