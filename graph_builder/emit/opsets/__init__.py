"""Writing a call at an opset other than its own. What is true of single operators is in `ops/`."""
