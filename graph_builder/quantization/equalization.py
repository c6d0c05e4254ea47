"""Weights whose rows differ much in scale, as when the units of the features were folded into them.

The rows share a scale, so rounding erases the small ones, which may be those that multiply large activations.
"""

import numpy as np

from graph_builder.quantization.layers import Weight
from graph_builder.types import Array

_EVEN_ERROR = 0.007  # the relative error of 8 bits when rows have equal scales
_HARMFUL = 0.02
_HARMFUL_IF_NARROW = 0.2  # a short row is often small by chance
FEWEST_CHANNELS = 8  # with fewer, a factor for each row costs too much of the saving
_COLUMNS = 512  # columns sampled
_ROUNDS = 3


def equalizing_factors(weight: Weight) -> Array | None:
    """What to multiply the rows of the matrix by, or None if they are even enough."""
    sizes = _row_sizes(weight, np.ones(weight.depth, np.float32))
    # The error if every row contributes equally to the result.
    errors = np.minimum(_EVEN_ERROR * np.sqrt(np.square(sizes).mean()) / sizes, 1)
    if np.sqrt(np.square(errors).mean()) < (_HARMFUL if weight.channels >= FEWEST_CHANNELS else _HARMFUL_IF_NARROW):
        return None
    factors = 1 / sizes
    for _ in range(1, _ROUNDS):  # the columns' peaks change with the factors
        factors /= _row_sizes(weight, factors)
    return np.asarray(np.clip(factors / factors.min(), 1, 1e12), np.float32)


def _row_sizes(weight: Weight, factors: Array) -> Array:
    """Each row's magnitude relative to the columns' peaks, scaled so that the largest is 1.

    Rows of zeros lose nothing, and count as 1.
    """
    squares, step = np.zeros(weight.depth), max(1, weight.channels // _COLUMNS)
    for _, piece in weight.pieces():
        columns = np.abs(piece[:, ::step]) * factors[:, None].astype(np.float64)
        squares += np.square(columns / np.maximum(columns.max(0), 1e-300)).sum(1)
    return np.sqrt(np.maximum(np.where(squares > 0, squares / (squares.max() or 1), 1), 1e-24))
