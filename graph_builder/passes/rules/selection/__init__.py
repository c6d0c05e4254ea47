"""Instruction selection: operators that onnxruntime's CPU provider runs slowly, written with those that it runs fast.

These rules add nodes, which the simplifying rules would take out again. So they run once, after all the others.
"""

from graph_builder.emit.recognition import keeping_records
from graph_builder.passes import cleanup, cse
from graph_builder.passes.context import Context
from graph_builder.passes.rules import quantizes, rules_of
from graph_builder.passes.rules.selection import broadcasts, gathers, masks
from graph_builder.rewrite.driver import Rewriter

RULES = rules_of(masks, gathers, broadcasts)


def select_instructions(context: Context) -> None:
    emitter, target = context.emitter, context.target
    if (target and "slow kernels for single elements" not in target.faults) or quantizes(emitter.root):
        return
    rewriter = Rewriter(emitter, lambda rule, change, seconds: context.follow(change))
    with keeping_records(emitter.model, emitter.root):
        changes = rewriter.run(each.within(context) for each in RULES)
    if changes:
        cse.merge_common_nodes(emitter.inference, emitter.root)
        cleanup.remove_unused(emitter.root)
