"""Binary erosion, on which all of `scipy.ndimage`'s binary morphology stands: a dilation is an inverted erosion."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dsl.control import while_loop
from graph_builder.dsl.nested import vars_in
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.errors import UnsupportedError
from graph_builder.numpy.common.lookup_tables import lookup
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import Number, Operand, op, xp
from graph_builder.ops.scatter_add import SCATTERS_EXTREMA
from graph_builder.scipy.ndimage.operands import Output, fixed, image
from graph_builder.scipy.ndimage.rank_filters import extreme_of_windows
from graph_builder.scipy.ndimage.windows import Mode, extended, margins

_MORPHOLOGY = "scipy.ndimage._morphology"


@replaces("scipy.ndimage._nd_image:binary_erosion", writes="output")
def binary_erosion(
    like: Var,
    input: Operand,
    structure: Operand,
    mask: Operand | None,
    output: Output,
    border_value: Operand,
    origins: Sequence[int],
    invert: int,
    center_is_true: bool,
    return_coordinates: int,
) -> Var:
    if return_coordinates:
        raise UnsupportedError("this release of SciPy repeats a binary erosion in a way that cannot be traced.")
    x, footprint = image(like, input).astype(bool), fixed(structure, "the structure")
    if footprint.any():
        padded = extended(x, margins(footprint.shape, origins), Mode.CONSTANT, as_var(x, border_value, bool))
        found = extreme_of_windows(operator.or_ if invert else operator.and_, padded, footprint, x.shape)
    else:
        found = xp.full_like(x, not invert)
    if mask is None:
        return found
    may_change = image(like, mask).astype(bool)
    return x ^ ((x ^ found) & may_change)


def _is_one(iterations: Number) -> bool:
    return not isinstance(iterations, Var) and dims.same(iterations, 1)


def _repeat(step: Callable[[Var], Var], first: Operand, iterations: Number, *others: object) -> Var:
    """Repeats a step until nothing changes, or until it was made `iterations` times, if that is positive."""
    like = vars_in([first, iterations, others])[0]

    def goes_on(state: tuple[Var, Var, Var]) -> Var:
        _, count, has_changed = state
        return has_changed & ((count < iterations) | (iterations < 1))

    def advance(state: tuple[Var, Var, Var]) -> tuple[Var, Var, Var]:
        new = step(state[0])
        return new, state[1] + 1, (new ^ state[0]).any()

    result: Var = while_loop(goes_on, advance, (as_var(like, first), 0, True))[0]
    return result


def _runs(mask: Var, axis: int) -> Var:
    """For each pixel, the number of its run of the mask along an axis. Outside the mask it is 0."""
    lines = xp.moveaxis(mask, axis, -1)
    before = xp.pad(lines, [*[(0, 0)] * (mask.ndim - 1), (1, 0)])[..., :-1].with_shape(lines.shape)
    numbers = (lines & ~before).ravel().cumsum().reshape(lines.shape) * lines
    return xp.moveaxis(numbers, -1, axis).ravel()


def _flood(seeds: Var, allowed: Operand) -> Var:
    """Adds what the seeds reach within the mask, through faces. A step fills whole runs, so only turns take steps."""
    mask = as_var(seeds, allowed)
    runs = [_runs(mask, axis) for axis in range(mask.ndim)]
    unreached = xp.zeros_like(mask, np.uint8, shape=[mask.size + 1])

    def step(reached: Var) -> Var:
        for numbers in runs:
            reached = lookup(op.ScatterElements(unreached, numbers, reached, reduction="max"), numbers)
        return reached

    return seeds | _repeat(step, (seeds & mask).ravel().astype(np.uint8), 0).astype(bool).reshape(seeds.shape)


def _is_flood(x: Any, mask: Any, iterations: Any, structure: Any, origin: Any) -> bool:
    """Whether a dilation goes on until nothing changes, with the default structure."""
    traced, ndim = vars_in([x, mask]), np.ndim(x)
    if not traced or emitter_of(traced[0]).opset < SCATTERS_EXTREMA or vars_in([iterations, structure, origin]):
        return False
    if not dims.at_least(0, iterations) or not ndim or np.shape(structure) != (3,) * ndim or np.any(origin):
        return False
    return np.array_equal(np.asarray(structure, bool), abs(np.indices((3,) * ndim) - 1).sum(0) <= 1)


@replaces(f"{_MORPHOLOGY}:_binary_erosion", traced=True)
def repeated_erosion(
    input: Any,
    structure: Any,
    iterations: Any,
    mask: Any,
    output: Any,
    border_value: Any,
    origin: Any,
    invert: int,
    brute_force: bool,
    axes: Any,
) -> Any:
    """SciPy's own repetition keeps lists of the pixels that changed. Here its single step is the body of a Loop."""
    if _is_one(iterations):
        return NotImplemented
    erode = sys.modules[_MORPHOLOGY]._binary_erosion
    first, iterations = np.asarray(input) != 0, operator.index(iterations)

    def step(x: Any) -> Any:
        return erode(x, structure, 1, mask, None, border_value, origin, invert, brute_force, axes)

    if invert and mask is not None and _is_flood(first, mask, iterations, structure, origin):
        result = _flood(step(first), np.asarray(mask) != 0)
    else:
        result = _repeat(step, first, iterations, mask, output, border_value)
    if not isinstance(output, np.ndarray):
        return result
    output[...] = result
    return output
