"""The loop that runs instructions."""

import math
import sys
from contextlib import suppress
from dataclasses import replace
from inspect import isbuiltin
from typing import Any

from numpy import ufunc

from graph_builder.tracing.control_flow import created, depth, truth
from graph_builder.tracing.cursors import Cursor
from graph_builder.tracing.interpreter.calls import (
    call,
    call_while_handling,
    operate_from,
    prepare_direct_call,
    reraise,
    target_of,
    throw,
    ufunc_from,
    while_handling,
)
from graph_builder.tracing.interpreter.case_splits import choice_for, unpacked
from graph_builder.tracing.interpreter.exceptions import Exit
from graph_builder.tracing.interpreter.frames import RUNNING, Frame, Path, add_to_traceback, without_interpreter
from graph_builder.tracing.interpreter.ir import (
    APPLY,
    BRANCH,
    CALL,
    CONSTANT,
    FIRST_VARIABLE,
    HANDLED,
    JUMP,
    LOAD,
    MOVE,
    NEXT,
    OPERATE,
    PACK,
    RAISE,
    RAISED,
    RERAISE,
    RESULT,
    UNBOUND,
    UNPACK,
    Instruction,
)
from graph_builder.tracing.interpreter.iteration import collect
from graph_builder.tracing.interpreter.operations import negation, to_bool, unbound_error
from graph_builder.tracing.interpreter.optional import Optional
from graph_builder.tracing.operator_hooks import NATIVE, SIMPLE
from graph_builder.tracing.proxies import resolve
from graph_builder.tracing.state import ACTIVE
from graph_builder.tracing.tracers import Traced

EVERYWHERE = ~0b11  # all blocks but the two in which a frame ends
_PLAIN = frozenset([int, float, bool, str, tuple, type(None)])  # these never have a proxy
# By id, builtins that need no hook on Python's own numbers and strings.
_PURE = frozenset(map(id, [abs, bool, float, int, len, max, min, round, *filter(isbuiltin, vars(math).values())]))
_NO_VALUES = (Optional, type(UNBOUND))


