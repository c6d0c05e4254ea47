"""What an operator's rules emit nodes with: the `Writer` protocol, and `Operand`, a value with arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from graph_builder.dims import Size, same
from graph_builder.errors import UnsupportedError
from graph_builder.ir.value import Value
from graph_builder.types import Type


class Writer(Protocol):
    """It takes a call in the form of any opset, and turns numbers, lists, arrays and Dims into inputs."""

    @property
    def opset(self) -> int: ...

    def call(
        self, domain: str, op_type: str, operands: Sequence[Any], keywords: dict[str, Any], outputs: int | None = None
    ) -> Sequence[Value]: ...

    def literal(self, literal: Any, elem_type: int = 0) -> Value: ...

    def with_type_stated(self, value: Value, type_: Type | None) -> None: ...


def _binary(op_type: str, reflected: bool = False) -> Callable[[Operand, object], Operand]:
    def method(self: Operand, other: object) -> Operand:
        return self.op.one(op_type, *((other, self) if reflected else (self, other)))

    return method


class Operand:
    """A value with ONNX's own arithmetic: nothing is promoted, and a literal takes the type of the other side."""

    __slots__ = ("op", "value")
    __array_ufunc__ = None  # so that `array * operand` comes here

    def __init__(self, op: Operators, value: Value) -> None:
        self.op, self.value = op, value

    @property
    def elem_type(self) -> int:
        return self.value.elem_type

    @property
    def shape(self) -> tuple[Size, ...]:
        shape = self.value.shape
        sizes = tuple(size for size in shape or () if size is not None)
        if shape is None or len(sizes) < len(shape):
            raise UnsupportedError(f"the rank of {self.value.name!r} is not known.")
        return sizes

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def cast(self, elem_type: int) -> Operand:
        return self if self.elem_type == elem_type else self.op.Cast(self, to=elem_type)

    def reshape(self, *sizes: Size) -> Operand:
        """A size of 0 is 0, and does not copy an axis."""
        return self if same(sizes, self.value.shape) else self.op.Reshape(self, list(sizes), allowzero=1)

    def transpose(self, *perm: int) -> Operand:
        return self if list(perm) == sorted(perm) else self.op.Transpose(self, perm=perm)

    def __neg__(self) -> Operand:
        return self.op.Neg(self)

    def __invert__(self) -> Operand:
        return self.op.Not(self)

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", reflected=True)
    __and__, __or__ = _binary("And"), _binary("Or")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")


class Operators:
    """`op.Relu(x)` writes a standard operator that has one output, and `op.many` one that has several."""

    __slots__ = ("writer",)

    def __init__(self, writer: Writer) -> None:
        self.writer = writer

    @property
    def opset(self) -> int:
        return self.writer.opset

    def __getattr__(self, op_type: str) -> Callable[..., Operand]:
        return partial(self.one, op_type)

    def one(self, op_type: str, /, *operands: object, **keywords: object) -> Operand:
        return self.many(op_type, None, *operands, domain="", **keywords)[0]

    def many(
        self, op_type: str, count: int | None, /, *operands: object, domain: str = "", **keywords: object
    ) -> list[Operand]:
        named = {name: _unwrapped(value) for name, value in keywords.items()}
        values = self.writer.call(domain, op_type, [_unwrapped(each) for each in operands], named, count)
        return [Operand(self, value) for value in values]

    def literal(self, literal: object, elem_type: int = 0) -> Operand:
        """A number, an array, a Dim, or a list of numbers, Dims and scalar operands."""
        return Operand(self, self.writer.literal(_unwrapped(literal), elem_type))

    def wrap(self, value: Value) -> Operand:
        return Operand(self, value)


def _unwrapped(item: object) -> object:
    if isinstance(item, (list, tuple)) and any(isinstance(each, Operand) for each in item):
        return [_unwrapped(each) for each in item]
    return item.value if isinstance(item, Operand) else item
