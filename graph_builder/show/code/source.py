"""Lines of Python, safe identifiers, and exact literals. A model's text enters the source only through `repr`."""

import base64
import builtins
import keyword
import math
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from onnx import AttributeProto, TensorProto, TypeProto

from graph_builder.ir.attributes import AttributeRef
from graph_builder.tensors import SparseTensor, Tensor
from graph_builder.types import (
    DTYPES,
    Array,
    ContainerType,
    MapType,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
    type_from_proto,
)

_MOST_INLINE = 32  # elements
_IMPORTS = {
    "base64": "import base64",
    "Path": "from pathlib import Path",
    "ml_dtypes": "import ml_dtypes",
    "np": "import numpy as np",
    "onnx": "import onnx",
    "helper": "from onnx import helper",
    "numpy_helper": "from onnx import numpy_helper",
}
_RESERVED = {
    *keyword.kwlist,
    *keyword.softkwlist,
    *dir(builtins),
    *_IMPORTS,
    "g",
    "f",
    "gb",
    "op",
    "build",
    "weights",
    "load_weights",
}


def is_plain(name: str) -> bool:
    """Whether a name can stand in source as it is."""
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("_")


def number(value: Any, dtype: Any = np.float32) -> str:
    """The shortest spelling that gives the same number in that dtype."""
    if not isinstance(value, float):
        return repr(value)
    if not math.isfinite(value):
        return "np.nan" if math.isnan(value) else "np.inf" if value > 0 else "-np.inf"
    with np.errstate(all="ignore"):
        short = (float(f"{value:.{digits}g}") for digits in range(1, 10))
        return repr(
            next(
                (
                    each
                    for each in short
                    if np.asarray(each).astype(dtype) == np.asarray(value).astype(dtype) and dtype != np.float64
                ),
                value,
            )
        )


def call(function: str, arguments: Iterable[str], keywords: Mapping[str, str] | None = None) -> str:
    plain = [f"{name}={value}" for name, value in (keywords or {}).items() if is_plain(name)]
    odd = [f"{name!r}: {value}" for name, value in (keywords or {}).items() if not is_plain(name)]
    return f"{function}({', '.join([*arguments, *plain, *(['**{' + ', '.join(odd) + '}'] if odd else [])])})"


def dtype_name(elem_type: int) -> str:
    dtype = DTYPES.get(elem_type)
    if dtype is None or elem_type == TensorProto.STRING:
        return "None" if dtype is None else "np.object_"
    return (
        f"ml_dtypes.{dtype.name}"
        if elem_type >= TensorProto.BFLOAT16
        else f"np.{dtype.type.__name__ if dtype.kind == 'b' else dtype.name}"
    )


def shape_of(type_: TensorType) -> str:
    return repr(
        type_.shape and tuple(size if size is None or isinstance(size, int) else str(size) for size in type_.shape)
    )


def type_proto(type_: Type | None) -> str:
    if isinstance(type_, TensorType):
        return f"helper.make_{'sparse_' * isinstance(type_, SparseTensorType)}tensor_type_proto({type_.elem_type}, {shape_of(type_)})"
    if isinstance(type_, ContainerType):
        return f"helper.make_{'sequence' if isinstance(type_, SequenceType) else 'optional'}_type_proto({type_proto(type_.element)})"
    return (
        f"helper.make_map_type_proto({type_.key_type}, {type_proto(type_.element)})"
        if isinstance(type_, MapType)
        else "onnx.TypeProto()"
    )


def type_arguments(type_: Type | None) -> list[str]:
    """A dtype and a shape, or a TypeProto, as `g.input` takes them."""
    return (
        [dtype_name(type_.elem_type), shape_of(type_)]
        if type(type_) is TensorType
        else [type_proto(type_) if type_ else "None"]
    )


