"""View operations, each with the inverse that writes a changed view back to its base."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graph_builder.dims import Dim, Size, same
from graph_builder.dsl.var import Var, apply
from graph_builder.numpy.common.promotion import as_var
from graph_builder.numpy.common.static_types import Count, xp
from graph_builder.numpy.complex.complex_var import ComplexVar, as_complex, by_parts, real_part
from graph_builder.numpy.indexing.assignment import updated
from graph_builder.numpy.indexing.getitem import parse_index
from graph_builder.numpy.indexing.segments import take_from_segments
from graph_builder.tracing.strides import Layout, unknown_stride
from graph_builder.types import DType

Content: TypeAlias = Var | ComplexVar


def content_like(x: Content, item: Any) -> Content:
    """Anything that can be assigned to `x`, in its dtype."""
    if isinstance(x, ComplexVar):
        return as_complex(x.real, item, x.dtype)
    return as_var(x, item.astype(x.dtype) if isinstance(item, ComplexVar) else item, x.dtype)


def assigned(x: Content, key: object, value: object) -> Content:
    """`x` after `x[key] = value`."""
    return by_parts(lambda part, new: updated(part, key, new), x, content_like(x, value))


class ViewOp(ABC):
    is_injective = True  # no two elements of the view share memory

    @abstractmethod
    def forward(self, x: Content) -> Content:
        """The view of `x`."""

    @abstractmethod
    def backward(self, x: Content, view: Content) -> Content:
        """`x`, after its view was given these values."""


class Index(ViewOp):
    """Slices, new axes, single integers and an ellipsis."""

    def __init__(self, key: tuple[object, ...]) -> None:
        self.key = key

    def forward(self, x: Content) -> Content:
        return by_parts(lambda part: take_from_segments(part, parse_index(part, self.key)[1].basic), x)

    def backward(self, x: Content, view: Content) -> Content:
        return assigned(x, self.key, view)

    def strides(self, layout: Layout) -> tuple[Size, ...]:
        used = sum(item is not None and item is not ... for item in self.key)
        remaining, found = list(layout.strides), list[Size]()
        for item in self.key:
            if item is None:
                found.append(0)
            elif item is ...:
                found += [remaining.pop(0) for _ in range(len(layout.strides) - used)]
            elif isinstance(item, slice):
                step = 1 if item.step is None else item.step
                found.append(remaining.pop(0) * (step if isinstance(step, (int, Dim)) else unknown_stride()))
            else:
                remaining.pop(0)
        return (*found, *remaining)

    def is_like(self, key: tuple[object, ...]) -> bool:
        return len(key) == len(self.key) and all(map(_same_item, key, self.key))


def _same_item(a: object, b: object) -> bool:
    if isinstance(a, slice) and isinstance(b, slice):
        return all(map(_same_item, (a.start, a.stop, a.step), (b.start, b.stop, b.step)))
    return a is b or (isinstance(a, (int, Dim)) and isinstance(b, (int, Dim)) and same(a, b))


class Transpose(ViewOp):
    def __init__(self, axes: Sequence[int]) -> None:
        self._axes = list(axes)

    def forward(self, x: Content) -> Content:
        return x.transpose(self._axes)

    def backward(self, x: Content, view: Content) -> Content:
        return view.transpose(np.argsort(self._axes).tolist())


class Reshape(ViewOp):
    def __init__(self, shape: Sequence[Count]) -> None:
        self._shape = shape

    def forward(self, x: Content) -> Content:
        return x.reshape(self._shape)

    def backward(self, x: Content, view: Content) -> Content:
        return view.reshape(x.shape)


class Reinterpret(ViewOp):
    """Integers of one width, with or without a sign."""

    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype

    def forward(self, x: Content) -> Content:
        return real_part(x).astype(self._dtype)

    def backward(self, x: Content, view: Content) -> Content:
        return real_part(view).astype(x.dtype)


class Regroup(ViewOp):
    """The last axis as integers of another width, with the low bytes first, or as complex numbers or their parts."""

    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype

    def forward(self, x: Content) -> Content:
        view: Content = _regrouped(x, self._dtype)
        return view

    def backward(self, x: Content, view: Content) -> Content:
        whole: Content = _regrouped(view, x.dtype)
        return whole


def _regrouped(x: Content, dtype: DType) -> Any:
    *rows, length = x.shape
    old, new = x.dtype.itemsize, dtype.itemsize
    if isinstance(x, ComplexVar):
        return xp.stack([x.real, x.imag], -1).reshape(*rows, 2 * length)
    groups = x.reshape(*rows, length * old // new, new // old) if new > old else x[..., None]
    if dtype.kind == "c":
        return ComplexVar(groups[..., 0], groups[..., 1])
    narrow, wide = (np.dtype(f"u{size}") for size in sorted((old, new)))
    shifts = np.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize).astype(wide)
    if new > old:
        return (groups.astype(narrow).astype(wide) << shifts).sum(-1, wide).astype(dtype)
    pieces = (groups.astype(wide) >> shifts) & np.iinfo(narrow).max
    return pieces.astype(narrow).astype(dtype).reshape(*rows, length * old // new)


class Part(ViewOp):
    """The real or the imaginary part of a complex array."""

    def __init__(self, is_real: bool) -> None:
        self._is_real = is_real

    def forward(self, x: Content) -> Content:
        return x.real if self._is_real else x.imag

    def backward(self, x: Content, view: Content) -> Content:
        return ComplexVar(view.real, x.imag) if self._is_real else ComplexVar(x.real, view.real)


class Rearrange(ViewOp):
    """Any gather. Applied to the flat indices of the elements, it gives the indices for the inverse scatter."""

    is_injective = False

    def __init__(self, function: Callable[[Var], Var]) -> None:
        self._function = function

    def forward(self, x: Content) -> Content:
        return by_parts(self._function, x)

    def backward(self, x: Content, view: Content) -> Content:
        places = self._function(apply(real_part(x), "arange", (x.size,)).reshape(x.shape))

        def written(whole: Var, new: Var) -> Var:
            """The view may hold an element twice, and its old value must not undo a write to the other."""
            old = self._function(whole)
            changed = (old != new) & ((old == old) | (new == new))
            changed = changed | (xp.signbit(old) != xp.signbit(new)) if old.dtype.kind == "f" else changed
            return updated(whole.reshape(-1), places[changed], new[changed]).reshape(whole.shape)

        return by_parts(written, x, view)
