"""NumPy's own arrays within a trace.

They stay what they are, so that everything works on them, until something traced is written to one. From then on a
buffer stands for all of the memory that it is a view of, and the real memory is out of date and is never read again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any
from weakref import ref

import numpy as np

from graph_builder.dsl.var import Var, apply
from graph_builder.ir.graph import Graph
from graph_builder.numpy.complex.complex_var import as_operand
from graph_builder.tracing.memory import IN_A_BODY, Buffer, Memory, Poison, State, View, is_readable
from graph_builder.tracing.strides import Layout, dense
from graph_builder.tracing.unsupported import refuse
from graph_builder.tracing.view_ops import Content, Index, Rearrange, Reshape, Transpose, by_parts
from graph_builder.types import Array

_MAX_STORED_IN_FULL = 8  # a larger array of equal elements is stored as one of them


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


def _same_bits(a: Array, b: Array) -> bool:
    return a.tobytes() == b.tobytes()


class ConcreteArrays:
    def __init__(self, any_var: Callable[[], Var], graph: Callable[[], Graph | None]) -> None:
        self._any_var = any_var
        self._graph = graph  # the branch or loop body that is being built, if any
        self._replaced: dict[int, tuple[Array, View]] = {}  # by the id of an owner
        self._constants: dict[tuple[Any, ...], tuple[Array, Content]] = {}
        self._scopes: dict[int, tuple[ref[Array], Graph | None]] = {}  # the graph in which each owner was first seen
        self._snapshots: dict[int, tuple[Array, Array]] = {}  # owners from outside a body, and what they held

    @property
    def any_replaced(self) -> bool:
        return bool(self._replaced)

    def is_replaced(self, array: Array) -> bool:
        return bool(self._replaced) and id(owner_of(array)) in self._replaced

    def constant(self, array: Array) -> Content:
        """What the array holds now. A weight that is used again is stored once."""
        if type(array) is not np.ndarray and not isinstance(array, np.memmap):
            refuse(f"a {type(array).__name__} cannot be combined with traced arrays. Use plain arrays.")
        key = _address(array), array.shape, array.strides, array.dtype
        known = self._constants.get(key)
        if known is None or not is_readable(known[1]) or not _same_bits(known[0], array):
            copy = np.array(array, order="C")
            known = self._constants[key] = copy, self._stored(copy)
        return known[1]

    def _stored(self, array: Array) -> Content:
        like, flat = self._any_var(), array.reshape(-1)
        if array.size > _MAX_STORED_IN_FULL and array.dtype.kind in "biufc" and _same_bits(flat[:-1], flat[1:]):
            return by_parts(lambda x: apply(x, "broadcast_to", (x, array.shape)), as_operand(like, flat[0]))
        result: Content = as_operand(like, array)
        return result

    def view(self, array: Array) -> View:
        """The array as a traced one sees it. Reading that leaves it plain."""
        return View(_ConcreteMemory(self, array), layout_of(array))

    def replacement(self, array: Array) -> View:
        """The view of the buffer that stands for this array's memory from now on."""
        owner = owner_of(array)
        if id(owner) not in self._replaced:
            if self._scope(owner) is not self._graph():
                refuse(IN_A_BODY)
            ordered = owner.transpose(layout_of(owner).axis_order())
            self._replaced[id(owner)] = ordered, View(Buffer(self.constant(ordered)), dense(ordered.shape))
        return _located(array, *self._replaced[id(owner)])

    def watch(self, array: Array) -> None:
        """Takes a snapshot of an array from an outer scope, since the code may change it."""
        owner = owner_of(array)
        if self._scope(owner) is not self._graph() and id(owner) not in self._snapshots:
            self._snapshots[id(owner)] = owner, owner.copy()

    def check_unchanged(self) -> None:
        """Compares the snapshots at the end of a body, since NumPy's writes to its own arrays cannot be intercepted."""
        snapshots, self._snapshots = self._snapshots, {}
        if not all(_same_bits(*pair) for pair in snapshots.values()):
            refuse(IN_A_BODY)

    def _scope(self, owner: Array) -> Graph | None:
        scope = self._scopes.get(id(owner))
        if scope is None or scope[0]() is not owner:
            scope = self._scopes[id(owner)] = ref(owner), self._graph()
        return scope[1]


class _ConcreteMemory(Memory):
    def __init__(self, arrays: ConcreteArrays, array: Array) -> None:
        self._arrays, self._array = arrays, array
        self._view: View | None = None

    def load(self) -> State:
        if not self._arrays.is_replaced(self._array):
            return self._arrays.constant(self._array)
        view = self._replacement()
        return state if isinstance(state := view.memory.load(), Poison) else view.read()

    def store(self, state: State) -> None:
        if isinstance(state, Poison):
            self._replacement().memory.store(state)
        else:
            self._replacement().write(state)

    def owners(self) -> list[object]:
        return [owner_of(self._array)]

    @property
    def offset(self) -> int:
        return (_address(self._array) - _address(owner_of(self._array))) // self._array.itemsize

    def _replacement(self) -> View:
        self._view = self._view or self._arrays.replacement(self._array)
        return self._view


def _located(array: Array, owner: Array, whole: View) -> View:
    """The view operations from an owner, with its axes in the order of memory, to a view that NumPy made of it."""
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
