"""Comparisons, elementwise and of whole arrays, and logical operations."""

from collections.abc import Callable

import numpy as np

from graph_builder.dims import differ, known_in, same
from graph_builder.dsl.control import cond
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, sizes
from graph_builder.numpy.common.promotion import as_var, promoted, widened
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Number, Operand, op, xp
from graph_builder.numpy.ufuncs.type_resolution import COMPARISONS, register_ufuncs


@implements("isclose")
def isclose(
    like: Var, a: Operand, b: Operand, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: bool = False
) -> Var:
    x, y, _ = promoted(like, [a, b, 1.0])
    close: Var = ((abs(x - y) <= atol + rtol * abs(y)) & (abs(y) != np.inf)) | (x == y)
    return close | ((x != x) & (y != y)) if equal_nan else close


@implements("allclose")
def allclose(
    like: Var, a: Operand, b: Operand, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: bool = False
) -> Var:
    return isclose(like, a, b, rtol, atol, equal_nan).all()


def _all_equal_if(fit: list[Var], a1: Var, a2: Var, equal_nan: bool) -> Var:
    """Compares the elements in a branch that runs only if the sizes match, since Equal would fail otherwise."""

    def all_equal() -> Var:
        return ((a1 == a2) | ((a1 != a1) & (a2 != a2)) if equal_nan else a1 == a2).all()

    found: Var = cond(xp.stack(fit).all(), all_equal, lambda: as_var(a1, False)) if fit else all_equal()
    return found


@on_arrays("array_equal")
def array_equal(a1: Var, a2: Var, equal_nan: bool = False) -> Var:
    if len(sizes(a1)) != len(sizes(a2)) or any(map(differ, a1.shape, a2.shape)):
        return as_var(a1, False)
    fit = [as_var(a1, n) == m for n, m in zip(a1.shape, a2.shape, strict=True) if not same(n, m)]
    return _all_equal_if(fit, a1, a2, equal_nan)


@on_arrays("array_equiv")
def array_equiv(a1: Var, a2: Var) -> Var:
    pairs = [
        (n, m)
        for n, m in zip(sizes(a1)[::-1], sizes(a2)[::-1], strict=False)
        if not same(n, m) and not known_in(1, (n, m))
    ]
    if any(differ(n, m) and differ(n, 1) and differ(m, 1) for n, m in pairs):
        return as_var(a1, False)
    return _all_equal_if([as_var(a1, (n - m) * (n - 1) * (m - 1)) == 0 for n, m in pairs], a1, a2, False)


def _compare(op_type: str) -> Callable[[Var, Var], Var]:
    return lambda a, b: getattr(op, op_type)(widened(op_type, a), widened(op_type, b))


def _logical(op_type: str) -> Callable[..., Var]:
    return lambda *operands: getattr(op, op_type)(*(each.astype(bool) for each in operands))


register_ufuncs(
    {
        "not_equal": lambda a, b: op.Not(_compare("Equal")(a, b)),
        **{name: _compare(op_type) for name, op_type in COMPARISONS.items()},
        **{f"logical_{name}": _logical(name.title()) for name in ("and", "or", "xor", "not")},
    }
)
