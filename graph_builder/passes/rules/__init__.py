"""Our rules, one family to a module. For each op they are tried in the order in which they are written."""

from collections.abc import Collection, Sequence

from graph_builder.ir.graph import Graph
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ops import Trait, has, having
from graph_builder.passes.context import Context
from graph_builder.passes.report import Obstacle
from graph_builder.passes.rules import (
    activations,
    arithmetic,
    attention,
    attention_heads,
    casts,
    gathers,
    matmul,
    no_ops,
    normalization,
    reshapes,
    rotary,
    sequences,
    slices,
    spectra,
    weight_fusion,
)
from graph_builder.passes.rules.built_in import BuiltIn
from graph_builder.rewrite.driver import Rewriter
from graph_builder.rewrite.rule import Rule


def rules_of(*families: object) -> list[BuiltIn]:
    return [each for family in families for each in vars(family).values() if isinstance(each, BuiltIn)]


_SIMPLIFYING = rules_of(no_ops, arithmetic, casts, reshapes, slices, gathers, sequences, spectra)
_FUSING = rules_of(activations, normalization, rotary, attention, attention_heads)
_WEIGHT_FUSING = rules_of(weight_fusion, matmul)
BUILT_IN = (*_SIMPLIFYING, *_FUSING, *_WEIGHT_FUSING)
_QUANTIZERS = having(Trait.QUANTIZES)


def quantizes(root: Graph) -> bool:
    """Whether activations are quantized. Every layer then ends in a rounding to integers, so nothing is fused."""
    return any(
        has(node, Trait.QUANTIZES) and node.inputs and node.inputs[0] and node.inputs[0].producer
        for node in RecursiveGraphIterator(root)
        if node._domain or node._op_type in _QUANTIZERS
    )


def rules_for(context: Context) -> Sequence[Rule]:
    return (*_SIMPLIFYING, *_WEIGHT_FUSING) if quantizes(context.emitter.root) else BUILT_IN


def note_fusions_held_back(context: Context, skip: Collection[str]) -> None:
    """Tries the fusions that were off for the whole graph, and notes where each would have applied."""
    opset, is_quantized = context.emitter.opset, quantizes(context.emitter.root)
    trials = []
    for each in _FUSING:
        if is_quantized:
            why = ("the model quantizes computed values, where a change of the last digit can be a whole step", "")
        else:
            why = (f"opset {opset} has no such operator", f"`opset={each.since}` (`--opset {each.since}`)")
        if each.fuses and each.name not in skip and (is_quantized or opset < each.since):
            trials.append(each.trial(Obstacle(each.fuses, "fused", *why)))
    if trials:
        Rewriter(context.emitter, lambda rule, change, seconds: None).run(trials)
