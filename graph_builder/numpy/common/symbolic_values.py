"""Symbolic evaluation of small tensors that are computed from sizes alone, such as `int(np.ceil(n / 160))`.

Libraries keep shapes in arrays, and round quotients of floats. Inference does not follow all of that, and would give
each such size a new symbol, about which nothing can be proved. An element here is a size, a truth or a `_Ratio`.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graph_builder import dims
from graph_builder.dims import Condition, Size, negated, same
from graph_builder.dsl.var import Var, emitter_of
from graph_builder.ir.constants import constant_tensor
from graph_builder.ir.model import Model
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.ops.call import MAX_CONTENT
from graph_builder.ops.registry import Trait, has
from graph_builder.types import DTYPES

_Elements = NDArray[np.object_]
_MAX_NODES = 200
_MAX_TEXT = 160  # of an expression. Each step may double it, and little can be proved about a long one
_MAX_TERM = 2**20  # of a constant's numerator and denominator, so that arithmetic with sizes is exact in float64


class _UnknownError(Exception):
    pass


class _Ratio(NamedTuple):
    """A float64. Unless the denominator is a power of two it was rounded, but never across a whole or half number."""

    numerator: Size
    denominator: int = 1

    @property
    def is_exact(self) -> bool:
        return self.denominator & (self.denominator - 1) == 0


def symbolic_values(var: Var) -> list[Size | Condition] | None:
    """The elements of a tensor of integers or booleans, if they follow from sizes and constants."""
    if var.dtype is None or var.dtype.kind not in "biu":
        return None
    try:
        found = _Evaluator(emitter_of(var).model).elements(var.value).ravel().tolist()
    except _UnknownError:
        return None
    return found if var.dtype == bool else list(map(_size, found))


class _Evaluator:
    def __init__(self, model: Model) -> None:
        self._model, self._found, self._budget = model, dict[Value, _Elements](), _MAX_NODES

    def elements(self, value: Value) -> _Elements:
        if value not in self._found:
            shape: Any = value.shape
            is_small = shape is not None and all(type(n) is int for n in shape) and math.prod(shape) <= MAX_CONTENT
            if not is_small or value.elem_type not in DTYPES:
                raise _UnknownError
            self._found[value] = self._computed(value, DTYPES[value.elem_type], shape).reshape(shape)
        return self._found[value]

    def _computed(self, value: Value, dtype: np.dtype[Any], shape: tuple[int, ...]) -> _Elements:
        if dtype.kind in "biu" and value.content is not None and all(item is not None for item in value.content):
            return np.fromiter(value.content, object)
        if (tensor := constant_tensor(self._model, value)) and (dtype.kind in "biu" or dtype == np.float64):
            items = tensor.numpy().ravel().tolist()
            return np.fromiter(map(_constant_ratio, items) if dtype.kind == "f" else items, object)
        node, self._budget = value.producer, self._budget - 1
        if node is None or node.domain or len(node.outputs) != 1 or self._budget < 0:
            raise _UnknownError
        if not has(node, Trait.RESHAPES) and node.op_type not in (*_ELEMENTWISE, *_OF_TENSORS, "Cast", "Expand"):
            raise _UnknownError
        if not shape and (outcome := self._compared_by_range(node)) is not None:
            return np.array(outcome, object)
        inputs = [self.elements(each) for each in node.inputs if each is not None]
        if has(node, Trait.RESHAPES):
            return inputs[0]
        if node.op_type == "Cast":
            return _mapped(lambda item: _cast(item, dtype), inputs)
        if node.op_type in ("Add", "Sub", "Mul", "Neg", "Abs", "ReduceSum") and dtype not in (np.int64, np.float64):
            raise _UnknownError  # it may wrap around
        if node.op_type in _ELEMENTWISE:
            return _mapped(_ELEMENTWISE[node.op_type], inputs)
        if node.op_type == "Expand":
            return np.broadcast_to(inputs[0], shape)
        try:
            return np.asarray(_OF_TENSORS[node.op_type](node, *inputs), object)
        except IndexError:  # the run fails here
            raise _UnknownError from None

    def _compared_by_range(self, node: Node) -> bool | None:
        """An integer from the data may still be too narrow to reach a constant: no uint8 is less than 0."""
        if node.op_type not in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"):
            return None
        left, right = (_range_of(each) for each in node.inputs if each)
        outcomes = {_ELEMENTWISE[node.op_type](a, b) for a in left for b in right}
        return bool(outcomes.pop()) if len(outcomes) == 1 else None


def _range_of(value: Value, depth: int = 12) -> tuple[int, ...]:
    """The least and the greatest that the integers of a tensor can be. Nothing for other types."""
    dtype, node = DTYPES[value.elem_type], value.producer
    if dtype.kind not in "iu":
        return ()
    if value.content and all(type(item) is int for item in value.content):
        return min(value.content), max(value.content)
    whole, source = (
        (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)),
        node.inputs[0] if node and node.inputs else None,
    )
    if node is None or source is None or not depth or not np.can_cast(DTYPES.get(source.elem_type, object), dtype):
        return whole
    if node.op_type == "Range" and node.inputs[2] and same(node.inputs[2].content, (1,)):
        return _range_of(source, depth - 1)[0], whole[1]
    is_moved = node.op_type in ("Cast", "Gather", "Slice") or has(node, Trait.RESHAPES)
    return (is_moved and _range_of(source, depth - 1)) or whole


def _mapped(function: Callable[..., object], inputs: list[_Elements]) -> _Elements:
    columns = [each.ravel().tolist() for each in np.broadcast_arrays(*inputs)]
    found = np.fromiter(map(function, *columns), object)
    if any(len(str(item)) > _MAX_TEXT for item in found):
        raise _UnknownError
    return found


def _constant_ratio(number: float) -> _Ratio:
    if not math.isfinite(number) or max(map(abs, number.as_integer_ratio())) > _MAX_TERM:
        raise _UnknownError
    return _Ratio(*number.as_integer_ratio())


def _is_truth(item: object) -> bool:
    return isinstance(item, (bool, Condition))


def _size(item: Any) -> Size:
    size: Size = item.indicator() if isinstance(item, Condition) else item + 0
    return size


def _cast(item: Any, dtype: np.dtype[Any]) -> object:
    """A truth stays one among integers."""
    if dtype.kind == "b":
        return item if _is_truth(item) else (item.numerator if isinstance(item, _Ratio) else item) != 0
    if dtype == np.float64:
        return item if isinstance(item, _Ratio) else _Ratio(_size(item))
    if dtype == np.int64 and isinstance(item, _Ratio):
        return _truncated(*item)
    if dtype == np.int64 or (dtype.kind in "iu" and _is_truth(item)):
        return item
    raise _UnknownError


def _truncated(a: Size, b: int) -> Size:
    return a // b if b == 1 or dims.at_least(a, 0) else dims.maximum(a, 0) // b - dims.maximum(-a, 0) // b


def _rounded(x: _Ratio) -> _Ratio:
    """A half goes to the even neighbour."""
    twice, period = 2 * x.numerator + x.denominator, 2 * x.denominator
    return _Ratio(twice // period - (_size(twice % (2 * period) == period) if x.denominator % 2 == 0 else 0))


def _common(a: Any, b: Any) -> tuple[Size, Size, int]:
    """Two numerators, and their denominator."""
    if not isinstance(a, _Ratio):
        return _size(a), _size(b), 0
    if not a.is_exact and not b.is_exact:
        raise _UnknownError
    both = math.lcm(a.denominator, b.denominator)
    return a.numerator * (both // a.denominator), b.numerator * (both // b.denominator), both


def _additive(operation: Callable[[Size, Size], Size], of_truths: Any = None) -> Callable[..., object]:
    def pair(a: object, b: object) -> object:
        if of_truths and _is_truth(a) and _is_truth(b):
            return of_truths(a, b)
        x, y, denominator = _common(a, b)
        return _Ratio(operation(x, y), denominator) if denominator else operation(x, y)

    return lambda *items: reduce(pair, items)


def _comparison(relation: Callable[[Size, Size], object]) -> Callable[..., object]:
    return lambda a, b: relation(*_common(a, b)[:2])


def _multiply(a: Any, b: Any) -> object:
    if isinstance(a, _Ratio):
        if not (a.is_exact and b.is_exact) or a.denominator * b.denominator > _MAX_TERM:
            raise _UnknownError
        return _Ratio(a.numerator * b.numerator, a.denominator * b.denominator)
    if isinstance(b, Condition) and b.relation == "!=" and same(b.right, 0):  # how a broadcast size is written
        return b.left if dims.known_in(_size(a), [b.left, dims.maximum(b.left, 1)]) else _size(a) * _size(b)
    return _size(a) * _size(b)


def _divide(a: Any, b: Any) -> object:
    divisor = b.numerator if isinstance(b, _Ratio) else b
    if type(divisor) is not int or divisor <= 0:
        raise _UnknownError
    if not isinstance(a, _Ratio):
        return _truncated(_size(a), divisor)
    if not (a.is_exact and b.is_exact) or a.denominator * divisor > _MAX_TERM:
        raise _UnknownError
    return _Ratio(a.numerator * b.denominator, a.denominator * divisor)


def _modulo(a: Any, b: Any) -> Size:
    """For these operands, both of ONNX's definitions agree."""
    if isinstance(a, _Ratio) or not dims.at_least(_size(a), 0) or not dims.at_least(_size(b), 1):
        raise _UnknownError
    return _size(a) % _size(b)


