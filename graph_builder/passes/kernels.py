"""NumPy kernels for constant folding. A test holds each of them equal to onnxruntime.

onnx's reference evaluator is not used: it gives old versions of some ops their newest meaning, and is slow to start.
A kernel returns None for a case in which runtimes may differ, and the node then stays.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from graph_builder.infer.indexing import python_slice
from graph_builder.schemas import Schema
from graph_builder.types import DTYPES, Array, DType

NUMPY_TYPES = {code for code, dtype in DTYPES.items() if code < TensorProto.COMPLEX64 and dtype.kind != "O"}


class Job(NamedTuple):
    """One node with constant inputs, and the shapes and first dtype that inference found for its outputs."""

    schema: Schema
    attrs: dict[str, Any]
    inputs: list[Any]
    shapes: list[Any]
    dtype: DType

    @property
    def x(self) -> Array:
        return self.inputs[0]  # type: ignore[no-any-return]

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute or an input, as a Python value."""
        position = self.schema.positions.get(name, len(self.inputs))
        array = self.inputs[position] if position < len(self.inputs) else None
        value = self.attrs.get(name, self.schema.default(name)) if array is None else array.tolist()
        return default if value is None else value


Kernel = Callable[[Job], Any]


def _slice(job: Job) -> Array:
    key, starts = [slice(None)] * job.x.ndim, job.get("starts")
    for axis, *bounds in zip(
        job.get("axes", range(len(starts))), starts, job.get("ends"), job.get("steps") or [1] * len(starts), strict=True
    ):
        key[axis] = python_slice(job.x.shape[axis], *bounds)
    return job.x[tuple(key)]


def _gather_elements(job: Job) -> Array:
    key = list(np.indices(job.inputs[1].shape, sparse=True))
    key[job.get("axis")] = job.inputs[1]
    result: Array = job.x[tuple(key)]
    return result


def _scatter_nd(job: Job) -> Array | None:
    data, indices, updates = job.inputs
    rows = indices.reshape(-1, indices.shape[-1]) % data.shape[: indices.shape[-1]]
    if job.get("reduction", "none") != "none" or len(np.unique(rows, axis=0)) < len(rows):
        return None
    result: Array = data.copy()
    result[tuple(np.moveaxis(indices, -1, 0))] = updates
    return result


def _pad(job: Job) -> Array | None:
    pads, widths = job.get("pads"), [(0, 0)] * job.x.ndim
    axes = job.get("axes", range(job.x.ndim))
    if job.get("mode") != "constant" or min(pads) < 0:
        return None
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        widths[axis] = (before, after)
    return np.pad(job.x, widths, constant_values=np.ravel(job.get("constant_value", job.get("value", 0)))[0])


MOVING: dict[str, Kernel] = {
    **dict.fromkeys(
        ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"), lambda job: job.x.reshape(job.shapes[0])
    ),
    "Transpose": lambda job: job.x.transpose(job.get("perm")),
    "Expand": lambda job: np.broadcast_to(job.x, job.shapes[0]),
    "Concat": lambda job: np.concatenate(job.inputs, job.get("axis")),
    "Split": lambda job: np.split(
        job.x, np.cumsum([shape[job.get("axis")] for shape in job.shapes[:-1]], dtype=int), job.get("axis")
    ),
    "Slice": _slice,
    "Gather": lambda job: np.take(job.x, job.inputs[1], job.get("axis")),
    "GatherElements": _gather_elements,
    "GatherND": lambda job: None if job.get("batch_dims") else job.x[tuple(np.moveaxis(job.inputs[1], -1, 0))],
    "ScatterND": _scatter_nd,
    "Tile": lambda job: np.tile(job.x, job.inputs[1]),
    "Where": lambda job: np.where(*job.inputs),
    "ConstantOfShape": lambda job: np.broadcast_to(
        job.attrs["value"].numpy().reshape(()) if job.attrs else 0, job.shapes[0]
    ),
}


def _cast(job: Job) -> Array | None:
    x = job.x
    if x.dtype.kind == "f" and job.dtype.kind in "iu" and x.size:
        limits = np.iinfo(job.dtype)
        if not np.isfinite(x).all() or not limits.min <= int(x.min()) <= int(x.max()) <= limits.max:
            return None
    return x.astype(np.float32) if job.dtype == np.float16 else x


def _divide(job: Job) -> Array | None:
    a, b = job.inputs
    if a.dtype.kind == "f":
        return np.divide(a, b)  # type: ignore[no-any-return]
    return (a - np.fmod(a, b)) // b if b.all() else None  # Div truncates


def _modulo(job: Job) -> Array | None:
    a, b = job.inputs
    if (
        not b.all()
        or (a.dtype.kind == "f" and not job.get("fmod"))
        or (job.get("fmod") and np.any(abs(a.astype(float)) > 2**53))
    ):
        return None
    return np.fmod(a, b) if job.get("fmod") else np.mod(a, b)  # type: ignore[no-any-return]


