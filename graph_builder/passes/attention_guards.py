"""Guards each fused `Attention` where onnxruntime's kernel would not do what the separate nodes did.

The kernel refuses empty tensors. So an axis that is empty gets one element, and the result is cut back. A cache is too
large to copy for that, so a node that keeps one goes into an `If`. Sizes that provably are not 0 need no guard.

In version 1.23, it gives NaN for a query whose mask is -inf throughout. Where zeros are due, a factor makes them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Size, at_least, known_in, same
from graph_builder.dsl.control import cond
from graph_builder.dsl.var import Var
from graph_builder.ir.node import Node
from graph_builder.ir.splice import substitute
from graph_builder.ir.traversal import all_graphs
from graph_builder.passes.context import Context
from graph_builder.passes.queries import sizes_of
from graph_builder.passes.rules.typed_op import op

_MaybeZero = tuple[Size | None, ...]  # a shape, with None for each size that is at least 1


def guard_attention(context: Context) -> None:
    for graph in list(all_graphs(context.emitter.root)):
        guard = _Guard(context)
        for node in [node for node in graph if node in context.fused_attention]:
            guard.apply(node)
    context.emitter.undo_log.clear()


def _maybe_zero(x: Var) -> _MaybeZero:
    return tuple(None if at_least(size, 1) else size for size in sizes_of(x))


def _may_be_empty(x: Var | None) -> bool:
    return x is not None and any(size is not None for size in _maybe_zero(x))


def _lowest(x: Var) -> float:
    return float(np.finfo(x.dtype).min)


def _call(node: Node, inputs: Sequence[Any]) -> Sequence[Var]:
    results = op.Attention(*inputs, outputs=len(node.outputs), **node.attrs)
    return results if isinstance(results, tuple) else [results]


class _Guard:
    """For the nodes of one graph, in their order. They share what is computed from sizes."""

    def __init__(self, context: Context) -> None:
        self._context, self._emitter = context, context.emitter
        self._shared: dict[object, Var] = {}
        self._pads: dict[_MaybeZero, Var] = {}

    def apply(self, node: Node) -> None:
        emitter = self._emitter
        inputs: list[Any] = [value and Var(emitter, value) for value in node.inputs]
        may_be_empty = any(map(_may_be_empty, inputs[:3]))
        needs_zeros = self._context.fused_attention[node] and len(inputs) > 3 and inputs[3] is not None
        if not may_be_empty and not needs_zeros:
            return
        with emitter.inserting_before(node):
            mark = emitter.mark()
            if needs_zeros:
                inputs[3] = self._once(("finite", inputs[3].value), lambda: op.Max(inputs[3], _lowest(inputs[3])))
            write = _call if not may_be_empty else self._branched if len(node.outputs) > 1 else self._padded_call
            results = list(write(node, inputs))
            if needs_zeros:
                results[0] = op.Mul(results[0], self._has_keys(node, inputs[3]))
            made = emitter.made_since(mark)
        for each in made:
            each.annotate_like(node)
        for old, new in zip(node.outputs, results, strict=True):
            emitter.with_type_stated(new.value, old.type)
            if old.declared is None:  # onnxruntime's own fusions need the shape, and cannot infer it through the guard
                old.declare(old.type)
        substitute(node.outputs, [each.value for each in results], set(made))
        node.destroy()

    def _once(self, key: object, write: Callable[[], Var]) -> Var:
        if key not in self._shared:
            self._shared[key] = write()
        return self._shared[key]

    def _has_keys(self, node: Node, mask: Var) -> Var:
        """1 for each query that the mask leaves a key, and else 0. It broadcasts to the result."""
        heads, width = node.attrs.get("q_num_heads"), (node.outputs[0].shape or ())[-1]

        def write() -> Var:
            flags = op.Cast(op.Greater(op.ReduceMax(mask, axes=[mask.ndim - 1]), _lowest(mask)), to=mask.elem_type)
            if not heads or mask.ndim == 2:
                return flags
            if same(mask.shape[-3], 1):
                return op.Squeeze(flags, axes=[-3])
            return op.Gather(flags[..., 0].swapaxes(-1, -2), np.arange(heads).repeat(width // heads), axis=-1)

        return self._once(("has keys", mask.value, heads, width), write)

    def _shape(self, x: Var, start: int | None = None, end: int | None = None) -> Var:
        return self._once(("shape", sizes_of(x)[start:end]), lambda: op.Shape(x, start=start, end=end))

    def _result_shape(self, node: Node, q: Var, v: Var) -> Var:
        shape = node.outputs[0].shape or ()
        if same(shape, q.shape):
            return self._shape(q)
        last = [shape[-1]] if isinstance(shape[-1], int) else self._shape(v, start=-1)
        return self._once(("shape", shape), lambda: op.Concat(self._shape(q, end=-1), last, axis=0))

    def _padded(self, x: Var) -> Var:
        sizes = _maybe_zero(x)
        if sizes not in self._pads:
            self._pads[sizes] = self._pads_for(x, sizes)
        return self._once(x.value, lambda: op.Pad(x, self._pads[sizes]))

    def _pads_for(self, x: Var, sizes: _MaybeZero) -> Var:
        """A 0 for the start of each axis, and then a 1 for the end of each that is empty."""
        for others, pads in self._pads.items():
            if set(sizes) <= {None, *others}:
                places = {size: axis for axis, size in enumerate(others)}
                ends = [0 if size is None else len(others) + places[size] for size in sizes]
                return op.Gather(pads, [0] * x.ndim + ends)
        return op.Max(op.Sub(1, op.Concat([1] * x.ndim, self._shape(x), axis=0)), 0)

    def _padded_call(self, node: Node, inputs: Sequence[Any]) -> Sequence[Var]:
        """A key and a value of zeros give the zeros that no keys at all do, if the query is finite."""
        q, k, v, *mask = inputs
        if not known_in(_maybe_zero(k)[-2], (None, *_maybe_zero(q)[:-1])) and not self._context.assume_finite:
            q = op.Where(op.Cast(self._shape(k, -2, -1), to=TensorProto.BOOL), q, 0)
        (y,) = _call(node, [self._padded(x) if _may_be_empty(x) else x for x in (q, k, v, *mask)])
        if _may_be_empty(Var(self._emitter, node.outputs[0])):
            y = op.Slice(y, [0] * y.ndim, self._result_shape(node, inputs[0], v))
        return [y]

    def _branched(self, node: Node, inputs: Sequence[Any]) -> Sequence[Var]:
        """If there are no queries, then either the batch is empty, or no keys are added to the cache."""
        q, k, v, _, *pasts = inputs
        has_queries = self._once(("any", _maybe_zero(q)), lambda: op.Cast(op.Size(q), to=TensorProto.BOOL))
        added = self._once(("added", k.shape[-2]), lambda: op.Concat([0] * 6, self._shape(k, -2, -1), [0], axis=0))
        shape = self._result_shape(node, q, v)
        results: Sequence[Var] = cond(
            has_queries,
            lambda: _call(node, inputs),
            lambda: (op.Reshape(q, shape, allowzero=1), *(op.Pad(past, added) for past in pasts)),
        )
        return results
