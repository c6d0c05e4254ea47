"""Holds one model against another, on given feeds or on made-up ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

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

Feeds = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


class Baseline:
    """An original model, and what it gives on each set of feeds that it runs on.

    Made-up feeds have the sizes that the inputs of `narrowed_to` fix.
    """

    def __init__(self, model: Model, feeds: Feeds = None, narrowed_to: Model | None = None) -> None:
        self._interface = _interface(model)
        self._outputs = [value.name for value in model.graph.outputs]
        self._is_random = any(has(node, Trait.RANDOM) for node in model.nodes())
        try:
            model.check_order()
            self._runtime = Runtime(model)
        except GraphBuilderError as error:
            raise VerificationError(f"nothing can be compared, because the original does not load: {error}") from None
        typed = model.clone()
        Inference(typed).run()
        if narrowed_to is not None and feeds is None:
            _fix_sizes(typed, narrowed_to)
        self._trials = list(self._made_up(typed) if feeds is None else self._given(typed, feeds))
        del self._runtime
        if not self._trials:
            raise VerificationError("nothing was compared: the list of feeds is empty.")

    def _given(self, model: Model, feeds: Any) -> Iterator[tuple[dict[str, Any], list[Any]]]:
        listed = [feeds] if isinstance(feeds, Mapping) else feeds
        if not isinstance(listed, Sequence) or not all(isinstance(each, Mapping) for each in listed):
            raise VerificationError("feeds= takes a dict of arrays by the inputs' names, or a list of such dicts.")
        for each in listed:
            try:
                arrays = {value.name: array for value, array in checked_feeds(model, each).items()}
                yield arrays, self._expected(arrays)
            except RunError as error:
                raise VerificationError(f"the original cannot be compared on the given feeds: {error}") from None

    def _made_up(self, model: Model) -> Iterator[tuple[dict[str, Any], list[Any]]]:
        informative, failure = False, "its results were NaN or empty throughout."
        for seed, row in enumerate(TRIALS):
            for trial in row:
                feeds = made_up_feeds(model, trial, seed)
                try:
                    expected = self._expected(feeds)
                except RunError as error:
                    failure = str(error)
                    continue
                informative |= trial.numbers != "special" and any(map(_says_something, expected))
                yield feeds, expected
                break
        if not informative:
            raise VerificationError(
                f"the original cannot be compared on made-up inputs, so give feeds=. The cause: {failure}"
            )

    def _expected(self, feeds: Mapping[str, Any]) -> list[Any]:
        expected = self._runtime.run(feeds)
        if self._is_random and not _difference(expected, self._runtime.run(feeds))[1]:
            raise RunError("it is random, and differs from itself between two runs.")
        return expected

    def compare(self, other: Model) -> dict[str, float]:
        """The largest difference for each output. Raises `VerificationError` if one is more than rounding."""
        for side, ours, theirs in zip(("inputs", "outputs"), self._interface, _interface(other), strict=True):
            if ours != theirs:
                raise VerificationError(f"the {side} differ: {some_of(ours)} against {some_of(theirs)}.")
        largest, faults = dict.fromkeys(self._outputs, 0.0), {}
        try:
            other.check_order()
            runtime = Runtime(other)
            for feeds, expected in self._trials:
                for name, a, b in zip(self._outputs, expected, runtime.run(feeds), strict=True):
                    gap, is_close = _difference(a, b)
                    largest[name] = max(largest[name], gap)
                    if not is_close and name not in faults:
                        faults[name] = _fault(name, a, b, gap, feeds)
        except GraphBuilderError as error:
            raise VerificationError(f"the second model fails where the original runs: {error}") from None
        if faults:
            raise VerificationError(next(iter(faults.values())), largest)
        return largest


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
            value._type = value.type.map_sizes(lambda size: size if size is None else substitute(size, fixed))


def _interface(model: Model) -> list[list[str]]:
    def described(value: Value) -> str:
        return f"{value.name}: {without_shape(_declared_type(value))}".replace("[...]", "")

    return [list(map(described, side)) for side in (model.graph.inputs, model.graph.outputs)]


def _says_something(result: Any) -> bool:
    return not isinstance(result, np.ndarray) or bool((result == result).any())


def _fault(name: str, a: Any, b: Any, gap: float, feeds: Mapping[str, Any]) -> str:
    shapes = [list(getattr(each, "shape", ())) for each in (a, b)]
    how = f"has the shapes {shapes[0]} and {shapes[1]}" if shapes[0] != shapes[1] else f"differs by up to {gap:.3g}"
    given = ", ".join(
        f"{key}{list(np.shape(feed))}" for key, feed in list(feeds.items())[:6] if isinstance(feed, np.ndarray)
    )
    special = any(
        isinstance(feed, np.ndarray) and feed.dtype.kind == "f" and not np.isfinite(feed).all()
        for feed in feeds.values()
    )
    return f"the output {name!r} {how}, for the inputs {given or 'given'}{', with NaN and infinities' * special}."


def _difference(a: Any, b: Any) -> tuple[float, bool]:
    """The largest difference, and whether rounding explains it."""
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        a, b = list(a.values()), [b[key] for key in a]
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        parts = list(map(_difference, a, b))
        return max((gap for gap, _ in parts), default=0.0), all(is_close for _, is_close in parts)
    if isinstance(a, (list, dict)) or isinstance(b, (list, dict)) or np.shape(a) != np.shape(b):
        return math.inf, False
    a, b = np.ravel(a), np.ravel(b)
    unequal = (a != b) & ~((a != a) & (b != b))
    if not unequal.any() or a.dtype.kind in "OU":
        return (math.inf, False) if unequal.any() else (0.0, True)
    wide = np.complex128 if a.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(abs(a[unequal].astype(wide) - b[unequal].astype(wide)), nan=math.inf, posinf=math.inf)
    if a.dtype.kind in "biu" or np.isinf(gaps).any():
        return float(gaps.max()), False
    # Rounding errors follow the size of the typical element, also where the result cancels to nearly nothing.
    sizes = abs(a[np.isfinite(a) & (a != 0)].astype(wide))
    typical = min(float(np.median(sizes)), 1e3) if sizes.size else 0.0
    relative = 1e-3 if a.dtype.itemsize >= 4 else 2e-2
    return float(gaps.max()), bool((gaps <= relative * (abs(a[unequal].astype(wide)) + typical / 10 + 0.01)).all())
