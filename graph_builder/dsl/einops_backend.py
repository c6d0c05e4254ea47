"""Lets `einops.rearrange` and its family take Vars. einops finds a backend among the subclasses of its base class."""

import functools
from importlib import import_module
from typing import Any

import numpy as np


@functools.cache  # which also keeps the class alive
def register_with_einops() -> type | None:
    """einops asks a tensor nothing before it looks for a backend, so this has to come before the first Var."""
    try:
        base = import_module("einops._backends").AbstractBackend
    except ImportError:
        return None

    class VarBackend(base):  # type: ignore[misc, valid-type]
        framework_name = "graph_builder"

        def is_appropriate_type(self, tensor: Any) -> bool:
            return type(tensor).__module__.startswith("graph_builder.") and hasattr(tensor, "__array_function__")

        def is_float_type(self, x: Any) -> bool:
            return x.dtype.kind not in "biu"

        def add_axis(self, x: Any, new_position: int) -> Any:
            return np.expand_dims(x, new_position)

        def tile(self, x: Any, repeats: Any) -> Any:
            return np.tile(x, repeats)

        def stack_on_zeroth_dimension(self, tensors: list[Any]) -> Any:
            return np.stack(tensors)

        def concat(self, tensors: Any, axis: int) -> Any:
            return np.concatenate(tensors, axis)

        def einsum(self, pattern: str, *x: Any) -> Any:
            return np.einsum(pattern, *x)

    return VarBackend
