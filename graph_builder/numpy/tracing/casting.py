"""NumPy's functions that convert an array, and give the array itself or a view where they can."""

from enum import Enum
from typing import Any

import numpy as np

from graph_builder.dims import Truth
from graph_builder.errors import DTypeError, ShapeError
from graph_builder.numpy.tracing.arrays import Array
from graph_builder.numpy.tracing.computing import call, compute
from graph_builder.numpy.tracing.converting import as_array, current, new_array, unwrapped
from graph_builder.numpy.tracing.layout import dense
from graph_builder.numpy.tracing.memory import Link
from graph_builder.numpy.tracing.miniatures import Rehearsal
from graph_builder.numpy.tracing.refusing import refuse
from graph_builder.numpy.tracing.rules import RULES, rule
from graph_builder.numpy.tracing.steps import Index, Part, Reinterpret
from graph_builder.numpy.tracing.viewing import as_given, getitem, view


@rule("array")
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Array:
    if isinstance(copy, Enum):  # NumPy's own names for the three choices, which array_api_compat passes
        copy = {"ALWAYS": True, "NEVER": False}.get(copy.name)
    source = current(object)
    source = as_array(source) if isinstance(source, np.ndarray) else source
    fits: Truth = type(source) is Array and not copy and (dtype is None or np.dtype(dtype) == source.dtype)
    if fits and order in ("C", "F"):
        fits = source.place.layout.is_contiguous(order)
    if fits is not True:
        if copy is False:
            raise ShapeError("a copy cannot be avoided here. Use np.asarray.")
        content = call("asarray", (unwrapped(source), dtype))
        if fits is not False:
            layout = dense(content.shape, None if order == "C" else range(content.ndim)[::-1])
            source = new_array(content, layout, Link(source.place, fits))
        elif type(source) is Array or order == "F":
            source = Rehearsal(np.array, (source,), {"order": order}).arrays(content)
        else:
            source = new_array(content)
    result: Array = getitem(source, (None,) * (ndmin - source.ndim)) if ndmin > source.ndim else source
    return result


@rule("asarray", "asanyarray")
def _asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None, like: Any = None
) -> Array:
    return array(a, dtype, copy=copy, order=order or "K")


RULES["ascontiguousarray"] = lambda a, dtype=None, *, like=None: array(a, dtype, copy=None, order="C", ndmin=1)
RULES["asfortranarray"] = lambda a, dtype=None, *, like=None: array(a, dtype, copy=None, order="F", ndmin=1)
RULES["copy"] = lambda a, order="K", subok=False: array(a, order=order)
RULES["ndarray.copy"] = lambda a, order="C": as_given(a, array(a, order=order))
RULES["astype"] = lambda x, dtype, *, copy=True, device=None: as_array(x).astype(dtype, copy=copy)


@rule("ndarray.astype")
def _astype(
    a: Array, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Array:
    if not np.can_cast(a.dtype, dtype, casting):
        raise DTypeError(f"{a.dtype} cannot become {np.dtype(dtype)} with casting={casting!r}.")
    return as_given(a, array(a, dtype, copy=copy or None, order=order))


@rule("real")
def _real(val: Any) -> Any:
    return _part(val, is_real=True) if as_array(val).dtype.kind == "c" else val


@rule("imag")
def _imag(val: Any) -> Any:
    if as_array(val).dtype.kind == "c":
        return _part(val, is_real=False)
    zeros = as_given(val, compute(np.zeros_like, (val,), {}))
    zeros.is_writeable = False
    return zeros


def _part(val: Any, is_real: bool) -> Array:
    x = as_array(val)
    return as_given(val, view(x, Part(is_real), [2 * stride for stride in x.place.layout.strides]))


@rule("ndarray.view")
def _view_method(a: Array, dtype: Any = None, type: Any = None) -> Array:
    wanted = a.dtype if dtype is None or dtype is np.ndarray else np.dtype(dtype)
    if wanted == a.dtype and type in (None, np.ndarray):
        return view(a, Index((...,)), a.place.layout.strides)
    if wanted.itemsize != a.itemsize or a.dtype.kind not in "biu" or wanted.kind not in "iu":
        refuse(f"a model cannot see the bytes of {a.dtype} as {wanted}. Use .astype to convert the values.")
    return view(a, Reinterpret(wanted), a.place.layout.strides)
