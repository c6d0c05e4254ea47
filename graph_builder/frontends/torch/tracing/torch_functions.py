"""The functions of torch that reach a tensor's memory, or a number's value, without calling an operator."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _pop_mode_temporarily

from graph_builder.errors import UnsupportedError
from graph_builder.frontends.torch.aliases import flattened
from graph_builder.frontends.torch.registry import Operator, aten
from graph_builder.frontends.torch.tracing.proxies import SYMBOLIC, Proxy, has_symbols


class UncapturableError(UnsupportedError):
    """What `torch.export` would miss, so that it must not be tried."""


class Undispatched(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        rewrite, kwargs = _REWRITES.get(function), kwargs or {}
        return rewrite(function, *args, **kwargs) if rewrite else function(*args, **kwargs)


def _tensor(function: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
    is_traced = type(data) is not Proxy and any(isinstance(each, (Proxy, *SYMBOLIC)) for each in flattened(data))
    return (torch._refs.tensor if is_traced else function)(data, *args, **kwargs)


def _new_tensor(function: Any, like: Any, data: Any, **kwargs: Any) -> Any:
    if has_symbols(data):
        return torch._refs.tensor(data, **{"dtype": like.dtype, "device": like.device} | kwargs)
    return function(like, data, **kwargs)


def _as_number(item: Any) -> Any:
    """An integer tensor without axes may stand for a size, an index, or the bound of a slice."""
    if type(item) is slice:
        return slice(*map(_as_number, (item.start, item.stop, item.step)))
    is_number = type(item) is Proxy and not item.ndim and item.dtype in (torch.int32, torch.int64)
    return item.item() if is_number else item


def _zeros(function: Any, *sizes: Any, **kwargs: Any) -> Any:
    return function(*map(_as_number, sizes), **kwargs)


def _indexed(function: Any, x: Any, index: Any, *value: Any) -> Any:
    """torch takes a symbolic bound, but would fix a symbolic position, so that is selected first."""
    items = list(map(_as_number, index if type(index) is tuple else [index]))
    if not has_symbols(items):
        return function(x, tuple(items) if type(index) is tuple else items[0], *value)
    items = [_tensor(torch.tensor, each) if type(each) is list else each for each in items]
    counts = list(map(_axes_indexed_by, items))
    counts = [x.ndim - sum(counts) if each is ... else count for each, count in zip(items, counts, strict=True)]
    for place in reversed(range(len(items))):
        if type(items[place]) is torch.SymInt:
            x = x.select(sum(counts[:place]), items.pop(place))
    return function(x, tuple(items), *value)


def _axes_indexed_by(item: Any) -> int:
    if isinstance(item, torch.Tensor) and item.dtype in (torch.bool, torch.uint8):
        return int(item.ndim)
    return 0 if item is None or item is ... or type(item) is bool else 1


def _tolist(function: Any, x: Any) -> Any:
    if type(x) is Proxy and not x.alias.base.is_constant:
        return [_tolist(function, each) for each in x] if x.ndim else x.item()
    with torch._C._DisableTorchDispatch():
        return (x.alias.example if type(x) is Proxy else x).tolist()


def _set_data(_function: Any, x: Any, value: Any) -> None:
    if type(x) is not Proxy:
        raise UncapturableError("the module assigns to the data of one of its tensors. Use copy_ instead.")
    x.become(value.detach().alias)


def _of_plain_ints(op: Operator, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Its schema has `int` for a size, so torch would fix that before the tracer sees the call."""
    if "out" in kwargs or not has_symbols([*args, *kwargs.values()]):
        return function(*args, **kwargs)
    with _pop_mode_temporarily() as tracer:
        return tracer.__torch_dispatch__(op, (), args, kwargs)


def _pool(rank: int, reduction: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
    """A window that covers a free axis, as in `max_pool1d(x, x.size(2))`, is a reduction along it."""
    given = dict(zip(("input", "kernel_size", "stride", "padding"), args, strict=False)) | kwargs
    x, window = given.pop("input"), flattened(given.pop("kernel_size"))
    stride, dilation = given.pop("stride", None), given.pop("dilation", 1)
    if not has_symbols(window) or len(args) > 4 or dilation != 1 or any(flattened(list(given.values()))):
        return function(*args, **kwargs)
    window, strides = (each * (rank // len(each)) for each in (window, flattened(stride or window)))
    for axis in range(-rank, 0):
        if has_symbols(window[axis]) and window[axis] == x.shape[axis]:
            x, window[axis], strides[axis] = reduction(x, axis, keepdim=True), 1, 1
    return x if window == strides == [1] * rank else function(x, window, strides)


_REWRITES: dict[Any, Callable[..., Any]] = {
    torch.tensor: _tensor,
    torch.as_tensor: _tensor,
    torch.Tensor.new_tensor: _new_tensor,
    torch.zeros: _zeros,
    torch.Tensor.__getitem__: _indexed,
    torch.Tensor.__setitem__: _indexed,
    torch.Tensor.tolist: _tolist,
    torch.Tensor.data.__set__: _set_data,
    torch.Tensor.__deepcopy__: lambda function, x, memo: x.clone() if type(x) is Proxy else function(x, memo),
    torch._pad_packed_sequence: partial(_of_plain_ints, aten._pad_packed_sequence.default),
    functional.one_hot: partial(_of_plain_ints, aten.one_hot.default),
    torch.istft: partial(_of_plain_ints, aten.istft.default),
    torch.linspace: partial(_of_plain_ints, aten.linspace.default),
    torch.logspace: partial(_of_plain_ints, aten.logspace.default),
    torch.fft.fftfreq: partial(_of_plain_ints, aten.fft_fftfreq.default),
    torch.fft.rfftfreq: partial(_of_plain_ints, aten.fft_rfftfreq.default),
    **{
        getattr(functional, f"{kind}_pool{rank}d"): partial(_pool, rank, reduction)
        for kind, reduction in (("avg", torch.mean), ("max", torch.amax))
        for rank in (1, 2, 3)
    },
}
