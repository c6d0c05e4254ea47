"""`gb.compare` for a `torch.nn.Module`: finds the first submodule whose result no value of a model matches.

A right model need not have each result as a value: it may fold a normalization into a convolution. So a result that
is not found is cleared if a later result or argument that was computed from it is found, or if no output needs it.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import torch
from onnx import TensorProto

from graph_builder.analysis.comparing import Comparison
from graph_builder.analysis.differences import SINGLE, Difference, difference, rounding_in
from graph_builder.analysis.probe import Probe
from graph_builder.analysis.sample_inputs import Feed, Feeds, fitted, listed_feeds, trials, typed_copy
from graph_builder.analysis.value_matching import Match, ValuePool, comparable, error_of
from graph_builder.emit.legalization.nodes import inlined
from graph_builder.errors import GraphBuilderError, VerificationError, some_of
from graph_builder.frontends.torch.example import Example
from graph_builder.frontends.torch.module_results import FEEDS, Result, results_of
from graph_builder.ir.model import Model
from graph_builder.ir.traversal import reads
from graph_builder.ir.value import Value
from graph_builder.run.runtime import Runtime
from graph_builder.types import Array

# Tolerances, as multiples of the measured noise. In float32 the order of a sum matters too.
_MARGIN, _NARROW_MARGIN = 16, 4
_CLOSE = 0.3  # the share of its tolerance that a right result seldom exceeds
_SLIGHT = 1e-3  # an error that later layers could dilute until it looks like rounding
_LARGEST_TABLE = 2**22  # elements
_LAYERS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
_HALVES: dict[int, Any] = {TensorProto.FLOAT16: torch.float16, TensorProto.BFLOAT16: torch.bfloat16}


@dataclass(repr=False)
class ModuleComparison(Comparison):
    """`values` has the submodules that were found, by path, and `first_difference` is "" for the module's own code."""

    def _verdict(self) -> str:
        if self.first_difference is None:
            return f"No result differs by more than rounding. The model has those of {len(self.values):,} submodules."
        if not self.first_difference:
            return "The submodules agree, and the outputs differ: look at the module's own forward."
        return f"The first submodule that differs is {self.first_difference!r}{self._source}."


def compare_module(module: Any, model: Model, feeds: Feeds) -> Comparison:
    typed = (model.functions and inlined(model)) or typed_copy(model)
    try:
        given = [each.feed for each in trials(model, None) if not each.is_special] if feeds is None else feeds
        arrays = [fitted(typed, feed) for feed in listed_feeds(given)]
        examples = [Example(module, *_arguments(module, typed, feed), None, None) for feed in arrays]
        outputs = _outputs(model, arrays)
        probe, tables = _probe(typed)
    except GraphBuilderError as error:
        raise VerificationError(f"the model cannot be compared on these feeds: {error}") from None
    ulp = _ulp(module, typed)

    def report(trains: bool) -> Comparison:
        reports = [
            _Search(_results(example, ulp, trains), ValuePool((tables | probe.run(feed) | feed).items()), ulp).report(y)
            for example, feed, y in zip(examples, arrays, outputs, strict=True)
        ]
        first = next((each for each in reports if each.first_difference is not None), reports[0])
        first.outputs = _summed([each.outputs for each in reports])
        first.values = _summed([each.values for each in reports])
        return first

    found = report(trains=False)
    if found.first_difference is not None and any(map(_normalizes_by_the_batch, module.modules())):
        return in_training if (in_training := report(trains=True)).first_difference is None else found
    return found


def _normalizes_by_the_batch(module: Any) -> bool:
    return bool(module.training and getattr(module, "track_running_stats", False))


def _summed(reports: Sequence[Mapping[str, Difference]]) -> dict[str, Difference]:
    names = dict.fromkeys(name for each in reports for name in each)
    return {name: sum((each[name] for each in reports if name in each), Difference()) for name in names}


def _results(example: Example, ulp: float, trains: bool) -> list[Result]:
    try:
        return results_of(example, ulp, trains)
    except Exception as error:
        given = some_of(each.name for each in example.inputs)
        raise VerificationError(f"the module fails on the feeds, given as {given}: {error}") from error


def _outputs(model: Model, feeds: Sequence[Feed]) -> list[dict[str, Any]]:
    """From a default session, since exposing the other values blocks fusions."""
    runtime, names = Runtime(model, optimized=True), [value.name for value in model.graph.outputs]
    return [dict(zip(names, runtime.run(feed), strict=True)) for feed in feeds]


