"""`g.assume`: records assumptions about sizes, and carries them into extracted and embedded models."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from graph_builder.builder.type_updates import try_on_copy
from graph_builder.dims import Assumptions, Condition, Dim, Size, Truth, parse_size, substitute
from graph_builder.dims.assumptions import linear
from graph_builder.dims.conditions import check_truth
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import ShapeError, UnsupportedError
from graph_builder.infer import Inference
from graph_builder.interop import native
from graph_builder.ir.model import Model
from graph_builder.ir.value import Value
from graph_builder.serde.assumptions import applicable_promises, stated_axes
from graph_builder.types import Type, refined


def assume(emitter: Emitter, promise: Any) -> None:
    promise = native(promise)
    check_truth(promise, "g.assume")
    if not isinstance(promise, (Condition, bool, np.bool_)):
        raise UnsupportedError(f"g.assume takes a comparison of sizes, such as x.shape[0] >= 8, not {promise!r:.60}.")
    if not isinstance(promise, Condition):
        emitter.model.assumptions.also(bool(promise))
        return
    promise = _substituted(promise, emitter.fixed_sizes)
    symbols = emitter.inference.symbols
    sources = {name: symbols.source(Dim(name), emitter.root) for name in getattr(promise, "symbols", ())}
    named = {name: source[0] for name, source in sources.items() if source and name not in symbols.declared}
    computed = [name for name, value in named.items() if value.producer]
    more = emitter.model.assumptions.also(promise, derived=computed)
    if more is emitter.model.assumptions:
        return
    # A symbol that no input declares is named after its value. Stating the type keeps that name across a rename.
    before = {value: value.stated for value in named.values()}
    for value in before:
        value.stated = value.type if value.producer else refined(value.stated, _only(value.type, named))
    try:
        try_on_copy(emitter, lambda trial: setattr(trial, "assumptions", more), f"if {promise}")
    except BaseException:
        for value, stated in before.items():
            value.stated = stated
        raise
    emitter.model.assumptions = more
    emitter.invalidate()
    emitter.refresh()


def _only(type_: Type | None, symbols: Container[str]) -> Type | None:
    """The type with these symbols, and no other size, so that an input's other axes can still be edited."""
    return type_ and type_.map_sizes(lambda size: size if str(size) in symbols else None)


def inherit(emitter: Emitter, guest: Model, copies: Mapping[str, Value], outputs: list[Value]) -> list[Value]:
    """Adds an embedded model's assumptions to the host, in the host's sizes. `copies` maps old names to host values.

    A branch, loop body or function may run for only some sizes. There the `outputs` pass through a run-time assertion.
    """
    axes = {
        size.atom.name: (value, axis)
        for value in guest.graph.inputs
        for axis, size in enumerate(value.declared_type.sizes() if value.declared_type else ())
        if isinstance(size, Dim) and size.atom
    }
    sizes: dict[str, Size] = {}
    for name, (value, axis) in (axes | stated_axes(guest)).items():
        shape = copies[value.name].shape if value.name in copies else None
        if shape and axis < len(shape) and (size := shape[axis]) is not None:
            sizes[name] = size
    truth: Truth = True
    for promise in applicable_promises(guest):
        if promise.symbols <= sizes.keys():
            own = emitter.model.assumptions.decide(_substituted(promise, sizes))
            if own is False:
                given = ", ".join(f"{name} is {sizes[name]}" for name in sorted(promise.symbols))
                raise ShapeError(f"the model assumes {promise}, and {given}.")
            truth = truth & own
    if emitter.graph is emitter.model.graph:
        assume(emitter, truth)
    elif isinstance(truth, Condition):
        holds, reason = Var(emitter, emitter.literal(truth)), "an assumption of the embedded model"
        return [failing_unless(holds, Var(emitter, y), reason).value if y.elem_type else y for y in outputs]
    return outputs


def restrict(part: Model) -> None:
    """Keeps the assumptions about an extracted model's own sizes.

    One about `n` carries over to an input of size `n - 3`.
    """
    if not part.assumptions:
        return
    inference = Inference(part)
    inference.declare_inputs(part.graph.inputs)
    declared, solved = inference.symbols.declared, {}
    for text in sorted(declared):
        line = linear(parse_size(text, part.assumptions.symbols))
        if line and line[0] not in declared:
            solved[line[0]] = (Dim(text) - line[2]) // line[1]
    promises = (_substituted(promise, solved) for promise in part.assumptions.conjuncts)
    part.assumptions = Assumptions(each for each in promises if isinstance(each, Condition))
    computed = [name for name, (value, _) in stated_axes(part).items() if value.producer]
    part.assumptions = Assumptions(applicable_promises(part), computed)


def _substituted(promise: Condition, sizes: Mapping[str, Size]) -> Truth:
    return promise.map_sizes(lambda size: substitute(size, sizes))
