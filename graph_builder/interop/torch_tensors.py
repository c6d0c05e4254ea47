"""torch's tensors and dtypes as NumPy's."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graph_builder.errors import DTypeError, UnknownDTypeError
from graph_builder.interop.registry import register


def _dtype(dtype: object) -> np.dtype[Any]:
    """The names agree, also for the narrow floats that onnx adds to NumPy."""
    try:
        return np.dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        raise UnknownDTypeError(f"{dtype} is not an element type of ONNX. Give one such as np.float32.") from None


def _array(tensor: Any) -> NDArray[Any]:
    """An array that shares the tensor's memory, if that is the CPU's."""
    dtype = _dtype(tensor.dtype)
    try:
        tensor = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg()
        if dtype.type.__module__ != "numpy":  # torch hands these over only as integers of their width
            tensor = tensor.view(getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}"))
        array: NDArray[Any] = tensor.numpy()
    except (RuntimeError, TypeError) as error:
        raise DTypeError(f"this {type(tensor).__name__} has no values to read: {error!s:.120}") from None
    return array.view(dtype)


register("torch.dtype", _dtype, "torch")
register("torch.Tensor", _array, "torch", storage=lambda tensor: tensor.untyped_storage())
