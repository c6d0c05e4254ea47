"""The paths that come out of a branch or a loop body, as one flat table of values for the graph to merge, and back."""

import linecache
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from graph_builder.tracing.control_flow import ABSENT
from graph_builder.tracing.interpreter.cfg import graph_of
from graph_builder.tracing.interpreter.exceptions import DELIBERATE, Exit
from graph_builder.tracing.interpreter.frames import Path
from graph_builder.tracing.interpreter.ir import FIRST_VARIABLE, HANDLED, RAISED, RESULT, UNBOUND
from graph_builder.tracing.interpreter.optional import Optional
from graph_builder.tree import leaves


class Slot(NamedTuple):
    place: Hashable
    register: int
    part: str = "value"  # or whether the register "is bound", or "is not None"


Table = dict[Hashable, Any]


def place_of(path: Path) -> Any:
    """Paths are merged if this is equal. Those with different exceptions, iterators or managers cannot be."""
    errors = tuple((register, type(error), _payload(error)) for register, error in _exceptions(path).items())
    return path.block.number, path.index, errors, open_statements(path), path.exit


def _payload(error: BaseException) -> Hashable:
    items = leaves([error.args, [item for name, item in vars(error).items() if name != DELIBERATE]])
    return tuple(repr(item) if isinstance(item, (str, int, float, type(None))) else id(item) for item in items)


def open_statements(path: Path) -> frozenset[int]:
    """The ids of the iterators and managers of the `for` and `with` statements that a path is in."""
    stack = FIRST_VARIABLE + len(path.frame.program.variables)
    held = (path.registers[each] for each in _live(path) if each >= stack)
    return frozenset(id(each) for each in held if type(each) is Exit or hasattr(type(each), "__next__"))


def _live(path: Path) -> Iterator[int]:
    return graph_of(path.frame.program).live_registers(path.block, path.index)


def _exceptions(path: Path) -> dict[int, BaseException]:
    """By register, those that are being raised or handled."""
    registers, stack = path.registers, FIRST_VARIABLE + len(path.frame.program.variables)
    return {
        each: registers[each]
        for each in (RAISED, *_live(path))
        if issubclass(type(registers[each]), BaseException)
        and (each == RAISED or each >= stack or registers[each] is registers[HANDLED])
    }


def _merged_registers(path: Path) -> list[int]:
    kept = {RAISED, HANDLED, *_exceptions(path)}
    return [register for register in _live(path) if register not in kept]


def open_exits(path: Path) -> dict[int, Exit]:
    """By register, the managers that a path has yet to leave."""
    return {each: path.registers[each] for each in _merged_registers(path) if type(path.registers[each]) is Exit}


def flatten(paths: Iterable[Path]) -> Table:
    """A variable that has no value, or None, on some paths is split into a flag and its value on the others."""
    table: Table = {}
    for path in paths:
        place, variables = place_of(path), range(FIRST_VARIABLE, FIRST_VARIABLE + len(path.frame.program.variables))
        for register in _merged_registers(path):
            value = path.registers[register]
            if type(value) is not Optional:
                is_none = value is None and register in variables
                value = Optional(ABSENT if is_none or value is UNBOUND else value, value is not UNBOUND, not is_none)
            table[Slot(place, register)] = value.value
            table[Slot(place, register, "is bound")] = value.is_bound
            table[Slot(place, register, "is not None")] = value.is_not_none
    return table


def rebuild(like: Path, table: Table, guard: Any, sides: Sequence[Iterable[Path]] | None) -> Path:
    """A path at the place of another, with the values of a table. After a loop there are no two `sides` to blame."""
    place, registers = place_of(like), [UNBOUND] * len(like.registers)
    registers[:FIRST_VARIABLE] = like.registers[:FIRST_VARIABLE]
    for register, error in _exceptions(like).items():
        registers[register] = error
    for register in _merged_registers(like):
        value, is_bound, is_not_none = (
            table[Slot(place, register, part)] for part in ("value", "is bound", "is not None")
        )
        registers[register] = Optional(
            value, is_bound, is_not_none, partial(describe, Slot(place, register), *sides) if sides else None
        ).simplified()
    return replace(like, registers=registers, guard=guard, is_paused=False)


def describe(slot: Hashable, *sides: Iterable[Path]) -> tuple[str, str, str]:
    """What a register holds, and the line that assigned it on each of two sides."""
    if not isinstance(slot, Slot):
        return "the path that is taken", "", ""
    first, second = (next((path for path in side if place_of(path) == slot.place), None) for side in sides)
    some = first or second
    assert some is not None
    names = dict(enumerate(map(repr, some.frame.program.variables), FIRST_VARIABLE)) | {RESULT: "the result"}
    name = names.get(slot.register, "this expression")
    return name, _quoted(first or some, slot.register), _quoted(second or some, slot.register)


def _quoted(path: Path, register: int) -> str:
    program = path.frame.program
    line = graph_of(program).line_of_assignment(register, path.origin or path.block)
    source = linecache.getline(program.code.co_filename, line, path.frame.globals).strip()
    return f"{program.code.co_filename}:{line}{source and ': '}{source}"
