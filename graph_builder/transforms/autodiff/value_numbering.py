"""Value numbering: values that the same operators compute from the same inputs get one number."""

from collections.abc import Hashable

from graph_builder.ir.value import Value


class ValueNumbering:
    def __init__(self) -> None:
        self._numbers: dict[Value | None, int] = {None: -1}
        self._expressions: dict[Hashable, int] = {}

    def number(self, value: Value | None) -> int:
        pending = [value]
        while pending:
            last = pending.pop()
            if last is None or last in self._numbers:
                continue
            if missing := [
                each for each in (last.producer.inputs if last.producer else ()) if each not in self._numbers
            ]:
                pending += [last, *missing]
            else:
                self._numbers[last] = self._expressions.setdefault(self._expression(last), len(self._expressions))
        return self._numbers[value]

    def _expression(self, value: Value) -> Hashable:
        node = value.producer
        if node is None or node.subgraphs:
            return value
        inputs = tuple(self._numbers[each] for each in node.inputs)
        return node.domain, node.op_type, inputs, frozenset(node.attrs.items()), node.outputs.index(value)
