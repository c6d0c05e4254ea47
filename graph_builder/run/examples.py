"""Eager evaluation on the inputs' examples. Results are cached, and a run starts from those that are known."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from graph_builder.emit.emitter import Emitter
from graph_builder.errors import GraphBuilderError, RunError, some_of
from graph_builder.ir.traversal import ancestry
from graph_builder.ir.value import Value
from graph_builder.run.extended_dtypes import extended_type
from graph_builder.run.fetch import compute, unfed
from graph_builder.run.size_checks import check_assumptions, check_symbols

_MOST_PREVIEWED = 6  # the most elements in a preview


class _LiveValues:
    """The cached examples for one revision of a model. Those in `starts` can be fed to a later run."""

    def __init__(self, revision: int) -> None:
        self.revision = revision
        self.starts: dict[Value, Any] = {}
        self.others: dict[Value, Any] = {}  # sequences, maps, and other values that may not be feedable


_LIVE: WeakKeyDictionary[Emitter, _LiveValues] = WeakKeyDictionary()


def example_of(emitter: Emitter, value: Value) -> Any:
    model = emitter.model
    if value.graph is not model.graph:
        raise RunError(f"{value.name!r} is inside a branch, loop body or function, where it has no one example.")
    emitter.refresh()  # an edit shows as a new revision
    live = _LIVE.get(emitter)
    if live is None or live.revision != emitter.revision:
        live = _LIVE[emitter] = _LiveValues(emitter.revision)
    if value.producer is None and value not in emitter.examples and value.tensor:
        return _read_only(value.tensor.numpy())
    live.starts.update(
        (each, _read_only(example)) for each, example in emitter.examples.items() if each not in live.starts
    )
    if value not in live.starts and value not in live.others:
        nodes, sources = ancestry([value], live.starts)
        if lacking := unfed(model, sources, live.starts):
            raise RunError(f"{value.name!r} needs an example of {some_of(lacking)}. Give g.input one with example=.")
        check_assumptions(model, emitter.examples)
        check_symbols({each: live.starts[each] for each in sources if each in emitter.examples})
        # Intermediate results are cached too, so that the examples of a random op and of its consumers agree.
        passed = [each for node in nodes for each in node.outputs if each.name and each not in live.starts]
        wanted = [value, *(each for each in passed if each.elem_type and not extended_type(each))]
        for each, result in zip(wanted, compute(model, live.starts, wanted, optimized=True), strict=True):
            (live.starts if each.elem_type else live.others)[each] = _read_only(result)
    return live.starts[value] if value in live.starts else live.others[value]


def _read_only(example: object) -> object:
    """Later values are computed from an example, so nobody may change it."""
    if isinstance(example, np.ndarray):
        example = example.view()
        example.flags.writeable = False
    return example


def example_preview(emitter: Emitter, value: Value) -> str:
    """A line that shows the first elements of the example, or nothing if there is none."""
    try:
        array = example_of(emitter, value)
    except GraphBuilderError:
        return ""
    if not isinstance(array, np.ndarray):
        return ""
    items = [
        f"{item:.4g}" if isinstance(item, float) else f"{item!r:.24}" for item in array.flat[:_MOST_PREVIEWED].tolist()
    ]
    return f"\n  example {list(array.shape)}: {', '.join(items) or 'empty'}{', ...' * (array.size > _MOST_PREVIEWED)}"
