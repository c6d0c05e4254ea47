"""What the instructions of `match` do. A tracer matches as the value that it stands for."""

from collections.abc import Mapping, Sequence
from typing import Any

from graph_builder.tracing import attributes
from graph_builder.tracing.call_hooks import callee
from graph_builder.tracing.interpreter.ir import UNBOUND
from graph_builder.tracing.python_numbers import kind_of

_SEQUENCE, _MAPPING, _MATCHES_ITSELF = 1 << 5, 1 << 6, 1 << 22  # the flags of a class that patterns go by


def length(subject: object) -> object:
    return callee(len)(subject)


def is_sequence(subject: object) -> bool:
    return bool(kind_of(subject).__flags__ & _SEQUENCE)


def is_mapping(subject: object) -> bool:
    return bool(kind_of(subject).__flags__ & _MAPPING)


def match_class(count: int, subject: object, kind: Any, keywords: Sequence[str]) -> tuple[object, ...] | None:
    """The values for this many positional patterns and for the keywords, or None if the subject does not match."""
    if not isinstance(kind, type):
        raise TypeError("called match pattern must be a class")
    if not callee(isinstance)(subject, kind):
        return None
    is_itself = bool(kind.__flags__ & _MATCHES_ITSELF) and not hasattr(kind, "__match_args__")
    positional = (None,) if is_itself else getattr(kind, "__match_args__", ())
    if count > len(positional):
        raise TypeError(f"{kind.__name__}() accepts {len(positional)} positional sub-patterns ({count} given)")
    names = [*positional[:count], *keywords]
    if len(set(names)) < len(names):
        raise TypeError(f"{kind.__name__}() got multiple sub-patterns for one attribute")
    try:
        return tuple(subject if name is None else attributes.load(name, subject) for name in names)
    except AttributeError:
        return None


def match_keys(subject: Mapping[object, object], keys: Sequence[object]) -> tuple[object, ...] | None:
    if len(set(keys)) < len(keys):
        raise ValueError("mapping pattern checks duplicate key")
    values = tuple(callee(subject.get)(key, UNBOUND) for key in keys)
    return None if any(value is UNBOUND for value in values) else values


def without_keys(subject: Mapping[object, object], keys: Sequence[object]) -> dict[object, object]:
    return {key: value for key, value in dict(subject).items() if key not in keys}
