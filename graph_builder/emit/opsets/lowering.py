"""Lowers a call that the target opset lacks to operators that it has."""

from collections.abc import Sequence

from onnx import TensorProto

from graph_builder.emit.ir_builder import IRBuilder
from graph_builder.emit.opsets.bodies import state_types, write_body
from graph_builder.emit.opsets.op_writer import typed_call
from graph_builder.emit.opsets.upcast import widening_for, write_in_type
from graph_builder.emit.opsets.version_adapters import apply_changes, changes_between
from graph_builder.emit.opsets.versions import FIRST_LOWERED, version_taking
from graph_builder.emit.signature import Arguments, check_choices, check_complete, fit
from graph_builder.errors import OpsetError
from graph_builder.ir.value import Value
from graph_builder.schemas import Schema, history


def lower(emitter: IRBuilder, schema: Schema, arguments: Arguments, count: int) -> Sequence[Value] | None:
    """Writes a call that one node of the target opset cannot express. Returns None if one can."""
    opset = emitter.inference.opset(schema.domain)
    may_lower = not schema.domain and (opset >= FIRST_LOWERED or emitter.lowers_at_any_opset)
    check_choices(schema, arguments.attrs, opset)
    if schema.since <= opset and not arguments.newer:
        return _in_float32(emitter, schema, arguments, count) if may_lower else None
    keywords = arguments.attrs | arguments.newer
    found = version_taking(history(schema.domain, schema.name), opset + 1, arguments.operands, keywords)
    if found is None:
        raise OpsetError(f"no opset has all of {', '.join(map(repr, keywords))}.")
    version, whole = found
    check_complete(version, whole)
    check_choices(version, whole.attrs, opset)
    if may_lower:
        results = _downgraded(emitter, version, whole, count) or _expanded(emitter, version, whole, count)
        if results is not None:
            return results
    what = f"{', '.join(map(repr, arguments.newer))}, as given," if schema.since <= opset else "it"
    raise OpsetError(f"{what} needs opset {version.since}, and the target is {opset}.")


def _in_float32(emitter: IRBuilder, schema: Schema, arguments: Arguments, count: int) -> Sequence[Value] | None:
    """Most operators take bfloat16 only from some late opset on."""
    if not any(isinstance(each, Value) and each.elem_type == TensorProto.BFLOAT16 for each in arguments.operands):
        return None
    widening = widening_for(schema, arguments.operands)
    return widening and write_in_type(emitter, schema, widening, arguments.operands, arguments.attrs, count)


def _downgraded(emitter: IRBuilder, version: Schema, arguments: Arguments, count: int) -> Sequence[Value] | None:
    """Rewrites a call to the target's version by undoing added features.

    Changes of meaning do not apply: a caller who names no version means the target's.
    """
    changes = [change for change in changes_between(version, emitter.opset) if not change.upward]
    target = emitter.inference.schema("", version.name)
    if not changes or target is None:
        return None
    call, _ = typed_call(emitter, version, arguments, count)
    try:
        results = apply_changes(call, changes)
    except OpsetError:
        return None
    if results is None and not fit(target, call.inputs, call.attrs).newer:
        return emitter.call("", version.name, call.inputs, call.attrs, call.count)
    return results


def _expanded(emitter: IRBuilder, version: Schema, arguments: Arguments, count: int) -> Sequence[Value] | None:
    mark = emitter.mark()
    call, facts = typed_call(emitter, version, arguments, count)
    try:
        results = write_body(emitter, call)
    except OpsetError:
        results = None
    if results is None:
        emitter.rollback(mark)
    else:
        state_types(emitter, call, results, [fact.type for fact in facts])
    return results
