"""What the instructions on variables, containers, strings and functions do."""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module as _import
from types import CellType, FunctionType
from typing import Any, NoReturn

from graph_builder.tracing import containers
from graph_builder.tracing.call_hooks import callee
from graph_builder.tracing.control_flow import depth, truth
from graph_builder.tracing.control_flow.dict_order import inherit_order
from graph_builder.tracing.interpreter.ir import FREE, UNBOUND
from graph_builder.tracing.operator_hooks import SIMPLE, operate
from graph_builder.tracing.proxies import is_traced, resolve
from graph_builder.tracing.regions import before_write
from graph_builder.tracing.skip_list import is_ordinary, own_method
from graph_builder.tracing.stubs import stub_for
from graph_builder.tracing.tracers import Number, Traced
from graph_builder.tracing.unfollowed import call_watched
from graph_builder.tracing.unsupported import refuse

_EMPTY = CellType()


def unknown_instruction(name: str) -> NoReturn:
    refuse(f"gb.trace cannot run this line, for which Python {sys.version.split()[0]} has the instruction {name}.")


def to_bool(item: Any) -> Any:
    """A bool, or a traced one."""
    if isinstance(item, Traced):
        return item if type(item) is Number and item.python_type is bool else truth(item)
    if method := own_method(item, "__bool__"):
        return to_bool(method())
    if not hasattr(type(item), "__bool__") and (method := own_method(item, "__len__")):
        return to_bool(method())
    return bool(item)


def negation(item: object) -> Any:
    return not holds if type(holds := to_bool(item)) is bool else Number(~holds.content)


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
    if cell != _EMPTY:
        return cell.cell_contents
    if name.startswith(FREE):
        raise NameError(f"cannot access {name.removeprefix(FREE)!r}, which has no value yet in the enclosing function")
    raise unbound_error(name)


def store_cell(name: str, cell: CellType, value: object) -> None:
    before_write(cell)
    cell.cell_contents = value


def delete_cell(name: str, cell: CellType) -> None:
    _contents(name, cell)
    before_write(cell)
    del cell.cell_contents


def load_global(name: str, scope: Any) -> object:
    value = scope.__globals__.get(name, UNBOUND)
    if value is UNBOUND and (value := scope.__builtins__.get(name, UNBOUND)) is UNBOUND:
        raise NameError(f"name {name!r} is not defined", name=name)
    if type(value).__name__ == "lazy_import":
        value = eval(name, scope.__globals__)
    return resolve(value)


def store_global(name: str, scope: FunctionType, value: object) -> None:
    before_write(scope.__globals__)
    scope.__globals__[name] = value


def delete_global(name: str, scope: FunctionType) -> None:
    before_write(scope.__globals__)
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
    return to_bool(method(item)) if method else call_watched(containers.contains, container, item)


def set_of(*items: object) -> object:
    return containers.make_set(set, items)


def dict_of_pairs(*items: object) -> object:
    if not items:
        return {}
    pairs = zip(items[::2], items[1::2], strict=True)
    if not is_traced(items[::2]):
        return dict(pairs)
    made = containers.TracedDict()
    made.update(pairs)
    return made


def dict_of_keys(*items: Any) -> object:
    return dict_of_pairs(*(each for pair in zip(items[-1], items[:-1], strict=True) for each in pair))


def set_item(container: Any, key: Any, value: object) -> None:
    if type(key) in (int, str) and not depth() and id(resolve(container)) == id(container):
        container[key] = value
    else:
        operate("setitem", (container, key, value))


def add(container: set[object], item: object) -> None:
    before_write(resolve(container))
    containers.add(container, item)


def update_dict(container: dict[object, object], other: Any) -> None:
    if not hasattr(other, "keys"):
        raise TypeError(f"{type(other).__name__!r} object is not a mapping")
    method = own_method(other, "__getitem__") if not isinstance(other, dict) else None
    container.update({key: method(key) for key in other.keys()} if method else other)  # noqa: SIM118
    inherit_order(container, [other])


def merge_keywords(container: dict[object, object], other: Mapping[object, object]) -> None:
    added: dict[object, object] = {}
    update_dict(added, other)
    if twice := [key for key in added if key in container]:
        raise TypeError(f"got multiple values for keyword argument {twice[0]!r}")
    container.update(added)


def formatted(value: object, spec: str = "", conversion: Callable[[object], str] | None = None) -> object:
    if type(value) in SIMPLE and type(spec) is str and conversion is None:
        return format(value, spec)
    return callee(format)(callee(conversion)(value) if conversion else value, spec)


def interpolation(conversion: str | None, value: object, expression: str, spec: str = "") -> object:
    return _import("string.templatelib").Interpolation(value, expression, conversion, spec)


def template(strings: Sequence[str], interpolations: Sequence[object]) -> object:
    parts = [each for pair in zip(strings, interpolations, strict=False) for each in pair]
    return _import("string.templatelib").Template(*parts, strings[-1])


# Functions


def take_keywords(names: Sequence[str], args: list[Any]) -> dict[str, object]:
    """Takes them off the end of a call's operands."""
    kwargs = dict(zip(names, args[-len(names) :], strict=True))
    del args[-len(names) :]
    return kwargs


def make_function(names: Sequence[str], scope: FunctionType, *values: Any) -> FunctionType:
    """A function that traced code defines is traced, whoever calls it."""
    parts = dict(zip(names, values, strict=True))
    code = parts.pop("__code__")
    function = FunctionType(code, scope.__globals__, None, None, parts.pop("__closure__", None))
    for name, part in parts.items():
        setattr(function, name, dict(zip(part[::2], part[1::2], strict=True)) if name == "__annotations__" else part)
    if is_ordinary(code):
        function.__code__ = stub_for(code)
    return function
