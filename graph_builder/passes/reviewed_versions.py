"""The operator versions that our rewrites were written for. They leave a newer version alone, whatever it changed."""

from functools import cache

from graph_builder.schemas import find_schema, newest_opset

# Before raising this, read what the opset changed, and mend the rewrites that read or write those operators.
# Opset 29 gives `Gemm` operands of any rank, and `GatherND` and `ScatterND` indices of int32.
REVIEWED_OPSET = 28


@cache
def is_reviewed(op_type: str, opset: int) -> bool:
    """Whether we know what a standard operator means at an opset. Past onnx's newest, nothing tells."""
    if opset <= REVIEWED_OPSET:
        return True
    schema = find_schema("", op_type, opset) if opset <= newest_opset() else None
    return schema is not None and schema.since <= REVIEWED_OPSET
