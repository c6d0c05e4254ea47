"""Our rules, one family to a module. For each op they are tried in the order in which they are written."""

from graph_builder.passes.rules import (
    activations,
    arithmetic,
    attention,
    casts,
    gathers,
    neutral,
    normalization,
    products,
    rotary,
    sequences,
    slices,
    views,
    weights,
)
from graph_builder.rewrite.rule import Rule

_FAMILIES = (
    neutral,
    arithmetic,
    casts,
    views,
    slices,
    gathers,
    sequences,
    activations,
    normalization,
    rotary,
    attention,
    weights,
    products,
)
RULES = [each for family in _FAMILIES for each in vars(family).values() if isinstance(each, Rule)]
