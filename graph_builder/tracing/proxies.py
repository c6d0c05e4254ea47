"""Converts Vars, sizes and plain arrays to tracers, and back."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, wraps
from typing import Any
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from graph_builder.dims import Condition, Dim
from graph_builder.dims.dim_in_context import DimInContext
from graph_builder.dsl.nested import vars_in
from graph_builder.dsl.var import Var, emitter_of, sizes
from graph_builder.numpy.complex.complex_var import ComplexVar, as_operand, real_part
from graph_builder.tracing.arrays import Array, Flat, Scalar
from graph_builder.tracing.checks import after_checks
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.memory import IN_A_BODY, Buffer, MayAlias, View
from graph_builder.tracing.regions import Region, before_write
from graph_builder.tracing.state import ACTIVE, active
from graph_builder.tracing.strides import Layout, dense, is_computable
from graph_builder.tracing.tracers import ArrayLike, Number, Traced, TracedSequence, number
from graph_builder.tracing.unsupported import Conflict, refuse
from graph_builder.tracing.view_ops import Content
from graph_builder.tree import children, map_leaves, with_children
from graph_builder.types import DType, TensorType

_CONVERTED = frozenset([np.ndarray, np.memmap, np.flatiter, Var, ComplexVar, Dim, DimInContext, Condition, Conflict])
_KEYED = frozenset([set, frozenset, dict, defaultdict])  # `containers` gives one with a traced key a proxy
_WITH_PROXIES = _CONVERTED | _KEYED
_SCALARS = frozenset([int, float, bool, str, type(None)])
_SEQUENCES = (list, tuple, deque)


def new_array(
    content: Content,
    layout: Layout | None = None,
    link: MayAlias | None = None,
    kind: type[Array] = Array,
    links: Iterable[MayAlias] = (),
) -> Array:
    """An array with memory of its own. It may alias the source of `link`, or those of `links`, which are complete."""
    if link and not isinstance(link.condition, Var | None) and not is_computable(link.condition):
        link = MayAlias(link.source, None)
    var = real_part(content)
    view = _new_view(content, var, layout or dense(sizes(var)), [*(link.closure() if link else links)])
    return kind(view, content.dtype)


def _new_view(content: Content, var: Var, layout: Layout, links: Sequence[MayAlias] = ()) -> View:
    trace, buffer = active(), Buffer(content, emitter_of(var), links)
    if trace.first is None:
        trace.attach(var)
    trace.buffers.append(ref(buffer))
    return View(buffer, layout)


@lru_cache(maxsize=1024)
def _layout_and_dtype(type_: Any) -> tuple[Layout, DType] | None:
    """Of a new array of this type, if there can be one."""
    is_known = isinstance(type_, TensorType) and type_.shape is not None and not type_.has_gaps
    return (dense(type_.shape), type_.dtype) if is_known and type_.dtype is not None else None


def resolve(item: object) -> object:
    """The proxy for an object, or else the object. Each object has one proxy, so that `is` holds."""
    if (trace := ACTIVE.get()) is None:
        return item
    if trace.watched and id(item) in trace.watched:
        item = trace.watched[id(item)][1]()
    if type(item) not in _WITH_PROXIES:
        return item
    if type(item) in _KEYED:
        return trace.proxies[id(item)][1] if id(item) in trace.proxies else item
    if isinstance(item, Conflict):
        item.fail()
    if isinstance(item, (Dim, Condition)):
        return number(item)
    if isinstance(item, np.flatiter):
        return Flat(base) if isinstance(base := resolve(item.base), Array) else item
    if isinstance(item, np.ndarray):
        if trace.regions and item.flags.writeable:  # NumPy's writes to its own arrays cannot be intercepted
            before_write(item)
        return proxy_for(item) if trace.concrete.is_replaced(item) else item
    if id(item) not in trace.proxies:
        trace.proxies[id(item)] = item, (proxy := wrapped(item, Array))
        if isinstance(proxy, Array):  # it stands for a Var from before any branch or loop that is open
            proxy.place.birth = proxy.place.memory.buffer.birth = 0
    return trace.proxies[id(item)][1]


def proxy_for(array: NDArray[np.generic]) -> Array:
    """The proxy for a plain array."""
    trace = active()
    if id(array) not in trace.proxies and trace.origin:  # an eager trace ends too soon to track NumPy's memory
        trace.proxies[id(array)] = array, new_array(as_operand(trace.any_var(), array))
    elif id(array) not in trace.proxies:
        trace.proxies[id(array)] = (
            array,
            Array(trace.concrete.view(array), array.dtype, array.base, array.flags.writeable),
        )
        trace.plain_arrays[id(trace.proxies[id(array)][1])] = array
    found: Array = trace.proxies[id(array)][1]
    return found


def is_temporary(array: Array) -> bool:
    """Whether it is the proxy of a Var or a plain array in an eager trace. A write to it would not reach them."""
    trace = active()
    return trace.origin is not None and any(array is proxy for _, proxy in trace.proxies.values())


def as_array(item: object) -> Array:
    """As `np.asarray`, and always traced."""
    item = resolve(item)
    if isinstance(item, np.ndarray):
        return proxy_for(item)
    return item if type(item) is Array else perform("array", (item,))


def wrapped(item: object, without_axes: type[Array] = Scalar) -> object:
    """A result of one of this package's functions. A Var that is no tensor of a known rank stays a Var."""
    if type(item) is Var and (found := _layout_and_dtype(item.value.type)):
        layout, dtype = found
        return (Array if layout.shape else without_axes)(_new_view(item, item, layout), dtype)
    if isinstance(item, (Var, ComplexVar)) and not isinstance(item, Array):
        active().attach(real_part(item))
        if item.shape is None or item.dtype is None:
            return item
        return new_array(item, kind=Array if item.shape else without_axes)
    return number(item) if isinstance(item, (Dim, Condition)) else item


