"""`softmax(q @ kᵀ * scale + mask) @ v` becomes `Attention`, with grouped heads and the splitting into heads inside.

onnxruntime refuses empty tensors here, so this is the one family of rules that takes no size to be 0.
"""

from typing import Any, NamedTuple

import numpy as np

from graph_builder.dims import Size, assuming_nonempty, at_least
from graph_builder.dsl.namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.passes.facts import (
    fill_of,
    fits_into,
    inputs_of,
    is_constant,
    is_exclusive,
    made_by,
    number,
    small_constant,
)
from graph_builder.passes.parts import part_of
from graph_builder.passes.rules.gathers import repetition
from graph_builder.rewrite.rule import rule
from graph_builder.types import TensorType, is_float

_LOWEST = float(np.finfo(np.float32).min)
_JUST_UNDER_ONE = np.float32(1 - 2**-24)
_SPLIT_HEADS = (0, 2, 1, 3)


def _sizes(x: Var) -> tuple[Size, ...]:
    return tuple(map(assuming_nonempty, x.shape or ()))


def _unscaled(x: Var) -> tuple[Var, float]:
    """x as something times a positive number."""
    if node := made_by(x, "Mul", "Div"):
        a, b = inputs_of(x, node)
        for rest, constant in ((a, b), (b, a))[: 2 if node.op_type == "Mul" else 1]:
            factor = number(constant, rest.ndim)
            if factor is not None and 1e-6 < factor < 1e6:
                return rest, factor if node.op_type == "Mul" else 1 / factor
    return x, 1.0


class _Scores(NamedTuple):
    q: Var
    k_transposed: Var
    scale: float
    terms: list[Any]  # in order: a Var that is added, or the inputs of a Where, with None for the scores


def _read_scores(scores: Var, depth: int = 3) -> _Scores | None:
    if not is_exclusive(scores) or not depth:
        return None
    product, scale = _unscaled(scores)
    if node := made_by(product, "MatMul"):
        (q, for_q), (k, for_k) = map(_unscaled, inputs_of(scores, node))
        return _Scores(q, k, scale * for_q * for_k, []) if is_exclusive(product) else None
    if node := made_by(scores, "Add"):
        a, b = inputs_of(scores, node)
        choices = [(a, b), (b, a)]
    elif node := made_by(scores, "Where"):
        # Putting the lowest float in a score's place is the same as adding it, as long as the score is finite.
        test, a, b = inputs_of(scores, node)
        choices = [
            (kept, term)
            for kept, fill, term in ((a, b, (test, None, b)), (b, a, (test, a, None)))
            if (number(fill, 4) or 0) <= _LOWEST
        ]
    else:
        return None
    for rest, term in choices:
        if found := _read_scores(rest, depth - 1):
            return found._replace(terms=[*found.terms, term])
    return None


def _nan_cannot_hide(found: _Scores, v: Var) -> bool:
    """Whether it makes no difference if a NaN among the scores is overwritten.

    Weights are taken to be finite. A model that is fed nothing but integers computes from them alone. And where
    queries, keys and values are projections of one normalized tensor, a NaN in that is in the values too, and so in
    every result.
    """
    root = v._emitter.root
    if root is v._emitter.model.graph and all(each.elem_type and not is_float(each.elem_type) for each in root.inputs):
        return True
    sources = {_projected(x) for x in (found.q, _untransposed(found.k_transposed), v)}
    terms_are_numbers = all(_has_no_infinity(term) for term in found.terms if isinstance(term, Var))
    return len(sources) == 1 and None not in sources and terms_are_numbers


def _projected(x: Var) -> Node | None:
    """The normalization whose result, times weights and plus a bias, was split into the heads x."""
    flat: Any = _flat(_ungrouped(x)) if x.ndim == 4 else None
    if made_by(flat, "Slice", "Split"):
        part = part_of(flat)
        flat = part.whole if part and part.axis == 2 else None
    while node := made_by(flat, "Add", "Mul", "MatMul"):
        a, b = inputs_of(x, node)
        flat, weights = (b, a) if node.op_type != "MatMul" and is_constant(a) else (a, b)
        if not is_constant(weights) or weights.ndim > 2:
            return None
        if node.op_type == "MatMul":
            return made_by(flat, "LayerNormalization", "RMSNormalization") if weights.ndim == 2 else None
    return None


