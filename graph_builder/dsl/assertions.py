"""Run-time assertions. ONNX has no operator for one, so it is a Gather whose index is out of range if it fails."""

import numpy as np
from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value

_LONGEST_MESSAGE = 1000


def failing_unless(condition: Var, x: Var, reason: str) -> Var:
    """A copy of `x` that fails the run unless `condition` holds.

    `reason` names the node, so it appears in the error.
    """
    return assertion(op.Not(condition), x, reason.replace(" ", "_"))


def assertion(fails: Var, x: Var, message: str) -> Var:
    """A copy of `x` that fails the run if a boolean scalar is true, with the message as it is."""
    name = message[:_LONGEST_MESSAGE].encode(errors="replace").decode().replace("\0", " ")
    return op.Gather(op.Unsqueeze(x, axes=[0]), fails.astype(np.int64), name=name or "assertion")


def after(token: Var, x: Var) -> Var:
    """A copy of `x` that is computed after `token`, which is an assertion's copy of the integer 0."""
    return op.Gather(op.Unsqueeze(x, axes=[0]), token)


def failure_flag(node: Node) -> Value | None:
    """If the node is an assertion, the boolean scalar for which it fails."""
    if (node.domain, node.op_type) != ("", "Gather") or node.attrs.get("axis") or len(node.inputs) != 2:
        return None
    data, index = node.inputs
    cast = index and index.producer
    if not data or not index or not cast or cast.op_type != "Cast" or not same((data.shape or ())[:1], (1,)):
        return None
    flag = cast.inputs[0]
    return flag if flag and flag.elem_type == TensorProto.BOOL and flag.shape == () else None
