"""The edits that workarounds are made of. None changes what the model computes."""

from collections.abc import Callable
from typing import TypeAlias

from graph_builder.ir.node import Node
from graph_builder.ir.splicing import substitute
from graph_builder.ops.writing import Operand, Operators

Edit: TypeAlias = Callable[[Operators, Node], None]  # new nodes go in front of the node


def barrier(index: int) -> Edit:
    """A `Reshape` of an input to its own shape. It copies no data, and no pattern matches across it."""

    def edit(op: Operators, node: Node) -> None:
        x = _operands(op, node)[index]
        shape = x.value.shape
        # Without `allowzero`, a 0 copies the size of its axis.
        node.replace_input(index, op.Reshape(x, op.Shape(x) if shape is None else [0] * len(shape)).value)

    return edit


def transpose_barrier(index: int) -> Edit:
    """The same after a Transpose, which would absorb a plain `Reshape`. It does not absorb a `Flatten`."""

    def edit(op: Operators, node: Node) -> None:
        x = _operands(op, node)[index]
        flat = op.Flatten(x, axis=1)
        is_matrix = len(x.value.shape or ()) == 2
        node.replace_input(index, (flat if is_matrix else op.Reshape(flat, op.Shape(x), allowzero=1)).value)

    return edit


def replacement(write: Callable[..., Operand | list[Operand]]) -> Edit:
    """`write(op, *inputs)` gives what takes the place of the node's outputs."""

    def edit(op: Operators, node: Node) -> None:
        written = write(op, *_operands(op, node))
        results = [each.value for each in (written if isinstance(written, list) else [written])]
        made = {value.producer for value in results if value.producer}
        for each in made:
            each.annotate_like(node)
            each.name = node.name
        substitute(node.outputs, results, made)
        node.destroy()

    return edit


def _operands(op: Operators, node: Node) -> list[Operand]:
    return [op.wrap(value) for value in node.inputs if value]
