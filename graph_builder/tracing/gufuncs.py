"""A Python function as a generalized ufunc: `np.vectorize`, and the broadcasting that numba's share with it."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graph_builder.dsl.control import scan
from graph_builder.errors import ShapeError
from graph_builder.tracing.arrays import Array
from graph_builder.tracing.control_flow import check
from graph_builder.tracing.handlers import perform
from graph_builder.tracing.proxies import as_array, is_traced, on_vars, unwrapped, wrapped
from graph_builder.tracing.state import active


def parse_signature(signature: str) -> list[list[list[str]]]:
    """The names of the core axes of each input, and of each output."""
    return [[re.findall(r"\w+", each) for each in re.findall(r"\(.*?\)", side)] for side in signature.split("->")]


class Rows(NamedTuple):
    shape: tuple[Any, ...]  # that the other axes broadcast to
    count: Any
    operands: list[Array]  # each with one axis in front of its core axes
    sizes: dict[str, Any]  # of the core axes, by name


def as_rows(arrays: Sequence[Array], cores: Sequence[Sequence[str]]) -> Rows:
    if len(arrays) != len(cores) or any(x.ndim < len(core) for x, core in zip(arrays, cores, strict=True)):
        raise ShapeError(f"{', '.join(map(repr, arrays))} do not have the axes {cores} of the signature.")
    parts = [(x, x.ndim - len(core)) for x, core in zip(arrays, cores, strict=True)]
    shape = perform(np.broadcast_shapes, [x.shape[:cut] for x, cut in parts])
    spread = [perform(np.broadcast_to, (x, (*shape, *x.shape[cut:]))) for x, cut in parts]
    count = math.prod(shape)
    sizes = {
        name: x.shape[at] for x, core in zip(arrays, cores, strict=True) for at, name in enumerate(core, -len(core))
    }
    return Rows(shape, count, [x.reshape(count, *x.shape[len(shape) :]) for x in spread], sizes)


def call_vectorized(
    vectorized: np.vectorize, function: Callable[..., object], /, *args: object, **kwargs: object
) -> object:
    if not is_traced((args, list(kwargs.values()))):
        return vectorized(*args, **kwargs)
    given: dict[Any, object] = {**dict(enumerate(args)), **kwargs}
    mapped = [key for key in given if key not in vectorized.excluded]
    cores = parse_signature(vectorized.signature)[0] if vectorized.signature else [[]] * len(mapped)
    rows = as_rows([as_array(given[key]) for key in mapped], cores)

    def step(carry: None, elements: Sequence[object]) -> tuple[None, object]:
        values = given | dict(zip(mapped, elements, strict=True))
        return None, function(*map(values.get, range(len(args))), **{key: values[key] for key in kwargs})

    widened = active().widened
    results = scan(on_vars(step), None, unwrapped(rows.operands))[1]
    stacked: list[Any] = [wrapped(x) for x in (results if isinstance(results, tuple) else (results,))]
    for x in stacked if not vectorized.otypes and active().widened > widened else ():
        if x.dtype.kind == "f":  # NumPy casts all results to the type of the first, which may be an int
            is_whole = (x == np.floor(x)).ravel()
            check(is_whole.all() | ~is_whole[:1].all(), "np.vectorize may truncate floats to ints here. Give it otypes")
    dtypes = vectorized.otypes or [x.dtype for x in stacked]
    results = [x.astype(dtype).reshape((*rows.shape, *x.shape[1:])) for x, dtype in zip(stacked, dtypes, strict=True)]
    return tuple(results) if len(results) > 1 else results[0]
