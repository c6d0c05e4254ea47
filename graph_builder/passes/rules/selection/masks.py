"""Selecting by a mask, where onnxruntime's kernels branch on each element or grow a list."""

from typing import Any

import numpy as np

from graph_builder.dims import same
from graph_builder.dsl.control import cond
from graph_builder.dsl.var import Var
from graph_builder.ops import Trait, having
from graph_builder.passes.queries import inputs_of, is_exclusive, made_by, number, same_op
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.reshapes import viewed
from graph_builder.passes.rules.selection.gathers import index_arrays, merged_rows
from graph_builder.passes.rules.selection.operands import are_many, flat, selects, shaped
from graph_builder.passes.rules.typed_op import op

_ORDERINGS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_PASSING_ON = ("Not", "And", "Or", "Xor", "Expand", "Concat", "Slice", *having(Trait.RESHAPES))


def _is_irregular(mask: Var, depth: int = 5) -> bool:
    """Whether a mask is likely to defeat branch prediction. A test for NaN or for one float seldom holds."""
    node = made_by(mask, "Equal", *_ORDERINGS, *_PASSING_ON)
    if node is None:
        return mask.value.producer is None and mask.value.tensor is None
    operands = [each for each in inputs_of(mask, node) if each is not None]
    if node.op_type in _PASSING_ON:
        return depth > 0 and any(_is_irregular(each, depth - 1) for each in operands if each.dtype == bool)
    if node.op_type == "Equal" and operands[0].dtype is not None and operands[0].dtype.kind == "f":
        return False
    # Sizes and positions give long runs.
    return not any(made_by(viewed(each) if viewed(each) is not None else each, "Range", "Shape") for each in operands)


@selects(lambda mask, a, b: op.Where(mask, a, b))
def select_without_branches(mask: Var, a: Var, b: Var, *, matched: Var) -> Var | None:
    """Where takes 1 ns for an element if the mask has long runs, and else up to 6. This always takes 1."""
    is_full = [same(each.shape, mask.shape) for each in (b, a)]
    if not any(is_full) or not same(mask.shape, matched.shape) or not _is_irregular(mask):
        return None
    if not all(full or same(each.size, 1) for each, full in zip((b, a), is_full, strict=True)):
        return None
    index = op.Flatten(mask, axis=0).astype(np.int32)
    rows = [
        op.Flatten(each, axis=0) if full else op.Expand(op.Flatten(each, axis=0), op.Shape(index))
        for each, full in zip((b, a), is_full, strict=True)
    ]
    found = op.GatherElements(op.Concat(*rows, axis=0), index, axis=0)
    return shaped(found, matched, (mask, 0, mask.ndim))


def _true_positions(mask: Var) -> Var:
    """NonZero takes 9 ns for each element that it finds, and Compress about 2."""
    return op.Compress(op.Range(0, op.Size(mask), 1), flat(mask))


def _found_by(indices: Var) -> Var | None:
    """The mask of a NonZero."""
    node = made_by(indices, "NonZero")
    mask = inputs_of(indices, node)[0] if node else None
    return mask if mask is not None and mask.dtype == bool and mask.shape and are_many(mask.shape) else None


def _gathered(x: Var, mask: Var | None) -> Var | None:
    if mask is None or not same(mask.shape, x.shape[: mask.ndim]) or (rows := merged_rows(x, mask.ndim)) is None:
        return None
    return op.Gather(rows, _true_positions(mask))


@selects(lambda x, index: op.GatherND(x, index))
def gather_by_mask(x: Var, index: Var) -> Var | None:
    """`x[mask]` and `x[mask.nonzero()]`."""
    node = made_by(index, "Transpose", "Concat")
    if node is None or index.ndim != 2:
        return None
    if node.op_type == "Transpose":
        return _gathered(x, _found_by(inputs_of(index, node)[0])) if node.attrs.get("perm") != (0, 1) else None
    picks = [made_by(each, "Gather") for each in index_arrays(inputs_of(index, node)) or ()]
    rows = [inputs_of(index, pick) for pick in picks if pick and not pick.attrs.get("axis")]
    mask = _found_by(rows[0][0]) if rows else None
    if mask is None or not same((len(picks), index.shape[1]), (mask.ndim, mask.ndim)):
        return None
    in_order = [(rows[0][0].value, axis) for axis in range(mask.ndim)]
    return _gathered(x, mask) if [(found.value, number(axis)) for found, axis in rows] == in_order else None


@rule(lambda mask: op.NonZero(mask), since=15)
def compress_positions(mask: Var, *, matched: Var) -> Var | None:
    return op.Unsqueeze(_true_positions(mask), axes=[0]) if mask.ndim == 1 and _found_by(matched) is not None else None


def _reapplied(result: Var, operand: Var) -> Var:
    """`result`, computed again where nodes are being written, if it is a reduction of `operand` for one reader."""
    node = made_by(result, "ReduceMax", "ArgMax")
    if node is None or node.inputs[0] is not operand.value or not is_exclusive(result):
        return result
    return same_op(result)(*inputs_of(result, node), **node.attrs)


@rule(lambda any_nan, special, usual: op.Where(op.Cast(any_nan, to=9), special, usual), since=15)
def skip_nan_handling(any_nan: Var, special: Var, usual: Var, *, matched: Var) -> Any:
    """An extreme along an axis looks for NaN in each row. One test of the whole tensor shows that there is none."""
    node = made_by(any_nan, "ReduceMax")
    flags = inputs_of(any_nan, node)[0] if node else None
    cast = made_by(flags, "Cast")
    if flags is None or cast is None or not made_by(inputs_of(flags, cast)[0], "IsNaN") or flags.dtype != np.uint8:
        return None
    if flags.shape is None or not are_many(flags.shape) or usual.shape is None or not same(usual.shape, matched.shape):
        return None
    if not made_by(special, "ArgMax") and not are_many(usual.shape):
        return None
    return cond(
        op.ReduceMax(flags, keepdims=0).astype(bool),
        lambda: op.Where(_reapplied(any_nan, flags).astype(bool), _reapplied(special, flags), usual),
        lambda: usual,
    )
