"""Operators of the standard's training preview."""

from graph_builder.ops.call import Call, Fact
from graph_builder.ops.registry import infers
from graph_builder.serde.annotations import TRAINING_DOMAIN


@infers("Gradient", domain=TRAINING_DOMAIN)
def gradient(call: Call) -> list[Fact]:
    """Each gradient has the type of the value that it is taken at."""
    types = [value.type if value else None for value in call.inputs]
    return [Fact(type_) for type_ in [*types, *[None] * call.count][: call.count]]
