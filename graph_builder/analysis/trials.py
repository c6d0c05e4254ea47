"""The inputs that models are tried on: the user's, checked, or else made-up ones that the original runs on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graph_builder.analysis.differences import SINGLE, difference
from graph_builder.dims import Dim, substitute
from graph_builder.errors import GraphBuilderError, RunError, VerificationError, some_of
from graph_builder.infer import Inference
from graph_builder.ir.model import Model
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.run.feeds import TRIALS, made_up_feeds
from graph_builder.run.fetching import checked_feeds
from graph_builder.run.runtime import Runtime
from graph_builder.types import Type, refined, type_from_proto, without_shape

Feed = Mapping[str, Any]
Feeds = Feed | Sequence[Feed] | None


class Trial(NamedTuple):
    feed: Feed
    expected: list[Any]  # the original's outputs
    is_special: bool = False  # whether NaN and infinities were put in on purpose


def typed_copy(model: Model) -> Model:
    model.check_order()
    typed = model.clone()
    Inference(typed).run()
    return typed


def listed_feeds(feeds: Any) -> Sequence[Feed]:
    listed = [feeds] if isinstance(feeds, Mapping) else feeds
    if not isinstance(listed, Sequence) or not all(isinstance(each, Mapping) for each in listed):
        raise RunError("feeds= takes a dict of arrays by the inputs' names, or a list of such dicts.")
    if not listed:
        raise RunError("the list of feeds is empty.")
    return listed


def fitted(typed: Model, feed: Feed) -> dict[str, Any]:
    """A feed as arrays. Raises unless it has each input that lacks a default, in the declared type."""
    arrays = {value.name: array for value, array in checked_feeds(typed, feed).items()}
    lacking = [value.name for value in typed.graph.inputs if value.name not in arrays and not value.is_initializer()]
    if required := [name for name in lacking if not str(typed.graph.value(name).type).startswith("optional")]:
        raise RunError(f"there is no feed for the input{'s' * (len(required) > 1)} {some_of(required)}.")
    return arrays


def trials(model: Model, feeds: Feeds, narrowed_to: Model | None = None) -> Iterator[Trial]:
    """Runs the original on each feed. Made-up feeds have the sizes that the inputs of `narrowed_to` fix."""
    try:
        typed, runtime = typed_copy(model), Runtime(model)
    except GraphBuilderError as error:
        raise VerificationError(f"nothing can be compared, because the original does not load: {error}") from None
    may_vary = any(has(node, Trait.RANDOM) for node in model.nodes())

    def expected(feed: Feed) -> list[Any]:
        results = runtime.run(feed)
        if may_vary and not difference(results, runtime.run(feed), SINGLE).is_rounding:
            raise RunError("it is random, and differs from itself between two runs.")
        return results

    if feeds is not None:
        try:
            for feed in listed_feeds(feeds):
                yield Trial(arrays := fitted(typed, feed), expected(arrays))
        except RunError as error:
            raise VerificationError(f"the original cannot be compared on the given feeds: {error}") from None
        return
    if narrowed_to is not None:
        _fix_sizes(typed, narrowed_to)
    informative, failure = False, "its results were NaN or empty throughout."
    for seed, row in enumerate(TRIALS):
        for kind in row:
            feed = made_up_feeds(typed, kind, seed)
            try:
                trial = Trial(feed, expected(feed), kind.numbers == "special")
            except RunError as error:
                failure = str(error)
                continue
            informative |= not trial.is_special and any(map(_says_something, trial.expected))
            yield trial
            break
    if not informative:
        raise VerificationError(
            f"the original cannot be compared on made-up inputs, so give feeds=. The cause: {failure}"
        )


def check_same_interface(a: Model, b: Model) -> None:
    for side, ours, theirs in zip(("inputs", "outputs"), _interface(a), _interface(b), strict=True):
        if ours != theirs:
            raise VerificationError(f"the {side} differ: {some_of(ours)} against {some_of(theirs)}.")


def _interface(model: Model) -> list[list[str]]:
    def described(value: Value) -> str:
        return f"{value.name}: {without_shape(_declared_type(value))}".replace("[...]", "")

    # Before IR version 4 every weight is listed among the inputs, and cannot be fed.
    inputs = [value for value in model.graph.inputs if model.constant(value) is None]
    return [list(map(described, side)) for side in (inputs, model.graph.outputs)]


def _declared_type(value: Value) -> Type | None:
    return refined(type_from_proto(value.declared.type) if value.declared else None, value.type)


def _fix_sizes(typed: Model, other: Model) -> None:
    fixed: dict[str, int] = {}
    for ours, theirs in zip(typed.graph.inputs, map(_declared_type, other.graph.inputs), strict=False):
        if ours.type and theirs:
            pairs = zip(ours.type.sizes(), theirs.sizes(), strict=False)
            fixed |= {str(size): number for size, number in pairs if isinstance(size, Dim) and isinstance(number, int)}
    for value in typed.graph.inputs:
        if value.type:
            value.type = value.type.map_sizes(lambda size: size if size is None else substitute(size, fixed))


def _says_something(result: Any) -> bool:
    return not isinstance(result, np.ndarray) or bool((result == result).any())
