"""NumPy's sorting, searching and counting."""