def _probe(typed: Model) -> tuple[Probe, dict[str, Array]]:
    """A run that gives the computed values, and the stored ones. The weights of layers are left out of both."""
    graph = typed.graph
    constants = {value for value in graph.initializers.values() if typed.constant(value)}
    for node in graph:
        constants.update(node.outputs if constants.issuperset(reads(node)) else ())
    weights: set[Value | None] = set()
    for node in reversed(graph):
        if node.op_type in _LAYERS or not weights.isdisjoint(node.outputs):
            weights.update(constants.intersection(node.inputs))
    weights.update(each for each in constants if each.tensor and each.tensor.size > _LARGEST_TABLE)
    values = [value for value in graph.names.values() if value.elem_type and value not in weights]
    tables = {value.name: tensor.numpy() for value in values if (tensor := typed.constant(value))}
    return Probe(typed, [value.name for value in values if value.producer]), tables


def _ulp(module: Any, typed: Model) -> float:
    """The coarsest rounding of the model's values and of the module's, or of weights that the model has rounded."""
    parameters = [each.detach() for each in module.parameters() if each.is_floating_point()]
    stored = {_HALVES.get(value.elem_type) for value in typed.graph.initializers.values()} - {None}
    lossy = [dtype for dtype in stored if not all(torch.equal(each.to(dtype).to(each), each) for each in parameters)]
    dtypes = {*lossy, *(each.dtype for each in parameters)}
    return float(max([rounding_in(typed).ulp, *(torch.finfo(dtype).eps for dtype in dtypes)]))


def _arguments(module: Any, model: Model, feed: Feed) -> tuple[list[Any], dict[str, Any]]:
    """A feed goes to the parameter of its name. The others go by the order of the model's inputs."""
    like = next((each for each in module.parameters() if each.is_floating_point()), None)
    rest = {value.name: _tensor(feed[value.name], like) for value in model.graph.inputs if value.name in feed}
    parameters = inspect.signature(getattr(module, "_orig_mod", module).forward).parameters.values()
    single = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    named = {each.name: rest.pop(each.name) for each in single if each.name in rest}
    for each in single:
        if each.name not in named and each.default is each.empty and (nested := _nested(each.name, rest)):
            named[each.name] = nested
    if named:  # a model may have inputs that the module lacks, such as an empty cache
        rest = {name: tensor for name, tensor in rest.items() if tensor.numel()}
    for each in single:
        if each.name not in named and rest:
            named[each.name] = rest.pop(next(iter(rest)))
    kinds = {each.kind for each in parameters}
    if rest and inspect.Parameter.VAR_POSITIONAL in kinds:
        return [*(named.pop(each.name) for each in single if each.kind != each.KEYWORD_ONLY), *rest.values()], named
    args = [named.pop(each.name) for each in single if each.kind == each.POSITIONAL_ONLY and each.name in named]
    return args, named | rest


def _nested(name: str, feeds: dict[str, Any]) -> Any:
    """The list or the dict that `gb.from_torch` would have flattened to some of these feeds, which are taken out."""
    keys = [each.removeprefix(f"{name}_") for each in feeds if each.startswith(f"{name}_")]
    items = {key: feeds.pop(f"{name}_{key}") for key in keys if len(keys) > 1}
    return list(items.values()) if all(map(str.isdigit, items)) else items


def _tensor(array: Any, like: Any) -> Any:
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OU":
        raise VerificationError(f"a module takes tensors of numbers, not {array!r:.60}.")
    is_narrow = array.dtype.name == "bfloat16"
    tensor = torch.from_numpy(array.astype(np.float32)).bfloat16() if is_narrow else torch.from_numpy(array.copy())
    return tensor if like is None else tensor.to(like if tensor.is_floating_point() else like.device)


