"""Instruction selection: operators that onnxruntime's CPU provider runs slowly, written with those that it runs fast.

These rules add nodes, which the simplifying rules would take out again. So they run once, after all the others.
"""

from graph_builder.emit.recognition import keeping_records
from graph_builder.passes import cleanup
from graph_builder.passes.context import Context
from graph_builder.passes.rules import quantizes, rules_of
from graph_builder.passes.rules.selection import arithmetic, broadcasts, gathers, masks, order_statistics, products
from graph_builder.passes.rules.selection.recurrences import scan_linear_recurrences
from graph_builder.rewrite.driver import Rewriter
from graph_builder.rewrite.replacement import Change
from graph_builder.rewrite.rule import Rule

RULES = rules_of(products, order_statistics, arithmetic, masks, gathers, broadcasts)


def select_instructions(context: Context) -> None:
    emitter, target = context.emitter, context.target
    if (target and "slow kernels for single elements" not in target.faults) or quantizes(emitter.root):
        return

    def keep_notes(rule: Rule, change: Change, seconds: float) -> None:
        for old in filter(context.obstacles.__contains__, change.removed if change.made else ()):
            context.obstacles[change.made[-1]] = context.obstacles.pop(old)

    with keeping_records(emitter.model, emitter.root):
        loops = scan_linear_recurrences(context)
        changes = Rewriter(emitter, keep_notes).run(RULES)
    if loops or changes:
        context.common_nodes.merge(emitter.root)
        cleanup.remove_unused(emitter.root)
