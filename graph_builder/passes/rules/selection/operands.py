"""What the selection rules share: which nodes are worth more nodes, and reshapes that need no symbol's value."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size
from graph_builder.dsl.var import Var
from graph_builder.ir.node import Node
from graph_builder.ops import Trait, having
from graph_builder.passes.queries import inputs_of, is_constant, made_by
from graph_builder.passes.rules.built_in import BuiltIn, rule
from graph_builder.passes.rules.reshapes import view_as
from graph_builder.passes.rules.typed_op import op
from graph_builder.rewrite.rule import Function
from graph_builder.types import Array

SHORT = 8  # up to this size, an axis costs more for each row than for its elements
_MANY = 2048  # steps of some nanoseconds each, which outweigh a few more nodes
_BATCH = 64
_ELEMENTWISE = ("Cast", *having(Trait.BROADCASTS | Trait.UNARY | Trait.RESHAPES))
# Types that every kernel here takes. A node between two of float16 would add a rounding.
_TYPES = frozenset(getattr(TensorProto, name) for name in ("BOOL", "UINT8", "INT32", "INT64", "FLOAT", "DOUBLE"))


def are_many(shape: Sequence[Size | None]) -> bool:
    """A free size is taken to be large, but for a batch of images. Where it is not, a few nodes cost microseconds."""
    if len(shape) >= 4 and not isinstance(shape[0], int):
        shape = (_BATCH, *shape[1:])
    fixed = [size for size in shape if isinstance(size, int)]
    return len(fixed) < len(shape) or math.prod(fixed) >= _MANY


def is_short(size: Size) -> bool:
    return isinstance(size, int) and 1 < size <= SHORT


def selects(*patterns: Function, screen: Callable[[Node], bool] | None = None) -> Callable[[Function], BuiltIn]:
    """A rule for a node with a large result, whose operands' ranks are known."""

    def is_candidate(node: Node) -> bool:
        result = node.outputs[0]
        if result.shape is None or result.elem_type not in _TYPES or (screen and not screen(node)):
            return False
        return are_many(result.shape) and all(
            value.shape is not None and value.elem_type in _TYPES for value in node.inputs if value
        )

    return rule(*patterns, since=15, screen=is_candidate)


def counts_positions(x: Var, depth: int = 5) -> bool:
    """Whether `x` is computed from ranges and constants alone."""
    node = made_by(x, "Range", *_ELEMENTWISE)
    if node is None or node.op_type == "Range":
        return node is not None
    computed = [each for each in inputs_of(x, node) if each is not None and not is_constant(each)]
    return depth > 0 and all(counts_positions(each, depth - 1) for each in computed)


def flat(x: Var) -> Var:
    return x if x.ndim == 1 else op.Reshape(x, [-1])


def shaped(x: Var, like: Var, *parts: tuple[Var, int, int] | list[int]) -> Var:
    """`x` in the shape of `like`. Its `parts` are lists of sizes, and the axes of other Vars from a start to an end."""
    if (viewed := view_as(x, like.shape)) is not None:
        return viewed
    return op.Reshape(x, shape_from(*parts), allowzero=1)


def shape_from(*parts: tuple[Var, int, int] | list[int]) -> Var | Array:
    sizes: list[Var | Array] = [
        np.array(part, np.int64) if isinstance(part, list) else op.Shape(part[0], start=part[1], end=part[2])
        for part in parts
        if (part if isinstance(part, list) else part[1] < part[2])
    ]
    return sizes[0] if len(sizes) == 1 else op.Concat(*sizes, axis=0)
