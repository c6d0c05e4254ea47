"""Tests of an array's contents and type: NaN, infinite, real or complex."""

import numpy as np

from graph_builder.dsl.var import Var, dtype_of
from graph_builder.numpy.common.promotion import float_test
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.mathematics.complex_parts import real
from graph_builder.numpy.ufuncs.type_resolution import register_ufuncs


@on_arrays("isposinf")
def isposinf(x: Var) -> Var:
    return x == np.inf


@on_arrays("isneginf")
def isneginf(x: Var) -> Var:
    return x == -np.inf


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


register_ufuncs(
    {
        "isnan": float_test("IsNaN"),
        "isinf": float_test("IsInf"),
        "isfinite": lambda x: ~(float_test("IsNaN")(x) | float_test("IsInf")(x)),
    }
)
