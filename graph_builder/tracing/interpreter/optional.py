"""A variable that is unbound, or None, in some runs and has a value in the others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graph_builder.tracing.control_flow import check, truth
from graph_builder.tracing.control_flow.choices import Alternative, Choice, alternatives_of
from graph_builder.tracing.interpreter.ir import UNBOUND
from graph_builder.tracing.interpreter.operations import negation, unbound_error


@dataclass(eq=False)
class Optional:
    value: object
    is_bound: Any  # a bool or a traced one, as the next is
    is_not_none: Any
    describe: Callable[[], tuple[str, str, str]] | None = None  # None if it is None only after a loop without steps
    is_none: Any = None  # the result of the latest `is None`

    def simplified(self) -> object:
        if self.is_bound is True and type(self.is_not_none) is bool:
            return self.value if self.is_not_none else None
        return UNBOUND if self.is_bound is False else self

    def given(self, condition: object, holds: bool) -> object:
        """What it is on one side of a branch."""
        if condition is self.is_not_none or condition is self.is_none:
            return Optional(self.value, self.is_bound, holds is (condition is self.is_not_none)).simplified()
        return self

    def load(self, name: str, is_compared_with_none: bool) -> object:
        check(self.is_bound, unbound_error(name))
        if is_compared_with_none and type(self.is_not_none) is not bool:
            return self
        if type(is_not_none := self.is_not_none if type(self.is_not_none) is bool else truth(self.is_not_none)) is bool:
            return self.value if is_not_none else None
        if self.describe is not None:
            _, *lines = self.describe()
            message = (
                f"{name!r} is None on one path and not on another, so it must be tested with `is None` before it "
                f"is used.\n  assigned at {lines[0]}\n  and at {lines[1]}"
            )
            others = [Alternative(is_not_none & guard, value) for guard, value in alternatives_of(self.value)]
            return Choice(message, [Alternative(negation(is_not_none), None), *others])
        check(is_not_none, f"{name!r} is None, since its loop did not assign it")
        return self.value


def is_none(value: object) -> object:
    if type(value) is not Optional:
        return value is None
    value.is_none = negation(value.is_not_none)
    return value.is_none


def is_not_none(value: object) -> object:
    return value.is_not_none if type(value) is Optional else value is not None
