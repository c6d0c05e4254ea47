"""Runs a frame whose control flow depends on the model's inputs, and turns its jumps into nested branches and loops.

A traced condition forks a path. From then on the frame has several, each with a guard: a traced bool that tells whether
a run takes it. The earliest path runs within a branch on its guard, over the blocks that it dominates, and the paths
that come out are merged with the others, place by place. So each block runs once, however many paths lead to it, and
`return`, `break`, `continue`, `and` and `or` need no rules of their own.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from graph_builder.errors import GraphBuilderError, UnsupportedError
from graph_builder.tracing.call_hooks import callee
from graph_builder.tracing.control_flow import ABSENT, Branch, depth, raise_unless, truth
from graph_builder.tracing.control_flow.choices import Alternative, Choice
from graph_builder.tracing.interpreter import exceptions, ir
from graph_builder.tracing.interpreter.calls import reraise
from graph_builder.tracing.interpreter.case_splits import case, choice_for
from graph_builder.tracing.interpreter.cfg import NaturalLoop, bit, graph_of, has
from graph_builder.tracing.interpreter.executor import EVERYWHERE, execute
from graph_builder.tracing.interpreter.frames import RUNNING, Frame, Path, add_to_traceback
from graph_builder.tracing.interpreter.handlers import is_caught, is_caught_above, swallows
from graph_builder.tracing.interpreter.ir import RAISED
from graph_builder.tracing.interpreter.joins import describe, flatten, open_exits, open_statements, place_of, rebuild
from graph_builder.tracing.interpreter.loops import Unrolling, loop_that_goes_on, roll_for
from graph_builder.tracing.interpreter.operations import negation
from graph_builder.tracing.state import active
from graph_builder.tracing.unsupported import record, refuse

_MOST_NESTED = 8  # deeper branches are put side by side, since protobuf limits the depth of a model
_MOST_NESTED_IN_ALL = 28


def run_forked(paths: list[Path]) -> list[Path]:
    """Runs until one path is left, or until all have ended."""
    first = paths[0]
    start = replace(first, registers=first.registers.copy(), block=first.frame.block, guard=True, is_paused=False)
    token = RUNNING.set(first.frame)
    try:
        return _Scheduler(first.frame).run(paths, EVERYWHERE)
    except BaseException as error:
        # It is raised where the paths parted, so that `with` and `finally` clean up. Catching it does not help.
        start.registers[RAISED] = record(error)
        return [replace(start, block=start.block.handler or first.frame.program.failed, index=0)]
    finally:
        RUNNING.reset(token)


class _Scheduler:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.graph = frame, graph_of(frame.program)
        self._traced_error: BaseException | None = None  # the last one whose traceback has this frame's line

    def run(self, paths: list[Path], region: int, around: frozenset[int] | None = None) -> list[Path]:
        """Advances the paths until each has left the region.

        `around` has the statements around a side. Paths that are in no others may be handed back early.
        """
        loops: dict[NaturalLoop, Unrolling] = {}
        at = self.frame.instruction
        try:
            while True:
                paths = self._settled(paths)
                loops = {loop: loops[loop] for loop in loops if any(has(loop.extent, path.block) for path in paths)}
                inside = [path for path in paths if self._may_run(path, region)]
                if not inside:
                    if self._leave_with(paths):
                        continue
                    if depth() > self.frame.depth and around is None:
                        self._fails(paths[0])  # a mistake is no exit of a loop
                    return paths
                elif len(paths) == 1:
                    path = paths[0]
                    if depth() == self.frame.depth and (not path.is_paused or path.instruction.kind is ir.YIELD):
                        return paths
                    at = path.instruction
                    paths = self._resume(path, region) if path.is_paused else execute(path, region)
                    at = self.frame.instruction
                elif around is not None and depth() >= _MOST_NESTED and self._are_within(paths, around):
                    return paths
                else:
                    paths = self._advance(self._earliest(inside), paths, region, loops)
        except BaseException as error:
            if error is not self._traced_error:
                self._traced_error, self.frame.instruction = error, at
                add_to_traceback(error, self.frame)
            reraise(error)  # in Python 3.10, a bare `raise` would go back to the traceback as it was

    @staticmethod
    def _are_within(paths: list[Path], statements: frozenset[int]) -> bool:
        return all(open_statements(path) <= statements for path in paths)

    def _may_run(self, path: Path, region: int) -> bool:
        is_under_way = path.is_paused or (path.index > 0 and region != 0)  # any region ends at a jump
        return path.exit is None and (is_under_way or has(region, path.block) or self._is_within_with(path))

    def _earliest(self, paths: list[Path]) -> Path:
        ready = [path for path in paths if not any(self._precedes(other, path) for other in paths if other is not path)]
        return min(ready or paths, key=lambda path: (not self.graph.only_raises[path.block], path.block.position))

    def _precedes(self, first: Path, second: Path) -> bool:
        """Whether the second path has to wait, since the first may join it."""
        if first.block is second.block:
            return first.index < second.index
        for path, other, answer in ((first, second, False), (second, first, True)):
            if not path.index and (loop := self.graph.loop_at(path.block)) and has(loop.extent, other.block):
                return answer
        return self.graph.reaches(first.block, second.block)

    def _resume(self, path: Path, region: int) -> list[Path]:
        """Runs an instruction at which the executor has paused."""
        if (choice := choice_for(path.instruction, path.registers)) is not None:
            paths = self._split(path, choice)
            goes_on = len(paths) == 1 and region and paths[0].block is path.block and paths[0].index > path.index
            return execute(paths[0], region) if goes_on else paths
        if path.instruction.kind is ir.NEXT:
            return roll_for(self, path)
        if path.instruction.kind is ir.CALL:
            return [self._put_off_exit(path)]
        refuse(
            "how many items this generator yields is known only when the model runs. Append them to a list, or "
            "select them with a mask."
        )

    def _split(self, path: Path, choice: Choice) -> list[Path]:
        """Runs an instruction for each alternative of a choice that the path leaves open."""

        def step(alternatives: list[Alternative]) -> list[Path]:
            paths = execute(case(path, choice, alternatives), 0, only_one=True)
            error = paths[0].registers[RAISED]
            if others and len(paths) == 1 and error is not None and is_mistake(error):
                choice.fail()
            return self.run(paths, 0, open_statements(path))

        def is_mistake(error: BaseException) -> bool:
            is_pythons = isinstance(error, (TypeError, AttributeError)) and not isinstance(error, GraphBuilderError)
            return is_pythons and not exceptions.is_deliberate(error) and not path.block.handler

        first, *others = choice.possible()
        if not others:
            return step([first])
        made = len(choices := active().choices)
        paths = self._branch(first.guard, partial(step, [first]), partial(step, others), []) or step(others)
        for each in choices[made:]:  # an error about a result names the lines that made the choice
            each.message = choice.message
        return paths

    # Checks

    def _settled(self, paths: list[Path]) -> list[Path]:
        """Without the paths that no run takes, and those whose exception becomes a check."""
        for path in list(paths) if len(paths) > 1 else ():
            path.guard = path.guard if type(path.guard) is bool else truth(path.guard)
            if path.guard is True:
                return [path]
            if len(paths) > 1 and (path.guard is False or self._fails(path)):
                paths = [each for each in paths if each is not path]
                if path.guard is not False:
                    raise_unless(negation(path.guard), path.registers[RAISED])
        if len(paths) == 1:
            paths[0].guard = True
        return paths

    def _fails(self, path: Path) -> bool:
        """Whether it has raised an exception that nothing catches."""
        if (error := path.registers[RAISED]) is None:
            return False
        handler = None if path.block is self.frame.program.failed else path.block
        if not isinstance(error, UnsupportedError) and (
            is_caught(error, self.frame, path.registers, handler) or is_caught_above(error, self.frame)
        ):
            return False
        if isinstance(error, StopIteration) and self._is_within("__next__"):
            refuse("where this iterator ends is known only when the model runs. Loop over a range, or use `while`.")
        if not exceptions.is_deliberate(error):  # a mistake, or something that a trace cannot do
            self._traced_error = error
            raise error
        return True

    def _is_within(self, name: str) -> bool:
        frame: Frame | None = self.frame
        while frame is not None and frame.program.code.co_name != name:
            frame = frame.caller
        return frame is not None

    # Branches

    def _advance(self, path: Path, paths: list[Path], region: int, loops: dict[NaturalLoop, Unrolling]) -> list[Path]:
        others = [each for each in paths if each is not path]
        if depth() >= _MOST_NESTED_IN_ALL:
            refuse("branches and loops on traced values are nested too deeply here. A recursion must become a loop.")
        loop = loop_that_goes_on(path, others, region)
        if loop and (rolled := loops.setdefault(loop, Unrolling()).advance(self, loop, path, others)):
            return rolled
        other = others[0]
        has_else = len(others) == 1 and self._may_run(other, region) and not self._precedes(path, other)
        otherwise = self._side(other, [], region) if has_else and not loop_that_goes_on(other, [path], region) else None
        return self._branch(path.guard, self._side(path, others, region), otherwise, others)

    def first_step(self, condition: Any, step: Callable[[], list[Path]], skipped: Path) -> list[Path]:
        return self._branch(condition, step, None, [skipped], is_first_step=True)

    def _side(self, path: Path, others: list[Path], region: int) -> Callable[[], list[Path]]:
        """What runs a path over the blocks that it dominates, within one step of the loop that it is in."""
        loops, block = self.graph.loops_around(path.block), path.block
        own = self.graph.dominated[block] & region
        if loops and loops[0].header is block and not path.index and not has(loops[0].extent, path.origin or block):
            loops = loops[1:]  # it has yet to enter that one
        else:
            own &= ~bit(block)
        own &= loops[0].extent if loops else own
        for other in others:  # an exception or a deferred exit may have put one within those blocks
            if has(own | bit(block), other.block):
                own &= ~self.graph.ahead(other.block)
        start = replace(path, guard=True, registers=path.registers.copy())
        return lambda: self.run(execute(start, own), own, open_statements(path))

    def _branch(
        self,
        condition: Any,
        then: Callable[[], list[Path]],
        otherwise: Callable[[], list[Path]] | None,
        others: list[Path],
        is_first_step: bool = False,
    ) -> list[Path]:
        """`others` are the paths where the condition does not hold. `otherwise` may advance them."""
        branch = Branch(condition, broadcasts=is_first_step)
        taken = self._within(branch, True, then)
        if isinstance(taken, BaseException):
            raise_unless(negation(condition), taken)
            return others
        unchanged = [replace(others[0], guard=True)] if len(others) == 1 else others
        not_taken = self._within(branch, False, otherwise or (lambda: unchanged))
        if isinstance(not_taken, BaseException):
            raise_unless(condition, not_taken)
            return self._merge(branch, taken, None, is_first_step)
        return self._merge(branch, taken, not_taken, is_first_step)

    def _within(self, branch: Branch, side: bool, run: Callable[[], list[Path]]) -> list[Path] | BaseException:
        """The paths that come out of one side, or its exception if it only raises."""
        branch.enter(side)
        try:
            paths = run()
            if len(paths) > 1 or not self._fails(paths[0]):
                branch.leave([*flatten(paths).values(), *(path.guard for path in paths)])
                return paths
        except BaseException:
            branch.abandon()
            raise
        if side and active().token is not None:  # the checks that it has passed come first, with their own messages
            branch.leave()
            branch.enter(False)
            branch.leave()
            branch.merge([], [], describe)
        else:
            branch.abandon()
        return paths[0].registers[RAISED]  # type: ignore[no-any-return]

    def _merge(self, branch: Branch, taken: list[Path], not_taken: list[Path] | None, is_loop: bool) -> list[Path]:
        sides = [taken, not_taken or []]
        places = {place_of(path): path for side in reversed(sides) for path in side}
        tables = [flatten(side) for side in sides]
        for table, side in zip(tables, sides, strict=True):
            table |= dict.fromkeys(places, False) | {place_of(path): path.guard for path in side}
        slots = list(tables[0] | tables[1])
        first, second = ([table.get(slot, ABSENT) for slot in slots] for table in tables)
        values = branch.merge(first, second if not_taken else None, lambda index: describe(slots[index], *sides))
        merged = dict(zip(slots, values, strict=True))
        return [rebuild(path, merged, merged[place], None if is_loop else sides) for place, path in places.items()]

    # `with`. A manager cannot be left once for each path, so those that come to its end wait for the others.

    def _is_own(self, exit_: exceptions.Exit) -> bool:
        """Whether it was entered in the innermost branch or loop body."""
        return max(exit_.depth, self.frame.depth) >= depth()

    def _is_within_with(self, path: Path) -> bool:
        return any(map(self._is_own, open_exits(path).values()))

    def _put_off_exit(self, path: Path) -> Path:
        this, registers = path.instruction, path.registers
        exit_, error = this.fetch(registers)[:2]
        registers[this.output] = error is not None and swallows(exit_, error)
        if registers[this.output] is None:
            refuse(
                f"this context manager may handle the {type(error).__name__} that is raised only for some inputs. "
                "Use try and except."
            )
        return replace(path, index=path.index + 1, is_paused=False, exit=exit_)

    def _leave_with(self, paths: list[Path]) -> bool:
        exit_ = next((path.exit for path in paths if path.exit and self._is_own(path.exit)), None)
        if exit_ is not None:
            callee(exit_.take())(None, None, None)
            for path in paths:
                path.exit = None if path.exit is exit_ else path.exit
        return exit_ is not None
