"""Our rules, one family to a module. For each op they are tried in the order in which they are written."""

from graph_builder.passes.rules import (
    activations,
    attention,
    casts,
    neutral,
    normalization,
    rotary,
    slices,
    views,
    weights,
)
from graph_builder.rewrite.rule import Rule

_FAMILIES = (neutral, casts, views, slices, activations, normalization, rotary, attention, weights)
RULES = [each for family in _FAMILIES for each in vars(family).values() if isinstance(each, Rule)]
