"""NumPy's array creation routines. They find their builder through `like=`, or through a Var among the arguments."""
