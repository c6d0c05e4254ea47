"""A phi is a number or an array that comes from one of two paths. It is one or more results of an `If` or a `Loop`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graph_builder import dims
from graph_builder.dims import Condition, Dim, Size, substitute
from graph_builder.dims.algebra import terms_of
from graph_builder.dsl.var import Var, sizes
from graph_builder.errors import DTypeError
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import xp
from graph_builder.numpy.complex.complex_var import ComplexVar, as_complex, real_part
from graph_builder.ops.standard.control_flow import merged
from graph_builder.tracing.arrays import Array, Scalar
from graph_builder.tracing.control_flow.aliases import Aliases, flipped
from graph_builder.tracing.control_flow.choices import ABSENT, Alternative, Choice, Excluded
from graph_builder.tracing.control_flow.conditions import flag_var
from graph_builder.tracing.control_flow.mixed_types import Cases, cases_of, joined, with_cases
from graph_builder.tracing.control_flow.sites import Shape, Site, Where, are_equal, plain
from graph_builder.tracing.memory import MAY_SHARE, Buffer, Poison
from graph_builder.tracing.path_conditions import Flag
from graph_builder.tracing.proxies import as_array, new_array
from graph_builder.tracing.state import active
from graph_builder.tracing.strides import Layout, dense, unknown
from graph_builder.tracing.tracers import Number, number
from graph_builder.tracing.unsupported import Conflict
from graph_builder.tracing.view_ops import Content
from graph_builder.types import DTYPES, DType, TensorType, Type, elem_type_of

NUMBER_DTYPES: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_MOST_TERMS = 8  # of a size that stands for one of two others


def common_text(dtype: DType) -> DType:
    """A model has one dtype for strings of all lengths."""
    return np.dtype(object) if dtype.kind in "OUT" else dtype


def slots_for(dtype: DType, shape: Shape) -> list[Type]:
    parts = [np.zeros((), dtype).real.dtype] * 2 if dtype.kind == "c" else [dtype]
    return [TensorType(elem_type_of(part), shape) for part in parts]


def parts_of(like: Var, item: object, dtype: DType) -> list[Var]:
    """A number or an array as one Var of this dtype, or as two."""
    if dtype.kind == "c":
        whole = as_complex(like, item, dtype)
        return [whole.real, whole.imag]
    return [flag_var(item) if isinstance(item, Condition) and dtype.kind == "b" else as_var(like, item, dtype)]


def from_parts(parts: Sequence[Var]) -> Content:
    return ComplexVar(*parts) if len(parts) == 2 else parts[0]


def placeholder(like: Var, slot: Type) -> Var:
    """A value that is never read, or has no elements."""
    assert isinstance(slot, TensorType) and slot.shape is not None
    dtype = DTYPES[slot.elem_type]
    zero = as_var(like, np.array("") if dtype.kind in "OU" else np.zeros((), dtype))
    return xp.broadcast_to(zero, [0 if size is None else size for size in slot.shape]) if slot.shape else zero


class Phi(ABC):
    """Its steps: `read` on each path, `settle`, `operands` on each path, and `build` from the node's results."""

    def __init__(self, site: Site, where: Where) -> None:
        self.site, self.where = site, where
        self.slots: list[Type] = []  # the types of the results that it takes
        self.conflict: Conflict | None = None
        self.is_mistyped = False  # the conflict is between the two paths, and was not met on one of them
        self.is_promoted = False  # a Python number has taken the type of the other path's value
        self.is_plain = False  # Python may need its value, if that does not depend on the inputs
        self.cases: tuple[Cases, Cases] = {}, {}  # the types that a number may have on each path

    @abstractmethod
    def read(self, side: int) -> None: ...

    @abstractmethod
    def settle(self) -> None: ...

    @abstractmethod
    def operands(self, side: int) -> list[Var]: ...

    @abstractmethod
    def build(self, results: Sequence[Var], is_parameter: bool) -> object:
        """The merged value. With `is_parameter`, it is the one at the start of a loop's step."""

    def signature(self) -> object:
        """It is equal for two phis that build the same."""
        return type(self), self.conflict is None, list(map(str, self.slots)), {*self.cases[0], *self.cases[1]}

    def merged(self, results: Sequence[Var], is_parameter: bool) -> object:
        """As `build`. A number keeps the types that it may have."""
        value, site = self.build(results, is_parameter), self.site
        if len({*self.cases[0], *self.cases[1]}) < 2:
            return value
        is_first = None if site.condition is None else number(site.condition)
        if site.count is not None and not is_parameter:
            is_first = number(site.edges[0].assumptions.decide(site.count < 1))
        return with_cases(value, joined(*self.cases, is_first))

    def is_lost(self, *states: object) -> bool:
        """Whether its values are not known. Once they are not in a loop, they stay so, or it might never settle."""
        if any(isinstance(state, Poison) for state in states):
            self.site.lost.add(self.where.path)
            return True
        return self.site.step is not None and self.where.path in self.site.lost

    def mistyped(self, first: str, second: str) -> None:
        self.conflict, self.is_mistyped = self.where.conflict(first, second), True

    def placeholders(self) -> list[Var]:
        return [placeholder(self.site.like, slot) for slot in self.slots]


