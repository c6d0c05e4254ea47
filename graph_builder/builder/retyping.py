"""For edits that change shapes on purpose: trying one on a copy first, and making the declarations follow it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graph_builder.emit.emitter import Emitter
from graph_builder.infer import Inference
from graph_builder.infer.declarations import redeclare
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import Value
from graph_builder.types import TensorType, Type, without_shape


def try_on_copy(emitter: Emitter, edit: Callable[[Model], object], what: str) -> None:
    """Raises if the edit would leave a node that provably cannot run, in the main graph, where no branch spares it."""
    trial = emitter.model.clone()
    originals = dict(zip(trial.graph, emitter.root, strict=True))
    edit(trial)
    inference = Inference(trial)
    inference.run()
    for node, error in inference.problems.items():
        if node in originals and originals[node] not in emitter.inference.problems:
            raise type(error)(f"{what}, {node.label} cannot run: {error}")


@contextmanager
def following_types(emitter: Emitter) -> Iterator[None]:
    """After the block, types are inferred anew, and what was declared for a value whose type changed follows it."""
    root = emitter.root
    # An output's name may pass to another value.
    before: dict[Value | str, Type | None] = {
        value.name if graph is root and value.is_graph_output() else value: value.type
        for graph in all_graphs(root)
        for value in graph.names.values()
        if value.declared is not None and not (graph is root and value.is_graph_input())
    }
    yield
    root.touch()
    emitter.cache.clear()  # it finds sizes by their symbols, in values that may have other shapes now
    emitter.refresh()
    for key, old in before.items():
        value = root.value(key) if isinstance(key, str) else key
        if value.declared is not None:
            redeclare_changes(value, old, value.type or without_shape(old))


def redeclare_changes(value: Value, old: Type | None, new: Type | None) -> None:
    """Declares the sizes in which `new` differs from `old`. The other axes keep their names."""
    declared = value.declared
    if new is old or declared is None:
        return
    redeclare(value, new)
    if type(old) is TensorType and type(new) is TensorType and value.declared is not None:
        axes = declared.type.tensor_type.shape.dim, value.declared.type.tensor_type.shape.dim
        if old.shape and new.shape and len(old.shape) == len(new.shape) == len(axes[0]):
            for was, now, old_size, new_size in zip(*axes, old.shape, new.shape, strict=True):
                if old_size == new_size:
                    now.CopyFrom(was)
                elif was.denotation:
                    now.denotation = was.denotation
