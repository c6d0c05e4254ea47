"""Recurrent layers and their cells."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graph_builder.dims import Size, at_least, maximum, minimum
from graph_builder.dsl.control import scan
from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.dropout import dropout
from graph_builder.frontends.torch.aten.linear import linear
from graph_builder.frontends.torch.context import check
from graph_builder.frontends.torch.promotion import in_float32
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.frontends.torch.scalars import as_size

States = Sequence[Var]  # the hidden state, and for an LSTM that of the cell


def _lstm_step(x: Var, recurrent: Var, states: States) -> States:
    admit, forget, new, emit = xp.split(x + recurrent, 4, -1)
    cell = op.Sigmoid(forget) * states[1] + op.Sigmoid(admit) * op.Tanh(new)
    return op.Sigmoid(emit) * op.Tanh(cell), cell


def _gru_step(x: Var, recurrent: Var, states: States) -> States:
    (reset, update, new), (own_reset, own_update, own_new) = xp.split(x, 3, -1), xp.split(recurrent, 3, -1)
    new = op.Tanh(new + op.Sigmoid(reset + own_reset) * own_new)
    return [new + op.Sigmoid(update + own_update) * (states[0] - new)]


class _Kind(NamedTuple):
    step: Callable[[Var, Var, States], States]  # from the input and the hidden state, both times their weights
    operator: str
    gates: Sequence[int]  # torch's, in ONNX's order
    attributes: Callable[[int], dict[str, Any]]  # for this many directions


_KINDS = {
    "lstm": _Kind(_lstm_step, "LSTM", (0, 3, 1, 2), lambda _: {}),
    "gru": _Kind(_gru_step, "GRU", (1, 0, 2), lambda _: {"linear_before_reset": 1}),
    "rnn_tanh": _Kind(lambda x, own, _: [op.Tanh(x + own)], "RNN", (0,), lambda _: {}),
    "rnn_relu": _Kind(lambda x, own, _: [op.Relu(x + own)], "RNN", (0,), lambda n: {"activations": ["Relu"] * n}),
}


class _Weights(NamedTuple):
    """Those of one direction of one layer."""

    input: Var
    hidden: Var
    input_bias: Var | None = None
    hidden_bias: Var | None = None
    projection: Var | None = None


def _advanced(kind: _Kind, projected: Var, states: States, weights: _Weights) -> list[Var]:
    hidden, *cell = kind.step(projected, linear(states[0], weights.hidden, weights.hidden_bias), states)
    return [hidden if weights.projection is None else linear(hidden, weights.projection), *cell]


def _cell(kind: _Kind, x: Var, states: Var | States, *parameters: Var) -> States:
    weights = _Weights(*parameters)
    states = [states] if isinstance(states, Var) else states
    return _advanced(kind, linear(x, weights.input, weights.input_bias), states, weights)


def _by_operator(kind: _Kind, x: Var, states: States, directions: Sequence[_Weights], lengths: Var | None) -> States:
    size = directions[0].hidden.shape[1]
    order = np.arange(len(kind.gates) * size).reshape(-1, size)[list(kind.gates)].ravel()
    w, r, *biases = (
        op.Gather(xp.stack(each), order, axis=1) for each in zip(*directions, strict=True) if each[0] is not None
    )
    y, *last = getattr(op, kind.operator)(
        x,
        w,
        r,
        op.Concat(*biases, axis=1) if biases else None,
        None if lengths is None else lengths.astype(np.int32),
        *states,
        hidden_size=size,
        direction="bidirectional" if len(directions) == 2 else None,
        outputs=1 + len(states),
        **kind.attributes(len(directions)),
    )
    joined = op.Squeeze(y, [1]) if len(directions) == 1 else y.swapaxes(1, 2).reshape(*x.shape[:2], 2 * size)
    return joined, *last


def _by_scan(kind: _Kind, x: Var, states: States, directions: Sequence[_Weights], lengths: Var | None) -> States:
    """ONNX's operators have no projection, and their kernels no float64."""

    def step(weights: _Weights, old: States, now: tuple[Var, Var]) -> tuple[States, Var]:
        new = _advanced(kind, now[0], old, weights)
        if lengths is not None:
            new = [op.Where(now[1] < lengths[:, None], *pair) for pair in zip(new, old, strict=True)]
        return new, new[0]

    runs = [
        scan(
            partial(step, weights),
            [state[index] for state in states],
            (linear(x, weights.input, weights.input_bias), xp.arange(x.shape[0], like=x)),
            reverse=index == 1,
        )
        for index, weights in enumerate(directions)
    ]
    lasts, outputs = zip(*runs, strict=True)
    return xp.concatenate(outputs, -1), *map(xp.stack, zip(*lasts, strict=True))