def unwrapped(item: object) -> Any:
    """An argument for this package's functions. Plain arrays are copied, since the code may change them later."""
    return item if type(item) in _SCALARS else map_leaves(_unwrapped_leaf, with_proxies(item))


def _unwrapped_leaf(item: object) -> object:
    if type(item) in _SCALARS:
        return item
    if isinstance(item, Conflict):
        return unwrapped(item.chosen())
    if isinstance(item, (Var, ComplexVar)):
        item = resolve(item)
    elif isinstance(item, np.ndarray) and type(item := resolve(item)) is not Array:
        if active().origin:
            return item
        return np.array(item) if type(item) in _CONVERTED else active().concrete.constant(item)
    if isinstance(item, Flat):
        item = item.copy()
    elif isinstance(item, (TracedSequence, ArrayLike)):
        item = item.as_array()
    return item.read() if isinstance(item, Array) else item.content if isinstance(item, Number) else item


def with_proxies(item: object) -> object:
    """A nested value, with a proxy for each list of symbolic length in it."""
    if (trace := ACTIVE.get()) is None or not trace.watched or (below := children(item := resolve(item))) is None:
        return item
    new = {key: with_proxies(child) for key, child in below.items()}
    return item if all(new[key] is child for key, child in below.items()) else with_children(item, new)


def is_traced(item: object) -> bool:
    """Whether there is anything in it that NumPy itself cannot work with."""
    if type(item) in _SCALARS:
        return False
    if isinstance(item, _SEQUENCES):
        return any(map(is_traced, item))
    if isinstance(item, slice):
        return is_traced((item.start, item.stop, item.step))
    return isinstance(resolve(item), (Traced, Flat, Var, ArrayLike))


def on_vars(function: Callable[..., object], hooked: Callable[..., object] | None = None) -> Callable[..., Any]:
    """A function of traced arrays, for this package to call with Vars, as the body of a loop or a branch."""
    trace = active()
    like = trace.first  # control flow looks for a Var in the closure when it has no other
    graph = None if like is None else emitter_of(like).graph

    @wraps(function, updated=())
    def body(*args: object, **kwargs: object) -> object:
        assert like is trace.first or like is None
        for var in vars_in((args, kwargs))[:1]:
            trace.attach(var)
        region = Region(None)
        try:
            result = (hooked or function)(*map_leaves(wrapped, args), **map_leaves(wrapped, kwargs))
            result = after_checks(unwrapped(result))
        finally:
            region.close()
        has_written = region.buffers or any(isinstance(change.item, np.ndarray) for change in region.objects.values())
        if has_written and region.emitter.graph is not graph:
            refuse(IN_A_BODY)
        region.redo()
        return result

    return body
