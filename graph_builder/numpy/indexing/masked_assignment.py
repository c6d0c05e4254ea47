"""Assignment through a mask as one Where, which needs neither the indices nor the count of what the mask selects."""

from graph_builder.dims import same
from graph_builder.dsl.var import Var, emitter_of, readable, sizes
from graph_builder.ir.node import Node
from graph_builder.ir.value import Value
from graph_builder.numpy.common.producers import bypass, operands, producer
from graph_builder.numpy.common.promotion import select
from graph_builder.numpy.indexing.segments import shaped_as
from graph_builder.ops import Trait, has
from graph_builder.types import is_integer

_MAX_DEPTH = 40  # a deeper expression is left as it is, and its result is scattered


def assigned_where(x: Var, axis: int, mask: Var, value: Var) -> Var | None:
    """`x` after `x[:, ..., mask] = value`. None if the value needs a scatter."""
    converter = _IfConverter(x, axis, mask)
    if not converter.can_convert(value):
        return None
    return shaped_as(x, select(mask[(..., *[None] * converter.trailing)], converter.convert(value), x))


class _IfConverter:
    """If-conversion: rewrites a value for the masked elements as one for all elements, for a Where to select from.

    That works if the value is the same for each of them, or is computed element by element from arrays that were
    selected by the same mask: `np.exp(y[mask])` becomes `np.exp(y)`.
    """

    def __init__(self, x: Var, axis: int, mask: Var) -> None:
        self._x, self._axis, self._mask = x, axis, mask
        self.trailing = x.ndim - axis - mask.ndim
        self._convertible: dict[Value, bool] = {}
        self._converted: dict[Value, Var] = {}

    def can_convert(self, value: Var, depth: int = 0) -> bool:
        key = readable(emitter_of(value), value)
        if key not in self._convertible:
            self._convertible[key] = value.shape is not None and (
                self._is_uniform(value)
                or self._source(value) is not None
                or (
                    depth < _MAX_DEPTH
                    and (node := key.producer) is not None
                    and _is_speculatable(node)
                    and all(self.can_convert(each, depth + 1) for each in operands(value, node))
                )
            )
        return self._convertible[key]

    def convert(self, value: Var) -> Var:
        key, emitter = value.value, emitter_of(value)
        if key not in self._converted:
            if self._is_uniform(value):
                units = [None] * (self._mask.ndim - 1) if value.ndim > self.trailing else []
                whole = value[(..., *units, *[slice(None)] * self.trailing)] if units else value
            elif (source := self._source(value)) is not None:
                bypass(value)
                whole = source
            else:
                bypass(value)
                node = key.producer
                assert node is not None
                inputs = [each and self.convert(Var(emitter, each)).value for each in node.inputs]
                whole = Var(emitter, emitter.call(node.domain, node.op_type, inputs, dict(node.attrs))[0])
            self._converted[key] = whole
        return self._converted[key]

    def _is_uniform(self, value: Var) -> bool:
        return bool(value.ndim <= self.trailing or same(value.shape[-self.trailing - 1], 1))

    def _source(self, value: Var) -> Var | None:
        """The array that this value was selected from by the mask, by the nodes that `getitem` emits."""
        gather_op, index_op = ("Gather", "Gather") if self._mask.ndim == 1 else ("GatherND", "Transpose")
        if not (node := producer(value, gather_op)):
            return None
        source, indices = operands(value, node)
        axis = node.attrs.get("axis", 0)
        if source.shape is None or not same(source.shape[axis : axis + self._mask.ndim], sizes(self._mask)):
            return None
        if source.ndim - axis - self._mask.ndim != self.trailing or node.attrs.get("batch_dims"):
            return None
        if not (node := producer(indices, index_op)) or indices.ndim != min(self._mask.ndim, 2):
            return None
        if node.attrs.get("axis") or tuple(node.attrs.get("perm", (1, 0))) != (1, 0):
            return None
        nonzero = producer(operands(value, node)[0], "NonZero")
        return source if nonzero and _structurally_equal(nonzero.inputs[0], self._mask.value) else None


def _is_elementwise(node: Node) -> bool:
    return has(node, Trait.UNARY | Trait.BROADCASTS) or (not node.domain and node.op_type in ("Cast", "Clip"))


def _is_speculatable(node: Node) -> bool:
    """Whether a node may run on the unselected elements too. A mask may guard an integer division against 0."""
    divides = node.op_type in ("Div", "Mod") and is_integer(node.outputs[0].elem_type)
    divisor = node.inputs[-1] if node.inputs else None
    numbers = divisor.content if divides and divisor else None
    is_guarded = bool(numbers) and all(isinstance(number, int) and number > 0 for number in numbers or ())
    return _is_elementwise(node) and (is_guarded or not divides)


def _structurally_equal(a: Value | None, b: Value | None, depth: int = 5) -> bool:
    """Whether two values are structurally equal expressions, like the masks in `x[x < 0] = -x[x < 0]`."""
    if a is b or a is None or b is None:
        return a is b
    left, right = a.producer, b.producer
    if not depth or left is None or right is None or len(left.outputs) != 1 or len(left.inputs) != len(right.inputs):
        return False
    return (
        (left.domain, left.op_type) == (right.domain, right.op_type)
        and (_is_elementwise(left) or has(left, Trait.MOVES))
        and left.attrs == right.attrs
        and all(_structurally_equal(*pair, depth - 1) for pair in zip(left.inputs, right.inputs, strict=True))
    )
