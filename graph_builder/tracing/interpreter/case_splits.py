"""An instruction with a `Choice` among its operands becomes a branch, in whose sides it runs for one case each."""

from collections.abc import Sequence
from dataclasses import replace
from types import MethodType

from graph_builder.tracing.control_flow.choices import Alternative, Choice, find_choice, narrowest_float, substituted
from graph_builder.tracing.interpreter.frames import Path
from graph_builder.tracing.interpreter.ir import CALL, NEXT, YIELD, Instruction
from graph_builder.tracing.interpreter.iteration import iterator
from graph_builder.tracing.skip_list import is_followed

_OVER_ITEMS = (iterator, iter, zip, enumerate, reversed, map, filter, len, tuple, list)  # they pass a tuple's items on


def choice_for(this: Instruction, registers: list[object]) -> Choice | None:
    """A function that is followed takes a choice as it is, so that only the lines that use it are split."""
    operands = this.fetch(registers)
    function = operands[0] if this.kind is CALL else this.operand
    if this.kind in (NEXT, YIELD) or (this.kind is CALL and _takes_choices(function)):
        return None
    if any(function is each for each in _OVER_ITEMS):
        return next((each for each in operands if type(each) is Choice), None)
    return find_choice(operands)


def _takes_choices(function: object) -> bool:
    return function is narrowest_float or is_followed(function.__func__ if type(function) is MethodType else function)


def unpacked(function: object, args: list[object], kwargs: dict[str, object]) -> tuple[list[object], dict[str, object]]:
    """The arguments of a call. A choice that came out of `*args` or `**kwargs` has to be decided by the path."""
    if _takes_choices(function):
        return args, kwargs
    return list(map(_chosen, args)), {name: _chosen(item) for name, item in kwargs.items()}


def _chosen(item: object) -> object:
    return item.chosen() if type(item) is Choice else item


def case(path: Path, choice: Choice, alternatives: Sequence[Alternative]) -> Path:
    """The path, with these alternatives left for the choice among its instruction's operands."""
    value = Choice(choice.message, alternatives) if alternatives[1:] else alternatives[0].value
    registers = path.registers.copy()
    for register in path.instruction.inputs:
        registers[register] = substituted(registers[register], choice, value)
    return replace(path, registers=registers, is_paused=False)
