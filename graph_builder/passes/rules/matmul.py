"""Fuses additions, transposes and reshapes into matrix multiplications."""

from typing import Any

import numpy as np

from graph_builder.dims import same
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.infer.discontinuities import Rounding
from graph_builder.passes.queries import fits_into, inputs_of, is_exclusive, made_by
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.prefilters import gives_a_matrix, reads_a_matrix
from graph_builder.passes.rules.reshapes import view_as
from graph_builder.passes.rules.typed_op import op


def _suit_gemm(a: Var, b: Var) -> bool:
    return bool(a.ndim == b.ndim == 2 and a.dtype in (np.float16, np.float32, np.float64))


@rule(
    lambda a, b, c: a @ b + c,
    lambda a, b, c, **flags: op.Gemm(a, b, **flags) + c,
    since=7,
    screen=gives_a_matrix,
    rounding=Rounding.FUSED,
)
def gemm(a: Var, b: Var, c: Var, **flags: Any) -> Var | None:
    if not _suit_gemm(a, b):
        return None
    flags.pop("beta", None)
    # Gemm cannot broadcast its result to the shape of c.
    shape = a.shape[1 if flags.get("transA") else 0], b.shape[0 if flags.get("transB") else 1]
    return op.Gemm(a, b, c, **flags) if fits_into(c.shape, shape) else None


@rule(
    lambda a, b, c=None, **flags: op.Gemm(a, b, c, **flags),
    lambda a, b, c=None: a @ b,
    since=7,
    after=("Transpose",),
    screen=gives_a_matrix,
    rounding=Rounding.FUSED,
)
def fold_transpose_into_gemm(a: Var, b: Var, c: Var | None, **flags: Any) -> Var | None:
    if a.dtype == np.float16 and not flags:  # onnxruntime's MatMul is the faster of the two there
        return None
    operands = [a, b]
    for index, flag in enumerate(("transA", "transB")) if _suit_gemm(a, b) else ():
        node = made_by(operands[index], "Transpose")
        if node and node.attrs.get("perm", (1, 0)) == (1, 0) and (c is not None or emitter_of(a).opset >= 11):
            operands[index], flags[flag] = inputs_of(a, node)[0], int(not flags.get(flag))
    return None if operands[0] is a and operands[1] is b else op.Gemm(operands[0], operands[1], c, **flags)


@rule(
    lambda rows, w, shape, allowzero, bias=None: op.Reshape(op.Gemm(rows, w, bias), shape, allowzero=allowzero),
    lambda rows, w, shape, allowzero, bias=None: op.Reshape(rows @ w, shape, allowzero=allowzero),
    since=7,
    screen=reads_a_matrix,
    rounding=Rounding.FUSED,
)
def multiply_without_flattening(
    rows: Var, w: Var, shape: Var, allowzero: int, bias: Var | None, *, matched: Var
) -> Var | None:
    """MatMul takes any number of leading axes, so they need not be made one and then be restored."""
    node = made_by(rows, "Reshape", "Flatten")
    if node is None or not _suit_gemm(rows, w) or not is_exclusive(rows) or (matched.ndim or 0) < 3:
        return None
    if not all(isinstance(size, int) and size > 0 for size in w.shape) or not same(matched.shape[-1], w.shape[1]):
        return None
    if bias is not None and not fits_into(bias.shape, w.shape[1:]):
        return None
    x = view_as(inputs_of(rows, node)[0], (*matched.shape[:-1], w.shape[0]))
    return None if x is None else op.MatMul(x, w) if bias is None else op.Add(op.MatMul(x, w), bias)