class BufferPhi(Phi):
    """The content of a buffer that one of the paths has written to."""

    def __init__(self, site: Site, where: Where, buffer: Buffer) -> None:
        super().__init__(site, where)
        self.buffer, self.is_plain = buffer, buffer.saved.state is None
        self._states: dict[int, Any] = {}

    def read(self, side: int) -> None:
        self._states[side] = self.buffer.load()

    def settle(self) -> None:
        before = self.buffer.load()
        if not self.is_lost(before, *self._states.values()) and not isinstance(before, Poison):
            self.slots = slots_for(before.dtype, list(map(plain, before.shape)))

    def operands(self, side: int) -> list[Var]:
        return parts_of(self.site.like, self._states[side], self._states[side].dtype)

    def build(self, results: Sequence[Var], is_parameter: bool) -> None:
        self.buffer.install(from_parts(results) if results else Poison())

    def signature(self) -> object:
        return super().signature(), id(self.buffer)


class VarPhi(Phi):
    """Of Vars that are no arrays, such as sequences."""

    def __init__(self, site: Site, where: Where, values: Sequence[Var]) -> None:
        super().__init__(site, where)
        self._values = values

    def read(self, side: int) -> None:
        pass

    def settle(self) -> None:
        first, second = (
            var.type and var.type.map_sizes(lambda size: size if self.site.is_invariant(size) else None)
            for var in self._values
        )
        try:
            self.slots = [merged(first, second, "")]  # type: ignore[list-item]
        except DTypeError:
            self.mistyped(str(first), str(second))

    def operands(self, side: int) -> list[Var]:
        return [self._values[side]]

    def build(self, results: Sequence[Var], is_parameter: bool) -> object:
        return results[0]


class NumberPhi(Phi):
    """Of Python's numbers. Sizes and conditions stay symbolic where they can."""

    def __init__(self, site: Site, where: Where, values: Sequence[object]) -> None:
        super().__init__(site, where)
        self._contents: list[Any] = [each.content if isinstance(each, Number) else each for each in values]
        kinds = {each.python_type if isinstance(each, Number) else type(each) for each in values}
        self.cases = cases_of(values[0]), cases_of(values[1])
        self._kind = [kind for kind in NUMBER_DTYPES if kind in kinds][-1]
        active().widened += self._kind in (float, complex) and not kinds.isdisjoint([bool, int])
        self.is_promoted = len(kinds & NUMBER_DTYPES.keys()) > 1
        self._result: Any = None  # if it needs no node
        self._stride: Size | None = None

    def read(self, side: int) -> None:
        pass

    def settle(self) -> None:
        a, b = self._contents
        if (a is ABSENT or b is ABSENT) and self.site.is_invariant(only := b if a is ABSENT else a):
            self._result = only
            return
        if self.site.step is not None:
            self._settle_in_loop(a, b, self.site.step)
        elif all(map(self.site.is_invariant, (a, b))):
            self._result = self._selected(a, b)
        if self._result is None or self.site.step is not None:
            self.slots = slots_for(np.dtype(NUMBER_DTYPES[self._kind]), ())
        self.is_plain = self._result is None and type(a) in (bool, int)

    def _selected(self, a: Any, b: Any) -> Any:
        condition = self.site.condition
        if self._kind is bool and isinstance(condition, Condition):
            return (condition & a) | (~condition & b)
        if self._kind is not int or any(isinstance(each, (bool, Condition)) for each in (a, b)):
            return None
        size = self.site.size(a, b)
        if size is None and isinstance(condition, Condition):
            size = plain(b) + plain(condition.indicator()) * (plain(a) - plain(b))
        return size if size is not None and len(terms_of(size)) <= _MOST_TERMS and len(str(size)) < 200 else None

    def _settle_in_loop(self, a: Any, b: Any, step: Dim) -> None:
        """Finds an induction variable, and the value after the last step where that follows from the count."""
        site, strides = self.site, self.site.strides
        if all(type(each) is int or isinstance(each, Dim) for each in (a, b)):
            a, b = plain(a), plain(b)
            stride = strides.get(self.where.path, b - a)
            is_first = self.where.path not in strides
            holds = stride is not None and (is_first or are_equal(site.edges[1], a + stride * (step + 1), b))
            self._stride = stride if holds and site.is_invariant(stride) else None
        strides[self.where.path] = self._stride
        if site.count is None:
            return
        if self._stride is not None:
            self._result = a + self._stride * site.count
        elif site.edges[0].assumptions.decide(site.count >= 1) is True or a is ABSENT:
            last = substitute(plain(b), {str(step): site.count - 1}) if isinstance(b, Dim) else b
            self._result = last if site.is_invariant(last) and not isinstance(last, Condition) else None

    def operands(self, side: int) -> list[Var]:
        content = self._contents[side]
        dtype = np.dtype(NUMBER_DTYPES[self._kind])
        return self.placeholders() if content is ABSENT else parts_of(self.site.like, content, dtype)

    def build(self, results: Sequence[Var], is_parameter: bool) -> object:
        if is_parameter and self._stride is not None and self.site.step is not None:
            return number(plain(self._contents[0]) + self._stride * self.site.step)
        if self._result is None or (is_parameter and results):
            return Number(from_parts(results))
        result = self._result
        return number(result.map_sizes(plain) if isinstance(result, Condition) else result)

    def signature(self) -> object:
        return super().signature(), str(self._stride), None if self.slots else str(self._result)


