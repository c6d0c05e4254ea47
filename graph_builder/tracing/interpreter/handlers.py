"""Finds out whether an exception would be caught, without raising it. One that would not becomes a check."""

from contextlib import suppress
from inspect import unwrap
from types import GeneratorType
from typing import Any

from graph_builder.tracing.interpreter import exceptions, ir
from graph_builder.tracing.interpreter.cfg import graph_of, has
from graph_builder.tracing.interpreter.frames import Frame
from graph_builder.tracing.interpreter.ir import Block, Instruction, Program
from graph_builder.tracing.interpreter.opcodes import program_of
from graph_builder.tracing.skip_list import is_followed
from graph_builder.tracing.stubs import body_of


def is_caught(
    error: BaseException, frame: Frame, registers: list[Any], handler: Block | None, for_good: bool = False
) -> bool:
    """By this handler, or by one around it in the same frame. With `for_good`, raising another does not count."""
    graph = graph_of(frame.program)
    pending, seen = [(handler, handler)] if handler else [], set()
    while pending:
        block, handler = pending.pop()
        if block in seen:
            continue
        seen.add(block)
        if not has(graph.dominated[handler], block):  # the code goes on, or returns
            return True
        kind = block.instructions[-1].kind
        if kind is ir.RAISE and not for_good:
            return True
        if kind in (ir.RAISE, ir.RERAISE):
            pending += [(block.handler, block.handler)] if block.handler else []
        else:
            is_true = _outcome(block, error, registers) if kind is ir.BRANCH else None
            targets = block.targets if is_true is None else [block.targets[not is_true]]
            pending += [(each, handler) for each in targets]
    return False


def is_caught_above(error: BaseException, frame: Frame) -> bool:
    """By a caller that can be handed an exception which occurs for some inputs, since it has called directly."""
    while frame.caller is not None and frame.is_direct:
        frame = frame.caller
        if frame.block.handler and is_caught(error, frame, frame.registers, frame.block.handler):
            return True
    return False


def is_recovered_from(error: BaseException, frame: Frame | None) -> bool:
    """Whether any traced frame would go on after the current instruction has raised it."""
    while frame is not None:
        if frame.block.handler and is_caught(error, frame, frame.registers, frame.block.handler, for_good=True):
            return True
        frame = frame.caller
    return False


def _outcome(block: Block, error: BaseException, registers: list[Any]) -> bool | None:
    """Of the test at the end of a block, if it is that of `except` or of `with`."""
    for index, this in enumerate(block.instructions):
        if this.operand is exceptions.exit_arguments:
            return swallows(registers[this.source], error) is True
        if id(this.operand) == id(exceptions.matches):
            with suppress(Exception):
                return exceptions.matches(error, _evaluated(block.instructions[:index], registers)[this.inputs[1]])
    return None


def _evaluated(instructions: list[Instruction], registers: list[Any]) -> list[Any]:
    """The registers after the loads that name the classes of an `except`."""
    registers = registers.copy()
    for this in instructions:
        if this.kind is ir.APPLY:
            registers[this.output] = this.operand(*this.fetch(registers))
        elif this.kind is ir.PACK:
            registers[this.output] = this.operand(this.fetch(registers))
        elif this.kind in (ir.LOAD, ir.MOVE):
            registers[this.output] = registers[this.source]
        elif this.kind is not ir.UNPACK:
            registers[this.output] = this.operand if this.kind is ir.CONSTANT else None
    return registers


def swallows(exit_: exceptions.Exit, error: BaseException) -> bool | None:
    """Whether a context manager ends an exception. None if only calling it would tell what it makes of one."""
    manager = exit_.manager
    if isinstance(manager, suppress):
        return isinstance(error, vars(manager)["_exceptions"])
    generator = getattr(manager, "__dict__", {}).get("gen")  # of `contextlib.contextmanager`
    if isinstance(generator, GeneratorType):
        inner = getattr(generator.gi_yieldfrom, "gi_frame", None)
        frame = inner.f_locals.get("frame") if inner else None
        is_handled = isinstance(frame, Frame) and is_caught(error, frame, frame.registers, frame.block.handler)
        return None if is_handled else False
    function = unwrap(getattr(exit_.method, "__func__", exit_.method))
    return None if is_followed(function) and not _ignores_exceptions(program_of(body_of(function))) else False


def _ignores_exceptions(program: Program) -> bool:
    """Whether an `__exit__` reads no argument but `self`, and returns something false."""
    arguments = range(ir.FIRST_VARIABLE + 1, ir.FIRST_VARIABLE + len(program.variables) - len(program.code.co_freevars))
    results = (each for block in program.blocks for each in block.instructions if each.output == ir.RESULT)
    is_false = all(each.kind is ir.CONSTANT and not each.operand for each in results)
    return is_false and not any(each in arguments for each in graph_of(program).live_registers(program.entry, 0))
