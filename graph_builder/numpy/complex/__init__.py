"""Complex arrays, each a pair of real `Var`s, and NumPy's functions on them."""
