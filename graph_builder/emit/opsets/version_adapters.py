"""Version adapters: applies the changes of an operator between a call's version and the target opset."""

from collections.abc import Iterable, Sequence

from graph_builder.errors import OpsetError
from graph_builder.ir.attributes import AttributeRef
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.registry import Change, Results, operator_of
from graph_builder.schemas import Schema


def changes_between(schema: Schema, opset: int) -> list[Change]:
    """The changes from a schema's version to an opset, in the order in which they apply."""
    changes = operator_of(schema).changes
    if schema.since <= opset:
        upward = (change for change in changes if change.upward and schema.since < change.since <= opset)
        return sorted(upward, key=lambda change: change.since)
    downward = (change for change in changes if change.downward and opset < change.since <= schema.since)
    return sorted(downward, key=lambda change: -change.since)


def apply_changes(call: Call, changes: Iterable[Change]) -> list[Value] | None:
    """The results, if a change emitted nodes for them. None if the changes only edited the call."""
    for change in changes:
        call.attrs = _Attributes(call.attrs)
        try:
            results = values_of(change.write(call))
        except UnknownError:
            reason = "a shape or an input that is known only when the model runs"
            raise OpsetError(f"it changed in opset {change.since}, in a way that depends on {reason}.") from None
        if results is not None:
            return results[: call.count]
    call.attrs = dict(call.attrs)
    return None


def values_of(results: Results) -> list[Value] | None:
    """The values that a body or a change returned, up to the first omitted output."""
    if results is None:
        return None
    operands: Sequence[Operand | None] = [results] if isinstance(results, Operand) else results
    values = []
    for operand in operands:
        if operand is None:
            break
        values.append(operand.value)
    return values


class _Attributes(dict[str, object]):
    """Attributes that raise when a reference to a function's attribute is read.

    A change may forward one, but must not depend on its value.
    """

    def _check(self, name: str) -> None:
        if isinstance(reference := super().get(name), AttributeRef):
            raise OpsetError(f"its meaning changed, and its {name} is the function's attribute {reference.name!r}.")

    def __getitem__(self, name: str) -> object:
        self._check(name)
        return super().__getitem__(name)

    def get(self, name: str, default: object = None) -> object:
        self._check(name)
        return super().get(name, default)

    def pop(self, name: str, *default: object) -> object:
        self._check(name)
        return super().pop(name, *default)

    def setdefault(self, name: str, default: object = None) -> object:
        self._check(name)
        return super().setdefault(name, default)
