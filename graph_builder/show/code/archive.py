"""Where the source keeps large weights: in an .npz file beside it, or else encoded at its end."""

import base64
import zipfile
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
from onnx import TensorProto

from graph_builder.errors import LimitError
from graph_builder.show.code.expressions import dtype_name, literal
from graph_builder.tensors import Tensor
from graph_builder.types import Array

_MOST_ENCODED = 10**9  # bytes; Python cannot compile much more


def lookup(key: str, tensor: Tensor) -> str:
    """An expression for a weight, where `weights` holds what was stored."""
    view = f".view({dtype_name(tensor.elem_type)})" if _is_stored_as_bits(tensor) else ""
    return f"weights[{literal(key)}]{view}"


def _is_stored_as_bits(tensor: Tensor) -> bool:
    """NumPy's files do not know bfloat16 and the like."""
    return tensor.elem_type >= TensorProto.BFLOAT16


def _storable(tensor: Tensor) -> Array:
    array = tensor.numpy()
    return array.view(f"u{array.itemsize}") if _is_stored_as_bits(tensor) else array


def write_weights(file: BinaryIO, weights: Mapping[str, Tensor]) -> None:
    """An .npz file. `np.savez` would need all the weights in memory at once."""
    with zipfile.ZipFile(file, "w") as archive:
        for key, tensor in weights.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as entry:
                np.save(entry, _storable(tensor), allow_pickle=False)


def loader(weights: Mapping[str, Tensor]) -> list[str]:
    """The lines of a function `load_weights` that has them inside it."""
    if (total := sum(tensor.nbytes for tensor in weights.values())) > _MOST_ENCODED:
        raise LimitError(
            f"the weights take {total / 1e9:.2f} GB, and source holds 1 GB at most. "
            "`graph-builder code MODEL -o build.py` puts them in a file beside it."
        )
    lines = [
        "def load_weights():",
        "    def decode(dtype, shape, text):",
        "        return np.frombuffer(base64.b64decode(text), dtype).reshape(shape)",
        "",
        "    return {",
    ]
    for key, tensor in weights.items():
        array = _storable(tensor)
        encoded = base64.b64encode(array.tobytes()).decode()
        lines.append(f'        "{key}": decode("{array.dtype.str}", {array.shape}, "{encoded}"),')
    return [*lines, "    }"]
