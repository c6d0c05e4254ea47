"""Eigenvalues, singular values and the pseudoinverse of float64 matrices: scaled, iterated and sorted.

The derivative of an iteration that stops early is not that of its limit, so each has its gradient in closed form. Where
two values are equal their vectors have no derivative, and the part that would be infinite is left out.

A function of both the values and the vectors can be smooth there, as `(v * f(w)) @ v.T` is. Its gradient has a term
with the slope of f, which no cotangent holds, so the run fails. `paired` says that the matrix is the real form of a
complex one: each value comes twice, stays so, and is not counted as repeated for that.
"""

import operator
from collections.abc import Iterable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from graph_builder.dims import at_least, minimum, same
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.control import cond
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var, sizes
from graph_builder.ops.axes import broadcast_shapes
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.composite.definition import composite, constant, elementwise
from graph_builder.ops.composite.householder import QR
from graph_builder.ops.composite.jacobi import diagonalize, orthogonalize
from graph_builder.ops.composite.matrices import as_float, identity, on_stacks, sign_of, unit_of
from graph_builder.ops.composite.solve import Solve
from graph_builder.ops.composite.sort import guarded_top_k
from graph_builder.ops.tolerances import NOISE, RESOLUTION

_DOUBLE = TensorProto.DOUBLE
_REFINABLE = 1e-6  # a relative error that one step of refinement removes


def _scaled(a: Var) -> tuple[Var, Var]:
    """The unit, and the matrix in that unit."""
    unit = unit_of(a, [a.ndim - 2, a.ndim - 1])
    return unit, a / unit


def _resolution(values: Var) -> Var:
    return RESOLUTION * abs(values).max(-1, keepdims=True, initial=0)[..., None]


def _reciprocal(x: Var, values: Var) -> Var:
    """1 / x, or 0 where x is lost in the rounding of `values`."""
    is_clear = as_float(abs(x) > _resolution(values))
    return is_clear / (x * is_clear + (1 - is_clear))


def _total(terms: Iterable[Var]) -> Var:
    return reduce(operator.add, terms)


class _Spectrum(NamedTuple):
    """The values of one decomposition, and the cotangents that it has."""

    values: Var
    of_values: Var | None
    of_vectors: list[Var]
    paired: int
    has_null_space: Var | None = None  # as a matrix that is not square has, and then a value of 0 is a repeated one

    def reaches_repeated(self) -> Var:
        w, resolution = self.values, _resolution(self.values)
        is_repeated = (abs(w[..., None, :] - w[..., None]) <= resolution).sum(-1) > 1 + self.paired
        if self.has_null_space is not None:
            is_repeated |= self.has_null_space & (w <= resolution[..., 0])
        reached = [(each != 0).any(-2) for each in self.of_vectors]
        reached += [] if self.of_values is None else [self.of_values != 0]
        return (is_repeated & reduce(operator.or_, reached)).any()


@elementwise()
def SpectralCheck(is_incomplete: Var, gradient: Var) -> Var:
    """An operator, so that the error keeps its reason under `gb.vmap`."""
    reason = "no gradient through both the values and the vectors at repeated eigenvalues or singular values"
    return failing_unless(~is_incomplete.any(), xp.broadcast_arrays(is_incomplete, gradient)[1], reason)


@SpectralCheck.gradient
def _checked_too(dy: Var, y: Var, is_incomplete: Var, gradient: Var) -> tuple[None, Var]:
    return None, SpectralCheck(is_incomplete, dy)


def _checked(gradient: Var, own: _Spectrum, peers: list[_Spectrum]) -> Var:
    """The values may come from one call, and the vectors from another call on the same matrix."""
    peers.append(own)
    if all(each.of_values is None for each in peers) or not any(each.of_vectors for each in peers):
        return gradient
    is_incomplete = reduce(operator.or_, (each.reaches_repeated() for each in peers))
    return SpectralCheck(is_incomplete, gradient)


def _without_nan(a: Var) -> Var:
    return failing_unless(~xp.isnan(a).any(), a, "LinAlgError SVD did not converge")


def _sorted(values: Var, descending: bool) -> tuple[Var, Var]:
    """Where one is NaN, the decomposition has failed, and any order will do."""
    order = guarded_top_k(xp.where(xp.isnan(values), 0, values), values.shape[-1], values.ndim - 1, descending)[1]
    return op.GatherElements(values, order, axis=values.ndim - 1), order


def _rows_in_order(rows: Var, order: Var) -> Var:
    return xp.take_along_axis(rows, order[..., None], -2)


def _usual_signs(columns: Var) -> Var:
    """A vector's sign is arbitrary. This choice makes its largest entry positive."""
    axis = columns.ndim - 2
    if same(columns.size, 0):
        return constant(columns, 1.0)
    return sign_of(op.GatherElements(columns, op.ArgMax(abs(columns), axis=axis), axis=axis))


