"""Our rules, one family to a module. For each op they are tried in the order in which they are written."""

from graph_builder.ir.graph import Graph
from graph_builder.ir.traversal import RecursiveGraphIterator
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

_SIMPLIFYING = (neutral, arithmetic, casts, views, slices, gathers, sequences)
_FUSING = (activations, normalization, rotary, attention)
_ABSORBING = (weights, products)


def rules_for(root: Graph) -> list[Rule]:
    """No fusions where computed values are quantized: a change in the last digit would move some by a whole step."""
    quantizes = any(
        node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear")
        and node.inputs
        and node.inputs[0]
        and node.inputs[0].producer
        for node in RecursiveGraphIterator(root)
    )
    families = (*_SIMPLIFYING, *(() if quantizes else _FUSING), *_ABSORBING)
    return [each for family in families for each in vars(family).values() if isinstance(each, Rule)]
