"""The inputs that models are compared on: the user's, validated, or else generated ones that the original runs on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from graph_builder.analysis.differences import SINGLE, difference
from graph_builder.dims import Dim, substitute
from graph_builder.errors import GraphBuilderError, RunError, VerificationError, some_of
from graph_builder.infer import Inference
from graph_builder.ir.model import Model
from graph_builder.ir.value import Value
from graph_builder.ops import Trait, has
from graph_builder.run.feeds import TRIALS, FeedSpec, random_feeds, trial_sizes
from graph_builder.run.fetch import checked_feeds
from graph_builder.run.runtime import Runtime
from graph_builder.run.window_sizes import WindowSizes
from graph_builder.types import Type, refined, type_from_proto, without_shape

_MOST_EMPTIED = 4  # the most symbols that are each tried at size 0

Feed = Mapping[str, Any]
Feeds = Feed | Sequence[Feed] | None


class Trial(NamedTuple):
    feed: Feed
    expected: list[Any]  # the original's outputs
    is_special: bool = False  # whether NaN and infinities were put in on purpose
    sizes: dict[str, int] | None = None  # the symbols' values, if the feed was generated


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
    """Converts a feed to arrays. Raises unless it has each input that lacks a default, in the declared type."""
    arrays = {value.name: array for value, array in checked_feeds(typed, feed).items()}
    lacking = [value.name for value in typed.graph.inputs if value.name not in arrays and not value.is_initializer()]
    if required := [name for name in lacking if not str(typed.graph.value(name).type).startswith("optional")]:
        raise RunError(f"there is no feed for the input{'s' * (len(required) > 1)} {some_of(required)}.")
    return arrays


def trials(model: Model, feeds: Feeds, narrowed_to: Model | None = None) -> Iterator[Trial]:
    """Runs the original on each feed. Generated feeds have the sizes that the inputs of `narrowed_to` fix."""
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
    yield from _GeneratedTrials(typed, expected).trials()


class _GeneratedTrials:
    """Generates feeds, and keeps those that a typed model runs on."""

    def __init__(self, typed: Model, run: Callable[[Feed], list[Any]]) -> None:
        self._typed, self._run = typed, run
        self._failure = "its results were NaN or empty throughout."

    def trials(self) -> Iterator[Trial]:
        informative = False
        ran: list[dict[str, int]] = []
        for trial in chain(self._usual(ran), self._longer(ran)):
            informative |= not trial.is_special and any(map(_is_informative, trial.expected))
            yield trial
        if not informative:
            raise VerificationError(
                f"the original cannot be compared on made-up inputs, so give feeds=. The cause: {self._failure}"
            )

    def _usual(self, ran: list[dict[str, int]]) -> Iterator[Trial]:
        """Tries the default sizes, and appends to `ran` those at which the results were not empty."""
        for seed, row in enumerate(TRIALS):
            if trial := next(filter(None, (self._try(kind, seed) for kind in row)), None):
                ran += [trial.sizes or {}] * _has_elements(trial)
                yield trial

    def _longer(self, ran: list[dict[str, int]]) -> Iterator[Trial]:
        """If the default sizes were too short for some sliding window, retries at the first length that works."""
        lengths = WindowSizes(self._typed)
        if not all(map(lengths.are_too_short, ran)):
            return
        for sizes in lengths.candidates():
            if (first := self._try(TRIALS[0][0], 0, sizes)) and _has_elements(first):
                yield first
                uneven = {name: size + size // 4 + 1 for name, size in sizes.items()}
                for seed, row in list(enumerate(TRIALS))[2:]:
                    if trial := self._try(row[0], seed, uneven) or self._try(row[0], seed, sizes):
                        yield trial
                return

    def _try(self, kind: FeedSpec, seed: int, sizes: dict[str, int] | None = None) -> Trial | None:
        feed = random_feeds(self._typed, kind, seed, sizes)
        try:
            return Trial(feed, self._run(feed), kind.numbers == "special", trial_sizes(self._typed, kind, sizes))
        except RunError as error:
            self._failure = str(error)
            return None


def empty_trials(model: Model, sizes: dict[str, int], narrowed_to: Model | None = None) -> list[Trial]:
    """The trials with one size at a time set to 0 that the original runs on. onnxruntime crashes on some."""
    typed, kind = typed_copy(model), TRIALS[0][0]
    if narrowed_to is not None:
        _fix_sizes(typed, narrowed_to)
    names = list(sizes)[:_MOST_EMPTIED]
    emptied = [sizes | {name: 0} for name in names if not trial_sizes(typed, kind, sizes | {name: 0})[name]]
    feeds = [random_feeds(typed, kind, 0, each) for each in emptied]
    results = Runtime(model, isolated=True).run_each(feeds) if feeds else []
    return [Trial(feed, found) for feed, found in zip(feeds, results, strict=True) if not isinstance(found, RunError)]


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


def _has_elements(trial: Trial) -> bool:
    return any(getattr(result, "size", 1) for result in trial.expected)


def _is_informative(result: Any) -> bool:
    return not isinstance(result, np.ndarray) or bool((result == result).any())
