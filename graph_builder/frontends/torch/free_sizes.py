"""Reads `dynamic_shapes`: which axes of which inputs are free, and what their sizes are called."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from graph_builder.dims import Dim, Truth, parse_size, same, substitute
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.frontends.torch.interface import leaf_paths


class FreeAxis(NamedTuple):
    name: str  # of its size
    given: Any  # a string, or one of torch.export's Dims

    @property
    def is_named(self) -> bool:
        """Whether the user chose the name."""
        return isinstance(self.given, str) or hasattr(self.given, "__name__")


class Input:
    def __init__(self, name: str, tensor: Any, free: Mapping[int, Any]) -> None:
        self.name, self.tensor = name, tensor
        self.free = {
            axis: FreeAxis(given if isinstance(given, str) else getattr(given, "__name__", f"{name}_dim{axis}"), given)
            for axis, given in free.items()
        }

    def shape(self, names: Mapping[str, str]) -> list[int | str]:
        """With these names in the place of its sizes' own."""
        return [names[self.free[axis].name] if axis in self.free else n for axis, n in enumerate(self.tensor.shape)]

    def resized(self, sizes: Mapping[str, int]) -> "Input":
        """Its elements are repeated to fill these sizes."""
        shape = [sizes[self.free[axis].name] if axis in self.free else n for axis, n in enumerate(self.tensor.shape)]
        return Input(self.name, with_shape(self.tensor, shape), {axis: each.given for axis, each in self.free.items()})

    def bounds(self, shape: Sequence[Any]) -> Iterator[Truth]:
        """What the `min` and `max` of the user's Dims say of this shape. As in torch, a minimum of 2 says nothing."""
        for axis, (_, given) in self.free.items():
            low, high = getattr(given, "min", None), getattr(given, "max", None)
            if isinstance(shape[axis], Dim) and type(low) is int and low > 2:
                yield shape[axis] >= low
            if isinstance(shape[axis], Dim) and type(high) is int:
                yield shape[axis] <= high


def with_shape(tensor: Any, shape: Sequence[int]) -> Any:
    """Each axis is cut or repeated. An empty one grows by zeros."""
    if not tensor.numel():
        return tensor.new_zeros([max(size, 0) for size in shape])
    for axis, size in enumerate(shape):
        if size != tensor.shape[axis]:
            tensor = tensor.index_select(axis, torch.arange(max(size, 0)) % tensor.shape[axis])
    return tensor


def example_sizes(inputs: Sequence[Input]) -> dict[str, int]:
    """The value of each free size in the example. The user's names come first."""
    axes = [(each, axis, free) for each in inputs for axis, free in each.free.items()]
    sizes: dict[str, int] = {}
    for each, axis, (name, _) in sorted(axes, key=lambda item: not item[2].is_named):
        if sizes.setdefault(name, size := each.tensor.shape[axis]) != size:
            raise ShapeError(f"the size {name!r} is {sizes[name]}, and {size} in the input {each.name!r}.")
    for name, size in sizes.items():
        if not same(derived := substitute(parse_size(name, sizes), sizes), size):
            raise ShapeError(f"the size {name!r} is {derived} by the other inputs, and {size} in the example.")
    return sizes


def free_axes(item: Any, given: Any, path: str = "dynamic_shapes") -> Iterator[tuple[int, dict[int, Any]]]:
    """The id of each leaf of the arguments that `given` makes free, and what it has for each free axis."""
    if given is None:
        return
    if isinstance(item, torch.Tensor):
        axes = dict(enumerate(given)) if isinstance(given, (tuple, list)) else given
        if not isinstance(axes, dict) or not all(type(axis) is int and -item.ndim <= axis < item.ndim for axis in axes):
            raise SignatureError(f"{path} is {given!r:.80}, for a tensor of {item.ndim} axes. Give {{0: 'batch'}}.")
        if any(type(size) is int and size != item.shape[axis] for axis, size in axes.items()):
            raise SignatureError(f"{path} is {given!r:.80}, for the shape {tuple(item.shape)}. Give {{0: 'batch'}}.")
        axes = {axis: str(size) if isinstance(size, Dim) else size for axis, size in axes.items()}
        yield id(item), {axis % item.ndim: size for axis, size in axes.items() if _is_free(size)}
        return
    children, spec = pytree.tree_flatten(item, is_leaf=lambda each: each is not item)
    if spec.is_leaf():
        if type(item) is int and _is_free(given):
            yield id(item), {}
        return
    keys = [key for (key,) in leaf_paths(spec)]
    if isinstance(given, (tuple, list)) and len(given) == len(keys):
        given = dict(zip(keys, given, strict=True))
    if not isinstance(given, Mapping) or not set(map(str, given)) <= set(keys):
        raise SignatureError(f"{path} must have an entry for each of {keys}, or for some by name, not {given!r:.80}.")
    parts = {str(key): each for key, each in given.items()}
    for key, child in zip(keys, children, strict=True):
        yield from free_axes(child, parts.get(key), f"{path}[{key!r}]")


def _is_free(size: Any) -> bool:
    return size is not None and type(size) is not int and size != torch.export.Dim.STATIC
