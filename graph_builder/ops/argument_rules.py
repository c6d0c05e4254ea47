"""Declares what the schemas do not say about an operator's arguments: enums, synonyms and defaults."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from graph_builder.ops.call import Call
from graph_builder.ops.registry import entries, registering

Canonicalize: TypeAlias = Callable[[Call], None]
Count: TypeAlias = Callable[[Mapping[str, Any]], int]
_EVER = 2**30


def choices(attribute: str, words: str, *op_types: str, since: int = 1, until: int = _EVER) -> None:
    """The values that a string attribute may have, from the opset `since` on, and before `until`."""
    for entry in entries(op_types):
        entry.arguments.choices.setdefault(attribute, {}).update(dict.fromkeys(words.split(), range(since, until)))


def renamed(op_type: str, old: str, new: str) -> None:
    """An argument that took another name. Either name serves at every opset."""
    entries([op_type])[0].arguments.synonyms.update({old: new, new: old})


def implied_before(op_type: str, **values: object) -> None:
    """Attributes whose default is not what the versions without them do, each with the value that is."""
    entries([op_type])[0].arguments.implied.update(values)


def zero_if_omitted(inputs: str, *op_types: str) -> None:
    """The optional inputs, separated by spaces, that are tensors of zeros where a call leaves them out."""
    for entry in entries(op_types):
        entry.arguments.zero_if_omitted = tuple(inputs.split())


def follows_the_data(*op_types: str, doubles: bool = False) -> None:
    """These ops let an input have a type of its own, which few runtimes take. So a literal gets that of the data."""
    for entry in entries(op_types):
        entry.arguments.literals_follow_data, entry.arguments.doubles_follow_data = True, doubles


def canonicalizes(*op_types: str, domain: str = "") -> Callable[[Canonicalize], Canonicalize]:
    """Edits each call that is about to be emitted into the form that its version, or onnx's checker, requires.

    It is also the place for a warning, since it does not run for the nodes of a loaded model.
    """
    return registering(
        op_types, domain, lambda entry, canonicalize: setattr(entry.arguments, "canonicalize", canonicalize)
    )


def counts_outputs(*op_types: str) -> Callable[[Count], Count]:
    """The number of outputs for a caller who names none. It gets the arguments by name, with literals as they came."""
    return registering(op_types, "", lambda entry, count: setattr(entry.arguments, "count", count))
