"""Reverse-mode automatic differentiation: `gb.grad`, `gb.jacobian` and the `Gradient` node."""
