"""Assignment, and NumPy's functions and methods that change an array in place."""

import math

import numpy as np

from graph_builder.dims import Size, at_least, same
from graph_builder.dsl.assertions import failing_unless
from graph_builder.dsl.var import Var
from graph_builder.errors import DTypeError, ShapeError
from graph_builder.numpy.common.arguments import apply_index_mode, axis_of, shape_with
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import Casting, xp
from graph_builder.numpy.complex.complex_var import ComplexVar, by_parts, real_part
from graph_builder.numpy.indexing.assignment import updated
from graph_builder.numpy.indexing.scatter import assigned_along, broadcast_to_target
from graph_builder.tracing.array_functions import call, compute, copy_into, destination
from graph_builder.tracing.arrays import Array, ReadOnlyError, Scalar
from graph_builder.tracing.handlers import handles
from graph_builder.tracing.proxies import as_array, resolve, unwrapped
from graph_builder.tracing.tracers import Traced
from graph_builder.tracing.unsupported import refuse
from graph_builder.tracing.view_ops import Content, Index, assigned, content_like
from graph_builder.tracing.views import basic_key


@handles("setitem")
def setitem(a: object, key: object, value: object) -> None:
    target, basic, value = destination(a), basic_key(key), resolve(value)
    step = value.place.step if type(value) is Array and value.place.parent is target.place else None
    if basic is not None and isinstance(step, Index) and step.is_like(basic) and target.is_writeable:
        return  # the last step of `a[i] += b`, which has written through the view already
    if basic is None or not target.is_writeable or isinstance(target, Scalar):
        target.write(assigned(target.read(), unwrapped(key) if basic is None else basic, unwrapped(value)))
    else:
        target.place.write_at(Index(basic), unwrapped(value))


def _cycled(x: Content, values: object, shape: tuple[Size, ...]) -> Content:
    """Values for places of this shape. They start again if there are too few."""
    flat = content_like(x, unwrapped(values)).reshape(-1)
    if same(flat.size, 1):
        return flat.reshape(())
    result: Content = flat.reshape(shape) if same(flat.size, math.prod(shape)) else call("resize", (flat, shape))
    return result


def _has_values(x: Content, values: object) -> Var | None:
    """Without values to cycle through, NumPy writes nothing. None where there are known to be some."""
    count = content_like(x, unwrapped(values)).size
    return None if at_least(count, 1) else as_var(real_part(x), count) > 0


def _check_apart(target: Array, values: object) -> None:
    """Where NumPy copies element by element without looking for an overlap, it may read what it has just written."""
    values = resolve(values)
    if type(values) is Array and values.ndim and values.place.memory is target.place.memory:
        refuse("the values may overlap the array that they are written to. Give a .copy() of them.")


@handles("flatiter.setitem")
def _assign_flat(a: object, key: object, values: object) -> None:
    _check_apart(destination(a), values)
    _set_flat(a, key, values)


def _set_flat(a: object, key: object, values: object) -> None:
    target, key = destination(a), unwrapped(key)
    flat = target.read().reshape(-1)
    new = assigned(flat, key, _cycled(flat, values, flat[key].shape))
    if (has_values := _has_values(flat, values)) is not None:
        new = call("where", (has_values, new, flat))
    target.write(new.reshape(target.place.layout.shape))


@handles("put")
def _put(
    a: object,
    ind: object = None,
    v: object = None,
    mode: str = "raise",
    *,
    indices: object = None,
    values: object = None,
) -> None:
    target = destination(a)
    index = as_var(real_part(target.read()), unwrapped(indices if ind is None else ind), np.int64).reshape(-1)
    _set_flat(target, apply_index_mode(index, target.read().size, mode), values if v is None else v)


def _mask_for(x: Content, mask: object) -> Var:
    return as_var(real_part(x), unwrapped(mask), bool).reshape(x.shape)


@handles("putmask")
def _putmask(a: object, mask: object, values: object) -> None:
    old = (target := destination(a)).read()
    chosen, has_values = _mask_for(old, mask), _has_values(old, values)
    copy_into(target, _cycled(old, values, old.shape), chosen if has_values is None else chosen & has_values)


