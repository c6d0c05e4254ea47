"""`softmax(q @ kᵀ * scale + mask) @ v` becomes `Attention`. `attention_heads` then fuses the ops around it.

onnxruntime refuses empty tensors here, so `passes/attention_guards.py` guards what these rules make.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Size, at_least, known_in, same
from graph_builder.dsl.var import Var
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.standard.attention import varies_by_head
from graph_builder.passes.context import Context
from graph_builder.passes.queries import (
    fill_of,
    inputs_of,
    ints_of,
    is_constant,
    is_exclusive,
    made_by,
    number,
    sizes_of,
)
from graph_builder.passes.report import Obstacle
from graph_builder.passes.rules.attention_heads import ungrouped, unsplit
from graph_builder.passes.rules.attention_scores import (
    Overwriting,
    Scores,
    computable_size,
    mask_for,
    may_be_infinite,
    narrowed,
    read_scores,
)
from graph_builder.passes.rules.built_in import rule
from graph_builder.passes.rules.reshapes import view_as, viewed
from graph_builder.passes.rules.typed_op import op
from graph_builder.passes.slice_ranges import range_of
from graph_builder.types import is_float

_BLOCK = "attention block"
_LONGEST_SEARCH = 100


def _nan_source(found: Scores, heads: list[Var], context: Context) -> Value | None:
    """A value whose NaN might reach the scores and be overwritten there, if there is one.

    It may be a weight. If those are finite, a model that is fed nothing but integers computes from them alone. And
    where queries, keys and values are projections of one normalized tensor, a NaN in that is in the values too, and so
    in every result.
    """
    if context.assume_finite:
        return None
    if context.nonfinite_constant:
        return context.nonfinite_constant
    root = context.emitter.root
    floats = [each for each in root.inputs if not each.elem_type or is_float(each.elem_type)]
    if not floats and root is context.emitter.model.graph:
        return None
    added = [term for term in found.terms if isinstance(term, Var) and may_be_infinite(term)]
    sources = set(map(_normalization_behind, heads))
    if len(sources) == 1 and None not in sources and not added:
        return None
    pending = [each.value for each in (heads[1], heads[2], heads[0], *added)]
    for value in pending:  # the nearest one makes the best message
        if value.is_graph_input() and is_float(value.elem_type):
            return value
        if value.producer and len(pending) < _LONGEST_SEARCH:
            pending += [each for each in value.producer.inputs if each and is_float(each.elem_type)]
    return floats[0] if floats else heads[0].value


def _normalization_behind(x: Var) -> Node | None:
    """The normalization whose result, times weights and plus a bias, was split into the heads x."""
    flat = unsplit(ungrouped(x))
    if flat is not None and made_by(flat, "Slice", "Split"):
        span = range_of(flat)
        flat = span.whole if span and span.axis == 2 else None
    tokens, is_projected = None if flat is None else sizes_of(flat)[:2], False
    while flat is not None and (node := made_by(flat, "Add", "Mul", "MatMul", "Gemm", "Reshape")):
        a, b, *bias = inputs_of(x, node)
        flat, weights = (b, a) if node.op_type in ("Add", "Mul") and is_constant(a) else (a, b)
        if node.op_type == "Reshape":  # GPT-2 multiplies with all tokens as the rows of one matrix
            keeps_rows = flat.shape and same(flat.shape[-1], (node.outputs[0].shape or (None,))[-1])
            flat = flat if keeps_rows else None
        elif is_projected or node.attrs.get("transA") or not all(map(is_constant, (weights, *bias))):
            return None
        elif node.op_type in ("MatMul", "Gemm"):
            flat, is_projected = flat if weights.ndim == 2 else None, True
        elif weights.ndim > 2:
            return None
    if flat is None or not is_projected or not same(sizes_of(flat)[:2], tokens):
        return None
    return made_by(flat, "LayerNormalization", "RMSNormalization")


def _untransposed(k_transposed: Var) -> Var:
    node, rank = made_by(k_transposed, "Transpose"), k_transposed.ndim
    source = inputs_of(k_transposed, node)[0] if node else k_transposed
    *leading, rows, columns = node.attrs.get("perm", range(rank)[::-1]) if node else range(rank)
    perm = [*leading, columns, rows]
    return source if perm == sorted(perm) else op.Transpose(source, perm=perm)


def _with_four_axes(found: Scores, operands: list[Var]) -> list[Var] | None:
    """Queries, keys and values as [batch, heads, tokens, size]."""
    rank = operands[0].ndim
    if rank == 4:
        return operands
    leading = None if found.unfolded is None else sizes_of(found.unfolded)[:2]
    ranks = [(term if isinstance(term, Var) else term.test).ndim for term in found.terms]
    sources = [source for x in operands if (source := _before_folding(x)) is not None]
    found_apart = {sizes_of(x)[:2] for x in sources} if len(sources) == 3 else set()
    if found_apart == {leading} or (len(found_apart) == 1 and leading is None and all((n or 0) <= 2 for n in ranks)):
        return sources
    if leading is None:
        return [op.Unsqueeze(x, axes=list(range(4 - rank))) for x in operands]
    count = leading[1]
    if not isinstance(count, int) or not count or len({sizes_of(x)[0] for x in operands}) > 1:
        return None
    return [
        _regrouped(x, (*leading, *x.shape[1:]), lambda: [computable_size(operands[0], 0) // count, count])
        for x in operands
    ]


def _regrouped(x: Var, shape: Sequence[Size], leading: Callable[[], list[Any]]) -> Var:
    """x with other axes before its last two. `leading` computes their sizes, if no constant target will do."""
    if (view := view_as(x, shape)) is not None:
        return view
    return op.Reshape(x, [*leading(), *(computable_size(x, axis) for axis in (x.ndim - 2, x.ndim - 1))], allowzero=1)


def _before_folding(x: Var) -> Var | None:
    """What x was before its batch and its heads were made one axis."""
    source = viewed(x) if x.ndim == 3 else None
    return source if source is not None and same(sizes_of(source)[2:], sizes_of(x)[1:]) else None


def _fused(
    found: Scores | None, scores: Var, v: Var, axis: int, matched: Var, context: Context, zeros: str
) -> Var | None:
    """`zeros` says which weights the block sets to 0: "none", those of "masked rows", or "any NaN"."""
    rank = scores.ndim
    if found is None or rank not in (2, 3, 4) or axis not in (-1, rank - 1):
        return None
    if not found.q.ndim == found.k_transposed.ndim == v.ndim == rank:
        return None
    operands = [found.q, narrowed(_untransposed(found.k_transposed)), v]
    if v.dtype not in (np.float32, np.float16) or any(x.dtype != v.dtype for x in operands):
        return None
    if found.unfolded is not None and any(_varies_by_folded_axis(term) for term in found.terms):
        return None
    heads = _with_four_axes(found, operands)
    if heads is None or not _sizes_agree(found, sizes_of(scores)[-2:], *heads):
        reason = "the queries, keys, values and masks may broadcast each other"
        context.note(matched.value.producer, Obstacle(_BLOCK, "fused", reason))
        return None
    overwrites = zeros == "any NaN" or not all(isinstance(term, Var) for term in found.terms)
    if overwrites and (source := _nan_source(found, heads, context)):
        reason = f"a NaN in `{source.name}` would come out differently"
        context.note(matched.value.producer, Obstacle(_BLOCK, "fused", reason, "`assume_finite` (`--assume-finite`)"))
        if context.emitter.opset >= 23:  # else this is a trial, which is to note the opset too
            return None
    q, k, v = heads
    mask = mask_for(found.terms, q, k, zeros != "none") if found.terms else None
    if found.terms and mask is None:
        context.note(matched.value.producer, Obstacle(_BLOCK, "fused", "`Attention` cannot take the mask"))
        return None
    if same(ungrouped(k).shape[1], ungrouped(v).shape[1]):
        k, v = ungrouped(k), ungrouped(v)
    if mask is not None and varies_by_head(mask.shape) and not same(q.shape[1], k.shape[1]):
        return None
    y = op.Attention(q, k, v, mask, scale=found.scale, softcap=found.softcap or None)
    if y.value.producer:
        context.fused_attention[y.value.producer] = zeros != "none" and any(map(may_be_infinite, found.terms))
    if rank == 4:
        return y
    if same(y.shape[: 4 - rank], (1,) * (4 - rank)):
        return op.Squeeze(y, axes=list(range(4 - rank)))
    batch, count, *matrix = sizes_of(y)
    return _regrouped(y, (batch * count, *matrix), lambda: [computable_size(y, 0) * computable_size(y, 1)])


def _varies_by_folded_axis(term: Var | Overwriting) -> bool:
    shape = (term if isinstance(term, Var) else term.test).shape
    return shape is None or (len(shape) == 3 and not same(shape[0], 1))


def _sizes_agree(found: Scores, matrix: tuple[Size, ...], q: Var, k: Var, v: Var) -> bool:
    (batch, heads, rows, _), keys, values = map(sizes_of, (q, k, v))
    # MatMul broadcasts the batch and the heads, and Attention does not. One head for all is a single group.
    if not same(keys[:2], values[:2]) or not same(batch, keys[0]) or not known_in(keys[1], (1, heads)):
        return False
    # A mask may broadcast the scores of a single query, or of a single key.
    return not found.terms or (
        same(matrix[0], rows) and (known_in(keys[2], (values[2], matrix[1])) or at_least(keys[2], 2))
    )


_PLAIN = (
    lambda scores, v, axis, to=None: op.Softmax(scores, axis=axis) @ v,
    lambda scores, v, axis, to: op.Cast(op.Softmax(scores, axis=axis), to=to) @ v,
)


@rule(*_PLAIN, since=23, fuses=_BLOCK)
def attention(scores: Var, v: Var, axis: int, to: int | None, *, matched: Var, context: Context) -> Var | None:
    found = _without_cap(scores)
    factors = [inputs_of(v, node)[1] for node, index in matched.value.uses if node.op_type == "Mul" and not index]
    if is_exclusive(matched) and any(_mask_behind(found, each) is not None for each in factors):
        return None  # the next rule takes the factor in too
    return _fused(found, scores, v, axis, matched, context, zeros="none")


@rule(
    lambda scores, v, axis, has_keys, to=None: (op.Softmax(scores, axis=axis) @ v) * has_keys,
    lambda scores, v, axis, has_keys, to: (op.Cast(op.Softmax(scores, axis=axis), to=to) @ v) * has_keys,
    since=23,
    fuses=_BLOCK,
)
def attention_with_zeroed_queries(
    scores: Var, v: Var, axis: int, has_keys: Var, to: int | None, *, matched: Var, context: Context
) -> Var | None:
    """As `gb.from_torch` writes it: the result is multiplied by 0 for a query with no open key."""
    found = _without_cap(scores)
    mask = _mask_behind(found, has_keys)
    if found is None or mask is None:
        return None
    if mask.dtype == np.bool_:
        mask = op.Where(mask, np.zeros((), v.dtype), np.array(-np.inf, v.dtype))
    return _fused(found._replace(terms=(mask,)), scores, v, axis, matched, context, zeros="masked rows")


def _mask_behind(found: Scores | None, has_keys: Var) -> Var | None:
    """The mask that the only term was made from, if `has_keys` says for each query whether it leaves a key open."""
    term = found.terms[0] if found and len(found.terms) == 1 else None
    node = made_by(narrowed(term), "Where", "Max") if isinstance(term, Var) else None
    if node is None:
        return None
    flags, (mask, *others) = _uncast(has_keys), inputs_of(has_keys, node)
    if node.op_type == "Where":
        kept, fill = others
        is_lowest = fill.dtype in (np.float32, np.float16) and fill_of(fill) == np.finfo(fill.dtype).min
        return mask if is_lowest and fill_of(kept) == 0 and _is_row_maximum(flags, mask) else None
    # Max(mask, Where(flags, -inf, 0)), with the flags ReduceMax(mask) > -inf
    where, greater = made_by(others[0], "Where") if len(others) == 1 else None, made_by(flags, "Greater")
    if where is None or greater is None or where.inputs[0] is not flags.value:
        return None
    (largest, bound), (_, *floors) = inputs_of(mask, greater), inputs_of(mask, where)
    has_constants = [number(each, 0) for each in (bound, *floors)] == [-np.inf, -np.inf, 0]
    return mask if has_constants and _is_row_maximum(largest, mask) else None


def _is_row_maximum(x: Var, mask: Var) -> bool:
    node = made_by(x, "ReduceMax")
    if node is None or not node.attrs.get("keepdims", 1) or not mask.ndim:
        return False
    source = inputs_of(x, node)[0]
    source = _uncast(source, mask) if mask.dtype == np.bool_ else source
    return source.value is mask.value and known_in(ints_of(x, node, "axes"), ((-1,), (mask.ndim - 1,)))


def _uncast(x: Var, until: Var | None = None) -> Var:
    while (node := made_by(x, "Cast")) and (until is None or x.value is not until.value):
        x = inputs_of(x, node)[0]
    return x


def _without_cap(scores: Var) -> Scores | None:
    found = read_scores(scores)
    return None if found is None or found.softcap else found


@rule(*_PLAIN, since=23, fuses=_BLOCK)
def attention_with_soft_cap(
    scores: Var, v: Var, axis: int, to: int | None, *, matched: Var, context: Context
) -> Var | None:
    """onnxruntime caps one score at a time, which pays only for one query in float32. 1.23 caps the mask too.

    It pays too where a cache can then be updated in place.
    """
    found = read_scores(scores)
    if found is None or not found.softcap or v.dtype != np.float32:
        return None
    is_single = not found.terms and same(sizes_of(scores)[-2:-1], (1,))
    if not is_single and not (context.groups_attention and ungrouped(v).value.is_graph_output()):
        return None
    return _fused(found, scores, v, axis, matched, context, zeros="none")


def _with_nan_as_zero(scores: Var, v: Var, axis: int) -> Var:
    weights = op.Softmax(scores, axis=axis)
    return op.Where(op.IsNaN(weights), 0, weights) @ v


@rule(_with_nan_as_zero, since=23, fuses=_BLOCK)
def attention_with_safe_softmax(scores: Var, v: Var, axis: int, *, matched: Var, context: Context) -> Var | None:
    """How PyTorch exports its fused attention. It turns any NaN to 0, and Attention only those of masked rows."""
    return _fused(_without_cap(scores), scores, v, axis, matched, context, zeros="any NaN")


def _with_masked_rows_as_zero(scores: Var, v: Var, mask: Var, axis: int) -> Var:
    return op.Where(op.ReduceMax(mask, axes=[-1]) == -np.inf, 0, op.Softmax(scores, axis=axis)) @ v


@rule(_with_masked_rows_as_zero, since=23, fuses=_BLOCK)
def attention_as_onnx_defines_it(
    scores: Var, v: Var, mask: Var, axis: int, *, matched: Var, context: Context
) -> Var | None:
    found = _without_cap(scores)
    added = [getattr(term, "value", None) for term in found.terms] if found else None
    if added != [mask.value] and (added != [] or fill_of(mask) != 0):
        return None
    return _fused(found, scores, v, axis, matched, context, zeros="masked rows")
