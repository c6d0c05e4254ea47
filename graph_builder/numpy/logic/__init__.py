"""NumPy's logic functions."""
