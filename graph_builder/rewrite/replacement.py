"""Puts a rule's replacement in the place of one match, or declines and leaves the graph as it was."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cmp_to_key
from inspect import Parameter
from typing import Any, NamedTuple, Protocol

import numpy as np

from graph_builder.dsl.subgraphs import as_value
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.ir_builder import Mark
from graph_builder.errors import GraphBuilderError, ModelFileError, OpsetError, RewriteError, warn
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused, substitute
from graph_builder.ir.traversal import reads
from graph_builder.ir.value import Value
from graph_builder.rewrite.matcher import Bindings, matched_nodes
from graph_builder.rewrite.patterns import Pattern
from graph_builder.tensors import Tensor
from graph_builder.types import contradicts


class Replacer(Protocol):
    """What is needed of a rule, once its pattern has matched."""

    name: str
    shared: bool
    is_built_in: bool

    def knows(self, op_type: str, opset: int) -> bool: ...

    def allows(self, args: Sequence[Any], keywords: dict[str, Any], matched: tuple[Var, ...]) -> bool: ...

    def replacement_for(self, args: Sequence[Any], keywords: dict[str, Any], matched: tuple[Var, ...]) -> object: ...


class Change(NamedTuple):
    made: list[Node]
    removed: list[Node]
    replaced: list[Value]
    results: list[Value]  # the replacements of `replaced`
    sources: list[Value]  # the inputs of the matched nodes


def replace(emitter: Emitter, rule: Replacer, pattern: Pattern, bindings: Bindings) -> Change | str:
    """Applies a rule at one match. Returns the change, or the reason why it was declined."""
    olds = pattern.results(bindings)
    last = bindings[pattern.root]
    for old in olds[1:]:
        if last.is_before(old.producer):
            last = old.producer
    mark = emitter.mark()
    with emitter.inserting_before(last):
        try:
            news = _build(emitter, rule, _arguments(emitter, pattern, bindings), olds)
            if isinstance(news, str):
                return _declined(emitter, mark, news)
            made, matched = [], matched_nodes(bindings)
            if emitter.mark() != mark:
                emitter.prune(mark, news)
                made = emitter.made_since(mark)
            reason = (
                _mismatch(rule, olds, news) or _too_early(rule, last, made, news) or _unknown(rule, made, emitter.opset)
            )
            if reason := reason or _unprofitable(rule, matched, olds, news, made) or _hoist(made, olds, news):
                return _declined(emitter, mark, reason)
        except BaseException:
            emitter.rollback(mark)
            raise
    emitter.undo_log.clear()
    return _commit(emitter, matched, made, olds, news)


def _declined(emitter: Emitter, mark: Mark, reason: str) -> str:
    if emitter.mark() != mark:
        emitter.rollback(mark)
    return reason


def _arguments(emitter: Emitter, pattern: Pattern, bindings: Bindings) -> tuple[list[Any], dict[str, Any]]:
    args: list[Any] = []
    keywords: dict[str, Any] = {}
    for variable in pattern.variables:
        held, kind = bindings.get(variable), variable.kind
        if kind <= Parameter.POSITIONAL_OR_KEYWORD:
            args.append(_argument(emitter, held))
        elif kind == Parameter.VAR_POSITIONAL:
            args += [value and Var(emitter, value) for value in held or ()]
        elif kind == Parameter.KEYWORD_ONLY:
            keywords[variable.name] = _argument(emitter, held)
        elif held:
            keywords.update(held)
    return args, keywords


def _argument(emitter: Emitter, held: Any) -> Any:
    if type(held) is Value:
        return Var(emitter, held)
    if type(held) is np.ndarray:  # an input, at an opset where it is an attribute
        return Var(emitter, emitter.literal(held))
    return held.numpy() if isinstance(held, Tensor) else held


def _build(
    emitter: Emitter, rule: Replacer, arguments: tuple[list[Any], dict[str, Any]], olds: list[Value]
) -> list[Value] | str:
    args, keywords = arguments
    node = emitter.cursor.anchor
    assert node is not None
    matched = (Var(emitter, olds[0]),) if len(olds) == 1 else tuple(Var(emitter, old) for old in olds)
    try:
        if not rule.allows(args, keywords, matched):
            return "its when= is false"
        result = rule.replacement_for(args, keywords, matched)
        if result is None:
            return "its replacement returned None"
        results = result if isinstance(result, tuple) or (isinstance(result, list) and len(olds) > 1) else [result]
        if len(results) != len(olds):
            raise RewriteError(f"the pattern has {len(olds)} results, and the replacement {len(results)}.")
        return [as_value(emitter, new, old.elem_type) for new, old in zip(results, olds, strict=True)]
    except OpsetError as error:
        return str(error).partition("\n")[0].rstrip(".")
    except GraphBuilderError as error:
        if node in emitter.inference.problems:
            return f"its replacement is not valid here: {error}"
        if rule.is_built_in and not isinstance(error, ModelFileError):
            return _invalid(rule, f"it failed at {node.label}: {str(error).rstrip('.')}")
        raise RewriteError(f"the rule {rule.name!r} failed at {node.label}: {error}") from error


def _unknown(rule: Replacer, made: list[Node], opset: int) -> str | None:
    for node in made:
        if not node.domain and not rule.knows(node.op_type, opset):
            return f"it was not written for this version of {node.op_type}"
    return None


def _mismatch(rule: Replacer, olds: list[Value], news: list[Value]) -> str | None:
    if news == olds:
        return "its replacement is what it matched"
    for old, new in zip(olds, news, strict=True):
        if old._type is not new._type and contradicts(old.type, new.type):
            return _invalid(rule, f"it would replace {old.name!r}, which is {old.type}, with {new.type}")
    return None


def _too_early(rule: Replacer, anchor: Node, made: list[Node], news: list[Value]) -> str | None:
    for value in (*(value for node in made for value in reads(node)), *news):
        node = value.producer
        if node and node not in made and not (node.is_before(anchor) or (node is anchor and value in news)):
            return _invalid(rule, f"its replacement reads {value.name!r}, which is not computed before {anchor.label}")
    return None


def _invalid(rule: Replacer, reason: str) -> str:
    """Raises for an invalid user's rule. A built-in one only warns, since the model is correct without the rewrite."""
    if not rule.is_built_in:
        raise RewriteError(f"the rule {rule.name!r} is not valid: {reason}.")
    warn(f"the built-in rule {rule.name!r} was left out here, because of a bug in it: {reason}.")
    return reason


