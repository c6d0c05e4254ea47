"""`Nested`: a user's nested value, and the flat list of operands that a node takes for it."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graph_builder import tree
from graph_builder.dims import Dim
from graph_builder.dsl.var import Var, apply
from graph_builder.errors import SignatureError
from graph_builder.interop import native

_STATIC, _REAL, _COMPLEX = 0, 1, 2  # how many operands a leaf takes
_NUMBERS = (int, float, complex)


def is_complex(leaf: Any) -> bool:
    """Whether it is held as two real parts. A Var of one of ONNX's complex types is one value."""
    if isinstance(leaf := native(leaf), Var):
        return False
    dtype = getattr(leaf, "dtype", None)
    return isinstance(leaf, complex) or (isinstance(dtype, np.dtype) and dtype.kind == "c")


def vars_in(value: Any) -> list[Var]:
    """The Vars among the leaves. A complex array's real part stands for it."""
    parts = (leaf.real if is_complex(leaf) else leaf for leaf in map(native, tree.leaves(value)))
    return [part for part in parts if isinstance(part, Var)]


def _is_array(leaf: object) -> bool:
    return isinstance(leaf, (Dim, np.generic)) or hasattr(type(leaf), "__array_function__")


def _width(leaf: object) -> int:
    return _COMPLEX if is_complex(leaf) else _REAL


class Nested:
    """A complex leaf takes two operands. A field of a dataclass that holds no array is static, and takes none."""

    def __init__(self, value: Any) -> None:
        found = tree.leaves_with_paths(value)
        self.paths = [path for path, _ in found]
        self.leaves = [native(leaf) for _, leaf in found]
        self.value = tree.unflatten(value, [leaf for _, leaf in found])  # a body may change the user's containers
        self.widths = [
            _width(leaf) if _is_array(leaf) or not tree.is_in_field(path) else _STATIC
            for path, leaf in zip(self.paths, self.leaves, strict=True)
        ]

    @property
    def count(self) -> int:
        return sum(self.widths)

    def operands(self, leaves: Sequence[Any] | None = None) -> list[Any]:
        """The Vars and literals for its own leaves, or for those of a value that it was unified with."""
        operands = []
        for leaf, width in zip(self.leaves if leaves is None else leaves, self.widths, strict=True):
            operands += _parts(leaf) if width == _COMPLEX else [leaf] * width
        return operands

    def per_operand(self, items: Iterable[Any]) -> list[Any]:
        """Expands one item for each leaf to one for each operand."""
        return [item for item, width in zip(items, self.widths, strict=True) for _ in range(width)]

    def rebuild(self, operands: Iterable[Any]) -> Any:
        """The same structure, with the first of these operands in it."""
        remaining = iter(operands)
        leaves = tree.leaves(self.value)
        for index, width in enumerate(self.widths):
            if width:
                first = next(remaining)
                leaves[index] = first if width == _REAL else from_parts(first, next(remaining))
        return tree.unflatten(self.value, leaves)

    def skeleton(self) -> "Nested":
        """A copy that can be kept, since it holds no array."""
        bare = copy.copy(self)
        names = {_REAL: "real", _COMPLEX: "complex"}
        bare.leaves = [names.get(width, leaf) for leaf, width in zip(self.leaves, self.widths, strict=True)]
        bare.value = tree.unflatten(self.value, bare.leaves)
        return bare

    def unify(self, other: Any, what: str) -> list[Any]:
        """Widens the leaves to hold those of `other` too, which it returns in its own order.

        A real leaf may become complex, and a static number becomes an operand if the other value has another.
        """
        leaves = list(map(native, tree.matching_leaves(self.value, other, what)))
        for index, (own, leaf) in enumerate(zip(self.leaves, leaves, strict=True)):
            if self.widths[index] == _STATIC and _is_same_constant(own, leaf):
                continue
            path = self.paths[index]
            if tree.is_in_field(path) and not all(isinstance(x, _NUMBERS) or _is_array(x) for x in (own, leaf)):
                raise SignatureError(
                    f"{what} differ at {tree.path_text(path)}: {own!r:.40} and {leaf!r:.40}. "
                    "Only arrays and numbers can change while the model runs."
                )
            self.widths[index] = max(self.widths[index], _width(own), _width(leaf))
        return leaves

    def keep_static(self, flags: Iterable[bool]) -> None:
        self.widths = [_STATIC if flag else width for flag, width in zip(flags, self.widths, strict=True)]

    def make_numbers_operands(self) -> None:
        for index, leaf in enumerate(self.leaves):
            if isinstance(leaf, _NUMBERS):
                self.widths[index] = max(self.widths[index], _width(leaf))


def _is_same_constant(a: object, b: object) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    return repr(a) == repr(b) if isinstance(a, _NUMBERS) else bool(a == b)  # 0.0 equals -0.0


def _parts(leaf: Any) -> list[Any]:
    if leaf is None:
        return [None, None]
    if type(leaf) in (bool, *_NUMBERS):
        return [float(leaf.real), float(leaf.imag)]
    return [leaf.real, leaf.imag] if is_complex(leaf) else [leaf, np.zeros_like(leaf)]


def from_parts(real: Any, imag: Any) -> Any:
    return apply(real, "complex_from_parts", (real, imag))
