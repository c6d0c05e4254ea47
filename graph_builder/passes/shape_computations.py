"""Rebuilds symbolic shape computations from their inferred values, and shares the equal ones.

However an exporter got to `[batch, seq, 4, 8]`, it is the first two sizes of some tensor, and two numbers. Each such
vector is built once, from the longest runs of sizes that one tensor has, and the old chain is left for removal.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from onnx import TensorProto

from graph_builder.dims import Dim, same
from graph_builder.emit.emitter import Emitter
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.types import TensorType

_MOST_SOURCES = 8  # kept for one size
_FIRST_OPSET = 9


def share_shape_computations(emitter: Emitter) -> None:
    if emitter.opset >= _FIRST_OPSET:
        _Sharer(emitter).graph(emitter.root)
        emitter.undo_log.clear()


def _is_symbolic(value: Value | None) -> bool:
    return bool(value and value.content and value.producer and None not in value.content)


def _is_intermediate(value: Value) -> bool:
    return _is_symbolic(value) and not value.is_public()


def _piece_key(content: tuple[Any, ...], scalar: bool) -> tuple[TensorType, tuple[Any, ...]]:
    return TensorType(TensorProto.INT64, () if scalar else (len(content),)), content


class _Sharer:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._sources: dict[Any, dict[tuple[Any, ...], Value]] = {}  # by size: tensors that have it, one for each shape
        self._known: dict[Any, Value] = {}  # by type and content: the value that is kept

    def graph(self, graph: Graph) -> None:
        for value in graph.inputs:
            self._offer(value)
        for node in graph:
            if node._op_type == "Shape" and node.inputs and node.inputs[0]:
                self._offer(node.inputs[0])
            if any(map(_is_symbolic, node.inputs)) and not all(map(_is_intermediate, node.outputs)):
                self._settle_inputs(node)
            for subgraph in node.subgraphs:
                self.graph(subgraph)

    def _offer(self, value: Value) -> None:
        for size in value.shape or ():
            sources = self._sources.setdefault(size, {}) if isinstance(size, Dim) else None
            if sources is not None and len(sources) < _MOST_SOURCES:
                held = sources.get(value.shape or ())
                if held is None or not (value.graph and value.graph.is_within(held.graph)):
                    sources[value.shape or ()] = value

    def _settle_inputs(self, consumer: Node) -> None:
        """Makes a node read the kept value for each shape computation. One that cannot be rebuilt is kept as it is."""
        pending = [consumer]
        while pending:
            node = pending.pop()
            for index, old in enumerate(node.inputs):
                if old is None or not _is_symbolic(old) or node.graph is None:
                    continue
                with self._emitter.inserting_before(node):
                    new = self._kept((old.type, old.content)) or self._rebuilt(old)
                if new is None or new is old:
                    if new is None and old.producer:
                        pending.append(old.producer)
                    self._known[old.type, old.content] = old
                else:
                    node.replace_input(index, new)
                    remove_if_unused([old])

    def keeps(self, value: Value) -> bool:
        return self._known.get((value.type, value.content)) is value

    def _kept(self, key: Any) -> Value | None:
        value = self._known.get(key)
        return value if value is not None and self._emitter.cursor.follows(value) else None

    def _rebuilt(self, old: Value) -> Value | None:
        """A new value with the same content, or the old one if its chain is as short and so can stay."""
        content, emitter = old.content or (), self._emitter
        if old.elem_type != TensorProto.INT64 or len(old.shape or ()) > 1:
            return None
        runs = self._runs(content)
        if runs is None:
            return None
        missing = {run for run, source, _ in runs if source and not self._kept(_piece_key(run, old.shape == ()))}
        if (least := len(missing) + (len(runs) > 1)) and self._is_as_short(old, least):
            return None
        mark = emitter.mark()
        pieces = [self._piece(*run, scalar=old.shape == ()) for run in runs]
        new = pieces[0] if len(pieces) == 1 else emitter.op("Concat", *pieces, axis=0)
        made = emitter.made_since(mark)
        if made and self._is_as_short(old, len(made)):
            emitter.rollback(mark)
            return None
        for node in made:
            node.annotate_like(old.producer or node)
        self._known[old.type, content] = new
        return new

    def _is_as_short(self, old: Value, count: int) -> bool:
        """Whether no more than `count` nodes that are not kept anyway compute the old value."""
        return len(ancestry([old], _Boundary(self, 2 * count + 2))[0]) <= count

    def _runs(self, content: Sequence[Any]) -> list[tuple[tuple[Any, ...], Value | None, list[int]]] | None:
        """The content in runs: numbers, or sizes with the tensor that has them and their axes in it."""
        runs: list[tuple[tuple[Any, ...], Value | None, list[int]]] = []
        rest = tuple(content)
        while rest:
            best, source = tuple(takewhile(lambda item: isinstance(item, int), rest)), None
            for shape, value in self._sources.get(rest[0], {}).items():
                run = tuple(takewhile(set(shape).__contains__, rest))
                if len(run) > len(best) and same(value.shape, shape) and self._emitter.cursor.follows(value):
                    best, source = run, value
            if not best and self._kept((TensorType(TensorProto.INT64, (1,)), rest[:1])) is None:
                return None
            best = best or rest[:1]
            sizes = source.shape if source else None
            axes = {size: axis for axis, size in reversed(list(enumerate(sizes or ())))}
            runs.append((best, source, [axes[size] for size in best] if sizes and not same(sizes, best) else []))
            rest = rest[len(best) :]
        return runs

    def _piece(self, content: tuple[Any, ...], source: Value | None, axes: list[int], scalar: bool) -> Value:
        emitter = self._emitter
        key = _piece_key(content, scalar)
        piece = self._kept(key)
        if piece is not None:
            return piece
        if source is None:
            vector = (
                self._kept((TensorType(TensorProto.INT64, (1,)), content))
                if scalar and isinstance(content[0], Dim)
                else None
            )
            return (
                emitter.op("Squeeze", vector, axes=[0])
                if vector
                else emitter.literal(content[0] if scalar else list(content))
            )
        if not axes and not scalar:
            piece = emitter.op("Shape", source)
        elif emitter.opset >= 15 and not scalar and axes == list(range(axes[0], axes[-1] + 1)):
            piece = emitter.op("Shape", source, start=axes[0], end=axes[-1] + 1)
        else:
            whole = self._piece(source.shape or (), source, [], scalar=False)
            piece = emitter.op("Gather", whole, (axes or [0])[0] if scalar else axes)
        self._known[key] = piece
        return piece


class _Boundary:
    """Where the walk back from a shape value stops: at tensors, at kept values, or after enough steps."""

    def __init__(self, sharer: _Sharer, steps: int) -> None:
        self._sharer, self._steps = sharer, steps

    def __contains__(self, value: Any) -> bool:
        if not _is_symbolic(value) or self._sharer.keeps(value):
            return True
        self._steps -= 1
        return self._steps < 0
