"""Lowers CPython's bytecode to the register machine, block by block, with the rules in `opcodes`.

The depth of the stack is known at each instruction, so each slot becomes a register. An instruction that has no rule
is refused when it is reached.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

import bytecode

from graph_builder.tracing.interpreter import exceptions, ir, operations
from graph_builder.tracing.interpreter.ir import FREE, HANDLED, RAISED, Block, Instruction, Program
from graph_builder.tracing.unsupported import refuse

VERSION = sys.version_info[:2]
Rule = Callable[["Lowering", Any], object]
_ENDS = frozenset([ir.JUMP, ir.BRANCH, ir.NEXT, ir.YIELD, ir.RAISE, ir.RERAISE])
JUMPS = "JUMP_FORWARD JUMP_BACKWARD JUMP_ABSOLUTE JUMP_BACKWARD_NO_INTERRUPT".split()


def name_in(arg: Any) -> str:
    """A name may come together with flags, or as that of a cell."""
    return str(arg[-1] if isinstance(arg, tuple) else getattr(arg, "name", arg))


class Try(NamedTuple):
    """A range of instructions that has a handler."""

    target: int | None  # None in a handler of Python 3.10, whose exceptions first restore the one handled before
    depth: int
    pushes: int  # how many values the handler starts with


class _State(NamedTuple):
    """What is known where a block starts."""

    stack: tuple[bool, ...]  # whether each slot holds a value, and not the NULL beside a callee
    tries: tuple[Try, ...]  # Python 3.10's stack of blocks


class Lowering:
    def __init__(self, code: CodeType, rules: dict[str, Rule]) -> None:
        self._rules = rules
        free = tuple(FREE + name for name in code.co_freevars)
        names = [*dict.fromkeys([*code.co_varnames, *code.co_cellvars]), *free]
        self._variables = {name: register for register, name in enumerate(names, ir.FIRST_VARIABLE)}
        self._base = ir.FIRST_VARIABLE + len(names)
        self.program = Program(code, [name.removeprefix(FREE) for name in names], self._base, [Block(0), Block(1)])
        self.source: list[Any] = []
        self.labels: dict[bytecode.Label, int] = {}
        self._table: list[Any] = []  # the entry of the exception table for each instruction
        self._decode(code.replace(co_freevars=free))
        self._starts = {*self.labels.values(), *(at for at, each in enumerate(self.source) if each.name == "FOR_ITER")}
        self._tails = self._copied_tails()
        self._blocks: dict[int, Block] = {}
        self._handlers: dict[tuple[Try, ...], Block] = {}
        self._pending: list[tuple[Block, _State]] = []

        self.at, self.line, self.keywords = 0, code.co_firstlineno, ()
        self.stack: list[bool] = []
        self.tries: tuple[Try, ...] = ()
        self.block = self.new_block()
        for name in code.co_cellvars if VERSION == (3, 10) else ():
            self.lower("MAKE_CELL", name)
        self.end(ir.JUMP, targets=[self.block_at(0)])
        while self._pending:
            self._fill(*self._pending.pop())

    def _decode(self, code: CodeType) -> None:
        entry = None
        try:
            items = bytecode.Bytecode.from_code(code, conserve_exception_block_stackdepth=True)
        except ValueError as error:  # such as for `!r` in a template string
            refuse(f"the bytecode package cannot decode {code.co_name} ({code.co_filename}): {error}.")
        for item in items:
            if isinstance(item, bytecode.Instr):
                self.source.append(item)
                self._table.append(entry)
            elif isinstance(item, bytecode.Label):
                self.labels[item] = len(self.source)
            else:
                entry = item if isinstance(item, bytecode.instr.TryBegin) else None

    def _copied_tails(self) -> dict[int, int]:
        """The compiler copies a short `return` into each branch before it. This maps each copy to the first."""
        places: dict[str, list[int]] = {}
        ends = [at for at, each in enumerate(self.source) if each.name == "RETURN_VALUE"]
        lines = Counter(self.source[at].lineno for at in ends)
        for end in (at for at in ends if lines[self.source[at].lineno] > 1):
            for at in range(end - 1, -1, -1):
                if self.source[at].lineno != self.source[end].lineno or self.source[at].has_jump() or at in ends:
                    break
                tail = [(each.name, each.arg, each.location) for each in self.source[at : end + 1]]
                places.setdefault(repr(tail), []).append(at)
        return {at: copies[0] for copies in places.values() if len(copies) > 1 for at in copies}

    def _fill(self, block: Block, state: _State) -> None:
        self.stack, self.tries, self.at = list(state.stack), state.tries, block.position
        tries = self._tries_here()
        block.handler = self._handler(tries)
        self.block = block
        while True:
            if self.at in self._tails and not self.stack and not tries and block.position != self._tails[self.at]:
                return self.end(ir.JUMP, targets=[self.block_at(self._tails[self.at])])
            this = self.source[self.at]
            self.line = this.lineno or self.line
            self.lower(this.name, this.arg)
            if block.instructions and block.instructions[-1].kind in _ENDS:
                return
            self.at += 1
            if self.at in self._starts or self._tries_here() != tries:
                return self.end(ir.JUMP, targets=[self.block_at(self.at)])

    def lower(self, name: str, arg: Any = None) -> None:
        if name in self._rules:
            self._rules[name](self, arg)
        else:
            self.end(ir.RAISE, partial(operations.unknown_instruction, name))

    def _tries_here(self) -> tuple[Try, ...]:
        if (entry := self._table[self.at]) is None:
            return self.tries
        return (Try(self.labels[entry.target], entry.stack_depth, 1 + entry.push_lasti),)

    def _handler(self, tries: tuple[Try, ...]) -> Block | None:
        """The block that puts an exception on the stack, as the handler's own code expects it."""
        if not tries or tries in self._handlers:
            return self._handlers.get(tries)
        (target, depth, pushes), outer = tries[-1], self._handler(tries[:-1])
        saved = self.stack, self.tries
        self.block = self._handlers[tries] = self.new_block(len(self.source) if target is None else target)
        self.block.handler, self.stack = outer, self.stack[:depth]
        if target is None:
            self.emit(ir.MOVE, None, [self._base + depth], [HANDLED])
            self.end(ir.RERAISE, inputs=[RAISED])
        else:
            if VERSION == (3, 10):
                self.tries = (*tries[:-1], Try(None, depth, 0))
                self.emit(ir.UNPACK, exceptions.as_triples, [RAISED, HANDLED], [HANDLED, *self.push(pushes)])
            else:
                self.emit(ir.MOVE, None, [RAISED], self.push(pushes)[-1:])
            self.emit(ir.CONSTANT, None, (), [RAISED])
            self.end(ir.JUMP, targets=[self.block_at(target)])
        self.stack, self.tries = saved
        return self._handlers[tries]

    def new_block(self, position: int = 0) -> Block:
        self.program.blocks.append(Block(len(self.program.blocks), position))
        return self.program.blocks[-1]

    def block_at(self, place: int | bytecode.Label) -> Block:
        """The block that starts there, with the stack as it is now. A jump to a jump goes straight on."""
        at = place if isinstance(place, int) else self.labels[place]
        for _ in range(8):  # an empty `while True` jumps to itself
            if (name := self.source[at].name) not in JUMPS and name != "NOT_TAKEN":
                break
            at = self.labels[self.source[at].arg] if name in JUMPS else at + 1
        if at not in self._blocks:
            self._starts.add(at)
            self._blocks[at] = self.new_block(at)
            self._pending.append((self._blocks[at], _State(tuple(self.stack), self.tries)))
        return self._blocks[at]

    def following(self) -> Block:
        return self.block_at(self.at + 1)

    def variable(self, name: Any) -> int:
        return self._variables[name_in(name)]

    def top(self, depth: int = 1) -> int:
        return self._base + len(self.stack) - depth

    def pop(self, count: int = 1) -> list[int]:
        """The registers of the values that are taken off the stack, from the lowest."""
        first = len(self.stack) - count
        registers = [self._base + slot for slot in range(first, len(self.stack)) if self.stack[slot]]
        del self.stack[first:]
        return registers

    def push(self, count: int = 1) -> range:
        first = self._base + len(self.stack)
        self.stack += [True] * count
        self.program.size = max(self.program.size, first + count)
        return range(first, first + count)

    def push_null(self, count: int = 1) -> None:
        self.stack += [False] * count

    def emit(self, kind: str, operand: Any, inputs: Sequence[int] = (), outputs: Sequence[int] = ()) -> None:
        self.block.instructions.append(Instruction(kind, operand, inputs, outputs, self.line))

    def end(
        self,
        kind: str,
        operand: Any = None,
        inputs: Sequence[int] = (),
        outputs: Sequence[int] = (),
        targets: Sequence[Block] = (),
    ) -> None:
        self.emit(kind, operand, inputs, outputs)
        self.block.targets = targets

    def apply(self, function: Callable[..., object], pops: int, pushes: int = 1, reads: Sequence[int] = ()) -> None:
        """Calls a function with the registers in `reads` and the popped values, and pushes its result, if any."""
        self.emit(ir.APPLY, function, [*reads, *self.pop(pops)], self.push(pushes))

    def store(self, register: int) -> None:
        """Pops a value into a register. An instruction that has just made it puts it there itself."""
        (source,), last = self.pop(), self.block.instructions[-1:]
        if last and list(last[0].outputs) == [source] and last[0].kind is not ir.UNPACK:
            last[0].outputs, last[0].output = [register], register
        else:
            self.emit(ir.MOVE, None, [source], [register])

    def constant(self, value: object) -> None:
        self.emit(ir.CONSTANT, value, (), self.push())

    def permute(self, order: Sequence[int]) -> None:
        """Replaces the top of the stack with the values that are now at these depths, from the lowest."""
        count = max(order)
        sources = [self.top(depth) for depth in order if self.stack[-depth]]
        slots = [self.stack[-depth] for depth in order]
        self.pop(count)
        outputs = [register for register, holds in zip(self.push(len(order)), slots, strict=True) if holds]
        self.stack[-len(order) :] = slots
        self.emit(ir.UNPACK, ir.moved, sources, outputs)

    def effect(self, jump: bool = False) -> int:
        return int(self.source[self.at].stack_effect(jump))
