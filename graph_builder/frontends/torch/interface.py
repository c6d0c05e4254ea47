"""The model's inputs, weights and outputs, and their names."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from graph_builder.builder.facade import GraphBuilder
from graph_builder.errors import SignatureError
from graph_builder.frontends.torch.aliases import values_of
from graph_builder.frontends.torch.conversion import Conversion
from graph_builder.numpy.complex.complex_var import AnyVar, ComplexVar


def leaf_paths(spec: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The keys, fields and indices that lead to each leaf of one of torch's tree specs."""
    if spec.is_leaf():
        yield path
        return
    keys = getattr(spec.context, "_fields", spec.context)
    if isinstance(keys, list) and keys and isinstance(keys[0], list):  # a dataclass
        keys = keys[0]
    if not isinstance(keys, (list, tuple)) or len(keys) != spec.num_children:
        keys = range(spec.num_children)
    for key, child in zip(keys, spec.children(), strict=True):
        yield from leaf_paths(child, (*path, str(key)))


def chosen_names(given: Sequence[str] | None, defaults: Sequence[str], what: str, taken: Iterable[str]) -> list[str]:
    """The user's names for the first few, and for the others their defaults, made unique."""
    names = [given] if isinstance(given, str) else list(given or ())
    if len(names) > len(defaults):
        raise SignatureError(f"{what}_names has {len(names)} names, and the model has {len(defaults)} {what}s.")
    used = {*taken, *names}
    for name in defaults[len(names) :]:
        while name in used:
            name += "_"
        names.append(name)
        used.add(name)
    return names


def declare_inputs(g: GraphBuilder, inputs: Sequence[tuple[str, Any, Sequence[Any]]]) -> list[AnyVar]:
    """Each is a name, one of torch's dtypes and a shape. A complex tensor has a last axis of two reals."""
    declared = [g.input(name, dtype.to_real(), [*shape, *[2] * dtype.is_complex]) for name, dtype, shape in inputs]
    return [
        ComplexVar(x[..., 0], x[..., 1]) if dtype.is_complex else x
        for x, (_, dtype, _) in zip(declared, inputs, strict=True)
    ]


def declare_outputs(conversion: Conversion, results: Sequence[Any], spec: Any, names: Sequence[str] | None) -> None:
    """Results are named after their keys or fields. None is left out, and what no output needs is removed."""
    g = conversion.g
    pairs = [
        (path, value) for path, value in zip(leaf_paths(spec), values_of(results), strict=True) if value is not None
    ]
    if not pairs:
        raise SignatureError("the model returns nothing. Return the tensors that it computes or changes.")
    defaults = ["_".join(path if path and not path[0].isdigit() else ("output", *path)) for path, _ in pairs]
    outputs = conversion.checks.guarded([_as_output(g, value) for _, value in pairs])
    for name, output in zip(
        chosen_names(names, defaults, "output", conversion.emitter.root.names), outputs, strict=True
    ):
        g.output(output, name)
    conversion.emitter.prune((0, 0), [])


def _as_output(g: GraphBuilder, value: Any) -> Any:
    if isinstance(value, ComplexVar):
        return np.stack([value.real, value.imag], axis=-1)
    if isinstance(value, (str, bytes, torch.dtype, torch.device)):
        raise SignatureError(f"the model returns {value!r:.40}, and an output is a tensor or a number.")
    return g.constant(np.float64(value) if type(value) is float else value)
