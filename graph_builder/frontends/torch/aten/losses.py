"""Loss functions. The rarer ones are left to torch's decompositions."""

from collections.abc import Sequence

import numpy as np

from graph_builder.dims import Size
from graph_builder.dsl.control import scan
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.linear import linear
from graph_builder.frontends.torch.context import check, result_dtype
from graph_builder.frontends.torch.promotion import cast, in_float32, op_math, promoted
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.ops.composite.elementary import LogSigmoid

_NONE, _MEAN, _SUM = range(3)


def _reduced(losses: Var, reduction: int, weight: Var | None = None) -> Var:
    losses = losses if weight is None else losses * weight
    return losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()


def _difference(x: Var, target: Var) -> Var:
    return op.Sub(*promoted(x, target, dtype=op_math(result_dtype())))


def _times_log(factor: Var, x: Var) -> Var:
    return op.Where(factor == 0, 0, factor * op.Log(x))


@converts(aten.mse_loss)
def mse_loss(x: Var, target: Var, reduction: int) -> Var:
    return _reduced(xp.square(_difference(x, target)), reduction)


@converts(aten.l1_loss)
def l1_loss(x: Var, target: Var, reduction: int) -> Var:
    return _reduced(abs(_difference(x, target)), reduction)


@converts(aten.smooth_l1_loss)
def smooth_l1_loss(x: Var, target: Var, reduction: int, beta: float) -> Var:
    error = abs(_difference(x, target))
    return _reduced(op.Where(error < beta, 0.5 * error * error / beta, error - 0.5 * beta), reduction)


@converts(aten.huber_loss)
def huber_loss(x: Var, target: Var, reduction: int, delta: float) -> Var:
    return smooth_l1_loss(x, target, reduction, delta) * delta


@converts(aten.kl_div)
@in_float32
def kl_div(x: Var, target: Var, reduction: int, *, log_target: bool) -> Var:
    return _reduced(op.Exp(target) * (target - x) if log_target else _times_log(target, target) - target * x, reduction)


@converts(aten.binary_cross_entropy)
@in_float32
def binary_cross_entropy(x: Var, target: Var, weight: Var | None, reduction: int) -> Var:
    losses = (target - 1) * xp.maximum(xp.log1p(-x), -100) - target * xp.maximum(op.Log(x), -100)
    return _reduced(losses, reduction, weight)


@converts(aten.binary_cross_entropy_with_logits)
@in_float32
def binary_cross_entropy_with_logits(
    x: Var, target: Var, weight: Var | None, positive_weight: Var | None, reduction: int
) -> Var:
    logs = LogSigmoid(x) if positive_weight is None else LogSigmoid(x) * ((positive_weight - 1) * target + 1)
    return _reduced((1 - target) * x - logs, reduction, weight)


def _class_axis(x: Var) -> int:
    return min(x.ndim - 1, 1)


def _of_classes(weight: Var, x: Var) -> Var:
    return weight[(..., *[None] * (x.ndim - 2))]


def _labelled(
    logs: Var, target: Var, weight: Var | None, reduction: int, ignored: Size, smoothing: float = 0
) -> tuple[Var, Var]:
    """The loss for targets that are classes, and the total weight of those that count."""
    axis, target = _class_axis(logs), target.astype(np.int64).reshape(logs.shape[: logs.ndim > 1] + logs.shape[2:])
    counts = ~op.Equal(target, ignored)
    classes = op.Where(counts, target, 0)
    check(xp.all(classes >= 0), "a target is negative")
    picked = op.Squeeze(op.GatherElements(logs, op.Unsqueeze(classes, [axis]), axis=axis), [axis])
    weights = counts.astype(logs.dtype) if weight is None else op.Where(counts, op.Gather(weight, classes), 0)
    gains = picked * weights
    if smoothing:
        spread = (logs if weight is None else logs * _of_classes(weight, logs)).mean(axis)
        gains = gains * (1 - smoothing) + spread * smoothing
    losses, total = op.Where(counts, -gains, 0), weights.sum()
    return losses.sum() / total if reduction == _MEAN else _reduced(losses, reduction), total


@converts(aten.nll_loss, aten.nll_loss2d, aten.nll_loss_nd)
@in_float32
def nll_loss(logs: Var, target: Var, weight: Var | None, reduction: int, ignored: Size) -> Var:
    return _labelled(logs, target, weight, reduction, ignored)[0]


