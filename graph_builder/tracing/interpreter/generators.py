"""Ways to run a generator that cannot simply be resumed, since its `yield` may stand in a branch or a Loop."""

import math
from collections.abc import Callable
from inspect import GEN_CREATED, getgeneratorstate
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np

from graph_builder.tracing import cursors, polyfills
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.control_flow import Conflict, before_write, created, poison
from graph_builder.tracing.cursors import Cursor
from graph_builder.tracing.interpreter.frames import RUNNING, Collector
from graph_builder.tracing.interpreter.ir import CALL, OPERATE
from graph_builder.tracing.proxies import resolve
from graph_builder.tracing.python_numbers import kind_of
from graph_builder.tracing.stubs import followed, is_stub
from graph_builder.tracing.tracers import Range
from graph_builder.tracing.unsupported import refuse

_ACCUMULATING = frozenset(map(id, [sum, math.fsum, math.prod]))
_READING_ALL = _ACCUMULATING | frozenset(map(id, [list, tuple, set, sorted, min, max]))
_LAZY = frozenset(map(id, [enumerate, zip, map, filter, iter]))


def is_new(item: object) -> bool:
    return type(item) is GeneratorType and is_stub(item.gi_code) and getgeneratorstate(item) == GEN_CREATED


def is_over_symbolic(item: Any) -> bool:
    """Whether it is a new generator expression over items whose number only the run decides."""
    if not is_new(item) or item.gi_code.co_name != "<genexpr>":
        return False
    source = item.gi_frame.f_locals[".0"]
    return cursors.is_symbolic(source) or is_over_symbolic(source)


def run_into(generator: Any, collector: Collector) -> object:
    """Runs a new generator to its end, and gives what it returns."""
    frame = RUNNING.get()
    assert frame is not None
    before_write(generator)
    frame.callee = collector
    try:
        next(generator)
    except StopIteration as end:
        return end.value
    raise AssertionError("a generator that has a collector does not pause")


def as_list(generator: object, convert: Callable[[Any], object] = lambda item: item) -> object:
    """Each `yield` appends, which it can do in a branch or a Loop as well."""
    created(items := list[object]())
    run_into(generator, Collector(items, convert))
    return resolve(items)


def _in_parts(generator: Any) -> Cursor:
    """For each item that a generator expression goes over, the list of those that it gives."""
    source, code = generator.gi_frame.f_locals[".0"], generator.gi_code
    cursor: Any = lazily(source) if is_over_symbolic(source) else cursors.iterator(source)
    run_into(generator, probe := Collector([], lambda item: item, arguments=[iter(())]))
    poison(generator, Conflict("how far a loop has advanced this generator is known only when the model runs."))
    function = FunctionType(code, probe.scope.__globals__, None, None, probe.scope.__closure__)

    def at(index: Any) -> object:
        created(items := iter([cursor.at(cursor.position + index)]))
        created(part := function(items))
        return as_list(part)

    return Cursor(cursor.remaining(), at, lambda: iter(()))


def lazily(generator: object) -> Cursor:
    """A generator expression whose items are made one by one, between the steps of the loop that takes them."""
    parts = _in_parts(generator)

    def at(index: Any) -> object:
        if type(part := parts.at(index)) is not list or len(part) != 1:
            refuse("how many items this generator gives is known only when the model runs. Make it a list first.")
        return part[0]

    return Cursor(parts.length, at, lambda: iter(()))


def _snapshot(item: Any) -> object:
    """A generator may yield one array again and again, and change it in between."""
    return resolve(item).copy() if kind_of(item) is np.ndarray else item  # type: ignore[attr-defined]


def prepare_iterables(function: object, args: list[Any]) -> None:
    """Replaces those of a call's arguments that a function which is not followed could not go over."""
    first = args[0]
    if id(function) in _LAZY:
        args[:] = (lazily(each) if is_over_symbolic(each) else each for each in args)
        return
    if id(function) not in _READING_ALL and type(first) is not GeneratorType:
        return
    # The other functions have overrides that take a whole array.
    is_by_item = type(first) in (Range, Cursor) or (id(function) in (id(list), id(tuple)) and isinstance(first, Array))
    if is_by_item and id(function) in _READING_ALL and cursors.is_symbolic(first):
        created(first := followed(polyfills.each)(first))
    if is_new(first) and (id(function) in _READING_ALL or is_over_symbolic(first)):
        args[0] = as_list(first, _snapshot) if id(function) in _ACCUMULATING else as_list(first)


def short_circuited(function: object, generator: Any) -> object:
    """`any` or `all`, which stops a generator at the item that decides."""
    parts = _in_parts(generator) if is_over_symbolic(generator) else [generator]
    return followed(polyfills.quantified)(function is any, parts)


def first_of(generator: Any, *default: object) -> object:
    """`next` of a generator expression over items whose number only the run decides."""
    return followed(polyfills.first)(_in_parts(generator), *default)


def may_have_effects(item: Any) -> bool:
    """Whether it is a generator that does more than arithmetic, and so may change something or fail."""
    if not is_new(item):
        return False
    body = item.gi_code.co_consts[-1]
    instructions = (each for block in body.interpreter.program_of(body).blocks for each in block.instructions)
    return item.gi_code.co_name != "<genexpr>" or any(
        each.kind is CALL or (each.kind is OPERATE and each.operand == "getitem") for each in instructions
    )
