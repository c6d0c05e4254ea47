"""Writing models with `Var`s: operators, NumPy's functions, indexing, control flow and local functions."""

from graph_builder.dsl import arranging, creating, indexing, joining, padding, products, reducing, ufuncs  # noqa: F401
