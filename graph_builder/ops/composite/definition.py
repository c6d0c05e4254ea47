"""`Composite`: a function of Vars becomes an entry of the registry, whose body it is."""

import inspect
import os
import pkgutil
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, Generic, TypeVar, cast

from graph_builder.dims import Size
from graph_builder.dsl import calls
from graph_builder.dsl.custom_schema import schema_of
from graph_builder.dsl.var import Var, apply, emitter_of
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.opsets.op_writer import emitter_for
from graph_builder.ops.axes import broadcast_shapes
from graph_builder.ops.call import Call, Fact, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import Infer, Trait, Transform, entries
from graph_builder.ops.tensor_ops import sum_to
from graph_builder.ops.transform_calls import Backward
from graph_builder.schemas import COMPOSITE, define
from graph_builder.types import TensorType

_Result = TypeVar("_Result")
_Rule = TypeVar("_Rule", bound=Callable[..., Any])
_COMPOSITES: dict[str, "Composite[Any]"] = {}


class Composite(Generic[_Result]):
    """The body's positional parameters are its inputs, and the keyword-only ones are its attributes, which are ints.

    `differentiable_body` says that every derivative of the body is the operator's, though the operator has a rule of
    its own. The nodes of any other such body are marked, so that `gb.grad` never goes through them.
    """

    def __init__(
        self,
        body: Callable[..., _Result],
        infer: Infer,
        traits: Trait = Trait.NONE,
        batching: Transform | None = None,
        outputs: int = 1,
        differentiable_body: bool = False,
    ) -> None:
        self._body, self._outputs, self._differentiable_body = body, outputs, differentiable_body
        self._schema = schema_of(body, COMPOSITE, 0)  # of version 0, which a model has without importing the domain
        self._written: set[tuple[object, ...]] = set()
        (self._entry,) = entries([self._schema.name], COMPOSITE)
        self._entry.infer, self._entry.inferred_since, self._entry.body = infer, 0, _on_vars(body)
        self._entry.traits, self._entry.batching = traits.value, batching
        _COMPOSITES[self._schema.name] = self
        define(self._schema)

    def __call__(self, *inputs: Var, **attributes: int) -> _Result:
        emitter = emitter_of(inputs[0])
        self._try_body(emitter, inputs, attributes)
        emitter.model.has_composites = True
        return cast(_Result, calls.call(emitter, COMPOSITE, self._schema.name, inputs, attributes, True, self._outputs))

    def with_attributes(self, inputs: Sequence[Var], values: Sequence[int]) -> Sequence[Var]:
        """All results of a call whose attributes are given in the order of the schema."""
        return _listed(self(*inputs, **dict(zip(self._schema.attributes, values, strict=True))))

    def _try_body(self, emitter: Emitter, inputs: Sequence[Var], attributes: dict[str, int]) -> None:
        """What the opset or the runtime cannot express is an error on the user's line, and not at export."""
        kinds = [(x.elem_type, x.shape and tuple(map(_kind_of_size, x.shape))) for x in inputs]
        key = emitter.opset, *attributes.items(), *kinds
        if key not in self._written:
            with emitter.atomic() as mark:
                self._body(*inputs, **attributes)
            emitter.rollback(mark)
            self._written.add(key)

    def gradient(self, rule: _Rule) -> _Rule:
        """`rule(dy, y, *inputs, **attributes)` gives a Var or None for each input, which may be broadcast.

        With several outputs, `dy` and `y` are lists, and `dy` has None for an output that has no gradient. A rule
        with the keyword `peers` gets a list that it shares with the other calls on an equal first input.
        """
        takes_peers = "peers" in inspect.signature(rule).parameters

        def gradient(call: Backward, *dys: Operand | None) -> list[Operand | None]:
            emitter = _emitter_of(call)
            seeds = [dy and Var(emitter, dy.value) for dy in (*dys, *[None] * (call.count - len(dys)))]
            results = [Var(emitter, value) for value in call.outputs]
            first = (seeds, results) if call.count > 1 else (seeds[0], results[0])
            peers = {"peers": call.peers()} if takes_peers else {}
            found = _listed(rule(*first, *_inputs(call), **call.attrs, **peers))
            return [self._fitted(call, index, each) for index, each in enumerate(found[: len(call.inputs)])]

        self._entry.gradient, self._entry.marks_body = gradient, not self._differentiable_body
        return rule

    def _fitted(self, call: Backward, index: int, gradient: Var | None) -> Operand | None:
        if gradient is None or not call.wants(index):
            return None
        result = call.op.wrap(gradient.value)
        return result if self._entry.traits & (Trait.UNARY | Trait.BROADCASTS) else sum_to(result, call.shape(index))

    def differentiated_as(self, function: _Rule) -> _Rule:
        """In place of a gradient: an equal function whose derivatives are right, and that need not be fast."""
        self._entry.decomposition, self._entry.marks_body = _on_vars(function), True
        return function


def composite(
    infer: Infer, traits: Trait = Trait.NONE, **options: Any
) -> Callable[[Callable[..., _Result]], Composite[_Result]]:
    return lambda body: Composite(body, infer, traits, **options)


def like_first_input(call: Call) -> Fact:
    return call.result(call.shape(), elem_type=call.input_type(0))


def _broadcast(call: Call) -> Fact:
    elem_type = call.input_type(len(call.inputs) - 1)
    try:
        return Fact(TensorType(elem_type, broadcast_shapes(*call.shapes())))
    except UnknownError:
        return Fact(TensorType(elem_type))


def elementwise(**options: Any) -> Callable[[Callable[..., Var]], Composite[Var]]:
    """An operator that broadcasts its inputs, and whose result has the type of the last."""
    return composite(_broadcast, Trait.BROADCASTS, **options)


def find_composite(op_type: str) -> Composite[Any] | None:
    for module in pkgutil.iter_modules([os.path.dirname(__file__)]) if op_type not in _COMPOSITES else ():
        import_module(f"{__package__}.{module.name}")
    return _COMPOSITES.get(op_type)


def constant(like: Var, item: object, dtype: object = None) -> Var:
    """A number or a size, in the builder of `like`."""
    result: Var = apply(like, "asarray", (item, dtype))
    return result


def _kind_of_size(size: Size | None) -> int | None:
    return min(size, 2) if isinstance(size, int) else None


def _listed(results: Any) -> Sequence[Any]:
    return results if isinstance(results, (tuple, list)) else [results]


def _emitter_of(call: Call) -> Emitter:
    return cast(Emitter, emitter_for(call))


def _inputs(call: Call) -> list[Var | None]:
    return [Var(_emitter_of(call), value) if value else None for value in call.inputs]


def _on_vars(function: Callable[..., object]) -> Callable[[Call], list[Operand]]:
    return lambda call: [call.op.wrap(x.value) for x in _listed(function(*_inputs(call), **call.attrs))]
