"""Reads how the scores of an attention block are computed, and writes their masks as the one that `Attention` takes."""

from typing import NamedTuple

import numpy as np

from graph_builder.dims import Size, known_in, same, symbols_of
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.passes.queries import (
    constant_in_memory,
    fill_of,
    inputs_of,
    is_exclusive,
    made_by,
    number,
    sizes_of,
)
from graph_builder.passes.rules.typed_op import op

_LOWEST = float(np.finfo(np.float32).min)
_OUT_OF_REACH = -1e9  # no score is taken to be as low
_MOST_STEPS = 6  # between the MatMul and the Softmax


class Overwriting(NamedTuple):
    """`Where(test, ...)` with the scores on one side and `fill` on the other."""

    test: Var
    fill: float
    keeps_if_true: bool


class Scores(NamedTuple):
    """`softcap * tanh(q @ k_transposed * scale / softcap)`, and then each of the terms. A cap of 0 is none."""

    q: Var
    k_transposed: Var
    scale: float
    softcap: float = 0.0
    terms: tuple[Var | Overwriting, ...] = ()  # a Var is added
    unfolded: Var | None = None  # the scores with the batch and the heads apart, if the MatMul has them as one axis


def narrowed(x: Var) -> Var:
    """x before it was cast up from half precision."""
    node = made_by(x, "Cast")
    source = inputs_of(x, node)[0] if node else x
    return source if (source.dtype, x.dtype) == (np.float16, np.float32) else x


def _unscaled(x: Var) -> tuple[Var, float]:
    """x as something times a positive number."""
    if node := made_by(x, "Mul", "Div"):
        a, b = inputs_of(x, node)
        for rest, constant in ((a, b), (b, a))[: 2 if node.op_type == "Mul" else 1]:
            factor = number(constant, rest.ndim)
            if factor is not None and 1e-6 < factor < 1e6:
                return rest, factor if node.op_type == "Mul" else 1 / factor
    return x, 1.0


def read_scores(scores: Var, depth: int = _MOST_STEPS) -> Scores | None:
    if not depth or not is_exclusive(scores):
        return None
    if node := made_by(scores, "MatMul"):
        (q, for_q), (k, for_k) = map(_unscaled, inputs_of(scores, node))
        return Scores(narrowed(q), narrowed(k), for_q * for_k)
    if (source := narrowed(scores)) is not scores:
        return read_scores(source, depth - 1)
    if made_by(scores, "Mul", "Div"):
        return _read_scaled(scores, depth)
    if node := made_by(scores, "Reshape"):
        return _read_reshaped(scores, inputs_of(scores, node)[0], depth)
    for rest, term in _terms(scores):
        if found := read_scores(rest, depth - 1):
            return found._replace(terms=(*found.terms, term))
    return None


def _read_scaled(scores: Var, depth: int) -> Scores | None:
    rest, factor = _unscaled(scores)
    tanh = made_by(rest, "Tanh") if is_exclusive(rest) else None
    found = None if rest is scores else read_scores(inputs_of(rest, tanh)[0] if tanh else rest, depth - 1)
    if found is None or found.terms or found.softcap:  # Attention masks last
        return None
    return found._replace(scale=found.scale * factor, softcap=factor if tanh else 0.0)


def _read_reshaped(scores: Var, source: Var, depth: int) -> Scores | None:
    """Where `bmm` multiplies, the batch and the heads are one axis, and are taken apart for the mask."""
    if {scores.ndim, source.ndim} != {3, 4}:
        return None
    folded, unfolded = sorted((scores, source), key=lambda each: each.ndim)
    batch, heads, *matrix = sizes_of(unfolded)
    found = read_scores(source, depth - 1) if same(sizes_of(folded), (batch * heads, *matrix)) else None
    if found is None or found.q.ndim != 3:
        return None
    if found.unfolded is None:
        return None if found.terms else found._replace(unfolded=unfolded)
    return found if same(sizes_of(found.unfolded)[:2], (batch, heads)) else None


def _terms(scores: Var) -> list[tuple[Var, Var | Overwriting]]:
    """The ways to read a node as earlier scores and a term."""
    if node := made_by(scores, "Add"):
        a, b = inputs_of(scores, node)
        return [(a, b), (b, a)]
    node = made_by(scores, "Where")
    if node is None:
        return []
    test, a, b = inputs_of(scores, node)
    fills = (a, number(b, scores.ndim), True), (b, number(a, scores.ndim), False)
    return [(kept, Overwriting(test, fill, side)) for kept, fill, side in fills if (fill or 0) <= _OUT_OF_REACH]


def may_be_infinite(term: Var | Overwriting) -> bool:
    return (_least_of(term) if isinstance(term, Var) else term.fill) == -np.inf


