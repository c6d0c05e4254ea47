"""What exists only for the interface of onnx-array-api's `GraphBuilder`."""
