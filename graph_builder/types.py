"""The types of values. They are immutable and interned, so equal types are one object."""

from __future__ import annotations

import operator
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from types import NoneType
from typing import Any, ClassVar, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, TypeProto, helper

from graph_builder.dims import Dim, Size, differ, same
from graph_builder.dims.dim_in_context import SymbolicShape
from graph_builder.errors import UnknownDTypeError
from graph_builder.interop import native

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[Size | None, ...]  # None is a size that nothing is known about
_T = TypeVar("_T", bound="Type")

DTYPES: dict[int, DType] = {int(code): helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()}
ELEM_TYPES: dict[DType, int] = {dtype: code for code, dtype in DTYPES.items()}
_ONNX_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items()}
_BY_NAME = {dtype.name: code for dtype, code in ELEM_TYPES.items()} | {"string": TensorProto.STRING}
# The numbers and booleans that NumPy itself computes with.
NUMPY_TYPES = frozenset(code for code, dtype in DTYPES.items() if code < TensorProto.COMPLEX64 and dtype.kind != "O")


def elem_type_of(dtype: Any) -> int:
    """ONNX's code for a code, a NumPy dtype, or anything that names one, such as "float32"."""
    if dtype is None:
        return TensorProto.UNDEFINED
    if isinstance(dtype, (int, np.integer)):
        if dtype in _ONNX_NAMES and not isinstance(dtype, bool):
            return int(dtype)
    elif not isinstance(dtype, (type, np.dtype)) and (name := str(dtype).rpartition(".")[2]) in _BY_NAME:
        return _BY_NAME[name]
    else:
        try:
            found = np.dtype(dtype)
            return TensorProto.STRING if found.kind in "UST" else ELEM_TYPES[found.newbyteorder("=")]
        except (TypeError, ValueError, KeyError):
            pass
    raise UnknownDTypeError(f"{dtype!r} is not an element type of ONNX. Give a NumPy dtype, such as np.float32.")


def elem_name(elem_type: int) -> str:
    return "string" if elem_type == TensorProto.STRING else DTYPES[elem_type].name if elem_type in DTYPES else "?"


@cache
def is_float(elem_type: int) -> bool:
    return "float" in elem_name(elem_type)


def is_integer(elem_type: int) -> bool:
    return "int" in elem_name(elem_type)


class Type:
    """The base of all types. `signature` is the type as operator schemas spell it, or "" if a part is unknown."""

    __slots__ = ("__weakref__", "_proto", "signature")
    _interned: ClassVar[WeakValueDictionary[tuple[Any, ...], Any]] = WeakValueDictionary()
    _lock: ClassVar = threading.RLock()
    _proto: TypeProto | None
    signature: str
    has_gaps = False  # whether it is a tensor type with a size of None

    @classmethod
    def _intern(cls: type[_T], *parts: Any) -> _T:
        key = (cls, *parts)
        found: _T | None = cls._interned.get(key)
        if found is None:
            found = object.__new__(cls)
            found._proto = None
            found._setup(*parts)
            with cls._lock:
                return cls._interned.setdefault(key, found)  # type: ignore[no-any-return]
        return found

    def _setup(self, *parts: Any) -> None:
        raise NotImplementedError

    def _fill(self, proto: TypeProto) -> None:
        raise NotImplementedError

    @property
    def proto(self) -> TypeProto:
        """The type as a proto, which is shared and must not be changed."""
        if self._proto is None:
            proto = TypeProto()
            self._fill(proto)
            self._proto = proto
        return self._proto

    def sizes(self) -> Iterator[Size | None]:
        """Every size in the type, at any depth."""
        return iter(())

    def map_sizes(self, change: Callable[[Size | None], Size | None]) -> Type:
        return self

    def __deepcopy__(self, memo: object) -> Type:
        return self

    def __copy__(self) -> Type:
        return self


_AS_HELD = frozenset((int, Dim, NoneType))


@cache
def _tensor_signature(field: str, elem_type: int) -> str:
    return f"{field}({_ONNX_NAMES[elem_type]})" if elem_type in DTYPES else ""