class _Search:
    """Looks for the results of one run of the module among the values of one run of the model."""

    def __init__(self, results: list[Result], pool: ValuePool, ulp: float) -> None:
        self._inner = [each for each in results if each.path]
        self._own = [each for each in results if not each.path]
        self._pool, self._ulp = pool, ulp
        self._nearest = {each: pool.nearest(comparable(each.array), self._tolerance(each)) for each in self._inner}
        self._found = {
            each: match for each, match in self._nearest.items() if match and match.error <= self._tolerance(each)
        }

    def _tolerance(self, result: Result) -> float:
        return (_MARGIN if self._ulp == SINGLE.ulp else _NARROW_MARGIN) * max(result.noise, self._ulp / 2)

    def report(self, arrays: Mapping[str, Any]) -> Comparison:
        pairs = self._paired({name: array for name, array in arrays.items() if isinstance(array, np.ndarray)})
        outputs = {name: self._output_difference(result, arrays[name]) for name, result in pairs.items()}
        needed = reduce(or_, (result.sources for result in pairs.values()))
        agree = [result for name, result in pairs.items() if outputs[name].is_rounding]
        culprit = self._culprit(self._suspects(needed, [*self._found, *agree]))
        if culprit or len(agree) < len(pairs):  # then a bare match may be the mistake, diluted by a residual sum
            close = [each for each, match in self._found.items() if match.error <= _CLOSE * self._tolerance(each)]
            culprit = self._culprit(self._suspects(needed, close)) or culprit
        matches = {
            each: match
            for each, match in self._nearest.items()
            if match and each.bit and (each in self._found or each is culprit)
        }
        values = _summed([{each.path: _difference(match, each is not culprit)} for each, match in matches.items()])
        if culprit is None:
            return ModuleComparison(outputs, values, None if len(agree) == len(pairs) else "")
        values.setdefault(culprit.path, difference(culprit.array, []))
        return ModuleComparison(outputs, values, culprit.path, self._described(culprit))

    def _paired(self, arrays: dict[str, Array]) -> dict[str, Result]:
        """The module's result for each output that has one: by name, else by order, else by its values."""
        pairs = {each.key: each for each in self._own if each.key in arrays}
        names = [name for name, array in arrays.items() if name not in pairs and array.size]
        results = [each for each in self._own if each.key not in pairs]
        if len(names) == len(results):
            pairs |= dict(zip(names, results, strict=True))
        else:
            alike = [(name, each) for name in names for each in results if each.array.shape == arrays[name].shape]
            for name, each in sorted(alike, key=lambda x: error_of(comparable(arrays[x[0]]), comparable(x[1].array))):
                if name not in pairs and each not in pairs.values():
                    pairs[name] = each
        if not pairs and not (names and results):
            raise VerificationError("the module and the model must each return a tensor that has elements.")
        return {name: pairs[name] for name in arrays if name in pairs} or {names[0]: results[0]}

    def _output_difference(self, result: Result, array: Array) -> Difference:
        gap = difference(result.array, array)
        is_near = gap.absolute < np.inf and (not gap.is_discrete or result.noise > 0)
        is_near = is_near and error_of(comparable(array), comparable(result.array)) <= self._tolerance(result)
        return replace(gap, is_rounding=is_near)

    def _suspects(self, needed: int, witnesses: list[Result]) -> Iterator[Result]:
        """The results that are neither found nor cleared.

        A result that is slightly off, against a value that no other result has, is a mistake. What follows from it
        clears nothing, since the error may fade. Nor do zeros and integers, which hide errors.
        """
        missing = {each: match for each, match in self._nearest.items() if each not in self._found}
        claimed = {match.candidate.quantiles.tobytes() for match in self._found.values()}
        slightly_off = sum(
            each.bit
            for each, match in missing.items()
            if match and match.error < _SLIGHT and match.candidate.quantiles.tobytes() not in claimed
        )
        telling = (each for each in witnesses if not each.sources & slightly_off and (comparable(each.array) % 1).any())
        cleared = reduce(or_, (each.sources for each in telling), 0)
        return (each for each in missing if each.bit & needed & ~cleared)

    def _culprit(self, suspects: Iterator[Result]) -> Result | None:
        """A table that no feed affects may be folded away, so it is blamed only for a difference that depends on it."""
        missing = (each for each in suspects if not self._is_in_another_form(each))
        tables: list[Result] = []
        for each in missing:
            if each.sources & FEEDS:
                return next((table for table in tables if table.bit & each.sources), each)
            tables.append(each)
        return next(iter(tables), None)

    def _is_in_another_form(self, result: Result) -> bool:
        """Optimizers join layers that read one input, and fold a factor into the layer before it."""
        array, tolerance = comparable(result.array), self._tolerance(result)
        is_layer = isinstance(result.module, (torch.nn.Linear, torch.nn.modules.conv._ConvNd))
        return self._pool.has_in_parts(array, tolerance) or (is_layer and self._pool.has_multiple(array, tolerance))

    def _described(self, result: Result) -> str:
        calls = [each for each in self._inner if (each.path, each.key) == (result.path, result.key)]
        text = f" ({type(result.module).__name__})" + f", in its result {result.key}" * bool(result.key)
        text += f", at call {calls.index(result) + 1} of {len(calls)}" * (len(calls) > 1)
        if (match := self._nearest[result]) is None:
            return f"{text}: no value has the size of {list(result.array.shape)}"
        gap = _difference(match, False)
        amount = f"by up to {gap.absolute:.3g}, relative {gap.relative:.3g}"
        return f"{text}: the nearest value, {match.candidate.name!r}, is off {amount}"


def _difference(match: Match, is_rounding: bool) -> Difference:
    return replace(difference(match.expected.ravel(), match.found.ravel()), is_rounding=is_rounding)
