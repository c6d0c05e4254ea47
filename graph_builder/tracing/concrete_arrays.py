"""NumPy's own arrays within a trace.

They stay what they are, so that everything works on them, until something traced is written to one. From then on a
buffer stands for all of the memory that it is a view of, and the real memory is out of date and is never read again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any
from weakref import proxy

import numpy as np

from graph_builder.dsl.var import Var, apply, emitter_of
from graph_builder.emit.emitter import Emitter
from graph_builder.numpy.complex.complex_var import as_operand, by_parts
from graph_builder.tracing.memory import Buffer, Memory, State, View, is_readable
from graph_builder.tracing.strides import Layout, dense
from graph_builder.tracing.unsupported import refuse
from graph_builder.tracing.view_ops import Content, Index, Part, Rearrange, Reshape, Transpose, ViewOp
from graph_builder.types import Array

_MAX_STORED_IN_FULL = 8  # a larger array of equal elements is stored as one of them
_PREFIX = 64


def owner_of(array: Array) -> Array:
    """The array whose memory this one is a view of."""
    holder: Any = array
    while (holder := getattr(holder, "base", None)) is not None:
        array = holder if isinstance(holder, np.ndarray) else array
    return array


def layout_of(array: Array) -> Layout:
    return Layout(array.shape, tuple(stride // (array.itemsize or 1) for stride in array.strides))


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _elements(array: Array) -> tuple[Any, ...]:
    return _address(array), array.shape, array.strides, array.dtype


def _same_bits(a: Array, b: Array) -> bool:
    """Most arrays that differ do so at their start."""
    return a.flat[:_PREFIX].tobytes() == b.flat[:_PREFIX].tobytes() and a.tobytes() == b.tobytes()


def _is_uniform(flat: Array) -> bool:
    return flat[:1].tobytes() == flat[-1:].tobytes() and _same_bits(flat[:-1], flat[1:])


class ConcreteArrays:
    def __init__(self, any_var: Callable[[], Var]) -> None:
        self._any_var = any_var
        self._buffers: dict[int, PlainBuffer] = {}  # by the id of an owner
        # A copy, what it is stored as, and the array itself, so that no later one gets its address.
        self._constants: dict[tuple[Any, ...], tuple[Array, Content, Array]] = {}

    @property
    def any_replaced(self) -> bool:
        return bool(self._buffers)

    def is_replaced(self, array: Array) -> bool:
        buffer = self._buffers.get(id(owner_of(array))) if self._buffers else None
        return buffer is not None and buffer.saved.state is not None

    def constant(self, array: Array) -> Content:
        """What the array holds now. A weight that is used again is stored once."""
        if type(array) is not np.ndarray and not isinstance(array, np.memmap):
            refuse(f"a {type(array).__name__} cannot be combined with traced arrays. Use plain arrays.")
        key = _elements(array)
        known = self._constants.get(key)
        if known is None or not is_readable(known[1]) or not _same_bits(known[0], array):
            copy = np.array(array, order="C")
            known = self._constants[key] = copy, self._stored(copy), array
        return known[1]

    def _stored(self, array: Array) -> Content:
        like, flat = self._any_var(), array.ravel()
        if array.size > _MAX_STORED_IN_FULL and array.dtype.kind in "biufc" and _is_uniform(flat):
            return by_parts(lambda x: apply(x, "broadcast_to", (x, array.shape)), as_operand(like, flat[0]))
        result: Content = as_operand(like, array)
        return result

    def view(self, array: Array) -> View:
        """The array as a traced one sees it. Reading that leaves it plain."""
        return View(_ConcreteMemory(self, array), layout_of(array))

    def buffer(self, array: Array) -> PlainBuffer:
        """The buffer for all the memory that an array is a view of."""
        owner = owner_of(array)
        if id(owner) not in self._buffers:
            self._buffers[id(owner)] = PlainBuffer(self, owner, emitter_of(self._any_var()))
        return self._buffers[id(owner)]


class PlainBuffer(Buffer):
    """Until its first write it has no state, and the real memory counts. Its axes are in the order of memory."""

    def __init__(self, arrays: ConcreteArrays, owner: Array, emitter: Emitter) -> None:
        super().__init__(None, emitter)
        self._arrays, self.owner = proxy(arrays), owner  # without a cycle, it is freed when the trace ends
        self.ordered = owner.transpose(layout_of(owner).axis_order())

    def load(self) -> State:
        return self._arrays.constant(self.ordered) if self.saved.state is None else self.saved.state

    def owners(self) -> list[object]:
        return [self.owner]

    def is_seen_beside(self, other: Memory) -> bool:
        return True

    def _is_at_home(self) -> bool:
        """Where the array was made is not known here. A body that cannot change it checks that when it ends."""
        return True


class _ConcreteMemory(Memory):
    def __init__(self, arrays: ConcreteArrays, array: Array) -> None:
        self._arrays, self._array = arrays, array
        self._located: View | None = None

    @property
    def buffer(self) -> PlainBuffer:
        return self._arrays.buffer(self._array)

    @property
    def key(self) -> Hashable:
        return _elements(self._array)

    def owners(self) -> list[object]:
        return [owner_of(self._array)]

    @property
    def offset(self) -> int:
        return (_address(self._array) - _address(owner_of(self._array))) // self._array.itemsize

    @property
    def _view(self) -> View:
        if self._located is None:
            ordered = self.buffer.ordered
            whole = View(self.buffer, dense(ordered.shape))
            self._located = whole if _elements(ordered) == self.key else _located(self._array, ordered, whole)
        return self._located

    def load(self) -> State:
        return self.buffer.load() if self._arrays.is_replaced(self._array) else self._arrays.constant(self._array)

    def whole(self) -> Content:
        return super().whole() if self._arrays.is_replaced(self._array) else self._arrays.constant(self._array)

    def read(self, step: ViewOp | None) -> Content:
        if self._arrays.is_replaced(self._array):
            return self._view.read() if step is None else self._view.read_at(step)
        content = self._arrays.constant(self._array)
        return content if step is None else step.forward(content)

    def write(self, step: ViewOp | None, content: Content) -> None:
        if isinstance(step, Index):
            self._view.write_at(step, content)
        else:
            self._view.write(content if step is None else step.backward(self.read(None), content))


def _located(array: Array, owner: Array, whole: View) -> View:
    """The view operations from an owner, with its axes in the order of memory, to a view that NumPy made of it."""
    if owner.dtype.kind == "c" and array.dtype == owner.real.dtype and owner.flags.c_contiguous:
        start, within = divmod(_address(array) - _address(owner), owner.itemsize)
        if within % array.itemsize == 0 and not any(stride % owner.itemsize for stride in array.strides):
            numbers = np.ndarray(array.shape, owner.dtype, owner, start * owner.itemsize, array.strides)
            return _located(numbers, owner, whole).then(Part(within == 0), layout_of(array))
    offset, rest = divmod(_address(array) - _address(owner), owner.itemsize)
    is_aligned = not rest and not any(stride % owner.itemsize for stride in array.strides)
    if array.dtype != owner.dtype or not is_aligned or not owner.flags.c_contiguous:
        refuse("something traced is written to memory that is also seen as another dtype. Copy the array first.")
    layout = layout_of(array)
    if array.size == 0:
        return whole.then(Rearrange(lambda x: x.reshape(-1)[:0].reshape(array.shape)), layout)
    sizes, strides = layout.typical()
    order = [axis for axis in layout.axis_order() if sizes[axis] != 1]
    cuts = [abs(strides[axis]) for axis in order]
    for grid in (owner.shape, _grid(owner.size, cuts)):
        if grid and (key := _slices(grid, offset, [(sizes[axis], strides[axis]) for axis in order])) is not None:
            shape = [sizes[axis] for axis in order]
            view = whole.then(Reshape(grid), dense(grid)).then(Index(key), dense(shape))
            view = view.then(Transpose(np.argsort(order).tolist()), dense(shape).transposed(np.argsort(order).tolist()))
            return view.then(Reshape(array.shape), layout)
    places = sum(
        (index * stride for index, stride in zip(np.indices(sizes, sparse=True), strides, strict=True)), offset
    )
    return whole.then(Rearrange(lambda x: x.reshape(-1)[np.broadcast_to(places, array.shape)]), layout)


def _grid(size: int, strides: list[int]) -> tuple[int, ...] | None:
    """A shape for the whole memory that has these strides, as it had when the view was cut from a reshaped array."""
    bounds = [size, *strides, 1]
    pairs = list(pairwise(bounds))
    return tuple(a // b for a, b in pairs) if all(b and a % b == 0 for a, b in pairs) else None


def _slices(grid: tuple[int, ...], offset: int, axes: list[tuple[int, int]]) -> tuple[int | slice, ...] | None:
    """The basic index into an array of the shape `grid` that gives axes of these sizes and strides, if there is one."""
    key: list[Any] = [int(start) for start in np.unravel_index(offset, grid)]
    pending = list(axes)
    for axis, start in enumerate(key):
        unit = math.prod(grid[axis + 1 :])
        if pending and pending[0][1] and pending[0][1] % unit == 0:
            size, step = pending[0][0], pending[0][1] // unit
            if 0 <= start + (size - 1) * step < grid[axis]:
                stop = start + size * step
                key[axis], pending = slice(start, stop if stop >= 0 else None, step), pending[1:]
    return None if pending else tuple(key)
