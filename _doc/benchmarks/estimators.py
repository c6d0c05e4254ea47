"""`gb.from_sklearn` beside skl2onnx, on each of scikit-learn's estimators that can be fitted with its default settings
on 300 rows of 6 float32 features, rounded to one decimal. The method is the first that it has of `predict_proba`,
`predict` and `transform`. A model is right if each result for 1,000 new rows is within 1e-4 of the largest.

The times are ours over skl2onnx's, for the estimators that both get right. Converting ends with a `ModelProto`, and
ours includes its check in onnxruntime. The median time counts.
"""

import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from harness import session, timed
from reports import Headline, Report, by_measure, spread, table
from sklearn.base import is_regressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils import all_estimators, get_tags
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

import graph_builder as gb
from graph_builder.types import Array

_FITTED, _NEW = 300, 1000
_OUTCOMES = "right", "refused", "wrong"
_MEASURES = "converting", "running one row", "running 1,000 rows"


class Case(NamedTuple):
    estimator: Any
    method: str
    rows: Array
    expected: Array


def _cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    x = (rng.gamma(4, size=(_FITTED + _NEW, 6)) * rng.uniform(0.5, 2, 6) + 0.1).round(1).astype(np.float32)
    amounts = x[:_FITTED, :3].sum(1) + rng.random(_FITTED)
    for name, kind in all_estimators():
        inner = Ridge if "Regressor" in name else LogisticRegression
        needed = {"estimator": inner(), "estimators": [("a", inner()), ("b", inner())]}
        settings: dict[str, Any] = {
            key: needed.get(key, 0)
            for key, parameter in inspect.signature(kind).parameters.items()
            if key == "random_state" or (key in needed and parameter.default is parameter.empty)
        }
        try:
            estimator = kind(**settings)
            rows = np.floor(x) % 3 if get_tags(estimator).input_tags.categorical else x
            estimator.fit(rows[:_FITTED], amounts if is_regressor(estimator) else amounts.argsort().argsort() // 100)
            method = next(each for each in ("predict_proba", "predict", "transform") if hasattr(estimator, each))
            found = getattr(estimator, method)(rows[_FITTED:].copy())
            expected = np.asarray(found.toarray() if hasattr(found, "toarray") else found, float).reshape(_NEW, -1)
        except Exception:
            continue
        if expected.size and np.isfinite(expected).all():
            yield Case(estimator, method, rows[_FITTED:], expected)


def _ours(case: Case) -> onnx.ModelProto:
    return gb.from_sklearn(case.estimator, case.rows[:2], methods=case.method).to_onnx()


def _skl2onnx(case: Case) -> onnx.ModelProto:
    from skl2onnx import to_onnx

    convert = partial(to_onnx, case.estimator, case.rows[:2], target_opset={"": 21, "ai.onnx.ml": 3})
    try:
        model: onnx.ModelProto = convert(options={"zipmap": False} if hasattr(case.estimator, "classes_") else None)
    except NameError:  # this classifier has no such option
        model = convert()
    return model


def _attempt(convert: Callable[[Case], onnx.ModelProto], case: Case) -> tuple[str, list[Callable[[], object]]]:
    """The outcome, and a call for each of the measures. A model that does not run counts as refused."""
    try:
        model = convert(case)
        output = model.graph.output[0 if case.method == "predict" else -1].name
        run = partial(session(model).run, [output])
        found = np.asarray(run({"X": case.rows})[0], float).ravel()
    except Exception:
        return "refused", []
    wanted = case.expected.ravel()
    if found.shape != wanted.shape or not np.allclose(found, wanted, 0, 1e-4 * abs(wanted).max()):
        return "wrong", []
    return "right", [partial(convert, case), partial(run, {"X": case.rows[:1]}), partial(run, {"X": case.rows})]


def _ratio(calls: Sequence[Callable[[], object]]) -> float:
    """Of the median CPU times of two calls, in as many turns as fit into 40 ms, and at least three."""
    times: list[float] = []
    while len(times) < 6 or sum(times) < 0.04:
        times += map(timed, calls)
    return float(np.median(times[::2]) / np.median(times[1::2]))


def measure() -> tuple[list[Counter[str]], dict[str, list[float]]]:
    counts: list[Counter[str]] = [Counter(), Counter()]
    ratios = {}
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore")
        for case in _cases():
            outcomes, calls = zip(*(_attempt(convert, case) for convert in (_ours, _skl2onnx)), strict=True)
            for count, outcome in zip(counts, outcomes, strict=True):
                count[outcome] += 1
            if all(calls):
                ratios[type(case.estimator).__name__] = [*map(_ratio, zip(*calls, strict=True))]
    return counts, ratios


def report() -> Report:
    counts, ratios = measure()
    tools = zip(("graph_builder", "skl2onnx"), counts, strict=True)
    outcomes = table(["tool", *_OUTCOMES], [(tool, *(count[each] for each in _OUTCOMES)) for tool, count in tools])
    groups = by_measure(_MEASURES, ratios)
    return Report(
        [outcomes, spread("over skl2onnx", groups)],
        [Headline(f"scikit-learn: {work}", "skl2onnx", group.values()) for work, group in groups.items()],
    )
