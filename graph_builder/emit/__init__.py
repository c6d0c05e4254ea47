"""One op call becomes nodes: literals, checks, and lowering to the target opset."""
