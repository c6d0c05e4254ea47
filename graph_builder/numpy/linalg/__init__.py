"""`numpy.linalg`. ONNX has no operator for a decomposition, so each is a loop whose size is the same for any matrix.

`solving`, `decomposing`, `fitting`, `norms` and `products` have NumPy's signatures. The other modules have the methods,
which work on stacks of real float64 matrices.
"""

from graph_builder.numpy.linalg import decomposing, fitting, norms, products, solving  # noqa: F401
