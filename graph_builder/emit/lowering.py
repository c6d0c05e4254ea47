"""What the target opset lacks is written with what it has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import TensorProto

from graph_builder.dims import Dim, at_least
from graph_builder.emit.expansion import expand
from graph_builder.emit.literals import input_values
from graph_builder.emit.signature import Arguments, check_complete, fit, static_value
from graph_builder.emit.sizes import axis_size
from graph_builder.errors import OpsetError, UnknownOperatorError, suggestion
from graph_builder.infer.call import normalize_axes, normalize_axis
from graph_builder.infer.reductions import REDUCTIONS
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.schemas import ML_DOMAIN, Schema, canonical_domain, history, ml_opset_for, operator_names
from graph_builder.types import TensorType

if TYPE_CHECKING:
    from graph_builder.emit.emitter import Emitter

DEFAULT_OPSET = 21
FIRST_LOWERED = 13
_LAST_ML_WITH_TREES = 4  # version 5 deprecates the tree ensembles that converters use
# Values of string attributes that came later than the attribute.
_NEWER_VALUES = {
    ("ScatterND", "reduction"): (18, {"max", "min"}),
    ("ScatterElements", "reduction"): (18, {"max", "min"}),
    ("Pad", "mode"): (19, {"wrap"}),
    ("Resize", "coordinate_transformation_mode"): (19, {"half_pixel_symmetric"}),
}


def check_operator(domain: str, op_type: str) -> None:
    if canonical_domain(domain) in ("", ML_DOMAIN) and not history(domain, op_type):
        hint = suggestion(op_type, operator_names(canonical_domain(domain)))
        if history("" if domain else ML_DOMAIN, op_type):
            hint = f" It is in {'g.op' if domain else 'g.ml'}."
        raise UnknownOperatorError(f"there is no operator {op_type!r}.{hint}")


def schema_for(emitter: Emitter, domain: str, op_type: str, keywords: dict[str, Any]) -> Schema | None:
    """The op's version at the target opset; if the target has none, the first later one. None for a custom op."""
    versions = history(domain, op_type)
    if not versions:
        check_operator(domain, op_type)
        return None
    if not emitter.inference.opset(domain) or domain in emitter.open_domains:
        _choose_version(emitter, domain, versions, keywords)
    schema = emitter.inference.schema(domain, op_type)
    if schema and not schema.deprecated:
        return schema
    opset = emitter.inference.opset(domain)
    later = next((version for version in versions if version.since > opset and not version.deprecated), None)
    if later is None:
        raise OpsetError(f"it is deprecated since opset {versions[-1].since}, and the target is {opset}.")
    return later


def require_operator(emitter: Emitter, node: Node) -> None:
    """For a node that came as a proto, and so is not lowered: its op must be in the target, and its domain imported."""
    schema = None if emitter.model.callee(node) else schema_for(emitter, node.domain, node.op_type, node.attrs)
    if schema is not None and schema.since > emitter.inference.opset(node.domain):
        raise OpsetError(f"{node.label} in its subgraph needs opset {schema.since}.")
    if canonical_domain(node.domain) and node.domain not in emitter.inference.opsets:
        emitter.import_opset(node.domain, emitter.model.opsets.get(node.domain, 1))


def usual_version(emitter: Emitter, domain: str) -> int:
    """The version of a domain that is imported when the user names none."""
    if domain == ML_DOMAIN:
        return min(ml_opset_for(emitter.opset or DEFAULT_OPSET), _LAST_ML_WITH_TREES)
    return 1 if canonical_domain(domain) else emitter.opset or DEFAULT_OPSET


def _choose_version(emitter: Emitter, domain: str, versions: Sequence[Schema], keywords: dict[str, Any]) -> None:
    given = {name for name, value in keywords.items() if value is not None}
    needed = next((v.since for v in versions if given <= {*v.attributes, *v.positions}), versions[0].since)
    current = emitter.model.opsets.get(domain)
    version = max(needed, current or usual_version(emitter, domain))
    for node in emitter.model.nodes() if current and version > current else ():
        if node.domain == domain and any(v.deprecated and v.since <= version for v in history(domain, node.op_type)):
            raise OpsetError(f"it needs version {version} of {domain}, which no longer has {node.op_type}.")
    if domain and current is None:
        emitter.open_domains.add(domain)
    emitter.import_opset(domain, version)


Lowering = Callable[["Emitter", Schema, Arguments, int], Sequence[Value] | None]
_LOWERINGS: dict[str, Lowering] = {}


