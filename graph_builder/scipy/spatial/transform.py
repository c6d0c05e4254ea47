"""The Cython backend of `Rotation`, which works on stacks of quaternions (x, y, z, w).

Most of its functions are replaced by their namesakes in SciPy's Array API backend, which are traced. Those written here
would be slow that way, could not be batched, or would give -pi for pi. They put the components on the first axis, so
that the runtime's inner loops are long.
"""

import itertools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.control import while_loop
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.errors import ShapeError
from graph_builder.numpy.common.promotion import as_var, select
from graph_builder.numpy.common.static_types import Operand, op, xp
from graph_builder.ops.composite.elementary import Norm, Override
from graph_builder.types import Array

_CYTHON, _ARRAY_API = (f"scipy.spatial.transform._rotation_{backend}" for backend in ("cy", "xp"))
_TRACED = """align_vectors approx_equal as_mrp as_quat as_rotvec compose_quat from_davenport from_euler from_mrp
    from_quat from_rotvec inv magnitude mean pow reduce setitem""".split()
_IDENTITY = np.array([[0.0, 0, 0, 1]])
_GIMBAL_LOCK = 1e-7  # how near to 0 or pi the second angle is when the other two cannot be told apart


def _in_array_api(name: str) -> Callable[..., object]:
    return lambda *args, **kwargs: getattr(sys.modules[_ARRAY_API], name)(*args, **kwargs)


for _name in _TRACED:
    replaces(f"{_CYTHON}:{_name}", traced=True)(_in_array_api(_name))


def _parity(i: int, j: int, k: int) -> int:
    return (i - j) * (j - k) * (k - i) // 2


def _matrix_of_products() -> Array:
    """The 9 entries of a rotation matrix are linear in the 16 products of the components of its quaternion."""
    form = np.zeros((3, 3, 4, 4))
    for i, j in itertools.product(range(3), repeat=2):
        form[i, j] = np.diag([-1, -1, -1, 1]) * (i == j)
        form[i, j, i, j] += 1
        form[i, j, j, i] += 1
        form[i, j, :3, 3] = form[i, j, 3, :3] = [-_parity(i, j, k) for k in range(3)]
    return form.reshape(9, 16)


def _entries(like: Var, quat: Operand) -> Var:
    """The matrices, as [3, 3, rotations]."""
    q = as_var(like, quat, np.float64).T
    rows, columns = np.triu_indices(4)
    form = (_matrix_of_products() * (2 - np.eye(4)).ravel())[:, 4 * rows + columns]
    return (as_var(like, form) @ (q.take(rows, 0) * q.take(columns, 0))).reshape(3, 3, q.shape[1])


@replaces(f"{_CYTHON}:as_matrix")
def as_matrix(like: Var, quat: Var) -> Var:
    return _entries(like, quat).transpose(2, 0, 1)


@replaces(f"{_CYTHON}:apply")
def apply(like: Var, quat: Operand, vectors: Operand, inverse: bool = False) -> Var:
    matrices, points = _entries(like, quat), as_var(like, vectors, np.float64)
    matrices = matrices if inverse else matrices.swapaxes(0, 1)
    if dims.same(matrices.shape[2], 1):
        return points @ matrices[..., 0]
    x, y, z = points.T
    return (matrices[0] * x + matrices[1] * y + matrices[2] * z).T


def _cofactors(entries: Var) -> Var:
    def shifted(down: int, right: int) -> Var:
        return entries.take(np.roll(np.arange(9).reshape(3, 3), (-down, -right), (0, 1)).ravel(), 0)

    return shifted(1, 1) * shifted(2, 2) - shifted(1, 2) * shifted(2, 1)


def _unit(components: Var) -> Var:
    return components / xp.sqrt((components * components).sum(0))


def _nearest_rotations(entries: Var) -> Var:
    """Newton's iteration for the polar decomposition. Unlike an SVD's, its gradient is finite at a rotation."""

    def step(state: tuple[Var, Var, Var]) -> tuple[Var, Var, Var]:
        matrix = _unit(state[0])
        correction = _unit(_cofactors(matrix)) - matrix
        return (matrix + correction / 2) * math.sqrt(3), state[1] + 1, (abs(correction) > 1e-9).any()

    found: Var = while_loop(lambda state: state[2] & (state[1] < 100), step, (entries, 0, True))[0]
    return found


def _orthogonalized(entries: Var) -> Var:
    determinants = (entries[:3] * _cofactors(entries)[:3]).sum(0)
    entries = failing_unless(~(determinants <= 0).any(), entries, "a rotation matrix has a non-positive determinant")
    rows, identity = entries.reshape(3, 3, entries.shape[1]), np.eye(3)[..., None]
    errors = abs((rows[:, None] * rows).sum(2) - identity)
    return Override((errors <= 1e-12 + 1e-5 * identity).all((0, 1)), entries, _nearest_rotations(entries))