class Source:
    """The body of `build()`."""

    def __init__(self) -> None:
        self.weights: dict[str, Tensor] = {}
        self._lines: list[str] = []
        self._indent = 1
        self._taken = dict.fromkeys(_RESERVED, 1)

    def line(self, text: str = "") -> None:
        if text or (self._lines[-1] and not self._lines[-1].endswith(":")):
            self._lines.append(text and "    " * self._indent + text)

    @contextmanager
    def function(self, name: str, parameters: Iterable[str], decorator: str = "") -> Iterator[None]:
        self.line()
        if decorator:
            self.line(decorator)
        self.line(f"def {name}({', '.join(parameters)}):")
        self._indent += 1
        yield
        self._indent -= 1
        self.line()

    def identifier(self, wish: str) -> str:
        """A name that nothing else in the source has."""
        words = re.findall(r"[A-Za-z0-9]+", re.sub(r"_output_\d+$", "", wish))
        name = stem = "_".join(words).lower()[-40:].lstrip("_") or "value"
        name = stem = stem if stem[0].isalpha() else f"v{stem}"
        while name in self._taken:
            self._taken[stem] += 1
            name = f"{stem}_{self._taken[stem]}"
        self._taken[name] = 1
        return name

    def array(self, tensor: Tensor, wish: str) -> str:
        """An expression for a tensor's exact values."""
        if isinstance(tensor, SparseTensor):
            parts = [
                f"numpy_helper.from_array({self.array(part, wish)}, {wish!r})"
                for part in (tensor.values, tensor.indices)
                if part
            ]
            return f"helper.make_sparse_tensor({', '.join(parts)}, {list(tensor.shape)})"
        dtype = dtype_name(tensor.elem_type)
        if tensor.size > _MOST_INLINE and tensor.elem_type != TensorProto.STRING:
            key = wish if is_plain(wish) and wish not in self.weights else self.identifier(wish)
            self.weights[key] = tensor
            return f"weights[{key!r}]" + (f".view({dtype})" if tensor.elem_type >= TensorProto.BFLOAT16 else "")
        array = tensor.numpy()
        if not array.size:
            return f"np.zeros({array.shape}, {dtype})"
        if array.dtype.kind == "O" or (array.dtype.kind != "c" and _survives_spelling(array)):
            return f"np.array({_nested(array.tolist(), array.dtype)}, {dtype})"
        return f"np.frombuffer(bytes.fromhex({array.tobytes().hex()!r}), {dtype}).reshape({array.shape})"

    def attribute(self, name: str, value: Any, as_proto: bool = False) -> str:
        """An expression for any attribute but a graph. `as_proto` is for `onnx.helper`, which takes no arrays."""
        if isinstance(value, tuple):
            return f"[{', '.join(self.attribute(name, item, as_proto) for item in value)}]"
        if isinstance(value, Tensor):
            array = self.array(value, name)
            return f"numpy_helper.from_array({array})" if as_proto and not isinstance(value, SparseTensor) else array
        if isinstance(value, AttributeRef):
            return f"gb.ir.AttributeRef({value.name!r}, {kind_name(value.kind)})"
        if isinstance(value, str) and as_proto and not value.isascii():
            return repr(value.encode(errors="surrogateescape"))
        return type_proto(type_from_proto(value)) if isinstance(value, TypeProto) else number(value)

    def module(self, weights_file: str | None) -> str:
        body, tail = "\n".join(self._lines), ""
        if self.weights and weights_file:
            body = f"    weights = np.load(Path(__file__).resolve().with_name({weights_file!r}))\n{body}"
        elif self.weights:
            body = f"    weights = load_weights()\n{body}"
        used = {name for name in _IMPORTS if re.search(rf"\b{name}[.(]", body)}
        if self.weights and not weights_file:
            used |= {"np", "base64"}
            rows = [
                f"        {key!r}: np.frombuffer(base64.b64decode({base64.b64encode(array.tobytes())!r}), {array.dtype.str!r}).reshape({array.shape}),\n"
                for key, tensor in self.weights.items()
                for array in [_storable(tensor)]
            ]
            tail = f"\n\ndef load_weights():\n    return {{\n{''.join(rows)}    }}\n"
        groups = [
            [_IMPORTS[name] for name in names if name in used] for names in (list(_IMPORTS)[:2], list(_IMPORTS)[2:])
        ]
        head = "\n\n".join("\n".join(group) for group in (*groups, ["import graph_builder as gb"]) if group)
        return f"{head}\n\n\ndef build() -> gb.GraphBuilder:\n{body}\n{tail}"


def kind_name(kind: int) -> str:
    return f"onnx.AttributeProto.{AttributeProto.AttributeType.Name(kind)}"  # type: ignore[arg-type]


def _survives_spelling(array: Array) -> bool:
    """False for a NaN with a sign or a payload, which `np.nan` does not give back."""
    items = [np.nan if item != item else item for item in array.ravel().tolist()]
    return np.array(items, array.dtype).tobytes() == array.tobytes()


def _nested(items: Any, dtype: Any) -> str:
    return f"[{', '.join(_nested(item, dtype) for item in items)}]" if isinstance(items, list) else number(items, dtype)


def _storable(tensor: Tensor) -> Array:
    """NumPy's files do not know bfloat16 and the like, so those are stored as their bits."""
    array = tensor.numpy()
    return array.view(f"u{array.itemsize}") if tensor.elem_type >= TensorProto.BFLOAT16 else array


def write_weights(file: BinaryIO, weights: Mapping[str, Tensor]) -> None:
    """An .npz file. `np.savez` would need all the weights in memory at once."""
    with zipfile.ZipFile(file, "w") as archive:
        for key, tensor in weights.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                np.save(entry, _storable(tensor), allow_pickle=False)
