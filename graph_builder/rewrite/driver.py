"""One worklist for all rules. A node meets only the rules whose pattern ends in its op, and is met again only if
something beside it changed."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from graph_builder.dsl.tracing import as_value
from graph_builder.dsl.var import Var
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import GraphBuilderError, ModelFileError, OpsetError, RewriteError, some_of
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.splicing import remove_if_unused, substitute
from graph_builder.ir.traversal import RecursiveGraphIterator, reads
from graph_builder.ir.value import Value
from graph_builder.rewrite.matching import Bindings, Matcher
from graph_builder.rewrite.patterns import Call, Pattern
from graph_builder.rewrite.rule import Rule
from graph_builder.tensors import Tensor
from graph_builder.types import contradicts

_MAX_GENERATIONS = 60  # of rewrites that each work on nothing but what the one before made
Listener = Callable[[Rule, int, int, float], None]  # the rule, nodes removed, nodes added, seconds


class _DeclinedError(Exception):
    """The match stands, and the rule does not apply to it."""


class Rewriter:
    def __init__(self, emitter: Emitter, rules: Iterable[Rule], listener: Listener | None = None) -> None:
        self._emitter, self._listener = emitter, listener
        self._matcher = Matcher(emitter.inference)
        self._index: dict[str, list[tuple[Rule, Pattern]]] = {}
        for rule in rules:
            for pattern in rule._patterns if emitter.opset >= rule._since or rule._since == 1 else ():
                self._index.setdefault(pattern.root.op_type, []).append((rule, pattern))
        self._lineage: dict[Node, tuple[str, ...]] = {}  # the rules that led to a node
        self._expanded: set[tuple[Rule, Node]] = set()  # the rule's replacement was expanded, perhaps to its pattern

    def run(self) -> int:
        """Applies the rules until none does, and returns how often one did."""
        index, count = self._index, 0
        pending = dict.fromkeys(
            reversed([node for node in RecursiveGraphIterator(self._emitter.root) if node.op_type in index])
        )
        while pending:
            node, _ = pending.popitem()
            changed = self._visit(node) if node.graph is not None else None
            if changed is not None:
                count += 1
                pending.update((each, None) for each in reversed(changed) if each.op_type in index)
        return count

    def _visit(self, node: Node) -> list[Node] | None:
        feeding = {value.producer.op_type for value in node.inputs if value is not None and value.producer is not None}
        for rule, pattern in self._index[node.op_type]:
            if not pattern.feeding <= feeding or (self._expanded and (rule, node) in self._expanded):
                continue
            started = time.perf_counter()
            for bindings in self._matcher.matches(pattern, node):
                try:
                    return self._apply(rule, pattern, bindings, started)
                except _DeclinedError:
                    continue
        return None

    def _apply(self, rule: Rule, pattern: Pattern, bindings: Bindings, started: float) -> list[Node]:
        """Makes the replacement, and returns the nodes to look at again."""
        emitter = self._emitter
        olds = [bindings[output.call].outputs[output.index] for output in pattern.outputs]
        mark, expansions = emitter.mark(), emitter.expansions
        try:
            news = self._build(rule, pattern, bindings, olds)
            emitter.prune(mark, news)
            made = emitter.made_since(mark)
            matched = [node for key, node in bindings.items() if type(key) is Call]
            _check_gain(rule, matched, olds, news, made)
            if len(olds) > 1:
                _settle(made, olds, news)
        except BaseException:
            emitter.rollback(mark)
            raise
        finally:
            emitter.graph, emitter.anchor = emitter.root, None
        emitter.journal.clear()
        root = bindings[pattern.root]
        for node in made:
            for source in matched:
                node.annotate_like(source)
            if emitter.expansions != expansions:
                self._expanded.add((rule, node))
        if made and not made[-1].name:
            made[-1].name = root.name
        for old, new in zip(olds, news, strict=True):
            if new.producer in made and old.shape is not None:
                emitter.inference.assign(new, old.type, old.content, source=bool(new.type is not old.type))
        sources = [value for node in matched for value in node.inputs if value is not None]
        substitute(olds, news, set(made))
        removed = remove_if_unused(olds)
        self._record_lineage(rule, made, removed or [root])
        if self._listener:
            self._listener(rule, len(removed), len(made), time.perf_counter() - started)
        lonely = [next(iter(value.uses))[0] for value in sources if len(value.uses) == 1]
        return [
            *made,
            *(reader for value in news if value.producer in made or len(value.uses) < 32 for reader, _ in value.uses),
            *lonely,
        ]

    def _build(self, rule: Rule, pattern: Pattern, bindings: Bindings, olds: list[Value]) -> list[Value]:
        emitter = self._emitter
        emitter.anchor = last = bindings[pattern.root]
        for old in olds[1:]:
            if old.producer and last.is_before(old.producer):
                emitter.anchor = last = old.producer
        emitter.graph = last.graph
        args, keywords = self._arguments(pattern, bindings)

        def ask(function: Callable[..., Any]) -> Any:
            matched = Var(emitter, olds[0]) if len(olds) == 1 else tuple(Var(emitter, old) for old in olds)
            return (
                function(*args, **keywords, matched=matched)
                if rule._wants_match[function]
                else function(*args, **keywords)
            )

        try:
            if rule._when and not ask(rule._when):
                raise _DeclinedError("its when= is false")
            result = ask(rule._replacement)
            if result is None:
                raise _DeclinedError("its replacement returned None")
            results = result if isinstance(result, tuple) or (isinstance(result, list) and len(olds) > 1) else [result]
            if len(results) != len(olds):
                raise RewriteError(f"the pattern has {len(olds)} results, and the replacement {len(results)}.")
            news = [as_value(emitter, new, old.elem_type) for new, old in zip(results, olds, strict=True)]
        except OpsetError as error:
            raise _DeclinedError(str(error).partition("\n")[0].rstrip(".")) from None
        except GraphBuilderError as error:
            if last in emitter.inference.problems or (
                rule._declines_if_invalid and not isinstance(error, ModelFileError)
            ):
                raise _DeclinedError(f"its replacement is not valid here: {error}") from None
            raise RewriteError(f"the rule {rule.name!r} failed at {last.label}: {error}") from error
        if news == olds:
            raise _DeclinedError("its replacement is what it matched")
        for old, new in zip(olds, news, strict=True):
            if contradicts(old.type, new.type) and rule._declines_if_invalid:
                raise _DeclinedError(f"its replacement is {new.type}, not {old.type}")
            if contradicts(old.type, new.type):
                raise RewriteError(
                    f"the rule {rule.name!r} would replace {old.name!r}, which is {old.type}, with {new.type}."
                )
        return news

    def _arguments(self, pattern: Pattern, bindings: Bindings) -> tuple[list[Any], dict[str, Any]]:
        emitter, kinds = self._emitter, inspect.Parameter

        def given(held: Any) -> Any:
            if type(held) is Value:
                return Var(emitter, held)
            if type(held) is np.ndarray:  # an input, at an opset where it is an attribute
                return Var(emitter, emitter.literal(held))
            return held.numpy() if isinstance(held, Tensor) else held

        args, keywords = [], {}
        for variable in pattern.variables:
            held = bindings.get(variable)
            if variable.kind == kinds.VAR_POSITIONAL:
                args += map(given, held or ())
            elif variable.kind == kinds.VAR_KEYWORD:
                keywords.update(held or {})
            elif variable.kind == kinds.KEYWORD_ONLY:
                keywords[variable.name] = given(held)
            else:
                args.append(given(held))
        return args, keywords

    def _record_lineage(self, rule: Rule, made: list[Node], removed: list[Node]) -> None:
        """A rewrite that uses up a node of the original is progress. Any other adds to the lineage of what it makes."""
        lineage = (*min((self._lineage.pop(node, ()) for node in removed), key=len), rule.name)
        if len(lineage) > _MAX_GENERATIONS:
            names = list(dict.fromkeys(lineage[_MAX_GENERATIONS // 2 :]))
            what = (
                f"the rules {some_of(names)} undo each other"
                if len(names) > 1
                else f"the rule {names[0]!r} matches its own result"
            )
            raise RewriteError(f"{what}, so rewriting would never end. Let a rule decline with when=, or drop one.")
        self._lineage.update(dict.fromkeys(made, lineage))


def _check_gain(rule: Rule, matched: list[Node], olds: list[Value], news: list[Value], made: list[Node]) -> None:
    """Declines a rewrite that would compute twice what others still need, or that only trades one Identity for another."""
    doomed = {old.producer for old in olds}
    kept: Value | None = None
    for node in sorted(set(matched), key=lambda node: node._link.rank if node._link else 0, reverse=True):
        needed = [
            value
            for value in node.outputs
            if value not in olds and (value.is_public() or any(reader not in doomed for reader, _ in value.uses))
        ]
        if needed or not set(news).isdisjoint(node.outputs):
            doomed.discard(node)
            kept = kept or next(
                (v for v in needed if v.is_public() or any(r not in made and r not in doomed for r, _ in v.uses)), None
            )
        else:
            doomed.add(node)
    if kept is not None and len(made) >= len(doomed) + rule._shared:
        raise _DeclinedError(f"{kept.name!r} is used elsewhere too, so nothing would be saved")
    if (
        not made
        and matched[0].op_type == "Identity"
        and olds[0].is_public()
        and not news[0].can_take_name_in(olds[0].graph)
    ):
        raise _DeclinedError(f"the name {olds[0].name!r} has to stay")


def _settle(made: list[Node], olds: list[Value], news: Sequence[Value]) -> None:
    """A replacement for several nodes is written at the last of them. It moves up if a reader comes before that."""
    readers = [reader for old in olds for reader, _ in old.uses if reader not in made]
    late = [new.producer for new in news if new.producer is not None]
    if not any(reader.is_before(node) for reader in readers for node in late):
        return
    first = olds[0].producer
    assert first is not None
    for old in olds:
        first = old.producer if old.producer and old.producer.is_before(first) else first
    needed = [*(value for node in made for value in reads(node)), *news]
    if not all(value.producer is None or value.producer in made or value.producer.is_before(first) for value in needed):
        raise _DeclinedError("one result is used before the inputs of another exist")
    for node in made:
        node.move_before(first)


def explain(model: Model, rule: Rule, node: Node) -> str:
    """Tries a rule at one node of a model that may be changed."""
    root = next(root for root in model.roots if node.graph and node.graph.is_within(root))
    emitter = Emitter(model, root, cautious=True)
    emitter.inference.run()
    reasons: list[tuple[int, str]] = []
    if emitter.opset < rule._since:
        reasons.append((0, f"it needs opset {rule._since}"))
    for pattern in () if reasons else rule._patterns:
        for bindings in Matcher(emitter.inference, reasons).matches(pattern, node):
            label = node.label
            try:
                Rewriter(emitter, [rule])._apply(rule, pattern, bindings, 0)
                return f"{rule.name!r} applies at {label}."
            except _DeclinedError as declined:
                reasons.append((len(bindings) + 1, f"the pattern matches, but {declined}"))
    return f"{rule.name!r} does not apply at {node.label}: {max(reasons, key=lambda reason: reason[0], default=(0, 'no match'))[1]}."
