"""The size that sizes broadcast to. It is not their maximum: 0 with 1 gives 0."""

import math

from graph_builder.dims.algebra import MOST_COMPARED, Dim, Size, at_least, differ, flattened, listed, maximum, opaque
from graph_builder.dims.proofs import known_in, same
from graph_builder.dims.substitution import rebuild


def broadcast(*sizes: Size) -> Size:
    """The size that these broadcast to, given that they do."""
    parts = [size for size in flattened("broadcast", sizes) if not same(size, 1)]
    if len(parts) == 2:  # no tensor's size is negative
        parts = next(([a] for a, b in (parts, parts[::-1]) if same(maximum(a, 0), b)), parts)
    for size in reversed(parts):
        if differ(size, 1):
            return size
    for size in sorted(parts, key=lambda size: -len(str(size))) if len(parts) <= MOST_COMPARED else ():
        if any(not same(other, size) and _one_implies_one(other, size) for other in parts):
            parts = [other for other in parts if other is not size]
    if len(parts) < 2:
        return parts[0] if parts else 1
    text = listed(parts)
    return opaque(f"max({text})*min({text}, 1)", "broadcast", broadcast, tuple(parts), 0, math.inf)


def _one_implies_one(a: Size, b: Size) -> bool:
    """Whether b is 1 whenever a is, so that a is never broadcast to b."""
    if isinstance(b, Dim) and b.atom and b.atom.kind == "min" and known_in(a, b.atom.args):  # as with table[:a]
        return all(same(arg, a) or at_least(arg, 1) for arg in b.atom.args)
    if not isinstance(a, Dim) or len(a.terms) != 1:
        return False
    ((atoms, factor),) = a.terms.items()
    ones = {atom: 1 for atom in atoms if atom.low >= 0}
    return factor == 1 and len(ones) == len(set(atoms)) and same(rebuild(b, ones.get), 1)
