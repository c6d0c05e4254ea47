"""`real`, `imag` and `angle` of real arrays. `complex.overloads` has those of complex ones."""

from graph_builder.dsl.var import ComplexOperandError, Var, dtype_of
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import xp


@on_arrays("real")
def real(val: Var) -> Var:
    if dtype_of(val).kind == "c":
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
