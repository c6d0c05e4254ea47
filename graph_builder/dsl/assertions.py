"""Run-time assertions. ONNX has no operator for one, so it is a Gather whose index is out of range if it fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value

_LONGEST_MESSAGE = 1000
_handled: ContextVar[tuple[str, Graph, list[Var]] | None] = ContextVar("handled", default=None)


@contextmanager
def handled(error: str, like: Var) -> Iterator[list[Var]]:
    """The assertions whose reason starts with an error's name are left out, and their conditions collected."""
    conditions: list[Var] = []
    token = _handled.set((error, emitter_of(like).graph, conditions))
    try:
        yield conditions
    finally:
        _handled.reset(token)


def is_handled(reason: str, like: Var) -> bool:
    found = _handled.get()
    return found is not None and reason.startswith(found[0]) and emitter_of(like).graph is found[1]


def failing_unless(condition: Var, x: Var, reason: str) -> Var:
    """A copy of `x` that fails the run unless `condition` holds.

    `reason` names the node, so it appears in the error.
    """
    if (found := _handled.get()) and is_handled(reason, condition):
        found[2].append(condition)
        return x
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
