"""`BatchValues`: what has become of each value of the row, in the graph that computes all rows."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from onnx import TensorProto

from graph_builder.dims import Size
from graph_builder.errors import UnsupportedError
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.ops.call import UnknownError
from graph_builder.ops.operands import Operand
from graph_builder.ops.tensor_ops import spread
from graph_builder.transforms.batching.batched_tensor import Rows
from graph_builder.transforms.dependence import in_order
from graph_builder.transforms.replay import Replay
from graph_builder.transforms.transform_builder import Workbench
from graph_builder.types import TensorType


class Uneven(NamedTuple):
    """A value that no tensor can hold for all rows: a sequence, or one whose shape depends on the row's numbers.

    It is computed in a loop over the rows, together with the first values after it that a tensor can hold.
    """

    cause: Node


class Where:
    """The values for which a test holds, as a container."""

    def __init__(self, test: Callable[[Value], bool]) -> None:
        self._test = test

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and self._test(value)


@dataclass
class BatchValues:
    """A value that `known` lacks is from outside, and all rows read it as it is.

    With `folds`, a node stays as it is wherever that costs no more than giving the rows an axis of their own.
    """

    bench: Workbench
    size: Size
    folds: bool = False
    known: ChainMap[Value | None, Value | Rows | Uneven] = field(default_factory=ChainMap)
    looped: dict[str, None] = field(default_factory=dict)  # the operators that had to be looped over
    copies: dict[Node, Node] = field(default_factory=dict)  # of the nodes that stayed as they were

    def within(self) -> BatchValues:
        """For a subgraph. What it learns is forgotten with it."""
        return replace(self, known=self.known.new_child(), copies={})

    def is_batched(self, value: Value | None) -> bool:
        return isinstance(self.known.get(value), (Rows, Uneven))

    def is_uneven(self, value: Value | None) -> bool:
        return isinstance(self.known.get(value), Uneven)

    def shared(self, value: Value) -> Operand:
        found = self.known.get(value, value)
        if not isinstance(found, Value):
            raise UnknownError
        return self.bench.op.wrap(found)

    def rows(self, value: Value) -> Rows:
        """A value for all rows. One that they share is repeated."""
        found = self.known.get(value, value)
        if isinstance(found, Rows):
            return found
        if isinstance(found, Uneven):
            self.loop([value], found.cause)
            return self.rows(value)
        _check_tensor(value)
        op, rows = self.bench.op, self.empty(value)
        if value.shape is None:
            return rows.keep(rows.form_at(0), op.Expand(found, op.Concat([self.size], op.Shape(found), axis=0)))
        return rows.keep(rows.form_at(0), spread(op.wrap(found), (self.size, *rows.shape)))

    def stacked(self, value: Value) -> Operand:
        rows = self.rows(value)
        return rows.tensor(rows.form_at(0))

    def empty(self, value: Value) -> Rows:
        return Rows(self.bench, self.size, value, {})

    def bind(self, value: Value, tensor: Operand, axis: int = 0) -> None:
        """Takes a tensor that has the rows of a value along an axis of their own."""
        rows = self.empty(value)
        self.known[value] = rows.keep(rows.form_at(axis), tensor)

    def share(self, value: Value, tensor: Operand) -> None:
        self.known[value] = self.bench.stating(tensor, value.type).value

    def loop(self, values: Sequence[Value], cause: Node) -> None:
        """Computes uneven values for one row after the other, and stacks them."""
        for value in values:
            _check_tensor(value)
        bench, op = self.bench, self.bench.op
        nodes, sources = ancestry(values, Where(lambda value: not self.is_uneven(value)))
        tensors = {value: self.stacked(value) for value in sources if self.is_batched(value)}

        def one_of(x: Operand, row: Operand) -> Operand:
            """onnxruntime's Gather loses strings."""
            return (
                op.Squeeze(op.Slice(x, [row], [row + 1]), [0])
                if x.elem_type == TensorProto.STRING
                else op.Gather(x, row)
            )

        def step(row: Operand, going: Operand, *spare: Operand) -> list[Operand]:
            given = {value: bench.stating(one_of(x, row), value.type) for value, x in tensors.items()}
            replay = Replay(bench, {value: (given.get(value) or self.shared(value)).value for value in sources})
            replay.all(in_order(nodes))
            return [going, *spare, *(op.wrap(replay[value]) for value in values)]

        self.looped[cause.op_type] = None
        spare = [op.literal(0.0)] if op.opset < 11 else []  # a Loop had to carry something
        for value, result in zip(values, bench.loop(self.size, True, spare, step)[len(spare) :], strict=True):
            self.bind(value, result)


def _check_tensor(value: Value) -> None:
    if value.type is not None and not isinstance(value.type, TensorType):
        raise UnsupportedError(f"{value.name!r} is {value.type}, and only tensors can hold a batch.")
