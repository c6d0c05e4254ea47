"""The fast path for ufuncs: on floats of one type, the most common ones are a single operator.

It needs no type promotion, and so none of the `numpy` layer. A test checks it against the general path there.
"""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.ir.value import Value
from graph_builder.types import DTYPES

_FLOATS = frozenset([TensorProto.FLOAT, TensorProto.DOUBLE])
_LARGEST_EXACT = 2**24  # larger Python ints take the general path, which rounds them as NumPy does

OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "matmul": "MatMul",
    "maximum": "Max",
    "minimum": "Min",
    "negative": "Neg",
    "absolute": "Abs",
    "exp": "Exp",
    "log": "Log",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
}


def is_plain_matmul(a: object, b: object) -> bool:
    """Whether the right operand of `@` is a matrix, or a stack like the left one with a fixed, positive inner size."""
    left, right = list(getattr(a, "shape", None) or ()), list(getattr(b, "shape", None) or ())
    return len(right) == 2 or (
        len(right) > 2 and same(left[:-2], right[:-2]) and type(right[-2]) is int and right[-2] > 0
    )


def need_no_promotion(operands: Sequence[object], first: Value) -> bool:
    """Whether one operand is of a float type, and each other has that type too or is a Python number."""
    elem_type = first.elem_type
    if elem_type not in _FLOATS:
        return False
    for operand in operands:
        if operand is first:
            continue
        if type(operand) is Value:
            fits = operand.elem_type == elem_type
        elif type(operand) is np.ndarray:
            fits = operand.dtype == DTYPES[elem_type]
        else:
            fits = type(operand) is float or (type(operand) is int and abs(operand) <= _LARGEST_EXACT)
        if not fits:
            return False
    return True
