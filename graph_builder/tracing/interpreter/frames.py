"""The state of a traced call, and the real frames that stand for it in tracebacks and under the calls that it makes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from types import CellType, CodeType, FrameType, FunctionType, TracebackType
from typing import Any

import bytecode

from graph_builder.tracing.control_flow import depth
from graph_builder.tracing.interpreter.exceptions import Exit
from graph_builder.tracing.interpreter.ir import FIRST_VARIABLE, SCOPE, UNBOUND, Block, Instruction, Program
from graph_builder.tracing.interpreter.optional import Optional
from graph_builder.tracing.stubs import STAND_IN, is_generated, relocated


@dataclass
class Collector:
    """Takes what a generator yields, which then runs to its end at once."""

    items: list[object]
    convert: Callable[[Any], object]
    arguments: list[object] | None = None  # in place of the generator's own
    scope: Any = None  # the generator's, once it has started


class Frame:
    __slots__ = "block callee caller collector depth instruction is_direct is_in_try program registers".split()
    # Where it is, while it waits for a call that it has made.
    block: Block
    instruction: Instruction

    def __init__(self, program: Program, registers: list[Any]) -> None:
        self.program, self.registers, self.block = program, registers, program.entry
        self.callee: object = None  # the body that it is about to call, or the collector for a generator
        self.collector: Collector | None = None
        self.is_direct = False  # whether there is no other code between it and its caller
        self.resume()

    def resume(self) -> None:
        caller = self.caller = RUNNING.get()  # the nearest traced frame under it
        self.is_in_try: bool = caller is not None and (caller.is_in_try or caller.block.handler is not None)
        self.depth = depth()  # of the branches and loops around it

    @property
    def globals(self) -> dict[str, Any]:
        scope: FunctionType = self.registers[SCOPE]
        return scope.__globals__

    def variables(self) -> dict[str, object]:
        """As `locals()`."""
        code, found = self.program.code, {}
        for name, value in zip(self.program.variables, self.registers[FIRST_VARIABLE:], strict=False):
            if type(value) is CellType and (name in code.co_cellvars or name in code.co_freevars):
                value = UNBOUND if value == CellType() else value.cell_contents
            if value is not UNBOUND and type(value) is not Optional:
                found[name] = value
        return found


RUNNING: ContextVar[Frame | None] = ContextVar("frame", default=None)


@dataclass(eq=False, slots=True)
class Path:
    """A place that a frame has reached, with its registers there."""

    frame: Frame
    registers: list[Any]
    block: Block
    index: int = 0  # of the next instruction
    is_paused: bool = False  # whether that is one which the executor leaves to its caller
    guard: Any = True  # whether a run takes it, of those that enter the innermost branch or loop body
    origin: Block | None = None  # the block that it came from
    exit: Exit | None = None  # of a `with` that it is through with, and that other paths are still in

    @property
    def instruction(self) -> Instruction:
        return self.block.instructions[self.index]


def _without_columns(code: CodeType) -> CodeType:
    """A traceback would underline them in the user's line."""
    listed: Any = bytecode.Bytecode.from_code(code)
    for each in listed:
        each.location = bytecode.instr.InstrLocation(1, None, None, None)
    plain: CodeType = listed.to_code()
    return plain.replace(co_consts=(*plain.co_consts, STAND_IN))


_CALL = _without_columns(eval("lambda _call, args, kwargs: _call(*args, **kwargs)").__code__)
_EVALUATE = _without_columns(compile("'call'.__call__()", "", "eval", dont_inherit=True))


def call_site(frame: Frame) -> FunctionType:
    """A function that makes a call from the frame's line, with its globals. Warnings and logs name their caller."""
    sites, line = frame.program.sites, frame.instruction.line
    if line not in sites:
        sites[line] = relocated(_CALL, frame.program.code, line)
    return FunctionType(sites[line], frame.registers[SCOPE].__globals__)


def call_in_scope(frame: Frame, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """Calls a builtin from a real frame that has this one's line and variables."""
    constants = tuple(partial(function, *args, **kwargs) if each == "call" else each for each in _EVALUATE.co_consts)
    code = relocated(_EVALUATE, frame.program.code, frame.instruction.line).replace(co_consts=constants)
    return eval(code, frame.globals, frame.variables())


def add_to_traceback(error: BaseException, frame: Frame) -> None:
    real: FrameType = call_in_scope(frame, sys._getframe)
    inner = without_interpreter(error.__traceback__)
    error.__traceback__ = TracebackType(inner, real, real.f_lasti, frame.instruction.line)


def without_interpreter(entry: TracebackType | None) -> TracebackType | None:
    """Takes the interpreter's own frames out of a traceback, as far as the first that stands for a traced one."""
    kept = []
    while entry is not None and not (is_generated(code := entry.tb_frame.f_code) and code.co_names == ("__call__",)):
        if not is_generated(code) and entry.tb_frame.f_globals.get("__package__") != __package__:
            kept.append(entry)
        entry = entry.tb_next
    for each in reversed(kept):
        each.tb_next, entry = entry, each
    return entry
