"""NumPy's questions about what an array is, rather than what it holds. Most have an answer before the model runs."""

from functools import partial
from typing import Any

import numpy as np

from graph_builder.dims import known_in
from graph_builder.dsl.var import Var, apply
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import real_part
from graph_builder.tracing.array_functions import compute
from graph_builder.tracing.arrays import Array, Flat
from graph_builder.tracing.constant_values import constant_values
from graph_builder.tracing.handlers import HANDLERS, handles, perform
from graph_builder.tracing.memory import View
from graph_builder.tracing.proxies import as_array, resolve
from graph_builder.tracing.python_numbers import kind_of
from graph_builder.tracing.state import active
from graph_builder.tracing.tracers import Number, TracedSequence
from graph_builder.tracing.unsupported import refuse
from graph_builder.tracing.view_ops import Part, Regroup, Reinterpret

_NO_MASK: dict[str, Any] = {
    "isMaskedArray": lambda x: False,
    "is_masked": lambda x: False,
    "getmask": lambda a: np.False_,
    "getmaskarray": lambda arr: perform(np.zeros_like, (arr, bool)),
    "getdata": lambda a, subok=True: as_array(a),
    "filled": lambda a, fill_value=None: as_array(a),
}
HANDLERS.update({f"{module}.{name}": each for name, each in _NO_MASK.items() for module in ("ma", "ma.core")})


@handles("iterable")
def _iterable(y: object) -> bool:
    y = resolve(y)
    return y.ndim > 0 if isinstance(y, Array) else isinstance(y, (TracedSequence, Flat)) or np.iterable(y)


for _name in "array2string array_repr array_str format_float_positional format_float_scientific".split():
    HANDLERS[_name] = lambda a, *args, **kwargs: str(as_array(a))


def _float_test(ufunc: np.ufunc, x: object, *args: object, **kwargs: object) -> object:
    """No integer is NaN or infinite."""
    if not args and not kwargs and issubclass(kind_of(x := resolve(x)), (int, np.integer, np.bool_)):
        return ufunc(0)
    return compute(ufunc, (x, *args), kwargs)


HANDLERS.update({ufunc.__name__: partial(_float_test, ufunc) for ufunc in (np.isnan, np.isinf, np.isfinite)})


def _overlap(is_exact: bool, a: object, b: object, max_work: object = None) -> bool | Number:
    """Whether two arrays have an element in common, or else whether the bounds of their memory overlap."""
    if not all(kind_of(resolve(each)) is np.ndarray for each in (a, b)):
        return False  # NumPy makes a new array of anything else
    first, second = as_array(a).place, as_array(b).place
    if known_in(0, (*first.layout.shape, *second.layout.shape)):
        return False
    if not any(mine is theirs for mine in first.memory.owners() for theirs in second.memory.owners()):
        return False
    if first is second and not is_exact:
        return True  # a false positive for an empty array, which this function is allowed
    x, y = addresses(first), addresses(second)
    if is_exact:
        overlap = xp.isin(x, y).any()
    else:
        ends: dict[str, Any] = {"initial": np.iinfo(np.int64).max}
        overlap = (x.min(**ends) <= y.max(initial=-1)) & (y.min(**ends) <= x.max(initial=-1))
    return Number(overlap) if (known := constant_values(overlap)) is None else bool(known)


def addresses(view: View) -> Var:
    """Where each element lies in the memory. The view's operations select them as they select the values."""
    if view.parent is not None and view.step is not None and not isinstance(view.step, (Part, Regroup)):
        outer = addresses(view.parent)
        return outer if isinstance(view.step, Reinterpret) else real_part(view.step.forward(outer))
    like, start = active().any_var(), view.memory.offset
    if view.parent is not None or len(view.memory.owners()) > 1 or not view.layout.is_known:
        refuse("whether these arrays share memory is not known. Make a .copy() of one.")
    lines = apply(like, "ix_", [apply(like, "arange", (size,)) for size in view.layout.shape])
    return as_var(like, sum((line * step for line, step in zip(lines, view.layout.strides, strict=True)), start))


HANDLERS["may_share_memory"], HANDLERS["shares_memory"] = partial(_overlap, False), partial(_overlap, True)
