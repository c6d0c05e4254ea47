"""A float fallback: images outside the calibrated ranges run the convolutions in floats, with the same weights.

8-bit values saturate, and cannot hold NaN. So each image is checked where it is first quantized. If any image fails,
one `If` recomputes everything from the first convolution to the last in floats, and uses that for the failed images.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import TensorProto

from graph_builder.dims import same
from graph_builder.ir.clone import Copier
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.splice import substitute
from graph_builder.ir.traversal import RecursiveGraphIterator, ancestry, reads
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.ops.operands import Operand
from graph_builder.quantization.editor import Editor
from graph_builder.quantization.encoded_weights import Encoded
from graph_builder.quantization.layers import Weight
from graph_builder.quantization.regions import Range, Region, factors_taken, guarded_inputs
from graph_builder.types import is_float

_LEAST_LIMIT = 0.03  # the floor of the relative quantization error that an image may have
_OVER_THE_USUAL = 2.5
_LEAST_POWER = 1e-30  # below it the check's squares underflow, and above its inverse they overflow
_STRONGEST = 2  # times the feeds' root mean square; past that, later ranges would saturate


class FallbackWriter:
    """Emits the fallback. It must run before the region is quantized, since it copies the float nodes."""

    def __init__(self, editor: Editor, original: Model, region: Region, ranges: Mapping[Value, Range]) -> None:
        self._editor, self._op, self._region, self._ranges = editor, editor.op, region, ranges
        self._guarded = {
            clone: ranges[value]
            for value, (reader, index) in guarded_inputs(original, region).items()
            if (clone := editor.clones[reader].inputs[index])
        }

    def write(self, convolutions: Mapping[Node, tuple[Weight, Encoded]]) -> None:
        editor, op, span = self._editor, self._op, self._span()
        exits = self._exits(span)
        if not exits:
            return
        with editor.before(span[-1]) as made:
            fits = {value: self._fits(op.wrap(value), range_) for value, range_ in self._guarded.items()}
            misfits = {value: op.ReduceSum((~each).cast(TensorProto.FLOAT), keepdims=0) for value, each in fits.items()}

            def in_floats() -> list[Operand]:
                copies = self._copies(span, convolutions)
                return [
                    self._merged(op.wrap(value), copies[value], [(fits[each], misfits[each]) for each in guards])
                    for value, guards in exits.items()
                ]

            then = editor.subgraph("in_floats", in_floats)
            otherwise = editor.subgraph("in_bytes", lambda: [op.Identity(value) for value in exits])
            counts = list(misfits.values())
            results = op.many("If", None, sum(counts[1:], counts[0]) > 0, then_branch=then, else_branch=otherwise)
        inside = {*span, *made, *RecursiveGraphIterator(then), *otherwise}
        inside |= {reader for value in exits for reader, _ in value.uses if has(reader, Trait.SHAPE_ONLY)}
        inside |= {each for node in span for graph in node.subgraphs for each in RecursiveGraphIterator(graph)}
        for value, result in zip(exits, results, strict=True):
            result.value.type = value.type
        substitute(list(exits), [result.value for result in results], inside)
        editor.model.graph.sort()

    def _span(self) -> list[Node]:
        """The nodes of the region, and all that lie between them, in order."""
        clones = self._editor.clones
        span = {clones[node] for pair in self._region.nodes.items() for node in pair if node}
        before, _ = ancestry(node.outputs[0] for node in span)
        for node in self._editor.model.graph:
            if node in before and any(value.producer in span for value in reads(node)):
                span.add(node)
        return self._editor.model.graph.in_order(span)

    def _exits(self, span: Sequence[Node]) -> dict[Value, list[Value]]:
        """The tensors that leave the span, each with the guarded values that it depends on."""
        graph, inside = self._editor.model.graph, set(span)
        guards = defaultdict[Value, frozenset[Value]](frozenset)
        read = set(graph.outputs)
        for node in (node for node in graph if not has(node, Trait.SHAPE_ONLY)):
            sources = reads(node)
            found = frozenset(self._guarded.keys() & sources).union(*(guards[value] for value in sources))
            guards.update(dict.fromkeys(node.outputs, found))
            read.update(() if node in inside else sources)
        leaving = (value for node in span for value in node.outputs if value in read or value.is_public())
        return {
            value: [each for each in self._guarded if each in guards[value]]
            for value in leaving
            if value.elem_type and guards[value]
        }

    def _fits(self, x: Operand, range_: Range) -> Operand:
        """For each image, whether it quantizes well. One that is too large or too small fails, and so does a NaN."""
        op, axes = self._op, list(range(1, len(x.value.shape or ())))
        if range_.factors is not None:
            x = x * (1 / range_.factors).reshape(-1, *[1] * (len(axes) - 1))
        parameters = np.float32(range_.scale), np.uint8(range_.zero)
        error = op.DequantizeLinear(op.QuantizeLinear(x, *parameters), *parameters) - x
        noise, signal = (op.ReduceMean(each * each, axes=axes, keepdims=0) for each in (error, x))
        is_held = noise <= signal * max(_LEAST_LIMIT**2, _OVER_THE_USUAL**2 * range_.noise)
        is_measured = (signal >= _LEAST_POWER) | (op.ReduceSum(op.Abs(x), axes=axes, keepdims=0) <= 0)
        return is_held & is_measured & (signal <= min(_STRONGEST**2 * range_.power, 1 / _LEAST_POWER))

    def _copies(
        self, span: Sequence[Node], convolutions: Mapping[Node, tuple[Weight, Encoded]]
    ) -> dict[Value, Operand]:
        editor, copier = self._editor, Copier()
        weights = {editor.clones[node]: self._floats(node, *pair) for node, pair in convolutions.items()}
        for node in span:
            copy = editor.add_copy(copier, node, "in_floats")
            if node in weights:
                editor.feed(copy, 1, weights[node])
        return {value: self._op.wrap(copy) for value, copy in copier.values.items() if copy}

    def _floats(self, node: Node, weight: Weight, form: Encoded) -> Operand:
        """A convolution's dequantized weight, without its equalization factors. It takes no memory until it runs."""
        before, after = (self._ranges[value] for value in (weight.layers[0].source, self._region.result(node)))
        scales = form.scales.numpy() * (1 if after.factors is None else after.factors)
        editor, name = self._editor, weight.name
        codes = editor.constant(form.codes, f"{name}_quantized")
        floats = self._op.DequantizeLinear(codes, editor.constant(scales, f"{name}_float_scale"), axis=0)
        if before.factors is None:
            return floats
        taken = factors_taken(weight, before)
        return floats / editor.constant(taken.reshape(*taken.shape, *[1] * (codes.ndim - 2)), f"{name}_factors")

    def _merged(self, quantized: Operand, exact: Operand, guards: Sequence[tuple[Operand, Operand]]) -> Operand:
        """Selects the float result for the images that failed if the shapes allow, and else for the whole batch."""
        op, shape = self._op, quantized.value.shape
        if not shape or not is_float(quantized.elem_type):
            return exact
        for fits, misfits in guards:
            is_aligned = same(fits.value.shape, shape[:1]) and shape[0] is not None
            keeps = op.Reshape(fits, [-1, *[1] * (len(shape) - 1)]) if is_aligned else misfits <= 0
            quantized = op.Where(keeps, quantized, exact)
        return quantized
