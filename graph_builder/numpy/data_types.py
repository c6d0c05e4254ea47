"""Data type routines. They look at dtypes alone, and add no nodes."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graph_builder.dsl.numpy_dispatch import implements
from graph_builder.dsl.var import Var, dtype_of
from graph_builder.numpy.common.promotion import common_dtype
from graph_builder.numpy.common.registration import on_arrays
from graph_builder.numpy.common.static_types import Casting


@implements("result_type")
def result_type(like: Var, *items: Any) -> np.dtype[Any]:
    return common_dtype([np.empty((), item) if isinstance(item, (type, str, np.dtype)) else item for item in items])


@implements("can_cast")
def can_cast(like: Var, from_: Var | DTypeLike, to: DTypeLike, casting: Casting = "safe") -> bool:
    return np.can_cast(dtype_of(from_) if isinstance(from_, Var) else from_, to, casting)


@on_arrays("common_type")
def common_type(*arrays: Var) -> type:
    return np.common_type(*(np.empty((), dtype_of(x)) for x in arrays))