def _lowers(*op_types: str) -> Callable[[Lowering], Lowering]:
    """A lowering returns the call's results, or else adjusts the arguments and returns None."""

    def register(lowering: Lowering) -> Lowering:
        _LOWERINGS.update(dict.fromkeys(op_types, lowering))
        return lowering

    return register


def lower(emitter: Emitter, schema: Schema, call: Arguments, count: int) -> Sequence[Value] | None:
    """Writes a call that one node of the target opset cannot express. Returns None if one can."""
    opset = emitter.inference.opset(schema.domain)
    may_lower = not schema.domain and opset >= emitter.lowest_lowered
    for name, value in call.attrs.items():
        since, values = _NEWER_VALUES.get((schema.name, name), (0, ()))
        if opset < since and value in values:
            raise OpsetError(f"{name}={value!r} needs opset {since}, and the target is {opset}.")
    if may_lower and schema.name in _LOWERINGS and (results := _LOWERINGS[schema.name](emitter, schema, call, count)):
        return results
    if schema.since <= opset and not call.newer:
        return None
    for version in history(schema.domain, schema.name):
        if version.since <= opset or version.deprecated:
            continue
        whole = fit(version, call.operands, call.attrs | call.newer)
        if whole.newer:
            continue
        check_complete(version, whole)
        results = expand(emitter, version, whole, count) if may_lower else None
        if results is not None:
            return results
        what = f"{', '.join(map(repr, call.newer))}, as given," if schema.since <= opset else "it"
        raise OpsetError(f"{what} needs opset {version.since}, and the target is {opset}.")
    raise OpsetError(f"no opset has all of {', '.join(map(repr, call.attrs | call.newer))}.")


def _data(emitter: Emitter, schema: Schema, call: Arguments) -> Value:
    """The first input, as a value."""
    check_complete(schema, Arguments(call.operands, dict.fromkeys(schema.attributes)))
    call.operands[0] = value = input_values(emitter, schema, call.operands[:1])[0]
    assert value is not None
    return value


@_lowers("Shape")
def _shape_range(emitter: Emitter, schema: Schema, call: Arguments, count: int) -> Sequence[Value] | None:
    if not call.newer:
        return None
    bounds = [call.newer.get("start", 0)], [call.newer.get("end", np.iinfo(np.int64).max)]
    return [emitter.op("Slice", emitter.op("Shape", *call.operands), *bounds)]


@_lowers("Split")
def _split_evenly(emitter: Emitter, schema: Schema, call: Arguments, count: int) -> None:
    if len(call.operands) > 1 or "split" in call.attrs:
        return
    if schema.since >= 18:
        call.attrs.setdefault("num_outputs", count)
    elif call.newer.get("num_outputs") == count:
        del call.newer["num_outputs"]
        x, axis = _data(emitter, schema, call), call.attrs.get("axis", 0)
        total: Any = None if x.shape is None else x.shape[normalize_axis(axis, len(x.shape))]
        if total is None:
            total = axis_size(emitter, x, axis, rank=1)
            chunk = emitter.op("Div", emitter.op("Add", total, count - 1), count)
            parts = [chunk] * (count - 1) + [emitter.op("Sub", total, emitter.op("Mul", chunk, count - 1))]
        elif total % count == 0:
            return
        else:
            size = (total + count - 1) // count
            parts = [size] * (count - 1) + [total - size * (count - 1)]
        vars(call).update(vars(fit(schema, call.operands, call.attrs | {"split": parts})))


@_lowers("Reshape")
def _reshape_without_allowzero(emitter: Emitter, schema: Schema, call: Arguments, count: int) -> Sequence[Value] | None:
    """Without `allowzero`, a 0 copies an axis. A symbolic size is taken not to be 0, which the manual lists as a limit."""
    if not call.newer or len(call.operands) < 2:
        return None
    x, target = input_values(emitter, schema, call.operands)
    assert x is not None
    assert target is not None
    sizes = target.content
    if sizes is None or None in sizes:
        return None
    if 0 in sizes:
        if not all(size != 0 or (x.shape or ())[axis : axis + 1] == (0,) for axis, size in enumerate(sizes)):
            # An empty tensor has nothing but its shape.
            zeros = emitter.op("ConstantOfShape", target)
            return [emitter.cast(zeros, x.elem_type)] if x.elem_type and -1 not in sizes else None
    result = emitter.op("Reshape", x, target)
    if any(isinstance(size, Dim) for size in sizes) and all(at_least(size, 0) for size in sizes):
        emitter.with_type_stated(result, TensorType(x.elem_type, sizes))
    return [result]


