"""Transpose propagation. Models from TensorFlow need it, since they have two transposes around each convolution.

A region is a connected set of nodes that can work with their axes in another order. Where that leaves fewer
transposes at its edge, and moves no more elements, all of it is rewritten in that layout.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from graph_builder.infer.discontinuities import Rounding
from graph_builder.ir.graph import Graph
from graph_builder.ir.node import Node
from graph_builder.ir.splice import remove_if_unused, substitute
from graph_builder.ir.traversal import all_graphs
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.passes.context import Context
from graph_builder.passes.reviewed_versions import is_reviewed
from graph_builder.passes.transpose_plans import Perm, Permutable, inverse, permutable

_FIRST_OPSET = 7
_MOST_PERMS = 4  # that are tried for one region
_USUAL_SIZE = 32  # stands for a symbol, where numbers of elements are compared
_SMALL_COPY = 4096  # elements of a constant that may be stored in both orders
_QUANTIZATION = Trait.QUANTIZES | Trait.DEQUANTIZES

Region = dict[Node, Permutable]  # in the graph's order


def push_transposes(context: Context) -> None:
    emitter = context.emitter
    if emitter.opset >= _FIRST_OPSET and is_reviewed("Transpose", emitter.opset):
        for graph in list(all_graphs(emitter.root)):
            _Pusher(context, graph).run()
        emitter.undo_log.clear()


def _perm_of(node: Node | None) -> Perm | None:
    if node is None or node.op_type != "Transpose" or node.domain or node.outputs[0].shape is None:
        return None
    return tuple(node.attrs.get("perm", range(len(node.outputs[0].shape))[::-1]))


def _is_absorbed(transpose: Node) -> bool:
    """Whether a node only transposes the operands of a MatMul, which runtimes do at no cost."""
    perm = _perm_of(transpose) or ()
    swaps = perm == (*range(len(perm) - 2), len(perm) - 1, len(perm) - 2)
    return (
        swaps
        and not transpose.outputs[0].is_public()
        and all(node.op_type == "MatMul" for node, _ in transpose.outputs[0].uses)
    )


def _rank(value: Value) -> int:
    return len(value.shape or ())


def _elements(value: Value) -> int:
    return math.prod(size if isinstance(size, int) else _USUAL_SIZE for size in value.shape or ())


def _is_one_number(value: Value) -> bool:
    return set(value.shape or ()) <= {1}


def _data(node: Node, plan: Permutable) -> list[Value]:
    return [value for index in plan.layout.data if (value := node.inputs[index])]


class _Pusher:
    def __init__(self, context: Context, graph: Graph) -> None:
        self._context, self._emitter, self._graph = context, context.emitter, graph
        self._plans: dict[Node, Permutable | None] = {}
        self._seen: set[Node] = set()
        self._order = {node: index for index, node in enumerate(graph)}

    def run(self) -> None:
        for transpose in [node for node in self._graph if node.op_type == "Transpose"]:
            if (
                transpose.graph is None
                or not (perm := _perm_of(transpose))
                or transpose.inputs[0] is None
                or _is_absorbed(transpose)
            ):
                continue
            for start in [*self._neighbours(transpose.outputs[0]), *self._neighbours(transpose.inputs[0])]:
                if start not in self._seen and start.graph is not None:
                    self._improve(self._region_around(start, len(perm)), len(perm))

    def _plan(self, node: Node) -> Permutable | None:
        if node not in self._plans:
            usable = node in self._order and is_reviewed(node.op_type, self._emitter.opset)
            plan = permutable(node, self._emitter) if usable else None
            rounds = plan is not None and plan.layout.accumulates
            self._plans[node] = None if rounds and self._context.steps.near(node.outputs[0], Rounding.FUSED) else plan
        return self._plans[node]

    def _neighbours(self, value: Value) -> Iterator[Node]:
        """The nodes that can write or read a value in another order."""
        if value.producer and (plan := self._plan(value.producer)) and not plan.layout.dropped:
            yield value.producer
        for reader, index in value.uses:
            layout = plan.layout if (plan := self._plan(reader)) else None
            if layout and index in layout.data and _rank(reader.outputs[0]) + len(layout.dropped) == _rank(value):
                yield reader

    def _region_around(self, start: Node, rank: int) -> Region:
        found, crossed = [start], set[Value]()
        self._seen.add(start)
        for node in found:
            plan = self._plans[node]
            for value in (*_data(node, plan), *node.outputs) if plan else ():
                if _rank(value) == rank and value not in crossed and not value.tensor:
                    crossed.add(value)
                    fresh = [each for each in dict.fromkeys(self._neighbours(value)) if each not in self._seen]
                    self._seen.update(fresh)
                    found += fresh
        found.sort(key=self._order.__getitem__)
        return {node: plan for node in found if (plan := self._plans[node])}

    def _improve(self, region: Region, rank: int) -> None:
        perms: Counter[Perm] = Counter()
        for node, plan in region.items():
            before = [_perm_of(value.producer) for value in _data(node, plan)]
            after = [_perm_of(reader) for value in node.outputs for reader, _ in value.uses if self._adapts(reader)]
            perms.update(perm for perm in (*before, *(each and inverse(each) for each in after)) if perm)
        if perms.total() < 2 and not any(plan.layout.dropped for plan in region.values()):
            return  # a single transpose could only be moved
        choices = []
        for perm in islice((perm for perm, _ in perms.most_common() if len(perm) == rank), _MOST_PERMS):
            suited = {node: plan for node, plan in region.items() if plan.suits(perm)}
            behind = self._behind_transposes(suited, perm)
            for part in (suited, behind) if 0 < len(behind) < len(suited) else (suited,):
                nodes, elements = self._savings(part, perm)
                if nodes > 0 and elements >= 0:
                    choices.append((nodes, part, perm))
        if choices:
            self._permute(*max(choices, key=lambda choice: choice[0])[1:])

    def _behind_transposes(self, region: Region, perm: Perm) -> Region:
        """The part of a region that needs no new transpose in front of it."""
        part: Region = {}
        for node, plan in region.items():
            if all(
                value.producer in part or _perm_of(value.producer) == perm or self._is_free(value, region)
                for value in _data(node, plan)
            ):
                part[node] = plan
        return part

    def _is_free(self, value: Value, region: Region) -> bool:
        """Whether it can be had in another order without a node."""
        tensor = self._emitter.model.constant(value)
        if tensor is None or tensor.stored_in:
            return _is_one_number(value)
        return tensor.size <= _SMALL_COPY or (not value.is_public() and all(node in region for node, _ in value.uses))

    def _savings(self, region: Region, perm: Perm) -> tuple[int, int]:
        """In nodes, and in elements that are moved."""
        saved: list[tuple[int, Value]] = []
        sources = dict.fromkeys(value for node, plan in region.items() for value in _data(node, plan))
        for value in sources:
            inside = region.get(value.producer) if value.producer else None
            if (inside and not inside.layout.dropped) or self._is_free(value, region):
                continue
            own = _perm_of(value.producer) if _rank(value) == len(perm) else None
            if own and value.producer and (source := value.producer.inputs[0]) and source.producer in region:
                return 0, 0  # it reads its own results in both orders
            goes = bool(own) and not self._is_needed_outside(value, region)
            saved.append((goes - (own != perm) - (_rank(value) < len(perm)), value))
        for node, plan in region.items():
            back = plan.output_perm(perm)
            for value in node.outputs if back != tuple(sorted(back)) else ():
                undone = sum(
                    _perm_of(reader) == inverse(back)
                    and self._adapts(reader)
                    and not (value.is_public() and reader.outputs[0].is_public())
                    for reader, _ in value.uses
                )
                stays = self._is_needed_outside(value, {} if plan.layout.dropped else region, adapting=True)
                saved.append((undone - stays, value))
        adds_one = any(count < 0 for count, _ in saved)
        if adds_one and any(has(node, _QUANTIZATION) for node in region):
            return 0, 0  # a new transpose could separate an operator from its quantize and dequantize nodes
        hidden = sum(plan.transposes_inside(perm) * _elements(node.outputs[0]) for node, plan in region.items())
        return sum(count for count, _ in saved), sum(count * _elements(value) for count, value in saved) - hidden

    def _is_needed_outside(self, value: Value, region: Region, adapting: bool = False) -> bool:
        """With `adapting`, readers that `_adapt` takes care of do not count."""
        return value.is_public() or any(
            (reader not in region or index not in region[reader].layout.data)
            and not (adapting and self._adapts(reader))
            for reader, index in value.uses
        )

    def _adapts(self, reader: Node) -> bool:
        is_ours = reader.graph is self._graph and not reader.domain and reader not in self._emitter.inference.problems
        return is_ours and ((_perm_of(reader) is not None and not _is_absorbed(reader)) or reader.op_type == "Shape")

    def _permute(self, region: Region, perm: Perm) -> None:
        """Each node in turn is put between transposes. Those between two such nodes cancel."""
        permuted: dict[Value, Value] = {}
        transposes: list[Value] = []
        for node, plan in region.items():
            plan.call.inputs = node.inputs  # of which some have been replaced by now
            data = _data(node, plan)
            with self._emitter.inserting_before(node):
                for value in data:
                    permuted[value] = permuted.get(value) or self._permuted(value, perm)
                news = plan.write(self._emitter, [permuted[value] for value in data], perm)
                backs = [self._transposed(new, plan.output_perm(perm)) for new in news]
            self._take_place(node, news, backs)
            transposes += backs
        for transpose in transposes:
            for reader in [
                reader for reader, _ in transpose.uses if _perm_of(transpose.producer) and self._adapts(reader)
            ]:
                self._adapt(reader, transpose)
        remove_if_unused(transposes)
        self._context.forget_steps()

    def _take_place(self, node: Node, news: Sequence[Value], results: Sequence[Value]) -> None:
        made = {value.producer for value in (*news, *results) if value.producer}
        for each in made:
            each.annotate_like(node)
        if news and news[0].producer:
            news[0].producer.name = node.name
        olds = node.outputs
        substitute(olds, results, made)
        remove_if_unused(olds)

    def _adapt(self, reader: Node, transpose: Value) -> None:
        """A transpose or a `Shape` of a transpose reads what was there before that."""
        emitter, (old,), back = self._emitter, reader.outputs, _perm_of(transpose.producer)
        assert back and transpose.producer
        with emitter.inserting_before(reader):
            mark = emitter.mark()
            if perm := _perm_of(reader):
                new = self._transposed(transpose, perm)
            else:
                axes = list(back[reader.attrs.get("start") : reader.attrs.get("end")])
                new = emitter.op(
                    "Gather", emitter.op("Shape", transpose.producer.inputs[0]), emitter.literal(axes, old.elem_type)
                )
        substitute([old], [new], set(emitter.made_since(mark)))
        remove_if_unused([old])

    def _permuted(self, value: Value, perm: Perm) -> Value:
        if _is_one_number(value) and _perm_of(value.producer) is None:
            return value
        missing, tensor = len(perm) - _rank(value), self._emitter.model.constant(value)
        if tensor and not tensor.stored_in:
            return self._emitter.literal(tensor.numpy().reshape((1,) * missing + tensor.shape).transpose(inverse(perm)))
        whole = self._emitter.op("Unsqueeze", value, axes=list(range(missing))) if missing else value
        return self._transposed(whole, inverse(perm))

    def _transposed(self, value: Value, perm: Perm) -> Value:
        if (first := _perm_of(value.producer)) and value.producer and (source := value.producer.inputs[0]):
            value, perm = source, tuple(first[axis] for axis in perm)
        return value if perm == tuple(sorted(perm)) else self._emitter.op("Transpose", value, perm=perm)
