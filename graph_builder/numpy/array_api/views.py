"""Which results share the elements of their first argument. The standard leaves it open, so it is as in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_builder.dims import Dim, known_in, same
from graph_builder.dsl.var import Var

_RESHAPING = ("reshape", "ravel")
_IN_ORDER = (*_RESHAPING, "squeeze", "expand_dims", "real")
_REORDERING = """transpose swapaxes moveaxis matrix_transpose linalg.matrix_transpose T mT flip broadcast_to diagonal
    linalg.diagonal""".split()


def is_view(name: str, args: Sequence[Any], result: Var, is_dense: bool) -> bool:
    if name == "getitem":  # arrays of indices give a copy
        return all(item is ... or item is None or isinstance(item, slice) or _is_number(item) for item in _items(args))
    if name in _RESHAPING and not is_dense:
        return same(
            [size for size in args[0].shape if not same(size, 1)], [size for size in result.shape if not same(size, 1)]
        )
    return name in _IN_ORDER or name in _REORDERING


def stays_dense(name: str, args: Sequence[object]) -> bool:
    """Whether a view is one stretch of the elements, in their order."""
    if name != "getitem":
        return name in _IN_ORDER
    items = [item for item in _items(args) if item is not None]
    while items and _is_number(items[0]):
        del items[0]
    is_stretch = all(item is ... or (isinstance(item, slice) and known_in(item.step, (None, 1))) for item in items[:1])
    return is_stretch and all(
        item is ... or (isinstance(item, slice) and item.start is item.stop is item.step is None) for item in items[1:]
    )


def _items(args: Sequence[object]) -> tuple[object, ...]:
    return args[1] if isinstance(args[1], tuple) else (args[1],)


def _is_number(item: object) -> bool:
    return isinstance(item, (int, np.integer, Dim)) and not isinstance(item, bool)
