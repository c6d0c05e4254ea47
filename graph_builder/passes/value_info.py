"""Updates the declared types after optimization: corrects stale ones, and adds the sizes that became known."""

from graph_builder.dims import assuming_nonempty
from graph_builder.infer import Inference
from graph_builder.infer.declarations import contradicted
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ir.value import Value
from graph_builder.types import TensorType

_ATTENTION_OPSET = 23


def declare_what_is_known(inference: Inference) -> None:
    for value, _ in list(contradicted(inference)):
        value.declare(value.type)
    declare_hidden_sizes(inference)


def declare_fixed_output_sizes(inference: Inference) -> None:
    for value in inference.root.outputs if inference.root is inference.model.graph else ():
        _declare_fixed_sizes(value)


def declare_hidden_sizes(inference: Inference) -> None:
    """Where onnx cannot tell the last size of flat values, it infers 0 for the result's, and the model won't load."""
    for node in RecursiveGraphIterator(inference.root) if inference.opset() >= _ATTENTION_OPSET else ():
        if node.op_type == "Attention" and "q_num_heads" in node.attrs and node.inputs[2:] and node.inputs[2]:
            _declare_hidden_size(node.inputs[2])


def _declare_fixed_sizes(output: Value) -> None:
    """A name that the author gave to a size stays, unless that size turned out to be a number."""
    if output.declared is None or output.shape is None or output.is_graph_input():
        return
    stated = output.declared.type.tensor_type.shape.dim
    if len(stated) != len(output.shape):
        return
    fixed = {axis: size for axis, size in enumerate(output.shape) if isinstance(size, int)}
    if any(not stated[axis].HasField("dim_value") for axis in fixed):
        declared = type(output.declared)()
        declared.CopyFrom(output.declared)
        for axis, size in fixed.items():
            declared.type.tensor_type.shape.dim[axis].dim_value = size
        output.declare(output.type)  # which marks the graph as changed
        output.declared = declared


def _declare_hidden_size(v: Value) -> None:
    stated = v.declared.type.tensor_type.shape.dim if v.declared else ()
    if v.producer is not None and v.shape and v.shape[-1] is not None and not (stated and stated[-1].dim_value):
        v.declare(TensorType(v.elem_type, (*v.shape[:-1], assuming_nonempty(v.shape[-1]))))
