"""Loops over single numbers, such as a moving average. onnxruntime takes some microseconds for each step."""

from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.infer.discontinuities import Rounding
from graph_builder.ir.node import Node
from graph_builder.ir.provenance import MARK
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.passes.context import Context
from graph_builder.passes.queries import inputs_of, made_by, number

_SINCE = 15  # the opset, as for the other selection rules


def scan_linear_recurrences(context: Context) -> int:
    """Gives the number of loops that it replaced."""
    emitter, count = context.emitter, 0
    for loop in [node for node in RecursiveGraphIterator(emitter.root) if node.op_type == "Loop" and node.subgraphs]:
        with emitter.inserting_before(loop):
            if emitter.opset >= _SINCE and MARK not in loop.name and _never_breaks(emitter, loop):
                # Few models need the transforms.
                from graph_builder.transforms.linear_recurrences import replace_by_scans

                count += replace_by_scans(emitter, loop, lambda x: not context.steps.near(x, Rounding.REGROUPED))
    return count


def _never_breaks(emitter: Emitter, loop: Node) -> bool:
    result = Var(emitter, loop.outputs[0])
    if not made_by(result, "Loop"):
        return False
    starts, body = inputs_of(result, loop)[1], loop.attrs["body"]
    going = body.outputs[0]
    if going.producer and going.producer.op_type == "Identity":
        going = going.producer.inputs[0]
    return bool(starts is not None and number(starts) and (going is body.inputs[1] or number(Var(emitter, going))))
