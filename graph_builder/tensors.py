"""Weights, held by reference: an array, a proto, or a byte range of a file. Nothing is decoded until it is needed."""

from __future__ import annotations

import math
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from graph_builder.data_files import DataFile, FileRange
from graph_builder.errors import DTypeError, GraphError, ModelFileError
from graph_builder.interop import native
from graph_builder.types import DTYPES, ELEM_TYPES, Array, DType, TensorType, elem_type_of

BORROWED_BYTES = 10**6  # arrays of this size or more are not copied
_CHUNK_BYTES = 1 << 22
_TILE = 64  # columns of a transposed matrix that are copied at once, so that what is read stays in the CPU's cache
_SAMPLED = 16
_BITS = {
    code: int(narrow[1]) if (narrow := re.search(r"(?:int|float)([246])(?!\d)", dtype.name)) else 8 * dtype.itemsize
    for code, dtype in DTYPES.items()
}
# The element types whose bytes in memory are their bytes in a file.
_PLAIN = {
    code for code, bits in _BITS.items() if bits >= 8 and code != TensorProto.STRING and sys.byteorder == "little"
}
_HEADER_FIELDS = ("name", "doc_string", "data_location")
_operation: ContextVar[object] = ContextVar("operation", default=None)


@contextmanager
def verifying_once() -> Iterator[None]:
    """For one operation of ours, during which the user changes no array: each borrowed one is verified once at most."""
    token = _operation.set(_operation.get() or object())
    try:
        yield
    finally:
        _operation.reset(token)


