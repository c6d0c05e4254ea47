"""What the tests of quantization share: models with random weights, and their error in onnxruntime."""

import re

import numpy as np
import onnx
from oracle import parse, reference, sessions

import graph_builder as gb


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def model_with(graph, opset=18, functions="", ir_version=10, **given):
    """A name such as `w8x4` or `v16` is a random weight of that shape, unless it is `given`."""
    model = parse(graph, opset, functions, ir_version)
    for seed, name in enumerate(dict.fromkeys(re.findall(r"\b[uvw]\d+(?:x\d+)*\b", graph))):
        shape = [int(size) for size in name[1:].split("x")]
        depth = 1 if len(shape) == 1 else shape[0] if len(shape) == 2 else np.prod(shape[1:])
        given.setdefault(name, normal(*shape, seed=100 + seed) / np.float32(depth**0.5))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in given.items())
    return model


def error_of(original, changed, feed):
    """The worst relative error of an output, with onnxruntime's optimizations and without."""
    onnx.checker.check_model(changed, full_check=True)
    assert [(each.name, each.type.tensor_type.elem_type) for each in changed.graph.output] == [
        (each.name, each.type.tensor_type.elem_type) for each in original.graph.output
    ]
    errors, expected = [0.0], reference(original).run(None, feed)
    for session in sessions(changed):
        for a, b in zip(expected, session.run(None, feed), strict=True):
            assert a.shape == b.shape
            errors.append(np.linalg.norm(a.astype(np.float64) - b) / (np.linalg.norm(a.astype(np.float64)) or 1))
    return np.max(errors)


def relative(found, expected):
    return np.linalg.norm(found.astype(np.float64) - expected) / np.linalg.norm(expected.astype(np.float64))


def kernels(model, feed):
    return set(gb.profile(model, feed).by_kernel())


def weight_types(model):
    """Of the tensors that have at least 256 elements."""
    tensors = [tensor for tensor in model.graph.initializer if np.prod(tensor.dims) >= 256]
    return sorted(onnx.TensorProto.DataType.Name(tensor.data_type) for tensor in tensors)
