"""Opset conversion, with the constant folding and inlining that it needs."""

import math
from contextlib import suppress

import numpy as np

from graph_builder.emit.opsets.conversion import convert_opset, needs_constants, standard_opset
from graph_builder.errors import OpsetError
from graph_builder.infer import Inference
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.graph import Graph
from graph_builder.ir.malformed import check_well_formed
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.ir.value import Value
from graph_builder.passes.constant_folding import evaluate, make_initializers
from graph_builder.passes.inliner import inline_functions
from graph_builder.tensors import Tensor
from graph_builder.types import DTYPES, Array

_MOST_ELEMENTS = 4096  # of a value on the way to an argument, such as scales or pads
_LONGEST_CHAIN = 64


def convert(model: Model, opset: int) -> None:
    """Changes the model in place. If this raises, the model is half converted."""
    check_well_formed(model, unused_too=True)
    if model.functions and not _converts_with_functions(model, opset):
        inline_functions(model)
        model.functions = model.functions_used_by(model.graph)
    for root in model.roots:
        _fold_arguments(model, root, opset)
    convert_opset(model, opset)


def _converts_with_functions(model: Model, opset: int) -> bool:
    """A function may not be convertible for all attributes, types and ranks, while each of its calls is."""
    if all(standard_opset(model.opsets_of(root)) in (None, opset) for root in model.roots):
        return True
    with suppress(OpsetError):
        convert_opset(model.clone(), opset)
        return True
    return False


def _fold_arguments(model: Model, root: Graph, opset: int) -> None:
    """Folds the computed constants that may have to become attributes, or that decide how a node is converted."""
    source = standard_opset(model.opsets_of(root)) or opset
    arguments = [
        value
        for node in RecursiveGraphIterator(root)
        if needs_constants(node, source, opset)
        for value in node.inputs[1:]
        if value and value.producer and len(value.producer.outputs) == 1 and not constant_tensor(model, value)
    ]
    if not arguments:
        return
    inference = Inference(model, root, conservative=True)
    inference.run()
    arrays: dict[Value, Array | None] = {}
    for value in arguments:
        # Integers that inference knows need no folding.
        if value.producer and value.producer.graph is not None and not _is_known(value):
            with np.errstate(all="ignore"):
                array = _computed(inference, value, arrays, _LONGEST_CHAIN)
            if array is not None:
                make_initializers(value.producer, [Tensor(array)])


def _is_known(value: Value) -> bool:
    return value.content is not None and all(isinstance(item, int) for item in value.content)


def _computed(inference: Inference, value: Value, arrays: dict[Value, Array | None], depth: int) -> Array | None:
    if value in arrays:
        return arrays[value]
    arrays[value], node = None, value.producer
    sizes = [size for size in value.shape or () if isinstance(size, int)]
    if value.shape is None or len(sizes) < len(value.shape) or math.prod(sizes) > _MOST_ELEMENTS:
        return None
    if tensor := constant_tensor(inference.model, value):
        arrays[value] = tensor.numpy()
    elif _is_known(value):
        arrays[value] = np.array(value.content, DTYPES[value.elem_type]).reshape(sizes)
    elif node and depth and not inference.model.callee(node):
        inputs = {each: _computed(inference, each, arrays, depth - 1) for each in node.inputs if each}
        if all(array is not None for array in inputs.values()):
            results = evaluate(inference, node, [inputs[each] if each else None for each in node.inputs])
            arrays[value] = results[node.outputs.index(value)] if results else None
    return arrays[value]
