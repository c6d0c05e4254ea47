"""Runs a module, and records what each submodule returns, what that depends on, and how far rounding moves it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from graph_builder.analysis.value_matching import comparable, error_of
from graph_builder.frontends.torch.example import Example
from graph_builder.frontends.torch.module_state import restoring
from graph_builder.interop import native
from graph_builder.tree import leaves_with_paths
from graph_builder.types import Array

FEEDS = 1  # the bit that stands for the module's arguments
# Runtimes compute these with an absolute error, which is large for a small result. The gated ones multiply it by x.
_SATURATING = frozenset("sigmoid log_sigmoid hardsigmoid softplus elu selu celu".split())
_GATED = frozenset("silu gelu mish hardswish".split())
_ABSOLUTE_ERROR = 2**-24
_ARGUMENT = "argument "  # starts the key of a tensor that a submodule is given


@dataclass(eq=False)
class Result:
    """One tensor that one call of a submodule returned, or was given."""

    path: str
    module: Any
    key: str  # its place in a nested result
    array: Array
    bit: int  # 0 for an argument
    sources: int  # the bits of the results that it was computed from
    noise: float = 0.0


def results_of(example: Example, ulp: float, trains: bool) -> list[Result]:
    """The results in order of completion, so the module's own come last. `ulp` is the least rounding error to assume.

    A second run adds a rounding error to each call, which shows how much of it the layers pass on or amplify.
    """
    results: list[Result] = []
    flow = _Dependencies()

    def record(path: str, module: Any, key: str, tensor: Any) -> None:
        bit, sources = 0 if key.startswith(_ARGUMENT) else FEEDS << len(results) + 1, flow.of(tensor)
        results.append(Result(path, module, key, _array_of(tensor).copy(), bit, sources))
        flow.mark(tensor, sources | bit)

    _run(example, trains, flow, partial(flow.mark, sources=FEEDS), record)
    pending: dict[tuple[str, str], list[Result]] = {}
    for result in reversed(results):
        pending.setdefault((result.path, result.key), []).append(result)

    def measure(path: str, module: Any, key: str, tensor: Any) -> None:
        if calls := pending.get((path, key)):
            first, again = calls.pop(), _array_of(tensor)
            first.noise = (
                error_of(comparable(again), comparable(first.array)) if again.shape == first.array.shape else 0
            )

    noise = _RoundingNoise(ulp)
    _run(example, trains, noise, noise.add_to, measure)
    return results


def _array_of(tensor: Any) -> Array:
    array: Array = native(torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor)
    return array


def _tensors_in(tree: Any) -> Iterator[tuple[str, Any]]:
    for path, leaf in leaves_with_paths(tree):
        if (
            isinstance(leaf, torch.Tensor)
            and leaf.layout == torch.strided
            and not (leaf.is_nested or leaf.is_quantized)
        ):
            yield "_".join(map(str, path)), leaf


def _run(
    example: Example, trains: bool, mode: Any, prepare: Callable[[Any], None], see: Callable[[str, Any, str, Any], Any]
) -> None:
    seen = WeakIdKeyDictionary()

    def before(path: str, module: Any, args: Any) -> None:
        with torch.DisableTorchFunction():
            for key, tensor in _tensors_in(args):
                if tensor.numel() and tensor not in seen:
                    seen[tensor] = True
                    see(path, module, _ARGUMENT + key, tensor)

    def after(path: str, module: Any, args: Any, returned: Any) -> None:
        with torch.DisableTorchFunction():
            for key, tensor in _tensors_in(returned):
                if tensor.numel():
                    seen[tensor] = True
                    see(path, module, key, tensor)

    root, tensors = example.module, [each.tensor.clone() for each in example.inputs]
    for tensor in tensors:
        prepare(tensor)
    with _borrowed(example), torch.no_grad():
        for path, module in root.named_modules():
            module.training &= trains
            if module is not root and not isinstance(module, torch.jit.ScriptModule):
                module.register_forward_pre_hook(partial(before, path))
                module.register_forward_hook(partial(after, path))
        with mode:
            returned = example.call(tensors)
        after("", root, (), returned)


@contextmanager
def _borrowed(example: Example) -> Iterator[None]:
    """Afterwards the module has its own hooks, modes and buffers again."""
    modes = {module: module.training for module in example.module.modules()}
    buffers = [(buffer, buffer.clone()) for buffer in example.module.buffers()]
    try:
        with restoring(example.module):
            yield
    finally:
        for module, training in modes.items():
            module.training = training
        for buffer, content in buffers:
            if not buffer.is_inference() and not buffer.is_sparse and not torch.equal(buffer, content):
                buffer.data.copy_(content)


def _memory_of(tensor: Any) -> int:
    address: int = tensor.untyped_storage().data_ptr()
    return address


class _Dependencies(TorchFunctionMode):  # type: ignore[misc]
    """Follows the flow of data by the tensors' memory, so that views and writes in place count too."""

    def __init__(self) -> None:
        super().__init__()
        self._sources: dict[int, int] = {}

    def of(self, tensor: Any) -> int:
        return self._sources.get(_memory_of(tensor), 0) if tensor.numel() else 0

    def mark(self, tensor: Any, sources: int) -> None:
        self._sources[_memory_of(tensor)] = sources

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        returned, name = function(*args, **kwargs or {}), getattr(function, "__name__", "")
        written = [tensor for _, tensor in _tensors_in(args[0] if name == "__setitem__" else returned)]
        sources = 0
        for _, tensor in _tensors_in(_data_among(name, args, kwargs) if written else ()):
            sources |= self.of(tensor)
        for tensor in written:
            self.mark(tensor, sources)
        return returned


def _data_among(name: str, args: Sequence[Any], kwargs: Any) -> Any:
    """The arguments whose elements a call reads. Others give only a shape or a type."""
    if name.startswith("new_") or name.endswith("_like"):
        return args[1:]
    return args[:1] if name == "to" or name.endswith("_as") else (args, kwargs)


class _RoundingNoise(TorchFunctionMode):  # type: ignore[misc]
    """Moves each new float by about a last digit. Whole numbers are exact in any runtime, and stay."""

    def __init__(self, ulp: float) -> None:
        super().__init__()
        self._ulp, self._random = ulp, np.random.default_rng(0)

    def add_to(self, tensor: Any, absolute: Any = 0) -> None:
        if tensor.is_floating_point() and 0 not in tensor.stride() and tensor.element_size() > 1:
            shares = torch.as_tensor(self._random.random(tensor.shape, np.float32), device=tensor.device) * 2 - 1
            moved = tensor + shares * (tensor.abs() * max(self._ulp, torch.finfo(tensor.dtype).eps) + absolute)
            tensor.copy_(torch.where(tensor == tensor.round(), tensor, moved))

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "").rstrip("_")
        if args and (name in _SATURATING or name in _GATED):
            absolute = _ABSOLUTE_ERROR * (args[0].abs() if name in _GATED else 1)
            self.add_to(returned := function(*args, **kwargs or {}), absolute)
            return returned
        returned = function(*args, **kwargs or {})
        given = {_memory_of(tensor) for _, tensor in _tensors_in((args, kwargs))}
        # A tensor that is made from nothing, as by torch.from_numpy, may share the memory of the module's own array.
        for _, tensor in _tensors_in(returned) if given else ():
            if _memory_of(tensor) not in given:
                self.add_to(tensor)
        return returned
