"""Lets `einops.rearrange` and its family take Vars. einops finds a backend among the subclasses of its base class."""

import functools
from collections.abc import Sequence
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graph_builder.interop.registry import native

Array: TypeAlias = NDArray[Any]


@functools.cache  # which also keeps the class alive
def register_with_einops() -> type | None:
    """einops asks a tensor nothing before it looks for a backend, so this has to come before the first Var."""
    try:
        base = import_module("einops._backends").AbstractBackend
    except ImportError:
        return None

    class VarBackend(base):  # type: ignore[misc, valid-type]
        """Its methods are NumPy's own functions, to which a Var is an array."""

        framework_name = "graph_builder"

        def is_appropriate_type(self, tensor: object) -> bool:
            return type(tensor).__module__.startswith("graph_builder.") and hasattr(tensor, "__array_function__")

        def shape(self, x: Array) -> object:
            return native(x.shape)  # einops hashes it, which a traced size refuses

        def is_float_type(self, x: Array) -> bool:
            return x.dtype.kind not in "biu"

        def add_axis(self, x: Array, new_position: int) -> Array:
            return np.expand_dims(x, new_position)

        def tile(self, x: Array, repeats: Sequence[int]) -> Array:
            return np.tile(x, repeats)

        def stack_on_zeroth_dimension(self, tensors: list[Array]) -> Array:
            return np.stack(tensors)

        def concat(self, tensors: list[Array], axis: int) -> Array:
            return np.concatenate(tensors, axis)

        def einsum(self, pattern: str, *x: Array) -> object:
            return np.einsum(pattern, *x)

    return VarBackend
