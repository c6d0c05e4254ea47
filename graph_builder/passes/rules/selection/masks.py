"""Selecting by a mask, where onnxruntime's kernels branch on each element or grow a list."""

from typing import Any

import numpy as np

from graph_builder.dims import same
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.control import cond
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import reaches
from graph_builder.ops import Trait, having
from graph_builder.passes.queries import inputs_of, made_by, number, same_op
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.selection.gathers import index_arrays, merged_rows
from graph_builder.passes.rules.selection.operands import are_many, counts_positions, flat, selects, shaped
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
    return not any(map(counts_positions, operands))  # which give long runs


def _has_full_mask(node: Node) -> bool:
    return node.inputs[0] is not None and same(node.inputs[0].shape, node.outputs[0].shape)


@selects(lambda mask, a, b: op.Where(mask, a, b), screen=_has_full_mask)
def select_without_branches(mask: Var, a: Var, b: Var, *, matched: Var) -> Var | None:
    """Where takes 1 ns for an element if the mask has long runs, and else up to 6. This always takes 1."""
    is_full = [same(each.shape, mask.shape) for each in (b, a)]
    if not any(is_full) or not _is_irregular(mask):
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


def _only_gathers(indices: Var) -> bool:
    """Whether GatherND alone needs what a NonZero found. If a scatter does too, the mask would be searched twice."""

    def rearranges(node: Node, index: int) -> bool:
        return node.op_type == "Concat" or (index == 0 and node.op_type in ("Transpose", "Gather", "Unsqueeze"))

    def needs_them(node: Node, index: int) -> bool:
        return not rearranges(node, index) and (node.op_type, index) != ("GatherND", 1)

    return not reaches(indices.value, needs_them, rearranges, too_far=True)


def _gathered(x: Var, indices: Var) -> Var | None:
    mask = _found_by(indices)
    if mask is None or not same(mask.shape, x.shape[: mask.ndim]) or not _only_gathers(indices):
        return None
    rows = merged_rows(x, mask.ndim)
    return None if rows is None else op.Gather(rows, _true_positions(mask))


@selects(lambda x, index: op.GatherND(x, index))
def gather_by_mask(x: Var, index: Var) -> Var | None:
    """`x[mask]` and `x[mask.nonzero()]`."""
    node = made_by(index, "Transpose", "Concat")
    if node is None or index.ndim != 2:
        return None
    if node.op_type == "Transpose":
        return _gathered(x, inputs_of(index, node)[0]) if node.attrs.get("perm") != (0, 1) else None
    picks = [made_by(each, "Gather") for each in index_arrays(inputs_of(index, node)) or ()]
    rows = [inputs_of(index, pick) for pick in picks if pick and not pick.attrs.get("axis")]
    mask = _found_by(rows[0][0]) if rows else None
    if mask is None or not same((len(picks), index.shape[1]), (mask.ndim, mask.ndim)):
        return None
    in_order = [(rows[0][0].value, axis) for axis in range(mask.ndim)]
    return _gathered(x, rows[0][0]) if [(found.value, number(axis)) for found, axis in rows] == in_order else None


def _only_ends_are_read(positions: Var) -> bool:
    """Whether each reader takes the first or the last of the positions that NonZero found in a vector."""
    for reader, _ in positions.value.uses:
        result = Var(emitter_of(positions), reader.outputs[0])
        if not made_by(result, "Gather", "Squeeze") or reader.inputs[0] is not positions.value:
            return False
        if positions.ndim == 2:
            if not same(result.shape, positions.shape[1:]) or not _only_ends_are_read(result):
                return False
        elif reader.op_type != "Gather" or number(inputs_of(result, reader)[1]) not in (0, -1):
            return False
    return not positions.value.is_public()


@rule(lambda mask: op.NonZero(mask), since=15)
def find_positions(mask: Var, *, matched: Var) -> Var | None:
    if mask.ndim != 1 or _found_by(matched) is None:
        return None
    return None if _only_ends_are_read(matched) else op.Unsqueeze(_true_positions(mask), axes=[0])


@rule(lambda positions, end: op.Gather(positions, end), since=15, after=("Gather", "Squeeze"))
def search_for_end(positions: Var, end: Var) -> Var | None:
    """`np.flatnonzero(mask)[0]` and `[-1]`."""
    row = made_by(positions, "Gather", "Squeeze")
    found = inputs_of(positions, row)[0] if row else None
    mask = None if found is None else _found_by(found)
    if found is None or mask is None or mask.ndim != 1 or not _only_ends_are_read(found):
        return None
    # ArgMax is vectorized for int32, but not with `select_last_index`.
    is_first = number(end) == 0
    distance = (mask if is_first else mask[::-1]).astype(np.int32).argmax()
    index = distance if is_first else op.Size(mask) - 1 - distance
    return failing_unless(op.Gather(mask, index), index, "the index is out of range, since no element is true")


def _computed_again(result: Var) -> Var:
    """A reduction, where nodes are being written. Any other value stays as it is."""
    node = result.value.producer
    if node is None or node.domain or node.op_type not in ("ReduceMax", "ArgMax"):
        return result
    return same_op(result)(*inputs_of(result, node), **node.attrs)


def _operand(x: Var | None, op_type: str) -> Var | None:
    node = made_by(x, op_type)
    return inputs_of(x, node)[0] if x is not None and node else None


@rule(lambda mask, special, usual: op.Where(mask, special, usual), since=15, after=("Cast",))
def skip_nan_handling(mask: Var, special: Var, usual: Var, *, matched: Var) -> Any:
    """An extreme along an axis looks for NaN in each row. One test of the whole tensor shows that there is none."""
    any_nan = _operand(mask, "Cast")
    flags = _operand(any_nan, "ReduceMax")
    if any_nan is None or flags is None or not made_by(_operand(flags, "Cast"), "IsNaN") or flags.dtype != np.uint8:
        return None
    if flags.shape is None or not are_many(flags.shape) or usual.shape is None or not same(usual.shape, matched.shape):
        return None
    if not made_by(special, "ArgMax") and not are_many(usual.shape):
        return None
    return cond(
        op.ReduceMax(flags, keepdims=0).astype(bool),
        lambda: op.Where(_computed_again(any_nan).astype(bool), _computed_again(special), usual),
        lambda: usual,
    )