class AliasedPhi(Phi):
    def __init__(self, site: Site, where: Where) -> None:
        super().__init__(site, where)
        self.aliases = Aliases(site)

    def content_of(self, side: int, array: Array, flag: Flag | None) -> Content | None:
        """None if it cannot be read."""
        if self.is_lost(array.place.memory.load()):
            self.conflict = Conflict(MAY_SHARE)
            return None
        if not isinstance(array, Scalar):
            self.aliases.add(side, array.place, flag)
        return array.read()

    def signature(self) -> object:
        return super().signature(), self.conflict is None and self.aliases.signature()


class _Sample(NamedTuple):
    """An array, a NumPy scalar or a Python number at the end of a path."""

    content: Any
    kind: type  # Array, Scalar or that of a Python number
    layout: Layout = Layout((), ())
    is_writeable: bool = True

    @property
    def shape(self) -> Shape:
        return () if self.kind in NUMBER_DTYPES else sizes(real_part(self.content))

    def __str__(self) -> str:
        if self.kind in NUMBER_DTYPES:
            return f"a Python {self.kind.__name__}"
        return f"{self.content.dtype}{list(self.shape)}"


class ArrayPhi(AliasedPhi):
    """Of arrays and NumPy's scalars. A Python number on the other path takes their dtype."""

    def __init__(self, site: Site, where: Where, values: Sequence[object]) -> None:
        super().__init__(site, where)
        self._values, self._samples = values, dict[int, _Sample]()
        self.cases = cases_of(values[0]), cases_of(values[1])
        self._dtype: DType = np.dtype(bool)
        self._shape: Shape = ()
        self._kind: type[Array] = Array
        self._untyped: int | None = None  # a side whose dtype does not count
        self._excluded: tuple[int, str] | None = None  # a side whose value cannot be given, and why
        self.is_plain = isinstance(values[0], (np.ndarray, np.integer, np.bool_))

    def read(self, side: int) -> None:
        item = self._values[side]
        if isinstance(item, Number):
            self._samples[side] = _Sample(item.content, item.python_type)
        elif type(item) in NUMBER_DTYPES:
            self._samples[side] = _Sample(item, type(item))
        elif isinstance(item, np.generic):
            self._samples[side] = _Sample(from_parts(parts_of(self.site.like, item, item.dtype)), Scalar)
        elif item is not ABSENT:
            array = item if isinstance(item, Array) else as_array(item)
            if (content := self.content_of(side, array, True)) is not None:
                self._samples[side] = _Sample(content, type(array), array.place.layout, array.is_writeable)

    def settle(self) -> None:
        if self.conflict:
            return
        self._adapt_empty()
        samples = list(self._samples.values())
        typed = [sample for side, sample in self._samples.items() if side != self._untyped]
        rank, dtype = max(len(each.shape) for each in samples), self._common_dtype(typed)
        if dtype is None or (not self.site.broadcasts and any(len(each.shape) != rank for each in samples)):
            return self.mistyped(*map(str, samples))
        self._dtype, self.is_promoted = dtype, any(each.kind in NUMBER_DTYPES for each in samples)
        self._shape = self.site.shape([each.shape for each in samples if len(each.shape) == rank])
        self._kind = Array if rank or all(each.kind is Array for each in samples) else Scalar
        if self._kind is Scalar:
            self.aliases.forget()
        for side, sample in self._samples.items():
            if sample.kind is Array and (len(sample.shape) != rank or common_text(sample.content.dtype) != dtype):
                self.aliases.blur(side)
        self.slots = [*slots_for(dtype, self._shape), *self.aliases.slots(self._shape)]
        return None

    @property
    def is_array(self) -> bool:
        return self.conflict is None and self._kind is Array and self._excluded is None

    def _adapt_empty(self) -> None:
        """A short cut for an empty input often returns `np.empty(0)`, whatever the type and rank of other results.

        Such an array takes the other's dtype. If it has another rank, a run that uses it fails.
        """
        empty = [side for side, sample in self._samples.items() if dims.known_in(0, sample.shape)]
        if self.site.step is not None or len(self._samples) < 2 or len(empty) != 1:
            return
        own, other = self._samples[empty[0]], self._samples[1 - empty[0]]
        if len(own.shape) == len(other.shape) and not isinstance(own.content, ComplexVar):
            self._untyped = empty[0]
        elif len(own.shape) != len(other.shape) and not self.site.broadcasts:
            self._excluded = empty[0], f"this input gives an empty {own} where others give {other}"
            del self._samples[empty[0]]

    def _common_dtype(self, samples: Sequence[_Sample]) -> DType | None:
        dtypes = [common_text(each.content.dtype) for each in samples if each.kind not in NUMBER_DTYPES]
        numbers = [each for each in samples if each.kind in NUMBER_DTYPES]
        if len(set(dtypes)) > 1:
            wider = np.result_type(*dtypes)
            return wider if self.site.broadcasts and wider in dtypes else None
        if not numbers:
            return dtypes[0]
        if dtypes[0].kind not in "biufc":
            return None
        dtype, content = np.result_type(dtypes[0], numbers[0].kind()), numbers[0].content
        active().widened += dtype.kind in "fc" and numbers[0].kind in (bool, int)
        if dtype.kind in "iu" and numbers[0].kind is int:
            fits = isinstance(content, int) and np.iinfo(dtype).min <= content <= np.iinfo(dtype).max
            return dtype if fits else np.dtype(np.int64)
        return dtype

    def operands(self, side: int) -> list[Var]:
        if side not in self._samples:
            return self.placeholders()
        sample = self._samples[side]
        parts = parts_of(self.site.like, sample.content, self._dtype)
        if len(sample.shape) < len(self._shape):
            own = [*[1] * (len(self._shape) - len(sample.shape)), *sample.shape]
            shape = [mine if size is None else size for size, mine in zip(self._shape, own, strict=True)]
            parts = [xp.broadcast_to(part, shape) for part in parts]
        return [*parts, *self.aliases.operands(side, parts[0])]

    def _traits(self) -> tuple[str | None, bool]:
        """The order in which it is contiguous on both paths, if there is one, and whether it can be written to."""
        samples = self._samples.values()
        orders = (order for order in "CF" if all(each.layout.is_contiguous(order) is True for each in samples))
        return next(orders, None), all(each.is_writeable for each in samples)

    def build(self, results: Sequence[Var], is_parameter: bool) -> object:
        count = 1 + (self._dtype.kind == "c")
        content, (order, is_writeable) = from_parts(results[:count]), self._traits()
        shape = sizes(real_part(content))
        layout = dense(shape, range(len(shape))[:: -1 if order == "F" else 1]) if order else unknown(shape)
        array = new_array(content, layout, kind=self._kind, links=self.aliases.links(results[count:], layout))
        array.is_writeable = is_writeable
        if self._excluded is None:
            return array
        side, reason = self._excluded
        guards = [number(flag) for flag in (self.site.condition, flipped(self.site.condition))]  # type: ignore[arg-type]
        return Choice(reason, [Alternative(guards[side], Excluded(reason)), Alternative(guards[1 - side], array)])

    def signature(self) -> object:
        return super().signature(), self._kind, self._traits()
