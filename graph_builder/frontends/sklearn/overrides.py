"""Whether a subclass, or a patch of one instance, changes what a method of its parent computes."""

import dis
import inspect
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType


def implementation(owner: object, method: str) -> object:
    """The function behind a method of a class or an instance, without the descriptor of `available_if`."""
    found = inspect.getattr_static(owner, method, None)
    return getattr(found, "fn", found)


def reaches_override(estimator: object, parent: type, method: str) -> bool:
    """Whether the parent's method may call something that the estimator has replaced."""
    spaces = [vars(kind) for kind in type(estimator).__mro__ if kind not in parent.__mro__]
    replaced = {name for space in spaces for name in space if hasattr(parent, name)}
    replaced |= {name for name in getattr(estimator, "__dict__", ()) if callable(getattr(parent, name, None))}
    replaced -= {method, "__init__", "__class__", "__dict__", "__doc__", "__module__"}
    return bool(replaced) and ("__getattribute__" in replaced or not replaced.isdisjoint(_reachable(parent, method)))


@lru_cache(maxsize=256)
def _reachable(kind: type, method: str) -> frozenset[str]:
    """The names that a method mentions, and those in the methods, and its module's functions, of these names."""
    names, seen, pending = {method}, set(), list(_functions(kind, method))
    while pending:
        if (function := pending.pop()) not in seen:
            seen.add(function)
            for name in _mentioned(function.__code__):
                helper = function.__globals__.get(name)
                is_local = isinstance(helper, FunctionType) and helper.__module__ == function.__module__
                pending += [inspect.unwrap(helper)] if is_local else []  # type: ignore[arg-type]
                pending += [] if name in names else _functions(kind, name)
                names.add(name)
    return frozenset(names)


def _functions(kind: type, name: str) -> Iterator[FunctionType]:
    """Each definition of a method or a property, since `super()` may reach any."""
    for base in kind.__mro__:
        member = vars(base).get(name)
        for each in (member, *(getattr(member, field, None) for field in ("fn", "fget", "__func__"))):
            if isinstance(each, FunctionType):
                yield inspect.unwrap(each)


def _mentioned(code: CodeType) -> Iterator[str]:
    """Without the attributes of an attribute, such as `predict` in `self.tree_.predict`."""
    instructions = list(dis.get_instructions(code))
    for before, instruction in zip([None, *instructions], instructions, strict=False):
        argument = instruction.argval
        if isinstance(argument, CodeType):
            yield from _mentioned(argument)
        elif isinstance(argument, str) and (instruction.opname == "LOAD_CONST" or instruction.opcode in dis.hasname):
            is_nested = before and before.opname == "LOAD_ATTR" and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD")
            yield from [] if is_nested else [argument]
