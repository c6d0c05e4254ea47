"""`torch.special`'s orthogonal polynomials, by their three-term recurrences."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from graph_builder.dsl.control import fori_loop
from graph_builder.dsl.typed_namespaces import xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aten.special import in_float64
from graph_builder.frontends.torch.registry import aten, converts


class Family(NamedTuple):
    linear: Callable[[Var], Var]  # the polynomial of degree 1
    next: Callable[[Var, Var, Var, Var], Var]  # of degree k + 1, from x, k and those of degree k - 1 and k


def _chebyshev(linear: Callable[[Var], Var]) -> Family:
    return Family(linear, lambda x, k, p, q: 2 * x * q - p)


_FAMILIES = {
    "chebyshev_polynomial_t": _chebyshev(lambda x: x),
    "chebyshev_polynomial_u": _chebyshev(lambda x: 2 * x),
    "chebyshev_polynomial_v": _chebyshev(lambda x: 2 * x - 1),
    "chebyshev_polynomial_w": _chebyshev(lambda x: 2 * x + 1),
    "hermite_polynomial_h": Family(lambda x: 2 * x, lambda x, k, p, q: 2 * (x * q - k * p)),
    "hermite_polynomial_he": Family(lambda x: x, lambda x, k, p, q: x * q - k * p),
    "laguerre_polynomial_l": Family(lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * q - k * p) / (k + 1)),
    "legendre_polynomial_p": Family(lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1)),
}


def _evaluated(family: Family, x: Var, n: Var) -> Var:
    """A degree is truncated, and a negative one gives 0."""
    x, degree = xp.broadcast_arrays(x, n.astype(np.int64))

    def step(k: Var, pair: tuple[Var, Var]) -> tuple[Var, Var]:
        return pair[1], xp.where(k < degree, family.next(x, k.astype(np.float64), *pair), pair[1])

    last = fori_loop(1, degree.max(initial=0), step, (xp.ones_like(x), family.linear(x)))[1]
    return xp.where(degree > 0, last, degree == 0)


def _shifted(family: Family, x: Var, n: Var) -> Var:
    return _evaluated(family, 2 * x - 1, n)


for _name, _family in _FAMILIES.items():
    converts(getattr(aten, f"special_{_name}"))(in_float64(partial(_evaluated, _family)))
    if _name.startswith("chebyshev"):
        converts(getattr(aten, f"special_shifted_{_name}"))(in_float64(partial(_shifted, _family)))
