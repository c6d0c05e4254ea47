"""Text as Python lowers and splits it. ONNX cannot take a string apart, so this uses onnxruntime's `Tokenizer`."""
