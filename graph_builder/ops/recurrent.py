"""Recurrent layers."""

import math

from graph_builder.dims import Size, differ
from graph_builder.errors import ShapeError
from graph_builder.ops.axes import Sizes
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.changes import (
    new_at,
)
from graph_builder.ops.registry import Results, costs, infers
from graph_builder.ops.spelling import choices

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
choices("direction", "forward reverse bidirectional", *_GATES)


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
