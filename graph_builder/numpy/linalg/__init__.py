"""`numpy.linalg`, and the matrix and vector products of NumPy's main namespace.

ONNX has no operator for a decomposition, so each is a loop whose node count is the same for any matrix. The algorithms
work on stacks of real float64 matrices, and are in `elimination` and `ops.composite`.
"""
