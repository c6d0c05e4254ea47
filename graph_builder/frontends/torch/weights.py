"""A module's tensors as initializers. They are not copied, and tied ones are stored once, under their first name."""

from collections.abc import Iterable
from typing import Any

import torch

from graph_builder.builder.facade import GraphBuilder
from graph_builder.errors import UnsupportedError
from graph_builder.interop import native
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar


def _identity(tensor: Any) -> object:
    if tensor.layout != torch.strided or tensor.is_meta:
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()


class Weights:
    def __init__(self, g: GraphBuilder) -> None:
        self._g = g
        self._names: dict[object, str] = {}
        self._stored: dict[object, tuple[AnyVar, Any]] = {}  # with the tensor, whose memory must not be reused

    def name(self, tensors: Iterable[tuple[str, Any]]) -> None:
        for name, tensor in tensors:
            self._names.setdefault(_identity(tensor), name)

    def value_of(self, tensor: Any) -> AnyVar:
        key = _identity(tensor)
        if key not in self._stored:
            self._stored[key] = self._declared(tensor, self._names.get(key)), tensor
        return self._stored[key][0]

    def _declared(self, tensor: Any, name: str | None) -> AnyVar:
        if tensor.is_meta:
            raise UnsupportedError(f"the weight {name!r} is on the meta device, so it has no values. Load them first.")
        array = native(tensor)
        while name and self._g.has_name(name):
            name += "_"
        if tensor.is_complex():
            parts = ("real", array.real), ("imag", array.imag)
            return ComplexVar(*(self._g.constant(data, name and f"{name}.{part}") for part, data in parts))
        return self._g.constant(array, name)
