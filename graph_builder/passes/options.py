"""What `optimize()` does."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class OptimizationOptions:
    """By default, only identities and unused things are removed.

    `constant_folding` computes what depends on constants alone. `constant_size` is the number of bytes by which one
    fold may grow the file. `simplify` runs the rest of the pipeline: inlining, sharing, rewriting and fusion.
    """

    remove_unused: bool = True
    constant_folding: bool = False
    constant_size: int = 1024
    simplify: bool = field(default=False, kw_only=True)

    @classmethod
    def full(cls) -> OptimizationOptions:
        """Everything, as `gb.optimize` does it."""
        return cls(constant_folding=True, constant_size=16384, simplify=True)
