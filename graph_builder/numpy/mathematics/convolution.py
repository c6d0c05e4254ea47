"""`np.convolve`, and the cross-correlation that it shares with `np.correlate`."""

from functools import reduce

import numpy as np

from graph_builder import dims
from graph_builder.dsl.control import cond, fori_loop
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.arguments import one_of
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.promotion import as_var, promoted, widened
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import op, xp
from graph_builder.numpy.complex.complex_var import real_part
from graph_builder.numpy.mathematics.banded import convolved

_MOST_UNROLLED = 16
_MOST_DIRECT = {np.dtype(np.float32): 32, np.dtype(np.float64): 4}  # more taps are faster as a banded matrix


def _slide(signal: Var, taps: Var, flips: bool, mode: str, is_mirrored: bool = False) -> Var:
    """The correlation with taps that are no longer than the signal. Memory grows with the signal alone."""
    count = taps.shape[0]
    half = count // 2 if not is_mirrored else (count - 1) // 2
    before, after = {"valid": (0, 0), "same": (half, count - 1 - half), "full": (count - 1, count - 1)}[mode]
    length = signal.shape[0] + before + after - count + 1
    known = taps.constant
    reason = "convolve and correlate need operands that are not empty"  # onnxruntime's Conv hangs on an empty kernel
    taps, signal = require_at_least(taps, count, 1, reason), require_at_least(signal, signal.size, 1, reason)
    if signal.dtype in _MOST_DIRECT and not dims.at_least(_MOST_DIRECT[signal.dtype], count):
        return real_part(convolved(signal, taps if flips else taps[::-1], [count - 1 - before], [length]))
    taps = taps[::-1] if flips else taps
    # A padded 0 times a NaN or infinite tap is NaN. If there may be such a tap, the padding follows the multiplication.
    can_pad = mode == "valid" or (known is not None and np.isfinite(known).all())
    padded = xp.pad(signal, (before, after)) if can_pad else None

    def by_operator() -> Var:
        source = xp.pad(signal, (before, after)) if padded is None else padded
        return op.Conv(source[None, None], taps[None, None]).ravel().with_shape((length,))

    def term(index: int | Var) -> Var:
        tap = taps[index]
        if padded is not None:
            return padded[index : index + length].with_shape((length,)) * tap
        return xp.pad(signal * tap, (before, after))[index : index + length].with_shape((length,))

    def tap_by_tap() -> Var:
        if isinstance(count, int) and count <= _MOST_UNROLLED:
            return reduce(xp.add, map(term, range(count)))
        total: Var = fori_loop(1, count, lambda index, total: total + term(index), term(0))
        return total

    if signal.dtype not in (np.float16, np.float32):  # onnxruntime's Conv has no other types
        return tap_by_tap()
    if padded is not None:
        return by_operator()
    found: Var = cond(xp.isfinite(taps).all(), by_operator, tap_by_tap)
    return found


def cross_correlation(a: Var, v: Var, mode: str, flips: bool) -> Var:
    """NumPy slides the shorter operand along the longer one, whichever that turns out to be."""
    one_of("the mode", mode, "full", "same", "valid")
    if len(sizes(a)) != 1 or len(sizes(v)) != 1 or dims.known_in(0, (a.size, v.size)):
        raise ShapeError("both operands must lie along one axis, and not be empty.")
    a, v = promoted(a, [a, v])
    dtype, (n,), (m,) = a.dtype, a.shape, v.shape
    a, v = widened("MatMul", a), widened("MatMul", v)

    def along_a() -> Var:
        return _slide(a, v, flips, mode)

    def along_v() -> Var:
        return _slide(v if flips else v[::-1], a, True, mode, is_mirrored=not flips)

    if mode == "full" and not dims.at_least(m, n) and isinstance(m, int):  # this mode is symmetric in the operands
        return along_a().astype(dtype)
    if dims.at_least(n, m) or dims.at_least(m, n + 1):
        return (along_a() if dims.at_least(n, m) else along_v()).astype(dtype)
    longer, shorter = dims.maximum(n, m), dims.minimum(n, m)
    length = {"full": n + m - 1, "same": longer, "valid": longer - shorter + 1}[mode]
    found: Var = cond(as_var(a, n) >= m, along_a, along_v)
    return found.with_shape((length,)).astype(dtype)


@on_arrays("convolve")
def convolve(a: Var, v: Var, mode: str = "full") -> Var:
    return cross_correlation(xp.atleast_1d(a), xp.atleast_1d(v), mode, flips=True)