def _least_of(mask: Var, depth: int = 8) -> float:
    """A bound on a mask that is made of finite constants, and else -inf."""
    array = constant_in_memory(mask)
    if array is not None:
        return float(array.min(initial=0)) if np.isfinite(array).all() else -np.inf
    moves = "Expand", "Gather", "Reshape", "Slice", "Transpose", "Unsqueeze"
    node = made_by(mask, "Add", "Where", *moves) if depth else None
    if node is None:
        return -np.inf
    if node.op_type == "Add":
        total = sum(_least_of(each, depth - 1) for each in inputs_of(mask, node))
        return total if total >= float(np.finfo(mask.dtype).min) else -np.inf
    sources = inputs_of(mask, node)[1:] if node.op_type == "Where" else inputs_of(mask, node)[:1]
    return min(_least_of(each, depth - 1) for each in sources)


def _summed(terms: tuple[Var | Overwriting, ...], like: Var) -> Var | None:
    """Putting the lowest float in a score's place is the same as adding it, as long as the score is finite."""
    mask: Var | None = None
    for term in terms:
        if isinstance(term, Var):
            term = narrowed(term) if like.dtype == np.float16 else term
            if term.dtype != like.dtype:
                return None
            mask = term if mask is None else op.Add(mask, term)
            continue
        # A higher fill does as the lowest, unless it competes with another term for a row that has no key left.
        if term.fill > -np.inf and (like.dtype == np.float16 or (term.fill > _LOWEST and len(terms) > 1)):
            return None
        kept = np.zeros((), like.dtype) if mask is None else mask
        fill = np.asarray(min(term.fill, _LOWEST), like.dtype)
        mask = op.Where(term.test, *((kept, fill) if term.keeps_if_true else (fill, kept)))
    return mask


def mask_for(terms: tuple[Var | Overwriting, ...], q: Var, k: Var, zeros_for_no_key: bool) -> Var | None:
    """The terms as one mask, in a form for which onnxruntime gives what the separate ops did."""
    mask, rows, columns = _summed(terms, q), sizes_of(q)[2], sizes_of(k)[2]
    if mask is None or mask.shape is None or mask.ndim > 4:
        return None
    sizes = (1, 1, 1, 1, *sizes_of(mask))[-4:]
    if not all(known_in(size, (1, full)) for size, full in zip(sizes[:2], sizes_of(q), strict=False)):
        return None
    if not same(sizes[2], 1) and same(rows, 1):
        return None
    guarded = _guarded(mask, zeros_for_no_key)
    # onnxruntime does not broadcast the last two axes.
    is_whole = mask.ndim >= 2 and same(sizes[2:], (rows, columns))
    return guarded if is_whole else op.Expand(guarded, [computable_size(q, 2), computable_size(k, 2)])


def _guarded(mask: Var, zeros_for_no_key: bool) -> Var:
    """`Attention` gives zeros for a row that is the lowest float or -inf throughout, and Softmax a mean or NaN."""
    where = made_by(mask, "Where")
    if zeros_for_no_key and where and [fill_of(each) for each in inputs_of(mask, where)[1:]] == [0, -np.inf]:
        return mask
    least, lowest = _least_of(mask), float(np.finfo(mask.dtype).min)
    axes = [mask.ndim - 1] if mask.ndim else None  # onnxruntime 1.23 skips a negative axis of an empty tensor
    if mask.dtype == np.float16:
        # The separate ops add in single precision, where the scores survive beside -65504. Here they would not.
        # Softmax does not mind a shift of the whole row, and a row of -inf becomes NaN by it.
        top = op.ReduceMax(mask, axes=axes)
        return op.Sub(mask, op.Max(top, lowest) if zeros_for_no_key and least == -np.inf else top)
    # A factor just under 1 lifts the lowest float by one step, and a row's maximum times 0 is NaN if it is -inf.
    lifted = mask if least > lowest else op.Mul(mask, np.float32(1 - 2**-24))
    return lifted if zeros_for_no_key or least > -np.inf else op.Add(lifted, op.Mul(op.ReduceMax(mask, axes=axes), 0))


def computable_size(x: Var, axis: int) -> Size | Var:
    """A size of x. It comes from the model's inputs if it can, so that x need not be computed for it."""
    size, emitter = sizes_of(x)[axis], emitter_of(x)
    declared = emitter.inference.symbols.declared
    source = emitter.inference.symbols.source(size, emitter.graph) if symbols_of([size]) <= declared else None
    if isinstance(size, int) or (source and source[0].is_graph_input()):
        return size
    return op.Shape(x, start=axis, end=axis + 1)
