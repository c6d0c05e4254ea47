"""Makes a trace look like `torch.export` to the code that it runs."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

from graph_builder.frontends.torch.tracing.polyfills import polyfills, unvalidated_distributions
from graph_builder.frontends.torch.tracing.proxies import Guards
from graph_builder.frontends.torch.tracing.python_builtins import BUILTINS, Namespace, stand_ins
from graph_builder.frontends.torch.tracing.torch_functions import Undispatched

_NOT_THE_MODELS = sys.stdlib_module_names | {"graph_builder", "numpy", "torch"}


@contextmanager
def as_if_exporting(module: Any, guards: Guards, with_casts: Sequence[Namespace]) -> Iterator[None]:
    """`with_casts` are the globals of the files whose `int`, `float` and `math` must take symbolic numbers."""
    with ExitStack() as stack, Undispatched(), unvalidated_distributions():
        # Libraries ask for these flags, and then leave out the short cuts that depend on the data.
        stack.enter_context(_updated(vars(torch.compiler), _is_compiling_flag=True, _is_exporting_flag=True))
        # torch.cond and its like compile their bodies. Dynamo would fail on proxies, and remember that for the export.
        stack.enter_context(_updated(vars(torch), compile=lambda *_, **__: guards.refuse("it compiles a function.")))
        namespaces = _namespaces(module)
        for names, replacements in polyfills(module, namespaces):
            stack.enter_context(_updated(names, **replacements))
        stack.enter_context(_updated(vars(torch.nn.functional), min=BUILTINS["min"]))  # for affine_grid
        for casts, group in ((True, with_casts), (False, namespaces)):
            for names in group:
                stack.enter_context(_updated(names, **stand_ins(names, casts=casts)))
        yield


@contextmanager
def sizes_passing_for_ints(module: Any) -> Iterator[None]:
    """Under torch.export alone, `isinstance(size, int)` is false, and the model takes another branch than it should."""
    with ExitStack() as stack:
        for names in _namespaces(module):
            stack.enter_context(_updated(names, isinstance=names.get("isinstance", BUILTINS["isinstance"])))
        yield


@contextmanager
def _updated(names: Namespace, /, **values: object) -> Iterator[None]:
    saved = {name: names[name] for name in values if name in names}
    names.update(values)
    try:
        yield
    finally:
        for name in values.keys() - saved.keys():
            del names[name]
        names.update(saved)


def _namespaces(module: Any) -> list[Namespace]:
    """The globals of the files that define the submodules and their functions, and of what those files import."""
    attributes = [item for each in module.modules() for item in vars(each).values() if callable(item)]
    classes = {kind for each in module.modules() for kind in type(each).__mro__}
    own = _globals_of([*attributes, *classes, *(vars(kind).get("forward") for kind in classes)])
    imported = [each for names in own.values() for each in names.values() if not _is_foreign_module(each, names)]
    return list((own | _globals_of(imported)).values())


def _is_foreign_module(item: object, names: Namespace) -> bool:
    """One of another package than the file that imports it."""
    return type(item) is ModuleType and (item.__package__ or "") != (names.get("__package__") or "")


def _globals_of(items: Sequence[Any]) -> dict[int, Namespace]:
    found = []
    for item in items:
        if type(item) in (FunctionType, MethodType):
            found.append(getattr(inspect.unwrap(item), "__globals__", {}))
        elif type(item) is ModuleType:
            found.append(vars(item))
        elif issubclass(type(item), type) and item.__module__ in sys.modules:
            found.append(vars(sys.modules[item.__module__]))
    return {id(names): names for names in found if names.get("__name__", "").partition(".")[0] not in _NOT_THE_MODELS}
