"""Removes sequences that are constructed only to be indexed or concatenated."""

from graph_builder.dsl.var import Var, emitter_of
from graph_builder.passes.queries import made_by, number, small_constant
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.typed_op import op


@rule(lambda sequence, at: op.SequenceAt(sequence, at), after=("SequenceConstruct",))
def pick_from_list(sequence: Var, at: Var) -> Var | None:
    # The items are not in the pattern, or each pick from a long list would go over all of them.
    node, index = made_by(sequence, "SequenceConstruct"), number(at)
    item = node.inputs[index] if node and index is not None and -len(node.inputs) <= index < len(node.inputs) else None
    return None if item is None else Var(emitter_of(sequence), item)


@rule(lambda *items, axis: op.ConcatFromSequence(op.SequenceConstruct(*items), axis=axis))
def concat_list(*items: Var, axis: int) -> Var | None:
    return op.Concat(*items, axis=axis)


@rule(
    lambda x, at, axis, keepdims, split=None: op.SequenceAt(
        op.SplitToSequence(x, split, axis=axis, keepdims=keepdims), at
    ),
    shared=True,
)
def pick_from_split(x: Var, at: Var, axis: int, keepdims: int, split: Var | None) -> Var | None:
    index, sizes = number(at), 1 if split is None else small_constant(split)
    if index is None or index < 0 or sizes is None:
        return None
    if not keepdims:
        return op.Gather(x, index, axis=axis) if split is None else None
    if isinstance(sizes, int) or sizes.ndim == 0:
        return op.Slice(x, [index * int(sizes)], [(index + 1) * int(sizes)], [axis])
    return op.Slice(x, [int(sizes[:index].sum())], [int(sizes[: index + 1].sum())], [axis])