@_lowers(*REDUCTIONS)
def _reduce_nothing(emitter: Emitter, schema: Schema, call: Arguments, count: int) -> Sequence[Value] | None:
    if "axes" not in schema.attributes:
        return None
    if call.attrs.get("axes") == ():
        del call.attrs["axes"]
    if "axes" in call.newer or not call.newer.pop("noop_with_empty_axes", 0) or "axes" in call.attrs:
        return None
    lone = emitter.op("Unsqueeze", _data(emitter, schema, call), [0])
    return [emitter.op(schema.name, lone, axes=[0], keepdims=0)]


@_lowers("Pad")
def _pad_all_axes(emitter: Emitter, schema: Schema, call: Arguments, count: int) -> None:
    if "axes" not in call.newer or len(call.operands) < 2:
        return
    shape, axes, pads = _data(emitter, schema, call).shape, static_value(call.newer["axes"]), call.operands[1]
    if shape is not None and axes is not None:
        listed = normalize_axes(np.ravel(axes).tolist(), len(shape))
        picks = [
            listed.index(axis) + side if axis in listed else -1
            for side in (0, len(listed))
            for axis in range(len(shape))
        ]
        known = pads if isinstance(pads, (list, tuple)) else static_value(pads)
        if known is None:
            call.operands[1] = emitter.op("Gather", emitter.op("Concat", pads, [0], axis=0), picks)
        else:
            call.operands[1] = [[*known, 0][pick] for pick in picks]
        del call.newer["axes"]


@_lowers("Resize")
def _resize_all_axes(emitter: Emitter, schema: Schema, call: Arguments, count: int) -> None:
    if "axes" not in call.newer or (call.operands[1:2] and call.operands[1] is not None):
        return
    shape, given = _data(emitter, schema, call).shape, call.operands[-1]
    known = (
        given
        if isinstance(given, (list, tuple))
        else given.content
        if isinstance(given, Value) and given.content
        else static_value(given)
    )
    if shape is not None and known is not None and len(call.operands) > 2 and None not in list(known):
        full: list[Any] = list(shape) if len(call.operands) == 4 else [1.0] * len(shape)
        for axis, item in zip(normalize_axes(call.newer.pop("axes"), len(shape)), known, strict=False):
            full[axis] = item
        call.operands[-1] = full


@_lowers("GridSample")
def _grid_sample_modes(emitter: Emitter, schema: Schema, call: Arguments, count: int) -> None:
    mode = call.attrs.get("mode")
    if mode in ("linear", "cubic", "bilinear", "bicubic"):
        call.attrs["mode"] = "bi" * (schema.since < 20) + mode.removeprefix("bi")


@_lowers("RoiAlign")
def _roi_align_modes(emitter: Emitter, schema: Schema, call: Arguments, count: int) -> None:
    """Version 10 has no attribute for it, and always behaves as "output_half_pixel"."""
    name = "coordinate_transformation_mode"
    if call.newer.get(name) == "output_half_pixel":
        del call.newer[name]


@_lowers("LayerNormalization")
def _layer_normalization(emitter: Emitter, schema: Schema, call: Arguments, count: int) -> Sequence[Value] | None:
    """onnx's own body takes the variance as E[x²] - E[x]², which loses its digits where the mean is large."""
    if emitter.opset >= schema.since:
        return None
    check_complete(schema, call)
    inputs = input_values(emitter, schema, call.operands)
    x, scale, *bias = inputs
    if x is None or not x.elem_type:
        return None
    emitter.inference.rule_facts(schema, inputs, call.attrs, count)
    axis, op = call.attrs.get("axis", -1), emitter.op
    if axis >= 0 and x.shape is None:
        return None
    axes = list(range(axis - len(x.shape or ()) if axis >= 0 else axis, 0))
    stash_type = call.attrs.get("stash_type", TensorProto.FLOAT)
    stashed = emitter.cast(x, x.elem_type if x.elem_type == TensorProto.DOUBLE else stash_type)
    mean = op("ReduceMean", stashed, axes=axes)
    centered = op("Sub", stashed, mean)
    variance = op("ReduceMean", op("Mul", centered, centered), axes=axes)
    deviation = op("Sqrt", op("Add", variance, call.attrs.get("epsilon", 1e-5)))
    y = op("Mul", emitter.cast(op("Div", centered, deviation), x.elem_type), scale)
    emitter.expansions += 1
    statistics = [emitter.cast(value, stash_type) for value in (mean, op("Reciprocal", deviation))]
    return [op("Add", y, *bias) if bias else y, *statistics][:count]
