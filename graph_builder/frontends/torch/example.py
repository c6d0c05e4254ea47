"""The arguments of `gb.from_torch`: a module, example inputs, and which of their sizes are free."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from graph_builder.dims import Dim, Truth, parse_size, same, substitute
from graph_builder.errors import ShapeError, SignatureError
from graph_builder.frontends.torch.interface import chosen_names, leaf_paths


class Input(NamedTuple):
    name: str
    tensor: Any
    free: dict[int, Any]  # for each free axis, a string or one of torch.export's Dims

    def size_name(self, axis: int) -> str:
        given = self.free[axis]
        return given if isinstance(given, str) else getattr(given, "__name__", f"{self.name}_dim{axis}")


class _Function(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.forward = function


class Example:
    def __init__(self, model: Any, args: Any, kwargs: Any, dynamic_shapes: Any, names: Sequence[str] | None) -> None:
        if not callable(model) or isinstance(model, type):
            raise SignatureError(f"gb.from_torch takes a module, a function or an ExportedProgram, not {model!r:.60}.")
        self.module = _as_module(model)
        self._signature = _signature_of(self.module)
        args, kwargs = self._separated(args, kwargs)
        self.leaves, self._spec = pytree.tree_flatten((args, kwargs))
        # Each tensor is an input of its own, and the caller's are never written to.
        self.leaves = [each.detach().clone() if isinstance(each, torch.Tensor) else each for each in self.leaves]
        self.args, self.kwargs = self.arguments(self.leaves)
        self.dynamic_shapes = dynamic_shapes
        named = self._named(self.args, self.kwargs)
        values, spec = pytree.tree_flatten(named)
        paths = dict(zip(map(id, values), leaf_paths(spec), strict=True))
        axes = dict(_free_axes(named, self._by_name(named, dynamic_shapes), "dynamic_shapes"))
        tensors = [each for each in self.leaves if isinstance(each, torch.Tensor)]
        self.has_free_numbers = not axes.keys() <= set(map(id, tensors))
        self.input_names = names
        names = names[: len(tensors)] if names and self.has_free_numbers else names
        chosen = chosen_names(names, ["_".join(paths[id(each)]) for each in tensors], "input", ())
        self.inputs = [Input(name, each, axes.get(id(each), {})) for name, each in zip(chosen, tensors, strict=True)]
        self.sizes: dict[str, int] = {}  # the example's, for each name
        self.named_sizes: set[str] = set()  # those that the user chose
        for each in self.inputs:
            for axis, given in each.free.items():
                name, size = each.size_name(axis), each.tensor.shape[axis]
                self.named_sizes |= {name} if isinstance(given, str) or hasattr(given, "__name__") else set()
                if self.sizes.setdefault(name, size) != size:
                    raise ShapeError(f"the size {name!r} is {self.sizes[name]}, and {size} in the input {each.name!r}.")
        for name, size in self.sizes.items():
            if not same(derived := substitute(parse_size(name, self.sizes), self.sizes), size):
                raise ShapeError(f"the size {name!r} is {derived} by the other inputs, and {size} in the example.")

    def arguments(self, leaves: Sequence[Any]) -> Any:
        return pytree.tree_unflatten(leaves, self._spec)

    def with_tensors(self, tensors: Sequence[Any]) -> list[Any]:
        """The leaves of the arguments, with these for the tensors."""
        remaining = iter(tensors)
        return [next(remaining) if isinstance(each, torch.Tensor) else each for each in self.leaves]

    def call(self, tensors: Sequence[Any]) -> Any:
        args, kwargs = self.arguments(self.with_tensors(tensors))
        return self.module(*args, **kwargs)

    def named_tensors(self) -> Iterator[tuple[str, Any]]:
        """Parameters, buffers, and tensors that are plain attributes."""
        yield from self.module.named_parameters()
        yield from self.module.named_buffers()
        for path, module in self.module.named_modules():
            attributes = vars(module).items()
            yield from (
                (f"{path}.{key}".lstrip("."), each) for key, each in attributes if isinstance(each, torch.Tensor)
            )

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """Undoes what calls of the module assign to its attributes, and what they draw from the generator."""
        attributes = [vars(each) for each in self.module.modules()]
        containers = [item for each in attributes for item in (each, *each.values()) if isinstance(item, (dict, list))]
        contents = [each.copy() for each in containers]
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        finally:
            for container, content in zip(containers, contents, strict=True):
                if container or content:
                    container.clear()
                    (container.update if isinstance(container, dict) else container.extend)(content)

    def bounds(self, shapes: Sequence[Sequence[Any]]) -> Iterator[Truth]:
        """What the `min` and `max` of the user's Dims say of the inputs' shapes."""
        for each, shape in zip(self.inputs, shapes, strict=True):
            for axis, given in each.free.items():
                low, high = getattr(given, "min", None), getattr(given, "max", None)
                if isinstance(shape[axis], Dim):
                    yield from [shape[axis] >= low] if type(low) is int and low > 2 else ()
                    yield from [shape[axis] <= high] if type(high) is int else ()

    def _separated(self, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """One tensor may stand alone. A dict at the end holds the keywords, if it fits them."""
        args = tuple(args) if type(args) in (tuple, list) else (args,)
        if not kwargs and args and isinstance(args[-1], Mapping):
            with suppress(TypeError):
                self._signature.bind(*args[:-1], **args[-1])
                if self._signature.parameters.keys() >= args[-1].keys():
                    return args[:-1], dict(args[-1])
        return args, dict(kwargs or {})

    def _named(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise SignatureError(f"the arguments do not fit {self._signature!s:.200}: {error}.") from None
        others = [name for name, each in self._signature.parameters.items() if each.kind is each.VAR_KEYWORD]
        return {name: item for name, item in bound.items() if name not in others} | kwargs

    def _by_name(self, named: dict[str, Any], given: Any) -> Any:
        if hasattr(given, "dynamic_shapes"):  # a ShapesCollection knows the caller's tensors, not our copies
            raise SignatureError("give dynamic_shapes as a dict or a tuple: collection.dynamic_shapes(model, args).")
        if isinstance(given, (tuple, list)) and len(given) == len(named):
            return dict(zip(named, given, strict=True))
        return given


def _as_module(model: Any) -> Any:
    """A method of a module keeps the module, whose weights have names."""
    if isinstance(model, torch.nn.Module):
        return getattr(model, "_orig_mod", model)
    function = _Function(model)
    if isinstance(owner := getattr(model, "__self__", None), torch.nn.Module):
        function._modules, function._parameters, function._buffers = owner._modules, owner._parameters, owner._buffers
    return function


def _signature_of(module: Any) -> inspect.Signature:
    try:
        return inspect.signature(module.forward)
    except ValueError:  # a function in C++
        return inspect.signature(lambda *args, **kwargs: None)


def _free_axes(item: Any, given: Any, path: str) -> Iterator[tuple[int, dict[int, Any]]]:
    """The id of each leaf that `given` makes free, and its free axes."""
    if given is None:
        return
    if isinstance(item, torch.Tensor):
        axes = given if isinstance(given, dict) else dict(enumerate(given)) if type(given) in (tuple, list) else None
        if axes is None or not all(type(axis) is int and -item.ndim <= axis < item.ndim for axis in axes):
            raise SignatureError(f"{path} is {given!r:.80}, for a tensor of {item.ndim} axes. Give {{0: 'batch'}}.")
        yield id(item), {axis % item.ndim: size for axis, size in axes.items() if _is_free(size)}
        return
    children, spec = pytree.tree_flatten(item, is_leaf=lambda each: each is not item)
    keys = [path[0] for path in leaf_paths(spec) if path]
    if spec.is_leaf():
        yield from [(id(item), {})] if type(item) is int and _is_free(given) else ()
        return
    parts = {str(key): each for key, each in given.items()} if isinstance(given, Mapping) else None
    if parts is None and type(given) in (tuple, list) and len(given) == len(keys):
        parts = dict(zip(keys, given, strict=True))
    if parts is None or not parts.keys() <= set(keys):
        raise SignatureError(f"{path} must have an entry for each of {keys}, or for some by name, not {given!r:.80}.")
    for key, child in zip(keys, children, strict=True):
        yield from _free_axes(child, parts.get(key), f"{path}[{key!r}]")


def _is_free(size: Any) -> bool:
    return size is not None and type(size) is not int and getattr(getattr(size, "type", None), "name", "") != "STATIC"