def _later_first(a: Node, b: Node) -> int:
    return 1 if a.is_before(b) else -1


def _unprofitable(
    rule: Replacer, matched: list[Node], olds: list[Value], news: list[Value], made: list[Node]
) -> str | None:
    """Why the rewrite does not pay: it recomputes what other nodes still use, or trades one Identity for another."""
    dead = {old.producer for old in olds}
    kept: Value | None = None
    inner = [node for node in matched if list(node.outputs) != olds or not set(news).isdisjoint(node.outputs)]
    for node in sorted(inner, key=cmp_to_key(_later_first)):
        needed = [
            value
            for value in node.outputs
            if value not in olds and (value.is_public() or any(reader not in dead for reader, _ in value.uses))
        ]
        if needed or not set(news).isdisjoint(node.outputs):
            dead.discard(node)
        else:
            dead.add(node)
        for value in needed:
            if value.is_public() or any(reader not in made and reader not in dead for reader, _ in value.uses):
                kept = kept or value
    if kept is not None and len(made) >= len(dead) + rule.shared:
        return f"{kept.name!r} is used elsewhere too, so nothing would be saved"
    only_names = not made and matched[0].op_type == "Identity" and olds[0].is_public()
    if only_names and not news[0].can_take_name_in(olds[0].graph):
        return f"the name {olds[0].name!r} has to stay"
    return None


def _hoist(made: list[Node], olds: list[Value], news: Sequence[Value]) -> str | None:
    """Hoists a multi-output replacement, which is emitted at the last matched node, above any earlier consumer."""
    if len(olds) == 1:
        return None
    readers = [reader for old in olds for reader, _ in old.uses if reader not in made]
    late = [new.producer for new in news if new.producer is not None]
    if all(node.is_before(reader) for reader in readers for node in late):
        return None
    first = olds[0].producer
    assert first is not None
    for old in olds:
        first = old.producer if old.producer and old.producer.is_before(first) else first
    needed = [*(value for node in made for value in reads(node)), *news]
    if not all(value.producer is None or value.producer in made or value.producer.is_before(first) for value in needed):
        return "one result is used before the inputs of another exist"
    for node in made:
        node.move_before(first)
    return None


def _commit(emitter: Emitter, matched: list[Node], made: list[Node], olds: list[Value], news: list[Value]) -> Change:
    for node in made:
        for source in matched:
            node.annotate_like(source)
    if made and not made[-1].name:
        made[-1].name = matched[0].name
    for old, new in zip(olds, news, strict=True):
        if new.producer in made and old.shape is not None:
            emitter.inference.assign(new, old.type, old.content, source=new.type is not old.type)
    sources = [value for node in matched for value in node.inputs if value is not None]
    substitute(olds, news, set(made))
    return Change(made, remove_if_unused([*olds, *news]), olds, news, sources)
