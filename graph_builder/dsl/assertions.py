"""A run-time assertion. ONNX has no operator for that, so it is a Gather whose index is out of range if it fails."""

import numpy as np

from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var


def failing_unless(condition: Var, x: Var, reason: str) -> Var:
    """A copy of `x` that fails the run unless `condition` holds.

    `reason` names the node, so it appears in the error.
    """
    row = op.Unsqueeze(x, axes=[0])
    return op.Gather(row, op.Not(condition).astype(np.int64), name=reason.replace(" ", "_"))
