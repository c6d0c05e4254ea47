"""Disassembles a code object, and reassembles it with instructions inserted."""

import dis
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from types import CodeType
from typing import Any, NamedTuple

_JUMPS = frozenset([*dis.hasjrel, *dis.hasjabs])
_JUMP_BYTES = 3  # every jump gets room for the longest, so that no offset depends on another


class Instruction(NamedTuple):
    name: str
    arg: int = 0
    caches: int = 0  # the number of inline cache entries after it
    target: int | None = None  # for a jump, an offset in the original code
    lines: tuple[int, int] = (0, 0)  # the first and the last of its source, from Python 3.11 on

    @property
    def effect(self) -> int:
        """By how much the stack grows."""
        opcode = dis.opmap[self.name]
        return dis.stack_effect(opcode, self.arg if opcode >= dis.HAVE_ARGUMENT else None)


def instructions(code: CodeType) -> dict[int, Instruction]:
    """By the offset at which each starts."""
    listed = list(dis.get_instructions(code))
    ends = [each.offset for each in listed[1:]] + [len(code.co_code)]
    found, start = {}, 0
    for each, end in zip(listed, ends, strict=True):
        if each.opname != "EXTENDED_ARG":
            target = each.argval if each.opcode in _JUMPS else None
            first, last, *_ = getattr(each, "positions", None) or (0, 0)
            caches = (end - each.offset) // 2 - 1
            found[start] = Instruction(each.opname, each.arg or 0, caches, target, (first or 0, last or 0))
            start = end
    return found


def assembled(code: CodeType, groups: dict[int, Sequence[Instruction]], **changes: Any) -> CodeType:
    """`code` with a group of instructions for each of its own. Jumps, handlers and line numbers follow them."""
    lengths = [sum(len(_encoded(each, each.arg)) for each in group) for group in groups.values()]
    moved = dict(zip([*groups, len(code.co_code)], accumulate(lengths, initial=0), strict=True))
    body = bytearray()
    for each in (each for group in groups.values() for each in group):
        arg = each.arg
        if each.target is not None:
            origin = 0 if dis.opmap[each.name] in dis.hasjabs else len(body) + len(_encoded(each, 0))
            arg = abs(moved[each.target] - origin) // 2
        body += _encoded(each, arg)
    spans = [(old, (end - start) // 2) for (old, start), (_, end) in pairwise(moved.items())]
    if sys.version_info < (3, 11):
        return code.replace(co_code=bytes(body), co_linetable=bytes(_lines(code, spans)), **changes)
    handlers, positions = bytes(_handlers(code, moved.__getitem__)), bytes(_positions(code, spans))
    return code.replace(co_code=bytes(body), co_exceptiontable=handlers, co_linetable=positions, **changes)


def _encoded(instruction: Instruction, arg: int) -> bytes:
    width = _JUMP_BYTES if instruction.target is not None else max((arg.bit_length() + 7) // 8, 1)
    opcodes = [*[dis.EXTENDED_ARG] * (width - 1), dis.opmap[instruction.name]]
    units = zip(opcodes, arg.to_bytes(width, "big"), strict=True)
    return bytes(byte for unit in units for byte in unit) + bytes(2 * instruction.caches)


def _sextets(number: int) -> list[int]:
    """The digits in base 64, from the lowest."""
    return [number >> shift & 63 for shift in range(0, max(number.bit_length(), 1), 6)]


def _continued(digits: list[int]) -> list[int]:
    """A number in one of CPython's tables: each digit but the last says that another follows."""
    return [digit | 64 for digit in digits[:-1]] + digits[-1:]


def _handlers(code: CodeType, moved: Callable[[int], int]) -> Iterator[int]:
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        start, end, target = (moved(offset) // 2 for offset in (entry.start, entry.end, entry.target))
        numbers = (start, end - start, target, entry.depth << 1 | entry.lasti)
        first, *rest = (byte for number in numbers for byte in _continued(_sextets(number)[::-1]))
        yield from (first | 128, *rest)


def _positions(code: CodeType, spans: list[tuple[int, int]]) -> Iterator[int]:
    """The table of lines and columns, in its longest form. An entry covers up to 8 units."""
    positions, previous = list(code.co_positions()), code.co_firstlineno
    for offset, units in spans:
        line, last_line, *columns = positions[offset // 2]
        for done in range(0, units, 8):
            yield (0xF8 if line is None else 0xF0) | (min(units - done, 8) - 1)
            if line is not None:
                change, previous = line - previous, line
                numbers = [abs(change) << 1 | (change < 0), max((last_line or line) - line, 0)]
                for number in numbers + [0 if column is None else column + 1 for column in columns]:
                    yield from _continued(_sextets(number))


def _lines(code: CodeType, spans: list[tuple[int, int]]) -> Iterator[int]:
    """Python 3.10's table: pairs of a length in bytes and a change of line."""
    lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end, 2)}
    previous = code.co_firstlineno
    for offset, units in spans:
        line = lines.get(offset)
        while line is not None and line != previous:
            change = max(min(line - previous, 127), -127)
            previous += change
            yield from (0, change & 255)
        yield from (2, 128 if line is None else 0) * units
