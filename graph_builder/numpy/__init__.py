"""NumPy on `Var`s. The folders and modules are the sections of NumPy's reference, and `common` is what they share.

A module registers its functions in `dsl.numpy_dispatch`, and is imported when one of them is first called. After adding
or moving a function, run `make generated`, which updates `graph_builder/function_index.py`.
"""
