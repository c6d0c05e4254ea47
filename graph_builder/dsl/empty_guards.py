"""Guards the onnxruntime kernels that fail on empty tensors with an If, which computes that case without them."""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import reduce
from typing import Any

from onnx import TensorProto

from graph_builder.dims import Dim, Size, divide_exactly, same
from graph_builder.dsl.subgraphs import as_value, set_outputs, trace
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.opsets.op_writer import writer_for
from graph_builder.emit.sizes import is_computable
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operand, Operators
from graph_builder.ops.opset_changes import size_along
from graph_builder.types import TensorType, Type

Write = Callable[[], Sequence[Value]]


def guarded_scan(
    emitter: Emitter,
    states: Sequence[Any],
    scanned: Sequence[Value],
    write: Write,
    positive: Collection[Size | None] = (),
) -> Sequence[Value]:
    """The results of the Scan that `write` emits, guarded for a length of 0. The sizes in `positive` are not 0."""
    lengths = {value.shape[0] if value.shape else value: value for value in scanned}
    sizes = [size for size in lengths if size is not None and not isinstance(size, Value)]
    if any(is_positive(emitter, size, positive) for size in sizes):
        return write()

    def without_steps(types: Sequence[Type | None]) -> list[Value]:
        last = [as_value(emitter, *pair) for pair in zip(states, map(_elem_type, types), strict=False)]
        return [*last, *(zeros(emitter, type_) for type_ in types[len(states) :])]

    op = Operators(writer_for(emitter))
    # Lengths that differ reach the Scan, which refuses them.
    total = reduce(operator.add, (size_along(op.wrap(value), 0) for value in lengths.values()))
    return unless_zero(emitter, total, write, without_steps)


def unless_zero(
    emitter: Emitter, size: Operand, write: Write, otherwise: Callable[[Sequence[Type | None]], Sequence[Value]]
) -> Sequence[Value]:
    """Emits `write()` if the size is above 0, and else `otherwise(types)`, with the types of `write`'s results."""
    mark = emitter.mark()
    then, results = trace(emitter, "then", (), write)
    types = [emitter.inference.symbols.outside(then, value.type) for value in results]
    if same(size.value.content, (0,)):
        emitter.rollback(mark)
        return otherwise(types)
    set_outputs(emitter, then, results)
    empty, results = trace(emitter, "else", (), lambda: otherwise(types))
    set_outputs(emitter, empty, results)
    return emitter.call("", "If", [(size > 0).value], {"then_branch": then, "else_branch": empty})


def guarded_size(condition: Value) -> Size | None:
    """The size that a condition such as that of `unless_zero` tests for being above 0."""
    node = condition.producer
    if node is None or (node.domain, node.op_type) != ("", "Greater"):
        return None
    size, bound = (value and value.content for value in node.inputs)
    return size[0] if size and bound == (0,) else None


def is_positive(emitter: Emitter, size: Size, positive: Collection[Size | None] = ()) -> bool:
    """Whether a size is known to be above 0, given that those in `positive` are."""
    if isinstance(size, int):
        return size > 0
    is_factor = any(isinstance(each, Dim) and divide_exactly(each, size) is not None for each in positive)
    return is_factor or emitter.inference.assumptions.decide(size > 0) is True


def zeros(emitter: Emitter, type_: Type | None, unknown: Value | int = 0) -> Value:
    """Zeros of a type. `unknown` replaces each size that only the skipped nodes could compute."""
    shape = type_.shape if isinstance(type_, TensorType) and type_.shape is not None else [0]
    op, elem_type = Operators(writer_for(emitter)), _elem_type(type_)
    known = [size if is_computable(emitter, size) else unknown for size in shape]
    # As scalars, since onnxruntime logs a warning where a branch reads both an Expand and the vector that is its shape.
    sizes = [op.literal(size) if isinstance(size, Dim) else size for size in known]
    return op.Expand(op.literal("" if elem_type == TensorProto.STRING else 0, elem_type), sizes).value


def _elem_type(type_: Type | None) -> int:
    return type_.elem_type if isinstance(type_, TensorType) else 0
