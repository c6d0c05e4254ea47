"""Grouped matrix multiplication, by which a mixture of experts multiplies each run of rows with its own matrix."""

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.errors import UnsupportedError
from graph_builder.frontends.torch.context import builder
from graph_builder.frontends.torch.registry import aten, converts


def _matrices(stack: Var) -> list[Var]:
    """A weight becomes one for each expert, which shares its memory, so that no run copies it."""
    node = stack.value.producer
    if node and node.op_type == "Transpose" and node.inputs[0] and tuple(node.attrs.get("perm", ())) == (0, 2, 1):
        return [each.T for each in _matrices(Var(emitter_of(stack), node.inputs[0]))]
    if (array := stack.constant) is None:
        return [stack[index] for index in range(stack.shape[0])]
    g, emitter = builder(), emitter_of(stack)
    named = {f"{stack.name}.{index}": matrix for index, matrix in enumerate(array)}
    with emitter.cursor.at(emitter.root), emitter.namer.using("", ""):
        return [g.var(name) if g.has_name(name) else g.constant(matrix, name) for name, matrix in named.items()]


@converts(aten._grouped_mm, "transformers::grouped_mm_fallback")
def grouped_mm(x: Var, weights: Var, ends: Var | None) -> Var:
    if ends is None:
        return x @ weights
    if (x.ndim, weights.ndim) != (2, 3) or not isinstance(weights.shape[0], int):
        raise UnsupportedError("only rows can be grouped, and the number of groups must be fixed.")
    ends = ends.astype(np.int64)
    counts = op.Concat(ends, [x.shape[0]], axis=0) - op.Concat([0], ends, axis=0)
    *groups, rest = op.Split(x, counts, axis=0, outputs=weights.shape[0] + 1)
    products = [op.MatMul(rows, matrix) for rows, matrix in zip(groups, _matrices(weights), strict=True)]
    zeros = xp.full((rest.shape[0], weights.shape[2]), 0, x.dtype, like=x)
    return op.Concat(*products, zeros, axis=0).with_shape((x.shape[0], weights.shape[2]))
