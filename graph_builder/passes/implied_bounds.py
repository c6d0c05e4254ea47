"""Bounds on sizes that every input must keep for the model to run at all.

A stack of convolutions without padding needs a signal of some length. Knowing that, inference can follow the exporter's
arithmetic on that length, which it cannot while a difference may be negative. Likewise a `Reshape` with -1
needs its other sizes not to be 0.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from graph_builder.dims import Dim, at_least, known_in, same, substitute, symbols_of
from graph_builder.errors import ShapeError
from graph_builder.infer import Inference
from graph_builder.ir.node import Node
from graph_builder.passes.context import Context


@contextmanager
def for_this_run(context: Context) -> Iterator[None]:
    """Restores the model's own assumptions on exit."""
    model = context.emitter.model
    context.promised = model.assumptions
    try:
        yield
    finally:
        model.assumptions = context.promised


def assume_implied_bounds(inference: Inference) -> None:
    """Each bound that it finds may let inference see another, so it infers again until there are no more."""
    model = inference.model
    while inference.root is model.graph:
        before = model.assumptions
        for node in inference.root:
            for size in () if node.domain or node in inference.problems else _positive_sizes(node, inference):
                if model.assumptions.decide(size >= 1) is not True:
                    with suppress(ShapeError):  # the model cannot run, which `check` reports
                        model.assumptions = model.assumptions.also(size >= 1)
        if model.assumptions is before:
            return
        inference.forget()
        inference.run()


def _positive_sizes(node: Node, inference: Inference) -> list[Dim]:
    """The sizes that must be at least 1 for a node to run."""
    declared = inference.symbols.declared
    if node.op_type == "Conv":
        sizes = (node.outputs[0].shape or ())[2:]
        return [size for size in sizes if isinstance(size, Dim) and size.symbols <= declared and _needs_a_length(size)]
    if node.op_type != "Reshape" or node.attrs.get("allowzero") or len(node.inputs) < 2 or not node.inputs[1]:
        return []
    target, shape = node.inputs[1].content or (), node.outputs[0].shape or ()
    # Beside a size of 0, nothing says what the -1 stands for.
    others = [
        size
        for size, entry in zip(shape, target, strict=False)
        if known_in(-1, target) and not same(entry, -1) and size is not None
    ]
    return [
        Dim(name)
        for size in others
        for name in sorted(symbols_of([size]) & declared)
        if same(substitute(size, {name: 0}), 0)
    ]


def _needs_a_length(size: Dim) -> bool:
    return (
        len(size.symbols) == 1
        and not at_least(size, 1)
        and at_least(0, substitute(size, dict.fromkeys(size.symbols, 1)))
    )
