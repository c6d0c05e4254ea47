"""What is known on the path that is being traced: the conditions of the enclosing branches and of the checks before."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TypeAlias

from graph_builder.dims import Assumptions, Condition, Truth
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import ShapeError
from graph_builder.ir.value import Value

Flag: TypeAlias = Truth | Var  # a Var is a boolean scalar
_Literal: TypeAlias = tuple[Value | Condition, bool]


class PathConditions:
    """A condition on sizes is one of the model's assumptions while the path lasts. One on data is a known flag."""

    def __init__(self) -> None:
        self.flags: dict[Value, bool] = {}  # replaced and never changed, so that a region can keep it
        self._promises: dict[int, Condition] = {}  # by id, those of the model's assumptions that hold on a path alone
        self._implied: dict[tuple[Value, bool], list[_Literal]] = {}

    def note(self, flag: Var, outcome: bool, implied: Flag, holds: bool) -> None:
        """Records that where `flag` is `outcome`, `implied` is `holds`."""
        if not isinstance(implied, bool):
            literal = implied.value if isinstance(implied, Var) else implied
            self._implied.setdefault((flag.value, outcome), []).append((literal, holds))

    def assume(self, emitter: Emitter, flag: Flag, holds: bool = True) -> None:
        if isinstance(flag, bool):
            return
        assumptions, self.flags = emitter.model.assumptions, dict(self.flags)
        for subject, outcome in self._consequences(flag.value if isinstance(flag, Var) else flag, holds):
            if isinstance(subject, Value):
                self.flags[subject] = outcome
            else:
                with suppress(ShapeError):  # no run takes this path
                    derived = subject.symbols - emitter.inference.symbols.declared
                    promise = ~~subject if outcome else ~subject  # an object of its own
                    self._promises[id(promise)] = promise
                    assumptions = assumptions.also(promise, derived)
        self.use(emitter, assumptions)

    def use(self, emitter: Emitter, assumptions: Assumptions) -> None:
        """Changes the assumptions for the nodes to come. Those that are written keep their types."""
        if assumptions is not emitter.model.assumptions:
            emitter.model.assumptions = assumptions
            emitter.checked.clear()
            emitter.inference.forget()

    def forget(self, emitter: Emitter) -> None:
        """When the trace ends. What `g.assume` has promised meanwhile stays."""
        present = emitter.model.assumptions
        kept = [promise for promise in present.promises if id(promise) not in self._promises]
        if len(kept) < len(present.promises):
            self.use(emitter, Assumptions(kept, present.derived & {name for each in kept for name in each.symbols}))

    def decide(self, flag: Var) -> bool | None:
        value, is_negated = flag.value, False
        while value not in self.flags and (node := value.producer) and node.op_type == "Not" and node.inputs[0]:
            value, is_negated = node.inputs[0], not is_negated
        return self.flags[value] != is_negated if value in self.flags else None

    def _consequences(self, subject: Value | Condition, outcome: bool) -> Iterator[_Literal]:
        pending, seen = [(subject, outcome)], set[Value]()
        while pending:
            subject, outcome = pending.pop()
            if isinstance(subject, Value):
                if subject in seen or subject.shape != ():
                    continue
                seen.add(subject)
                pending += self._implied.get((subject, outcome), ())
                node = subject.producer
                if node and node.op_type in ("Not", "And" if outcome else "Or"):
                    pending += [(each, outcome != (node.op_type == "Not")) for each in node.inputs if each]
            yield subject, outcome


def decided(assumptions: Assumptions, condition: Condition) -> Truth:
    """As `Assumptions.decide`, and also a bool if the other outcome would contradict them."""
    truth = assumptions.decide(condition)
    if isinstance(truth, Condition) and not truth.symbols.isdisjoint(assumptions.symbols):
        return next((not outcome for outcome in (True, False) if _contradicts(assumptions, truth, outcome)), truth)
    return truth


def _contradicts(assumptions: Assumptions, condition: Condition, outcome: bool) -> bool:
    try:
        more = assumptions.also(condition if outcome else ~condition)
    except ShapeError:
        return True
    return any(part.map_sizes(more.simplify) is False for part in more.conjuncts)
