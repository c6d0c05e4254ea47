"""How far two results are apart, and whether rounding explains it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from graph_builder.errors import SignatureError
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import all_graphs
from graph_builder.types import Array, elem_name, is_float

_BYTES = (TensorProto.INT8, TensorProto.UINT8)


@dataclass(frozen=True)
class Difference:
    """`absolute` is the largest difference. `relative` is the norm of the difference over the norm of the first result.

    Both are infinite if the shapes differ, or if only one side has a NaN or an infinity in some place.
    """

    absolute: float = 0.0
    squared: float = field(default=0.0, repr=False)  # the squared norm of the difference
    reference: float = field(default=0.0, repr=False)  # the squared norm of the first result
    is_rounding: bool = field(default=True, repr=False)
    is_discrete: bool = field(default=False, repr=False)  # whether integers, booleans or strings differ

    @property
    def relative(self) -> float:
        return math.sqrt(self.squared / self.reference) if self.reference else math.inf if self.squared else 0.0

    def __add__(self, other: Difference) -> Difference:
        """The difference over two results together."""
        return Difference(
            max(self.absolute, other.absolute),
            self.squared + other.squared,
            self.reference + other.reference,
            self.is_rounding and other.is_rounding,
            self.is_discrete or other.is_discrete,
        )

    def __repr__(self) -> str:
        return f"Difference(absolute={self.absolute:.3g}, relative={self.relative:.3g})"


_UNLIKE = Difference(math.inf, math.inf, 0.0, is_rounding=False, is_discrete=True)


class Rounding(NamedTuple):
    """A rounding tolerance: an element may be off by `share` of its magnitude, plus `share * floor` of the median's."""

    share: float
    floor: float
    ulp: float


SINGLE, HALF, COARSE = Rounding(1e-3, 0.1, 2**-23), Rounding(2e-2, 1, 2**-10), Rounding(1e-1, 1, 2**-7)


def rounding_in(model: Model) -> Rounding:
    """The tolerance for the lowest precision that a typed model computes in. Storage types of weights do not count."""
    found = SINGLE
    for graph in (graph for root in model.roots for graph in all_graphs(root)):
        for value in graph.names.values():
            node = value.producer
            # Values in a function body are untyped, so there the targets of its casts are used.
            elem_type = value.elem_type or (node.attrs.get("to", 0) if node and node.op_type == "Cast" else 0)
            if node and node.op_type != "Constant" and is_float(elem_type) and elem_name(elem_type) not in _WIDE:
                found = max(found, HALF if elem_type == TensorProto.FLOAT16 else COARSE)
    return found


_WIDE = ("float32", "float64")


def rounds_to_bytes(model: Model) -> bool:
    """Whether a typed model quantizes floats while it runs."""
    return any(
        node.op_type.endswith("QuantizeLinear") and node.outputs[0].elem_type in _BYTES for node in model.nodes()
    )


def checked_tolerance(tolerance: Any) -> float | None:
    if tolerance is None:
        return None
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real) or not 0 <= float(tolerance) < math.inf:
        raise SignatureError(f"tolerance= is a relative error of 0 or more, such as 0.03, not {tolerance!r:.60}.")
    return float(tolerance)


def difference(a: Any, b: Any, rounding: Rounding | None = None) -> Difference:
    """The difference of two arrays, sequences or maps. Without `rounding`, any difference counts as an error."""
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        a, b = list(a.values()), [b[key] for key in a]
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return sum((difference(x, y, rounding) for x, y in zip(a, b, strict=True)), Difference())
    if isinstance(a, (list, dict)) or isinstance(b, (list, dict)) or np.shape(a) != np.shape(b):
        return _UNLIKE
    a, b = np.ravel(a), np.ravel(b)
    if a.dtype.kind in "OU" or b.dtype.kind in "OU":
        return Difference() if (a == b).all() else _UNLIKE
    with np.errstate(all="ignore"):
        return _of_numbers(a, b, rounding)


def _of_numbers(a: Array, b: Array, rounding: Rounding | None) -> Difference:
    is_discrete, wide = a.dtype.kind in "biu", np.complex128 if a.dtype.kind == "c" else np.float64
    if not (finite := np.isfinite(a) & np.isfinite(b)).all():
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return _UNLIKE
        a, b = a[finite], b[finite]
    sizes = np.abs(a.astype(wide))
    reference = min(float(sizes @ sizes), np.finfo(np.float64).max)
    if (a == b).all():
        return Difference(reference=reference)
    gaps = np.abs(a.astype(wide) - b)
    is_rounding = rounding is not None and not is_discrete and _within(gaps, sizes, rounding)
    return Difference(float(gaps.max()), float(gaps @ gaps), reference, is_rounding, is_discrete)


def _within(gaps: Array, sizes: Array, rounding: Rounding) -> bool:
    # Rounding errors scale with the typical element, even where cancellation leaves a result near zero.
    nonzero = sizes[sizes != 0]
    typical = min(float(np.median(nonzero)), 1e3) if nonzero.size else 0.0
    return bool((gaps <= rounding.share * (sizes + rounding.floor * typical + 0.01)).all())
