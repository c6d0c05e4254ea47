"""Reverse mode: walks nodes from the last to the first, and has each turn its outputs' gradients into its inputs'."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

from onnx import TensorProto

from graph_builder.dims import known_in, same
from graph_builder.emit.recognition import recognize
from graph_builder.errors import ShapeError, UnsupportedError
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.provenance import MARK, parse_mark
from graph_builder.ir.traversal import reads
from graph_builder.ir.value import OMITTED, Value
from graph_builder.ops.call import UnknownError
from graph_builder.ops.composite.definition import find_composite
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import reshape_exactly
from graph_builder.ops.registry import Trait, has, operator
from graph_builder.ops.scatter_add import add_flat
from graph_builder.ops.tensor_ops import full_like, iota, sum_to
from graph_builder.ops.trait_rules import gradient_rules
from graph_builder.ops.transform_calls import Backward, Selected
from graph_builder.transforms.autodiff.control_flow_gradients import CONTROL_GRADIENTS, check_repeatable
from graph_builder.transforms.autodiff.cotangents import Cotangents, Mask, Term
from graph_builder.transforms.dependence import Dependence, control_kind, find_within
from graph_builder.transforms.replay import written_out
from graph_builder.transforms.transform_builder import Workbench, listed, naming
from graph_builder.types import DTYPES, TensorType, contradicts, elem_name, is_float, is_integer

_COMPUTED_AXES = 13  # the opset from which ReduceSum takes its axes as an input
_CASTS = (("", "Cast"), ("", "CastLike"))


class _Varying(Dependence):
    """The floats that change smoothly with the sources, and the quantized values that stand for such floats."""

    def __init__(self, model: Model, sources: Iterable[Value], stop: Collection[Value]) -> None:
        super().__init__(sources)
        self._model, self._stop = model, stop

    def passes(self, node: Node, is_fed: bool) -> bool:
        return is_fed and not has(node, Trait.ZERO_GRADIENT | Trait.SHAPE_ONLY)

    def takes(self, value: Value) -> bool:
        return value not in self._stop and (not value.elem_type or is_float(value.elem_type) or self._is_code(value))

    def _is_code(self, value: Value) -> bool:
        """Whether integers come from a quantizer. Other integers, such as indices, have the gradient 0."""
        node = value.producer
        if not is_integer(value.elem_type):
            return False
        if node is None or control_kind(node):  # it is passed into or out of a subgraph
            return True
        if has(node, Trait.SELECTS_BY_ORDER) and value.elem_type == TensorProto.INT64:
            return False
        reads_codes = any(each in self and is_integer(each.elem_type) for each in reads(node))
        return reads_codes or find_within(self._model, node, lambda each: has(each, Trait.QUANTIZES)) is not None


def _is_quantized(value: Value) -> bool:
    """For a value that varies: whether its type is too coarse to hold a gradient."""
    return bool(value.elem_type) and (is_integer(value.elem_type) or DTYPES[value.elem_type].itemsize == 1)


def _may_be_broadcast(node: Node, value: Value) -> bool:
    if value.shape is not None:
        return not same(value.shape, node.outputs[0].shape)
    return any(other is not None and other is not value and other.shape != () for other in node.inputs)


class Sweep:
    """The gradients of some results for the `sources`, over one list of nodes."""

    def __init__(self, bench: Workbench, sources: Iterable[Value], stop: Collection[Value] = ()) -> None:
        self.bench, self._sources, self._stop = bench, set(sources), stop
        self._varying, self._cotangents = _Varying(bench.emitter.model, self._sources, stop), Cotangents()

    def within(self, sources: Iterable[Value]) -> "Sweep":
        """A sweep of its own, for the copy of a subgraph."""
        return Sweep(self.bench, sources)

    def varies(self, value: Value | None) -> bool:
        return value in self._varying

    def run(self, nodes: Sequence[Node], seeds: Iterable[tuple[Value | None, Operand | Term | None]]) -> None:
        self._varying.visit(nodes)
        for value, seed in seeds:
            if value is not None and seed is not None:
                self._add(value, seed if isinstance(seed, Term) else Term(seed))
        for node in reversed(nodes):
            if any(map(self._flows_back, node.outputs)):
                with naming(node, "differentiated"):
                    self._node(node)

    def gradient(self, value: Value) -> Operand:
        """All that has reached a value, or zeros."""
        if value not in self._cotangents:
            return full_like(self.bench.op.wrap(value), 0)
        return self.bench.stating(self._cotangents.plain(self._cotangents.total(value)), value.type)

    def _wants(self, value: Value | None) -> bool:
        """Nothing flows through an empty tensor."""
        return value is not None and self.varies(value) and not known_in(0, value.shape or ())

    def _flows_back(self, value: Value) -> bool:
        return value in self._cotangents and value not in self._stop

    def _add(self, value: Value, term: Term) -> None:
        if self._wants(value):
            self._cotangents.add(value, Term(self.bench.stating(term.gradient, value.type), term.masks))

    def _node(self, node: Node) -> None:
        if problem := self.bench.emitter.inference.problems.get(node):
            raise problem
        if codes := next((value for value in reads(node) if self._wants(value) and _is_quantized(value)), None):
            raise UnsupportedError(
                f"it reads {codes.name!r}, which is quantized to {elem_name(codes.elem_type)}, and no gradient flows "
                "through quantized activations. Take the gradient of the float model, or keep it out with stop=."
            )
        if MARK in node.name and any(map(self._wants, reads(node))):
            self._as_composite(node)
        elif kind := control_kind(node):
            check_repeatable(self.bench, node)
            dys = [self.gradient(value) if self._flows_back(value) else None for value in node.outputs]
            for value, gradient in CONTROL_GRADIENTS[kind](self, node, dys):
                self._add(value, Term(gradient))
        elif not any(map(self._wants, node.inputs)) and not node.subgraphs:
            return  # it computes a source, and nothing before it is asked for
        elif not self._by_rule(node) and not self._by_parts(node):
            raise UnsupportedError(self._why_not(node))

    def _as_composite(self, node: Node) -> None:
        """The derivative of a marked body is not that of its operator."""
        found = recognize(self.bench.emitter.model, node)
        inner = {*found.values} - {*found.leaves, *node.outputs} if found else set()
        if (
            not (found and find_composite(found.op_type))
            or inner & {*self._sources, *self._stop}
            or not self._by_parts(node)
        ):
            raise UnsupportedError(
                f"it is a part of {parse_mark(node.name)[0]}, which was written out in standard operators and has been "
                "changed since. Take the gradient before the model is optimized or converted."
            )

    def _by_rule(self, node: Node) -> bool:
        arguments, rules = self.bench.arguments(node), gradient_rules(operator(node.domain, node.op_type))
        if arguments is None or not rules:
            return False
        wanted = list(map(self._wants, node.inputs))
        is_selected = self._cotangents.is_masked(node.outputs[0])
        call = Backward(**arguments, wanted=wanted, is_selected=is_selected, ask_for=partial(self._ask_for, node))
        masks: tuple[Mask, ...] = ()
        dys: list[Operand | None]
        if has(node, Trait.UNARY | Trait.BROADCASTS) or (node.domain, node.op_type) in _CASTS:
            dy, masks = self._cotangents.total(node.outputs[0])
            dys = [dy]
        else:
            dys = [self.gradient(value) if self._flows_back(value) else None for value in node.outputs]
            while dys[-1] is None:
                dys.pop()
        for rule in rules:
            results = listed(self.bench.attempt(partial(rule, call, *dys), UnknownError))
            # A rule that stops short of a wanted input has no gradient for it, which is not a gradient of 0.
            if results and not any(wanted[len(results) :]):
                for value, is_wanted, result in zip(node.inputs, wanted, results, strict=False):
                    if value is not None and is_wanted and result is not None:
                        self._add(value, self._fitted(node, call, value, result, masks))
                return True
        return False

    def _fitted(
        self, node: Node, call: Backward, value: Value, result: Operand | Selected, masks: tuple[Mask, ...]
    ) -> Term:
        """A rule's result, with the type of the input that it is for."""
        if isinstance(result, Selected):
            masks = (*masks, (result.condition.value, result.taken))
            result = result.gradient
        if has(node, Trait.BROADCASTS) and _may_be_broadcast(node, value):
            result, masks = self._summed_to(call, self._cotangents.plain(Term(result, masks)), value), ()
        result = result.cast(value.elem_type) if value.elem_type else result
        if contradicts(result.value.type, value.type):
            raise ShapeError(f"the gradient for {value.name!r} must be {value.type}, not {result.value.type}.")
        return Term(result, masks)

    def _summed_to(self, call: Backward, x: Operand, value: Value) -> Operand:
        op = self.bench.op
        if x.value.shape is not None and value.shape is not None:
            return sum_to(x, op.wrap(value).shape)
        own, whole = op.Shape(value), op.Shape(x)
        if value.shape is not None and all(same(size, 1) for size in value.shape):
            return op.ReduceSum(x, keepdims=0).reshape(*[1] * len(value.shape))
        if op.opset < _COMPUTED_AXES:
            elements = op.Reshape(value, [-1])
            count = elements.shape[0]
            sources = op.Reshape(op.Expand(reshape_exactly(iota(op, count), own), whole), [-1])
            terms = op.Reshape(x, [-1]).reshape(*sources.shape)
            return reshape_exactly(add_flat(call, [count], sources, terms), own)
        # Where a rank is not known, the axes to add up are found when the model runs.
        aligned = op.Concat(op.Expand([1], op.Shape(whole) - op.Shape(own)), own, axis=0)
        axes = op.Reshape(op.NonZero(~op.Equal(aligned, whole)), [-1])
        return op.Reshape(op.ReduceSum(x, axes, noop_with_empty_axes=1), own, allowzero=1)

    def _by_parts(self, node: Node) -> bool:
        emitter = self.bench.emitter
        mark = emitter.mark()
        inputs = [self._as_unknown(value) if value and self.varies(value) else value for value in node.inputs]
        results = written_out(self.bench, node, inputs)
        if results is None:
            return False
        parts = [part for part in emitter.made_since(mark) if part.graph is emitter.graph]
        for part in parts:
            check_repeatable(self.bench, part)
        pairs = zip(node.outputs, [*results, *[None] * len(node.outputs)], strict=False)
        seeds = [(result, self._cotangents.total(value)) for value, result in pairs if self._flows_back(value)]
        if any(result is None for result, _ in seeds):
            return False
        self.run(parts, seeds)
        return True

    def _as_unknown(self, value: Value) -> Value:
        """A body may simplify a constant away, and then no gradient would reach it."""
        if value.content is None and value.tensor is None:
            return value
        copy = self.bench.op.Identity(value).value
        copy.content = None
        return copy

    def _ask_for(self, node: Node, index: int) -> Operand:
        emitter = self.bench.emitter
        with emitter.preserving_types():
            while len(node.outputs) <= index:
                node.add_output()
                emitter.undo_log.append(partial(node.erase_output, len(node.outputs) - 1))
        value = node.outputs[index]
        if value.flags & OMITTED:
            emitter.rename(value, emitter.fresh_name(node.op_type.lower()))
        emitter.inference.node(node)
        return self.bench.op.wrap(value)

    def _why_not(self, node: Node) -> str:
        values = [value for value in (*node.inputs, *node.outputs) if value is not None]
        if any(value.type is not None and not isinstance(value.type, TensorType) for value in values):
            return "gradients flow through tensors, and through sequences only to a constant position."
        if operator(node.domain, node.op_type).gradient is None:
            return "its operator has no gradient. gb.operator can give it one, and stop= keeps the gradient out."
        unknown = next((value for value in values if value.shape is None), None)
        if unknown is not None:
            return f"the rank of {unknown.name!r} is not known. with_shape can state it."
        return "its operator has no gradient for these inputs and attributes."