@replaces(f"{_CYTHON}:from_matrix")
def from_matrix(like: Var, matrix: Var, assume_valid: bool = False) -> Var:
    """Each row of the quaternion's outer product is a multiple of it. That with the largest diagonal is taken."""
    if matrix.ndim < 2 or any(dims.differ(size, 3) for size in matrix.shape[-2:]):
        raise ShapeError(f"a rotation matrix has the shape [3, 3] or [n, 3, 3], not {list(matrix.shape)}.")
    entries = matrix.reshape(math.prod(matrix.shape[:-2]), 9).T
    entries = entries if assume_valid else _orthogonalized(entries)
    outer = (as_var(like, _matrix_of_products().T) @ entries + np.eye(4).reshape(16, 1)).reshape(4, 4, entries.shape[1])
    diagonal = xp.stack([entries[0], entries[4], entries[8], entries[0] + entries[4] + entries[8]])
    largest = xp.broadcast_to(op.ArgMax(diagonal, axis=0), (1, *outer.shape[1:]))
    return _unit(op.GatherElements(outer, largest, axis=0)[0]).T.reshape(*matrix.shape[:-2], 4)


def _angles(parts: Sequence[Var], is_extrinsic: bool, sign: int, offset: float | Var) -> list[Var]:
    """Bernardes and Viollet's method, for a quaternion in a frame where the first and the third axis are the same."""
    a, b, c, d = parts
    second = 2 * xp.arctan2(Norm(c * c + d * d), Norm(a * a + b * b))
    half_sum, half_difference = xp.arctan2(b, a), xp.arctan2(d, c)
    is_flat, is_flipped = second <= _GIMBAL_LOCK, second >= math.pi - _GIMBAL_LOCK
    # In gimbal lock the last angle of the sequence is 0, which is the case where the two halves cancel in it.
    direction = -1 if is_extrinsic else 1
    half_sum, half_difference = (
        select(is_flipped, half_difference * direction, half_sum),
        select(is_flat, half_sum * direction, half_difference),
    )
    angles = [half_sum - half_difference, second - offset, (half_sum + half_difference) * sign]
    return angles if is_extrinsic else angles[::-1]


def _in_half_turns(angles: Sequence[Var], degrees: bool) -> Var:
    stacked = xp.stack(angles)
    stacked = select(abs(stacked) > math.pi, stacked - xp.sign(stacked) * (2 * math.pi), stacked).T
    return xp.degrees(stacked) if degrees else stacked


@replaces(f"{_CYTHON}:as_euler")
def as_euler(like: Var, quat: Var, seq: str, degrees: bool = False, *, suppress_warnings: bool = False) -> Var:
    sys.modules[_CYTHON].as_euler(_IDENTITY, seq, suppress_warnings=True)  # it checks the sequence
    q = list(quat.T)
    i, j, k = ("xyz".index(axis) for axis in (seq if seq.islower() else seq.lower()[::-1]))
    other = 3 - i - j
    a, b, c, d = q[3], q[i], q[j], q[other] * _parity(i, j, other)
    if i == k:
        return _in_half_turns(_angles([a, b, c, d], seq.islower(), 1, 0), degrees)
    return _in_half_turns(_angles([a - c, b + d, c + a, d - b], seq.islower(), _parity(i, j, k), math.pi / 2), degrees)


@replaces(f"{_CYTHON}:as_davenport")
def as_davenport(
    like: Var, quat: Operand, axes: Any, order: str, degrees: bool = False, *, suppress_warnings: bool = False
) -> Var:
    """A rotation about the second axis first brings the third onto the first."""
    if isinstance(axes, Var):
        return NotImplemented  # type: ignore[no-any-return]
    sys.modules[_CYTHON].as_davenport(
        _IDENTITY, axes, order, suppress_warnings=True
    )  # it checks the axes and the order
    is_extrinsic = order.startswith("e")
    first, second, third = (axes / np.linalg.norm(axes, axis=1, keepdims=True))[:: 1 if is_extrinsic else -1]
    offset = math.atan2(third @ np.cross(first, second), third @ first)
    sign = -1 if offset < 0 else 1
    second, offset = sign * second, sign * offset
    turn = np.append(math.sin(offset / 2) * second, math.cos(offset / 2))
    product = np.asarray(sys.modules[_CYTHON].compose_quat(turn[None], np.eye(4)))  # it is linear in each factor
    frame = np.block([[np.zeros((1, 3)), 1], [np.array([first, second, np.cross(first, second)]), np.zeros((3, 1))]])
    angles = _angles(list(as_var(like, frame @ product.T) @ as_var(like, quat).T), is_extrinsic, 1, offset)
    return _in_half_turns([angles[0], angles[1] * sign, angles[2]], degrees)
