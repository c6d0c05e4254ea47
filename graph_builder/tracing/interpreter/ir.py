"""The register machine: basic blocks of instructions, which are the same for every version of Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from types import CodeType
from typing import Any, Final

# The kinds of instruction. They are plain strings, since the executor compares them for each one that it runs.
LOAD: Final = "load"  # reads a variable, which may have a proxy; the operand tells whether for `is None`
MOVE: Final = "move"
CONSTANT: Final = "constant"
APPLY: Final = "apply"  # output = operand(*inputs)
PACK: Final = "pack"  # output = operand(inputs)
UNPACK: Final = "unpack"  # *outputs = operand(*inputs)
OPERATE: Final = "operate"  # the operand names one of Python's operators
CALL: Final = "call"  # the first input is called; the operand, if any, takes the keywords out of the arguments
# Each block ends with one of these.
JUMP: Final = "jump"
BRANCH: Final = "branch"  # to the first target if the input is true, else to the second
NEXT: Final = "next"  # to the first target with an iterator's next item, or to the second at its end
YIELD: Final = "yield"  # the operand tells whether it is `yield from`
RAISE: Final = "raise"  # raises operand(*inputs)
RERAISE: Final = "reraise"

# The registers that each frame has. Its variables follow, and then the slots of CPython's stack.
SCOPE: Final = 0  # a function with the frame's globals, builtins and closure
RESULT: Final = 1
RAISED: Final = 2  # the exception, on the way to a handler
HANDLED: Final = 3  # the exception that is being handled, or None
DISCARD: Final = 4
FIRST_VARIABLE: Final = 5

FREE = "free "  # in front of the names of the closure, which a comprehension's variables may have too
UNBOUND: Final[Any] = type("Unbound", (), {"__repr__": lambda _: "<unbound>"})()


def moved(*values: object) -> tuple[object, ...]:
    """The operand of an UNPACK that moves several values at once."""
    return values


class Instruction:
    __slots__ = ("fetch", "inputs", "kind", "line", "operand", "output", "outputs", "source")

    def __init__(self, kind: str, operand: Any, inputs: Sequence[int], outputs: Sequence[int], line: int) -> None:
        self.kind, self.operand, self.inputs, self.outputs, self.line = kind, operand, inputs, outputs, line
        self.source, self.output = inputs[0] if inputs else 0, outputs[0] if outputs else DISCARD
        self.fetch: Callable[[list[Any]], Sequence[Any]] = (
            itemgetter(*inputs) if len(inputs) > 1 else itemgetter(slice(self.source, self.source + len(inputs)))
        )


@dataclass(eq=False, repr=False, slots=True)
class Block:
    number: int
    position: int = 0  # in the bytecode
    handler: Block | None = None  # where an exception goes
    instructions: list[Instruction] = field(default_factory=list)
    targets: Sequence[Block] = ()


@dataclass(eq=False, repr=False)
class Program:
    code: CodeType
    variables: list[str]  # the arguments come first, and the closure's variables last
    size: int  # the number of registers
    blocks: list[Block]
    analysis: object = None  # for `cfg.graph_of`
    sites: dict[int, CodeType] = field(default_factory=dict)  # by line, for `frames.call_site`

    @property
    def entry(self) -> Block:
        return self.blocks[2]

    @property
    def returned(self) -> Block:
        """Where a frame ends that has its result."""
        return self.blocks[0]

    @property
    def failed(self) -> Block:
        """Where a frame ends whose exception no handler of its own has caught."""
        return self.blocks[1]
