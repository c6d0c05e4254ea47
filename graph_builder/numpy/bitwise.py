"""Packing booleans into bytes, and back."""

from typing import Any

import numpy as np

from graph_builder import dims
from graph_builder.dsl.var import Var, dtype_of
from graph_builder.errors import DTypeError
from graph_builder.numpy.common.arguments import flat_or_along
from graph_builder.numpy.common.promotion import lift
from graph_builder.numpy.common.registration import on_arrays, one_of
from graph_builder.numpy.common.static_types import xp


def _padded(x: Var, count: dims.Size) -> Var:
    return xp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, count)])


@on_arrays("packbits")
def packbits(a: Var, axis: int | None = None, bitorder: str = "big") -> Var:
    one_of("the bitorder", bitorder, "big", "little")
    if dtype_of(a).kind not in "biu":
        raise DTypeError(f"it packs booleans or integers, not {a.dtype}.")
    x, axis = flat_or_along(a, axis)
    bits = xp.moveaxis(x, axis, -1).astype(bool).astype(np.int32)
    count = (bits.shape[-1] + 7) // 8
    groups = _padded(bits, 8 * count - bits.shape[-1]).reshape(*bits.shape[:-1], count, 8)
    weights = 2 ** np.arange(8, dtype=np.int32)[:: -1 if bitorder == "big" else 1]
    return xp.moveaxis((groups * weights).sum(-1, np.int32).astype(np.uint8), -1, axis)


@on_arrays("unpackbits")
def unpackbits(a: Var, axis: int | None = None, count: Any = None, bitorder: Any = "big") -> Var:
    one_of("the bitorder", bitorder, "big", "little")
    if dtype_of(a) != np.uint8:
        raise DTypeError(f"it unpacks uint8, not {a.dtype}.")
    x, axis = flat_or_along(a, axis)
    x = xp.moveaxis(x, axis, -1)
    table = lift(x, np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder=bitorder))
    bits = table[x].reshape(*x.shape[:-1], 8 * x.shape[-1])
    if count is not None:
        bits = _padded(bits, dims.maximum(count - bits.shape[-1], 0))[..., :count]
    return xp.moveaxis(bits, -1, axis)
