"""Bounds on sizes that every input must keep for the model to run at all.

A stack of convolutions without padding needs a signal of some length. Knowing that, inference can follow the exporter's
arithmetic on that length, which it cannot while a difference may be negative.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from graph_builder.dims import Dim, at_least, substitute
from graph_builder.errors import ShapeError
from graph_builder.infer import Inference
from graph_builder.ir.model import Model


@contextmanager
def for_this_run(model: Model) -> Iterator[None]:
    """Afterwards the model has only its author's promises again."""
    promised = model.assumptions
    try:
        yield
    finally:
        model.assumptions = promised


def assume_that_convolutions_fit(inference: Inference) -> None:
    model, before = inference.model, inference.model.assumptions
    for node in inference.root if inference.root is model.graph else ():
        is_convolution = node.op_type == "Conv" and not node.domain and node not in inference.problems
        for size in (node.outputs[0].shape or ())[2:] if is_convolution else ():
            if isinstance(size, Dim) and _needs_a_length(size, inference):
                with suppress(ShapeError):  # the model cannot run, which is for `check` to tell
                    model.assumptions = model.assumptions.also(size >= 1)
    if model.assumptions is not before:
        inference.forget()
        inference.root.touch()  # so that another round follows


def _needs_a_length(size: Dim, inference: Inference) -> bool:
    if len(size.symbols) != 1 or not size.symbols <= inference.symbols.declared or at_least(size, 1):
        return False
    return at_least(0, substitute(size, dict.fromkeys(size.symbols, 1)))
