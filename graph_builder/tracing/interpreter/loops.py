"""Rolls the loops of a frame into Loops, or else peels off a step, which may settle the types of their variables."""

import gc
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from operator import length_hint
from types import GeneratorType
from typing import Any, Protocol

from graph_builder.tracing.control_flow import Conflict, Loop, poison, truth
from graph_builder.tracing.cursors import Cursor, over_list
from graph_builder.tracing.interpreter.cfg import NaturalLoop, bit, graph_of, has
from graph_builder.tracing.interpreter.executor import execute
from graph_builder.tracing.interpreter.frames import Path
from graph_builder.tracing.interpreter.joins import Table, describe, flatten, open_exits, place_of, rebuild
from graph_builder.tracing.unsupported import forgotten_on_error, refuse

_TRIES_TO_ROLL = 3
_MOST_UNROLLED = 256  # steps under a guard, of a loop whose end is not in sight
_EXIT = "exit"  # the carried number of the place for which a loop was left


class Runner(Protocol):
    def run(self, paths: list[Path], region: int) -> list[Path]: ...

    def first_step(self, condition: Any, step: Callable[[], list[Path]], skipped: Path) -> list[Path]: ...


@dataclass
class Unrolling:
    """How far a loop has got that runs step by step, each under a guard."""

    steps: int = 0
    failure: Exception | None = None  # why it did not become a Loop

    def advance(self, runner: Runner, loop: NaturalLoop, path: Path, others: list[Path]) -> list[Path] | None:
        """Rolls the rest of a `while`. None if the path has to take a step instead."""
        self.steps += 1
        if loop.is_for:
            iterator = path.registers[path.instruction.source]
            _spend(iterator)
            self.steps *= length_hint(iterator, -1) < 0 and getattr(iterator, "gi_code", None) is not over_list.__code__
        elif self.steps <= _TRIES_TO_ROLL:
            try:
                with forgotten_on_error():
                    return _roll(runner, loop, path, others, None, lambda head, _: head)
            except Exception as error:
                self.failure = error
        if self.steps <= _MOST_UNROLLED:
            return None
        if self.failure is None:
            refuse("the end of this loop depends on the inputs, and no end of its items is in sight. Use a range.")
        raise self.failure


def loop_that_goes_on(path: Path, others: list[Path], region: int) -> NaturalLoop | None:
    """The loop whose every step comes by this path, if the other paths have left it."""
    graph, found, origin = graph_of(path.frame.program), None, path.origin or path.block
    for loop in graph.loops_around(path.block) if not path.index else ():
        if loop.is_for:
            return found or (loop if loop.header is path.block else None)
        is_cut = all(has(graph.dominators[latch], path.block) for latch in loop.latches)
        is_in_with = open_exits(path).keys() - set(graph.live_registers(loop.header, 0))
        if not is_cut or is_in_with or loop.blocks & ~region or any(has(loop.extent, each.block) for each in others):
            break
        # Up to Python 3.13, a copy of the loop's test stands before it.
        lines = {latch.instructions[-1].line for latch in loop.latches}
        found = loop if has(loop.extent, origin) or origin.instructions[-1].line in lines else found
    return found


def roll_for(runner: Runner, path: Path) -> list[Path]:
    """Runs the rest of a `for` over a cursor that asks for a Loop."""
    this, loop = path.instruction, graph_of(path.frame.program).loop_at(path.block)
    cursor: Cursor = path.registers[this.source]
    assert loop is not None

    def step(head: Path, index: Any) -> Path:
        registers = head.registers.copy()
        registers[this.output] = cursor.at(cursor.position + index)
        return Path(head.frame, registers, head.block.targets[0], origin=head.block)

    def first_step() -> list[Path]:
        first = step(path, 0)
        first.registers[this.source] = cursor.after_first()
        return runner.run(execute(first, loop.extent), loop.extent)

    # Unrolled, a loop that all runs go through keeps its plain values plain.
    is_optional = isinstance(cursor.length, int) and not cursor.is_guarded()
    try:
        with forgotten_on_error():
            paths = _roll(runner, loop, path, [], cursor.remaining(), step, is_optional)
        for each in paths:
            if each.block is path.block:
                each.registers[this.source] = iter(())
    except Exception:
        if isinstance(cursor.length, int):
            return [replace(path, is_paused=False)]
        if cursor.position or cursor.length is None:
            raise
        skipped = Path(path.frame, path.registers, path.block.targets[1], origin=path.origin)
        if type(has_steps := truth(cursor.length > 0)) is bool:
            paths = first_step() if has_steps else [skipped]
        else:
            paths = runner.first_step(has_steps, first_step, skipped)
    cursor.use_up()
    return paths


def _roll(
    runner: Runner,
    loop: NaturalLoop,
    head: Path,
    others: list[Path],
    count: Any,
    step: Callable[[Path, Any], Path],
    is_optional: bool = False,
) -> list[Path]:
    """A Loop whose body runs from a path's place until it is there again. `others` have left it already."""
    # The spare bit keeps the region of a single block from being empty, which stands for one instruction.
    region, start = loop.extent & ~bit(head.block) | 1 << len(head.frame.program.blocks), place_of(head)
    # The exit that needs no number: a `for` runs out of items, and a `while` has one at least.
    numbers: dict[Hashable, int] = {start: 0} | {place_of(each): 0 for each in others[:1]}
    paths: list[Path] = []

    def table_of(paths: list[Path]) -> Table:
        codes = [(numbers.setdefault(place_of(path), len(numbers)), path.guard) for path in paths]
        return flatten(paths) | {_EXIT: sum(number * guard for number, guard in codes if number)}

    before = [head, *others]
    rolled = Loop(count, head.guard, table_of(before), lambda x: describe(x, before, paths), is_optional=is_optional)
    try:
        is_settled = False
        while not is_settled:
            index, values = rolled.enter()
            paths = runner.run(execute(step(rebuild(head, values, True, [[head], paths]), index), region), region)
            goes_on = next((path.guard for path in paths if place_of(path) == start), False)
            is_settled = rolled.leave(goes_on, table_of(paths))
        results = rolled.results()
    except BaseException:
        rolled.abandon()
        raise
    places = {place_of(path): path for path in (*paths, *others, head)}
    if count is None:  # it does not run out of items
        del places[start]
    return [
        rebuild(path, results, len(places) == 1 or results[_EXIT] == numbers[place], None)
        for place, path in places.items()
    ]


def _spend(iterator: object) -> None:
    """An iterator that advances only in some runs must not be used after its loop, nor those that it draws from."""
    poison(iterator, Conflict("a loop that may end early has advanced this iterator by a number of items that varies."))
    for each in () if isinstance(iterator, GeneratorType) else gc.get_referents(iterator):
        for part in each if type(each) is tuple else (each,):
            if isinstance(part, Iterator):
                _spend(part)
