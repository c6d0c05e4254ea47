"""The loop that runs instructions."""

from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any

from graph_builder.tracing.interpreter.calls import call, reraise, target_of, throw, while_handling
from graph_builder.tracing.interpreter.exceptions import Exit
from graph_builder.tracing.interpreter.frames import RUNNING, Path, add_to_traceback, without_interpreter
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
    RAISE,
    RAISED,
    RERAISE,
    UNBOUND,
    UNPACK,
)
from graph_builder.tracing.interpreter.operations import to_bool, unbound_error
from graph_builder.tracing.operator_hooks import operate
from graph_builder.tracing.proxies import resolve
from graph_builder.tracing.stubs import is_stub

EVERYWHERE = ~0b11  # all blocks but the two in which a frame ends
_PLAIN = frozenset([int, float, bool, str, tuple, type(None)])  # these never have a proxy


def execute(path: Path, region: int = EVERYWHERE) -> list[Path]:
    """Runs a path until it pauses, or jumps out of the region, which has a bit for each block."""
    frame, registers, block = path.frame, path.registers, path.block
    frame.registers, instructions = registers, block.instructions[path.index :]
    token = RUNNING.set(frame)
    try:
        while True:
            frame.block = block
            try:
                for this in instructions:
                    kind = this.kind
                    if kind is LOAD:
                        if type(value := registers[this.source]) not in _PLAIN:
                            if value is UNBOUND:
                                raise unbound_error(frame.program.variables[this.source - FIRST_VARIABLE])
                            value = resolve(value)
                        registers[this.output] = value
                    elif kind is MOVE:
                        registers[this.output] = registers[this.source]
                    elif kind is CONSTANT:
                        registers[this.output] = this.operand
                    elif kind is APPLY:
                        frame.instruction = this
                        registers[this.output] = this.operand(*this.fetch(registers))
                    elif kind is OPERATE:
                        frame.instruction = this
                        registers[this.output] = operate(this.operand, this.fetch(registers))
                    elif kind is CALL:
                        frame.instruction = this
                        function, *args = this.fetch(registers)
                        kwargs = this.operand(args) if this.operand else {}
                        target = target_of(frame, function.method if type(function) is Exit else function)
                        if registers[HANDLED] is not None:
                            value = while_handling(registers[HANDLED], call, frame, target, args, kwargs)
                        elif _is_interpreted(target):
                            value = target(*args, **kwargs)
                        else:
                            value = call(frame, target, args, kwargs)
                        registers[this.output] = resolve(value)
                    elif kind is JUMP:
                        block = block.targets[0]
                    elif kind is BRANCH:
                        frame.instruction, value = this, registers[this.source]
                        block = block.targets[not (value if type(value) is bool else to_bool(value))]
                    elif kind is NEXT:
                        frame.instruction = this
                        registers[this.output] = value = next(registers[this.source], UNBOUND)
                        block = block.targets[value is UNBOUND]
                    elif kind is UNPACK:
                        frame.instruction = this
                        for output, value in zip(this.outputs, this.operand(*this.fetch(registers)), strict=True):
                            registers[output] = value
                    elif kind is RAISE:
                        frame.instruction = this
                        raise this.operand(*this.fetch(registers))
                    elif kind is RERAISE:
                        reraise(registers[this.source])
                    else:
                        return [Path(frame, registers, block, len(block.instructions) - 1, is_paused=True)]
            except BaseException as error:
                frame.instruction = this
                block = unwind(Path(frame, registers, block), error).block
            if not region >> block.number & 1:
                return [Path(frame, registers, block)]
            instructions = block.instructions
    finally:
        RUNNING.reset(token)


def _is_interpreted(function: Any) -> bool:
    function = function.__func__ if type(function) is MethodType else function
    return type(function) is FunctionType and is_stub(function.__code__)


def unwind(path: Path, error: BaseException) -> Path:
    """Where a path goes on after an exception at the frame's instruction."""
    frame, handled = path.frame, path.registers[HANDLED]
    traceback = without_interpreter(error.__traceback__)
    if frame.instruction.kind is not RERAISE and handled is not None and frame.instruction.kind is not CALL:
        with suppress(BaseException):
            while_handling(handled, throw, error)  # for Python to set its context
    error.__traceback__ = traceback
    if frame.instruction.kind is not RERAISE:
        add_to_traceback(error, frame)
    path.registers[RAISED] = error
    return Path(frame, path.registers, path.block.handler or frame.program.failed)
