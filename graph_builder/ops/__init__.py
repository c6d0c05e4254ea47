"""What each operator means. A family's module fills the registry, and the engines ask it."""

from graph_builder.ops import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    casting,
    classical,
    constants,
    control,
    convolution,
    elementwise,
    indexing,
    joining,
    losses,
    normalization,
    onnxruntime,
    padding,
    pooling,
    products,
    quantization,
    randomness,
    recurrent,
    reductions,
    reshaping,
    resizing,
    retired,
    sampling,
    signals,
    slicing,
    softmax,
    strings,
)
from graph_builder.ops.call import Call
from graph_builder.ops.registry import Trait, flops, has, having, operator, operator_of

__all__ = ["Call", "Trait", "flops", "has", "having", "operator", "operator_of"]
