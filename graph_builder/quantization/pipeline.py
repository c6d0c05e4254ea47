"""The steps of quantizing: prepare a copy, find its layers, calibrate on the feeds, choose precisions, and report."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from onnx import TensorProto

from graph_builder.analysis.profiling import name_of
from graph_builder.analysis.sample_inputs import Feed, fitted, listed_feeds, typed_copy
from graph_builder.emit.opsets.conversion import standard_opset
from graph_builder.errors import ModelFileError, OpsetError, RunError, SignatureError, UnsupportedError, some_of, warn
from graph_builder.infer import Inference
from graph_builder.ir.graph import Function
from graph_builder.ir.malformed import check_well_formed
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.passes import cleanup, inliner, overridable, peepholes
from graph_builder.quantization import decoders, samples, skipped_nodes
from graph_builder.quantization.cancellation import cancelling_nodes
from graph_builder.quantization.constant_weights import fold_weights
from graph_builder.quantization.error_meter import ErrorMeter
from graph_builder.quantization.formats import Format
from graph_builder.quantization.layers import Layer, Role, find_layers, gather_weights, integer_weights
from graph_builder.quantization.mixed_precision import Search
from graph_builder.quantization.planner import Planner
from graph_builder.quantization.report import QuantizationReport, Row
from graph_builder.quantization.request import Request
from graph_builder.quantization.schemes import Float16, Integers, Outcome, Scheme
from graph_builder.quantization.sensitivity import sensitive_nodes
from graph_builder.quantization.support import BLOCKED_OPSET, at_opset, fuses_in_four_bits, runs_packed
from graph_builder.serde import ir_version
from graph_builder.serde.in_memory import weight_bytes
from graph_builder.show.progress import Bar
from graph_builder.tensors import Tensor
from graph_builder.types import elem_name

_DYNAMIC_OPSET, _PER_AXIS_OPSET, _HALF_OPSET = 11, 13, 7
_MARGIN, _MARGIN_OF_ONE_FEED = 0.95, 0.75
_ALARMING = 0.5  # the relative error above which we warn


def quantize(original: Model, request: Request) -> tuple[Model, QuantizationReport]:
    """A quantized copy, or with a warning the original itself if there is nothing to do."""
    if isinstance(original.graph, Function):
        raise UnsupportedError("a function has no types and no weights to quantize. Quantize the model that calls it.")
    if not all(tensor.is_readable for tensor in original.tensors()):
        raise ModelFileError("the weights are in an external file. Give the model's path, not its proto.")
    with closing(Bar()) as bar:
        quantized, report = _quantize(original, request, bar)
    if quantized is original:
        warn(report.notes[0])
    elif request.tolerance is None and (worst := max(report.errors.values(), default=0)) > _ALARMING:
        inputs = "inputs that were made up" if report.inputs_are_made_up else "the feeds"
        warn(f"the quantized model has a relative error of {worst:.2g} on {inputs}. feeds= and tolerance= bound it.")
    return quantized, report


def _quantize(original: Model, request: Request, bar: Bar) -> tuple[Model, QuantizationReport]:
    check_well_formed(original)
    model = typed_copy(original)
    feeds: list[Feed] = [] if request.feeds is None else [fitted(model, feed) for feed in listed_feeds(request.feeds)]
    skipped_nodes.mark(model, request.skip)
    model = _prepared(model, request)
    kept = sensitive_nodes(model) | dict.fromkeys(skipped_nodes.take_marked(model), "skipped")
    layers = find_layers(model, kept)
    if earlier := _earlier_format(model, layers, request.to):
        return _unchanged(original, [], f"it is quantized already, to {earlier}")
    feeds = feeds and samples.informative(model, layers, feeds)
    kept |= cancelling_nodes(model, layers, feeds)
    for layer in layers:
        layer.obstacle = kept.get(layer.node, layer.obstacle)
    trials, why_unmeasured = (feeds, "") if feeds else samples.made_up(model)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        meter = ErrorMeter(model, trials, Path(folder)) if trials else None
        if request.tolerance is not None and meter and not meter.outputs:
            raise SignatureError("a tolerance bounds the error of the float outputs, and this model has none.")
        if request.tolerance is not None and meter and meter.has_no_signal:
            raise RunError("on these feeds the outputs are empty, or all zero or NaN, so they can show no error.")
        scheme = _scheme(model, layers, kept, trials, request, bar)
        mix = [0] * len(scheme.parts)
        if not mix:
            return _unchanged(original, layers, _why_nothing(layers, request.to))
        if request.tolerance is not None and meter:
            limit = request.tolerance * (_MARGIN if len(feeds) > 1 else _MARGIN_OF_ONE_FEED)
            mix = Search(scheme.parts, scheme.build, meter, bar).run(limit, scheme.work)
            if all(level == len(part.errors) - 1 for part, level in zip(scheme.parts, mix, strict=True)):
                reason = f"nothing can be quantized within the tolerance of {request.tolerance:g}"
                return _unchanged(original, layers, reason)
        bar.stage("writing", 1)
        quantized = scheme.build(mix)
        errors, changes = meter.errors(quantized) if meter else ({}, {})
    rows = _rows(layers, dict(scheme.outcomes(mix)))
    notes = _notes(original, quantized, layers, request)
    notes += [f"Of the elements of {name!r}, {share:.1%} changed." for name, share in changes.items()]
    if why_unmeasured:
        notes.append(f"The error of the outputs was not measured: {why_unmeasured}. Give feeds to have it measured.")
    elif not feeds:
        notes.append("There were no feeds, so the inputs were made up. Real ones can have a larger error.")
    sizes = weight_bytes(original), weight_bytes(quantized)
    return quantized, QuantizationReport(rows, *sizes, errors, notes, inputs_are_made_up=bool(trials) and not feeds)


def _prepared(model: Model, request: Request) -> Model:
    """The model typed, with functions inlined and weights folded, and at an opset that supports the format."""
    if (model.ir_version or ir_version.FREE_INITIALIZERS) < ir_version.FREE_INITIALIZERS:
        overridable.freeze(model, ())
        model.ir_version = ir_version.FREE_INITIALIZERS
    if standard_opset(model.opsets) is None and not model.functions:
        model.opsets[""] = _PER_AXIS_OPSET  # for the casts
    if model.functions:
        inliner.inline_functions(model)
        cleanup.remove_unused_functions(model)
        Inference(model).run()
    if request.to != "int4":  # they would keep the convolutions before them in float32
        peepholes.drop_max_pool_checks(model.graph)
    fold_weights(model, skipped_nodes.marked(model))
    layers = [layer for layer in find_layers(model, sensitive_nodes(model)) if not layer.obstacle]
    roles = {layer.role for layer in layers}
    if request.to == "float16" or not roles:
        return _raised(model, _HALF_OPSET) if request.to == "float16" else model
    if request.to == "int4" and any(fuses_in_four_bits(model, layer, request.target) for layer in layers):
        with suppress(OpsetError):  # falls back on onnxruntime's own operator
            return _raised(model, BLOCKED_OPSET)
    is_calibrated = request.to == "int8" and Role.CONVOLUTION in roles and request.feeds is not None
    is_qdq = request.target.int8 == "qdq" and Role.MATMUL in roles
    return _raised(model, _PER_AXIS_OPSET if is_calibrated or is_qdq else _DYNAMIC_OPSET)


def _raised(model: Model, opset: int) -> Model:
    return model if (standard_opset(model.opsets) or opset) >= opset else at_opset(model, opset)


def _earlier_format(model: Model, layers: Sequence[Layer], to: str) -> str:
    """The quantized type that a substantial part of the weights have already, or ""."""
    sizes = Counter[int]()
    for tensor in {layer.tensor for layer in layers}:
        sizes[tensor.elem_type] += tensor.size
    least = max(63, sizes[TensorProto.FLOAT] / 20)
    if sum(tensor.size for tensor in integer_weights(model)) > least:
        return "integers"
    return "float16" if to == "float16" and sizes[TensorProto.FLOAT16] > least else ""


def _scheme(
    model: Model, layers: list[Layer], skipped: Collection[Node], feeds: Sequence[Feed], request: Request, bar: Bar
) -> Scheme:
    """Builds the scheme for a request.

    Without user feeds they are random, which can show an overflow but not real ranges.
    """
    # With a tolerance, some feeds are held out from calibration.
    unseen = 0 if request.tolerance is None or len(feeds) < 2 else max(1, len(feeds) // 4)
    if request.to == "float16":
        return Float16(model, layers, skipped, feeds, request.target, bar)
    # Without feeds, nothing says which layers should make up for the larger blocks.
    is_mixed = request.to == "int4" and request.feeds is not None and request.tolerance is None
    is_mixed = is_mixed and decoders.generates_in_place(model) and runs_packed(request.target, 8)
    weights = decoders.untied_weights(layers) if is_mixed else gather_weights(layers)
    planner = Planner(model, weights, skipped, request.target, bar, is_mixed)
    if request.feeds is not None and planner.units:
        planner.calibrate(feeds[: len(feeds) - unseen], request.to)
    elif feeds and request.to == "int8":
        planner.choose_zero_points(feeds[0])
    planner.choose(request.to, request.tolerance is not None)
    progress, done = bar.stage("rounding", 0.95 if request.tolerance is None else 0.45), 0
    total = sum(unit.size for unit in planner.units)
    for unit in planner.units:
        progress(done / total)
        planner.encoded(unit, unit.formats[0])
        done += unit.size
    if is_mixed:
        planner.refine(feeds)
    return Integers(planner)


def _why_nothing(layers: Sequence[Layer], to: str) -> str:
    if layers:
        return f"there is nothing to quantize (layer {name_of(layers[0].node)!r}: {layers[0].obstacle})"
    lacking = (
        "computes in float32 and can in float16"
        if to == "float16"
        else "is a MatMul, Gemm, Conv or Gather with a constant weight"
    )
    return f"there is nothing to quantize, since no node {lacking}"


def _unchanged(original: Model, layers: Sequence[Layer], reason: str) -> tuple[Model, QuantizationReport]:
    size = weight_bytes(original)
    return original, QuantizationReport(_rows(layers, {}), size, size, notes=[f"The model stays as it was: {reason}."])


def _rows(layers: Sequence[Layer], outcomes: Mapping[Layer, Outcome]) -> list[Row]:
    rows, counted, stored = [], set[tuple[Tensor, bool]](), set[tuple[Tensor, int]]()
    for layer in layers:
        format, error, size, remark = outcomes.get(layer, Outcome(Format.FLOAT))
        is_kept, before = format is Format.FLOAT, layer.tensor.nbytes
        reason = layer.obstacle or "; ".join(filter(None, [format.description, remark]))
        before, form = 0 if (layer.tensor, is_kept) in counted else before, (layer.tensor, size)
        if form in stored:
            size, reason = 0, f"{reason}; shares {layer.name!r}"
        stored.add(form)
        counted.add((layer.tensor, is_kept))
        dtype = format.dtype or elem_name(layer.tensor.elem_type)
        rows.append(
            Row(name_of(layer.node), layer.node.op_type, dtype, error, before if is_kept else size, before, reason)
        )
    return rows


def _notes(original: Model, quantized: Model, layers: Sequence[Layer], request: Request) -> list[str]:
    notes = []
    old, new = standard_opset(original.opsets), standard_opset(quantized.opsets)
    if old and new and new != old:
        notes.append(f"The opset was {'raised' if new > old else 'lowered'} to {new}, which the format needs.")
    if quantized.functions:
        notes.append(f"{some_of(key[1] for key in quantized.functions)} could not be inlined, and stayed in floats.")
    if request.to == "int8" and request.feeds is None and any(layer.role is Role.CONVOLUTION for layer in layers):
        notes.append("Convolutions compute in integers only if there are feeds to calibrate them on.")
    if request.to == "float16" and request.feeds is None:
        notes.append("Without feeds, the activations are taken to stay below 65,504, where float16 overflows.")
    return notes
