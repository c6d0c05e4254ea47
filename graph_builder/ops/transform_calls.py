"""The calls that gradients, batching rules and decompositions get from the transforms.

Every operator's module imports these, so the dataclasses generate no methods but `__init__`, which saves a millisecond.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from graph_builder.dims import Size
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call, UnknownError
from graph_builder.ops.operands import Operand

Step: TypeAlias = Callable[..., Sequence[Operand]]


@dataclass(eq=False, repr=False)
class Selected:
    """A gradient that counts only where the condition is `taken`, and is 0 elsewhere.

    The mask is applied as late as possible, so that the infinite gradient of a branch that was not taken makes no NaN.
    """

    gradient: Operand
    condition: Operand
    taken: bool


@dataclass(eq=False, repr=False)
class IndexedSlices:
    """A sparse gradient: seen as `[a, length, b]`, it is zeros, to which `updates[:, i]` is added at `positions[i]`."""

    length: Size
    positions: Operand
    updates: Operand


Gradients: TypeAlias = Operand | Sequence[Operand | Selected | IndexedSlices | None] | None


class TransformWriter(Protocol):
    """What these calls need from a transform, beyond a writer."""

    def repeat(self, call: Call, inputs: Sequence[object], attrs: dict[str, object]) -> list[Operand]: ...

    def can_compute(self, sizes: Sequence[object] | None) -> bool: ...

    def body(self, call: Call) -> list[Operand] | None: ...

    def scan(self, step: Step, states: Sequence[Operand], xs: Sequence[Operand], reverse: bool) -> list[Operand]: ...

    def loop(self, trips: object, going: object, carried: Sequence[Operand], step: Step) -> list[Operand]: ...


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class TransformCall(Call):
    """A call that a transform rewrites. Decompositions get it, and `Backward` and `Batch` extend it."""

    transform: TransformWriter

    def again(self, *inputs: object, **changed: object) -> list[Operand]:
        """The same version of the same operator on other inputs, with some attributes changed. None leaves one out."""
        return self.transform.repeat(self, inputs, self.attrs | changed)

    def others(self, start: int = 1) -> list[Operand | None]:
        """The inputs from this one on."""
        return [self.optional(index) for index in range(start, len(self.inputs))]

    def scan(
        self, step: Step, states: Sequence[Operand], xs: Sequence[Operand], reverse: bool = False
    ) -> list[Operand]:
        """`step(*states, *slices)` gives the next states, and then what to stack."""
        return self.transform.scan(step, states, xs, reverse)


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Backward(TransformCall):
    """A call whose gradient is asked for. The gradient of each output has that output's type."""

    wanted: Sequence[bool]
    is_selected: bool  # whether a Where has kept the gradient from parts of the first output, which may then be NaN
    takes_slices: bool  # whether the gradient of the first input may be `IndexedSlices`, as in the body of a loop
    ask_for: Callable[[int], Operand]  # an output, which the node gets if it lacks it
    peers: Callable[[], list[Any]]  # a list that the calls of one pass share if their first inputs are computed alike

    def wants(self, key: int | str) -> bool:
        index = key if isinstance(key, int) else self.schema.positions.get(key, len(self.wanted))
        return index < len(self.wanted) and self.wanted[index]


class Batcher(Protocol):
    """What a `Batch` needs from the transform. It is asked about the values of one row."""

    size: Size

    def is_batched(self, value: Value | None) -> bool: ...

    def shared(self, value: Value) -> Operand: ...

    def stacked(self, value: Value) -> Operand: ...


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Batch(TransformCall):
    """A call for one row, to be written for all rows. Its shapes and axes are those of one row.

    `input` gives what all rows share. For any other input it raises `UnknownError`, and so the rule does not apply.
    """

    batcher: Batcher

    @property
    def size(self) -> Size:
        """The number of rows."""
        return self.batcher.size

    def is_batched(self, key: int | str) -> bool:
        return self.batcher.is_batched(self.operand(key))

    def input(self, key: int | str = 0) -> Operand:
        return self.batcher.shared(self._required(key))

    def rows(self, key: int | str = 0) -> Operand:
        """An input with the rows along a new first axis. One that they share is repeated."""
        return self.batcher.stacked(self._required(key))

    def aligned(self, key: int | str, rank: int) -> Operand:
        """An input that broadcasts against the rows of a value of this rank. One that they share stays as it is."""
        if not self.is_batched(key):
            return self.input(key)
        shape = self.shape(key)
        return self.rows(key).reshape(self.size, *[1] * (rank - len(shape)), *shape)

    def moved(self, name: str = "axis") -> int | list[int] | Operand:
        """An attribute or an input that holds axes, for a tensor with the rows in front."""
        try:
            axes = self.get(name, 0)
        except UnknownError:
            computed = self.input(name)
            return computed + (computed > -1).cast(computed.elem_type)
        return axes + (axes >= 0) if isinstance(axes, int) else [axis + (axis >= 0) for axis in axes]

    def _required(self, key: int | str) -> Value:
        value = self.operand(key)
        if value is None:
            raise UnknownError
        return value
