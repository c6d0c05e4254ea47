"""Runs a function or a generator from its start to its end. Stubs call these."""

from collections.abc import Generator
from types import FunctionType
from typing import Any

from graph_builder.tracing.interpreter.calls import reraise
from graph_builder.tracing.interpreter.executor import execute, unwind
from graph_builder.tracing.interpreter.frames import RUNNING, Frame, Path
from graph_builder.tracing.interpreter.ir import FIRST_VARIABLE, RAISED, RESULT, UNBOUND
from graph_builder.tracing.interpreter.lowering import lower
from graph_builder.tracing.stubs import Body

__all__ = ["execute", "finish", "generate", "start"]


def start(body: Body, scope: FunctionType, args: list[object]) -> Path:
    program = body.program = body.program or lower(body.code)
    registers = [scope, None, None, None, None, *args]
    registers += [UNBOUND] * (program.size - len(registers))
    if closure := scope.__closure__:
        end = FIRST_VARIABLE + len(program.variables)
        registers[end - len(closure) : end] = closure
    frame = Frame(program, registers)
    frame.caller = RUNNING.get()
    return Path(frame, registers, program.entry)


def finish(paths: list[Path]) -> object:
    (path,) = paths
    outcome = [path.registers[RESULT if path.block is path.frame.program.returned else RAISED]]
    path.registers.clear()  # a traceback may keep the path alive
    return outcome.pop() if path.block is path.frame.program.returned else reraise(outcome.pop())


def generate(path: Path) -> Generator[Any, Any, object]:
    frame = path.frame
    while path.block is not frame.program.failed:
        frame.caller = RUNNING.get()
        (path,) = execute(path)
        if not path.is_paused:
            break
        this, registers = path.instruction, path.registers
        try:
            value = registers[this.source]
            registers[this.output] = (yield from value) if this.operand else (yield value)
            path = Path(frame, registers, path.block.targets[0])
        except BaseException as error:
            frame.instruction = this
            path = unwind(path, error)
    return finish([path])
