"""scikit-learn's estimators with settings drawn from their `_parameter_constraints`, fitted on random tables."""

import inspect
import warnings
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils import all_estimators, get_tags
from sklearn.utils._param_validation import Interval, Options

KINDS = dict(all_estimators())
METHODS = "predict predict_proba predict_log_proba decision_function score_samples transform".split()
# These change how a fit runs, and not what kind of model it gives.
_LEFT_ALONE = set("verbose verbose_interval n_jobs memory random_state warm_start cache_size tol".split())
_LEFT_ALONE |= {"max_iter", "max_trials"}  # which may be infinite
_SMALL = {"max_trials": 20, "n_estimators": 5, "max_iter": 30, "n_init": 1, "cv": 2, "random_state": 0}
_FITTED_ROWS, _NEW_ROWS = 70, 50


def _choices(constraint):
    if isinstance(constraint, Options):
        return sorted(constraint.options - constraint.deprecated, key=str)
    if isinstance(constraint, Interval):
        numbers = [0, 1, 2, 3, 4, 7] if constraint.type is Integral else [0.0, 0.01, 0.1, 0.3, 0.5, 1.0, 1.5, 3.0]
        return [number for number in numbers if number in constraint]
    if constraint is None:
        return [None]
    return [False, True] if constraint in ("boolean", bool) else []


def settings(kind, rng, share=0.4):
    """Arguments for the class, of which about `share` are drawn. scikit-learn may reject their combination."""
    parameters = inspect.signature(kind).parameters
    inner = Ridge if "Regress" in kind.__name__ else LogisticRegression
    needed = {"estimator": inner(), "estimators": [("a", inner()), ("b", inner())]}
    chosen = {name: value for name, value in _SMALL.items() if name in parameters}
    for name, parameter in parameters.items():
        constraints = getattr(kind, "_parameter_constraints", {}).get(name, [])
        groups = [choices for each in constraints if (choices := _choices(each))]
        if name in needed and parameter.default is parameter.empty:
            chosen[name] = needed[name]
        elif groups and name not in _LEFT_ALONE and rng.random() < share:
            choices = groups[rng.integers(len(groups))]
            chosen[name] = choices[rng.integers(len(choices))]
    return chosen


def table(rng, tags, dtype, rounded=True):
    """Rows that an estimator with these input tags takes. Rounded values land on thresholds."""
    count, width = _FITTED_ROWS + _NEW_ROWS, 1 if tags.one_d_array else rng.choice([1, 2, 5, 6, 18])
    x = rng.normal(size=(count, width)) * rng.uniform(1, 4, width) + rng.uniform(-2, 4, width)
    x = abs(x) + 0.1 if tags.positive_only or rng.random() < 0.3 else x
    x = np.floor(abs(x)).clip(0, 2) if tags.categorical else np.round(x, 1) if rounded else x
    if rng.random() < 0.3 and rounded:
        x[rng.random(x.shape) < 0.3] = 0
    return x.astype(dtype)


def targets(rng, estimator, x):
    """Amounts for a regressor, and else 2 to 4 labels, which may be strings. Some have two columns."""
    tags = get_tags(estimator).target_tags
    columns = 2 if tags.multi_output and (not tags.single_output or rng.random() < 0.3) else 1
    amounts = x @ rng.normal(size=(x.shape[1], columns)) + rng.normal(size=(len(x), columns))
    if is_regressor(estimator):
        y = (amounts - amounts.min() + 1).astype(x.dtype if x.dtype.kind == "f" and rng.random() < 0.5 else float)
    else:
        count = rng.choice([2, 2, 3, 4])
        names = [np.arange(4), np.array([7, -3, 20, 5]), np.array(["d", "é", "a", "bb"])]
        y = names[rng.integers(3 if is_classifier(estimator) else 1)][amounts.argsort(0).argsort(0) * count // len(x)]
    return y if columns > 1 else y[:, 0]


class Sample(NamedTuple):
    estimator: Any
    rows: Any  # new ones, after a few that it was fitted on
    methods: list[str]  # those that work on the rows


def works(estimator, method, rows):
    try:
        getattr(estimator, method)(rows.copy())
    except Exception:
        return False
    return True


def sample(kind, seed, *, rounded=True, dtypes=(np.float32, np.float64, np.int64), **fixed):
    """A fitted estimator of this class, or None if scikit-learn rejects each of a few draws."""
    rng = np.random.default_rng([seed, *kind.__name__.encode()])
    for _ in range(8):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                estimator = kind(**settings(kind, rng) | fixed)
                tags = get_tags(estimator).input_tags
                x = table(rng, tags, dtypes[rng.integers(len(dtypes))], rounded)
                y = targets(rng, estimator, x)
                if tags.allow_nan and x.dtype.kind == "f" and rng.random() < 0.7:
                    x[rng.random(x.shape) < 0.1] = np.nan
                x = x @ x[:_FITTED_ROWS].T if tags.pairwise else x
                fitted = x[:_FITTED_ROWS].astype(np.float64 if rng.random() < 0.15 else x.dtype)
                is_sparse = tags.sparse and rng.random() < 0.15
                estimator.fit(scipy.sparse.csr_matrix(fitted) if is_sparse else fitted, y[:_FITTED_ROWS])
            except Exception:
                continue
            rows = x[_FITTED_ROWS - 5 :]
            if methods := [method for method in METHODS if works(estimator, method, rows)]:
                return Sample(estimator, rows, methods)
    return None
