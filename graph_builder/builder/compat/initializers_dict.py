"""`g.initializers_dict`: the main graph's initializers as a dict that writes through."""

from collections.abc import Iterator, Mapping, MutableMapping
from copy import deepcopy
from typing import Any

from onnx import SparseTensorProto, TensorProto

from graph_builder.builder.type_updates import BuilderEmitter
from graph_builder.dims import same
from graph_builder.emit import interface
from graph_builder.emit.literals import as_tensor
from graph_builder.errors import GraphError
from graph_builder.ir import name_resolution
from graph_builder.ir.containers import Initializers
from graph_builder.ir.model import Model
from graph_builder.ir.value import Value
from graph_builder.ops.call import content_of
from graph_builder.tensors import SparseTensor, Tensor
from graph_builder.types import Array


class InitializersDict(MutableMapping[str, Any]):
    """Each initializer as it was given: an array, or for a loaded one a proto. Either may be changed in place."""

    def __init__(self, emitter: BuilderEmitter) -> None:
        self._emitter = emitter
        self._exposed: dict[Value, tuple[Any, Tensor]] = {}

    @property
    def _initializers(self) -> Initializers:
        return self._emitter.model.graph.initializers

    def __getitem__(self, name: str) -> Any:
        value = self._initializers[name]
        if value.tensor is None:
            return None
        if value not in self._exposed or self._exposed[value][1] is not value.tensor:
            self._hold(value, _mutable_copy(value.tensor, name))
        return self._exposed[value][0]

    def _hold(self, value: Value, held: Any) -> Tensor:
        """Makes the object that the user holds the initializer's storage."""
        value._tensor = tensor = _sharing(held)
        self._exposed[value] = held, tensor
        return tensor

    def read_back(self) -> None:
        """Updates types and known contents after in-place changes by the user. The data itself is shared already."""
        for value, (held, old) in list(self._exposed.items()):
            if value.tensor is not old or value.graph is None:
                del self._exposed[value]
                continue
            new = self._hold(value, held)
            self._emitter.revision += 1
            if new.type is not old.type or (value.content is not None and not same(value.content, content_of(new))):
                self._emitter.snapshot_types()
                value.graph.touch()

    def detach(self, copy: Model) -> Model:
        """Gives a copy of the model, or of a part, its own data for the initializers that the user may yet change."""
        exposed = {tensor: held for held, tensor in self._exposed.values()}
        for value in copy.graph.initializers.values() if exposed else ():
            if value.tensor in exposed:
                value._tensor = as_tensor(deepcopy(exposed[value.tensor]))
        return copy

    def __setitem__(self, name: str, data: Any) -> None:
        self._emitter.snapshot_types()
        holder = self._emitter.model.graph.names.get(name)
        if name not in self and (not name or (holder is not None and holder.producer is not None)):
            # A converter that folds a node stores the result, and then removes the node.
            self._initializers[name] = Value(name, None, as_tensor(data))
        else:
            interface.add_named_initializer(self._emitter, data, name, exists=True)

    def __delitem__(self, name: str) -> None:
        self._emitter.snapshot_types()
        value = self._initializers.pop(name)
        value.tensor = None
        if not value.is_defined():
            name_resolution.release(self._emitter.model.graph, value)

    def __contains__(self, name: object) -> bool:
        return name in self._initializers

    def __iter__(self) -> Iterator[str]:
        return iter(self._initializers)

    def __len__(self) -> int:
        return len(self._initializers)

    def assign(self, weights: Mapping[str, Any]) -> None:
        """Replaces all initializers. An object that came from this dict and is assigned back stays live."""
        exposed = {value.name: held for value, (held, tensor) in self._exposed.items() if value.tensor is tensor}
        new = {
            name: as_tensor(data) for name, data in weights.items() if name not in exposed or exposed[name] is not data
        }
        self._emitter.ensure_types()
        for name, tensor in new.items():  # validate everything before the first change
            if not isinstance(name, str) or not name:
                raise GraphError(f"an initializer's name is a non-empty string, not {name!r}.")
            interface.check_default(self._emitter.model.graph.names.get(name), tensor)
        for name in [name for name in self if name not in weights]:
            del self[name]
        self.update(new)

    def __repr__(self) -> str:
        return repr({name: value.tensor for name, value in self._initializers.items()})


def _sharing(held: Array | TensorProto | SparseTensorProto) -> Tensor:
    if isinstance(held, SparseTensorProto):
        return SparseTensor.from_proto(held)
    return Tensor(held) if isinstance(held, TensorProto) else Tensor.sharing(held)


def _mutable_copy(tensor: Tensor, name: str) -> Array | TensorProto | SparseTensorProto:
    """A copy of the tensor that the user may mutate without affecting a loaded proto or a borrowed array."""
    if isinstance(tensor, SparseTensor):
        sparse = SparseTensorProto(dims=tensor.shape)
        tensor.values.write(sparse.values)
        if tensor.indices:
            tensor.indices.write(sparse.indices)
        return sparse
    if tensor.proto is not None:
        tensor.write(dense := TensorProto())
        dense.name = name
        return dense
    return tensor.numpy().copy()
