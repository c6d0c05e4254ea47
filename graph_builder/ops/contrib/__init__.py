"""onnxruntime's own operators. Many are a standard one with more built in, and are described in its terms."""