def _checksum_of(array: Array) -> int:
    """The CRC of every element, in memory order, copying at most a chunk at a time."""
    array = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]  # undoes broadcasting
    parts: Any = np.nditer(array, ["external_loop", "buffered"], order="K", buffersize=_CHUNK_BYTES // 16)
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(np.ascontiguousarray(part).view(np.uint8).data, checksum)
    return checksum


def _slabs(array: Array) -> Iterator[Array]:
    """The elements in row-major order, as contiguous arrays of a few MB."""
    if array.nbytes > _CHUNK_BYTES:
        step = _CHUNK_BYTES * len(array) // array.nbytes
        for part in (array[start : start + step] for start in range(0, len(array), step)) if step else array:
            yield from _slabs(part)
    elif array.ndim < 2 or abs(array.strides[-1]) <= 2 * array.itemsize:
        yield np.ascontiguousarray(array)
    else:
        slab = np.empty(array.shape, array.dtype)
        for start in range(0, array.shape[-1], _TILE):
            slab[..., start : start + _TILE] = array[..., start : start + _TILE]
        yield slab


class Tensor:
    """A constant tensor. `Tensor(array)` copies a small array, and borrows one of 1 MB or more.

    A borrowed array is verified against its checksum at each read, which raises if it has changed.

    >>> tensor = Tensor(np.eye(2, dtype=np.float16))
    >>> tensor, tensor.nbytes
    (Tensor(float16[2, 2]), 8)
    """

    __slots__ = ("_checksum", "_verified_in", "array", "elem_type", "file", "proto", "shape")
    elem_type: int
    shape: tuple[int, ...]
    array: Array | None
    proto: TensorProto | None  # holds the data, unless `file` does
    file: FileRange | None

    def __init__(self, data: Any, file: FileRange | None = None) -> None:
        self.file = file
        self._checksum: int | None = None
        self._verified_in = _operation.get()
        if isinstance(data, TensorProto):
            self.elem_type, self.shape, self.array, self.proto = data.data_type, tuple(data.dims[:]), None, data
            return
        array = data if type(data) is np.ndarray else np.asarray(native(data))
        elem_type = ELEM_TYPES.get(array.dtype)
        if elem_type is None:
            elem_type = elem_type_of(array.dtype)
            array = array.astype(DTYPES[elem_type])
        if elem_type == TensorProto.STRING and not all(isinstance(item, (str, bytes)) for item in array.flat):
            raise DTypeError(f"a {type(data).__name__} of these items is not a tensor: give numbers, or strings.")
        self.elem_type, self.shape, self.proto = elem_type, array.shape, None
        if array.nbytes < BORROWED_BYTES or elem_type == TensorProto.STRING:
            self.array = array.copy()
        else:
            self.array, self._checksum = array.view(), _checksum_of(array)
            self.array.flags.writeable = False

    @classmethod
    def sharing(cls, array: Array) -> Tensor:
        """A tensor that follows the changes to an array, which has one of ONNX's types."""
        tensor = cls(np.empty(0, array.dtype))
        tensor.shape, tensor.array = array.shape, array
        return tensor

    @property
    def is_intact(self) -> bool:
        """False if it borrows an array that has changed."""
        operation = _operation.get()
        if self.array is None or self._checksum is None or (operation and self._verified_in is operation):
            return True
        if is_intact := self._checksum == _checksum_of(self.array):
            self._verified_in = operation
        return is_intact

    @property
    def is_borrowed(self) -> bool:
        return self._checksum is not None

    @property
    def is_plain(self) -> bool:
        """Whether its bytes in memory are its bytes in a file."""
        return self.elem_type in _PLAIN

    @property
    def stored_in(self) -> DataFile | None:
        """The file that its values must be read from, if they are not in memory."""
        return self.file.file if self.file else None

    @property
    def type(self) -> TensorType:
        return TensorType(self.elem_type, self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the data takes in a file."""
        if self.elem_type == TensorProto.STRING:
            return sum(map(len, self.proto.string_data if self.proto else self.numpy().flat))
        return (self.size * _BITS.get(self.elem_type, 8) + 7) // 8

    @property
    def is_readable(self) -> bool:
        """False for a reference to external data that came without its folder."""
        return self.proto is None or self.file is not None or self.proto.data_location != TensorProto.EXTERNAL

    @property
    def is_malformed(self) -> bool:
        """Whether a proto's data does not fit its type and shape. Nothing is decoded, and no file is read."""
        proto = self.proto
        if proto is None:
            return False
        if self.elem_type not in DTYPES or min(self.shape, default=0) < 0:
            return True
        if self.file or proto.data_location == TensorProto.EXTERNAL:  # its length is checked on loading
            return False
        if proto.HasField("raw_data") and self.elem_type != TensorProto.STRING:
            return len(proto.raw_data) != self.nbytes
        count = len(getattr(proto, helper.tensor_dtype_to_field(self.elem_type)))
        if _BITS[self.elem_type] < 8:  # several may share an entry
            return not self.nbytes <= count <= self.size
        return count != self.size * (2 if DTYPES[self.elem_type].kind == "c" else 1)

    @property
    def is_materializable(self) -> bool:
        """Whether `numpy()` can return the values, in no more memory than they take in a file."""
        return self.is_readable

    def numpy(self) -> Array:
        """The values. The array may be the tensor's own storage, and must not be changed."""
        if self.array is not None:
            if not self.is_intact:
                raise GraphError(
                    f"an array of {self.type} has changed since the model was given it, and its values are gone. "
                    "From 1 MB up an array is not copied: leave it as it is, or give the model array.copy()."
                )
            return self.array
        assert self.proto is not None
        if not self.is_readable:
            raise ModelFileError(
                f"the data of {self.proto.name!r} is in an external file. Give gb.load the model's path, not its proto."
            )
        proto = self.proto
        if self.file:
            data = self.read(0, self.nbytes)
            if self.elem_type in _PLAIN:
                return np.frombuffer(data, DTYPES[self.elem_type]).reshape(self.shape)
            proto = TensorProto(data_type=self.elem_type, dims=self.shape, raw_data=data)
        try:
            if min(self.shape, default=0) < 0:  # NumPy would infer a negative size
                raise ValueError("a size is negative")
            if self.elem_type in _PLAIN and (data := proto.raw_data) and not proto.HasField("segment"):
                return np.frombuffer(data, DTYPES[self.elem_type]).reshape(self.shape)
            return numpy_helper.to_array(proto)
        except (ValueError, TypeError, KeyError, OverflowError, IndexError) as error:
            raise ModelFileError(
                f"the data of the tensor {self.proto.name!r} does not fit its type: {error}."
            ) from None

    def strided(self, verified: bool = True) -> Array:
        """The values, for a short look at some of them: a file is mapped, not read."""
        if self.file and self.is_plain and self.size:
            data = self.file.file.mapped(self.file.offset, self.nbytes)
            return np.frombuffer(data, DTYPES[self.elem_type]).reshape(self.shape)
        return self.numpy() if verified or self.array is None else self.array

    def sample(self) -> Array:
        """A few elements, which tell most tensors apart. They are the same for a matrix and its transpose."""
        array = self.strided(verified=False)
        array = array.diagonal() if array.ndim == 2 else array
        sample: Array = array.flat[:: max(array.size // _SAMPLED, 1)]
        return sample

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def read(self, start: int, length: int) -> bytes:
        """Up to `length` bytes of an external tensor."""
        assert self.file is not None
        return self.file.file.read(self.file.offset + start, min(length, self.nbytes - start))

    def chunks(self) -> Iterator[bytes]:
        """The bytes of `raw_data`, a few MB at a time."""
        if self.file:
            for start in range(0, self.nbytes, _CHUNK_BYTES):
                yield self.read(start, _CHUNK_BYTES)
        elif self.proto is not None and self.proto.HasField("raw_data"):
            yield self.proto.raw_data
        elif self.elem_type in _PLAIN:
            yield from (slab.tobytes() for slab in _slabs(self.numpy()))
        elif self.elem_type == TensorProto.STRING:
            yield numpy_helper.from_array(self.numpy()).SerializeToString()
        else:
            yield numpy_helper.from_array(self.numpy()).raw_data

    def write_header(self, proto: TensorProto) -> None:
        """Fills an empty proto with all but the data and its place in a file."""
        proto.dims.extend(self.shape)
        proto.data_type = self.elem_type
        if self.proto is not None:
            proto.metadata_props.extend(self.proto.metadata_props)
            for field in filter(self.proto.HasField, _HEADER_FIELDS):
                setattr(proto, field, getattr(self.proto, field))
            if self.file:
                proto.ClearField("data_location")

    def write(self, proto: TensorProto) -> None:
        """Fills an empty proto, with the data inside it."""
        if self.proto is not None:
            proto.CopyFrom(self.proto)
            if self.file:
                proto.ClearField("data_location")
                proto.ClearField("external_data")
                proto.raw_data = self.read(0, self.nbytes)
        elif self.elem_type in _PLAIN:
            proto.dims.extend(self.shape)
            proto.data_type = self.elem_type
            is_small = self.array is not None and self._checksum is None
            proto.raw_data = self.numpy().tobytes() if is_small else b"".join(self.chunks())
        else:
            proto.CopyFrom(numpy_helper.from_array(self.numpy()))

    def __repr__(self) -> str:
        return f"Tensor({self.type})"


class TensorView(Tensor):
    """A plain tensor that is transposed, reshaped, indexed or cast only when its values are needed.

    It has the methods of an array that the kernels of those operators call.

    >>> view = TensorView.of(Tensor(np.arange(6.0).reshape(2, 3))).transpose(None)[1:].astype(np.float32)
    >>> view, view.numpy().tolist()
    (Tensor(float32[2, 2]), [[1.0, 4.0], [2.0, 5.0]])
    """

    __slots__ = ("_base", "_casts", "_moves")

    def __init__(self, base: Tensor, moves: Sequence[Callable[[Array], Array]], casts: Sequence[DType]) -> None:
        self._base, self._moves, self._casts = base, moves, casts  # casts commute with moves, and come last
        self.array = self.proto = self.file = self._checksum = None
        self.elem_type = ELEM_TYPES[casts[-1]] if casts else base.elem_type
        self.shape = self._moved(np.empty(base.shape, [])).shape  # its elements take no bytes

    @classmethod
    def of(cls, tensor: Tensor) -> TensorView:
        return tensor if isinstance(tensor, cls) else cls(tensor, (), ())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return DTYPES[self.elem_type]

    @property
    def stored_in(self) -> DataFile | None:
        return self._base.stored_in

    def transpose(self, axes: Sequence[int] | None) -> TensorView:
        return self._then(methodcaller("transpose", axes))

    def swapaxes(self, first: int, second: int) -> TensorView:
        return self._then(methodcaller("swapaxes", first, second))

    def reshape(self, shape: Sequence[int]) -> TensorView:
        return self._then(methodcaller("reshape", shape))

    def take(self, indices: Array, axis: int) -> TensorView:
        return self[(slice(None),) * (axis % self.ndim) + (indices if indices.ndim else int(indices), ...)]

    def __getitem__(self, key: object) -> TensorView:
        return self._then(itemgetter(key))

    def astype(self, dtype: Any) -> TensorView:
        return self if dtype == self.dtype else TensorView(self._base, self._moves, [*self._casts, np.dtype(dtype)])

    def _then(self, move: Callable[[Array], Array]) -> TensorView:
        return TensorView(self._base, [*self._moves, move], self._casts)

    def _moved(self, array: Array) -> Array:
        for move in self._moves:
            array = move(array)
        return array

    def _cast(self, array: Array) -> Array:
        with np.errstate(all="ignore"):
            for dtype in self._casts:
                array = array.astype(dtype)
        return array

    def numpy(self) -> Array:
        array = self._cast(self._moved(self._base.strided()))
        return array.copy("K") if self.stored_in and not self._casts else array  # a mapping would follow its file

    def sample(self) -> Array:
        return self._cast(Tensor.sharing(self._moved(self._base.strided(verified=False))).sample())

    def chunks(self) -> Iterator[bytes]:
        return (self._cast(slab).tobytes() for slab in _slabs(self._moved(self._base.strided())))


class StaleTensor(Tensor):
    """The type of a weight whose values were replaced. Reading it raises, so that no model keeps the old ones."""

    __slots__ = ("_message",)

    def __init__(self, old: Tensor, message: str) -> None:
        self.elem_type, self.shape, self._message = old.elem_type, old.shape, message
        self.array = self.proto = self.file = self._checksum = None

    @property
    def is_materializable(self) -> bool:
        return False

    def numpy(self) -> Array:
        raise GraphError(self._message)


class SparseTensor(Tensor):
    """A tensor that stores only some of its elements. To the graph it is a dense one."""

    __slots__ = ("indices", "values")

    def __init__(self, values: Tensor, indices: Tensor | None, shape: tuple[int, ...]) -> None:
        self.values, self.indices = values, indices
        self.elem_type, self.shape = values.elem_type, shape
        self.array = self.proto = self.file = self._checksum = None

    @classmethod
    def from_proto(cls, proto: SparseTensorProto) -> SparseTensor:
        indices = Tensor(proto.indices) if proto.HasField("indices") else None
        return cls(Tensor(proto.values), indices, tuple(proto.dims))

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (self.indices.nbytes if self.indices else 0)

    @property
    def is_readable(self) -> bool:
        return self.values.is_readable and (self.indices is None or self.indices.is_readable)

    @property
    def is_materializable(self) -> bool:
        return False

    @property
    def is_malformed(self) -> bool:
        parts = [self.values, *filter(None, [self.indices])]
        return min(self.shape, default=0) < 0 or any(part.is_malformed for part in parts)

    def numpy(self) -> Array:
        try:
            dense = np.full(self.shape, "" if self.elem_type == TensorProto.STRING else 0, DTYPES[self.elem_type])
            if self.indices:
                at = self.indices.numpy()
                dense.flat[at if at.ndim == 1 else np.ravel_multi_index(tuple(at.T), self.shape)] = self.values.numpy()
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise ModelFileError(f"the data of a sparse tensor does not fit its type, {self.type}: {error}.") from None
        return dense
