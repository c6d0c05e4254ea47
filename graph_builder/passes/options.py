"""What `optimize()` does."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from graph_builder.errors import SignatureError


@dataclass
class OptimizationOptions:
    """By default, only identities and unused things are removed.

    `constant_folding` computes what depends on constants alone. `constant_size` is the number of bytes by which one
    fold may grow the file. `simplify` runs the rest of the pipeline: inlining, sharing, rewriting and fusion.

    >>> OptimizationOptions(constant_folding=True)
    OptimizationOptions(remove_unused=True, constant_folding=True, constant_size=1024, simplify=False)
    """

    remove_unused: bool = True
    constant_folding: bool = False
    constant_size: int = 1024
    simplify: bool = field(default=False, kw_only=True)

    @classmethod
    def full(cls) -> OptimizationOptions:
        """Everything, as `gb.optimize` does it."""
        return cls(constant_folding=True, constant_size=16384, simplify=True)


def as_options(given: Any) -> OptimizationOptions:
    """Ours, or the same choices from onnx-array-api's class of that name."""
    if isinstance(given, OptimizationOptions):
        return given
    try:
        return OptimizationOptions(given.remove_unused, given.constant_folding, given.constant_size)
    except AttributeError:
        raise SignatureError(f"optimization_options takes an OptimizationOptions, not {given!r:.60}.") from None
