"""`g.assume`: taking the author's word about sizes."""

from typing import Any

import numpy as np

from graph_builder.builder.retyping import try_on_copy
from graph_builder.dims import Condition, Dim, substitute
from graph_builder.dims.guesses import check_truth
from graph_builder.emit.emitter import Emitter
from graph_builder.errors import UnsupportedError
from graph_builder.tensors import from_torch


def assume(emitter: Emitter, promise: Any) -> None:
    promise = from_torch(promise)
    check_truth(promise, "g.assume")
    if not isinstance(promise, (Condition, bool, np.bool_)):
        raise UnsupportedError(f"g.assume takes a comparison of sizes, such as x.shape[0] >= 8, not {promise!r:.60}.")
    if not isinstance(promise, Condition):
        emitter.model.assumptions.also(bool(promise))
        return
    promise = promise.map_sizes(lambda size: substitute(size, emitter.fixed_sizes))
    symbols = emitter.inference.symbols
    sources = {name: symbols.source(Dim(name), emitter.root) for name in getattr(promise, "symbols", ())}
    computed = {name: source[0] for name, source in sources.items() if source and source[0].producer}
    more = emitter.model.assumptions.also(promise, derived=computed)
    if more is emitter.model.assumptions:
        return
    # The name of a size that depends on data is made up from its value's name. Stated, it outlasts a renaming.
    before = {value: value.stated for value in computed.values()}
    for value in before:
        value.stated = value.type
    try:
        try_on_copy(emitter, lambda trial: setattr(trial, "assumptions", more), f"if {promise}")
    except BaseException:
        for value, stated in before.items():
            value.stated = stated
        raise
    emitter.model.assumptions = more
    emitter.invalidate()
    emitter.refresh()
