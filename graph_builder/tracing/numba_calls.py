"""Functions that numba has compiled keep their Python, which is traced in their place. Numba is asked for the types.

It computes with scalars in 64 bits, where NumPy's narrow integers wrap around, so arrays of those are refused.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graph_builder.tracing import stubs
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.gufuncs import as_rows, parse_signature
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.proxies import as_array, is_traced, resolve
from graph_builder.tracing.python_numbers import kind_of, python_number
from graph_builder.tracing.state import active
from graph_builder.tracing.tracers import Traced
from graph_builder.tracing.unsupported import refuse
from graph_builder.tree import leaves, map_leaves

followed: Callable[[Any], Any] = stubs.followed
_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def numba_function(function: Any) -> Callable[..., object] | None:
    """The traced version of what `jit`, `vectorize`, `guvectorize` or `stencil` made."""
    kind = type(function)
    rule = _RULES.get(kind.__name__) if kind.__module__.startswith("numba.") else None
    return rule and partial(_call, rule, function)


def _call(rule: Callable[..., object], function: Any, /, *args: object, **kwargs: object) -> object:
    if not is_traced(leaves((args, kwargs))):
        return function(*args, **kwargs)
    trace = active()
    outside, trace.integers_wrap = trace.integers_wrap, True
    try:
        return rule(function, *map_leaves(resolve, args), **map_leaves(resolve, kwargs))
    finally:
        trace.integers_wrap = outside


def _sample(item: Any) -> object:
    """A plain value of the same type."""
    if kind_of(item) is np.ndarray:
        return np.zeros((1,) * item.ndim, item.dtype)
    return item.python_type(1) if isinstance(item, Traced) else item


def _check_wide(source: Callable[..., object], items: object) -> None:
    for item in leaves(items):
        if kind_of(item) is np.ndarray and item.dtype.kind in "biu" and item.dtype.itemsize < 8:
            refuse(
                f"numba compiled {source.__name__}, and computes with the elements of {item.dtype} in 64 bits, which "
                "its Python would not. Pass an array of int64."
            )


def _scalar(item: Any, dtype: np.dtype[Any]) -> object:
    """A number in a dtype. An integer is widened again, as it is in numba's arithmetic."""
    converted = perform(np.asarray, (item, dtype))[()] if is_traced(item) else np.asarray(item).astype(dtype)[()]
    return python_number(converted, _PYTHON_TYPES[dtype.kind]) if dtype.kind in "biu" else converted


def _typed(item: Any, numba_type: Any, as_python: bool = False) -> Any:
    types, as_dtype = sys.modules["numba"].types, sys.modules["numba.np.numpy_support"].as_dtype
    if isinstance(numba_type, types.BaseTuple):
        parts = [_typed(*pair, as_python) for pair in zip(item, numba_type.types, strict=True)]
        return getattr(type(item), "_make", tuple)(parts)
    if isinstance(numba_type, types.Array):
        return item.astype(as_dtype(numba_type.dtype), copy=False)
    if isinstance(numba_type, (types.Number, types.Boolean)):
        scalar = _scalar(item, dtype := as_dtype(numba_type))
        return python_number(scalar, _PYTHON_TYPES[dtype.kind]) if as_python else scalar
    return item


def _jit(function: Any, /, *args: object, **kwargs: object) -> object:
    numba, bound = sys.modules["numba"], inspect.signature(function.py_func).bind(*args, **kwargs)
    bound.apply_defaults()
    _check_wide(function.py_func, bound.args)
    kinds = tuple(numba.typeof(map_leaves(_sample, each)) for each in bound.args)
    signature = function.typingctx.resolve_function_type(numba.typeof(function), kinds, {})
    if signature is None:
        raise TypeError(f"numba has no version of {function.__name__} for {kinds}.")
    is_plain = len(signature.args) == len(bound.arguments) == len(bound.args)  # it has no *args
    given = [_typed(*pair, True) for pair in zip(bound.args, signature.args, strict=True)] if is_plain else bound.args
    return _typed(followed(function.py_func)(*given), signature.return_type, True)


def _vectorize(function: Any, /, *args: object, out: object = None, **kwargs: object) -> object:
    inputs, (out, *_) = args[: function.nin], (*args[function.nin :], out)
    function(*map(_sample, inputs))  # it may have to compile a loop for these types
    signature = ",".join(["()"] * function.nin) + "->()"
    element = followed(function._dispatcher.py_func)

    def kernel(*given: Any) -> None:
        given[-1][0] = element(*given[:-1])

    return _loop(function, followed(kernel), signature, (*inputs, out), kwargs)


