# mypy: ignore-errors
"""Steps of physical simulations."""

from copy import deepcopy
from types import SimpleNamespace

import numpy as np

from routines.registry import routine


def _accelerations(positions, masses):
    between = positions[np.newaxis] - positions[:, np.newaxis]
    cubes = ((between**2).sum(-1) + 0.1) ** -1.5
    np.fill_diagonal(cubes, 0.0)
    return np.einsum("ijk,ij,j->ik", between, cubes, masses)


@routine(("float", ("n", 3)), ("positive", ("n",)), size=400)
def n_bodies(positions, masses, dt=0.01):
    state = deepcopy(SimpleNamespace(x=positions, v=np.zeros_like(positions)))
    for _ in range(2):
        state.v += dt / 2 * _accelerations(state.x, masses)
        state.x += dt * state.v
    return state.x, state.v, positions


@routine(("float", ("n", 256)), size=256)
def heat(plate):
    u = plate.copy()
    u[0, :] = u[-1, :] = 0
    inner = u[1:-1, 1:-1]
    for _ in range(4):
        inner[...] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u[:, 0], u[:, -1] = u[:, 1], u[:, -2]
    return u, np.gradient(u)[0]


@routine(("label", ("n", 256)), size=256)
def life(board):
    alive = board > 1
    neighbours = sum(np.roll(np.roll(alive, i, 0), j, 1) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
    alive[(neighbours < 2) | (neighbours > 3)] = False
    alive |= neighbours == 3
    return alive.view(np.uint8)


@routine(("float", ("n", 3)), size=20_000)
def lorenz(states, dt=0.01):
    def slope(s):
        x, y, z = np.moveaxis(s, -1, 0)
        return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]).T

    path = np.zeros((4, *states.shape))
    path[0] = states
    for i in range(3):
        path[i + 1] = path[i] + dt * slope(path[i] + dt / 2 * slope(path[i]))
    return path


@routine(("float", ("n", 2)), ("float", ("n", 2)))
def bounce(x, v):
    x, v = x + 0.1 * v, np.array(v)
    for wall in (-1, 1):
        out = x * wall > 1
        x[out] = 2 * wall - x[out]
        v[out] *= -0.9
    v[:, 1] -= 0.98
    return x, v


@routine(("float", ("n",)), ("float", ("n",)), size=20_000)
def mandelbrot(re, im):
    c = re + 1j * im
    z, steps = np.zeros(c.shape, dtype=complex), np.zeros(c.shape, dtype=int)
    for i in range(6):
        going = np.abs(z) <= 2
        z[going] = z[going] ** 2 + c[going]
        steps[going] = i
    return steps


@routine(("float", ("n",)), size=200)
def poisson(source):
    n = len(source)
    matrix = 2 * np.eye(n) - np.diag(np.ones(n - 1), 1) - np.eye(n, k=-1)
    matrix[0], matrix[0, 0] = 0, 1
    return np.linalg.solve(matrix, source * (1 / (n - 1)) ** 2)


@routine(("covariance", (4, 4)), ("float", (4,)))
def eliminate(a, b):
    m = np.column_stack((a, b)).astype(float)
    for k in range(len(m)):
        pivot = k + np.argmax(abs(m[k:, k]))
        m[[k, pivot]] = m[[pivot, k]]
        m[k] /= m[k, k]
        for i, row in enumerate(m):
            if i != k:
                row -= row[k] * m[k]
    return m[:, -1]
