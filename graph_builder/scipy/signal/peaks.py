"""The compiled parts of `find_peaks`, `peak_prominences` and `peak_widths`. Each treats all peaks at once."""

from itertools import accumulate

import numpy as np

from graph_builder.dsl.control import scan
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var, apply
from graph_builder.numpy.common.assertions import require_equal
from graph_builder.numpy.common.lookup_tables import lookup
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Operand, op, xp
from graph_builder.scipy.operands import require

_MODULE = "scipy.signal._peak_finding_utils"
_EXACT_IN_FLOAT32 = 2**23
_BLOCK_BITS = 4


@replaces(f"{_MODULE}:_local_maxima_1d")
def _local_maxima(like: Var, x: Var) -> tuple[Var, Var, Var]:
    """The middle and both ends of each run of equal values that is above its two neighbours."""
    changes = xp.flatnonzero(x[1:] != x[:-1])
    before, last = changes[:-1], changes[1:].with_shape(changes[:-1].shape)
    is_peak = (lookup(x, before) < lookup(x, last)) & (lookup(x, last + 1) < lookup(x, last))
    left, right = xp.stack([before + 1, last])[:, is_peak]
    return (left + right) // 2, left, right


@replaces(f"{_MODULE}:_select_by_peak_distance")
def _far_enough(like: Var, peaks: Operand, priority: Operand, distance: Operand) -> Var:
    """It is non-maximum suppression, of boxes that overlap where two peaks are too near."""
    at = as_var(like, peaks)
    ends = at + xp.minimum(xp.ceil(as_var(like, distance, np.float64)), _EXACT_IN_FLOAT32).astype(np.int64)
    ends = require((at < _EXACT_IN_FLOAT32).all(), ends, "find_peaks takes a distance for up to 8388608 samples")
    boxes = xp.stack([xp.zeros_like(at), at, xp.ones_like(at), ends], -1).astype(np.float32)
    ranks = xp.argsort(xp.argsort(as_var(like, priority))).astype(np.float32)
    kept = op.NonMaxSuppression(boxes[None], ranks[None, None], [_EXACT_IN_FLOAT32], np.zeros(1, np.float32))[:, 2]
    is_kept: Var = xp.zeros_like(at, bool).at[kept].set(True)
    return is_kept


def _lower(x: Var, first: Var, second: Var, may_change: Var | bool = True) -> Var:
    """Of two indices, that of the lower sample. Where is slow on a mask that cannot be predicted."""
    return first + (second - first) * ((lookup(x, second) < lookup(x, first)) & may_change)


def _stretches(x: Var) -> tuple[Var, Var, Var]:
    """The highest sample and the index of the lowest, of stretches whose lengths are powers of two, and a walk's steps.

    Stretches shorter than a block start at multiples of their length, and the others at each block. A walk tries the
    short ones up to the start of a block, the long ones from the longest down, and the short ones again. A step is
    where its stretches are in the tables, their spacing, their length, and a modulus and a remainder for their start.
    """
    levels = [(x, apply(x, "arange", (x.size,)))]
    for _ in range(_BLOCK_BITS):
        count = levels[-1][0].size // 2
        high, low = (each[: 2 * count].with_shape((2 * count,)).reshape(count, 2).T for each in levels[-1])
        levels.append((xp.maximum(high[0], high[1]), _lower(x, low[0], low[1])))
    *short, blocks = levels
    count, block = blocks[0].size, 1 << _BLOCK_BITS
    at = apply(x, "arange", (count,))

    def double(tables: tuple[Var, Var], length: Var) -> tuple[tuple[Var, Var], tuple[Var, Var]]:
        (highest, lowest), next_ = tables, (at + length).clip(0, count - 1)
        return (xp.maximum(highest, lookup(highest, next_)), _lower(x, lowest, lookup(lowest, next_))), tables

    powers = as_var(x, 2 ** np.arange(48))
    lengths = powers[: xp.maximum((powers <= count).sum(), 1)]
    long = [table.ravel() for table in scan(double, blocks, lengths)[1]]
    highest, lowest = (xp.concatenate(tables) for tables in zip(*short, long, strict=True))
    *offsets, offset = accumulate((level.size for level, _ in short), initial=0)
    up = [[start, 1 << bit, 1 << bit, 2 << bit, 1 << bit] for bit, start in enumerate(offsets)]
    down = [[start, 1 << bit, 1 << bit, 1 << bit, 0] for bit, start in enumerate(offsets)]
    starts = offset + apply(x, "arange", (lengths.size,)) * count
    over = xp.stack(xp.broadcast_arrays(starts, block, lengths * block, block, 0), 1)
    return highest, lowest, xp.concatenate([as_var(x, up), over[::-1], as_var(x, down[::-1])])


