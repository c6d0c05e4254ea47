"""Lets a trace follow packed sequences, whose sizes torch's Python would read from the example's data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from graph_builder.frontends.torch.tracing.proxies import Proxy


def _unless_packed(check: Callable[..., None], x: Any, states: Any, batch_sizes: Any) -> None:
    if batch_sizes is None:
        check(x, states, None)


class _SizesFromData(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.zeros:  # a layer's first state has `batch_sizes[0]` rows
            args = [each.item() if type(each) is Proxy else each for each in args]
        elif function is torch._pad_packed_sequence:  # its schema takes no symbolic length
            data, batch_sizes, batch_first, fill, length = args
            y, lengths = function(data, batch_sizes, False, fill, 0)
            y = torch.constant_pad_nd(y, [0] * (2 * y.ndim - 1) + [length - y.shape[0]], fill)
            return y.transpose(0, 1) if batch_first else y, lengths
        return function(*args, **(kwargs or {}))


@contextmanager
def following_packed_sequences(module: Any) -> Iterator[None]:
    layers = [each for each in module.modules() if isinstance(each, torch.nn.RNNBase)]
    for layer in layers:
        layer.check_forward_args = partial(_unless_packed, layer.check_forward_args)
    try:
        with _SizesFromData() if layers else nullcontext():
            yield
    finally:
        for layer in layers:
            del layer.check_forward_args
