"""Quantizes float matrices to integers: 8 bits with a scale for each column, or a scale for each block of a column."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graph_builder.quantization.calibration import Activations
from graph_builder.types import Array

# CPUs without VNNI add the products of two neighbouring bytes in 16 bits, and saturate. With activations of up to 255
# that cannot happen while neighbouring weights of one sign add up to 128 at most. This costs half a bit, where the
# usual remedy of 7-bit weights costs a whole one.
_PAIR = 128
_BATCH = 32  # rows whose errors are propagated together
_TINY = np.float32(1e-30)


class RowGroup(NamedTuple):
    """Rows, in the order to round them. `shares[i, j]` is how much of the j-th row's error the i-th compensates for."""

    rows: Array
    shares: Array


Feedback = list[RowGroup]


def feedback_for(activations: Activations, factors: Array | None = None) -> Feedback:
    """Error feedback: how later weights can compensate for rounding earlier ones, where their activations correlate.

    This is the method of GPTQ. The activations are divided by `factors`.
    """
    found = []
    for span, gram in zip(activations.spans, activations.gram, strict=True):
        moments = gram / (1 if factors is None else np.outer(factors[span], factors[span]))
        powers = np.diagonal(moments).astype(np.float64)
        rising = np.argsort(powers)
        moments = moments[np.ix_(rising, rising)].astype(np.float64)
        # The fewer rows were seen, the more of their correlation is chance.
        damping = 0.02 + 0.25 * len(powers) / activations.summed
        moments[np.diag_indices_from(moments)] += (
            damping * powers[rising] + 0.01 * np.median(powers) + 1e-6 * powers.max() + _TINY
        )
        lower = np.linalg.cholesky(moments)
        shares = np.ascontiguousarray((lower / np.diagonal(lower)).T[::-1, ::-1], np.float32)
        found.append(RowGroup(span.start + rising[::-1], shares))
    return found


def _round_in_turn(matrix: Array, feedback: Feedback, round_row: Callable[[int, Array], Array]) -> None:
    """Calls `round_row` with each row's index and error-corrected weights. It returns the rounded weights."""
    for rows, shares in feedback:
        errors = matrix[rows]  # each row holds the weights until it is rounded
        for start in range(0, len(rows), _BATCH):
            batch = slice(start, start + _BATCH)
            wanted = errors[batch] + shares[batch, :start] @ errors[:start]
            for at, (row, weights) in enumerate(zip(rows[batch].tolist(), wanted, strict=True), start):
                errors[at] -= round_row(row, weights + shares[at, start:at] @ errors[start:at])


def column_scales(matrix: Array, paired: bool) -> Array:
    """The scale of each column. `paired` is for integer MatMuls, where neighbouring weights must not saturate."""
    peaks = np.maximum(matrix.max(0), -matrix.min(0))
    if paired and len(matrix) > 1:
        sums = matrix[:-1:2] + matrix[1::2]
        peaks = np.maximum(peaks, np.maximum(sums.max(0), -sums.min(0)))
    # A little more, so that two halves are never both rounded up.
    return np.asarray(np.maximum(peaks / np.float32(126.99), _TINY))


def to_bytes(matrix: Array, scales: Array, paired: bool, feedback: Feedback | None) -> Array:
    if feedback is None:
        scaled = matrix / scales
        return np.asarray(np.rint(scaled, out=scaled).astype(np.int8))
    codes = np.zeros((len(matrix) + 1, matrix.shape[1]), np.float32)

    def round_row(row: int, weights: Array) -> Array:
        neighbour, own = codes[row ^ 1 if paired else -1], codes[row]
        np.minimum(np.rint(weights), _PAIR - np.maximum(neighbour, 1), out=own)
        return np.asarray(np.maximum(own, -_PAIR - np.minimum(neighbour, -1), out=own))

    _round_in_turn(matrix / scales, feedback, round_row)
    return codes[:-1].astype(np.int8)


