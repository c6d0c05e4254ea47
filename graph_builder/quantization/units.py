"""`Unit`: weights that multiply the same activations, and so share one format."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from graph_builder.ir.graph import Graph
from graph_builder.quantization.calibration import Activations
from graph_builder.quantization.encoded_weights import Encoded
from graph_builder.quantization.formats import Format
from graph_builder.quantization.layers import Layer, Role, Weight
from graph_builder.quantization.smoothquant import CENTRE, Smoothing
from graph_builder.types import Array

# A cost model, relative to a float32 multiply-add: a multiply-add in each format, and a pass over an activation. It
# only ranks the choices, so it serves on any CPU.
_MATMUL_TIME = {Format.ROWS: 0.35, Format.STATIC: 0.35, Format.BLOCKS8: 0.45, Format.BLOCKS4: 0.25}
_PASS_TIME = {Format.ROWS: 30}
_SLOWEST = 0.9  # so that a small layer, which gains no time, still shrinks
_BYTE_TIME = 0.02  # a smaller file is worth a little too
_BYTES = {Format.FLOAT: 4, Format.BLOCKS4: 0.6, Format.BLOCKS8: 1.1}
_USUAL_ERRORS = {Format.FLOAT: 0.0, Format.BLOCKS8: 0.006, Format.BLOCKS4: 0.08}


@dataclass(eq=False)
class Unit:
    weights: list[Weight]
    formats: list[Format] = field(default_factory=list)  # the fastest first, and FLOAT last
    activations: Activations | None = None
    is_unexercised: bool = False  # whether its activations on the feeds were all zero
    rows: float = 1  # activation rows in one run
    smoothings: dict[Format, Smoothing] = field(default_factory=dict)
    encodings: dict[Format, dict[Weight, Encoded]] = field(default_factory=dict)
    remark: str = ""

    def having(self, role: Role) -> list[Layer]:
        return [layer for weight in self.weights for layer in weight.having(role)]

    @property
    def size(self) -> int:
        return sum(weight.tensor.size for weight in self.weights)

    @property
    def kind(self) -> tuple[tuple[int, int], ...]:
        """A key that is equal for the corresponding units in the repeated blocks of a model."""
        return tuple((weight.depth, weight.channels) for weight in self.weights)

    @property
    def graphs(self) -> frozenset[Graph | None]:
        return frozenset(layer.node.graph for weight in self.weights for layer in weight.layers)

    def factors(self, format: Format) -> Array | None:
        return self.smoothings[format].factors if format in self.smoothings else None

    def zero_point(self, format: Format) -> int:
        return self.smoothings[format].zero_point if format in self.smoothings else CENTRE

    def cost(self, format: Format, is_decoder: bool) -> float:
        """The estimated cost in a format. A decoder's time is dominated by reading the weights for one token."""
        elements = self.weights[0].depth + sum(weight.channels for weight in self.weights)
        passes = 0 if is_decoder else _PASS_TIME.get(format, 0) * elements
        time = min(_MATMUL_TIME.get(format, 1) * self.size + passes, _SLOWEST * self.size)
        if format not in _MATMUL_TIME or (format is not Format.STATIC and not self.having(Role.MATMUL)):
            time = self.size  # it computes in floats
        multiplies = bool(self.having(Role.MATMUL) or self.having(Role.CONVOLUTION))
        return multiplies * (1 if is_decoder else self.rows) * time + _BYTE_TIME * _BYTES.get(format, 1) * self.size

    def expected_error(self, format: Format) -> float:
        """The relative squared error in a format. Without sampled activations, it assumes a normal distribution."""
        return self.smoothings[format].error if format in self.smoothings else _USUAL_ERRORS.get(format, 0.01) ** 2

    def error(self, weight: Weight, format: Format) -> float:
        of_activations = self.smoothings[format].of_activations if format in self.smoothings else 0.0
        return math.sqrt(self.encodings[format][weight].error ** 2 + of_activations)


def into_units(weights: Sequence[Weight]) -> list[Unit]:
    units: list[Unit] = []
    by_sources: dict[Hashable, Unit] = {}
    for weight in weights:
        sources = frozenset(layer.source for layer in weight.having(Role.MATMUL))
        key = sources, weight.depth, frozenset(layer.node.graph for layer in weight.layers)
        unit = by_sources.get(key) if sources else None
        if unit is None:
            units.append(unit := Unit([]))
            by_sources[key] = unit
        unit.weights.append(weight)
    return units
