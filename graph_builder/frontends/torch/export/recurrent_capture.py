"""Keeps the length of a recurrent layer's input free while a model is captured.

Torch finds the shapes of such a layer's results by running it step by step on fake tensors, which fixes the length.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from torch._C import DispatchKey
from torch._subclasses import FakeTensor

from graph_builder.frontends.torch.registry import Operator, aten


def _results(x: Any, states: Any, *settings: Any) -> tuple[Any, ...]:
    states, bidirectional = states if isinstance(states, (list, tuple)) else [states], settings[5]
    y = x.new_empty(*x.shape[:-1], states[0].shape[-1] * (1 + bidirectional))
    return y, *(x.new_empty(state.shape) for state in states)


def _if_fake(fake: Callable[..., Any], real: Callable[..., Any], x: Any, *args: Any) -> Any:
    """Another thread may be running a layer meanwhile."""
    return (fake if isinstance(x, FakeTensor) else real)(x, *args)


@contextmanager
def _shapes_by(op: Operator, fake: Callable[..., Any]) -> Iterator[None]:
    real = op.py_kernels[DispatchKey.CompositeImplicitAutograd]
    kernels = dict.fromkeys(
        [DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd], partial(_if_fake, fake, real)
    )
    op._dispatch_cache.clear()
    try:
        with patch.dict(op.py_kernels, kernels):
            yield
    finally:
        op._dispatch_cache.clear()


@contextmanager
def free_sequence_lengths() -> Iterator[None]:
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"The tensor attributes? \S*_flat_weights")  # each layer's own doing
        for layer in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu):
            stack.enter_context(_shapes_by(layer.input, _results))
        yield