class Blocks(NamedTuple):
    """A weight is `(code - zero) * scale`. `scales` and `zeros` have a row for each block of the rows of `codes`."""

    codes: Array
    scales: Array
    zeros: Array

    def floats(self, block: int) -> Array:
        scales, zeros = (np.repeat(each, block, 0)[: len(self.codes)] for each in (self.scales, self.zeros))
        return np.asarray((self.codes.astype(np.float32) - zeros) * scales)


def to_blocks(
    matrix: Array, bits: int, block: int, half_scales: bool, importance: Array | None, feedback: Feedback | None
) -> Blocks:
    """Quantizes blockwise. With `half_scales` the scales fit float16. `importance` weights the error of each row."""
    depth, top, padding = len(matrix), 2**bits - 1, -len(matrix) % block
    blocks = np.ascontiguousarray(np.pad(matrix, [(0, padding), (0, 0)])).reshape(-1, block, matrix.shape[1])
    counts = np.ones(depth, np.float32) if importance is None else importance + np.median(importance) + _TINY
    scales, zeros = _ranges(blocks, top, half_scales, np.pad(counts / counts.max(), (0, padding)).reshape(-1, 1, block))
    if feedback is None:
        codes = np.clip(np.rint(blocks / scales) + zeros, 0, top).astype(np.uint8).reshape(depth + padding, -1)[:depth]
    else:
        codes, lowest, highest = np.empty(matrix.shape, np.uint8), -zeros[:, 0], top - zeros[:, 0]

        def round_row(row: int, weights: Array) -> Array:
            scale, low = scales[row // block, 0], lowest[row // block]
            steps = np.minimum(np.maximum(np.rint(weights / scale), low), highest[row // block])
            codes[row] = steps - low
            return np.asarray(steps * scale)

        _round_in_turn(matrix, feedback, round_row)
    return Blocks(codes, scales[:, 0], zeros[:, 0].astype(np.uint8))


def with_unit_gain(blocks: Blocks, block: int, matrix: Array, importance: Array) -> Blocks:
    """Clipping shrinks each column by about a hundredth. Unlike noise that adds up over layers, so it is undone."""
    weighted = matrix * (importance / (importance.max() + _TINY)).astype(np.float32)[:, None]
    exact, rounded = (np.einsum("ij,ij->j", weighted, each) + _TINY for each in (matrix, blocks.floats(block)))
    return blocks._replace(scales=blocks.scales * np.clip(exact / rounded, 0.9, 1.1))


def _ranges(blocks: Array, top: int, half_scales: bool, counts: Array) -> tuple[Array, Array]:
    """The scale and zero point of each block. With few bits, clipping the extremes pays off in finer steps."""
    low, high = blocks.min(1, keepdims=True, initial=0), blocks.max(1, keepdims=True, initial=0)
    work, tried = np.empty_like(blocks), []
    for part in (1.03, 0.98, 0.93, 0.87) if top < 16 else (1.005,):
        scales = (high - low) * np.float32(part / top)
        scales = np.maximum(scales.astype(np.float16), 2**-24).astype(np.float32) if half_scales else scales + _TINY
        zeros = np.clip(np.rint(top / 2 - (low + high) / (2 * scales)), 0, top)
        np.rint(np.divide(blocks, scales, out=work), out=work)
        np.minimum(np.maximum(work, -zeros, out=work), top - zeros, out=work)
        np.subtract(np.multiply(work, scales, out=work), blocks, out=work)
        tried.append((scales, zeros, counts @ np.square(work, out=work)))
    all_scales, all_zeros, errors = map(np.stack, zip(*tried, strict=True))
    best = errors.argmin(0, keepdims=True)
    return np.take_along_axis(all_scales, best, 0)[0], np.take_along_axis(all_zeros, best, 0)[0]


def packed(codes: Array) -> Array:
    """Two codes of 4 bits to a byte, along the last axis. The first is in the low half."""
    even = np.pad(codes, [*[(0, 0)] * (codes.ndim - 1), (0, 1)]) if codes.shape[-1] % 2 else codes
    return np.asarray(even[..., ::2] | even[..., 1::2] << 4)
