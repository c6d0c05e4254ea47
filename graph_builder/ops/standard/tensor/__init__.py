"""Operators that create tensors, or select and rearrange their elements."""
