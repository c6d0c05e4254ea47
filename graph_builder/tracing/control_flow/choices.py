"""A Python object that a traced condition chooses, such as a string, a function or None.

No `If` can give one. So it is carried as its alternatives, and an instruction that uses it runs once for each.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from operator import attrgetter
from typing import Any, Literal, NamedTuple, NoReturn

from graph_builder.tracing.control_flow.conditions import check, truth
from graph_builder.tracing.memory import clock
from graph_builder.tracing.proxies import resolve
from graph_builder.tracing.state import active
from graph_builder.tracing.text import Message
from graph_builder.tracing.unsupported import Conflict


class _Absent(Enum):
    ABSENT = "absent"


ABSENT: Literal[_Absent.ABSENT] = _Absent.ABSENT  # there is no value on this path, and none will be read
MOST_ALTERNATIVES = 8


class Alternative(NamedTuple):
    guard: Any  # a bool or a traced one. In each run, that of one alternative holds.
    value: object


@dataclass
class Excluded:
    """In place of a value that the model cannot give. A run that uses it fails."""

    reason: str


class Choice(Conflict):
    """To code that is not followed, and as the result of a trace, it is a conflict."""

    def __init__(self, message: str, alternatives: Sequence[Alternative]) -> None:
        super().__init__(message)
        self.alternatives, self.birth = alternatives, next(clock)
        active().choices.append(self)

    def possible(self) -> list[Alternative]:
        """The alternatives that the path which is being traced leaves open."""
        for guard, value in self.alternatives:
            if isinstance(value, Excluded):
                check(guard ^ True, value.reason)
        found = [Alternative(truth(guard), value) for guard, value in self.alternatives if type(value) is not Excluded]
        if not found:
            self.fail()
        certain = [each for each in found if each.guard is True]
        return certain[:1] or [each for each in found if each.guard is not False] or found[:1]

    def chosen(self) -> object:
        first, *others = self.possible()
        return self.fail() if others else first.value

    def __repr__(self) -> str:
        return Message(" or ".join(f"{value!r:.40}" for _, value in self.alternatives))

    def _unknown(self, *_: object, **__: object) -> NoReturn:
        self.fail()


for _name in "eq ne lt le gt ge bool len iter next contains getitem call index int float str format array".split():
    setattr(Choice, f"__{_name}__", Choice._unknown)
Choice.__hash__ = Choice._unknown  # type: ignore[method-assign, assignment]


def alternatives_of(item: object) -> Sequence[Alternative]:
    return item.alternatives if type(item) is Choice else [Alternative(True, item)]


def narrowest_float(array: object) -> Any:
    """The dtype, if the array is a choice among floats. Otherwise None."""
    dtypes = [getattr(value, "dtype", None) for _, value in alternatives_of(array)]
    are_floats = len(dtypes) > 1 and all(dtype is not None and dtype.kind == "f" for dtype in dtypes)
    return min(dtypes, key=attrgetter("itemsize")) if are_floats else None


def find_choice(items: Sequence[object]) -> Choice | None:
    """The first among these, or within a tuple or a slice among them."""
    for item in items:
        found = item if type(item) is Choice else find_choice(parts) if (parts := _parts(item)) else None
        if found is not None:
            return found
    return None


def substituted(item: Any, choice: Choice, value: object) -> object:
    if item is choice:
        return value
    parts = _parts(item)
    new = [substituted(part, choice, value) for part in parts]
    if all(a is b for a, b in zip(new, parts, strict=True)):
        return item
    return slice(*new) if type(item) is slice else tuple(new)


def _parts(item: Any) -> Sequence[object]:
    return item if type(item) is tuple else (item.start, item.stop, item.step) if type(item) is slice else ()


class MaybeSet(Conflict):
    """An attribute or a cell that only some paths have set. Loading it is a check that the run took one of them."""

    def __init__(self, name: str, is_set: object, value: object) -> None:
        super().__init__(f"{name} is not set on the path that this input takes")
        self._name, self.is_set, self._value = name, is_set, value

    @staticmethod
    def parts_of(attributes: Mapping[Any, object], key: object) -> tuple[object, object]:
        """Whether one is set, and its value."""
        item = attributes.get(key, ABSENT)
        if isinstance(item, MaybeSet):
            return item.is_set, item._value
        return (ABSENT if key in attributes else False, item) if item is ABSENT else (True, item)

    def with_parts(self, is_set: object, value: object) -> "MaybeSet":
        new = MaybeSet(self._name, is_set, value)
        active().watch(new, new.chosen)
        return new

    def chosen(self) -> object:
        check(self.is_set, AttributeError(self.message))
        return resolve(self._value)