@converts(aten.multilabel_margin_loss)
@in_float32
def multilabel_margin_loss(x: Var, target: Var, reduction: int) -> Var:
    """Each row of `target` lists classes, up to its first -1."""
    x, target = xp.atleast_1d(x), xp.atleast_1d(target)
    is_listed = (target < 0).cumsum(-1) == 0
    is_target = ((target[..., None] == xp.arange(x.shape[-1], like=x)) & is_listed[..., None]).any(-2)
    margins = op.Relu(1 - xp.take_along_axis(x, op.Where(is_listed, target, 0), -1)[..., None] + x[..., None, :])
    losses = op.Where(is_listed[..., None] & ~is_target[..., None, :], margins, 0).sum(-1).mean(-1)
    return _reduced(losses, reduction)


@converts(aten.cross_entropy_loss)
@in_float32
def cross_entropy(x: Var, target: Var, weight: Var | None, reduction: int, ignored: Size, smoothing: float) -> Var:
    axis = _class_axis(x)
    logs = op.LogSoftmax(x, axis=axis)
    if target.dtype.kind in "iu":
        return _labelled(logs, target, weight, reduction, ignored, smoothing)[0]
    if smoothing:
        target = target * (1 - smoothing) + smoothing / cast(x.shape[axis], x.dtype)
    gains = logs * target if weight is None else logs * target * _of_classes(weight, x)
    return _reduced(-gains.sum(axis), reduction)


@converts("torch_nn::_linear_cross_entropy_batch_chunked")
@in_float32
def linear_cross_entropy(
    x: Var,
    matrix: Var,
    target: Var,
    bias: Var | None,
    weight: Var | None,
    reduction: str,
    ignored: Size,
    smoothing: float,
    *_chunking: object,
) -> tuple[Var | None, ...]:
    """The other results are gradients."""
    how = ("none", "mean", "sum").index(reduction)
    return cross_entropy(linear(x, matrix, bias), target, weight, how, ignored, smoothing), None, None, None


@converts("torch_nn::_linear_cross_entropy_batch_chunked_no_reduction")
def linear_cross_entropies(
    x: Var, matrix: Var, target: Var, bias: Var | None, weight: Var | None, ignored: Size, *_chunking: object
) -> Var | None:
    return linear_cross_entropy(x, matrix, target, bias, weight, "none", ignored, 0)[0]


def _lengths(lengths: Var | Sequence[Size], like: Var) -> Var:
    return xp.asarray(lengths, np.int64, like=like).ravel()


@converts(aten.ctc_loss)
@in_float32
def ctc_loss(
    logs: Var,
    targets: Var,
    input_lengths: Var | Sequence[Size],
    target_lengths: Var | Sequence[Size],
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Var:
    """The forward algorithm. Its states are the labels, with a blank before, between and after them."""
    batch = logs if logs.ndim == 3 else logs[:, None]
    steps, lengths = _lengths(input_lengths, logs)[:, None], _lengths(target_lengths, logs)[:, None]
    states = xp.arange(2 * xp.max(lengths, initial=0) + 1, like=logs)
    rows = xp.arange(batch.shape[1], like=logs)[:, None]
    starts = op.CumSum(lengths, 0, exclusive=1) if targets.ndim == 1 else rows * targets.shape[1]
    is_label = (states % 2 == 1) & (states < 2 * lengths)
    labels = xp.pad(targets.astype(np.int64).ravel(), (0, 1), constant_values=blank)[
        op.Where(is_label, starts + states // 2, -1)
    ]

    def shifted(x: Var, count: int, fill: float) -> Var:
        return op.Pad(x, [0, count, 0, 0], fill)[:, : x.shape[1]]

    def step(alpha: Var, now: tuple[Var, Var]) -> tuple[Var, None]:
        skipping = op.Where(labels != shifted(labels, 2, blank), shifted(alpha, 2, -np.inf), -np.inf)
        reached = xp.logaddexp(xp.logaddexp(alpha, shifted(alpha, 1, -np.inf)), skipping)
        return op.Where(now[1] < steps, reached + op.GatherElements(now[0], labels, axis=1), alpha), None

    start = xp.broadcast_to(op.Where(states == 0, cast(0, logs.dtype), -np.inf), labels.shape)
    alpha, _ = scan(step, start, (batch, xp.arange(batch.shape[0], like=logs)))
    ends = op.GatherElements(op.Pad(alpha, [0, 1, 0, 0], -np.inf), 2 * lengths + np.array([0, 1]), axis=1)
    losses = -xp.logaddexp(ends[:, 0], ends[:, 1])
    losses = op.Where(losses == np.inf, 0, losses) if zero_infinity else losses
    losses = losses / op.Max(lengths[:, 0], 1).astype(losses.dtype) if reduction == _MEAN else losses
    return _reduced(losses if logs.ndim == 3 else losses[0], reduction)
