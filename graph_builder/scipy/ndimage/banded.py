"""Correlation along an axis, as the product of blocks of that axis with a banded Toeplitz matrix.

onnxruntime has no float64 Conv, and this is several times as fast as a sum of shifted views. The zeros of the matrix
spread NaN and infinity further than the weights reach. `signal.banded` resamples too, but only along the last axis, and
is three times as slow on images.
"""

import math

import numpy as np

from graph_builder import dims
from graph_builder.dims import Size
from graph_builder.dsl.var import Var
from graph_builder.numpy.common.arguments import along, shape_with
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import op
from graph_builder.numpy.creation.ranges import arange
from graph_builder.scipy.chunks import ceil_divide
from graph_builder.scipy.ndimage.windows import indices
from graph_builder.types import Array

_BLOCK = 16
_FEW_CHANNELS = 4


def _blocks_read(taps: Size) -> Size:
    """How many blocks of the input one block of the result depends on."""
    return 1 + ceil_divide(taps - 1, _BLOCK)


def surplus(length: Size, taps: Size) -> Size:
    """How many elements `correlate_banded` needs after the last one that the weights reach. Any finite ones do."""
    return -length % _BLOCK + (1 - taps) % _BLOCK


def multiply_along(matrix: Array | Var, x: Var, axis: int) -> Var:
    """Applies a matrix to each line along an axis."""
    outer, size, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    if dims.same(inner, 1):
        product = x.reshape(outer, size) @ matrix.T
    elif isinstance(inner, int) and inner <= _FEW_CHANNELS:  # many products with so few columns would be slow
        lines = x.reshape(outer, size, inner).mT.reshape(outer * inner, size)
        product = (lines @ matrix.T).reshape(outer, inner, matrix.shape[0]).mT
    else:
        product = op.MatMul(as_var(x, matrix), x.reshape(outer, size, inner))
    return product.reshape(shape_with(x, axis, matrix.shape[0]))


def correlate_banded(padded: Var, weights: Array | Var, axis: int, length: Size) -> Var:
    """The first `length` sums of `weights[k] * padded[i + k]`."""
    taps, before, after = weights.shape[0], padded.shape[:axis], padded.shape[axis + 1 :]
    count, read = ceil_divide(length, _BLOCK), _blocks_read(taps)
    blocks = padded.reshape(*before, count + read - 1, _BLOCK, *after)
    overlapping = blocks.take(arange(padded, count)[:, None] + indices(padded, read), axis)
    diagonals = np.pad(weights if isinstance(taps, int) else as_var(padded, weights), (_BLOCK, 2 * _BLOCK))
    matrix = diagonals[indices(padded, read * _BLOCK) + np.arange(_BLOCK, 0, -1)[:, None]]
    product = multiply_along(matrix, overlapping.reshape(*before, count, read * _BLOCK, *after), axis + 1)
    whole = product.reshape(*before, count * _BLOCK, *after)
    return whole[along(axis, slice(length))].with_shape((*before, length, *after))
