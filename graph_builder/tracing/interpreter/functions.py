"""Runs a function or a generator from its start to its end. Stubs call these."""

from collections.abc import Generator
from types import FunctionType
from typing import Any

from graph_builder.tracing.interpreter.calls import reraise
from graph_builder.tracing.interpreter.executor import ConditionalRaise, execute, unwind
from graph_builder.tracing.interpreter.frames import RUNNING, Collector, Frame, Path
from graph_builder.tracing.interpreter.ir import FIRST_VARIABLE, RAISED, RESULT, UNBOUND, YIELD
from graph_builder.tracing.interpreter.opcodes import program_of
from graph_builder.tracing.interpreter.scheduler import run_forked
from graph_builder.tracing.stubs import Body

__all__ = ["execute", "finish", "generate", "program_of", "start"]


def start(body: Body, scope: FunctionType, args: list[object]) -> Path:
    program = body.program or program_of(body)
    caller = RUNNING.get()
    expected = None if caller is None else caller.callee
    collector = expected if type(expected) is Collector else None
    registers = [scope, None, None, None, None, *((collector and collector.arguments) or args)]
    registers += [UNBOUND] * (program.size - len(registers))
    if closure := scope.__closure__:
        end = FIRST_VARIABLE + len(program.variables)
        registers[end - len(closure) : end] = closure
    frame = Frame(program, registers)
    if caller is not None:
        caller.callee, frame.is_direct, frame.collector = None, expected is body, collector
    if collector is not None:
        collector.scope = scope
    return Path(frame, registers, program.entry)


def _run(paths: list[Path]) -> list[Path]:
    """Until the frame has ended, or yields."""
    while True:
        path = paths[0]
        if len(paths) == 1 and not path.is_paused and path.block.instructions:
            paths = execute(path)
        elif path.instruction.kind is YIELD if path.is_paused else not any(each.block.instructions for each in paths):
            return paths
        else:
            paths = run_forked(paths)


def finish(paths: list[Path]) -> object:
    if len(paths) > 1 or paths[0].block.instructions:
        paths = _run(paths)
    if len(paths) > 1:
        raise ConditionalRaise(paths)
    registers, has_returned = paths[0].registers, paths[0].block is paths[0].frame.program.returned
    outcome = [registers[RESULT if has_returned else RAISED]]
    registers.clear()  # a traceback may keep the path alive
    return outcome.pop() if has_returned else reraise(outcome.pop())


def generate(path: Path) -> Generator[Any, Any, object]:
    frame = path.frame
    frame.is_direct = False
    while (path := _run([path])[0]).is_paused:
        this, registers = path.instruction, path.registers
        frame.registers, frame.block, frame.instruction, frame.caller = registers, path.block, this, None
        try:
            value = registers[this.source]
            registers[this.output] = (yield from value) if this.operand else (yield value)
            path = Path(frame, registers, path.block.targets[0])
        except BaseException as error:
            path = unwind(path, error)
        frame.resume()
    return finish([path])
