"""`BatchValues`: the environment that maps each value of the unbatched graph to its counterpart in the batched one."""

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
from graph_builder.transforms.batching.batched_tensor import BatchedTensor
from graph_builder.transforms.dependence import in_order
from graph_builder.transforms.replay import Replay
from graph_builder.transforms.transform_builder import TransformBuilder
from graph_builder.types import TensorType


class Ragged(NamedTuple):
    """A value that no tensor can hold for all rows: a sequence, or one whose shape depends on the row's numbers.

    It is computed in a loop over the rows, together with the first values after it that a tensor can hold.
    """

    cause: Node


class Predicate:
    """The values for which a test holds, as a container."""

    def __init__(self, test: Callable[[Value], bool]) -> None:
        self._test = test

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and self._test(value)


@dataclass
class BatchValues:
    """A row is one element of the batch. A value that `known` lacks is captured from outside, and is unbatched.

    With `prefers_merges`, the batch is merged into an existing axis wherever that costs no more than a new axis.
    """

    builder: TransformBuilder
    size: Size
    prefers_merges: bool = False
    known: ChainMap[Value | None, Value | BatchedTensor | Ragged] = field(default_factory=ChainMap)
    looped: dict[str, None] = field(default_factory=dict)  # the operators that had to be looped over
    copies: dict[Node, Node] = field(default_factory=dict)  # of the nodes that stayed as they were

    def within(self) -> BatchValues:
        """A nested scope, for a subgraph."""
        return replace(self, known=self.known.new_child(), copies={})

    def is_batched(self, value: Value | None) -> bool:
        return isinstance(self.known.get(value), (BatchedTensor, Ragged))

    def is_ragged(self, value: Value | None) -> bool:
        return isinstance(self.known.get(value), Ragged)

    def shared(self, value: Value) -> Operand:
        found = self.known.get(value, value)
        if not isinstance(found, Value):
            raise UnknownError
        return self.builder.op.wrap(found)

    def rows(self, value: Value) -> BatchedTensor:
        """A value in batched form. An unbatched one is broadcast."""
        found = self.known.get(value, value)
        if isinstance(found, BatchedTensor):
            return found
        if isinstance(found, Ragged):
            self.loop([value], found.cause)
            return self.rows(value)
        _check_tensor(value)
        op, rows = self.builder.op, self.empty(value)
        if value.shape is None:
            return rows.keep(
                rows.layout_with_axis(0), op.Expand(found, op.Concat([self.size], op.Shape(found), axis=0))
            )
        return rows.keep(rows.layout_with_axis(0), spread(op.wrap(found), (self.size, *rows.shape)))

    def stacked(self, value: Value) -> Operand:
        rows = self.rows(value)
        return rows.tensor(rows.layout_with_axis(0))

    def empty(self, value: Value) -> BatchedTensor:
        return BatchedTensor(self.builder, self.size, value, {})

    def bind(self, value: Value, tensor: Operand, axis: int = 0) -> None:
        """Maps a value to a tensor that has the batch along this axis."""
        rows = self.empty(value)
        self.known[value] = rows.keep(rows.layout_with_axis(axis), tensor)

    def share(self, value: Value, tensor: Operand) -> None:
        self.known[value] = self.builder.with_type(tensor, value.type).value

    def loop(self, values: Sequence[Value], cause: Node) -> None:
        """Computes ragged values for one row after the other, and stacks them."""
        for value in values:
            _check_tensor(value)
        builder, op = self.builder, self.builder.op
        nodes, sources = ancestry(values, Predicate(lambda value: not self.is_ragged(value)))
        tensors = {value: self.stacked(value) for value in sources if self.is_batched(value)}

        def one_of(x: Operand, row: Operand) -> Operand:
            """onnxruntime's Gather loses strings."""
            return (
                op.Squeeze(op.Slice(x, [row], [row + 1]), [0])
                if x.elem_type == TensorProto.STRING
                else op.Gather(x, row)
            )

        def on_row(*rows: Operand) -> list[Operand]:
            given = {value: builder.with_type(x, value.type) for value, x in zip(tensors, rows, strict=True)}
            replay = Replay(builder, {value: (given.get(value) or self.shared(value)).value for value in sources})
            replay.all(in_order(nodes))
            return [op.wrap(replay[value]) for value in values]

        def step(row: Operand, condition: Operand, *spare: Operand) -> list[Operand]:
            return [condition, *spare, *on_row(*(one_of(x, row) for x in tensors.values()))]

        self.looped[cause.op_type] = None
        if tensors and any(value.elem_type == TensorProto.STRING for value in values):
            results = builder.scan(on_row, [], list(tensors.values()))  # in 1.23, a Loop that stacks strings crashes
        else:
            spare = [op.literal(0.0)] if op.opset < 11 else []  # there a Loop needs a loop-carried value
            results = builder.loop(self.size, True, spare, step)[len(spare) :]
        for value, result in zip(values, results, strict=True):
            self.bind(value, result)


def _check_tensor(value: Value) -> None:
    if value.type is not None and not isinstance(value.type, TensorType):
        raise UnsupportedError(f"{value.name!r} is {value.type}, and only tensors can hold a batch.")
