"""NumPy's functions that convert an array, and give the array itself or a view where they can."""

from enum import Enum

import numpy as np
from numpy.typing import DTypeLike

from graph_builder.errors import DTypeError, ShapeError
from graph_builder.interop import native
from graph_builder.numpy.common.static_types import AnyDType, Casting
from graph_builder.tracing.array_functions import call, compute
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.control_flow import check, raise_unless
from graph_builder.tracing.handlers import HANDLERS, handles
from graph_builder.tracing.layout_probe import LayoutProbe
from graph_builder.tracing.memory import MayAlias
from graph_builder.tracing.proxies import as_array, new_array, resolve, unwrapped
from graph_builder.tracing.strides import dense
from graph_builder.tracing.unsupported import refuse
from graph_builder.tracing.view_ops import Index, Part, Regroup, Reinterpret
from graph_builder.tracing.views import as_given, getitem, view
from graph_builder.types import DTYPES, elem_type_of


@handles("array")
def array(
    object: object,
    dtype: AnyDType = None,
    *,
    copy: bool | Enum | None = True,
    order: str = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: object = None,
) -> Array:
    if isinstance(copy, Enum):  # NumPy's own names for the three choices, which array_api_compat passes
        copy = {"ALWAYS": True, "NEVER": False}.get(copy.name)
    source = resolve(object)
    result = _converted(as_array(source) if isinstance(source, np.ndarray) else source, dtype, copy, order)
    return getitem(result, (None,) * (ndmin - result.ndim)) if ndmin > result.ndim else result


def _converted(source: object, dtype: AnyDType, copy: bool | None, order: str) -> Array:
    link = None
    if type(source) is Array and not copy and (dtype is None or np.dtype(dtype) == source.dtype):
        fits = source.place.layout.is_contiguous(order) if order in ("C", "F") else True
        if fits is True:
            return source
        link = None if fits is False else MayAlias(source.place, fits)
    if copy is False:
        raise ShapeError("a copy cannot be avoided here. Use np.asarray.")
    if dtype is not None and np.dtype(dtype).kind == "O" and call("asarray", [unwrapped(source)]).dtype.kind != "O":
        refuse("a model has no arrays of Python objects, but for strings. Keep the numbers' own dtype.")
    content = call("asarray", (unwrapped(source), dtype))
    if link is not None:
        return new_array(content, dense(content.shape, None if order == "C" else range(content.ndim)[::-1]), link)
    if type(source) is not Array and order != "F":
        return new_array(content)
    result: Array = LayoutProbe(np.array, (source,), {"order": order}).arrays(content)
    return result


@handles("asarray", "asanyarray")
def _asarray(
    a: object,
    dtype: AnyDType = None,
    order: str | None = None,
    *,
    device: object = None,
    copy: bool | None = None,
    like: object = None,
) -> Array:
    return array(a, dtype, copy=copy, order=order or "K")


@handles("asarray_chkfinite")
def _asarray_chkfinite(a: object, dtype: AnyDType = None, order: str | None = None) -> Array:
    result = _asarray(a, dtype, order)
    if result.dtype.kind in "fc":
        raise_unless(compute(np.isfinite, (result,), {}).all(), ValueError("array must not contain infs or NaNs"))
    return result


HANDLERS["ascontiguousarray"] = lambda a, dtype=None, *, like=None: array(a, dtype, copy=None, order="C", ndmin=1)
HANDLERS["asfortranarray"] = lambda a, dtype=None, *, like=None: array(a, dtype, copy=None, order="F", ndmin=1)
HANDLERS["copy"] = lambda a, order="K", subok=False: array(a, order=order)
HANDLERS["ndarray.copy"] = lambda a, order="C": as_given(a, array(a, order=order))
HANDLERS["astype"] = lambda x, dtype, *, copy=True, device=None: as_array(x).astype(dtype, copy=copy)


@handles("ndarray.astype")
def _astype(
    a: Array, dtype: DTypeLike, order: str = "K", casting: Casting = "unsafe", subok: bool = True, copy: bool = True
) -> Array:
    dtype = DTYPES[elem_type_of(dtype)] if isinstance(dtype, int) else native(dtype)  # as `Var.astype` takes them
    if not np.can_cast(a.dtype, dtype, casting):
        raise DTypeError(f"{a.dtype} cannot become {np.dtype(dtype)} with casting={casting!r}.")
    return as_given(a, array(a, dtype, copy=copy or None, order=order))


@handles("real")
def _real(val: object) -> object:
    return _part(val, is_real=True) if as_array(val).dtype.kind == "c" else val


@handles("imag")
def _imag(val: object) -> Array:
    if as_array(val).dtype.kind == "c":
        return _part(val, is_real=False)
    zeros = as_given(val, compute(np.zeros_like, (val,), {}))
    zeros.is_writeable = False
    return zeros


def _part(val: object, is_real: bool) -> Array:
    x = as_array(val)
    return as_given(val, view(x, Part(is_real), [2 * stride for stride in x.place.layout.strides]))


@handles("ndarray.view")
def _view_method(a: Array, dtype: AnyDType = None, type: object = None) -> Array:
    wanted = a.dtype if dtype is None or dtype is np.ndarray else np.dtype(dtype)
    if wanted == a.dtype and type in (None, np.ndarray):
        return view(a, Index((...,)), a.place.layout.strides)
    are_integers = a.dtype.kind in "biu" and wanted.kind in "iu"
    are_parts = {a.dtype.char, wanted.char} in ({"f", "F"}, {"d", "D"})
    if a.ndim and wanted.itemsize != a.itemsize and (are_integers or are_parts):
        check(a.shape[-1] * a.itemsize % wanted.itemsize == 0, f"the last axis does not divide into {wanted}")
        result = view(a, Regroup(wanted))
        if a.place.layout.is_contiguous() is True:
            result.place.layout = dense(result.place.layout.shape)
        return result
    if wanted.itemsize != a.itemsize or not are_integers:
        refuse(f"a model cannot see the bytes of {a.dtype} as {wanted}. Use .astype to convert the values.")
    return view(a, Reinterpret(wanted), a.place.layout.strides)
