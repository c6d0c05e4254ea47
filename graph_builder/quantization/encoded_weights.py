"""A quantized weight: its codes, scales and zero points, and its quantization error."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from graph_builder.quantization.calibration import Activations
from graph_builder.quantization.layers import Weight
from graph_builder.quantization.quantizers import Feedback, column_scales, packed, to_blocks, to_bytes, with_unit_gain
from graph_builder.quantization.storage import TensorStore, flat_pieces
from graph_builder.tensors import Tensor
from graph_builder.types import Array


@dataclass(eq=False)
class Encoded:
    """A quantized weight.

    `error` is the relative error of its MatMul with sampled activations, or else of the weight itself.

    With no `block`, the codes are int8 in the weight's `layout`. Blocks are laid out as `MatMulNBits` takes them, or if
    `is_standard`, as `DequantizeLinear` does.
    """

    codes: Tensor
    scales: Tensor
    error: float
    zeros: Tensor | None = None
    bits: int = 8
    block: int = 0
    is_standard: bool = False
    noise: Array | None = None  # for blocks, each column's squared error on a usual row of activations of the norm 1

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (self.codes, self.scales, self.zeros) if tensor)


class Guidance(NamedTuple):
    """What calibration contributes to quantizing a weight.

    Its rows are multiplied by `factors`, which may differ by column too.
    """

    activations: Activations | None = None
    feedback: Feedback | None = None
    factors: Array | None = None
    keeps_gain: bool = False  # whether blocks are rescaled, so that rounding does not shrink a column

    def smoothed(self, piece: Array, span: slice) -> Array:
        if self.factors is None:
            return piece
        return np.asarray(piece * (self.factors[:, None] if self.factors.ndim == 1 else self.factors[:, span]))


class _Error:
    def __init__(self, guidance: Guidance) -> None:
        self._rows = guidance.activations.sample[:64] if guidance.activations else None
        if self._rows is not None and guidance.factors is not None:
            self._rows = self._rows / guidance.factors.reshape(len(guidance.factors), -1)[:, 0]
        self._noise = self._signal = 0.0
        self.by_column: list[Array] = []

    def add(self, exact: Array, rounded: Array) -> None:
        rounded -= exact
        noise, signal = (rounded, exact) if self._rows is None else (self._rows @ rounded, self._rows @ exact)
        self.by_column.append(np.square(noise).mean(0))
        self._noise += float(np.einsum("ij,ij", noise, noise, dtype=np.float64))
        self._signal += float(np.einsum("ij,ij", signal, signal, dtype=np.float64))

    @property
    def relative(self) -> float:
        return float(np.sqrt(self._noise / self._signal)) if self._signal else 0.0


def quantize_per_channel(
    weight: Weight, store: TensorStore, guidance: Guidance, paired: bool, least: Array | None = None
) -> Encoded:
    """Quantizes to int8 with a scale for each channel, of at least `least`. `paired` is for integer MatMuls."""
    # The matrix is filled in the order in which it is stored, so that it is not copied again.
    codes = np.empty((weight.depth, weight.channels), np.int8, "C" if weight.layout == weight.order else "F")
    scales, error = np.empty(weight.channels, np.float32), _Error(guidance)
    for span, piece in weight.pieces():
        matrix = guidance.smoothed(piece, span)
        scales[span] = np.maximum(column_scales(matrix, paired), 0 if least is None else least[span])
        codes[:, span] = to_bytes(matrix, scales[span], paired, guidance.feedback)
        error.add(matrix, codes[:, span] * scales[span])
    return Encoded(store.tensor(np.ascontiguousarray(weight.laid_out(codes))), Tensor(scales), error.relative)


def quantize_blockwise(
    weight: Weight, store: TensorStore, guidance: Guidance, bits: int, block: int, is_standard: bool
) -> Encoded:
    depth, channels, count = weight.depth, weight.channels, -(-weight.depth // block)
    # MatMulNBits gives wrong results unless its scales are constants, which rules out a cast from float16.
    half_scales = (
        is_standard and 2**-11 < max(float(np.abs(piece).max()) for piece in flat_pieces(weight.tensor)) < 2**8
    )
    codes = np.empty((depth, channels // 2) if is_standard else (channels, count * block * bits // 8), np.uint8)
    scales, zeros = (
        np.empty((count, channels), np.float16 if half_scales else np.float32),
        np.empty((count, channels), np.uint8),
    )
    importance, error = guidance.activations.power if guidance.activations else None, _Error(guidance)
    if importance is not None and guidance.factors is not None:
        importance = importance / np.square(guidance.factors)
    for span, piece in weight.pieces():
        matrix = guidance.smoothed(piece, span)
        blocks = to_blocks(matrix, bits, block, half_scales, importance, guidance.feedback)
        if guidance.keeps_gain and importance is not None:
            blocks = with_unit_gain(blocks, block, matrix, importance)
        error.add(matrix, blocks.floats(block))
        scales[:, span], zeros[:, span] = blocks.scales, blocks.zeros
        if is_standard:
            codes[:, span.start // 2 : span.stop // 2] = packed(blocks.codes)
        else:
            rows = np.pad(blocks.codes.T, [(0, 0), (0, -depth % block)])
            codes[span] = packed(rows) if bits == 4 else rows
    if is_standard:
        stored = store.of_pieces(TensorProto.UINT4, (depth, channels), iter([codes]))
        offsets = store.of_pieces(TensorProto.UINT4, zeros.shape, iter([packed(zeros)]))
    else:
        stored, scales = store.tensor(codes.reshape(channels, count, -1)), scales.T
        offsets = store.tensor(np.ascontiguousarray(packed(zeros.T) if bits == 4 else zeros.T))
    return Encoded(
        stored,
        store.tensor(np.ascontiguousarray(scales)),
        error.relative,
        offsets,
        bits,
        block,
        is_standard,
        np.concatenate(error.by_column),
    )
