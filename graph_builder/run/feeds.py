"""Random inputs that real models accept: token ids in range, masks with padding, and several sizes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graph_builder import dims
from graph_builder.errors import VerificationError
from graph_builder.ir.model import Model
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.run.extended_dtypes import extended_type
from graph_builder.types import DTYPES, Array, ContainerType, OptionalType, TensorType, Type, is_integer

_FARTHEST = 200  # the most values visited when following an input to a lookup
MOST_ELEMENTS = 2**24


class FeedSpec(NamedTuple):
    sizes: tuple[int, ...]  # assigned to the symbols in turn
    numbers: str  # "signed", "positive", or "special" for NaN and infinities too
    overridden: str = ""  # the kinds of dtype for which an input that has a default is fed


# In each row, the later specs are fallbacks for a model that does not run on the first.
TRIALS = (
    (
        FeedSpec((3, 5, 4, 2), "signed"),
        FeedSpec((4,), "signed"),
        FeedSpec((2, 32, 32, 32), "signed"),
        FeedSpec((1, 224, 224), "signed"),
    ),
    (FeedSpec((1,), "signed"), FeedSpec((1, 64, 64, 64), "signed")),
    (
        FeedSpec((2, 7, 6, 3), "positive"),
        FeedSpec((8,), "positive"),
        FeedSpec((1, 32, 32, 32), "positive"),
        FeedSpec((1,), "positive"),
    ),
    (FeedSpec((6,), "signed", "fbiu"), FeedSpec((6,), "signed", "f"), FeedSpec((6,), "signed")),
    (FeedSpec((4,), "special"),),
)


def random_feeds(model: Model, spec: FeedSpec, seed: int, sizes: dict[str, int] | None = None) -> dict[str, Any]:
    """Random feeds for a model whose inputs are typed. `sizes` overrides the sizes of the spec."""
    rng, sizes = np.random.default_rng(seed), trial_sizes(model, spec, sizes)
    return {value.name: _feed(value, value.type, sizes, spec, rng) for value in _fed(model, spec.overridden)}


def trial_sizes(model: Model, spec: FeedSpec, chosen: dict[str, int] | None = None) -> dict[str, int]:
    """A size for each symbol of the inputs.

    They satisfy the model's assumptions, if a short search finds such sizes.
    """
    symbols = input_symbols(model, spec.overridden)
    sizes = {name: spec.sizes[index % len(spec.sizes)] for index, name in enumerate(symbols)} | (chosen or {})
    sizes |= _mask_lengths(_fed(model, spec.overridden), sizes)
    if chosen and model.assumptions.broken_by(sizes) is None:
        return sizes
    return model.assumptions.nearest_sizes(sizes) or sizes


def input_symbols(model: Model, overridden: str = "") -> list[str]:
    return list(dict.fromkeys(name for value in _fed(model, overridden) for name in _symbols(value.type)))


def _fed(model: Model, overridden: str) -> list[Value]:
    return [
        value
        for value in model.graph.inputs
        if not value.is_initializer() or (not model.is_fixed(value) and DTYPES[value.elem_type].kind in overridden)
    ]


def _mask_lengths(inputs: list[Value], sizes: dict[str, int]) -> dict[str, int]:
    """Sizes that make a decoder's mask span the cached and the new tokens, which its declared shape may not say."""
    masks = [value.shape for value in inputs if "mask" in value.name.lower() and value.shape]
    others = [value.shape for value in inputs if "mask" not in value.name.lower() and value.shape]
    new = [shape[1] for shape in others if len(shape) in (2, 3)]
    past = [shape[2] for shape in others if len(shape) == 4]
    if not new or not past or new[0] is None or past[0] is None:
        return {}
    total, taken = int(dims.substitute(new[0] + past[0], sizes)), dims.symbols_of(sum(others, ()))
    return {str(shape[-1]): total for shape in masks if str(shape[-1]) in sizes.keys() - taken}


