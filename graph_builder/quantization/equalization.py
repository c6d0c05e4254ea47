"""Weights whose rows differ much in scale, as when the units of the features were folded into them.

The rows share a scale, so rounding erases the small ones, and those may be the ones that meet large activations.
"""

import numpy as np

from graph_builder.quantization.layers import Weight
from graph_builder.types import Array

_EVEN_ERROR = 0.007  # of rounding rows of one scale to 8 bits
_HARMFUL = 0.02
_HARMFUL_IF_NARROW = 0.2  # a row of so few numbers is often small by chance
FEWEST_CHANNELS = 8  # with fewer, a factor for each row takes back too much of what is saved
_COLUMNS = 512  # that stand for all
_ROUNDS = 3


def equalizing_factors(weight: Weight) -> Array | None:
    """What to multiply the rows of the matrix by, or None if they are even enough."""
    sizes = _row_sizes(weight, np.ones(weight.depth, np.float32))
    # The error if the activations are such that each row adds equally much to the result.
    errors = np.minimum(_EVEN_ERROR * np.sqrt(np.square(sizes).mean()) / sizes, 1)
    if np.sqrt(np.square(errors).mean()) < (_HARMFUL if weight.channels >= FEWEST_CHANNELS else _HARMFUL_IF_NARROW):
        return None
    factors = 1 / sizes
    for _ in range(1, _ROUNDS):  # the columns' peaks change with the factors
        factors /= _row_sizes(weight, factors)
    return np.asarray(np.clip(factors / factors.min(), 1, 1e12), np.float32)


def _row_sizes(weight: Weight, factors: Array) -> Array:
    """Beside the peaks of the columns, and with a greatest one of 1. Rows of zeros lose nothing, and count as that."""
    squares, step = np.zeros(weight.depth), max(1, weight.channels // _COLUMNS)
    for _, piece in weight.pieces():
        columns = np.abs(piece[:, ::step]) * factors[:, None].astype(np.float64)
        squares += np.square(columns / np.maximum(columns.max(0), 1e-300)).sum(1)
    return np.sqrt(np.maximum(np.where(squares > 0, squares / (squares.max() or 1), 1), 1e-24))
