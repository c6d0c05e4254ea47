"""Makes a trace look like `torch.export` to the code that it runs."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _pop_mode_temporarily

from graph_builder.errors import UnsupportedError
from graph_builder.frontends.torch.aliases import flattened
from graph_builder.frontends.torch.registry import aten
from graph_builder.frontends.torch.tracing.polyfills import polyfills
from graph_builder.frontends.torch.tracing.proxies import SYMBOLIC, Guards, Proxy


class UncapturableError(UnsupportedError):
    """What `torch.export` would miss, so that it must not be tried."""


@contextmanager
def as_if_exporting(module: Any, guards: Guards) -> Iterator[None]:
    with ExitStack() as stack, _Undispatched():
        # Libraries ask for these flags, and then leave out the short cuts that depend on the data.
        stack.enter_context(_updated(vars(torch.compiler), _is_compiling_flag=True, _is_exporting_flag=True))
        # torch.cond and its like compile their bodies. Dynamo would fail on proxies, and remember that for the export.
        stack.enter_context(_updated(vars(torch), compile=lambda *_, **__: guards.refuse("it compiles a function.")))
        namespaces = _namespaces(module)
        for names, replacements in polyfills(module, namespaces):
            stack.enter_context(_updated(names, **replacements))
        stack.enter_context(_updated(vars(torch.nn.functional), min=_BUILTINS["min"]))  # for affine_grid
        for names in namespaces:
            stack.enter_context(_updated(names, **{key: each for key, each in _BUILTINS.items() if key not in names}))
        yield


@contextmanager
def _updated(names: dict[str, Any], **values: object) -> Iterator[None]:
    saved = {name: names[name] for name in values if name in names}
    names.update(values)
    try:
        yield
    finally:
        for name in values.keys() - saved.keys():
            del names[name]
        names.update(saved)


def _namespaces(module: Any) -> list[dict[str, Any]]:
    """The globals of the files that define the submodules, and of the modules that they import from their packages.

    torch's own are left out.
    """
    forwards = {inspect.unwrap(getattr(each.forward, "__func__", each.forward)) for each in module.modules()}
    found = [getattr(each, "__globals__", {}) for each in forwards]
    found += [vars(each) for names in found for each in names.values() if _is_sibling(each, names)]
    return list({id(names): names for names in found if not names.get("__name__", "").startswith("torch.")}.values())


def _is_sibling(item: object, names: dict[str, Any]) -> bool:
    return type(item) is ModuleType and bool(item.__package__) and item.__package__ == names.get("__package__")


def _has_symbols(item: Any) -> bool:
    return any(isinstance(each, SYMBOLIC) for each in flattened(item))


def _extreme(plain: Callable[..., Any], symbolic: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Python's own would compare the sizes, and so assume the example's order."""

    def extreme(*args: Any, **kwargs: Any) -> Any:
        items = args[0] if len(args) == 1 else args
        are_numbers = isinstance(items, (list, tuple)) and all(
            isinstance(each, (int, float, *SYMBOLIC)) for each in items
        )
        return reduce(symbolic, items) if are_numbers and not kwargs and _has_symbols(items) else plain(*args, **kwargs)

    return extreme


def _length(item: Any, /) -> Any:
    return item.shape[0] if type(item) is Proxy and item.ndim else len(item)


_BUILTINS = {"min": _extreme(min, torch.sym_min), "max": _extreme(max, torch.sym_max), "len": _length}


# Their schemas have `int` for a size, so torch would fix it before the tracer sees the call.
_OF_PLAIN_INTS = {
    torch._pad_packed_sequence: aten._pad_packed_sequence.default,
    torch.istft: aten.istft.default,
    torch.linspace: aten.linspace.default,
    torch.logspace: aten.logspace.default,
    torch.fft.fftfreq: aten.fft_fftfreq.default,
    torch.fft.rfftfreq: aten.fft_rfftfreq.default,
}


class _Undispatched(TorchFunctionMode):  # type: ignore[misc]
    """The functions that reach a tensor's memory, or a size's value, without calling an operator."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and _has_symbols(args[:1]):
            function = torch._refs.tensor
        elif function is torch.zeros and len(args) > 1:  # a size may be a tensor, as for a packed sequence's state
            args = [each.item() if type(each) is Proxy else each for each in args]
        elif function in _OF_PLAIN_INTS and "out" not in kwargs and _has_symbols([*args, *kwargs.values()]):
            with _pop_mode_temporarily() as tracer:
                return tracer.__torch_dispatch__(_OF_PLAIN_INTS[function], types, args, kwargs)
        elif function is torch.Tensor.tolist and (type(args[0]) is not Proxy or args[0].alias.base.is_constant):
            with torch._C._DisableTorchDispatch():
                return (args[0].alias.example if type(args[0]) is Proxy else args[0]).tolist()
        elif function == torch.Tensor.data.__set__:
            if type(args[0]) is not Proxy:
                raise UncapturableError("the module assigns to the data of one of its tensors. Use copy_ instead.")
            return args[0].become(args[1].detach().alias)
        return function(*args, **kwargs)
