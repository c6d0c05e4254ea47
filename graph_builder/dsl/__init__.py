"""Writing models with `Var`s: operators, NumPy's functions, indexing, control flow and local functions."""

from graph_builder.dsl import arranging, creating, indexing, products, reducing, ufuncs  # noqa: F401
