"""`TransformBuilder`: how the transforms emit nodes, subgraphs and control flow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from itertools import chain, repeat
from typing import Any

from graph_builder.dims import Dim
from graph_builder.dsl.empty_guards import guarded_scan, guarded_size
from graph_builder.dsl.subgraphs import set_outputs, trace_body
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.opsets.bodies import write_body
from graph_builder.emit.sizes import is_computable
from graph_builder.errors import GraphBuilderError, LimitError, OpsetError, UnsupportedError
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, UnknownError
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.registry import operator
from graph_builder.ops.standard.control_flow import COUNTER, FLAG, Types, scan_slices
from graph_builder.ops.tensor_ops import move_axis
from graph_builder.ops.transform_calls import Step, TransformCall
from graph_builder.transforms.empty_tensors import Write
from graph_builder.transforms.rule_writer import RuleWriter
from graph_builder.types import TensorType, Type


class TransformBuilder:
    """Wraps an emitter with the operations that autodiff and batching share."""

    def __init__(self, emitter: Emitter) -> None:
        self.emitter = emitter
        self._writer = RuleWriter(emitter)
        self.op = Operators(self._writer)

    def arguments(self, node: Node) -> dict[str, Any] | None:
        """The fields of the call that a node makes, or None if its operator has no schema."""
        call = Call.of(node, self.emitter.inference, self.op.writer)
        return (
            None
            if call is None
            else {each.name: getattr(call, each.name) for each in fields(call)} | {"transform": self}
        )

    def repeat(self, call: Call, inputs: Sequence[object], attrs: dict[str, object]) -> list[Operand]:
        def unwrap(item: object) -> object:
            return item.value if isinstance(item, Operand) else item

        keywords, schema = {name: unwrap(item) for name, item in attrs.items()}, call.schema
        write: Write = partial(self.emitter.call, schema.domain, schema.name, outputs=call.count)
        write = write if schema.domain else partial(self._writer.for_any_size, schema.name, write=write)
        return [self.op.wrap(value) for value in write(list(map(unwrap, inputs)), keywords)]

    def decomposed(self, node: Node, inputs: Sequence[Value | None]) -> list[Value | None] | None:
        """Writes a node's decomposition for these inputs. None if it has none."""
        decompose, arguments = operator(node.domain, node.op_type).decomposition, self.arguments(node)
        if decompose is None or arguments is None:
            return None
        results = self.attempt(partial(decompose, replace(TransformCall(**arguments), inputs=inputs)), UnknownError)
        return [result and result.value for result in as_list(results)] or None

    def body(self, call: Call) -> list[Operand] | None:
        """Writes the body of a call's operator. None if it has none."""
        results = write_body(self.emitter, call)
        return None if results is None else list(map(self.op.wrap, results))

    def can_compute(self, sizes: Sequence[object] | None) -> bool:
        """Whether a node that is written now could compute these sizes."""
        return sizes is not None and all(is_computable(self.emitter, size) for size in sizes)

    def computable_type(self, type_: Type | None) -> Type | None:
        return type_ and type_.map_sizes(lambda size: size if self.can_compute([size]) else None)

    def with_type(self, x: Operand, type_: Type | None) -> Operand:
        """Asserts the type of a result, where inference cannot derive it."""
        if x.value.type is type_ or not isinstance(type_, TensorType) or type_.shape is None:
            return x
        x = x if x.value.producer and x.value.graph is self.emitter.graph else self.op.Identity(x)
        self.emitter.with_type_stated(x.value, type_)
        self.bind_symbols(type_.shape, x)
        return x

    def bind_symbols(self, shape: Sequence[object], x: Operand) -> None:
        """Binds each symbol of the shape that no node can compute to the constant size that x has there."""
        fixed = self.emitter.fixed_sizes
        for size, number in zip(shape, x.value.shape or (), strict=False):
            name = size.atom.name if isinstance(size, Dim) and size.atom else ""
            if name and name not in fixed and isinstance(number, int) and not self.can_compute([size]):
                fixed[name] = number
                self.emitter.undo_log.append(partial(fixed.pop, name))

    def subgraph(self, name: str, types: Types, write: Step) -> Graph:
        graph = self.emitter.new_subgraph(name)
        with self.emitter.inside(graph):
            inputs = [self.emitter.add_input(self.emitter.fresh_name("arg"), type_) for type_ in types]
            results = write(*map(self.op.wrap, inputs))
        set_outputs(self.emitter, graph, [result.value for result in results])
        return graph

    def branches(self, condition: Operand, then: Step, otherwise: Step) -> tuple[Graph, Graph]:
        self._writer.positive.append(guarded_size(condition.value))
        try:
            first = self.subgraph("then", (), then)
        finally:
            self._writer.positive.pop()
        return first, self.subgraph("else", (), otherwise)

    def branch(self, condition: Operand, then: Step, otherwise: Step) -> list[Operand]:
        first, second = self.branches(condition, then, otherwise)
        return self.op.many("If", None, condition, then_branch=first, else_branch=second)

    def loop(
        self, trips: object, condition: object, carried: Sequence[Operand], step: Step, before: Types = (COUNTER, FLAG)
    ) -> list[Operand]:
        """`step(count, condition, *carried)` gives the condition, the carried values, and the scan outputs."""
        body = self._body(before, carried, (), step)
        results = self.op.many("Loop", None, trips, condition, *carried, body=body)
        stacked = map(self._stacked_from, results[len(carried) :], body.outputs[1 + len(carried) :])
        return [*results[: len(carried)], *stacked]

    def _stacked_from(self, x: Operand, one: Value) -> Operand:
        """After zero iterations, onnxruntime gives 0 for each symbolic size of a scan output."""
        if x.value.shape is None or one.shape is None:
            return x
        sizes = zip(x.shape, (None, *one.shape), strict=True)
        return x.reshape(*(size if size is not None and self.can_compute([size]) else own for own, size in sizes))

    def scan(
        self, step: Step, states: Sequence[Operand], xs: Sequence[Operand], reverse: bool = False, **attrs: Any
    ) -> list[Operand]:
        """The axes become Transposes. onnxruntime's Scan transposes too, and then crashes on an empty tensor."""
        input_axes, output_axes = (chain(attrs.pop(f"scan_{side}_axes", ()), repeat(0)) for side in ("input", "output"))
        scanned = [(move_axis(x, axis, 0) if axis else x).value for x, axis in zip(xs, input_axes, strict=False)]
        initial = [x.value for x in states]

        def write() -> Sequence[Value]:
            body = self._body((), states, scan_slices(scanned, None)[0], step)
            if reverse:
                attrs["scan_input_directions"] = [1] * len(xs)
                attrs["scan_output_directions"] = [1] * (len(body.outputs) - len(states))
            elif directions := attrs.get("scan_output_directions"):  # the outputs that it lacks go forward
                attrs["scan_output_directions"] = [
                    *directions,
                    *[0] * (len(body.outputs) - len(states) - len(directions)),
                ]
            given = {name: value for name, value in attrs.items() if any(value or ())}
            return self.op.writer.call(
                "", "Scan", [*initial, *scanned], {"body": body, "num_scan_inputs": len(xs), **given}
            )

        results = list(map(self.op.wrap, guarded_scan(self.emitter, initial, scanned, write, self._writer.positive)))
        stacked = zip(results[len(states) :], output_axes, strict=False)
        return [*results[: len(states)], *(move_axis(y, 0, axis) if axis else y for y, axis in stacked)]

    def _body(self, before: Types, carried: Sequence[Operand], after: Types, step: Step) -> Graph:
        def with_vars(*inputs: Var) -> list[Value]:
            return [result.value for result in step(*(self.op.wrap(each.value) for each in inputs))]

        return trace_body(self.emitter, before, [each.value.type for each in carried], after, with_vars)

    def attempt(self, write: Callable[[], Any], *declining: type[Exception]) -> Any:
        """Runs a rule. If it returns None, or raises one of these errors, its nodes are rolled back."""
        mark = self.emitter.mark()
        try:
            result = write()
        except declining:
            result = None
        if result is None:
            self.emitter.rollback(mark)
        return result


def as_list(results: Any) -> list[Any]:
    return [results] if isinstance(results, Operand) else list(results or ())


class RefusalError(UnsupportedError):
    """An `UnsupportedError` that already names its node."""


@contextmanager
def attribute_errors_to(node: Node, what: str) -> Iterator[None]:
    """Prefixes errors with the node, and with the node whose decomposition it belongs to."""
    try:
        yield
    except RefusalError as error:
        raise RefusalError(f"{error}\n  in {node.label}") from None
    except LimitError:
        raise
    except (UnsupportedError, OpsetError) as error:
        hint = "\nA later opset may do: try g.optimize(opset=21)." if isinstance(error, OpsetError) else ""
        raise RefusalError(f"{node.label} cannot be {what}: {error}{hint}") from None
    except GraphBuilderError as error:
        raise type(error)(f"{node.label} cannot be {what}: {error}") from None