def _eigenpairs(call: Call) -> list[Fact]:
    return [call.result(shape, elem_type=_DOUBLE) for shape in (call.shape()[:-1], call.shape())]


@composite(_eigenpairs, batching=on_stacks, outputs=2)
def Eigh(a: Var, *, paired: int) -> tuple[Var, Var]:
    """Of a symmetric matrix: the values in ascending order, and the vectors as columns."""
    unit, scaled = _scaled(a)
    values, rows = diagonalize(scaled)
    values, order = _sorted(values, descending=False)
    vectors = _rows_in_order(rows, order).mT
    return values * unit[..., 0], vectors * _usual_signs(vectors)


@Eigh.gradient
def _eigh_gradient(dys: list[Var | None], ys: list[Var], a: Var, *, paired: int, peers: list[_Spectrum]) -> Var:
    (dw, dv), (w, v) = dys, ys
    terms = [] if dw is None else [v * dw[..., None, :]]
    if dv is not None:
        terms.append(v @ (_reciprocal(w[..., None, :] - w[..., None], w) * (v.mT @ dv)))
    return _checked(_total(terms) @ v.mT, _Spectrum(w, dw, [] if dv is None else [dv], paired), peers)


def _is_wide(a: Var) -> bool:
    """Whether to work on the transpose. Either way is right, and the tall one is faster."""
    m, n = sizes(a)[-2:]
    return not same(m, n) and (at_least(n, m) or (isinstance(m, int) and not isinstance(n, int)))


class _Singular:
    """`a = u s vᵀ`, for a scaled matrix. QR first makes a tall one square, which is cheaper to iterate on."""

    def __init__(self, a: Var) -> None:
        self.left = None if same(a.shape[-2], a.shape[-1]) else QR(a)
        rows, turns = orthogonalize(self.left.r if self.left else a)
        k = rows.shape[-2]
        self.s, order = _sorted(op.Sqrt((rows * rows).sum(-1)), descending=True)
        # Dividing the rows by their lengths would give v, except for the values that are zero. QR fills those in.
        self.right = QR(_rows_in_order(rows, order).mT)
        v, u = self.right.q(0, k), _rows_in_order(turns, order).mT
        signs = _usual_signs(v)
        u = u * (sign_of(self.right.r.diagonal(0, -2, -1))[..., None, :] * signs)
        self.u, self.v = self.left.q(0, k) @ u if self.left else u, v * signs


def _completed(columns: Var, qr: QR | None) -> Var:
    *batch, size, count = columns.shape
    if qr is None or same(size, count):
        return columns
    return xp.concatenate([columns, qr.q(count, size)], -1).with_shape([*batch, size, size])


def _singular_triple(call: Call) -> list[Fact]:
    *batch, m, n = call.shape()
    k = minimum(m, n)
    shapes = ([m, m], [k], [n, n]) if call.attr("full") else ([m, k], [k], [n, k])
    return [call.result([*batch, *shape], elem_type=_DOUBLE) for shape in shapes]


@composite(_singular_triple, batching=on_stacks, outputs=3)
def Svd(a: Var, *, full: int, paired: int) -> tuple[Var, Var, Var]:
    """u, s and v, where `a = u s vᵀ` and the values descend."""
    is_wide = _is_wide(a)
    unit, scaled = _scaled(_without_nan(a.mT if is_wide else a))
    parts = _Singular(scaled)
    u, v = (_completed(parts.u, parts.left), _completed(parts.v, parts.right)) if full else (parts.u, parts.v)
    return (v, parts.s * unit[..., 0], u) if is_wide else (u, parts.s * unit[..., 0], v)


def _thin(columns: Var, gradient: Var | None, s: Var) -> tuple[Var, Var | None]:
    """The columns that have a value, and their gradient. The others turn no more than keeps them orthogonal."""
    k = s.shape[-1]
    if at_least(k, columns.shape[-1]):
        return columns, gradient
    shape = [*columns.shape[:-1], k]
    own = columns[..., :k].with_shape(shape)
    if gradient is None:
        return own, None
    return own, gradient[..., :k].with_shape(shape) - columns[..., k:] @ (gradient[..., k:].mT @ own)


@Svd.gradient
def _svd_gradient(
    dys: list[Var | None], ys: list[Var], a: Var, *, full: int, paired: int, peers: list[_Spectrum]
) -> Var:
    s, ds = ys[1], dys[1]
    (u, du), (v, dv) = _thin(ys[0], dys[0], s), _thin(ys[2], dys[2], s)
    row, column = s[..., None, :], s[..., None]
    over_gaps, over_sums, over_values = (_reciprocal(x, s) for x in (row - column, row + column, row))

    def through_vectors(u: Var, du: Var, v: Var) -> Var:
        inside = u.mT @ du
        turn = (inside - inside.mT) * (over_gaps + over_sums) / 2
        # The second term is for what pushes a vector out of the space that all of them span.
        return (u @ turn + (du - u @ inside) * over_values) @ v.mT

    terms = [] if ds is None else [(u * ds[..., None, :]) @ v.mT]
    terms += [] if du is None else [through_vectors(u, du, v)]
    terms += [] if dv is None else [through_vectors(v, dv, u).mT]
    m, n = sizes(a)[-2:]
    has_null_space = None if same(m, n) else constant(a, m) != constant(a, n)
    own = _Spectrum(s, ds, [each for each in (du, dv) if each is not None], paired, has_null_space)
    return _checked(_total(terms), own, peers)