def _where(condition: Any, a: Any, b: Any) -> object:
    if isinstance(condition, bool):
        return a if condition else b
    if isinstance(a, _Ratio):
        raise _UnknownError
    if isinstance(condition, Condition) and condition.relation in ("<", "<=", ">", ">="):
        gap = (condition.left - condition.right) * (1 if condition.relation[0] == ">" else -1)
        if same(gap, _size(a) - _size(b)) or same(-gap, _size(a) - _size(b)):
            return (dims.maximum if same(gap, _size(a) - _size(b)) else dims.minimum)(_size(a), _size(b))
    return _size(b) + _size(condition) * (_size(a) - _size(b))


_add, _maximum, _minimum = (
    _additive(operator.add),
    _additive(dims.maximum, operator.or_),
    _additive(dims.minimum, operator.and_),
)
_ELEMENTWISE: dict[str, Callable[..., object]] = {
    "Add": _add,
    "Sub": _additive(operator.sub),
    "Mul": _multiply,
    "Div": _divide,
    "Mod": _modulo,
    "Max": _maximum,
    "Min": _minimum,
    "Neg": lambda x: _Ratio(-x.numerator, x.denominator) if isinstance(x, _Ratio) else -_size(x),
    "Abs": lambda x: _Ratio(abs(x.numerator), x.denominator) if isinstance(x, _Ratio) else abs(_size(x)),
    "Floor": lambda x: _Ratio(x.numerator // x.denominator),
    "Ceil": lambda x: _Ratio((x.numerator + x.denominator - 1) // x.denominator),
    "Round": _rounded,
    "Equal": _comparison(operator.eq),
    "Less": _comparison(operator.lt),
    "LessOrEqual": _comparison(operator.le),
    "Greater": _comparison(operator.gt),
    "GreaterOrEqual": _comparison(operator.ge),
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": negated,
    "Where": _where,
    "IsNaN": lambda x: False,
    "IsInf": lambda x: False,
}


def _integers(elements: _Elements) -> NDArray[np.int64]:
    if not all(isinstance(item, int) for item in elements.flat):
        raise _UnknownError
    return elements.astype(np.int64)


def _gather(node: Node, x: _Elements, index: _Elements) -> _Elements:
    places = np.arange(x.size).reshape(x.shape).take(_integers(index), node.attrs.get("axis", 0))
    return x.ravel()[np.ravel(places)]


def _slice(node: Node, x: _Elements, *bounds: _Elements) -> _Elements:
    if len(bounds) < 2 or len(bounds) != len(node.inputs) - 1:
        raise _UnknownError
    starts, ends, *others = (_integers(each).tolist() for each in bounds)
    axes = others[0] if others else range(len(starts))
    steps = others[1] if others[1:] else [1] * len(starts)
    if min(steps, default=1) < 0:  # ONNX and Python clip such bounds differently
        starts = [max(start, -x.shape[axis]) for start, axis in zip(starts, axes, strict=True)]
    key = [slice(None)] * x.ndim
    for axis, *cut in zip(axes, starts, ends, steps, strict=True):
        key[axis] = slice(*cut)
    return x[tuple(key)]


def _reduction(function: Callable[..., object]) -> Callable[..., _Elements]:
    def rule(node: Node, x: _Elements, axes: _Elements | None = None) -> _Elements:
        given = node.attrs.get("axes", ()) if axes is None else _integers(axes).tolist()
        if not x.size or node.attrs.get("noop_with_empty_axes"):
            raise _UnknownError
        given = list(given) or list(range(x.ndim))
        rows = np.moveaxis(x, given, range(len(given))).reshape(math.prod(x.shape[axis] for axis in given), -1)
        return _mapped(function, list(rows))

    return rule


_OF_TENSORS: dict[str, Any] = {
    "Concat": lambda node, *parts: np.concatenate(parts, node.attrs["axis"]),
    "Transpose": lambda node, x: x.transpose(node.attrs.get("perm")),
    "Gather": _gather,
    "Slice": _slice,
    "ReduceMax": _reduction(_maximum),
    "ReduceMin": _reduction(_minimum),
    "ReduceSum": _reduction(_add),
}
