"""`gb.from_sklearn` beside skl2onnx, or onnxmltools for the boosters. The estimators have their default settings,
and are fitted on 3,000 rows of 20 float32 features, rounded to one decimal. A classifier gives labels and the
probabilities of three classes. Converting ends with a `ModelProto`, and ours includes its check in onnxruntime.
The models run with one thread; each single row is another one. A cell has our figure, then the peer's. The last
column counts the labels of 10,000 new rows that differ from the estimator's.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from harness import cpu_seconds, table

import graph_builder as gb
from graph_builder.types import Array

_TRAINING, _NEW, _FEATURES = 3000, 10_000, 20


def _estimators() -> dict[str, Any]:
    from lightgbm import LGBMClassifier, LGBMRegressor
    from sklearn import ensemble
    from xgboost import XGBClassifier, XGBRegressor

    return {
        "forest, 500 deep trees": ensemble.RandomForestClassifier(500, random_state=0),
        "forest, 5 rows a leaf": ensemble.RandomForestClassifier(min_samples_leaf=5, random_state=0),
        "forest, regression": ensemble.RandomForestRegressor(max_features=5, random_state=0),
        "gradient boosting": ensemble.GradientBoostingClassifier(max_features=5, random_state=0),
        "XGBoost": XGBClassifier(n_jobs=1),
        "XGBoost, regression": XGBRegressor(n_jobs=1),
        "LightGBM": LGBMClassifier(n_jobs=1, verbose=-1),
        "LightGBM, regression": LGBMRegressor(n_jobs=1, verbose=-1),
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


def _converted(convert: Callable[[], onnx.ModelProto]) -> tuple[float, bytes]:
    """The best of up to three times, and the model."""
    models: list[onnx.ModelProto] = []
    times: list[float] = []
    while len(times) < 3 and sum(times) < 3:
        times.append(cpu_seconds(lambda: models.append(convert())))
    return min(times), models[0].SerializeToString()


def _row_by_row(session: onnxruntime.InferenceSession, rows: Array) -> None:
    for row in rows[:, None]:
        session.run(None, {"X": row})


def _figures(estimator: Any, rows: Array) -> list[str]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    seconds, models = zip(*(_converted(partial(tool, estimator, rows[:2])) for tool in (_ours, _peers)), strict=True)
    sessions = [onnxruntime.InferenceSession(model, options) for model in models]
    works = [partial(_row_by_row, each, rows[:1000]) for each in sessions]
    works += [partial(each.run, None, {"X": rows[:1000]}) for each in sessions]
    singles, batches = np.min([list(map(cpu_seconds, works)) for _ in range(5)], axis=0).reshape(2, 2) * 1e3
    columns = [(np.multiply(seconds, 1e3), ",.0f"), ([len(each) / 1e6 for each in models], ".1f")]
    cells = [
        f"{ours:{form}} / {peers:{form}}" for (ours, peers), form in [*columns, (singles, ".1f"), (batches, ".1f")]
    ]
    if not hasattr(estimator, "classes_"):
        return [*cells, ""]
    labels = estimator.predict(rows)
    return [*cells, " / ".join(str(np.sum(each.run(None, {"X": rows})[0] != labels)) for each in sessions)]


def report() -> str:
    rng = np.random.default_rng(0)
    x = np.round(rng.normal(size=(_TRAINING + _NEW, _FEATURES)), 1).astype(np.float32)
    amounts = (x[:, 0] * x[:, 1] + x[:, 2:8].sum(axis=1) + rng.normal(size=len(x)))[:_TRAINING]
    rows = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, estimator in _estimators().items():
            estimator.fit(x[:_TRAINING], amounts if "regression" in name else np.digitize(amounts, [-1, 1]))
            rows.append([name, *_figures(estimator, x[_TRAINING:])])
    return table(["estimator", "converting, ms", "file, MB", "one row, µs", "1,000 rows, ms", "wrong labels"], rows)
