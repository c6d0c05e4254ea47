"""Recursive filters along the last axis, in blocks.

A loop with a step for each sample is a thousand times slower than SciPy. So a filter is written as a state-space
system, whose response to a block of samples is a matrix product. The states between the blocks follow from a parallel
prefix sum, whose steps grow with the logarithm of the length.

The matrices are computed by NumPy where the coefficients are known, and else by the model, from the same code.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from graph_builder.dsl.control import fori_loop, scan
from graph_builder.dsl.var import apply
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import AnyVar, as_operand, real_part
from graph_builder.numpy.mathematics.banded import if_finite
from graph_builder.scipy.operands import nan_where
from graph_builder.types import Array

Coefficients = Any  # an array, a Var or a ComplexVar

_DOUBLINGS = 5
_BLOCK = 2**_DOUBLINGS
HIGHEST_ORDER = 40  # of a section in blocks


class Section(NamedTuple):
    """A transfer function. `b` and `a` have one length, of at least 2, and `a[0]` is 1."""

    b: Coefficients
    a: Coefficients

    @property
    def order(self) -> int:
        return len(self.a) - 1

    @property
    def is_exact(self) -> bool:
        """Whether its coefficients can be computed with as fractions."""
        return all(isinstance(each, np.ndarray) and each.dtype.kind == "f" for each in self)

    @property
    def suits_blocks(self) -> bool:
        is_finite = all(np.isfinite(each).all() for each in self if isinstance(each, np.ndarray))
        return is_finite and self.order <= (HIGHEST_ORDER if self.is_exact else 2)


class _System(NamedTuple):
    """A state `w` and a sample `x` give the output `w @ c + x * d`, and the next state `w @ a + x * b`.

    `z @ basis` is the state that a state `z` of SciPy's stands for, and `w @ inverse` the reverse.
    """

    a: Coefficients
    b: Coefficients
    c: Coefficients
    d: Coefficients
    basis: Coefficients
    inverse: Coefficients


def filtered(sections: Sequence[Section], x: AnyVar, state: AnyVar) -> tuple[AnyVar, AnyVar]:
    """Runs a cascade over the rows of a matrix. Gives the output and the last state.

    A row of `state` has those of all sections, in the transposed direct form II.
    """

    def by_samples() -> tuple[AnyVar, AnyVar]:
        return _by_samples(sections, x, state)

    if not all(section.suits_blocks for section in sections):
        return by_samples()
    # In a product, NaN would reach the earlier samples of its block too.
    is_missing = xp.isnan(x)
    with np.errstate(all="ignore"):
        y, last = _by_blocks(_cascade([_system(each) for each in sections]), xp.where(is_missing, 0, x), state)
    is_lost = is_missing.astype(np.int32).cumsum(-1, dtype=np.int32) > 0
    found = nan_where(is_lost, y), nan_where(is_lost[:, -1:].any(-1, keepdims=True), last)
    results: tuple[AnyVar, AnyVar] = if_finite([y, last], found, by_samples)
    return results


def _by_samples(sections: Sequence[Section], x: AnyVar, state: AnyVar) -> tuple[AnyVar, AnyVar]:
    def step(state: AnyVar, sample: AnyVar) -> tuple[AnyVar, AnyVar]:
        parts, start = [], 0
        for section in sections:
            b, a = (each.astype(x.dtype) for each in section)  # a complex product makes NaN of an infinity
            own, start = state[:, start : start + len(a) - 1], start + len(a) - 1
            output = own[:, :1] + sample * b[0]
            parts.append(xp.pad(own[:, 1:], [(0, 0), (0, 1)]) + sample * b[1:] - output * a[1:])
            sample = output
        return xp.concatenate(parts, 1), sample

    last, y = scan(step, state, x.T[..., None])
    return y[..., 0].T, last


def _leja_ordered(poles: Array) -> list[complex]:
    """One of each conjugate pair. Each is as far as can be from those before, which keeps their products in scale."""
    left = [complex(pole) for pole in poles if pole.imag >= 0]
    ordered: list[complex] = []
    while left:
        taken = np.array([*ordered, *(pole.conjugate() for pole in ordered if pole.imag)] or [0])
        ordered.append(left.pop(int(np.log(abs(np.array(left)[:, None] - taken) + 1e-20).sum(1).argmax())))
    return ordered


def _system(section: Section) -> _System:
    """The section in the Newton basis of its poles, where its matrix is nearly bidiagonal.

    In the direct form, the powers of a narrow filter's matrix have huge entries that cancel. Here a state holds the
    next output, and its divided differences. The poles need not be exact, since the change of basis is.
    """
    n = section.order
    if section.is_exact:
        b, a = ([Fraction(float(each)) for each in part] for part in section)
        steps: list[tuple[Any, Any]] = []  # in the basis, row k + 1 is row k advanced, less these times rows k, k - 1
        for pole in _leja_ordered(np.roots(section.a)):
            real, imag = (Fraction(round(part * 2**48), 2**48) for part in (pole.real, pole.imag))
            steps += [(real, 0), (real, -imag * imag)] if pole.imag else [(real, 0)]
    else:
        b, a = list(section.b), list(section.a)
        steps = [(-a[1] / n, 0)] * n

    def dot(u: Sequence[Any], v: Sequence[Any]) -> Any:
        return sum(
            p * q for p, q in zip(u, v, strict=False) if not any(type(each) is int and not each for each in (p, q))
        )

    def advanced(row: list[Any]) -> list[Any]:
        """A linear function of the next state, as one of this state."""
        return [-dot(row, a[1:]), *row[:-1]]

    rows: list[list[Any]] = [[1] + [0] * (n - 1)]
    for k, factors in enumerate(steps[:-1]):
        earlier = zip(rows[k], rows[k - 1], strict=True)
        rows.append([new - dot(factors, old) for new, old in zip(advanced(rows[k]), earlier, strict=True)])
    inverse: list[list[Any]] = []  # `rows` is a lower triangle, with ones on its diagonal
    for k, row in enumerate(rows):
        inverse.append([int(j == k) - dot(row[:k], [each[j] for each in inverse]) for j in range(n)])
    transition: list[list[Any]] = [
        [{k + 1: 1, k: steps[k][0], k - 1: steps[k][1]}.get(j, 0) for j in range(n)] for k in range(n - 1)
    ]
    last = advanced(rows[-1])
    transition.append([dot(last, column) for column in zip(*inverse, strict=True)])
    direct = [each - b[0] * other for each, other in zip(b[1:], a[1:], strict=True)]

    def array(items: list[Any]) -> Coefficients:
        like = next((each for each in section if not isinstance(each, np.ndarray)), None)
        if like is None:
            return np.array(items, np.result_type(*section))
        return apply(real_part(like), "asarray", (items, np.result_type(section.b.dtype, section.a.dtype)))

    gains = array([dot(row, direct) for row in rows])
    return _System(array(transition).T, gains, np.eye(n)[0], section.b[0], array(rows).T, array(inverse).T)


def _cascade(systems: Sequence[_System]) -> _System:
    def joined(a: Coefficients, corner: Coefficients, b: Coefficients) -> Coefficients:
        return np.vstack([np.hstack([a, corner]), np.hstack([np.zeros((len(b), len(a))), b])])

    first, *rest = systems
    for second in rest:
        zeros = np.zeros((len(first.a), len(second.a)))
        first = _System(
            joined(first.a, first.c[:, None] * second.b, second.a),
            np.hstack([first.b, first.d * second.b]),
            np.hstack([first.c * second.d, second.c]),
            first.d * second.d,
            joined(first.basis, zeros, second.basis),
            joined(first.inverse, zeros, second.inverse),
        )
    return first


def _by_blocks(system: _System, x: AnyVar, state: AnyVar) -> tuple[AnyVar, AnyVar]:
    (rows, n), order, like = x.shape, len(system.a), real_part(x)
    powers, leap = np.eye(order)[None], system.a
    for _ in range(_DOUBLINGS):
        powers, leap = np.concatenate([powers, powers @ leap]), leap @ leap
    to_output, to_state = (powers @ system.c).T, system.b @ powers
    response = np.hstack([np.zeros(_BLOCK), system.d, to_state @ system.c])
    at = np.arange(_BLOCK)

    # The last block is never whole, so the last state is inside it.
    count, rest = n // _BLOCK + 1, n % _BLOCK
    blocks = xp.pad(x, [(0, 0), (0, count * _BLOCK - n)]).reshape(rows, count, _BLOCK)
    inputs = (blocks @ to_state[::-1]).swapaxes(0, 1)[:-1]
    starts = _prefix_states(
        xp.concatenate([(state @ system.basis)[None], inputs]).with_shape((count, rows, order)), leap
    )
    y = blocks @ response[_BLOCK + at - at[:, None]] + starts.swapaxes(0, 1) @ to_output

    def taken(table: Coefficients, index: Any) -> Coefficients:
        return table[index] if isinstance(rest, int) else as_operand(like, table).take(as_var(like, index), 0)

    ages = np.maximum(rest - 1 - at, 0) if isinstance(rest, int) else xp.maximum(as_var(like, rest - 1) - at, 0)
    last = starts[-1] @ taken(powers, rest) + blocks[:, -1] @ taken(to_state, ages)
    return y.reshape(rows, count * _BLOCK)[:, :n].with_shape(x.shape), last @ system.inverse


def _prefix_states(inputs: AnyVar, leap: Coefficients) -> AnyVar:
    """`w[k] = w[k - 1] @ leap + inputs[k]`. Each step doubles the number of inputs that a state has taken in."""
    count, like = inputs.shape[0], real_part(inputs)
    at = apply(like, "arange", (count + 1,))

    def step(_: object, carry: tuple[AnyVar, Coefficients, Any]) -> tuple[AnyVar, Coefficients, Any]:
        w, leap, distance = carry
        return w + w.take(xp.maximum(at - distance, 0), 0) @ leap, leap @ leap, distance * 2

    steps = (count - 1).bit_length() if isinstance(count, int) else (as_var(like, count) > 2 ** np.arange(48)).sum()
    padded = xp.pad(inputs, [(1, 0), (0, 0), (0, 0)])
    states: AnyVar = fori_loop(0, steps, step, (padded, leap, np.int64(1)))[0]
    return states[1:].with_shape(inputs.shape)
