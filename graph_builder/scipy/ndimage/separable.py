"""`gaussian_filter` and `uniform_filter` with traced widths, as in scikit-image's `resize` of a free size.

SciPy first lists the axes that are wide enough to be filtered, which a model cannot. Here each axis is a branch.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from graph_builder.dims import Dim
from graph_builder.dsl.numpy_dispatch import replaces
from graph_builder.dsl.var import Var
from graph_builder.tree import leaves

_MODULE = "scipy.ndimage._filters"
_PER_AXIS = ("sigma", "size", "order", "mode", "radius", "origin")


def _is_traced(item: object) -> bool:
    return any(isinstance(leaf, (Var, Dim)) for leaf in leaves(item))


def _axis_by_axis(name: str, width: str, narrowest: float) -> Callable[..., object]:
    def filtered(*args: Any, **kwargs: Any) -> object:
        on_all_axes, on_one_axis = (getattr(sys.modules[_MODULE], each) for each in (name, f"{name}1d"))
        options = dict(inspect.signature(on_all_axes).bind(*args, **kwargs).arguments)
        if not _is_traced(options.get(width)):
            return NotImplemented
        x, axes = np.asarray(options.pop("input")), options.pop("axes", None)
        output = on_all_axes(x, narrowest, output=options.pop("output", None), axes=axes)  # a copy
        source = x.astype(np.result_type(x.dtype, output.dtype))  # the first pass reads the input as it is
        axes = range(x.ndim) if axes is None else np.atleast_1d(axes).tolist()
        lists = {key: list(item) for key, item in options.items() if key in _PER_AXIS and np.ndim(item)}
        if any(len(each) != len(axes) for each in lists.values()):
            raise RuntimeError(f"the sequences that {name} gets must have an item for each axis.")
        for index, axis in enumerate(axes):
            given = options | {key: each[index] for key, each in lists.items()}
            if given[width] > narrowest:
                given |= {"size": int(given["size"])} if width == "size" else {}
                on_one_axis(source, axis=axis, output=output, **given)
                source[...] = output
        return output

    return filtered


replaces(f"{_MODULE}:gaussian_filter", traced=True)(_axis_by_axis("gaussian_filter", "sigma", 1e-15))
replaces(f"{_MODULE}:uniform_filter", traced=True)(_axis_by_axis("uniform_filter", "size", 1))
