"""A record of the calls that a trace saw, which can be run again on inputs of other sizes."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from graph_builder.dims import substitute
from graph_builder.frontends.torch.aliases import Alias, Number, flattened, map_nested
from graph_builder.frontends.torch.arguments import run_on_examples
from graph_builder.frontends.torch.guards import input_sizes
from graph_builder.frontends.torch.registry import Operator


class _Slot:
    """Stands for a tensor that the calls compute, so that the tape keeps no example alive."""


class _Entry(NamedTuple):
    op: Operator
    arguments: list[Any]
    results: list[Any]


class Tape:
    def __init__(self, inputs: Sequence[Alias]) -> None:
        self._slots: WeakKeyDictionary[Alias, _Slot] = WeakKeyDictionary()
        self._shapes = [each.read().shape for each in inputs]
        self._inputs = self._new_slots(inputs)
        self._entries: list[_Entry] = []
        self._outputs: list[Any] = []

    def record(self, op: Operator, arguments: list[Any], results: Any) -> None:
        self._entries.append(_Entry(op, self._recorded(arguments), self._new_slots(flattened(results))))

    def finish(self, results: list[Any]) -> None:
        self._outputs = self._recorded(results)

    def replay(self, tensors: Sequence[Any]) -> list[Any]:
        """Raises for a number that does not follow from the inputs' sizes."""
        values = dict(zip(self._inputs, tensors, strict=True))
        sizes = input_sizes(self._shapes, tensors)

        def load(item: Any) -> Any:
            if type(item) is Number:
                return int(substitute(item.read(), sizes))
            return values[item] if type(item) is _Slot else item

        for op, arguments, results in self._entries:
            values.update(zip(results, flattened(run_on_examples(op, map_nested(load, arguments))), strict=True))
        return list(map(load, self._outputs))

    def _new_slots(self, items: Sequence[Any]) -> list[Any]:
        return [self._slots.setdefault(each, _Slot()) if type(each) is Alias else None for each in items]

    def _recorded(self, items: list[Any]) -> list[Any]:
        return list(
            map_nested(lambda each: self._slots.get(each, each.example) if type(each) is Alias else each, items)
        )