def _layers(
    kind: _Kind,
    x: Var,
    states: Var | States,
    parameters: Sequence[Var],
    has_biases: bool,
    count: int,
    rate: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool = False,
    *,
    lengths: Var | None = None,
) -> States:
    states, ways = [states] if isinstance(states, Var) else states, 1 + bidirectional
    each = len(parameters) // (count * ways)
    groups = [parameters[start : start + each] for start in range(0, len(parameters), each)]
    weights = [_Weights(*own) if has_biases else _Weights(own[0], own[1], None, None, *own[2:]) for own in groups]
    run = _by_operator if weights[0].projection is None and x.dtype == np.float32 else _by_scan
    x, lasts = x.swapaxes(0, 1) if batch_first else x, []
    batch = x.shape[1]
    if not at_least(batch, 1):  # onnxruntime's kernels abort the process on an empty batch
        x, *states = (op.Pad(each, [0, maximum(1 - batch, 0)], None, [1]) for each in (x, *states))
        lengths = None if lengths is None else op.Pad(lengths, [0, maximum(1 - batch, 0)])
    for layer in range(count):
        own = slice(layer * ways, (layer + 1) * ways)
        x = dropout(x, rate, training and layer > 0)
        x, *last = run(kind, x, [state[own] for state in states], weights[own], lengths)
        lasts.append(last)
    x, *states = (each[:, :batch] for each in (x, *map(xp.concatenate, zip(*lasts, strict=True))))
    return x.swapaxes(0, 1) if batch_first else x, *states


def _is_running(batch_sizes: Var, batch: Size | Var) -> Var:
    """For each step and sequence. A packed sequence holds the elements for which it is true, row by row."""
    return xp.arange(batch, like=batch_sizes) < batch_sizes[:, None]


def _unpacked(data: Var, is_running: Var, fill: float = 0) -> Var:
    rows = op.CumSum(is_running.astype(np.int64).ravel(), 0).reshape(is_running.shape) - 1
    padded = op.Pad(data, [0, 1], np.array(fill).astype(data.dtype), [0])
    return op.Gather(padded, op.Where(is_running, rows, -1))


@converts(aten._pack_padded_sequence)
def pack_padded_sequence(x: Var, lengths: Var, batch_first: bool) -> tuple[Var, Var]:
    check(xp.all(lengths[1:] <= lengths[:-1]) & xp.all(lengths > 0), "the lengths must be positive and descending")
    room = x.shape[int(batch_first)]
    check(lengths[0] <= room, "a length is beyond the padded sequences")
    longest = minimum(as_size(lengths[0], may_be_negative=False), room)
    is_running = xp.arange(longest, like=x)[:, None] < lengths
    steps, sequences = xp.nonzero(is_running)
    return x[sequences, steps] if batch_first else x[steps, sequences], is_running.sum(1)


@converts(aten._pad_packed_sequence)
def pad_packed_sequence(data: Var, batch_sizes: Var, batch_first: bool, fill: float, length: Size) -> tuple[Var, Var]:
    is_running = _is_running(xp.pad(batch_sizes, (0, maximum(length - batch_sizes.size, 0))), batch_sizes[0])
    y = _unpacked(data, is_running, fill)
    return y.swapaxes(0, 1) if batch_first else y, is_running.sum(0)


def _packed_layers(kind: _Kind, data: Var, batch_sizes: Var, states: Var | States, *settings: Any) -> States:
    is_running = _is_running(batch_sizes, (states if isinstance(states, Var) else states[0]).shape[1])
    y, *last = _layers(kind, _unpacked(data, is_running), states, *settings, lengths=is_running.sum(0))
    return y[is_running].with_shape((data.shape[0], y.shape[2])), *last


for _name, _kind in _KINDS.items():
    converts(getattr(aten, _name).input)(in_float32(partial(_layers, _kind)))
    converts(getattr(aten, _name).data)(in_float32(partial(_packed_layers, _kind)))
    converts(getattr(aten, f"{_name}_cell"))(in_float32(partial(_cell, _kind)))