def _least_squares(call: Call) -> list[Fact]:
    (*batch, m, n), cutoff, *sides = call.shapes()
    ranked = broadcast_shapes(tuple(batch), cutoff[:-2])
    solved = [*broadcast_shapes(ranked, sides[0][:-2]), n, sides[0][-1]] if sides else [*ranked, n, m]
    types = (solved, _DOUBLE), (ranked, TensorProto.INT64), ([*batch, minimum(m, n)], _DOUBLE)
    return [call.result(shape, elem_type=elem_type) for shape, elem_type in types]


def above_cutoff(values: Var, cutoff: Var) -> Var:
    """Which of the singular values, in descending order, count towards the rank."""
    largest = values[..., :1]
    return (values > largest * cutoff) & ((values >= largest * NOISE) if values.dtype == np.float64 else True)


@composite(_least_squares, batching=on_stacks, outputs=3)
def Pinv(a: Var, cutoff: Var, b: Var | None = None, *, paired: int) -> tuple[Var, Var, Var]:
    """The pseudoinverse, times `b` if that is given; the rank; and the singular values.

    Values up to `cutoff` times the largest count as zero. `cutoff` is a stack of 1 × 1 matrices.
    """
    by_values = partial(_by_singular_values, a, cutoff, b, paired)
    if b is None or max(a.ndim, b.ndim, cutoff.ndim) > 2 or _is_wide(a):
        return by_values()
    x, is_accurate = _by_normal_equations(a, cutoff, b)
    # Each result has a node of its own, by which it is recognized, and which is dropped if it is not read.
    return (
        cond(is_accurate, lambda: x, lambda: by_values()[0]),
        cond(is_accurate, lambda: constant(a, a.shape[1], np.int64), lambda: by_values()[1]),
        by_values()[2],
    )


def _by_normal_equations(a: Var, cutoff: Var, b: Var) -> tuple[Var, Var]:
    """The solution, refined once, and whether the rank is full and the condition good enough for that method."""
    unit, a = _scaled(a)
    gram = a.T @ a
    lengths = op.Sqrt(gram.diagonal())
    areas = lengths[:, None] * lengths
    normalized = Solve(gram / areas, identity(a, a.shape[1]), allow_singular=1).T
    inverse = normalized / areas
    x = inverse @ (a.T @ b)
    x += inverse @ (a.T @ (b - a @ x))
    condition = op.Sqrt(gram.trace() * abs(inverse).sum())  # at least that of `a`
    has_full_rank = condition * xp.maximum(cutoff[0, 0], RESOLUTION) < 0.5
    return x / unit, has_full_rank & (abs(normalized).sum() * RESOLUTION < _REFINABLE) & xp.isfinite(x).all()


def _by_singular_values(a: Var, cutoff: Var, b: Var | None, paired: int) -> tuple[Var, Var, Var]:
    u, s, v = Svd(a, full=0, paired=paired)
    is_kept = above_cutoff(s, cutoff[..., 0])
    kept = as_float(is_kept)
    left = v * (kept / (s * kept + (1 - kept)))[..., None, :]
    return left @ (u.mT if b is None else u.mT @ b), is_kept.sum(-1), s


@Pinv.gradient
def _pinv_gradient(
    dys: list[Var | None],
    ys: list[Var],
    a: Var,
    cutoff: Var,
    b: Var | None = None,
    *,
    paired: int,
    peers: list[_Spectrum],
) -> list[Var | None]:
    """As long as the rank stays. Unlike the singular vectors, it has a derivative where values are equal."""
    (dx, _, ds), x, db = dys, ys[0], None
    terms = []
    if ds is not None:
        parts = list(Svd(a, full=0, paired=paired))
        terms.append(_svd_gradient([None, ds, None], parts, a, full=0, paired=paired, peers=peers))
    if dx is not None:
        p = x if b is None else Pinv(a, cutoff, paired=paired)[0]
        back = p @ p.mT @ dx
        if b is None:
            terms += [-(p.mT @ (dx @ p.mT)), back.mT - a @ (p @ back.mT), p.mT @ (p @ (dx - a.mT @ (p.mT @ dx)).mT)]
        else:
            db = p.mT @ dx
            terms += [-db @ x.mT, (b - a @ x) @ back.mT, (p.mT @ x) @ (dx - a.mT @ db).mT]
    return [_total(terms), None, db]
