"""Trigonometric and hyperbolic functions, exponentials, logarithms and roots."""

from collections.abc import Callable
from functools import partial

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.promotion import elementwise, promoted
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.complex.complex_var import AnyVar

_INVERTIBLE = "sin cos tan sinh cosh tanh".split()


def _one_node(op_type: str, of_complex: Callable[..., AnyVar], x: AnyVar) -> AnyVar:
    (x,) = promoted(x)
    function: Callable[..., AnyVar] = getattr(op, op_type) if isinstance(x, Var) else of_complex
    return function(x)


for _name in ("exp", "log", "sqrt", *_INVERTIBLE):
    converts(getattr(aten, _name))(partial(_one_node, _name.title(), getattr(xp, _name)))
for _name in _INVERTIBLE:
    _operators = getattr(aten, f"a{_name}"), getattr(aten, f"arc{_name}")
    converts(*_operators)(partial(_one_node, f"A{_name}", getattr(xp, f"arc{_name}")))
converts(aten.sigmoid, aten.special_expit)(partial(_one_node, "Sigmoid", lambda z: 1 / (1 + xp.exp(-z))))


@converts(aten.rsqrt)
def rsqrt(x: AnyVar) -> AnyVar:
    return xp.reciprocal(_one_node("Sqrt", xp.sqrt, x))


def _exact_at_powers(log: Callable[..., AnyVar], base: float, x: AnyVar) -> AnyVar:
    """`log(8192) / log(2)` is not 13, and models take the floor. In float32, powers of 10 come out right."""
    y = log(x)
    if not isinstance(y, Var) or (base == 10 and y.dtype == np.float32):
        return y
    whole = op.Round(y)
    return op.Where((y != whole) & (base**whole == x), whole, y)


converts(aten.log2)(elementwise(lambda x: _exact_at_powers(xp.log2, 2.0, x)))
converts(aten.log10)(elementwise(lambda x: _exact_at_powers(xp.log10, 10.0, x)))
for _name in "exp2 expm1 log1p deg2rad rad2deg hypot logaddexp logaddexp2".split():
    converts(getattr(aten, _name))(elementwise(getattr(xp, _name)))
converts(aten.atan2, aten.arctan2)(elementwise(xp.arctan2))
