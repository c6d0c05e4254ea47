"""`g.generalize`: a batch of any size, for a model whose batch is 1 or is only declared free."""

from typing import Any

from graph_builder.builder.export import take_over
from graph_builder.builder.surgery import specialize
from graph_builder.builder.type_updates import BuilderEmitter
from graph_builder.dims import Dim
from graph_builder.ir.value import Value
from graph_builder.types import TensorType


def generalize(emitter: BuilderEmitter, symbol: str, inputs: Any, axis: Any) -> None:
    from graph_builder.transforms.batching.generalize import batch_axes, generalize_model

    emitter.model.check_order()
    axes = batch_axes(emitter.root, symbol, inputs, axis)
    free = {value: index for value, index in axes.items() if isinstance((value.shape or ())[index], Dim)}
    by_name = {value.name: index for value, index in axes.items()}
    other = generalize_model(_for_one_row(emitter, free) if free else emitter, symbol, None, by_name)
    take_over(emitter, other.model)
    emitter.namer.serial = other.namer.serial
    emitter.fixed_sizes.pop(symbol, None)


def _for_one_row(emitter: BuilderEmitter, free: dict[Value, int]) -> BuilderEmitter:
    """A copy with these axes fixed at 1, the only size that the nodes are known to accept."""
    copy, sizes = BuilderEmitter(emitter.model.clone()), {}
    copy.namer.serial, copy.namer.reserved = emitter.namer.serial, emitter.namer.reserved
    for value, axis in free.items():
        size, own = (value.shape or ())[axis], copy.root.value(value.name)
        assert isinstance(size, Dim) and size.atom
        if size.atom.name not in emitter.inference.symbols.declared:  # anonymous, or a placeholder
            declared = list((own.declared_type or value.type or TensorType(0)).sizes())
            own.declare(TensorType(value.elem_type, [*declared[:axis], size, *declared[axis + 1 :]]))
        sizes[size.atom.name] = 1
    copy.root.touch()
    copy.refresh()
    specialize(copy, sizes)
    return copy
