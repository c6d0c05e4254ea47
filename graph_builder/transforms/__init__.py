"""Gradients and batching. The engines are here, and what they do for each operator is in `ops`."""
