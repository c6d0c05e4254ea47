"""`IRBuilder`: inserts checked nodes into a model, and can roll them back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from graph_builder.dims import Size
from graph_builder.emit.checked_calls import CheckedCalls
from graph_builder.emit.cursor import Cursor
from graph_builder.emit.namer import Namer
from graph_builder.emit.undo_log import UndoLog
from graph_builder.emit.value_cache import ValueCache
from graph_builder.errors import GraphError, LimitError
from graph_builder.infer import Inference
from graph_builder.infer.declarations import contradicted
from graph_builder.ir import name_resolution
from graph_builder.ir.graph import Function, Graph
from graph_builder.ir.model import MAX_CALL_DEPTH, Model, check_nesting
from graph_builder.ir.node import SCOPE_KEY, Node, blank
from graph_builder.ir.origin import FROM_FILE, Author, Origin, users_origin
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import GENERATED, LOADED, Value
from graph_builder.ops.call import Fact
from graph_builder.tensors import Tensor
from graph_builder.types import Array, Type

Mark = tuple[int, int]
Names = Sequence[str] | None  # the names of a call's outputs; None generates them
Outputs = int | Names
_VERBATIM, _VARS = Author.VERBATIM, Author.VARS  # a global is quicker to read than a member


class IRBuilder(ABC):
    """Passes write through a `conservative` builder, which trusts no declared size and never reruns inference itself.

    Literals and lowering emit calls, and a call needs both. To break that cycle they depend on this abstract class,
    which `Emitter` implements.
    """

    def __init__(self, model: Model, root: Graph | None = None, conservative: bool = False) -> None:
        self.model = model
        self.root = root or model.graph
        self.inference = Inference(model, self.root, conservative)
        self.cursor = Cursor(self.root)
        self.undo_log = UndoLog()
        self.namer = Namer()
        if conservative:  # passes insert into subgraphs whose names exist already
            self.namer.reserved.update(name for graph in all_graphs(self.root)[1:] for name in graph.names)
        self.value_cache = ValueCache()
        self.checked = CheckedCalls()
        self.needs_types = not conservative and bool(self.root.names)  # a loaded model is inferred on first use
        self.revision = 0  # incremented whenever values may have changed
        self.unchecked: dict[Node, None] = {}  # nodes with a forward reference
        self.fixed_sizes: dict[str, Size] = {}  # symbols that `specialize` has fixed
        self.examples: dict[Value, Array] = {}  # example arrays for the inputs
        self.open_domains: set[str] = set()  # domains whose version the user did not choose, so it may be raised
        self.lowers_at_any_opset = False  # if false, calls are lowered only to recent opsets
        self.origin = FROM_FILE.derived() if conservative else None  # of new nodes; None asks for the user's line
        self._origins: dict[int, Origin] = {}
        self.captures: dict[Value, Value] = {}  # see `captured`
        self.expansions = 0  # counts the calls that were expanded into their operators' bodies
        self._inferred_at = -1 if self.needs_types else self.root.edits

    @abstractmethod
    def call(
        self, domain: str, op_type: str, operands: Sequence[Any], keywords: dict[str, Any], outputs: Outputs = None
    ) -> Sequence[Value]: ...

    @abstractmethod
    def literal(self, literal: Any, elem_type: int = 0) -> Value: ...

    def op(self, op_type: str, *operands: Any, **keywords: Any) -> Value:
        """A call of a standard op that has one output."""
        return self.call("", op_type, operands, keywords)[0]

    def cast(self, value: Value, elem_type: int) -> Value:
        return value if value.elem_type == elem_type else self.op("Cast", value, to=elem_type)

    def with_type_stated(self, value: Value, type_: Type | None) -> None:
        """Annotates a value with a type that inference cannot derive."""
        previous = value.type, value.stated

        def undo() -> None:
            value._type, value.stated = previous

        value.stated = type_
        self.inference.assign(value, value.type, value.content)
        self.undo_log.append(undo)

    @property
    def graph(self) -> Graph:
        """The graph that nodes are inserted into: `root`, or a subgraph of it."""
        return self.cursor.graph

    @property
    def scope(self) -> str:
        return self.namer.scope

    def inserting_before(self, node: Node) -> AbstractContextManager[None]:
        """For nodes that replace `node` or prepare its inputs. They inherit its origin."""
        return _InsertionBefore(self, node)

    @property
    def opset(self) -> int:
        return self.inference.opset()

    @property
    def is_stale(self) -> bool:
        """Whether the graph was edited since its types were inferred. Passes maintain types themselves."""
        return self._inferred_at != self.root.edits and self.cursor.depth == 0 and not self.inference.conservative

    def ensure_types(self) -> None:
        """Infers a loaded model's types, once."""
        if self.needs_types:
            self.refresh()

    def refresh(self) -> None:
        """Brings the types up to date. After edits, declarations that are provably wrong are corrected."""
        if self.is_stale:
            self.needs_types = False
            self.revision += 1
            self.inference.run()
            for value, _ in list(contradicted(self.inference)) if self.root.edits else ():
                if value.flags & LOADED:
                    value.declare(value.type)
            self._inferred_at = self.root.edits

    def invalidate(self) -> None:
        """Drops cached inference results and checked calls. Call it after the opsets or the functions change."""
        self.checked.clear()
        self.inference.forget()
        self._inferred_at = -1

    @contextmanager
    def preserving_types(self) -> Iterator[None]:
        """Wraps edits that keep every inferred type valid, so that they do not trigger inference."""
        fresh = self._inferred_at == self.root.edits
        yield
        if fresh:
            self._inferred_at = self.root.edits

    def mark(self) -> Mark:
        return len(self.undo_log), self.namer.serial

    def rollback(self, mark: Mark) -> None:
        """Undoes everything that was written since the mark."""
        length, self.namer.serial = mark
        with self.preserving_types():
            self.undo_log.undo_from(length, self.inference.symbols)
        forward_refs = self.root.forward_refs
        for name in [name for name, value in forward_refs.items() if not value.is_needed() and not value.stated]:
            del forward_refs[name]

    @contextmanager
    def atomic(self) -> Iterator[Mark]:
        mark = self.mark()
        try:
            yield mark
        except BaseException:
            self.rollback(mark)
            raise

    def prune(self, mark: Mark, keep: Sequence[Value]) -> None:
        """Removes what was written since the mark and is not needed for `keep`."""
        self.undo_log.prune_from(mark[0], keep, self.inference.symbols)

    def made_since(self, mark: Mark) -> list[Node]:
        return self.undo_log.nodes_from(mark[0])

    def fresh_name(self, word: str) -> str:
        return self.namer.fresh(word, self.root)

    def claim(self, name: str) -> str:
        """Frees a name for the user. A value that has it as a generated name is renamed."""
        if not isinstance(name, str) or not name:
            raise GraphError(f"a name is a non-empty string, not {name!r}.")
        holder = name_resolution.find(self.graph, name)
        if holder is not None and holder.flags & GENERATED and not holder.is_public():
            self.rename(holder, self.fresh_name("value"), GENERATED)
        elif holder is not None:
            of_type = f" of type {holder.type}" if holder.type else ""
            raise GraphError(f"the name {name!r} is given twice: it already stands for a value{of_type}.")
        return name

    def rename(self, value: Value, name: str, flags: int = 0) -> None:
        """Renames a value, as a step that can be undone."""
        old_name, old_flags = value.name, value.flags & GENERATED

        def apply(name: str, flags: int) -> None:
            with self.preserving_types():
                value.name = name
            value.flags |= flags

        apply(name, flags)
        self.undo_log.append(lambda: apply(old_name, old_flags))

    def lookup(self, name: str) -> Value | None:
        """The value that a name stands for, if it is defined. Raises for one that the optimizer removed."""
        value = name_resolution.find(self.graph, name)
        if (
            value is None
            and name in self.namer.former
            and name not in self.root.forward_refs
            and self.root is self.model.graph
        ):
            value = self.namer.former[name]
            if not value.is_defined():
                raise removed_error(name)
        return value

    def can_read(self, value: Value) -> bool:
        return value.is_defined() and self.graph.is_within(value.graph)

    def add_initializer(self, value: Value, word: str = "cst") -> Value:
        """Stores a value that has a tensor. Subgraphs read theirs from the root, unless the user names them."""
        graph = self.cursor.graph if value._name else self.root
        if not value._name:
            value._name = self.namer.fresh(word, self.root)
            value.flags |= 0 if self.namer.stem else GENERATED
        graph.initializers.add(value)
        self.undo_log.append(value)
        return value

    def constant(self, tensor: Tensor, name: str = "") -> Value:
        value = self.value_cache.value_of(tensor, name)
        if name in self.cursor.graph.forward_refs:
            made, value = value, self.graph.forward_refs.pop(name)
            value._tensor, value._type, value.content = tensor, made.type, made.content
            self.note_readers(value)
        return self.add_initializer(value)

    def add_node(
        self,
        domain: str,
        op_type: str,
        inputs: tuple[Value | None, ...],
        attrs: dict[str, Any],
        facts: Sequence[Fact],
        names: Names,
    ) -> Node:
        """Inserts a checked node, with the inferred types and contents of its outputs."""
        cursor, namer = self.cursor, self.namer
        graph = cursor.graph
        outputs: list[Value] = []
        is_open = False  # whether a type needs fresh symbols, or must be merged with a declaration
        for type_, content in facts:
            if names is None:
                value = Value(namer.fresh(op_type.lower(), self.root), type_)
                if not namer.stem:
                    value.flags = GENERATED
            elif (name := names[len(outputs)]) and name not in graph.forward_refs:
                value = Value(name, type_)
            else:
                value = name_resolution.define(graph, name)
                self.note_readers(value)
                value._type = type_
                is_open |= value.stated is not None or value.declared is not None
            value.content = content
            if type_ is not None and type_.has_gaps:
                is_open = True
            outputs.append(value)
        node = blank().wire(op_type, domain, inputs, attrs, tuple(outputs))
        node.origin = self.origin or users_origin(_VERBATIM if namer.stem else _VARS, self._origins)
        if namer.scope and outputs:
            node.name = outputs[0]._name if names is None else self.fresh_name(op_type.lower())
            node.metadata[SCOPE_KEY] = self.scope[:-1]
        graph.attach(node, cursor.anchor)
        self.undo_log.append(node)
        if is_open:
            for value in outputs:
                self.inference.assign(value, value.type, value.content)
        return node

    def note_readers(self, value: Value) -> None:
        """Marks the nodes that read a value as a forward reference, since they were inferred without its type."""
        if value._uses:
            self.unchecked.update((node, None) for node, _ in value.uses)
            self.graph.touch()

    def place(self, node: Node) -> None:
        """Inserts an existing node, without checking it."""
        self.graph.attach(node, self.cursor.anchor)
        self.undo_log.append(node)
        self.inference.node(node)

    def import_opset(self, domain: str, version: int) -> None:
        for opsets in (self.inference.opsets, self.model.opsets):
            old = opsets.get(domain)
            if old != version and (old is None or opsets is self.inference.opsets):
                opsets[domain] = version
                self.undo_log.append(lambda o=opsets, old=old: self._restore_opset(o, domain, old))  # type: ignore[misc]
                if old is not None:
                    self.invalidate()

    def _restore_opset(self, opsets: dict[str, int], domain: str, version: int | None) -> None:
        opsets.pop(domain) if version is None else opsets.update({domain: version})
        self.invalidate()

    def add_function(self, function: Function) -> None:
        self.model.functions[function.key] = function
        self.undo_log += [lambda: self.inference.forget(), lambda: self.model.functions.pop(function.key)]
        for domain, version in {function.domain: 1, **function.opsets}.items():
            if domain not in self.model.opsets:
                self.model.opsets[domain] = version
                self.undo_log.append(lambda d=domain: self._restore_opset(self.model.opsets, d, None))  # type: ignore[misc]

    def add_input(self, name: str, type_: Type | None) -> Value:
        """An input of the subgraph or function that is being written."""
        value = Value(name)
        self.graph.inputs.add(value)
        self.inference.assign(value, type_, source=True)
        return value

    def captured(self, outer: Value) -> Value:
        """The further input through which the function that is being written reads a weight from outside."""
        if outer not in self.captures:
            value = self.captures[outer] = Value(self.root.fresh_name("weight"))
            self.root.inputs.add(value)
            self.inference.assign(value, outer.type, source=True)
        return self.captures[outer]

    def new_subgraph(self, name: str) -> Graph:
        check_nesting(self.cursor.depth + 1)
        graph = Graph(name=name)
        graph.around = self.graph
        self.undo_log.append(graph.discard)
        return graph

    @contextmanager
    def inside(self, graph: Graph) -> Iterator[None]:
        """Moves the insertion point to the end of a subgraph."""
        try:
            with self.cursor.at(graph, deeper=True), self.namer.using(self.scope, ""):
                yield
        finally:
            if graph is not self.graph:
                name_resolution.close(graph, self.graph)

    @contextmanager
    def function_body(self, function: Function) -> Iterator[None]:
        """Moves the insertion point into a function, which is isolated from the enclosing graph."""
        if self.cursor.depth >= MAX_CALL_DEPTH:
            raise LimitError(
                f"calls of the function {function.name!r} nest past the limit of {MAX_CALL_DEPTH}. "
                "ONNX has no recursion: use gb.while_loop."
            )
        outer = self.root, self.cursor, self.inference, self.value_cache, self.checked, self._inferred_at
        undo_log, self.undo_log = self.undo_log, UndoLog()
        captures, self.captures = self.captures, {}
        self.root, self.cursor = function, Cursor(function, self.cursor.depth + 1)
        self.inference, self.value_cache, self.checked = Inference(self.model, function), ValueCache(), CheckedCalls()
        try:
            with self.namer.afresh():
                yield
        finally:
            undo_log += filter(callable, self.undo_log)  # keeps the undo steps for added opsets and functions
            self.undo_log, self.captures = undo_log, captures
            self.root, self.cursor, self.inference, self.value_cache, self.checked, self._inferred_at = outer


class _InsertionBefore:
    """A class, since rules enter one for each match, and a generator costs five times as much."""

    __slots__ = ("_builder", "_node", "_saved")

    def __init__(self, builder: IRBuilder, node: Node) -> None:
        self._builder, self._node = builder, node

    def __enter__(self) -> None:
        builder, cursor, node = self._builder, self._builder.cursor, self._node
        assert node.graph is not None
        self._saved = builder.origin, cursor.graph, cursor.anchor
        builder.origin, cursor.graph, cursor.anchor = node.origin.derived(), node.graph, node

    def __exit__(self, *error: object) -> None:
        cursor = self._builder.cursor
        self._builder.origin, cursor.graph, cursor.anchor = self._saved


def removed_error(name: str) -> GraphError:
    return GraphError(
        f"{name!r} was removed from the graph, by optimize() or by an edit. "
        "Make it an output before optimizing, or use to_onnx(), which leaves the builder as it is."
    )
