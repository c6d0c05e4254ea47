"""NumPy's functions that compute a new array, and `out=` and `where=`, which write it to an old one."""

import inspect
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from graph_builder.dims import differ, same
from graph_builder.dsl.array_operators import COMPARISONS
from graph_builder.dsl.var import Var, apply, apply_directly
from graph_builder.errors import DTypeError, ShapeError
from graph_builder.numpy.common.assertions import require_at_least
from graph_builder.numpy.common.static_types import Casting
from graph_builder.numpy.complex.complex_var import ComplexVar, by_parts, real_part
from graph_builder.numpy.indexing.scatter import broadcast_to_target
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.constant_values import has_static_shape, with_static_shape
from graph_builder.tracing.floating_point_errors import check_result
from graph_builder.tracing.handlers import handles, name_of
from graph_builder.tracing.layout_probe import LayoutProbe
from graph_builder.tracing.proxies import is_temporary, new_array, on_vars, proxy_for, resolve, unwrapped, wrapped
from graph_builder.tracing.state import active
from graph_builder.tracing.tracers import Number, TracedSequence
from graph_builder.tracing.unsupported import refuse
from graph_builder.tracing.view_ops import Content, content_like
from graph_builder.tree import leaves, map_leaves
from graph_builder.types import DType

_MIN_SHARED = 64  # elements of a plain array that is stored once, however often it is used
_TAKE_WEIGHTS = frozenset("dot einsum inner tensordot where concatenate".split())
_WEAK_OPERANDS = {"where": slice(1, 3), "clip": slice(0, 3)}  # besides ufuncs, and the operands that promote together
_BY_VALUE = frozenset(["divide", *(op.ufunc for op in COMPARISONS.values())])
_FROM_SIZES = "zeros ones empty full eye identity tri arange".split()


def call(name: str, args: Sequence[object], kwargs: dict[str, object] | None = None) -> Any:
    """Runs the function of this name on Vars."""
    contents = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, (Var, ComplexVar))]
    like = real_part(contents[0]) if contents else active().any_var()
    if any(isinstance(each, ComplexVar) for each in contents):
        return apply(like, "complex", (name, args, kwargs or {}))
    if contents and not kwargs and (direct := apply_directly(like, name, args)) is not None:
        return direct
    result = apply(like, name, args, kwargs)
    return map_leaves(with_static_shape, result) if active().origin and all(map(has_static_shape, contents)) else result


