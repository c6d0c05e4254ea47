"""Reading and assigning by index, and NumPy's indexing routines."""
