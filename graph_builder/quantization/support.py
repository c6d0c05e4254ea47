"""Which quantized forms a target runs and fuses into integer kernels, and at which opsets."""

from onnx import TensorProto

from graph_builder.emit.opsets.conversion import convert_opset, standard_opset
from graph_builder.infer import Inference
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import reaches
from graph_builder.ops import Trait, has
from graph_builder.quantization.layers import Layer, Role, is_op
from graph_builder.schemas import MICROSOFT, find_schema
from graph_builder.targets.target import Target, type_variables

BLOCKED_OPSET = 21  # the first opset whose DequantizeLinear supports 4 bits and blocks


def at_opset(model: Model, opset: int) -> Model:
    """A typed copy."""
    converted = model.clone()
    convert_opset(converted, opset)
    Inference(converted).run()
    return converted


def lacks_quantize_linear(model: Model, target: Target) -> bool:
    """Whether a target loads the model's opset and has no QuantizeLinear at it, as onnxruntime 1.23 at opset 23."""
    opset = standard_opset(model.opsets) or 0
    schema = find_schema("", "QuantizeLinear", opset)
    if schema is None or opset > target.opsets[""]:
        return False
    floats, codes = TensorProto.FLOAT, TensorProto.UINT8
    return not target.has_kernel(schema, type_variables(schema, [floats, floats, codes], [codes]))


def runs_packed(target: Target, bits: int) -> bool:
    """Whether a target has a MatMulNBits for weights of so many bits."""
    schema = find_schema(MICROSOFT, "MatMulNBits", 1)
    return bool(schema and target.has_kernel(schema, {}) and not target.refused_attributes(schema, {"bits": bits}))


def fuses_in_four_bits(model: Model, layer: Layer, target: Target) -> bool:
    """Whether the target has 4-bit types, and a DequantizeLinear and this MatMul fuse into one integer kernel.

    onnxruntime does not fuse them in a subgraph, nor a 2-D MatMul that it can fuse with the activation after it.
    """
    schema = find_schema("", "DequantizeLinear", BLOCKED_OPSET)
    if not schema or not target.has_kernel(schema, {"T1": TensorProto.UINT4}):
        return False
    if layer.role is not Role.MATMUL or layer.node.graph is not model.graph or layer.tensor.shape[layer.axis] % 2:
        return False
    return len(layer.source.shape or ()) > 2 or not reaches(
        layer.node.outputs[0],
        goal=lambda node, _: has(node, Trait.UNARY) or is_op(node, "Clip"),
        through=lambda node, _: is_op(node, "Add"),
        too_far=True,
    )
