"""float64 as float32, for a runtime that computes it so anyway, and converts it less carefully.

OpenVINO turns infinities into the largest float32. It also leaves constant expressions in float64 unfolded, and then
misreads them where they are fused into a reduction or a product.
"""

import numpy as np
from onnx import TensorProto

from graph_builder.emit.workarounds.dataflow import Dataflow
from graph_builder.emit.workarounds.detection import EVERY_OPERATOR, Stage, works_around
from graph_builder.emit.workarounds.edits import Edit, refusal
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import Value
from graph_builder.ops.operands import Operators
from graph_builder.ops.tolerances import IN_FLOAT32
from graph_builder.tensors import Tensor
from graph_builder.types import TensorType

FAULT = "float64 converted carelessly"
_DOUBLE, _FLOAT = TensorProto.DOUBLE, TensorProto.FLOAT
_SMALLEST, _LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type", "softmax_precision")


@works_around("Mul", "Div", inputs=2, small=True, fault=FAULT, stage=Stage.CHECKS, is_certain=True)
def factor_beyond_float32(node: Node, flow: Dataflow, a: Value, b: Value) -> Edit | None:
    first, second = (abs(flow.number(x) or 1) if x.elem_type == _DOUBLE else 1 for x in (a, b))
    if any(_LARGEST < size < np.inf for size in (first, second)) or (node.op_type == "Div" and second < _SMALLEST):
        return refusal("its constant is beyond the range of float32, in which OpenVINO computes float64.")
    return None


@works_around(EVERY_OPERATOR, fault=FAULT, stage=Stage.FLOAT64)
def whole_model_in_float32(node: Node, flow: Dataflow) -> Edit | None:
    """Only the inputs and outputs stay float64. A model with local functions is narrowed once they are inlined."""
    main = flow.model.graph
    if node is not next(iter(main)) or any(map(flow.model.callee, flow.model.nodes())):
        return None
    graphs = all_graphs(main)
    doubles = [value for graph in graphs for value in graph.names.values() if value.elem_type == _DOUBLE]

    def edit(op: Operators, node: Node) -> None:
        inputs = [value for value in main.inputs if value.elem_type == _DOUBLE]
        for value in inputs:
            _narrow_input(op, value)
        inner = [value for value in doubles if value not in inputs]
        for value in inner:
            if value in main.outputs:
                _widen_output(main, value)
            _retype(value)
        for each in dict.fromkeys(value.producer for value in inner if value.producer):
            each.set_attrs({name: _narrow_attribute(name, value) for name, value in each.attrs.items()})

    return edit if doubles else None


def _narrow_input(op: Operators, value: Value) -> None:
    """An infinity arrives as the largest float32. Divided by 0, that is infinite again."""
    readers = [(reader, index) for reader, index in value.uses if reader.op_type not in ("Shape", "Size")]
    if readers:
        x = op.wrap(value).cast(_FLOAT)
        restored = x / (op.Abs(x) < _LARGEST).cast(_FLOAT)
        for reader, index in readers:
            reader.replace_input(index, restored.value)


def _widen_output(main: Graph, value: Value) -> None:
    main.append(cast := Node("Cast", [value], {"to": _DOUBLE}, outputs=[main.fresh_name(value.name)]))
    cast.outputs[0].type = value.type
    main.transfer_name(value, cast.outputs[0])


def _retype(value: Value) -> None:
    shape, value.declared, value.stated = value.shape, None, None
    if value.tensor is not None:
        value.tensor = _narrow_tensor(value.tensor)
    value.type = TensorType(_FLOAT, shape)


def _narrow_attribute(name: str, value: object) -> object:
    if isinstance(value, Tensor) and value.elem_type == _DOUBLE:
        return _narrow_tensor(value)
    return _FLOAT if name in _TYPE_ATTRIBUTES and value == _DOUBLE else value


def _narrow_tensor(tensor: Tensor) -> Tensor:
    """A tiny number stays above 0 and a huge one below infinity, since such constants guard against those two."""
    x = tensor.numpy()
    if x.size == 1 and x.item() in IN_FLOAT32:
        return Tensor(np.full(x.shape, IN_FLOAT32[x.item()], np.float32))
    highest = float(np.nextafter(np.float32(_LARGEST), 0))  # in an output, the largest float32 stands for infinity
    clipped = np.copysign(np.clip(np.abs(x), _SMALLEST, highest), x)
    return Tensor(np.where(np.isfinite(x) & (x != 0), clipped, x).astype(np.float32))