def compute(function: Callable[..., object], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, kwargs = name_of(function), {key: resolve(item) for key, item in kwargs.items() if key != "like"}
    args = [list(item) if isinstance(item, deque) else resolve(item) for item in args]
    if isinstance(function, np.ufunc):
        return _ufunc(function, args, kwargs)
    parameters = _parameters(function)
    if "out" in parameters[: len(args)]:
        place = parameters.index("out")
        args, kwargs = args[:place], {**dict(zip(parameters[place:], args[place:], strict=False)), **kwargs}
    out = kwargs.pop("out", None)
    mask = kwargs.pop("where", True) if name == "clip" else True
    operands = [shared_weight(item) for item in args] if name in _TAKE_WEIGHTS else list(args)
    if name in _WEAK_OPERANDS:
        operands[_WEAK_OPERANDS[name]] = promote_weak(operands[_WEAK_OPERANDS[name]])
        bounds = [key for key in ("a_min", "a_max", "min", "max") if key in kwargs]
        kwargs.update(zip(bounds, promote_weak([*args[:1], *map(kwargs.get, bounds)])[1:], strict=False))
    given = unwrapped((operands, kwargs))
    has_callback = any(map(is_callback, leaves(given)))
    result = call(name, *(map_leaves(_as_body, given) if has_callback else given))
    if out is not None:
        return written(
            out[0] if isinstance(out, tuple) else out, result, mask, "same_kind" if name == "clip" else "unsafe"
        )
    if name in _FROM_SIZES and not any(isinstance(item, str) and item == "F" for item in (*args, *kwargs.values())):
        return wrapped(result, Array)
    # A callback must not run again, and a fit to three points would warn.
    is_skipped = name == "polyfit" or has_callback
    return LayoutProbe((lambda *_, **__: None) if is_skipped else function, args, kwargs).arrays(result)


def is_callback(item: object) -> TypeGuard[Callable[..., object]]:
    return callable(item) and not isinstance(item, type)


def _as_body(item: object) -> object:
    return on_vars(item) if is_callback(item) else item


@cache
def _parameters(function: Callable[..., object]) -> list[str]:
    """The names of those that can be given by position."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [each.name for each in found if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def is_shared_weight(array: NDArray[Any]) -> bool:
    return array.size >= _MIN_SHARED and array.dtype.kind in "fc"


def shared_weight(item: object) -> object:
    """A large plain array as its proxy, and anything else as it is."""
    if isinstance(item, np.ndarray) and is_shared_weight(item) and not active().origin:
        return proxy_for(item)
    return item


def promote_weak(operands: Sequence[object]) -> list[object]:
    """Weak type promotion: casts traced Python numbers to the dtype that they take beside the other operands."""

    def sample(item: object) -> object:
        if item is None or isinstance(item, (Number, int, float, complex)):
            return False if item is None else item
        return item.dtype if hasattr(item, "dtype") else call("asarray", [unwrapped(item)]).dtype

    if not any(isinstance(item, Number) and isinstance(item.content, Content) for item in operands):
        return list(operands)
    dtype = _result_type(*map(sample, operands))
    real = np.zeros((), dtype).real.dtype
    return [
        wrapped(item.content.astype(dtype if item.python_type is complex else real))
        if isinstance(item, Number) and isinstance(item.content, Content)
        else item
        for item in operands
    ]


def _ufunc(ufunc: np.ufunc, args: list[object], kwargs: dict[str, Any]) -> object:
    args, outs = args[: ufunc.nin], kwargs.pop("out", None) if len(args) <= ufunc.nin else tuple(args[ufunc.nin :])
    outs, mask = outs if isinstance(outs, tuple) else (outs,), kwargs.pop("where", True)
    operands = args if _takes_by_value(ufunc, args) else promote_weak(args)
    result = call(ufunc.__name__, *unwrapped(([shared_weight(item) for item in operands], kwargs)))
    if "raise" in np.geterr().values() and mask is True and ufunc.signature is None and not active().origin:
        check_result(ufunc, args, wrapped(result))
    if all(out is None for out in outs):
        if ufunc.nout == 1 and "order" not in kwargs and all(map(_is_in_c_order, args)):
            return wrapped(result)
        return LayoutProbe(ufunc, args, kwargs).arrays(result)
    results = [
        wrapped(each) if out is None else written(out, each, mask, kwargs.get("casting", "same_kind"))
        for each, out in zip(result if ufunc.nout > 1 else [result], [*outs, None], strict=False)
    ]
    return tuple(results) if ufunc.nout > 1 else results[0]


def _takes_by_value(ufunc: np.ufunc, args: list[object]) -> bool:
    """A Python int need not fit the integers that it is compared with, or divides."""
    kinds = [item.dtype.kind for item in args if hasattr(item, "dtype")]
    return ufunc.__name__ in _BY_VALUE and all(kind in "iu" for kind in kinds)


def _is_in_c_order(item: object) -> bool:
    if isinstance(item, Array):
        return item.place.layout.is_in_c_order
    return not isinstance(item, np.ndarray) or item.flags.c_contiguous


def destination(item: object) -> Array:
    item = resolve(item)
    if not isinstance(item, (np.ndarray, Array)):
        raise DTypeError(f"only an array can be written to, not {item!r:.60}.")
    target = item if isinstance(item, Array) else proxy_for(item)
    if id(target.place.memory) in active().mixed:
        refuse(
            "this array was made of a number that is an integer on one path and a float on another, so what it keeps "
            "of a value that is written to it is not known. Give it a dtype."
        )
    if is_temporary(target):
        refuse("outside gb.trace, neither a Var nor one of NumPy's arrays can be written to. Use xp.asarray first.")
    return target


def written(out: object, result: Content, mask: object, casting: Casting) -> Array:
    """Writes a result to `out`, and gives that."""
    target = destination(out)
    if mask is True and result.dtype == target.dtype and same(result.shape, target.read().shape):
        target.write(result)
        return target
    if result.ndim > target.ndim or any(
        differ(size, 1) and differ(size, wanted)
        for size, wanted in zip(result.shape[::-1], target.place.layout.shape[::-1], strict=False)
    ):
        raise ShapeError(f"a result of shape {list(result.shape)} cannot be written to {target}.")
    copy_into(target, result, mask, casting)
    return target


def copy_into(target: Array, source: object, mask: object = True, casting: Casting = "unsafe") -> None:
    """Overwrites an array, or the places in it that a mask selects. `source` is unwrapped, and is broadcast."""
    if hasattr(source, "dtype") and not np.can_cast(source.dtype, target.dtype, casting):
        raise DTypeError(f"{source.dtype} cannot be written to an array of {target.dtype} with casting={casting!r}.")
    old = target.read()
    new = content_like(old, source)
    if mask is not True:
        new = call("where", (unwrapped(mask), by_parts(lambda part: broadcast_to_target(part, old.shape), new), old))
    target.write(by_parts(lambda part: broadcast_to_target(part, old.shape), new))


@handles("ndarray.compress")
def _compress(a: Array, condition: object, *args: object, **kwargs: object) -> object:
    return compute(np.compress, (condition, a, *args), kwargs)


@handles("ndarray.conj", "ndarray.conjugate")
def _conjugate(a: Array) -> object:
    return compute(np.conjugate, (a,), {}) if a.dtype.kind == "c" else a


@handles("ndarray.with_shape")
def _with_shape(a: Array, shape: object) -> Array:
    return new_array(a.read().with_shape(unwrapped(shape)))


@handles("ndarray.at")
def _at(a: Array, key: object, method: str, args: object, kwargs: dict[str, object]) -> object:
    return wrapped(getattr(a.read().at[unwrapped(key)], method)(*unwrapped(args), **unwrapped(kwargs)), Array)


@handles("fromiter")
def _fromiter(iter: Iterable[object], dtype: object, count: object = -1) -> object:
    if not isinstance(items := resolve(iter), (Array, TracedSequence)):
        return wrapped(call("fromiter", *unwrapped(((list(iter), dtype, count), {}))))
    whole = call("asarray", (unwrapped(items), dtype))
    if isinstance(count, int) and count < 0:
        return wrapped(whole)
    return wrapped(require_at_least(whole, whole.shape[0], unwrapped(count), "too few items")[: unwrapped(count)])


@handles("result_type")
def _result_type(*items: Any) -> DType:
    return np.result_type(
        *(x.python_type() if isinstance(x, Number) else x.dtype if isinstance(x, Array) else x for x in items)
    )
