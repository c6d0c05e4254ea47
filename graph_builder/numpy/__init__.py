"""NumPy on `Var`s. Each module registers one family of functions in `dsl.registry`, which loads it on first use."""
