"""`gb.from_sklearn` over skl2onnx, or onnxmltools for the boosters: three forests, gradient boosting, and XGBoost and
LightGBM as classifiers and regressors. They are fitted on 3,000 rows of 20 float32 features, rounded to one decimal. A
classifier gives labels and the probabilities of three classes. Converting is measured as above.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from harness import best_seconds, cpu_seconds, session
from reports import Headline, Report, by_measure, spread

import graph_builder as gb
from graph_builder.types import Array

_TRAINING, _NEW, _FEATURES = 3000, 10_000, 20
_MEASURES = "converting", "the file's size", "running one row", "running 1,000 rows"


def _estimators() -> dict[str, Any]:
    from lightgbm import LGBMClassifier, LGBMRegressor
    from sklearn import ensemble
    from xgboost import XGBClassifier, XGBRegressor

    return {
        "500 deep trees": ensemble.RandomForestClassifier(500, random_state=0),
        "a pruned forest": ensemble.RandomForestClassifier(min_samples_leaf=5, random_state=0),
        "a regression forest": ensemble.RandomForestRegressor(max_features=5, random_state=0),
        "gradient boosting": ensemble.GradientBoostingClassifier(max_features=5, random_state=0),
        "XGBoost": XGBClassifier(n_jobs=1),
        "XGBoost regression": XGBRegressor(n_jobs=1),
        "LightGBM": LGBMClassifier(n_jobs=1, verbose=-1),
        "LightGBM regression": LGBMRegressor(n_jobs=1, verbose=-1),
    }


def _ours(estimator: Any, rows: Array) -> onnx.ModelProto:
    return gb.from_sklearn(estimator, rows).to_onnx()


def _peers(estimator: Any, rows: Array) -> Any:
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    types, library = [("X", FloatTensorType([None, _FEATURES]))], type(estimator).__module__.partition(".")[0]
    if library == "sklearn":
        return skl2onnx.to_onnx(estimator, rows, options={"zipmap": False} if hasattr(estimator, "classes_") else None)
    if library == "xgboost":
        return onnxmltools.convert_xgboost(estimator, initial_types=types)
    return onnxmltools.convert_lightgbm(estimator, initial_types=types, zipmap=False)


def _converted(convert: Callable[[], onnx.ModelProto]) -> tuple[float, onnx.ModelProto]:
    """The best of up to three times, and the model."""
    models: list[onnx.ModelProto] = []
    times: list[float] = []
    while len(times) < 3 and sum(times) < 3:
        times.append(cpu_seconds(lambda: models.append(convert())))
    return min(times), models[0]


def _row_by_row(runner: Any, rows: Array) -> None:
    for row in rows[:, None]:
        runner.run(None, {"X": row})


def _compare(estimator: Any, rows: Array) -> tuple[list[float], list[int]]:
    """The ratio for each measure, and how many labels each tool gets wrong."""
    seconds, models = zip(*(_converted(partial(tool, estimator, rows[:2])) for tool in (_ours, _peers)), strict=True)
    sessions = [session(model) for model in models]
    singles = best_seconds(*(partial(_row_by_row, each, rows[:1000]) for each in sessions))
    batches = best_seconds(*(partial(each.run, None, {"X": rows[:1000]}) for each in sessions))
    ratios = [ours / peers for ours, peers in (seconds, [each.ByteSize() for each in models], singles, batches)]
    if not hasattr(estimator, "classes_"):
        return ratios, [0, 0]
    labels = estimator.predict(rows)
    return ratios, [np.sum(each.run(None, {"X": rows})[0] != labels) for each in sessions]


def report() -> Report:
    rng = np.random.default_rng(0)
    x = np.round(rng.normal(size=(_TRAINING + _NEW, _FEATURES)), 1).astype(np.float32)
    amounts = (x[:, 0] * x[:, 1] + x[:, 2:8].sum(axis=1) + rng.normal(size=len(x)))[:_TRAINING]
    ratios, wrong = {}, {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, estimator in _estimators().items():
            estimator.fit(x[:_TRAINING], amounts if "regression" in name else np.digitize(amounts, [-1, 1]))
            ratios[name], wrong[name] = _compare(estimator, x[_TRAINING:])
    groups = by_measure(_MEASURES, ratios)
    ours, peers = np.sum(list(wrong.values()), axis=0)
    labels = f"On {_NEW:,} new rows for each classifier, {ours} of our labels are wrong, and {peers} of the peers'."
    return Report(
        [spread("over the peer", groups, worst=2), labels],
        [Headline("trees and boosters: converting", "skl2onnx, onnxmltools", groups["converting"].values())],
    )
