"""One-node models with their inputs, and their variations: by version, by element type, and with free sizes."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from graph_builder.ops import Trait
from graph_builder.ops.registry import operator_of
from graph_builder.schemas import Schema, find_schema, ml_opset_for
from graph_builder.types import Array

OLDEST_OPSET = 7
# The attributes that set the element type of the first output.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


@dataclass(frozen=True)
class Probe:
    name: str
    schema: Schema
    attrs: dict[str, Any]
    inputs: tuple[Array | None, ...]
    outputs: tuple[bool, ...]  # whether the node asks for each
    constants: frozenset[int]  # the inputs that are initializers
    is_free: bool = False  # whether the model leaves sizes of its inputs free
    is_read: bool = False  # whether a Cast to int32 reads the result, which shows if that was kept in a wider type

    def feeds(self) -> dict[str, Array]:
        return {f"x{at}": x for at, x in enumerate(self.inputs) if x is not None and at not in self.constants}

    def model(self) -> onnx.ModelProto:
        schema = self.schema
        inputs = ["" if x is None else f"x{at}" for at, x in enumerate(self.inputs)]
        outputs = [f"y{at}" if is_asked else "" for at, is_asked in enumerate(self.outputs)]
        nodes = [helper.make_node(schema.name, inputs, outputs, domain=schema.domain, **self.attrs)]
        if self.is_read:
            nodes.append(helper.make_node("Cast", ["y0"], outputs := ["read"], to=TensorProto.INT32))
        graph = helper.make_graph(
            nodes,
            "probe",
            [helper.make_tensor_value_info(name, elem_type(x), self._shape(x)) for name, x in self.feeds().items()],
            [onnx.ValueInfoProto(name=name) for name in outputs if name],
            [numpy_helper.from_array(np.asarray(self.inputs[at]), inputs[at]) for at in sorted(self.constants)],
        )
        opsets = {"": 17, schema.domain: schema.since if schema.domain else max(schema.since, OLDEST_OPSET)}
        ir_version = next(row[1] for row in helper.VERSION_TABLE if row[2] >= max(opsets[""], 17))
        imports = [helper.make_opsetid(*each) for each in opsets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=ir_version)

    def _shape(self, x: Array) -> list[int | str]:
        """Sizes that are equal share a symbol. A size of 1 may broadcast, and channels are fixed by weights."""
        channels = 1 if operator_of(self.schema).traits & Trait.SLIDING_WINDOW else None
        return [f"n{n}" if self.is_free and n > 1 and axis != channels else n for axis, n in enumerate(x.shape)]

    def types(self) -> dict[str, int]:
        """The element type of each type variable that the inputs or an attribute set."""
        types = {self.schema.input(at).variable: elem_type(x) for at, x in enumerate(self.inputs) if x is not None}
        for name, value in self.attrs.items():
            if name in _TYPE_ATTRIBUTES or (name == "value" and isinstance(value, TensorProto)):
                types[self.schema.output(0).variable] = getattr(value, "data_type", value)
        return {variable: each for variable, each in types.items() if variable and "(" not in variable}

    def retyped(self, types: dict[str, int]) -> "Probe":
        """With other element types for some type variables."""
        inputs = tuple(
            _converted(x, types[variable]) if x is not None and variable in types else x
            for x, variable in ((x, self.schema.input(at).variable) for at, x in enumerate(self.inputs))
        )
        attrs = dict(self.attrs)
        if to := types.get(self.schema.output(0).variable):
            attrs |= {name: to for name in _TYPE_ATTRIBUTES if name in attrs}
            if isinstance(attrs.get("value"), TensorProto):
                attrs["value"] = numpy_helper.from_array(_converted(numpy_helper.to_array(attrs["value"]), to))
        return replace(self, inputs=inputs, attrs=attrs)._defined()

    def _defined(self) -> "Probe":
        """Without the integer results that the standard leaves open."""
        inputs, traits = list(self.inputs), operator_of(self.schema).traits
        last = inputs[-1] if inputs else None
        if last is not None and traits & Trait.CASTS:
            x = np.asarray(inputs[0])
            inputs[0] = _converted(np.arange(x.size).reshape(x.shape) % 9 * 0.75, elem_type(x))
        elif last is not None and last.dtype.kind in "iu" and (traits & Trait.DIVIDES or self.schema.name == "Mod"):
            inputs[-1] = np.where(last == 0, 1, last).astype(last.dtype)
        elif last is not None and self.schema.name == "Mod":
            return replace(self, attrs={"fmod": 1})
        return replace(self, inputs=tuple(inputs))

    def with_full_range(self) -> "Probe":
        """With all the values of 8-bit and 16-bit operands, which shows whether results wrap around."""
        rng, inputs = np.random.default_rng(0), list(self.inputs)
        for at, x in enumerate(inputs):
            if x is not None and x.dtype.kind in "iu" and x.itemsize <= 2:
                limits = np.iinfo(x.dtype)
                inputs[at] = rng.integers(limits.min, limits.max, x.shape, x.dtype, endpoint=True)
        return replace(self, inputs=tuple(inputs), is_read=True)._defined()

    def at_version(self, schema: Schema) -> "Probe | None":
        """The nearest call of another version. It may mean something else, so it needs its own expected results."""
        attrs = {name: value for name, value in self.attrs.items() if name in schema.attributes}
        positions = {formal.name.lower(): index for index, formal in enumerate(schema.inputs)}
        moved: dict[int, int] = {}
        for at, x in enumerate(self.inputs):
            name = self.schema.input(at).name.lower()
            if x is None:
                continue
            if name in schema.attributes:
                attrs[name] = x.ravel().tolist() if schema.attributes[name].kind > 5 else x.ravel().tolist()[0]
            elif name in positions and not self.schema.input(at).variadic:
                moved[positions[name]] = at
            elif at < schema.max_inputs and (at == 0 or schema.input(at).variadic):
                moved[at] = at
        if len(self.schema.inputs) == len(schema.inputs):  # they may only have been renamed
            moved = {at: at for at, x in enumerate(self.inputs) if x is not None}
        inputs = tuple(self.inputs[moved[at]] if at in moved else None for at in range(max(moved, default=-1) + 1))
        constants = frozenset(at for at, source in moved.items() if source in self.constants)
        probe = Probe(self.name, schema, attrs, inputs, self.outputs[: schema.max_outputs], constants)
        allowed = allowed_types(schema)
        is_valid = all(each in allowed.get(variable, ()) for variable, each in probe.types().items())
        return probe if is_valid and [] not in attrs.values() else None


def merged(probes: list[Probe]) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """One model with the nodes of several probes of one version, and its feeds."""
    model, feeds = probes[0].model(), probes[0].feeds()
    for number, probe in enumerate(probes[1:]):
        prefix = f"p{number}_"
        model.graph.MergeFrom(onnx.compose.add_prefix_graph(probe.model().graph, prefix))
        feeds |= {prefix + name: x for name, x in probe.feeds().items()}
    return model, feeds


def allowed_types(schema: Schema) -> dict[str, tuple[int, ...]]:
    return {formal.variable: formal.elem_types for formal in (*schema.inputs, *schema.outputs)}


def elem_type(x: Array) -> int:
    return TensorProto.STRING if x.dtype.kind in "OU" else helper.np_dtype_to_tensor_dtype(x.dtype)


def _numbers(x: Array) -> Array:
    return np.arange(x.size).reshape(x.shape) % 3.0 if x.dtype.kind in "OU" else x.astype(np.float64)


def _converted(x: Array, to: int) -> Array:
    """Similar values in another type. Floats are rounded to what every float type holds."""
    dtype, numbers = helper.tensor_dtype_to_np_dtype(to), _numbers(x)
    if dtype.kind in "iubO":
        numbers = np.nan_to_num(numbers, posinf=3, neginf=-3)
        numbers = np.clip(np.round(numbers if np.all(numbers % 1 == 0) else 4 * numbers), -100, 100).astype(np.int64)
        numbers = numbers % 2 if dtype.kind == "b" else np.abs(numbers) if dtype.kind == "u" else numbers
        return np.array(numbers.astype(str) if dtype.kind == "O" else numbers).astype(dtype)
    return np.array(numbers).astype(_BFLOAT16).astype(dtype)


def seeds() -> Iterator[Probe]:
    """onnx's node cases of one node and of tensors only, then ours."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        assert case.model and case.data_sets
        graph = case.model.graph
        if len(graph.node) == 1 and all(each.type.HasField("tensor_type") for each in (*graph.input, *graph.output)):
            arrays = [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in case.data_sets[0][0]]
            feeds = {value.name: np.asarray(x) for value, x in zip(graph.input, arrays, strict=True)}
            yield _probe(case.name, case.model, feeds)
    rng = np.random.default_rng(0)
    header = f'<opset_import: ["": 22, "ai.onnx.ml": {min(ml_opset_for(22), 4)}, "com.microsoft": 1]> probe '
    for number, text in enumerate(re.split(r"\n\n+", Path(__file__).with_name("probe_models.txt").read_text())[1:]):
        model, feeds = onnx.parser.parse_model(header + text), {}
        for value in model.graph.input:
            tensor = value.type.tensor_type
            dtype, shape = helper.tensor_dtype_to_np_dtype(tensor.elem_type), [d.dim_value for d in tensor.shape.dim]
            feeds[value.name] = (rng.normal(size=shape) if dtype.kind == "f" else rng.integers(3, size=shape)).astype(
                dtype
            )
        yield _probe(f"model {number + 1}", model, feeds)


def _probe(name: str, model: onnx.ModelProto, feeds: dict[str, Array]) -> Probe:
    """Sizes, axes and other arguments become constants, as they are in real models."""
    (node,) = model.graph.node
    opset = next(each.version for each in model.opset_import if each.domain == node.domain)
    schema = find_schema(node.domain, node.op_type, opset)
    assert schema is not None
    arrays = feeds | {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    inputs = tuple(map(arrays.get, node.input))

    def is_argument(at: int, x: Array) -> bool:
        formal = schema.input(at)
        is_operand = formal.variadic or operator_of(schema).traits & Trait.BROADCASTS
        is_weight = operator_of(schema).traits & Trait.SLIDING_WINDOW or (x.ndim < 2 and not is_operand)
        return node.input[at] not in feeds or (at > 0 and bool(is_weight))

    constants = frozenset(at for at, x in enumerate(inputs) if x is not None and is_argument(at, x))
    attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    attrs = {key: value.decode() if isinstance(value, bytes) else value for key, value in attrs.items()}
    return Probe(name, schema, attrs, inputs, tuple(map(bool, node.output)), constants)
