"""Recurrent layers."""

import math

from graph_builder.dims import Size, differ
from graph_builder.errors import ShapeError
from graph_builder.ops.axes import Sizes
from graph_builder.ops.call import Call, Fact
from graph_builder.ops.registry import costs, infers

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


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


@costs(*_GATES)
def recurrent_cost(call: Call) -> Size:
    return 2 * math.prod(call.shape()[:2]) * (math.prod(call.shape("W")) + math.prod(call.shape("R")))
