"""Pointwise arithmetic, rounding and clamping."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graph_builder.dsl.typed_namespaces import op, xp
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.context import result_dtype
from graph_builder.frontends.torch.promotion import (
    Operand,
    Scalar,
    cast,
    elementwise,
    finfo,
    in_result_dtype,
    is_number,
    op_math,
    promoted,
    promoted_factors,
    widened,
)
from graph_builder.frontends.torch.registry import aten, converts
from graph_builder.numpy.common.promotion import is_integral
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar, by_parts
from graph_builder.numpy.mathematics.arithmetic import truncated_divide


@converts(aten.mul, aten.multiply)
def mul(a: Operand, b: Operand) -> AnyVar:
    product: AnyVar = operator.mul(*promoted_factors(a, b))
    return product


def scaled(x: Operand, factor: Scalar) -> Any:
    return x if is_number(factor, 1) else mul(x, factor)


@converts(aten.add)
def add(a: Operand, b: Operand, alpha: Scalar = 1) -> AnyVar:
    total: AnyVar = operator.add(*promoted(a, scaled(b, alpha)))
    return total


@converts(aten.sub, aten.subtract)
def sub(a: Operand, b: Operand, alpha: Scalar = 1) -> AnyVar:
    difference: AnyVar = operator.sub(*promoted(a, scaled(b, alpha)))
    return difference


@converts(aten.rsub)
def rsub(a: Operand, b: Operand, alpha: Scalar = 1) -> AnyVar:
    return sub(b, a, alpha)


@converts(aten.div, aten.divide, aten.true_divide)
def div(a: Operand, b: Operand, *, rounding_mode: str | None = None) -> AnyVar:
    x, y = promoted_factors(a, b)
    if rounding_mode is None:
        quotient: AnyVar = x / y
        return quotient
    if rounding_mode == "floor":
        return xp.floor_divide(widened(x), widened(y))
    return truncated_divide(x, y) if is_integral(x) else xp.trunc(widened(x / y))


converts(aten.floor_divide)(partial(div, rounding_mode="floor"))


@converts(aten.pow, aten.float_power)
def power(base: Operand, exponent: Operand) -> AnyVar:
    dtype = result_dtype()
    if is_number(exponent, 0.5) or is_number(exponent, -0.5):  # torch takes the root, which is NaN for -inf
        root = xp.sqrt(cast(base, dtype))
        return root if is_number(exponent, 0.5) else xp.reciprocal(root)
    if dtype.kind in "biu":
        return _integer_power(*promoted(base, exponent, dtype=np.int64 if dtype.kind == "b" else dtype))
    x, y = promoted(base, exponent)
    return xp.power(x, y) if dtype.kind == "c" else op.Pow(x, y)


def _integer_power(base: Var, exponent: Var) -> Var:
    """A negative power is truncated: it is 0, unless the base is 1 or -1."""
    if exponent.constant is not None and (exponent.constant >= 0).all():
        return base**exponent
    is_negative = exponent < 0
    return base ** xp.where(is_negative, exponent % 2, exponent) * (~is_negative | (abs(base) == 1))


@converts(aten.square)
def square(x: AnyVar) -> AnyVar:
    return power(x, 2)


@converts(aten.clamp, aten.clip)
def clamp(x: Var, low: Scalar | None = None, high: Scalar | None = None) -> Var:
    dtype = result_dtype()
    bounds: list[Any] = [-math.inf if low is None else low, math.inf if high is None else high]
    if dtype.kind not in "biu" and all(isinstance(each, (int, float)) for each in bounds) and bounds[0] <= bounds[1]:
        return op.Clip(*promoted(x, *bounds))  # its default bounds are finite
    x = cast(x, dtype)
    x = x if low is None else xp.maximum(x, cast(low, dtype))
    return x if high is None else xp.minimum(x, cast(high, dtype))


converts(aten.clamp_min)(lambda x, low: clamp(x, low, None))
converts(aten.clamp_max)(lambda x, high: clamp(x, None, high))


@converts(aten.round)
def round_(x: Var, *, decimals: int = 0) -> Var:
    return xp.round(widened(x), decimals)


@converts(aten.sign, aten.sgn)
@elementwise
def sign(x: AnyVar) -> AnyVar:
    """That of NaN is 0."""
    if isinstance(x, ComplexVar):
        return xp.sign(x)
    return x if x.dtype == bool else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@converts(aten.lerp)
@elementwise
def lerp(start: AnyVar, end: AnyVar, weight: AnyVar) -> AnyVar:
    """It starts from the nearer end, so that it is exact at both."""
    is_near_start = abs(weight) < 0.5
    return xp.where(is_near_start, start, end) + xp.where(is_near_start, weight, weight - 1) * (end - start)


@converts(aten.nan_to_num)
def nan_to_num(x: AnyVar, nan: float | None, posinf: float | None, neginf: float | None) -> AnyVar:
    def replaced(part: Var) -> Var:
        largest = finfo(part.dtype).max
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        found = op.Where(op.IsNaN(part), nan or 0.0, part)
        return op.Where(part == math.inf, high, op.Where(part == -math.inf, low, found))

    return x if x.dtype.kind in "biu" else by_parts(replaced, x)


@converts(aten.ldexp)
def ldexp(x: Any, exponent: Any) -> Any:
    """A whole exponent scales a float exactly, even where the power alone would overflow."""
    if is_integral(exponent) and not is_integral(x):
        return by_parts(lambda part: xp.ldexp(part, cast(exponent, np.int64)), cast(x, op_math(result_dtype())))
    return mul(x, power(2.0, exponent))


@converts(aten.frexp)
def frexp(x: Var) -> Var:
    return xp.frexp(widened(x))


for _function, _operators in {
    xp.negative: (aten.neg, aten.negative),
    xp.positive: (aten.positive,),
    xp.absolute: (aten.abs, aten.absolute),
    xp.reciprocal: (aten.reciprocal,),
    xp.floor: (aten.floor,),
    xp.ceil: (aten.ceil,),
    xp.maximum: (aten.maximum, aten.max.other),
    xp.minimum: (aten.minimum, aten.min.other),
    xp.nextafter: (aten.nextafter,),
}.items():
    converts(*_operators)(in_result_dtype(_function))

_FORMULAS: dict[object, Callable[..., AnyVar]] = {
    aten.remainder: xp.remainder,
    aten.fmod: xp.fmod,
    aten.fmax: xp.fmax,
    aten.fmin: xp.fmin,
    aten.gcd: xp.gcd,
    aten.lcm: lambda a, b: abs(xp.lcm(a, b, dtype=np.promote_types(a.dtype, np.int32))),
    aten.copysign: xp.copysign,
    aten.trunc: xp.trunc,
    aten.frac: lambda x: x - xp.trunc(x),
    aten.heaviside: lambda x, at_zero: xp.where(x == 0, at_zero, x > 0),
    aten.addcmul: lambda x, a, b, *, value: x + value * a * b,
    aten.addcdiv: lambda x, a, b, *, value: x + value * a / b,
}
for _operator, _formula in _FORMULAS.items():
    converts(_operator)(elementwise(_formula))