def _walk(x: Var, start: Var, end: Var, direction: int, ceiling: Var, is_strict: bool) -> tuple[Var, Var]:
    """Goes from `start` towards `end`, while the samples are below the ceiling, or unless `is_strict` at it.

    Gives the first index that it does not take, and the lowest of those that it takes.
    """
    if direction < 0:
        last = x.size - 1
        stop, best = _walk(x[::-1], last - start, last - end, 1, ceiling, is_strict)
        return last - stop, last - best
    highest, lowest, steps = _stretches(x)

    def advance(state: tuple[Var, Var], step: Var) -> tuple[tuple[Var, Var], None]:
        (place, best), (offset, spacing, length, modulus, remainder) = state, step
        entry = (offset + op.Div(place, spacing)).clip(0, highest.size - 1)
        top = lookup(highest, entry)
        fits = (op.Mod(place, modulus) == remainder) & (end - place >= length - 1)
        moves = fits & (top < ceiling if is_strict else top <= ceiling)
        return (place + moves * length, _lower(x, best, lookup(lowest, entry), moves)), None

    found: tuple[Var, Var] = scan(advance, (start, start), steps)[0]
    return found


@replaces(f"{_MODULE}:_peak_prominences")
def _prominences(like: Var, x: Operand, peaks: Operand, wlen: Operand) -> tuple[Var, Var, Var]:
    signal, at, window = as_var(like, x), as_var(like, peaks), as_var(like, wlen, np.int64)
    at = require(((at >= 0) & (at < signal.size)).all(), at, "a peak is not an index of the signal")
    heights, reach = lookup(signal, at), select(window >= 2, window // 2, as_var(like, signal.size))
    left, right = (
        _walk(signal, at, (at + direction * reach).clip(0, signal.size - 1), direction, heights, is_strict=False)[1]
        for direction in (-1, 1)
    )
    return heights - xp.maximum(lookup(signal, left), lookup(signal, right)), left, right


@replaces(f"{_MODULE}:_peak_widths")
def _widths(
    like: Var, x: Operand, peaks: Operand, rel_height: Operand, prominences: Operand, left: Operand, right: Operand
) -> tuple[Var, Var, Var, Var]:
    signal, at, share, rises, *bases = (as_var(like, each) for each in (x, peaks, rel_height, prominences, left, right))
    at = require_equal(at, [each.size for each in (rises, *bases)], [at.size] * 3, "each peak needs its prominence")
    rises, *bases = (each.with_shape(at.shape) for each in (rises, *bases))
    is_valid = (bases[0] >= 0) & (bases[0] <= at) & (at <= bases[1]) & (bases[1] < signal.size)
    at = require(is_valid.all() & (share >= 0), at, "the bases of a peak or its relative height are invalid")
    heights, crossings = lookup(signal, at) - rises * share, []
    for direction, base in zip((-1, 1), bases, strict=True):
        index = _walk(-signal, at, base - direction, direction, -heights, is_strict=True)[0]
        outer, inner = lookup(signal, index), lookup(signal, (index - direction).clip(0, signal.size - 1))
        is_below = outer < heights
        crossings.append(
            index - direction * select(is_below, (heights - outer) / select(is_below, inner - outer, 1), 0)
        )
    return crossings[1] - crossings[0], heights, crossings[0], crossings[1]
