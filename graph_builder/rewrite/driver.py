"""One worklist for all rules.

A node is tried only against the rules whose pattern is rooted at its op, and is revisited only if a neighbour changed.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from functools import lru_cache

from graph_builder.emit.emitter import Emitter
from graph_builder.errors import RewriteError, some_of
from graph_builder.ir.node import Node
from graph_builder.ir.traversal import RecursiveGraphIterator
from graph_builder.rewrite.matcher import Bindings, Matcher, matched_nodes
from graph_builder.rewrite.patterns import Pattern
from graph_builder.rewrite.replacement import Change, replace
from graph_builder.rewrite.rule import Rule

_MOST_GENERATIONS = 200  # the longest chain of rewrites that each consume only the results of earlier ones
_MOST_READERS = 32  # an existing value with more consumers does not put them all back on the worklist
Listener = Callable[[Rule, Change, float], None]  # the float is the time taken, in seconds


class _Index:
    """An index of the patterns that could be rooted at a node, by its op and the ops of its inputs' producers."""

    def __init__(self, rules: Iterable[Rule], opset: int) -> None:
        self.by_root: dict[str, list[tuple[Rule, Pattern]]] = {}
        for rule in rules:
            for op_type, pattern in rule.patterns_at(opset):
                self.by_root.setdefault(op_type, []).append((rule, pattern))
        self._found: dict[tuple[str, ...], list[tuple[Rule, Pattern]]] = {}

    def at(self, node: Node) -> list[tuple[Rule, Pattern]]:
        ops = [node._op_type]
        for value in node.inputs:
            if value is not None and (value.producer or value._tensor):
                ops.append(value.producer._op_type if value.producer else "Constant")
        found = self._found.get(key := tuple(ops))
        if found is None:
            feeding = set(ops[1:])
            found = self._found[key] = [
                (rule, pattern)
                for rule, pattern in self.by_root[ops[0]]
                if pattern.feeding <= feeding and (not rule.after or not feeding.isdisjoint(rule.after))
            ]
        return found


_shared_index = lru_cache(maxsize=16)(_Index)  # not for users' rules, whose closures it would keep alive


class Rewriter:
    def __init__(self, emitter: Emitter, listener: Listener) -> None:
        self.emitter, self._listener = emitter, listener
        self._matcher = Matcher(emitter.inference)
        self._lineage: dict[Node, tuple[Rule, ...]] = {}  # the rules that led to a node
        self._spent: set[tuple[Rule, Node]] = set()  # pairs at which the rule would match forever
        self._users_rule_applied = False

    def run(self, rules: Iterable[Rule]) -> int:
        """Applies the rules to a fixed point, and returns the number of rewrites."""
        rules, count = tuple(rules), 0
        index = (_shared_index if all(rule.is_built_in for rule in rules) else _Index)(rules, self.emitter.opset)
        nodes = [node for node in RecursiveGraphIterator(self.emitter.root) if node._op_type in index.by_root]
        pending = dict.fromkeys(reversed(nodes))
        while pending:
            node, _ = pending.popitem()
            change = self._visit(node, index.at(node)) if node.graph is not None else None
            if change is not None:
                count += 1
                pending.update((each, None) for each in reversed(_affected(change)) if each._op_type in index.by_root)
        return count

    def _visit(self, node: Node, candidates: list[tuple[Rule, Pattern]]) -> Change | None:
        emitter, problems = self.emitter, self.emitter.inference.problems
        for rule, pattern in candidates:
            if (rule.screen and not rule.screen(node)) or (self._spent and (rule, node) in self._spent):
                continue
            for bindings in self._matcher.matches(pattern, node):
                if self._users_rule_applied and self._yields_to_user_rule(rule, bindings):
                    continue
                if problems and rule.is_built_in and not problems.keys().isdisjoint(matched_nodes(bindings)):
                    continue  # an invalid node is left for `check` to report
                started, expansions = time.perf_counter(), emitter.expansions
                change = replace(emitter, rule, pattern, bindings)
                if isinstance(change, Change):
                    # An op that the opset lacks is expanded, perhaps to the very pattern that it replaces.
                    expanded = change.made if emitter.expansions != expansions else []
                    self._spent.update((rule, each) for each in (node, *expanded) if each.graph is not None)
                    self._record_lineage(rule, change.made, change.removed or [node])
                    self._listener(rule, change, time.perf_counter() - started)
                    return change
        return None

    def _yields_to_user_rule(self, rule: Rule, bindings: Bindings) -> bool:
        """Whether this is a built-in rule that a user's rule has already undone here."""
        lineages = [self._lineage.get(node, ()) for node in matched_nodes(bindings)] if rule.is_built_in else []
        return any(
            rule in each and not all(later.is_built_in for later in each[each.index(rule) :]) for each in lineages
        )

    def _record_lineage(self, rule: Rule, made: list[Node], removed: list[Node]) -> None:
        """Detects non-termination.

        A rewrite that consumes an original node is progress; any other extends the lineage of its new nodes.
        """
        self._users_rule_applied |= not rule.is_built_in
        lineage = (*min((self._lineage.pop(node, ()) for node in removed), key=len), rule)
        if len(lineage) > _MOST_GENERATIONS:
            names = [each.name for each in dict.fromkeys(lineage[_MOST_GENERATIONS // 2 :])]
            several = f"the rules {some_of(names)} undo each other"
            what = several if len(names) > 1 else f"the rule {names[0]!r} matches its own result"
            raise RewriteError(f"{what}, so rewriting would never end. Let a rule decline with when=, or drop one.")
        self._lineage.update(dict.fromkeys(made, lineage))


def _affected(change: Change) -> list[Node]:
    """The nodes at which a rule may apply now, though none did before."""
    results = [value for value in change.results if value.producer in change.made or len(value.uses) < _MOST_READERS]
    single_use = [value for value in change.sources if len(value.uses) == 1]
    return [*change.made, *(reader for value in (*results, *single_use) for reader, _ in value.uses)]