def _size(size: Any) -> Size | None:
    """Normalizes a size.

    NumPy's integers become ints: they equal Python's, so interning would share whichever came first.
    """
    if isinstance(size, str):
        return None if size in ANONYMOUS else Dim(size)
    size = native(size)
    return size.plain if isinstance(size, Dim) else operator.index(size)


class TensorType(Type):
    """An element type and a shape. The shape is None while the rank is unknown; a str in it is a symbol.

    >>> TensorType(np.float32, ("batch", 4)) is TensorType(TensorProto.FLOAT, ["batch", 4])
    True
    """

    __slots__ = ("elem_type", "has_gaps", "shape", "symbolic_shape")
    _field = "tensor"
    elem_type: int
    shape: Shape | None
    symbolic_shape: SymbolicShape | None  # the shape as a Var gives it, if it has a symbol

    def __new__(cls, elem_type: Any, shape: Iterable[Size | None] | None = None) -> TensorType:
        sizes = None if shape is None else tuple(shape)
        if sizes and not _AS_HELD.issuperset(map(type, sizes)):
            sizes = tuple([size if type(size) in _AS_HELD else _size(size) for size in sizes])
        return cls._intern(elem_type if type(elem_type) is int else elem_type_of(elem_type), sizes)

    def _setup(self, *parts: Any) -> None:
        self.elem_type, self.shape = parts
        kinds = set(map(type, self.shape or ()))
        self.has_gaps = NoneType in kinds
        self.symbolic_shape = SymbolicShape(self.shape) if self.shape and Dim in kinds else None
        self.signature = _tensor_signature(self._field, self.elem_type)

    @property
    def dtype(self) -> DType | None:
        return DTYPES.get(self.elem_type)

    def _fill(self, proto: TypeProto) -> None:
        field = getattr(proto, f"{self._field}_type")
        field.elem_type = self.elem_type
        if self.shape is not None:
            field.shape.SetInParent()
            add = field.shape.dim.add
            for size in self.shape:
                add() if size is None else add(dim_value=size) if isinstance(size, int) else add(dim_param=str(size))

    def sizes(self) -> Iterator[Size | None]:
        return iter(self.shape or ())

    def map_sizes(self, change: Callable[[Size | None], Size | None]) -> TensorType:
        return self if self.shape is None else type(self)(self.elem_type, map(change, self.shape))

    def __repr__(self) -> str:
        sizes = "..." if self.shape is None else ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{'' if self._field == 'tensor' else 'sparse '}{elem_name(self.elem_type)}[{sizes}]"


class SparseTensorType(TensorType):
    """The type of a value that is sparse while the model runs.

    >>> SparseTensorType(np.float32, (3, 3))
    sparse float32[3, 3]
    """

    __slots__ = ()
    _field = "sparse_tensor"


class ContainerType(Type):
    """A type that holds values of the type `element`."""

    __slots__ = ("element",)
    _field: ClassVar[str]
    _schema_name: ClassVar[str]
    element: Type | None

    def __new__(cls, element: Type | None) -> ContainerType:
        return cls._intern(element)

    def _setup(self, *parts: Any) -> None:
        (self.element,) = parts
        inner = self.element and self.element.signature
        self.signature = f"{self._schema_name}({inner})" if inner else ""

    def _fill(self, proto: TypeProto) -> None:
        field = getattr(proto, f"{self._field}_type")
        field.SetInParent()
        if self.element:
            field.elem_type.CopyFrom(self.element.proto)

    def sizes(self) -> Iterator[Size | None]:
        return self.element.sizes() if self.element else iter(())

    def map_sizes(self, change: Callable[[Size | None], Size | None]) -> Type:
        return type(self)(self.element and self.element.map_sizes(change))

    def __repr__(self) -> str:
        return f"{self._field}({self.element or '?'})"


class SequenceType(ContainerType):
    """A list of values.

    >>> SequenceType(TensorType(np.int64, ("n",)))
    sequence(int64[n])
    """

    __slots__ = ()
    _field, _schema_name = "sequence", "seq"


class OptionalType(ContainerType):
    """A value, or nothing.

    >>> OptionalType(TensorType(np.int64))
    optional(int64[...])
    """

    __slots__ = ()
    _field = _schema_name = "optional"


