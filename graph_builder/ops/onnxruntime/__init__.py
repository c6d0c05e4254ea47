"""onnxruntime's own operators. Many are a standard one with more built in, and are described in its terms."""

from graph_builder.ops.onnxruntime import (  # noqa: F401
    activations,
    attention,
    grouped_attention,
    normalization,
    products,
    quantized,
    rotary,
    sequences,
    tensors,
)
