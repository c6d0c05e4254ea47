"""NumPy on `Var`s. Each module registers one family of functions in `dsl.numpy_dispatch`, which loads it on first use."""
