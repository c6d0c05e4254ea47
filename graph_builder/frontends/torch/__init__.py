"""`gb.from_torch`: captures a PyTorch model as calls of ATen's operators, and converts each of them."""
