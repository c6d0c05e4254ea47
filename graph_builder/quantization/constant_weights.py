"""Constant-folds computed weights, such as the reordered gates of an LSTM, so that they can be quantized."""

from collections.abc import Collection

import numpy as np

from graph_builder.infer import Inference
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.splice import substitute
from graph_builder.ir.traversal import RecursiveGraphIterator, ancestry, reads
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.passes.constant_folding import evaluate, make_initializers
from graph_builder.passes.evaluator import by_runtime, most_bytes
from graph_builder.quantization.layers import FLOATS, INTEGERS, is_op, stored_behind, weight_inputs
from graph_builder.tensors import Tensor

_GROWTH = 2  # a weight that grows more, such as a product of two thin matrices, is not folded


def fold_weights(model: Model, skipped: Collection[Node]) -> None:
    """Folds the weights of a typed model.

    One that is only transposed or cast needs no folding, and stays on the disk.
    """
    inference, nodes = Inference(model), list(RecursiveGraphIterator(model.graph))
    constant: dict[Node, int] = {}  # each constant node's position

    def is_constant(value: Value) -> bool:
        return value.producer in constant or bool(model.constant(value))

    for at, node in enumerate(nodes):
        if is_op(node, "CastLike") and any(map(is_constant, reads(node))):
            nodes[at] = node = _as_cast(node)
        if all(map(is_constant, reads(node))) and not has(node, Trait.RANDOM):
            constant[node] = at
            if is_op(node, "Shape", "Size"):
                _fold_shape(node)
    for node in (node for node in nodes if node not in constant and node not in skipped):
        for index in weight_inputs(model, inference, node):
            weight = node.inputs[index]
            if weight and weight.producer in constant and weight.elem_type in FLOATS and not stored_behind(weight):
                makers, sources = ancestry([weight])
                if _is_worth_it(model, weight, [*sources, *(value for each in makers for value in each.outputs)]):
                    _fold(inference, sorted(makers, key=constant.__getitem__))


def _as_cast(node: Node) -> Node:
    """A CastLike reads only the type of its second input, which need not be constant."""
    old = node.outputs[0]
    if not old.elem_type:
        return node
    cast = Node("Cast", node.inputs[:1], {**node.attrs, "to": old.elem_type}, name=node.name)
    cast.annotate_like(node)
    cast.insert_after(node)
    cast.outputs[0].type = old.type
    substitute([old], cast.outputs, {cast})
    node.destroy()
    return cast


def _fold_shape(node: Node) -> None:
    """A weight whose shape is read would stay in the file, beside its quantized form."""
    shape = next(iter(reads(node))).shape
    if shape and all(type(size) is int for size in shape):
        sizes = np.array(shape, np.int64)[node.attrs.get("start") : node.attrs.get("end")]
        make_initializers(node, [Tensor(sizes if node.op_type == "Shape" else sizes.prod())])


def _is_worth_it(model: Model, weight: Value, before: list[Value]) -> bool:
    tensors = [tensor for value in before if (tensor := constant_tensor(model, value))]
    size = most_bytes(weight.producer) if weight.producer else None
    is_quantized = any(tensor.elem_type in INTEGERS and len(tensor.shape) > 1 for tensor in tensors)
    return not is_quantized and (size or 0) <= _GROWTH * sum(tensor.nbytes for tensor in tensors)


def _fold(inference: Inference, nodes: list[Node]) -> None:
    for node in nodes:
        inference.node(node)
        if not all(value.elem_type for value in node.outputs if value.name):
            continue  # a sequence is computed with the node that reads it
        if before := ancestry(reads(node))[0]:
            if (arrays := by_runtime(inference, node, sorted(before, key=nodes.index))) is None:
                return
            tensors = list(map(Tensor, arrays))
        elif held := constant_tensor(inference.model, node.outputs[0]):
            tensors = [held]
        else:
            inputs = [value.tensor.numpy() if value and value.tensor else None for value in node.inputs]
            with np.errstate(all="ignore"):
                arrays = evaluate(inference, node, inputs) or by_runtime(inference, node)
            if arrays is None:
                return
            tensors = list(map(Tensor, arrays))
        make_initializers(node, tensors)
        for value in node.outputs:
            inference.initializer(value)
