"""onnxruntime's contrib operators. Many are fused forms of standard ones, and are defined in their terms."""
