"""Live values: what each value is when the inputs are their examples. A run starts from what is known already."""

from typing import Any

import numpy as np

from graph_builder.emit.emitter import Emitter
from graph_builder.errors import GraphBuilderError, RunError, some_of
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.run.fetching import compute


def example_of(emitter: Emitter, value: Value) -> Any:
    if value.graph is not emitter.model.graph:
        raise RunError(f"{value.name!r} is inside a branch, loop body or function, where it has no one example.")
    if emitter.live_values is None or emitter.live_values[0] != emitter.revision:
        emitter.live_values = emitter.revision, {}
    known = emitter.live_values[1]
    known.update(emitter.examples)
    if value not in known:
        nodes, sources = ancestry([value], known)
        if lacking := [source.name for source in sources if source not in known and not source.is_initializer()]:
            raise RunError(
                f"{value.name!r} depends on {some_of(lacking)}, which has no example. Give g.input one with example=."
            )
        wanted = [value, *(output for node in nodes for output in node.outputs if output.name and output.elem_type)]
        for each, array in zip(wanted, compute(emitter.model, known, wanted), strict=True):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False  # later values are computed from it
            known[each] = array
    return known[value]


def glimpse(emitter: Emitter, value: Value) -> str:
    """A line that shows the first numbers of the example, or nothing if there is none."""
    try:
        array = example_of(emitter, value)
    except GraphBuilderError:
        return ""
    if not isinstance(array, np.ndarray):
        return ""
    first = ", ".join(f"{item:.4g}" if isinstance(item, float) else f"{item!r:.20}" for item in array.flat[:6].tolist())
    return f"\n  example {list(array.shape)}: {first}{', ...' if array.size > 6 else ''}"
