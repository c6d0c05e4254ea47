"""NumPy's functions that compare whole tensors, or ask what kind of numbers they hold."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graph_builder.dims import differ, known_in, same
from graph_builder.dsl.control import cond
from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import ComplexOperandError, Var, dtype_of, sizes
from graph_builder.numpy.common.promotion import common_dtype, lift, promoted
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Casting, Number, Operand, xp


@implements("isclose")
def isclose(
    first: Var, a: Operand, b: Operand, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: bool = False
) -> Var:
    x, y, _ = promoted(first, [a, b, 1.0])
    close: Var = ((abs(x - y) <= atol + rtol * abs(y)) & (abs(y) != np.inf)) | (x == y)
    return close | ((x != x) & (y != y)) if equal_nan else close


@implements("allclose")
def allclose(
    first: Var, a: Operand, b: Operand, rtol: Number = 1e-5, atol: Number = 1e-8, equal_nan: bool = False
) -> Var:
    return isclose(first, a, b, rtol, atol, equal_nan).all()


def _all_equal_if(fit: list[Var], a1: Var, a2: Var, equal_nan: bool) -> Var:
    """The elements are compared only if the sizes fit, since the comparison would fail otherwise."""

    def all_equal() -> Var:
        return ((a1 == a2) | ((a1 != a1) & (a2 != a2)) if equal_nan else a1 == a2).all()

    found: Var = cond(xp.stack(fit).all(), all_equal, lambda: lift(a1, False)) if fit else all_equal()
    return found


@on_arrays("array_equal")
def array_equal(a1: Var, a2: Var, equal_nan: bool = False) -> Var:
    if len(sizes(a1)) != len(sizes(a2)) or any(map(differ, a1.shape, a2.shape)):
        return lift(a1, False)
    fit = [lift(a1, n) == m for n, m in zip(a1.shape, a2.shape, strict=True) if not same(n, m)]
    return _all_equal_if(fit, a1, a2, equal_nan)


@on_arrays("array_equiv")
def array_equiv(a1: Var, a2: Var) -> Var:
    pairs = [
        (n, m)
        for n, m in zip(sizes(a1)[::-1], sizes(a2)[::-1], strict=False)
        if not same(n, m) and not known_in(1, (n, m))
    ]
    if any(differ(n, m) and differ(n, 1) and differ(m, 1) for n, m in pairs):
        return lift(a1, False)
    return _all_equal_if([lift(a1, (n - m) * (n - 1) * (m - 1)) == 0 for n, m in pairs], a1, a2, False)


@on_arrays("isposinf")
def isposinf(x: Var) -> Var:
    return x == np.inf


@on_arrays("isneginf")
def isneginf(x: Var) -> Var:
    return x == -np.inf


@on_arrays("real")
def real(val: Var) -> Var:
    if iscomplexobj(val):
        raise ComplexOperandError
    return val


@on_arrays("real_if_close")
def real_if_close(a: Var, tol: float = 100) -> Var:
    return real(a)


@on_arrays("imag")
def imag(val: Var) -> Var:
    return xp.zeros_like(real(val))


@on_arrays("angle")
def angle(z: Var, deg: bool = False) -> Var:
    radians = xp.arctan2(0, real(z))
    return xp.degrees(radians) if deg else radians


@on_arrays("isreal")
def isreal(x: Var) -> Var:
    return xp.ones_like(real(x), bool)


@on_arrays("iscomplex")
def iscomplex(x: Var) -> Var:
    return xp.zeros_like(real(x), bool)


@on_arrays("iscomplexobj")
def iscomplexobj(x: Var) -> bool:
    return dtype_of(x).kind == "c"


@on_arrays("isrealobj")
def isrealobj(x: Var) -> bool:
    return not iscomplexobj(x)


@implements("result_type")
def result_type(first: Var, *items: Any) -> np.dtype[Any]:
    return common_dtype([np.empty((), item) if isinstance(item, (type, str, np.dtype)) else item for item in items])


@implements("can_cast")
def can_cast(first: Var, from_: Var | DTypeLike, to: DTypeLike, casting: Casting = "safe") -> bool:
    return np.can_cast(dtype_of(from_) if isinstance(from_, Var) else from_, to, casting)


@on_arrays("common_type")
def common_type(*arrays: Var) -> type:
    return np.common_type(*(np.empty((), dtype_of(x)) for x in arrays))
