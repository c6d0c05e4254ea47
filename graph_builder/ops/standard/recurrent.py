"""Recurrent layers."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from onnx import TensorProto

from graph_builder.dims import Size, differ
from graph_builder.errors import ShapeError
from graph_builder.ops.argument_rules import choices, zero_if_omitted
from graph_builder.ops.axes import Sizes
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.operands import Operand
from graph_builder.ops.opset_changes import new_at
from graph_builder.ops.registry import (
    BatchAxis,
    Results,
    batch_axes_of,
    body_of,
    costs,
    decomposes,
    infers,
    legalizes,
    weights_of,
)
from graph_builder.ops.tensor_ops import along, full, iota, only_where, sliced, swap_last, typed
from graph_builder.ops.transform_calls import TransformCall

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
choices("direction", "forward reverse bidirectional", *_GATES)
zero_if_omitted("B initial_h initial_c P", *_GATES)


@infers(*_GATES, since=7)
def recurrent(call: Call) -> list[Fact]:
    first, second, width = call.ranked("X", 3)
    batch_first = call.attr("layout")
    batch, steps = (first, second) if batch_first else (second, first)
    directions = 2 if call.attr("direction") == "bidirectional" else 1
    hidden = call.attr("hidden_size") or call.ranked("R", 3)[2]
    rows = _GATES[call.schema.name] * hidden
    state = (batch, directions, hidden) if batch_first else (directions, batch, hidden)
    expected: dict[str, Sizes] = {
        "W": (directions, rows, width),
        "R": (directions, rows, hidden),
        "B": (directions, 2 * rows),
        "sequence_lens": (batch,),
        "initial_h": state,
        "initial_c": state,
        "P": (directions, 3 * hidden),
    }
    for name, shape in expected.items():
        value = call.operand(name)
        if value and value.shape is not None and any(map(differ, call.ranked(name, len(shape)), shape)):
            raise ShapeError(f"{name} must have the shape {list(shape)}, not {list(value.shape)}.")
    return call.results((batch, steps, *state[1:]) if batch_first else (steps, *state), state)


@legalizes(*_GATES)
def has_steps_first(call: Call, has_kernel: bool) -> bool:
    return not call.attr("layout")


@body_of(*_GATES)
@new_at(14, *_GATES)
def steps_first(call: Call) -> Results:
    if not call.attr("layout"):
        return None
    inputs = [call.optional(index) for index in range(len(call.inputs))]
    for name in ("X", "initial_h", "initial_c"):
        if given := call.optional(name):
            inputs[call.schema.positions[name]] = given.transpose(1, 0, 2)
    y, *states = call.op.many(call.schema.name, call.count, *inputs, domain="", **(call.attrs | {"layout": None}))
    return [y.transpose(2, 0, 1, 3), *(state.transpose(1, 0, 2) for state in states)]


@costs(*_GATES)
def recurrent_cost(call: Call) -> Size:
    return 2 * math.prod(call.shape()[:2]) * (math.prod(call.shape("W")) + math.prod(call.shape("R")))


@batch_axes_of(*_GATES)
def sequences_of_the_batch(call: Call) -> Iterator[BatchAxis]:
    axis = 0 if call.attr("layout") else 1
    yield BatchAxis([axis, None, None, None, 0, axis, axis], [2 * axis, axis, axis])


_USUAL = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_NAMES = "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign Softplus"
_TAKE_ALPHA = ("Affine", "LeakyRelu", "ThresholdedRelu", "ScaledTanh", "HardSigmoid", "Elu")
_TAKE_BETA = ("Affine", "ScaledTanh", "HardSigmoid")
Activation = Callable[[Operand], Operand]


def _activated(name: str, alpha: float | None, beta: float | None, x: Operand) -> Operand:
    if name == "Affine":
        return x * (alpha or 0) + (beta or 0)
    if name == "ScaledTanh":
        return x.op.Tanh(x * (beta or 0)) * (alpha or 0)
    return x.op.one(name, x, alpha=alpha, beta=beta)


def _activations(call: Call, directions: int) -> list[Activation]:
    """The numbers in the attributes go, in their order, to the functions that take any."""
    by_lowercase = {name.lower(): name for name in _NAMES.split()}
    names = [
        by_lowercase[name.lower()] for name in call.attrs.get("activations") or _USUAL[call.schema.name] * directions
    ]
    alphas, betas = iter(call.attr("activation_alpha", ())), iter(call.attr("activation_beta", ()))
    return [
        partial(
            _activated,
            name,
            next(alphas, None) if name in _TAKE_ALPHA else None,
            next(betas, None) if name in _TAKE_BETA else None,
        )
        for name in names
    ]


class _Cell:
    """One direction of a layer. A step gets the input already multiplied by W, and gives the next states."""

    def __init__(self, call: Call, direction: int, activations: Sequence[Activation]) -> None:
        def weights(name: str) -> Operand:
            return call.op.Gather(call.input(name), direction)

        self._call, self._activations, self._count = call, activations, _GATES[call.schema.name]
        self._r, self.projected = swap_last(weights("R")), call.input() @ swap_last(weights("W"))
        self._peepholes = self._parts(weights("P"), 3) if call.operand("P") else None
        self._bias = None
        if call.operand("B"):
            bias, self._bias = self._parts(weights("B"), 2)
            self.projected = self.projected + bias

    def _parts(self, x: Operand, count: int) -> list[Operand]:
        return self._call.op.many("Split", count, x, [x.shape[-1] // count] * count, axis=-1)

    def _gate(self, function: int, x: Operand) -> Operand:
        limit = self._call.attr("clip")
        return self._activations[function](x if limit is None else x.op.Clip(x, -limit, limit))

    def step(self, x: Operand, h: Operand, c: Operand | None = None) -> list[Operand]:
        recurrent = h @ self._r if self._bias is None else h @ self._r + self._bias
        if c is not None:
            return self._lstm(self._parts(x + recurrent, 4), c)
        return [self._gate(0, x + recurrent) if self._count == 1 else self._gru(x, recurrent, h)]

    def _gru(self, x: Operand, recurrent: Operand, h: Operand) -> Operand:
        (xz, xr, xh), (hz, hr, hh), size = self._parts(x, 3), self._parts(recurrent, 3), h.shape[-1]
        update, reset = self._gate(0, xz + hz), self._gate(0, xr + hr)
        if self._call.attr("linear_before_reset"):
            hh = reset * hh
        else:
            hh = (reset * h) @ sliced(self._r, 1, 2 * size, size)
            hh = hh if self._bias is None else hh + sliced(self._bias, 0, 2 * size, size)
        return (1 - update) * self._gate(1, xh + hh) + update * h

    def _lstm(self, gates: list[Operand], c: Operand) -> list[Operand]:
        def gate(index: int, cell: Operand) -> Operand:
            return self._gate(0, gates[index] + self._peepholes[index] * cell if self._peepholes else gates[index])

        admitted = gate(0, c)
        c = (1 - admitted if self._call.attr("input_forget") else gate(2, c)) * c + admitted * self._gate(1, gates[3])
        return [gate(1, c) * self._activations[2](c), c]


def _one_direction(call: TransformCall, direction: int, activations: Sequence[Activation]) -> list[Operand]:
    """The output of each step, and the last states."""
    op, cell, (steps, batch, _) = call.op, _Cell(call, direction, activations), call.shape()
    names = [name for name in ("initial_h", "initial_c") if name in call.schema.positions]
    zeros = full(op, (batch, call.shape("R")[2]), 0, call.input_type(0))
    states = [
        typed(op.Gather(call.input(name), direction), zeros.shape) if call.operand(name) else zeros for name in names
    ]
    lengths = call.optional("sequence_lens")
    lengths = lengths and along(lengths.cast(TensorProto.INT64), 0, 2)

    def step(*arguments: Operand) -> list[Operand]:
        *old, x, time = arguments
        new = cell.step(x, *old)
        if lengths is None:
            return [*new, new[0]]
        running = time < lengths
        return [*(op.Where(running, *pair) for pair in zip(new, old, strict=True)), only_where(running, new[0])]

    backward = direction == 1 or call.attr("direction") == "reverse"
    *last, y = call.scan(step, states, [cell.projected, iota(op, steps)], backward)
    return [y, *(state if lengths is None else only_where(lengths > 0, state) for state in last)]


@decomposes(*_GATES, needs_transform=True)
def step_by_step(call: TransformCall) -> Results:
    if call.attr("layout"):
        return None
    op, directions = call.op, 2 if call.attr("direction") == "bidirectional" else 1
    activations, each = _activations(call, directions), len(_USUAL[call.schema.name])
    found = [_one_direction(call, index, activations[index * each :]) for index in range(directions)]
    axes = [1, 0, 0][: call.count]
    return [op.Concat(*(op.Unsqueeze(x[i], [axis]) for x in found), axis=axis) for i, axis in enumerate(axes)]


@weights_of("LSTM", "GRU", "RNN")
def gate_weights(call: Call) -> dict[int, int]:
    return {1: 1, 2: 1}
