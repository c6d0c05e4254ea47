"""Supports edits that may change shapes: dry runs on a copy, and keeping declared types up to date.

`_DeclaredTypes` takes a snapshot of the types before an edit, and redeclares those that changed after it. Runtimes
share buffers between values whose declared symbols agree, so a stale symbol can make a run fail.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graph_builder.dims import same
from graph_builder.emit.emitter import Emitter
from graph_builder.emit.expansion import expand_composites
from graph_builder.errors import GraphBuilderError
from graph_builder.infer import Inference
from graph_builder.ir.graph import Graph
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import LOADED, Value
from graph_builder.types import TensorType, Type, without_shape


class _DeclaredTypes:
    """A snapshot of the types of the chosen values that have a declaration, except the main graph's inputs."""

    def __init__(self, root: Graph, chosen: Callable[[Value], object] = bool) -> None:
        self._root = root
        # Outputs are keyed by name, since an edit may transfer the name to another value.
        self._types: dict[Value | str, Type | None] = {
            value.name if graph is root and value.is_graph_output() else value: value.type
            for graph in all_graphs(root)
            for value in graph.names.values()
            if value.declared is not None and not (graph is root and value.is_graph_input()) and chosen(value)
        }

    def __bool__(self) -> bool:
        return bool(self._types)

    def follow(self, chosen: Callable[[Value], object] = bool) -> None:
        """Redeclares the values whose types changed. Call it after inference has run again."""
        for key, old in self._types.items():
            value = self._root.names.get(key) if isinstance(key, str) else key
            if value is not None and chosen(value):
                redeclare_changes(value, old, value.type or without_shape(old))


def _is_inner(value: Value) -> bool:
    return not value.is_graph_input() and not value.is_graph_output()


class BuilderEmitter(Emitter):
    """A builder's emitter. When an edit changes a loaded value's shape, it updates the type that the file declared."""

    is_sorted = False  # cleared by edits that may break the order, so that a series of `replace` sorts once
    _snapshot: _DeclaredTypes | None = None

    def snapshot_types(self) -> None:
        """Call before an edit that infers types incrementally, after which `refresh` could not detect what changed."""
        self.ensure_types()
        if self._snapshot is None:
            self._snapshot = _DeclaredTypes(self.model.graph, _is_inner)

    def sync_declarations(self) -> None:
        """Updates the declarations that changed since `snapshot_types`."""
        snapshot, self._snapshot = self._snapshot, None
        if snapshot:
            self.refresh()
            snapshot.follow(_is_inner)

    def sync_edits(self) -> None:
        """Updates the declarations after edits. Call it before passes run, since they overwrite the old types."""
        if not self.needs_types:
            self.refresh()

    def remember_names(self) -> None:
        """Call before removing values, so that a user's name or Var leads to the replacement or to a clear error."""
        self.undo_log.clear()
        self.revision += 1
        self.namer.former.update(self.root.names)
        self.namer.successors.update((value, name) for name, value in self.root.names.items())

    def expand_composites(self) -> None:
        """For a caller that goes on to read or change standard nodes, unless a subgraph is being written."""
        if self.model.has_composites and self.graph is self.model.graph:
            self.sync_edits()
            self.remember_names()
            expand_composites(self.model, reserved=[*self.namer.reserved, *self.namer.former])
            self.value_cache.clear()
            self.invalidate()
            self.needs_types = True

    def refresh(self) -> None:
        if not self.is_stale:
            return
        self.is_sorted = False
        before = not self.needs_types and _DeclaredTypes(self.root, lambda value: value.flags & LOADED and value.type)
        super().refresh()
        if before:
            before.follow(lambda value: value.shape is not None)


def keeps_types(emitter: Emitter, source: Value, target: Value) -> bool:
    """Whether replacing `source` with `target` leaves every type unchanged. Only direct consumers are checked."""
    inference = emitter.inference
    is_alike = target.type is source.type and same(target.content, source.content)
    if is_alike and inference.small_constant(source) is None:
        return True
    if source.is_public() and not is_alike:
        return False
    for node in dict.fromkeys(node for node, _ in source.uses):
        if node.subgraphs:
            return False
        try:
            before, after = (
                inference.facts(node.domain, node.op_type, inputs, node.attrs, len(node.outputs), node.overload)
                for inputs in (node.inputs, [target if value is source else value for value in node.inputs])
            )
        except GraphBuilderError:
            return False
        if not same(before, after):
            return False
    return True


def try_on_copy(emitter: Emitter, edit: Callable[[Model], object], what: str) -> None:
    """Dry-runs an edit on a copy, and raises if it makes a node of the main graph provably invalid.

    Nodes in subgraphs do not count, since they may never run.
    """
    trial = emitter.model.clone()
    originals = dict(zip(trial.graph, emitter.root, strict=True))
    edit(trial)
    inference = Inference(trial)
    inference.run()
    for node, error in inference.problems.items():
        if node in originals and originals[node] not in emitter.inference.problems:
            raise type(error)(f"{what}, {node.label} cannot run: {error}")


@contextmanager
def updating_declarations(emitter: Emitter) -> Iterator[None]:
    """After the block, reruns inference and updates the declaration of each value whose type changed."""
    before = _DeclaredTypes(emitter.root)
    yield
    emitter.root.touch()
    emitter.value_cache.clear()  # it caches sizes by symbol, in values whose shapes may have changed
    emitter.refresh()
    before.follow()


def redeclare_changes(value: Value, old: Type | None, new: Type | None) -> None:
    """Declares the sizes in which `new` differs from `old`. The other axes keep their names."""
    declared = value.declared
    if new is old or declared is None:
        return
    value.declare(new)
    if type(old) is TensorType and type(new) is TensorType and value.declared is not None:
        axes = declared.type.tensor_type.shape.dim, value.declared.type.tensor_type.shape.dim
        if old.shape and new.shape and len(old.shape) == len(new.shape) == len(axes[0]):
            for was, now, old_size, new_size in zip(*axes, old.shape, new.shape, strict=True):
                if same(old_size, new_size):
                    now.CopyFrom(was)
                elif was.denotation:
                    now.denotation = was.denotation
