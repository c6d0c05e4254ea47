"""What the instructions on variables, containers, strings and functions do."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module as _import
from inspect import CO_OPTIMIZED
from itertools import islice
from types import CellType, FunctionType
from typing import Any, NoReturn

from graph_builder.tracing import containers
from graph_builder.tracing.call_hooks import callee
from graph_builder.tracing.interpreter.ir import UNBOUND
from graph_builder.tracing.operator_hooks import iterable, operate
from graph_builder.tracing.proxies import resolve
from graph_builder.tracing.skip_list import ASYNCHRONOUS, own_method
from graph_builder.tracing.stubs import stub_for
from graph_builder.tracing.unsupported import refuse

_EMPTY = CellType()


def unknown_instruction(name: str) -> NoReturn:
    refuse(f"gb.trace cannot run this line, for which Python {sys.version.split()[0]} has the instruction {name}.")


def as_tuple(*items: object) -> tuple[object, ...]:
    return items


def to_bool(item: Any) -> Any:
    if method := own_method(item, "__bool__"):
        return method()
    return bool(item)


def negation(item: object) -> object:
    return not to_bool(item)


def iterator(item: Any) -> Iterator[object]:
    return iter(iterable(item))  # type: ignore[call-overload,no-any-return]


# Variables


def unbound_error(name: str) -> UnboundLocalError:
    return UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")


def require_bound(name: str, value: object) -> None:
    if value is UNBOUND:
        raise unbound_error(name)


def make_cell(value: object) -> CellType:
    return CellType() if value is UNBOUND else CellType(value)


def load_cell(name: str, cell: CellType) -> object:
    return resolve(_contents(name, cell))


def _contents(name: str, cell: CellType) -> object:
    if cell == _EMPTY:
        raise unbound_error(name)
    return cell.cell_contents


def store_cell(name: str, cell: CellType, value: object) -> None:
    cell.cell_contents = value


def delete_cell(name: str, cell: CellType) -> None:
    _contents(name, cell)
    del cell.cell_contents


def load_global(name: str, scope: Any) -> object:
    value = scope.__globals__.get(name, UNBOUND)
    if value is UNBOUND and (value := scope.__builtins__.get(name, UNBOUND)) is UNBOUND:
        raise NameError(f"name {name!r} is not defined", name=name)
    if type(value).__name__ == "lazy_import":
        value = eval(name, scope.__globals__)
    return resolve(value)


def store_global(name: str, scope: FunctionType, value: object) -> None:
    scope.__globals__[name] = value


def delete_global(name: str, scope: FunctionType) -> None:
    if scope.__globals__.pop(name, UNBOUND) is UNBOUND:
        raise NameError(f"name {name!r} is not defined", name=name)


def import_module(name: str, scope: Any, level: int, names: tuple[str, ...] | None) -> object:
    return scope.__builtins__["__import__"](name, scope.__globals__, None, names, level)


def import_from(name: str, module: Any) -> object:
    """A submodule that is still being imported is no attribute yet."""
    found = getattr(module, name, UNBOUND)
    if found is UNBOUND and (found := sys.modules.get(f"{module.__name__}.{name}")) is None:
        raise ImportError(f"cannot import name {name!r} from {module.__name__!r}", name=module.__name__)
    return found


# Containers and strings


def contains(item: object, container: object) -> object:
    method = own_method(container, "__contains__")
    return to_bool(method(item)) if method else containers.contains(container, item)


def list_of(*items: object) -> object:
    return list(items)


def set_of(*items: object) -> object:
    return containers.make_set(set, items)


def dict_of_pairs(*items: object) -> object:
    made: dict[object, object] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        set_item(made, key, value)
    return resolve(made)


def dict_of_keys(*items: Any) -> object:
    return dict_of_pairs(*(each for pair in zip(items[-1], items[:-1], strict=True) for each in pair))


def set_item(container: object, key: object, value: object) -> None:
    operate("setitem", (container, key, value))


def append(container: list[object], item: object) -> None:
    container.append(item)


def extend(container: list[object], items: object) -> None:
    container.extend(iterator(items))


def add_all(container: set[object], items: object) -> None:
    for item in iterator(items):
        containers.add(container, item)


def update_dict(container: dict[object, object], other: Any) -> None:
    if not hasattr(other, "keys"):
        raise TypeError(f"{type(other).__name__!r} object is not a mapping")
    method = own_method(other, "__getitem__") if not isinstance(other, dict) else None
    container.update({key: method(key) for key in other.keys()} if method else other)  # noqa: SIM118


def merge_keywords(container: dict[object, object], other: Mapping[object, object]) -> None:
    added: dict[object, object] = {}
    update_dict(added, other)
    if twice := [key for key in added if key in container]:
        raise TypeError(f"got multiple values for keyword argument {twice[0]!r}")
    container.update(added)


def unpack(before: int, after: int | None, source: Any) -> Sequence[object]:
    """The values for this many targets, and for a starred one and those after it."""
    if after is None and type(source) is tuple and len(source) == before:
        return source
    items = list(islice(iterator(source), before + 1 if after is None else None))
    if len(items) < before + (after or 0):
        expected = before if after is None else f"at least {before + after}"
        raise ValueError(f"not enough values to unpack (expected {expected}, got {len(items)})")
    if after is not None:
        return [*items[:before], items[before : len(items) - after], *items[len(items) - after :]]
    if len(items) > before:
        raise ValueError(f"too many values to unpack (expected {before})")
    return items


def formatted(value: object, spec: str = "", conversion: Callable[[object], str] | None = None) -> object:
    return callee(format)(callee(conversion)(value) if conversion else value, spec)


def interpolation(conversion: str | None, value: object, expression: str, spec: str = "") -> object:
    return _import("string.templatelib").Interpolation(value, expression, conversion, spec)


def template(strings: Sequence[str], interpolations: Sequence[object]) -> object:
    parts = [each for pair in zip(strings, interpolations, strict=False) for each in pair]
    return _import("string.templatelib").Template(*parts, strings[-1])


# Functions. The first two turn the operands of a call into its arguments, in place, and give its keywords.


def take_keywords(names: Sequence[str], args: list[Any]) -> dict[str, object]:
    kwargs = dict(zip(names, args[-len(names) :], strict=True))
    del args[-len(names) :]
    return kwargs


def spread(args: list[Any]) -> dict[str, object]:
    kwargs = args.pop() if len(args) == 2 else {}
    args[:] = iterator(args[0])
    return kwargs


def make_function(names: Sequence[str], scope: FunctionType, *values: Any) -> FunctionType:
    """A function that traced code defines is traced, whoever calls it."""
    parts = dict(zip(names, values, strict=True))
    code = parts.pop("__code__")
    function = FunctionType(code, scope.__globals__, None, None, parts.pop("__closure__", None))
    for name, part in parts.items():
        setattr(function, name, dict(zip(part[::2], part[1::2], strict=True)) if name == "__annotations__" else part)
    is_ordinary = code.co_flags & CO_OPTIMIZED and not code.co_flags & ASYNCHRONOUS  # and so no body of a class
    if is_ordinary and not code.co_name.startswith(("__annotate__", "<generic")):
        function.__code__ = stub_for(code)
    return function
