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
    names: set[str] = set()
    seen, pending = set(), list(_functions(kind, method))
    while pending:
        if (function := pending.pop()) not in seen:
            seen.add(function)
            for name, may_be_overridden in _mentioned(function.__code__):
                helper = function.__globals__.get(name)
                if isinstance(helper, FunctionType) and helper.__module__ == function.__module__:
                    pending.append(inspect.unwrap(helper))
                pending += _functions(kind, name)
                if may_be_overridden and name != function.__name__:  # its own name is in messages
                    names.add(name)
    return frozenset(names)


def _functions(kind: type, name: str) -> Iterator[FunctionType]:
    """Each definition of a method or a property, since `super()` may reach any."""
    for base in kind.__mro__:
        member = vars(base).get(name)
        for each in (member, *(getattr(member, field, None) for field in ("fn", "fget", "__func__"))):
            if isinstance(each, FunctionType):
                yield inspect.unwrap(each)


def _mentioned(code: CodeType) -> Iterator[tuple[str, bool]]:
    """Names, and strings for `getattr`. `super().predict` reaches no override, and `self.tree_.predict` no method."""
    before = ""
    for instruction in dis.get_instructions(code):
        kind, argument = instruction.opname, instruction.argval
        is_attribute = kind in ("LOAD_ATTR", "LOAD_METHOD")
        if isinstance(argument, CodeType):
            yield from _mentioned(argument)
        elif kind == "LOAD_SUPER_ATTR" or (is_attribute and before.startswith("CALL")):
            yield argument, False
        elif isinstance(argument, str) and (kind == "LOAD_CONST" or instruction.opcode in dis.hasname):
            yield from [] if is_attribute and before == "LOAD_ATTR" else [(argument, True)]
        before = kind