def _guvectorize(function: Any, /, *args: object, out: object = None, **kwargs: object) -> object:
    builder, outs = function.gufunc_builder, () if out is None else out if isinstance(out, tuple) else (out,)
    return _loop(function, followed(builder.py_func), builder.signature, (*args, *outs), kwargs)


def _loop(function: Any, kernel: Any, signature: str, given: Sequence[Any], kwargs: dict[str, object]) -> object:
    """A generalized ufunc: the kernel gets the core axes of each operand, for each place in the other axes."""
    if kwargs:
        refuse(f"{function.__name__}, which numba compiled, takes no {next(iter(kwargs))}= on traced arrays.")
    before, after = parse_signature(signature)
    operands, outs = given[: len(before)], [*given[len(before) :], *[None] * len(after)][: len(after)]
    kinds = [kind_of(each) if kind_of(each) in (int, float) else as_array(each).dtype for each in operands]
    if getattr(function, "is_dynamic", False):
        dtypes = [np.dtype(each) for each in (*kinds, *(as_array(out).dtype for out in outs))]
    else:
        dtypes = function.ufunc.resolve_dtypes((*kinds, *[None] * len(after)))
    arrays: list[Any] = [
        as_array(each).astype(dtype, copy=False) for each, dtype in zip(operands, dtypes, strict=False)
    ]
    _check_wide(kernel, [x for x, core in zip(arrays, before, strict=True) if core])
    shape, count, spread, sizes = as_rows(arrays, before)
    rows = [
        row if x.ndim else _Repeated(_scalar(each, x.dtype))
        for each, x, row in zip(operands, arrays, spread, strict=True)
    ]
    cores = [[sizes[name] for name in core] for core in after]
    results = [
        perform(np.zeros, ((count, *(core or [1])), dtype))
        for core, dtype in zip(cores, dtypes[len(before) :], strict=True)
    ]
    followed(_for_each_row)(kernel, count, [*rows, *results])
    shaped = [result.reshape((*shape, *core)) for result, core in zip(results, cores, strict=True)]
    found = [new[()] if out is None else _written(out, new) for out, new in zip(outs, shaped, strict=True)]
    return tuple(found) if len(found) > 1 else found[0]


def _written(out: object, new: Array) -> object:
    perform(np.copyto, (out, new))
    return resolve(out)


class _Repeated:
    def __init__(self, item: object) -> None:
        self._item = item

    def __getitem__(self, index: object) -> object:
        return self._item


def _for_each_row(kernel: Callable[..., None], count: int, operands: list[Any]) -> None:
    for row in range(count):
        kernel(*[_widened(each[row]) for each in operands])


def _widened(item: Any) -> object:
    return _scalar(item, item.dtype) if issubclass(kind_of(item), (np.integer, np.bool_)) else item


class _Relative:
    """An array as a stencil's kernel sees it: from the element that it computes."""

    def __init__(self, array: Array, center: tuple[Any, ...]) -> None:
        self._array, self._center = array, center

    def __getitem__(self, key: Any) -> object:
        def moved(offset: Any, at: Any) -> object:
            return slice(offset.start + at, offset.stop + at) if isinstance(offset, slice) else offset + at

        offsets = key if isinstance(key, tuple) else (key,)
        return self._array[tuple(moved(*pair) for pair in zip(offsets, self._center, strict=True))]


def _stencil(function: Any, /, *args: Any, out: object = None) -> object:
    source = function.kernel_ir.func_id.func
    _check_wide(source, args)
    dtype = function(*map(_sample, args)).dtype  # this also has it work out its neighbourhood
    absolute = function.options.get("standard_indexing", ())
    is_relative = [
        kind_of(each) is np.ndarray and name not in absolute
        for name, each in zip(inspect.signature(source).parameters, args, strict=True)
    ]
    shape = args[0].shape
    result = perform(np.full, (shape, function.options.get("cval", 0), dtype)) if out is None else as_array(out)

    def element(center: tuple[Any, ...]) -> object:
        given = zip(args, is_relative, strict=True)
        return followed(source)(*(_Relative(as_array(x), center) if moves else x for x, moves in given))

    bounds = [
        (-min(low, 0), size - max(high, 0)) for size, (low, high) in zip(shape, function.neighborhood, strict=True)
    ]
    followed(_fill)(result, element, bounds, ())
    return result


def _fill(result: Any, element: Callable[..., object], bounds: list[Any], center: tuple[Any, ...]) -> None:
    if len(center) == len(bounds):
        result[center] = element(center)
        return
    for index in range(*bounds[len(center)]):
        followed(_fill)(result, element, bounds, (*center, index))


_RULES: dict[str, Callable[..., object]] = {
    "CPUDispatcher": _jit,
    "DUFunc": _vectorize,
    "GUFunc": _guvectorize,
    "StencilFunc": _stencil,
}
