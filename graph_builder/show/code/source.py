"""`Source`: the lines of `build()`, with the names and the weights that they use."""

import keyword
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from onnx import TensorProto, TypeProto

from graph_builder.ir.attributes import AttributeRef
from graph_builder.show.code import archive
from graph_builder.show.code.expressions import array_literal, call, kind_name, listed, literal, type_proto
from graph_builder.show.code.line_breaks import laid_out
from graph_builder.tensors import SparseTensor, Tensor
from graph_builder.types import Array, type_from_proto

_MOST_INLINE = 64  # elements
_LONGEST_NAME = 40
_BUILT_INS = "abs all any bool bytes float id input int list map max min next pow range round slice str sum type zip"
_RESERVED = {*keyword.kwlist, *_BUILT_INS.split(), "f", "g", "gb", "op", "build", "weights", "load_weights"}
_RESERVED |= {"base64", "ml_dtypes", "np", "onnx", "helper", "numpy_helper"}


class _Names:
    """Identifiers that resemble a model's names, and differ from each other."""

    def __init__(self) -> None:
        self._taken: dict[str, None] = {}
        self._counts: dict[str, int] = {}

    def new(self, wish: str) -> str:
        words = re.findall(r"[a-z0-9]+", re.sub(r"(_output_0|:0)$", "", wish[-200:]).lower())
        while len(words) > 1 and (len("_".join(words)) > _LONGEST_NAME or (words[0].isdigit() and words[1].isalpha())):
            del words[0]
        stem = "_".join(words)[:_LONGEST_NAME] or "value"
        stem = stem if stem[0].isalpha() else f"v{stem}"
        name = stem + "_" * (stem in _RESERVED)
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken[name] = None
        return name

    @contextmanager
    def local(self) -> Iterator[None]:
        """The names that are given out inside are free again afterwards."""
        count = len(self._taken)
        yield
        while len(self._taken) > count:
            self._taken.popitem()


class Source:
    def __init__(self) -> None:
        self.weights: dict[str, Tensor] = {}
        self._lines: list[str] = []
        self._indent = "    "
        self._variables, self._keys = _Names(), _Names()

    def line(self, text: str) -> None:
        self._lines += laid_out(text, self._indent)

    def paragraph(self) -> None:
        if self._lines[-1] and not self._lines[-1].endswith(":"):
            self._lines.append("")

    def identifier(self, wish: str) -> str:
        """A name that nothing else in sight has."""
        return self._variables.new(wish)

    @contextmanager
    def function(self, name: str, parameters: Iterable[str] = (), decorator: str = "") -> Iterator[list[str]]:
        """Sends lines to a nested function, and yields the identifiers that its parameters got."""
        self.paragraph()
        if decorator:
            self.line(decorator)
        outer = self._indent
        with self._variables.local():
            identifiers = list(map(self.identifier, parameters))
            self.line(f"def {call(name, *identifiers)}:")
            self._indent += "    "
            yield identifiers
        self._indent = outer
        self.paragraph()

    def array(self, tensor: Tensor, wish: str) -> str:
        """An expression for a tensor's exact values."""
        if isinstance(tensor, SparseTensor):
            indices = tensor.indices or Tensor(np.zeros(0, np.int64))
            parts = [self.tensor_proto(part, wish) for part in (tensor.values, indices)]
            return call("helper.make_sparse_tensor", *parts, literal(list(tensor.shape)))
        if tensor.elem_type == TensorProto.STRING:
            return array_literal(_strings(tensor), tensor.elem_type)
        if tensor.size <= _MOST_INLINE:
            return array_literal(tensor.numpy(), tensor.elem_type)
        self.weights[key := self._keys.new(wish)] = tensor
        return archive.lookup(key, tensor)

    def tensor_proto(self, tensor: Tensor, name: str = "") -> str:
        array = self.array(tensor, name)
        if isinstance(tensor, SparseTensor):
            return array
        return call("numpy_helper.from_array", array, *[literal(name)] * bool(name))

    def attribute(self, name: str, value: object, as_proto: bool = False) -> str:
        """An expression for any attribute but a graph. `as_proto` is for `onnx.helper`, which takes no arrays."""
        if isinstance(value, tuple):
            if len(value) > _MOST_INLINE and isinstance(value[0], (int, float)):  # a forest's weights, say
                numbers = np.array(value, np.int64 if isinstance(value[0], int) else np.float32)
                return f"{self.array(Tensor(numbers), name)}.tolist()"
            return listed(self.attribute(name, item, as_proto) for item in value)
        if isinstance(value, Tensor):
            return self.tensor_proto(value) if as_proto else self.array(value, name)
        if isinstance(value, AttributeRef):
            return call("gb.ir.AttributeRef", literal(value.name), kind_name(value.kind))
        if isinstance(value, str):
            return literal(_text_or_bytes(value.encode(errors="surrogateescape")))
        return type_proto(type_from_proto(value)) if isinstance(value, TypeProto) else literal(value)

    def module(self, weights_file: str | None) -> str:
        """The whole source. Large weights are inside it, unless it is to read them from `weights_file`."""
        system, start, end = [], [], []
        if self.weights and weights_file:
            system = ["from pathlib import Path", ""]
            start = [f"    weights = np.load(Path(__file__).resolve().with_name({literal(weights_file)}))"]
        elif self.weights:
            system, start = ["import base64", ""], ["    weights = load_weights()"]
            end = ["", "", *archive.loader(self.weights)]
        used = {*re.findall(r"\b(ml_dtypes|np|onnx|helper|numpy_helper)\.", "\n".join(self._lines))}
        used |= {"np"} if self.weights else set()
        imports = [
            f"import {name}".replace("np", "numpy as np") for name in ("ml_dtypes", "np", "onnx") if name in used
        ]
        if from_onnx := sorted(used & {"helper", "numpy_helper"}):
            imports.append(f"from onnx import {', '.join(from_onnx)}")
        head = [*system, *imports, *[""] * bool(imports), "import graph_builder as gb", "", ""]
        return "\n".join([*head, "def build() -> gb.GraphBuilder:", *start, *self._lines, *end, ""])


def _strings(tensor: Tensor) -> Array:
    """onnx cannot read a tensor whose strings are not UTF-8."""
    if tensor.proto is None or tensor.is_malformed:  # `numpy()` raises for a malformed tensor
        return tensor.numpy()
    return np.array(list(map(_text_or_bytes, tensor.proto.string_data)), object).reshape(tensor.shape)


def _text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data
