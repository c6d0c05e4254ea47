"""A model as one proto in memory, and the size of its weights. `saver` writes files, and loads on first use."""

from collections.abc import Callable

from onnx import ModelProto, TensorProto

from graph_builder.errors import LimitError
from graph_builder.ir.model import Model
from graph_builder.serde import file_formats
from graph_builder.serde.writer import Writer
from graph_builder.tensors import Tensor

Store = Callable[[Tensor, TensorProto], None]


def weight_bytes(model: Model) -> int:
    return sum(tensor.nbytes for tensor in model.tensors() if tensor.is_readable)


def external_bytes(model: Model) -> int:
    return sum(tensor.nbytes for tensor in model.tensors() if tensor.stored_in)


def to_proto(model: Model, write: Store = Tensor.write) -> ModelProto:
    """The model with all its data inside."""
    unchecked = file_formats.PROTO_LIMIT // 64  # most models stay below this, and are spared a walk over all tensors

    def store(tensor: Tensor, proto: TensorProto) -> None:
        nonlocal unchecked
        if unchecked >= 0:
            unchecked -= tensor.nbytes
            if unchecked < 0 and (total := weight_bytes(model)) > file_formats.PROTO_LIMIT:
                raise LimitError(
                    f"the weights take {total / 1e9:.2f} GB, and a proto holds 2 GB at most. "
                    "Use g.save(path), and let it write them as external data."
                )
        write(tensor, proto)

    return Writer(store).model(model)
