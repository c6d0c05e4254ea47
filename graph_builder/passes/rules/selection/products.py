"""Sums of products, by MatMul where it has matrices to work on, and elementwise where it has not."""

import math
from typing import Any

import numpy as np

from graph_builder.dims import at_least, same
from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.infer.discontinuities import Rounding
from graph_builder.ir.node import Node
from graph_builder.passes.queries import any_call, inputs_of, ints_of, is_constant, is_exclusive, made_by
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.selection.operands import are_many, shaped
from graph_builder.passes.rules.typed_op import op

_TINY = 32  # products in one MatMul of a stack. Its call takes as long as 100 do elementwise
_MAKING_TABLES = ("GatherElements", "Reshape", "Unsqueeze", "Mod", "Mul", "Range")
_LONGEST_SUM = 256  # MatMul adds in sequence, which for more terms is less exact than ReduceSum


def _are_floats(*operands: Var) -> bool:
    return all(x.shape is not None and None not in x.shape and x.dtype in (np.float32, np.float64) for x in operands)


def _gives_a_scalar(node: Node) -> bool:
    return node.outputs[0].shape == ()


@rule(lambda a, b: op.MatMul(a, b), since=15, screen=_gives_a_scalar, rounding=Rounding.REGROUPED)
def dot_by_sum(a: Var, b: Var) -> Var | None:
    """Of two vectors, MatMul takes one element at a time."""
    if not _are_floats(a, b) or not a.ndim == b.ndim == 1 or not are_many(a.shape):
        return None
    b = b if same(a.shape, b.shape) else op.Reshape(b, op.Shape(a), allowzero=1)  # Mul would broadcast a length of 1
    return op.ReduceSum(op.Mul(a, b), keepdims=0)


def _gives_tiny_matrices(node: Node) -> bool:
    sizes = (node.outputs[0].shape or ())[-2:]
    return all(isinstance(size, int) and size <= _TINY for size in sizes)


@rule(lambda a, b: op.MatMul(a, b), since=15, screen=_gives_tiny_matrices, rounding=Rounding.REGROUPED)
def tiny_matrices_by_entry(a: Var, b: Var, *, matched: Var) -> Var | None:
    """With the stack as the last axis, each entry of all the matrices is one vector."""
    if not _are_floats(a, b) or a.ndim < 2 or b.ndim < 3 or not are_many(stack := b.shape[:-2]):
        return None
    (m, k), n = a.shape[-2:], b.shape[-1]
    is_tiny = isinstance(m, int) and isinstance(k, int) and isinstance(n, int) and 0 < m * k * n <= _TINY
    is_paired = same(a.shape[:-2], stack) or at_least(1, math.prod(a.shape[:-2]))
    if not is_tiny or not is_paired or not same(b.shape[-2], k) or not same(matched.shape, (*stack, m, n)):
        return None
    left, right = (op.Transpose(op.Reshape(x, [-1, math.prod(x.shape[-2:])])) for x in (a, b))
    terms = op.Mul(op.Reshape(left, [m, k, 1, -1]), op.Reshape(right, [k, n, -1]))
    entries = op.Reshape(op.Sum(*op.Split(terms, [1] * k, axis=1, outputs=k)) if at_least(k, 2) else terms, [m * n, -1])
    return shaped(op.Transpose(entries), matched, (b, 0, len(stack)), [m, n])


def _is_table(x: Var, depth: int = 8) -> bool:
    """Whether it is computed from constants alone, which a runtime does on loading."""
    node = made_by(x, *_MAKING_TABLES) if depth else None
    return node is not None and all(is_constant(each) or _is_table(each, depth - 1) for each in inputs_of(x, node))


def _windowed_transform(x: Var, window: Var, cos: Var, sin: Var) -> tuple[Var, Var]:
    frames = op.Mul(x, window)
    return op.MatMul(frames, cos), op.MatMul(frames, sin)


def _may_read_a_table(node: Node) -> bool:
    source = node.inputs[-1].producer if node.inputs and node.inputs[-1] else None
    return source is not None and source.op_type in _MAKING_TABLES


@rule(_windowed_transform, since=15, screen=_may_read_a_table, rounding=Rounding.REGROUPED)
def fold_window_into_tables(x: Var, window: Var, cos: Var, sin: Var) -> tuple[Var, ...] | None:
    """The matrices of a Fourier transform stay out of the file, so they are no weights to fuse a factor into."""
    if not is_constant(window) or not _are_floats(x, window, cos, sin) or not same(x.shape[-1:], window.shape):
        return None
    if not all(table.ndim == 2 and same(table.shape[:1], window.shape) and _is_table(table) for table in (cos, sin)):
        return None
    return tuple(op.MatMul(x, table * window[:, None]) for table in (cos, sin))


@rule(any_call("ReduceSum"), since=15, after=("Mul",), rounding=Rounding.REGROUPED)
def sum_by_matmul(terms: Var, *axes: Var, matched: Var, **attributes: Any) -> Var | None:
    """Where the factors share no axis but the summed one, the broadcast product need not be stored."""
    product, node = made_by(terms, "Mul"), matched.value.producer
    if not product or not node or not is_exclusive(terms) or not _are_floats(*(factors := inputs_of(terms, product))):
        return None
    summed = ints_of(matched, node, "axes") or ()
    if len(summed) != 1 or not isinstance(summed[0], int) or not are_many(terms.shape):
        return None
    axis = summed[0] % terms.ndim
    # The axes of the product that each factor has. A free size may be 1 where the other factor's is not.
    a, b = ([at for at, size in enumerate(x.shape, terms.ndim - x.ndim) if not same(size, 1)] for x in factors)
    sizes = [[size for size in x.shape if not same(size, 1)] for x in factors]
    if {*a} & {*b} != {axis} or len(a) == len(b) == 1 or not at_least(_LONGEST_SUM, terms.shape[axis]):
        return None
    if not same(sizes, [[terms.shape[at] for at in own] for own in (a, b)]):
        return None
    kept = sorted({*a, *b} - {axis})
    total = xp.einsum(factors[0].reshape(sizes[0]), a, factors[1].reshape(sizes[1]), b, kept)
    return total.reshape(matched.shape)
