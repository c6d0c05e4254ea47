"""The analyses of a program's control-flow graph: dominators, loops, reachability and live registers.

A set of blocks or of registers is an int, with a bit for each. Only code that has a traced condition is analyzed.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_

from graph_builder.tracing.interpreter import ir
from graph_builder.tracing.interpreter.ir import Block, Program

_READ_ALL_VARIABLES = frozenset(["locals", "vars", "dir", "eval", "exec"])


def bit(block: Block) -> int:
    return 1 << block.number


def has(blocks: int, block: Block) -> bool:
    return bool(blocks >> block.number & 1)


def members(bits: int) -> Iterator[int]:
    while bits:
        yield (bits & -bits).bit_length() - 1
        bits &= bits - 1


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def _successors(block: Block) -> list[Block]:
    return [*block.targets, block.handler] if block.handler else [*block.targets]


@dataclass(eq=False)
class NaturalLoop:
    header: Block
    latches: list[Block]  # the blocks that jump back
    blocks: int
    extent: int = 0  # with those blocks of the statement that leave the loop, and are best run within a step

    @property
    def is_for(self) -> bool:
        return self.header.instructions[0].kind is ir.NEXT


class ControlFlowGraph:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._order = self._reverse_postorder()
        self._predecessors: dict[Block, list[Block]] = {block: [] for block in self._order}
        for block in self._order:
            for each in _successors(block):
                self._predecessors[each].append(block)
        self.dominators = self._solve(
            -1,
            lambda block, known: bit(block) | reduce(and_, [known[each] for each in self._predecessors[block]] or [0]),
            self._order,
        )
        self.dominated = dict.fromkeys(self._order, 0)
        for block, dominators in self.dominators.items():
            for number in members(dominators if block.instructions else 0):
                self.dominated[program.blocks[number]] |= bit(block)
        self.only_raises = self._solve(0, self._only_raises)
        self.loops = self._find_loops()  # the innermost first
        self._reachable = self._solve(0, self._reach)
        self._always_live = self._implicitly_read()
        self._live = self._solve(0, lambda block, known: self._live_from(block, 0, known))

    def _reverse_postorder(self) -> list[Block]:
        order, seen = [], {self.program.entry}
        stack = [(self.program.entry, iter(_successors(self.program.entry)))]
        while stack:
            if (block := next((each for each in stack[-1][1] if each not in seen), None)) is None:
                order.append(stack.pop()[0])
            else:
                seen.add(block)
                stack.append((block, iter(_successors(block))))
        return [*reversed(order), *{self.program.returned, self.program.failed} - seen]

    def _solve(
        self, start: int, transfer: Callable[[Block, dict[Block, int]], int], order: list[Block] | None = None
    ) -> dict[Block, int]:
        """Iterates to a fixed point, backwards unless an order is given."""
        known, before = dict.fromkeys(self._order, start), None
        while known != before:
            before = dict(known)
            for block in order or reversed(self._order):
                known[block] = transfer(block, known)
        return known

    @staticmethod
    def _only_raises(block: Block, known: dict[Block, int]) -> int:
        return bool(block.instructions) and all(known[each] for each in block.targets)

    def _find_loops(self) -> list[NaturalLoop]:
        loops = []
        for header in self._order:
            latches = [each for each in self._predecessors[header] if has(self.dominators[each], header)]
            if not latches and not (header.instructions and header.instructions[0].kind is ir.NEXT):
                continue
            loop, pending = NaturalLoop(header, latches, bit(header)), list(latches)
            while pending:
                if not has(loop.blocks, block := pending.pop()):
                    loop.blocks |= bit(block)
                    pending += self._predecessors[block]
            body, end = header.targets if loop.is_for else (header, header)
            for block in (self.program.blocks[number] for number in members(self.dominated[body])):
                if self.only_raises[block] or (loop.is_for and block.position < end.position):
                    loop.extent |= bit(block)
            loop.extent |= loop.blocks
            loops.append(loop)
        loops.reverse()
        for index, outer in enumerate(loops):
            outer.extent |= _union(inner.extent for inner in loops[:index] if has(outer.blocks, inner.header))
        return loops

    def loops_around(self, block: Block) -> list[NaturalLoop]:
        """The innermost first."""
        return [loop for loop in self.loops if has(loop.extent, block)]

    def loop_at(self, block: Block) -> NaturalLoop | None:
        return next((loop for loop in self.loops if loop.header is block), None)

    def _reach(self, block: Block, known: dict[Block, int]) -> int:
        reached = 0
        for each in _successors(block):
            loop = self.loop_at(each) if has(self.dominators[block], each) else None
            reached |= bit(each) | (known[each] & ~loop.extent if loop else known[each])
        return reached

    def ahead(self, block: Block) -> int:
        return bit(block) | self._reachable[block]

    def reaches(self, source: Block, target: Block) -> bool:
        """Whether control can get there without going through the body of a loop around them again."""
        return has(self._reachable[source], target)

    def _implicitly_read(self) -> int:
        code, names = self.program.code, self.program.variables
        read = [ir.SCOPE, ir.HANDLED]
        for register, name in enumerate(names, ir.FIRST_VARIABLE):
            is_for_super = "__class__" in code.co_freevars and name in (names[0], "__class__")
            read += [register] if is_for_super or _READ_ALL_VARIABLES.intersection(code.co_names) else []
        return _union(1 << register for register in read)

    def _live_from(self, block: Block, index: int, known: dict[Block, int]) -> int:
        if block is self.program.returned:
            return 1 << ir.RESULT
        live = _union(known[each] for each in block.targets) | self._always_live
        for this in reversed(block.instructions[index:]):
            read = this.inputs
            if this.kind is ir.MOVE or this.operand is ir.moved:  # what is moved is read only if its copy is
                read = [source for source, target in zip(read, this.outputs, strict=True) if live >> target & 1]
            live = live & ~_union(1 << each for each in this.outputs) | _union(1 << each for each in read)
            live |= self._always_live
        return live | (known[block.handler] & ~(1 << ir.RAISED) if block.handler else 0)

    def live_registers(self, block: Block, index: int) -> Iterator[int]:
        """Those whose values before this instruction may still be read."""
        return members(self._live_from(block, index, self._live) if index else self._live[block])

    def line_of_assignment(self, register: int, block: Block) -> int:
        """The line that gave a register the value that it has at the end of a block: the nearest that may have."""
        pending, seen = deque([block]), {block}
        while pending:
            for instruction in reversed((block := pending.popleft()).instructions):
                if register in instruction.outputs:
                    return instruction.line
            pending += (each for each in self._predecessors[block] if each not in seen)
            seen.update(pending)
        return self.program.code.co_firstlineno


def graph_of(program: Program) -> ControlFlowGraph:
    if not isinstance(program.analysis, ControlFlowGraph):
        program.analysis = ControlFlowGraph(program)
    return program.analysis
