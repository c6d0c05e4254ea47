"""What all ufuncs share: type resolution and methods. Each ufunc's kernel is in its section of NumPy's reference."""