@handles("place")
def _place(arr: object, mask: object, vals: object) -> None:
    old = (target := destination(arr)).read()
    _check_apart(target, vals)
    chosen, values = _mask_for(old, mask), content_like(old, unwrapped(vals)).reshape(-1)
    if (has_values := _has_values(old, vals)) is not None:
        chosen = failing_unless(has_values | ~chosen.any(), chosen, "place needs values")
    if not same(values.size, 1):
        padded = call("concatenate", ([values, np.zeros(1, old.dtype)],))  # there may be none, if none is chosen
        values = padded[(chosen.cumsum().reshape(old.shape) - 1) % xp.maximum(as_var(chosen, values.size), 1)]
    copy_into(target, values, chosen)


@handles("copyto")
def _copyto(dst: object, src: object, casting: Casting = "same_kind", where: object = True) -> None:
    target, src = destination(dst), resolve(src)
    kind = src.python_type if isinstance(src, Traced) else type(src)
    if kind in (int, float) and np.result_type(kind(), target.dtype) == target.dtype:
        casting = "unsafe"  # a Python number adapts
    copy_into(target, call("asarray", (unwrapped(src),)), where, casting)


@handles("ndarray.fill")
def _fill(a: Array, value: object) -> None:
    copy_into(a, content_like(a.read(), unwrapped(value)).reshape(()))


@handles("put_along_axis")
def _put_along_axis(arr: object, indices: object, values: object, axis: int | None) -> None:
    whole = (target := destination(arr)).read()
    old = whole.reshape(-1) if axis is None else whole
    index, at = as_var(real_part(old), unwrapped(indices)), axis_of(real_part(old), axis or 0)
    if index.dtype.kind not in "iu":
        raise DTypeError(f"the indices are integers, not {index.dtype}.")
    if index.ndim != old.ndim:
        raise ShapeError(f"the indices must have {old.ndim} axes, as the array has, not {index.ndim}.")
    shape = shape_with(real_part(old), at, index.shape[at])
    places = broadcast_to_target(index.astype(np.int64), shape)
    new = by_parts(
        lambda x, v: assigned_along(x, at, places, broadcast_to_target(v, shape)),
        old,
        content_like(old, unwrapped(values)),
    )
    target.write(new.reshape(whole.shape))


def ufunc_at(ufunc: np.ufunc, a: object, indices: object, b: object = 0) -> None:
    old, key = (target := destination(a)).read(), unwrapped(indices)
    value = call("asarray", (unwrapped(b),))
    if isinstance(old, ComplexVar) and ufunc not in (np.add, np.subtract):
        refuse(f"numpy.{ufunc.__name__}.at is not supported on a complex array.")
    # These give the same in the array's own dtype, in which one operator does them.
    is_arithmetic = ufunc in (np.add, np.subtract, np.multiply) and np.can_cast(value.dtype, old.dtype, "same_kind")
    is_counting = ufunc in (np.add, np.subtract) and {value.dtype.kind, old.dtype.kind} <= {"i", "u"}
    is_extreme = ufunc in (np.maximum, np.minimum) and (old.dtype.kind == "f" or np.can_cast(value.dtype, old.dtype))
    if is_arithmetic or is_counting or is_extreme:
        value = content_like(old, value)
    target.write(by_parts(lambda x, v: updated(x, key, v, ufunc.__name__), old, value))


@handles("ndarray.sort")
def _sort(a: Array, axis: int = -1, *args: object, **kwargs: object) -> None:
    a.write(call("sort", (a.read(), axis, *args), kwargs))


@handles("ndarray.partition")
def _partition(a: Array, kth: object, axis: int = -1, *args: object, **kwargs: object) -> None:
    a.write(call("partition", (a.read(), unwrapped(kth), axis, *args), kwargs))


@handles("nan_to_num")
def _nan_to_num(x: object, copy: object = True, *args: object, **kwargs: object) -> object:
    result = compute(np.nan_to_num, (x, True, *args), kwargs)
    if copy or not (isinstance(x := resolve(x), np.ndarray) or type(x) is Array):
        return result
    (target := as_array(x)).write(result.read())
    return target if target.ndim else result


@handles("ndarray.resize")
def _resize(a: Array, *shape: object, refcheck: bool = True) -> None:
    sizes = unwrapped(shape[0] if len(shape) == 1 and isinstance(shape[0], (tuple, list)) else shape)
    if not same(math.prod(sizes), a.read().size):
        refuse("a traced array cannot grow or shrink in place. Use np.pad, a slice, or np.resize.")
    a.shape = sizes


@handles("ndarray.setflags")
def _setflags(a: Array, write: bool | None = None) -> None:
    if write and a.base is not None and not a.base.flags.writeable:
        raise ReadOnlyError("a view of a read-only array cannot be made writeable.")
    a.is_writeable = a.is_writeable if write is None else bool(write)
