"""Legalizes one call: writes it in a form that a target runs, or raises."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from graph_builder.emit.checked_calls import CheckedCalls
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.legalization.float64 import has_float32_data, write_narrowed
from graph_builder.emit.legalization.support import has_kernel, input_types, why_no_kernel
from graph_builder.emit.opsets.bodies import needed_outputs, write_body
from graph_builder.emit.opsets.upcast import widening_for, write_in_type
from graph_builder.emit.opsets.version_adapters import values_of
from graph_builder.errors import GraphBuilderError, UnsupportedError
from graph_builder.ir.attributes import AttributeRef
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, UnknownError
from graph_builder.ops.registry import operator_of
from graph_builder.schemas import COMPOSITE
from graph_builder.targets.target import Target

Form = Callable[[Call], Sequence[Value] | None]  # one way to write a call; None if it does not apply


class NoKernelError(UnsupportedError):
    """The call is valid, and the target runs it in no form."""


class Legalizer(Emitter):
    """An emitter that legalizes each call. So whatever replaces a node is legal too, or is rolled back."""

    def __init__(self, model: Model, target: Target) -> None:
        super().__init__(model, conservative=True)
        self.target, self.lowers_at_any_opset = target, True
        self.legalizes = True
        self._may_narrow = target.float64_as_float32 or has_float32_data(model)
        self._rewritten = 0  # counts the calls that had to change
        self._under_way: list[tuple[object, ...]] = []  # a form that leads back to one of these calls is a dead end

    @contextmanager
    def verbatim(self) -> Iterator[None]:
        """Writes calls as they are given."""
        checked, self.checked, self.legalizes = self.checked, CheckedCalls(), False
        try:
            yield
        finally:
            self.checked, self.legalizes = checked, True

    def legalized(self, call: Call) -> Sequence[Value] | None:
        schema = call.schema
        if schema.domain == COMPOSITE or any(map(_is_reference, call.attrs.values())):
            return None
        if not self._adapt(call) and (results := self._first_form(call, [partial(write_body, self)])) is not None:
            return results
        if has_kernel(self.target, call) or self.runs_as_function(call):
            return None
        forms: list[Form] = [self._widened, partial(write_body, self), self._narrowed, self._decomposed]
        if (results := self._first_form(call, forms)) is not None:
            return results
        raise NoKernelError(why_no_kernel(self.target, call, self.inference.opset(schema.domain)))

    def _adapt(self, call: Call) -> bool:
        """Runs the operator's own rule, which edits the call. False asks for its body."""
        rule, given = operator_of(call.schema).legalizer, call.inputs
        is_adapted = rule is None or rule(call, has_kernel(self.target, call))
        for index, value in enumerate(call.inputs):
            if value and value.producer and value not in given:  # so that a runtime error names the node's purpose
                value.producer.name = self.fresh_name(f"{call.schema.name}_{call.schema.input(index).name}")
        return is_adapted

    def runs_as_function(self, call: Call) -> bool:
        """Whether the runtime expands the body itself, and has a kernel for each of its nodes."""
        if call.schema.domain or not self.target.runs_as_function(call.schema, self.opset) or self._widening(call):
            return False
        if _key(call) in self._under_way:
            return False
        mark, before = self.mark(), self._rewritten
        self._under_way.append(_key(call))
        try:
            return write_body(self, call) is None or self._rewritten == before
        except GraphBuilderError:
            return False
        finally:
            self._under_way.pop()
            self.rollback(mark)

    def _first_form(self, call: Call, forms: Sequence[Form]) -> Sequence[Value] | None:
        if (key := _key(call)) in self._under_way or any(isinstance(value, Graph) for value in call.attrs.values()):
            return None
        self._under_way.append(key)
        try:
            for form in forms:
                mark = self.mark()
                try:
                    results = form(replace(call, attrs=dict(call.attrs)))
                except (GraphBuilderError, UnknownError):
                    results = None
                if results is not None:
                    self._rewritten += 1
                    return results
                self.rollback(mark)
            return None
        finally:
            self._under_way.pop()

    def _widening(self, call: Call) -> tuple[str, int, int] | None:
        return widening_for(call.schema, call.inputs, partial(self.target.has_kernel, call.schema))

    def _widened(self, call: Call) -> Sequence[Value] | None:
        widening = self._widening(call)
        return widening and write_in_type(self, call.schema, widening, call.inputs, call.attrs, call.count)

    def _narrowed(self, call: Call) -> Sequence[Value] | None:
        return write_narrowed(self, call) if self._may_narrow else None

    def _decomposed(self, call: Call) -> Sequence[Value] | None:
        schema, entry, needed = call.schema, operator_of(call.schema), needed_outputs(call)
        if entry.decomposition is None or entry.decomposition_needs_transform:
            return None
        if not call.outputs:  # it is no node yet, and a decomposition may ask for the shapes of the results
            facts = self.inference.facts(schema.domain, schema.name, call.inputs, call.attrs, call.count, "")
            call.outputs = [Value("", fact.type) for fact in facts]
        results = values_of(entry.decomposition(call))
        return results if results and len(results) >= needed else None


def _key(call: Call) -> tuple[object, ...]:
    """What decides how a call is legalized."""
    shapes = tuple(value and value.shape for value in call.inputs) if operator_of(call.schema).legalizer else ()
    return call.schema, input_types(call), repr((call.attrs, shapes)), *call.elem_types


def _is_reference(attribute: object) -> bool:
    return isinstance(attribute, AttributeRef)
