"""A module with the example that it is captured on."""

import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from graph_builder.dims import parse_size, substitute
from graph_builder.errors import SignatureError
from graph_builder.frontends.torch.free_sizes import Input, example_sizes, free_axes
from graph_builder.frontends.torch.interface import chosen_names, leaf_paths
from graph_builder.frontends.torch.module_state import restoring


class Example:
    def __init__(self, model: Any, args: Any, kwargs: Any, dynamic_shapes: Any, names: Sequence[str] | None) -> None:
        self.module = _as_module(model)
        signature = _signature_of(self.module)
        arguments = _separated(signature, args, kwargs)
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # a ShapesCollection
            dynamic_shapes = dynamic_shapes.dynamic_shapes(self.module, *arguments)
        self.dynamic_shapes = dynamic_shapes
        # Each tensor is an input of its own, and the caller's are never written to.
        self.args, self.kwargs = pytree.tree_map_only(torch.Tensor, lambda each: each.detach().clone(), arguments)
        self.leaves, self._spec = pytree.tree_flatten((self.args, self.kwargs))
        tensors = [each for each in self.leaves if isinstance(each, torch.Tensor)]

        by_name = _by_parameter(signature, self.args, self.kwargs)
        free = dict(free_axes(by_name, dynamic_shapes))
        self.has_free_numbers = not free.keys() <= set(map(id, tensors))  # which are inputs too, among the tensors
        leaves, spec = pytree.tree_flatten(by_name)
        defaults = {id(leaf): "_".join(path) for leaf, path in zip(leaves, leaf_paths(spec), strict=True)}
        if arrays := [defaults[id(each)] for each in leaves if isinstance(each, np.ndarray)]:
            raise SignatureError(f"the argument {arrays[0]!r} is a NumPy array. torch.from_numpy makes it a tensor.")
        names = chosen_names(None if self.has_free_numbers else names, [defaults[id(x)] for x in tensors], "input", ())
        self.inputs = [Input(name, each, free.get(id(each), {})) for name, each in zip(names, tensors, strict=True)]
        self.sizes = example_sizes(self.inputs)
        self.named_sizes = {axis.name for each in self.inputs for axis in each.free.values() if axis.is_named}

    def call(self, tensors: Sequence[Any]) -> Any:
        """Calls the module with other tensors."""
        args, kwargs = self.arguments(tensors)
        return self.module(*args, **kwargs)

    def arguments(self, tensors: Sequence[Any]) -> Any:
        """`args` and `kwargs`, with other tensors."""
        remaining = iter(tensors)
        leaves = [next(remaining) if isinstance(each, torch.Tensor) else each for each in self.leaves]
        return pytree.tree_unflatten(leaves, self._spec)

    def check_runs(self) -> None:
        """Raises if the module fails on the example even in PyTorch."""
        buffers = [(each, each.clone()) for each in self.module.buffers()]
        try:
            with torch.no_grad(), restoring(self.module, tensors=True):
                self.call([each.tensor for each in self.inputs])
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            raise SignatureError(f"the model fails on the example in PyTorch too: {reason}") from error
        finally:
            for buffer, content in buffers:
                buffer.data.copy_(content)

    def enlarged(self) -> "Example":
        """One whose tensors are repeated along their free axes of size 1, to a size that no other has."""
        larger = min(set(range(2, len(self.sizes) + 3)) - set(self.sizes.values()))
        return self.resized({name: larger for name, size in self.sizes.items() if size == 1})

    def resized(self, sizes: Mapping[str, int]) -> "Example":
        """One whose tensors are cut or repeated. Sizes such as "past + length" follow the others."""
        other, chosen = copy.copy(self), {**self.sizes, **sizes}
        other.sizes = {name: int(substitute(parse_size(name, chosen), chosen)) for name in chosen}
        other.inputs = [each.resized(other.sizes) for each in self.inputs]
        other.args, other.kwargs = self.arguments([each.tensor for each in other.inputs])
        return other

    def named_tensors(self) -> Iterator[tuple[str, Any]]:
        """Parameters, buffers, and tensors that are plain attributes."""
        yield from self.module.named_parameters()
        yield from self.module.named_buffers()
        for path, module in self.module.named_modules():
            for key, each in vars(module).items():
                if isinstance(each, torch.Tensor):
                    yield f"{path}.{key}".lstrip("."), each


class _Function(torch.nn.Module):  # type: ignore[misc]
    """A method of a module keeps that module's parts, so that the weights have their names."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        self.forward = function
        if isinstance(owner := getattr(function, "__self__", None), torch.nn.Module):
            self._modules, self._parameters, self._buffers = owner._modules, owner._parameters, owner._buffers


def _as_module(model: Any) -> Any:
    if not callable(model) or isinstance(model, type):
        raise SignatureError(f"gb.from_torch takes a module, a function or an ExportedProgram, not {model!r:.60}.")
    return getattr(model, "_orig_mod", model) if isinstance(model, torch.nn.Module) else _Function(model)


def _signature_of(module: Any) -> inspect.Signature:
    try:
        return inspect.signature(module.forward)
    except ValueError:  # a function in C++
        return inspect.signature(lambda *args, **kwargs: None)


def _fits(signature: inspect.Signature, args: Sequence[Any], kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _separated(signature: inspect.Signature, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """One tensor may stand alone. A dict at the end holds the keywords, if it names parameters or fits no other way."""
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise SignatureError(f"kwargs is a dict of example arguments, not {kwargs!r:.60}. g.save writes the file.")
    args = tuple(args) if type(args) in (tuple, list) else (args,)
    if kwargs or not args or not isinstance(last := args[-1], Mapping) or not _fits(signature, args[:-1], last):
        return args, dict(kwargs or {})
    are_keywords = signature.parameters.keys() >= last.keys() or not _fits(signature, args, {})
    return (args[:-1], dict(last)) if are_keywords else (args, {})


def _by_parameter(signature: inspect.Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments under their parameters' names, with what `**kwargs` takes among them."""
    try:
        bound = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise SignatureError(f"the arguments do not fit {signature!s:.200}: {error}.") from None
    parameters = signature.parameters
    return {name: item for name, item in bound.items() if parameters[name].kind.name != "VAR_KEYWORD"} | kwargs