def _symbols(type_: Type | None) -> Iterator[str]:
    for size in type_.sizes() if type_ else ():
        yield from sorted(dims.symbols_of([size]))


def _feed(value: Value, type_: Type | None, sizes: dict[str, int], spec: FeedSpec, rng: np.random.Generator) -> object:
    if isinstance(type_, ContainerType):
        items = [_feed(value, type_.element, sizes, spec, rng) for _ in range(2)]
        return items[0] if isinstance(type_, OptionalType) else items
    if not isinstance(type_, TensorType) or type_.dtype is None:
        raise VerificationError(
            f"inputs of the type {type_ or '?'}, as {value.name!r} has, cannot be made up. Give feeds=."
        )
    declared = [None, None] if type_.shape is None else type_.shape
    shape = [spec.sizes[0] if size is None else max(int(dims.substitute(size, sizes)), 0) for size in declared]
    dtype = DTYPES[type_.elem_type]
    if value.tensor and value.tensor.is_readable:
        default = value.tensor.numpy()
        other = default * rng.uniform(0.5, 1.5, default.shape) if dtype.kind == "f" else default ^ True
        return np.asarray(other, dtype)
    if sizes and np.prod(shape, dtype=float) > MOST_ELEMENTS:
        shape = [size if isinstance(named, int) else min(size, 4) for size, named in zip(shape, declared, strict=True)]
    if extended_type(value) and is_integer(type_.elem_type):  # these wrap around, and so take each of their few values
        return np.asarray(rng.integers(0, 16, shape, np.uint8)).astype(dtype)
    return np.asarray(_numbers(value, dtype, shape, sizes, spec, rng)).astype(dtype)


def _numbers(
    value: Value, dtype: Any, shape: list[int], sizes: dict[str, int], spec: FeedSpec, rng: np.random.Generator
) -> ArrayLike:
    name = value.name.lower()
    if dtype.kind == "O":
        return rng.choice(["a", "b", "the", "Zoë"], shape)
    if "mask" in name and shape:
        return _padding_mask(shape)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5 if np.prod(shape) > 1 else np.full(shape, spec.sizes[0] % 2 == 1)
    if dtype.kind not in "iu":
        numbers = np.asarray(rng.uniform(0.1, 1, shape) if spec.numbers == "positive" else rng.normal(0, 1.5, shape))
        if spec.numbers == "special":
            numbers.flat[rng.permutation(numbers.size)[:3]] = [np.nan, np.inf, -np.inf]
        return numbers
    if "len" in name and sizes:
        return np.full(shape, list(sizes.values())[-1])
    if limit := _index_limit(value):
        return rng.integers(0, min(limit, np.iinfo(dtype).max), shape)
    return (
        rng.integers(1, 3, shape)
        if spec.numbers == "positive"
        else rng.integers(-9 if dtype.kind == "i" else 0, 10, shape)
    )


def _padding_mask(shape: list[int]) -> Array:
    """The first row is full, the second is padded on the left, and the third on the right."""
    mask = np.ones(shape)
    if len(shape) > 1 and shape[-1] > 1:
        mask[1:2, ..., : shape[-1] // 2] = 0
        mask[2:3, ..., -1:] = 0
    return mask


def _index_limit(value: Value) -> int | None:
    """The size of the smallest table that an input's numbers are looked up in."""
    limits, pending = [], [value]
    for each in pending:
        for node, index in each.uses:
            table = node.inputs[0]
            if node.op_type in ("Gather", "GatherElements") and index == 1 and table and table.shape:
                size = table.shape[node.attrs.get("axis", 0)]
                limits.append(size if isinstance(size, int) else 1)
            elif index == 0 and (has(node, Trait.MOVES | Trait.RESHAPES) or node.op_type == "Cast"):
                pending += [output for output in node.outputs if output not in pending][: _FARTHEST - len(pending)]
    return min(limits, default=None)
