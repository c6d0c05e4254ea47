"""OpenVINO's CPU plugin, reading the ONNX file."""

import importlib
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto
from onnx.helper import tensor_dtype_to_np_dtype

from graph_builder.errors import RunError
from graph_builder.targets.kernels import load_table
from graph_builder.targets.target import Target

# Models are exported without this fault by default too: it spoils most gradients, and only costs a weight's copy.
WEIGHT_CACHE = "weights cached by address"
FAULTS = frozenset(
    [
        WEIGHT_CACHE,
        "32-bit integers",
        "Abs sunk into a Concat",
        "averages past the padding",
        "closed Scan bodies",
        "compressed recurrent weights",
        "division by a reciprocal",
        "empty constants read as scalars",
        "finite extremes",
        "float64 converted carelessly",
        "floored constant quotients",
        "irregular blocks",
        "IsInf fused without its attributes",
        "loops of no steps",
        "lost NaNs",
        "lost results of branches",
        "NaN compares as greater",
        "partial kernels",
        "propagated strides",
        "quantized biases",
        "rounded remainders",
        "scales along a free size",
        "unchecked indices",
        "unstable sorts",
        "windows that start in the padding",
    ]
)
# On some CPUs the default precision is bfloat16, which leaves two or three digits.
_SETTINGS = {"INFERENCE_PRECISION_HINT": "f32"}
_CONVERTER = "openvino.tools.ovc"
# The types that NumPy itself lacks, whose bits OpenVINO gives as another dtype.
_RAW_TYPES = {"bf16": TensorProto.BFLOAT16, "f8e4m3": TensorProto.FLOAT8E4M3FN, "f8e5m2": TensorProto.FLOAT8E5M2}


def names() -> list[str]:
    return ["openvino"]


def target(name: str) -> Target:
    return Target(
        name,
        (load_table("openvino"),),
        FAULTS,
        open=Session,
        expands_functions=False,
        local_functions=False,
        float64_as_float32=True,
        int8="qdq",
    )


class Session:
    """A compiled model that takes and gives arrays as the ONNX file declares them."""

    def __init__(self, source: str | bytes) -> None:
        self._openvino = _import_openvino()
        core = _core()
        self._compiled = core.compile_model(core.read_model(source), "CPU", _SETTINGS)
        self._request = self._compiled.create_infer_request()
        model = (
            onnx.load(source, load_external_data=False) if isinstance(source, str) else onnx.load_from_string(source)
        )
        self._constants = {tensor.name for tensor in model.graph.initializer}
        self._output_types = [value.type.tensor_type.elem_type for value in model.graph.output]
        # OpenVINO drops the inputs that nothing reads, and may give one the name of a no-op's result.
        self._input_of = {value.name: value.name for value in model.graph.input}
        for node in model.graph.node:
            if node.input and node.output and node.input[0] in self._input_of:
                self._input_of[node.output[0]] = self._input_of[node.input[0]]

    def run(self, names: None, feeds: Mapping[str, Any]) -> list[Any]:
        if overridden := sorted(self._constants.intersection(feeds)):
            raise RunError(f"OpenVINO takes the default of the input {overridden[0]!r} for a constant.")
        for port in self._compiled.inputs:
            name = next(self._input_of[each] for each in port.names if each in self._input_of)
            self._request.set_tensor(port, self._tensor(name, feeds[name], port))
        # With one thread, `infer` swallows the run's errors and leaves garbage in the outputs.
        self._request.start_async()
        self._request.wait()
        return [
            _array(self._request.get_output_tensor(index), elem_type)
            for index, elem_type in enumerate(self._output_types)
        ]

    def _tensor(self, name: str, array: Any, port: Any) -> Any:
        """A copy, bit for bit: OpenVINO would convert the values of a dtype that NumPy itself lacks."""
        array = np.asarray(array)
        if array.dtype.hasobject or array.dtype.kind in "SU":
            raise RunError("OpenVINO does not take strings.")
        if array.dtype.kind in "iu" and array.itemsize == 8 and np.any(array != array.astype(np.int32)):
            raise RunError(f"OpenVINO computes int64 in 32 bits, and the input {name!r} needs more.")
        tensor = self._openvino.Tensor(port.element_type, array.shape)
        tensor.data[...] = array.view(tensor.data.dtype)
        return tensor


def _array(tensor: Any, elem_type: int) -> Any:
    array = np.array(tensor.data)
    if array.dtype == np.float64:  # the conversion from float32 saturates
        array = np.where(np.abs(array) == np.finfo(np.float32).max, np.copysign(np.inf, array), array)
    if raw_type := _RAW_TYPES.get(tensor.element_type.get_type_name()):
        array = array.view(tensor_dtype_to_np_dtype(raw_type))
    return array.astype(tensor_dtype_to_np_dtype(elem_type), copy=False) if elem_type else array


@cache
def _core() -> Any:
    return _import_openvino().Core()


def _import_openvino() -> Any:
    """The package without its model converter, whose import sends telemetry. That then loads on first use."""
    if loaded := sys.modules.get("openvino"):
        return loaded
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        openvino = importlib.import_module("openvino")
    except ImportError:
        raise RunError("running a model in OpenVINO needs its package: pip install --no-deps openvino.") from None
    finally:
        del sys.modules[_CONVERTER]
    vars(openvino).setdefault("__getattr__", _converter_attribute)
    return openvino


def _converter_attribute(name: str) -> Any:
    if name != "convert_model":
        raise AttributeError(f"module 'openvino' has no attribute {name!r}")
    return importlib.import_module(_CONVERTER).convert_model