class ConditionalRaise(BaseException):
    """How a function hands its caller the exceptions that it raises for some inputs, and its result for the others."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths


def execute(path: Path, region: int = EVERYWHERE, only_one: bool = False) -> list[Path]:
    """Runs a path until it forks, pauses, or jumps out of the region, which has a bit for each block.

    With `only_one`, it ends after one instruction.
    """
    frame, registers, block = path.frame, path.registers, path.block
    frame.registers, instructions = registers, block.instructions[path.index :]
    choices = () if (trace := ACTIVE.get()) is None else trace.choices
    stops_within = only_one and len(instructions) > 1
    instructions = instructions[:1] if only_one else instructions
    is_nested, token = depth() > 0, RUNNING.set(frame)
    try:
        while True:
            frame.block = block
            try:
                for this in instructions:
                    kind = this.kind
                    if kind is LOAD:
                        if type(value := registers[this.source]) not in _PLAIN:
                            value = _loaded(frame, this, value) if type(value) in _NO_VALUES else resolve(value)
                        registers[this.output] = value
                        continue
                    if kind is MOVE:
                        registers[this.output] = registers[this.source]
                        continue
                    if kind is CONSTANT:
                        registers[this.output] = this.operand
                        continue
                    frame.instruction = this
                    if choices and choice_for(this, registers) is not None:
                        return _paused(frame, this)
                    if kind is OPERATE:
                        value = this.fetch(registers)
                        if type(value[0]) in SIMPLE and type(value[-1]) in SIMPLE:
                            registers[this.output] = NATIVE[this.operand](*value)
                            continue
                        registers[this.output] = operate_from(frame, this.operand, value)
                    elif kind is APPLY:
                        registers[this.output] = this.operand(*this.fetch(registers))
                    elif kind is JUMP:
                        block = block.targets[0]
                    elif kind is PACK:
                        registers[this.output] = this.operand(this.fetch(registers))
                    elif kind is CALL:
                        function, *args = this.fetch(registers)
                        if id(function) in _PURE and not this.operand and SIMPLE.issuperset(map(type, args)):
                            if registers[HANDLED] is None:
                                registers[this.output] = function(*args)
                                continue
                        elif type(function) is ufunc and not this.operand:
                            if (value := ufunc_from(frame, function, args)) is not None:
                                registers[this.output] = value
                                continue
                        elif type(function) is Exit:
                            if depth() > max(function.depth, frame.depth):
                                return _paused(frame, this)
                            function = function.take()
                        kwargs = this.operand(args) if this.operand else {}
                        if choices:
                            args, kwargs = unpacked(function, args, kwargs)
                        target = target_of(frame, function)
                        if registers[HANDLED] is not None:
                            registers[this.output] = call_while_handling(frame, function, target, args, kwargs)
                        elif prepare_direct_call(frame, target):
                            registers[this.output] = resolve(target(*args, **kwargs))
                        else:
                            registers[this.output] = call(frame, function, target, args, kwargs)
                    elif kind is BRANCH:
                        if type(value := registers[this.source]) is not bool:
                            value = truth(value) if isinstance(value, Traced) else to_bool(value)
                            if type(value) is not bool:
                                return _fork(frame, value)
                        block = block.targets[not value]
                    elif kind is NEXT:
                        if type(value := registers[this.source]) is Cursor:
                            if value.wants_a_loop():
                                return _paused(frame, this)
                            registers[this.source] = value.simplified()
                        registers[this.output] = value = next(value, UNBOUND)
                        block = block.targets[value is UNBOUND]
                    elif kind is UNPACK:
                        for output, value in zip(this.outputs, this.operand(*this.fetch(registers)), strict=True):
                            registers[output] = value
                    elif kind is RAISE:
                        raise this.operand(*this.fetch(registers))
                    elif kind is RERAISE:
                        reraise(registers[this.source])
                    elif frame.collector is None:
                        return _paused(frame, this)
                    else:
                        registers[this.output] = collect(frame.collector, registers[this.source], this.operand)
                        block = block.targets[0]
                    if is_nested and this.outputs and sys.getrefcount(registers[this.output]) == 2:
                        created(registers[this.output])  # nothing refers to it but the register, and the argument
                if stops_within:
                    return [Path(frame, registers, block, path.index + 1)]
            except ConditionalRaise as outcome:
                return [_after_call(frame, each) for each in outcome.paths]
            except BaseException as error:
                frame.instruction, frame.callee = this, None
                block = unwind(Path(frame, registers, block), error).block
            if only_one or not region >> block.number & 1:
                return [Path(frame, registers, block, origin=frame.block)]
            instructions = block.instructions
    finally:
        RUNNING.reset(token)


def _loaded(frame: Frame, this: Instruction, value: Any) -> object:
    name = frame.program.variables[this.source - FIRST_VARIABLE]
    if value is UNBOUND:
        raise unbound_error(name)
    return resolve(value.load(name, this.operand))


def _paused(frame: Frame, this: Instruction) -> list[Path]:
    return [Path(frame, frame.registers, frame.block, frame.block.instructions.index(this), is_paused=True)]


def _fork(frame: Frame, condition: object) -> list[Path]:
    block, tested = frame.block, frame.registers[frame.instruction.source]
    if block.targets[0] is block.targets[1]:
        return [Path(frame, frame.registers, block.targets[0], origin=block)]
    return [
        Path(
            frame,
            [each.given(tested, holds) if type(each) is Optional else each for each in frame.registers],
            target,
            guard=condition if holds else negation(condition),
            origin=block,
        )
        for target, holds in zip(block.targets, (True, False), strict=True)
    ]


def _after_call(frame: Frame, outcome: Path) -> Path:
    """The caller's path for one of those on which a function has ended."""
    path = Path(frame, frame.registers.copy(), frame.block, frame.block.instructions.index(frame.instruction) + 1)
    if (error := outcome.registers[RAISED]) is None:
        path.registers[frame.instruction.output] = outcome.registers[RESULT]
    else:
        path = unwind(path, error)
    return replace(path, guard=outcome.guard, origin=frame.block)


def unwind(path: Path, error: BaseException) -> Path:
    """Where a path goes on after an exception at the frame's instruction."""
    frame, handled, kind = path.frame, path.registers[HANDLED], path.frame.instruction.kind
    traceback = error.__traceback__
    if handled is not None and kind not in (RERAISE, CALL):
        with suppress(BaseException):
            while_handling(handled, throw, error)  # for Python to set its context
    error.__traceback__ = without_interpreter(traceback)
    if kind is not RERAISE:
        add_to_traceback(error, frame)
    path.registers[RAISED] = error
    return Path(frame, path.registers, path.block.handler or frame.program.failed)