def _power(job: Job) -> Array | None:
    result: Array = np.power(job.x.astype(np.float64), job.inputs[1].astype(np.float64))
    exact = job.dtype.kind == "f" or ((result % 1 == 0) & (abs(result) < 2**31)).all()
    return result if exact else None


def _range(job: Job) -> Array | None:
    start, _, delta = (array.item() for array in job.inputs)
    # With fractions, it matters whether a runtime multiplies or adds up.
    return (
        start + delta * np.arange(job.shapes[0][0])
        if start * 8 % 1 == delta * 8 % 1 == 0 and abs(start) < 2**19
        else None
    )


def _ordering(kernel: Kernel) -> Kernel:
    """Runtimes differ on which of nothing, or of NaN and a number, is larger."""
    return lambda job: kernel(job) if all(a is None or (a.size and (a == a).all()) for a in job.inputs) else None


def _reduction(function: Callable[..., Any], floats_only: bool = False) -> Kernel:
    def kernel(job: Job) -> Any:
        axes = tuple(job.get("axes", ()))
        if (not axes and job.get("noop_with_empty_axes")) or not job.x.size or (floats_only and job.dtype.kind != "f"):
            return None
        result = function(job.x.astype(np.float64), axis=axes or None, keepdims=bool(job.get("keepdims")))
        if job.dtype.kind in "fb":
            return result
        largest = max(np.abs(job.x, dtype=np.float64).sum(), np.max(abs(result)))
        return result if largest < min(2**53, np.iinfo(job.dtype).max) else None

    return kernel


def _clip(job: Job) -> Array:
    limits = np.finfo(job.dtype) if job.dtype.kind == "f" else np.iinfo(job.dtype)
    return np.minimum(np.maximum(job.x, job.get("min", limits.min)), job.get("max", limits.max))  # type: ignore[no-any-return]


def _cumsum(job: Job) -> Array | None:
    return None if job.get("exclusive") or job.get("reverse") else np.cumsum(job.x, job.inputs[1].item(), job.dtype)


def _softmax(job: Job) -> Array | None:
    x, axis = job.x.astype(np.float64), job.get("axis") % job.x.ndim
    axes = axis if job.schema.since >= 13 else tuple(range(axis, x.ndim))  # it used to flatten from its axis on
    if not x.size or not np.isfinite(x).all():
        return None
    powers = np.exp(x - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)  # type: ignore[no-any-return]


def _gemm(job: Job) -> Array | None:
    a, b, *rest = job.inputs
    result: Array = job.get("alpha") * ((a.T if job.get("transA") else a) @ (b.T if job.get("transB") else b))
    if rest and rest[0] is not None and job.get("beta"):
        result = result + job.get("beta") * rest[0]
    return result if job.dtype.kind == "f" else None


def _each(function: Callable[..., Any]) -> Kernel:
    return lambda job: function(*job.inputs)


_UFUNCS = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Abs": np.abs, "Sqrt": np.sqrt,
    "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Reciprocal": np.reciprocal, "IsNaN": np.isnan,
    "Equal": np.equal, "Less": np.less, "Greater": np.greater,
    "LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor, "Not": np.logical_not,
    "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor, "BitwiseNot": np.invert,
}  # fmt: skip
EXACT: dict[str, Kernel] = {
    **{name: _each(function) for name, function in _UFUNCS.items()},
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    "Div": _divide,
    "Mod": _modulo,
    "Range": _range,
    "Pad": _pad,
    "CumSum": _cumsum,
    "Sum": lambda job: reduce(np.add, job.inputs),
    "Trilu": lambda job: (np.triu if job.get("upper") else np.tril)(job.x, int(np.ravel(job.get("k", 0))[0])),
    "EyeLike": lambda job: np.eye(job.x.shape[0], job.x.shape[1], job.get("k")),
    "NonZero": lambda job: np.array(np.nonzero(job.x)) if job.x.ndim else None,
    "Sign": _ordering(_each(np.sign)),
    "Relu": _ordering(lambda job: np.maximum(job.x, 0)),
    "Clip": _ordering(_clip),
    "Max": _ordering(lambda job: reduce(np.maximum, job.inputs)),
    "Min": _ordering(lambda job: reduce(np.minimum, job.inputs)),
    "ReduceMax": _ordering(_reduction(np.max)),
    "ReduceMin": _ordering(_reduction(np.min)),
}
# Their last digit differs between runtimes.
ROUNDED: dict[str, Kernel] = {
    **{name: _each(getattr(np, name.lower())) for name in ("Exp", "Log", "Sin", "Cos", "Tanh")},
    "Erf": _each(np.vectorize(math.erf, otypes=[float])),
    "Sigmoid": lambda job: 1 / (1 + np.exp(-job.x)),
    "Pow": _power,
    "Softmax": _softmax,
    "MatMul": _each(np.matmul),
    "Gemm": _gemm,
    "ReduceSum": _reduction(np.sum),
    "ReduceProd": _reduction(np.prod),
    "ReduceMean": _reduction(np.mean, floats_only=True),
    "ReduceL2": _reduction(lambda x, **where: np.sqrt(np.sum(x * x, **where)), floats_only=True),
}
KERNELS = MOVING | EXACT | ROUNDED
