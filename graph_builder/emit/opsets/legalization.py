"""Legalization: a valid call that onnxruntime would not load or run is written in a form that it does, or refused."""

from collections.abc import Sequence

from onnx import TensorProto

from graph_builder import targets
from graph_builder.emit.ir_builder import IRBuilder
from graph_builder.emit.opsets.bodies import write_body
from graph_builder.emit.opsets.op_writer import writer_for
from graph_builder.emit.opsets.upcast import widening_for, write_widened
from graph_builder.emit.precision import promotion_behind
from graph_builder.errors import GraphBuilderError, UnsupportedError
from graph_builder.ir.attributes import AttributeRef
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.call import Call
from graph_builder.ops.registry import operator_of
from graph_builder.schemas import history
from graph_builder.types import NUMPY_TYPES, elem_name

# Narrower floats and integers are for accelerators, which the kernel table does not cover.
_CPU_TYPES = frozenset([0, TensorProto.STRING, *NUMPY_TYPES])


class NoKernelError(UnsupportedError):
    """The call is valid, and onnxruntime runs it in no form."""


def legalize(emitter: IRBuilder, call: Call) -> Sequence[Value] | None:
    """Returns the results if the call was replaced by other nodes.

    Else None, and its arguments may have been changed.
    """
    schema, opset, inputs = call.schema, emitter.opset, _input_types(call)
    if schema.domain or opset > targets.newest_opset() or not _CPU_TYPES.issuperset([*inputs, *call.elem_types]):
        return None
    if any(isinstance(value, (AttributeRef, Graph)) for value in call.attrs.values()):
        return None
    legalizer, given = operator_of(schema).legalizer, call.inputs
    if legalizer and not legalizer(call) and (results := write_body(emitter, call)) is not None:
        emitter.legalized += 1
        return results
    for index, value in enumerate(call.inputs):
        if value and value.producer and value not in given:  # so that a runtime error names the node's purpose
            value.producer.name = emitter.fresh_name(f"{schema.name}_{schema.input(index).name}")
    if targets.has_kernel_for(schema, _input_types(call), call.elem_types):
        return None
    if widening := widening_for(schema, opset, call.inputs, for_runtime=True):
        return write_widened(emitter, schema, widening, call.inputs, call.attrs, call.count)
    mark, before = emitter.mark(), emitter.legalized
    results = write_body(emitter, call)
    if targets.runs_as_function(schema, opset) and (results is None or emitter.legalized == before):
        emitter.rollback(mark)  # onnxruntime expands the body itself, and has a kernel for each of its nodes
        return None
    if results is None:
        raise NoKernelError(_no_kernel(call, opset))
    emitter.legalized += 1
    return results


def is_legal(emitter: IRBuilder, node: Node) -> bool:
    """Whether legalization would leave a typed node unchanged. The model is not modified."""
    call, mark, legalizes = Call.of(node, emitter.inference, writer_for(emitter)), emitter.mark(), emitter.legalizes
    if call is None:
        return True
    call.attrs, emitter.legalizes = dict(call.attrs), True
    try:
        with emitter.inserting_before(node):
            return (
                legalize(emitter, call) is None
                and call.inputs is node.inputs
                and call.attrs.keys() == node.attrs.keys()
            )
    except GraphBuilderError:
        return False
    finally:
        emitter.rollback(mark)
        emitter.legalizes = legalizes


def _input_types(call: Call) -> list[int]:
    return [value.elem_type if value else 0 for value in call.inputs]


def _no_kernel(call: Call, opset: int) -> str:
    schema, inputs = call.schema, _input_types(call)
    names = dict.fromkeys(elem_name(each) for each in inputs or call.elem_types if each)
    message = f"onnxruntime has no kernel for {schema.name} of {' and '.join(names) or 'this type'} at opset {opset}."
    older = [version for version in history("", schema.name) if version.since < schema.since]
    if older and older[-1].max_inputs >= len(inputs) and targets.has_kernel_for(older[-1], inputs, call.elem_types):
        return f"{message} It has one at opset {schema.since - 1}."
    double = next((value for value in call.inputs if value and value.elem_type == TensorProto.DOUBLE), None)
    if double:
        return f"{message} {double.name!r} is float64{promotion_behind(double)}: call .astype(np.float32) on it."
    return message