def _untransposed(k_transposed: Var) -> Any:
    node = made_by(k_transposed, "Transpose")
    source, perm = (
        (inputs_of(k_transposed, node)[0], node.attrs.get("perm", (3, 2, 1, 0)))
        if node
        else (k_transposed, (0, 1, 2, 3))
    )
    perm = [perm[0], perm[1], perm[3], perm[2]]
    return source if perm == sorted(perm) else op.Transpose(source, perm=perm)


def _ungrouped(x: Var) -> Var:
    """Keys or values as they were before each head was repeated for its group."""
    if (found := repetition(x, _sizes)) and found[1] == 1:
        return found[0]
    node = made_by(x, "Gather")
    source, index = inputs_of(x, node) if node else (x, x)
    array = small_constant(index)
    if node is None or array is None or source.ndim != 4 or node.attrs.get("axis") not in (1, -3):
        return x
    heads = source.shape[1]
    in_groups = isinstance(heads, int) and heads and np.array_equal(array, np.arange(heads).repeat(array.size // heads))
    return source if in_groups else x


def _has_no_infinity(mask: Var, depth: int = 8) -> bool:
    array = small_constant(mask)
    if array is not None:
        return bool(np.isfinite(array).all())
    node = made_by(mask, "Where", "Expand", "Unsqueeze", "Reshape", "Slice", "Transpose")
    sources = (
        (inputs_of(mask, node)[1:] if node.op_type == "Where" else inputs_of(mask, node)[:1]) if node and depth else []
    )
    return bool(sources) and all(_has_no_infinity(each, depth - 1) for each in sources)


def _mask(terms: list[Any], q: Var, k: Var, zeros_for_no_key: bool) -> Any:
    """The sum of the terms, in a form for which onnxruntime gives what the separate ops did.

    It gives zeros for a row that is the lowest float or -inf throughout, where Softmax gives a mean or NaN. A factor
    just under 1 lifts the lowest float by one step, and a row's maximum times 0 is NaN if that maximum is -inf.
    """
    mask: Any = None
    for term in terms:
        if isinstance(term, Var):
            mask = term if mask is None else mask + term
        else:
            so_far = 0.0 if mask is None else mask
            mask = op.Where(term[0], *(so_far if each is None else each for each in term[1:]))
    rows, columns = _sizes(q)[2], _sizes(k)[2]
    if (
        mask.shape is None
        or mask.ndim > 4
        or not all(size in (1, full) for size, full in zip(_sizes(mask)[-3::-1], _sizes(q)[1::-1], strict=False))
    ):
        return None
    if (1, 1, *_sizes(mask))[-2] not in (1, rows) and rows == 1:
        return None
    guarded = mask * _JUST_UNDER_ONE
    if not zeros_for_no_key and not _has_no_infinity(mask):
        guarded = guarded + op.ReduceMax(mask, axes=[-1] if mask.ndim else None) * 0
    # onnxruntime does not broadcast the last two axes.
    return (
        guarded if _sizes(mask)[-2:] == (rows, columns) else op.Expand(guarded, [_computable(q, 2), _computable(k, 2)])
    )


def _computable(x: Var, axis: int) -> Any:
    size = _sizes(x)[axis]
    return (
        size
        if isinstance(size, int) or x._emitter.inference.symbols.source(size, x._emitter.graph)
        else op.Shape(x, start=axis, end=axis + 1)
    )


def _fused(found: _Scores | None, scores: Var, v: Var, axis: int, zeros_for_no_key: bool) -> Any:
    if found is None or axis not in (3, -1) or v.dtype != np.float32:
        return None
    if not found.q.ndim == found.k_transposed.ndim == v.ndim == 4:
        return None
    if not all(isinstance(term, Var) for term in found.terms) and not _nan_cannot_hide(found, v):
        return None
    q, k = found.q, _untransposed(found.k_transposed)
    # MatMul broadcasts the batch and the heads, and Attention does not. One head for all is a single group.
    if not _sizes(q)[0] == _sizes(k)[0] == _sizes(v)[0] or not _sizes(k)[1] == _sizes(v)[1] in (1, _sizes(q)[1]):
        return None
    # A mask may broadcast the scores of a single key.
    if found.terms and _sizes(k)[2] not in (_sizes(v)[2], *_sizes(scores)[3:]) and not at_least(_sizes(k)[2], 2):
        return None
    mask = _mask(found.terms, q, k, zeros_for_no_key) if found.terms else None
    if found.terms and (mask is None or not fits_into(_sizes(scores)[2:3], _sizes(q)[2:3])):
        return None
    if _ungrouped(k).shape[1] == _ungrouped(v).shape[1]:
        k, v = _ungrouped(k), _ungrouped(v)
    return op.Attention(q, k, v, mask, scale=found.scale)


@rule(lambda scores, v, axis: op.Softmax(scores, axis=axis) @ v, since=23)
def attention(scores: Var, v: Var, axis: int) -> Any:
    return _fused(_read_scores(scores), scores, v, axis, zeros_for_no_key=False)


def _with_nan_as_zero(scores: Any, v: Any, axis: Any) -> Any:
    weights = op.Softmax(scores, axis=axis)
    return op.Where(op.IsNaN(weights), 0, weights) @ v


@rule(_with_nan_as_zero, since=23)
def attention_with_safe_softmax(scores: Var, v: Var, axis: int) -> Any:
    """How PyTorch exports its fused attention. It turns any NaN to 0, and Attention only those of masked rows."""
    found = _read_scores(scores)
    if found is None or found.k_transposed.ndim != 4 or not _nan_cannot_hide(found, v):
        return None
    return _fused(found, scores, v, axis, zeros_for_no_key=True)


def _with_masked_rows_as_zero(scores: Any, v: Any, mask: Any, axis: Any) -> Any:
    return op.Where(op.ReduceMax(mask, axes=[-1]) == -np.inf, 0, op.Softmax(scores, axis=axis)) @ v


@rule(_with_masked_rows_as_zero, since=23)
def attention_as_onnx_defines_it(scores: Var, v: Var, mask: Var, axis: int) -> Any:
    found = _read_scores(scores)
    added = [getattr(term, "value", None) for term in found.terms] if found else None
    if added != [mask.value] and (added != [] or fill_of(mask) != 0):
        return None
    return _fused(found, scores, v, axis, zeros_for_no_key=True)


def _flat(x: Var) -> Any:
    """The [batch, seq, hidden] tensor that was split into the heads x."""
    (batch, heads, seq, size), turn = _sizes(x), made_by(x, "Transpose")
    split = made_by(inputs_of(x, turn)[0], "Reshape") if turn and turn.attrs.get("perm") == _SPLIT_HEADS else None
    flat = inputs_of(x, split)[0] if split else None
    return flat if flat is not None and _sizes(flat) == (batch, seq, heads * size) else None


def _before_splitting(x: Var) -> Any:
    """As `_flat`, with any rotation of the heads applied to that instead."""
    rotation = made_by(x, "RotaryEmbedding")
    if rotation is None or not is_exclusive(x):
        return _flat(x)
    source, *tables = inputs_of(x, rotation)
    flat = _flat(source)
    return None if flat is None else op.RotaryEmbedding(flat, *tables, **rotation.attrs | {"num_heads": x.shape[1]})


@rule(
    lambda q, k, v, shape, scale=None, mask=None, allowzero=None: op.Reshape(
        op.Transpose(op.Attention(q, k, v, mask, scale=scale), perm=_SPLIT_HEADS), shape, allowzero=allowzero
    ),
    since=23,
)
def attention_splits_heads(
    q: Var, k: Var, v: Var, shape: Var, scale: Any, mask: Any, allowzero: Any, *, matched: Var
) -> Any:
    if not q.ndim == k.ndim == v.ndim == 4 or not all(
        isinstance(size, int) for size in (q.shape[1], k.shape[1], _sizes(v)[3])
    ):
        return None
    batch, heads, seq, _ = _sizes(q)
    flat = [_before_splitting(x) for x in (q, k, v)]
    if any(x is None for x in flat) or _sizes(matched) != (batch, seq, heads * _sizes(v)[3]):
        return None
    return op.Attention(*flat, mask, scale=scale, q_num_heads=heads, kv_num_heads=k.shape[1])


def declare_hidden_sizes(root: Graph) -> None:
    """Where onnx cannot tell the last size of flat values, it infers 0 for the result's, and the model won't load."""
    for node in RecursiveGraphIterator(root):
        v = node.inputs[2] if node.op_type == "Attention" and "q_num_heads" in node.attrs and node.inputs[2:] else None
        if v is None or v.producer is None or not v.shape or v.shape[-1] is None:
            continue
        stated = v.declared.type.tensor_type.shape.dim if v.declared else ()
        if not (stated and stated[-1].dim_value):
            v.declare(TensorType(v.elem_type, (*v.shape[:-1], assuming_nonempty(v.shape[-1]))))
