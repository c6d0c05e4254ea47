"""Moving the outliers of some channels from the activations into the weights, as SmoothQuant and AWQ do.

`x @ w` is `(x / factors) @ (w * factors)`. The factors are chosen by the error that they are expected to leave.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.quantization.calibration import Activations
from graph_builder.quantization.formats import Format
from graph_builder.quantization.layers import Layer, Weight, is_op
from graph_builder.quantization.quantizers import column_scales
from graph_builder.types import Array

BLOCK = {Format.BLOCKS4: 32, Format.BLOCKS8: 64}
CENTRE = 128
_ZERO_POINTS = (CENTRE, 96, 160, 64, 192, 32, 224)  # no extreme ones, since other inputs may have the other sign
_COLUMNS = 128  # weight columns sampled
_OUTLYING = 6
_LEFT_BY_FEEDBACK = 0.6  # the fraction of the weights' squared error that error feedback leaves
_WORTH_A_NODE = 0.45  # factors that need their own node must cut the squared error to this fraction


class Smoothing(NamedTuple):
    factors: Array | None
    of_weights: float  # the MatMul's relative squared errors, by cause
    of_activations: float
    zero_point: int = CENTRE  # for the 8-bit activations

    @property
    def error(self) -> float:
        return self.of_weights + self.of_activations


class Estimator:
    """Estimates the error of formats and factors, on samples of the activations and of the weights' columns."""

    def __init__(
        self, weights: Sequence[Weight], activations: Activations, is_free: bool, blocks: Mapping[Format, int]
    ) -> None:
        """`is_free` means that dividing the activations needs no extra node."""
        step = max(1, sum(weight.channels for weight in weights) // _COLUMNS)
        self._matrix = np.hstack([_some_columns(piece, step) for weight in weights for _, piece in weight.pieces()])
        self._activations, self._is_free, self._blocks = activations, is_free, blocks
        self._strengths = np.square(self._matrix).sum(1)
        self._signal = float(np.square(activations.sample @ self._matrix).sum(1).mean()) or 1.0

    def best(self, format: Format) -> Smoothing:
        plain = self._tried(format, np.ones(len(self._matrix), np.float32))._replace(factors=None)
        tried = (self._tried(format, factors) for factors in self._candidates(format))
        best = min(tried, key=lambda each: each.error, default=plain)
        return best if best.error < plain.error * (0.95 if self._is_free else _WORTH_A_NODE) else plain

    def _candidates(self, format: Format) -> Iterator[Array]:
        sizes = np.sqrt(self._activations.power) if format is Format.BLOCKS4 else self._activations.extent.peak
        if not sizes.any() or not self._strengths.any():
            return
        # A channel that was small on the feeds may be large on other inputs.
        sizes = np.maximum(sizes / np.median(sizes[sizes > 0]), 0.7)
        strengths = np.sqrt(self._strengths / np.median(self._strengths[self._strengths > 0]))
        for moved in (0.2, 0.35, 0.5) if format is Format.BLOCKS4 else (0.4, 0.55, 0.7, 0.85, 1):
            yield (sizes**moved / np.maximum(strengths, 0.1) ** min(moved, 1 - moved)).astype(np.float32)
        # Where the weights compensate for the channels' units, small channels matter as much as the others.
        yield (1 / np.where(strengths > 0, np.maximum(strengths, 1e-8), 1)).astype(np.float32)

    def _tried(self, format: Format, factors: Array) -> Smoothing:
        matrix, power = self._matrix * factors[:, None], self._activations.power / np.square(factors)
        if format in BLOCK:
            starts = np.arange(0, len(matrix), self._blocks[format])
            spans = np.maximum.reduceat(matrix, starts) - np.minimum.reduceat(matrix, starts)
            steps = np.square(spans / (15 if format is Format.BLOCKS4 else 255)).sum(1)
            of_weights = steps @ np.add.reduceat(power, starts) / 12
        else:
            of_weights = np.square(column_scales(matrix, paired=True)).sum() * power.sum() / 12
        rows = self._activations.sample / factors
        steps, zero_point = activation_steps(rows, self._blocks.get(format))
        steps += np.float32(1e-30)
        noise = np.square(rows - np.rint(rows / steps) * steps).mean(0)
        of_activations = float(noise @ (self._strengths * np.square(factors))) / self._signal
        return Smoothing(factors, _LEFT_BY_FEEDBACK * float(of_weights) / self._signal, of_activations, zero_point)


def activation_steps(rows: Array, block: int | None = None) -> tuple[Array, int]:
    """The activations' quantization steps, and the zero point that minimizes them."""
    if block:
        peaks = np.maximum.reduceat(np.abs(rows), np.arange(0, rows.shape[1], block), axis=1)
        return np.asarray(np.repeat(peaks, block, 1)[:, : rows.shape[1]] / 127), CENTRE
    low, high = rows.min(1, keepdims=True), rows.max(1, keepdims=True)
    tried = ((np.maximum(high / (255 - zero), -low / zero), zero) for zero in _ZERO_POINTS)
    return min(tried, key=lambda each: float(np.square(each[0]).sum()))


def _some_columns(matrix: Array, step: int) -> Array:
    """The columns with the largest weights, where one outlier can cause most of the error, and a sample of the rest."""
    falling = np.argsort(-np.maximum(matrix.max(0), -matrix.min(0)))
    return np.hstack([matrix[:, falling[:_OUTLYING]], matrix[:, falling[_OUTLYING + step // 2 :: step]] * step**0.5])


Place = tuple[Node, int]


def absorbers(model: Model, layers: Sequence[Layer]) -> list[Place]:
    """The constant inputs that the smoothing factors can be folded into, for the activations of these MatMuls.

    They are the scale and bias of a normalization that nothing else reads. The list is empty if there are none.
    """
    source, readers = layers[0].source, {(layer.node, 0) for layer in layers}
    if any(layer.source is not source or layer.node.attrs.get("transA") for layer in layers):
        return []
    if source.is_public() or not all(use in readers or has(use[0], Trait.SHAPE_ONLY) for use in source.uses):
        return []
    return _absorbers(model, source, layers[0].tensor.shape[1 - layers[0].axis])


def _absorbers(model: Model, value: Value, depth: int) -> list[Place]:
    node = value.producer
    if node is None or value is not node.outputs[0]:
        return []
    tensors = [constant_tensor(model, each) for each in node.inputs]
    vectors = [
        index
        for index, tensor in enumerate(tensors)
        if tensor and tensor.shape == (depth,) and tensor.numpy().itemsize >= 4
    ]
    if is_op(node, "LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"):
        given = [index for index, each in enumerate(node.inputs) if index and each]
        return [(node, index) for index in given] if given == vectors else []
    if not is_op(node, "Mul", "Add") or len(vectors) != 1:
        return []
    if node.op_type == "Mul":
        return [(node, vectors[0])]
    other = node.inputs[1 - vectors[0]]
    before = _absorbers(model, other, depth) if other and len(other.uses) == 1 and not other.is_public() else []
    return [*before, (node, vectors[0])] if before else []
