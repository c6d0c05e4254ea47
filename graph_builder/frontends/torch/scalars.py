"""Python's numbers in a program. An int is a size, a bool a condition, and what the data decides a Var without axes."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

from graph_builder.dims import Condition, Dim, Size, maximum, minimum, negated
from graph_builder.dsl.typed_namespaces import op
from graph_builder.dsl.var import Var
from graph_builder.frontends.torch.aliases import Number, values_of
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.symbolic_values import symbolic_values


def as_size(number: Var, *, may_be_negative: bool = True) -> Size:
    """An integer of the model as a size: the length of an empty tensor, or the difference of two."""
    number = number.astype(np.int64).reshape(())
    known: Any = symbolic_values(number)
    if known is not None:
        size: Size = known[0]
    elif may_be_negative:
        positive, negative = (op.Where(side > 0, side, 0) for side in (number, -number))
        size = as_size(positive, may_be_negative=False) - as_size(negative, may_be_negative=False)
    else:
        size = op.ConstantOfShape([0, number]).shape[1]
    return size


def _extreme(of_sizes: Callable[[Size, Size], Size], of_vars: np.ufunc) -> Callable[[Any, Any], Any]:
    return lambda a, b: of_vars(a, b) if isinstance(a, Var) or isinstance(b, Var) else of_sizes(a, b)


def _rounding(function: Callable[[Var], Any]) -> Callable[[Any], Any]:
    return lambda x: as_size(function(x)) if isinstance(x, Var) else x + 0


_BEYOND_SIZES = operator.and_, operator.or_, operator.xor, operator.pow, operator.lshift, operator.rshift, torch.sym_ite
_ARITHMETIC = "add sub mul floordiv mod neg pos abs pow truediv lshift rshift eq ne lt le gt ge and_ or_ xor"
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{getattr(operator, name): getattr(operator, name) for name in _ARITHMETIC.split()},
    **dict.fromkeys([operator.not_, torch.sym_not], lambda x: ~x if isinstance(x, Var) else negated(x)),
    **dict.fromkeys([max, torch.sym_max], _extreme(maximum, np.maximum)),
    **dict.fromkeys([min, torch.sym_min], _extreme(minimum, np.minimum)),
    **dict.fromkeys([math.trunc, torch.sym_int], _rounding(lambda x: x)),
    **{getattr(torch, f"_sym_{name}"): getattr(np, name) for name in "sqrt cos cosh sin sinh tan tanh log2".split()},
    math.floor: _rounding(np.floor),
    math.ceil: _rounding(np.ceil),
    round: lambda x, digits=None: _rounding(np.round)(x) if digits is None else np.round(x, digits),
    math.pow: operator.pow,
    torch.sym_float: lambda x: x,
    torch.sym_sum: lambda items: reduce(operator.add, items),
    torch.sym_ite: np.where,
}


def apply(function: Callable[..., Any], args: Sequence[Any], like: Var, example: bool | int | float) -> Any:
    """Calls one of `FUNCTIONS` on numbers and `Number`s. `example` is the result for the example's inputs."""
    values, kind = values_of(args), type(example)
    if (
        kind is float
        or any(isinstance(each, (float, Var)) for each in values)
        or (kind is int and function in _BEYOND_SIZES)
    ):
        dtypes = {True: bool, False: np.float64 if kind is float else np.int64}
        values = [
            as_var(like, each, dtypes[isinstance(each, Condition)]) if isinstance(each, (Dim, Condition)) else each
            for each in values
        ]
    return as_number(FUNCTIONS[function](*values), example)


def as_number(value: Any, example: bool | int | float) -> Any:
    """A `Number` of the example's type, or a plain one if the value is known."""
    if isinstance(value, Var):
        is_size = type(example) is int
        value = as_size(value) if is_size else value.astype(type(example))
    return Number(value, example) if isinstance(value, (Var, Dim, Condition)) else type(example)(value)