class MapType(Type):
    """Values by keys, whose type is given as ONNX's code.

    >>> MapType(TensorProto.STRING, TensorType(np.float32, ()))
    map(string, float32[])
    """

    __slots__ = ("element", "key_type")
    key_type: int
    element: Type | None

    def __new__(cls, key_type: int, element: Type | None) -> MapType:
        return cls._intern(key_type, element)

    def _setup(self, *parts: Any) -> None:
        self.key_type, self.element = parts
        self.signature = ""  # schemas spell maps in several ways, so onnx's own inference checks them

    def _fill(self, proto: TypeProto) -> None:
        proto.map_type.key_type = self.key_type
        if self.element:
            proto.map_type.value_type.CopyFrom(self.element.proto)

    def __repr__(self) -> str:
        return f"map({elem_name(self.key_type)}, {self.element or '?'})"


def type_from_proto(proto: TypeProto, read_symbol: Callable[[str], Size | None] = Dim) -> Type | None:
    """The type that a proto declares. A negative size is anonymous, and so is a placeholder such as "None"."""
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        field = getattr(proto, kind)
        sizes = [
            (dim.dim_value if dim.dim_value >= 0 else None)
            if dim.HasField("dim_value")
            else (None if dim.dim_param in ANONYMOUS else read_symbol(dim.dim_param))
            for dim in field.shape.dim
        ]
        cls = TensorType if kind == "tensor_type" else SparseTensorType
        return cls(field.elem_type, sizes if field.HasField("shape") else None)
    if kind in ("sequence_type", "optional_type"):
        element = type_from_proto(getattr(proto, kind).elem_type, read_symbol)
        return SequenceType(element) if kind == "sequence_type" else OptionalType(element)
    if kind == "map_type":
        return MapType(proto.map_type.key_type, type_from_proto(proto.map_type.value_type, read_symbol))
    return None


class _Placeholders:
    """The names that exporters give to every size that they do not know. Two such sizes need not be equal."""

    _NAMES = re.compile(r"[?*_.\- ]*|-1|<?(none|null|unk|unknown|undefined|unspecified|any|dyn|dynamic)>?", re.I)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._NAMES.fullmatch(name) is not None


ANONYMOUS = _Placeholders()


def contradicts(a: Type | None, b: Type | None) -> bool:
    """Whether it is provable that no value has both types."""
    if a is None or b is None or a is b:
        return False
    if type(a) is not type(b):
        return True
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        if a.elem_type and b.elem_type and a.elem_type != b.elem_type:
            return True
        if a.shape is None or b.shape is None:
            return False
        return len(a.shape) != len(b.shape) or any(
            x is not None and y is not None and differ(x, y) for x, y in zip(a.shape, b.shape, strict=True)
        )
    return isinstance(a, ContainerType) and isinstance(b, ContainerType) and contradicts(a.element, b.element)


def refined(main: Type | None, other: Type | None) -> Type | None:
    """`main`, with what it leaves unknown taken from `other`."""
    if main is None or other is None or contradicts(main, other):
        return main or other
    if isinstance(main, TensorType) and isinstance(other, TensorType):
        shape = other.shape if main.shape is None else main.shape
        if main.shape and other.shape:
            shape = tuple(y if x is None else x for x, y in zip(main.shape, other.shape, strict=True))
        return type(main)(main.elem_type or other.elem_type, shape)
    if isinstance(main, ContainerType) and isinstance(other, ContainerType):
        return type(main)(refined(main.element, other.element))
    return main


def either(a: Type | None, b: Type | None) -> Type | None:
    """The join of two types: what holds for a value that has one or the other."""
    if a is b:
        return a
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        elem_type = a.elem_type or b.elem_type
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return TensorType(elem_type)
        return TensorType(elem_type, [x if same(x, y) else None for x, y in zip(a.shape, b.shape, strict=True)])
    if isinstance(a, ContainerType) and type(a) is type(b):
        assert isinstance(b, ContainerType)
        return type(a)(either(a.element, b.element))
    return without_shape(a or b) if a is None or b is None else None


def without_shape(type_: Type | None) -> Type | None:
    if isinstance(type_, TensorType):
        return type(type_)(type_.elem_type)
    return type(type_)(without_shape(type_.element)) if isinstance(type_, ContainerType) else type_
