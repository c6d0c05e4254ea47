"""Each of scikit-learn's estimators, with drawn settings and tables: it is right, or refused for a known reason."""

import re
from contextlib import suppress

import numpy as np
import pytest

pytest.importorskip("sklearn")
import scipy.sparse
from like_sklearn import assert_same, feeds_for
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from oracle import sessions
from random_estimators import KINDS, sample, works
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.linear_model import LogisticRegression
from sklearn.svm import OneClassSVM
from sklearn.utils import get_tags

import graph_builder as gb

pytestmark = pytest.mark.filterwarnings("ignore")

FIXED = {
    "LocalOutlierFactor": {"novelty": True},
    "OrthogonalMatchingPursuitCV": {"max_iter": None},
    "PLSSVD": {"n_components": 1},
    "SequentialFeatureSelector": {"n_features_to_select": 1},
    "SelfTrainingClassifier": {"estimator": LogisticRegression()},
}
# Rounded values would give ties between neighbours, and so would metrics that count.
HAS_NEIGHBOURS = re.compile("Neighbors|KNN|Isomap|Local|LabelProp|LabelSpread|GaussianProcessClassifier")
COUNTING = {"hamming", "jaccard", "dice", "yule", "rogerstanimoto", "russellrao", "sokalmichener", "sokalsneath"}
UNSTABLE = "GaussianProcessRegressor Isomap KernelPCA KernelRidge LatentDirichletAllocation Nystroem".split()
REFUSED = {
    **dict.fromkeys(UNSTABLE, "rounding errors"),
    **{name: "at its bound" for name in KINDS if name.endswith("NB")},
    "AffinityPropagation": "setting an array element",  # it has not converged, and has no clusters
    "BernoulliRBM": "seeded generator",
    "DictionaryLearning": "transform_algorithm",
    "DummyClassifier": "seeded generator",
    "IterativeImputer": "sample_posterior",
    "KernelDensity": "compiled code",
    "MiniBatchDictionaryLearning": "transform_algorithm",
    "NMF": "seeded outside",
    "SplineTransformer": "compiled code|cannot be assigned",  # sparse with repeated knots, or of degree 0
}


def drawn(name, seed):
    options = dict(FIXED.get(name, {}))
    if HAS_NEIGHBOURS.search(name):
        options |= {"rounded": False, "dtypes": (np.float32, np.float64)}
    found = sample(KINDS[name], seed, **options)
    settings = found.estimator.get_params() if found else {}
    is_tied = str(settings.get("metric")) in COUNTING or settings.get("metric") in ("cosine", "correlation")
    return None if is_tied or ("Radius" in name and settings.get("radius") is None) else found


def without_ties(estimator, rows):
    """The last bits decide the label of a row that lies on a boundary, or halfway between two centers."""
    if isinstance(estimator, OneClassSVM):
        return rows[abs(estimator.decision_function(rows)) > 1e-12]
    if isinstance(estimator, (KMeans, MiniBatchKMeans)) and estimator.n_clusters > 1:
        return rows[np.diff(np.sort(estimator.transform(rows))[:, :2])[:, 0] > 1e-6]
    if getattr(estimator, "multi_class", "") == "one_vs_one" and estimator.n_classes_ > 2:
        return rows[np.diff(np.sort(estimator.base_estimator_.decision_function(rows))[:, -2:])[:, 0] > 1e-9]
    return rows


def assert_right(estimator, method, rows):
    model = gb.from_sklearn(estimator, rows[:1], methods=method).to_onnx()
    for session in sessions(model):
        for part in (rows, rows[-1:]):
            expected = getattr(estimator, method)(part.copy())
            expected = np.atleast_2d(expected) if "SparsePCA" in type(estimator).__name__ else expected
            expected = expected if isinstance(expected, list) else [expected]
            for found, wanted in zip(session.run(None, feeds_for(model, part)), expected, strict=True):
                assert_same(found, wanted, 1e-4 if np.float32 in (rows.dtype, found.dtype) else 1e-6, method)
        session.run(None, feeds_for(model, rows[:0]))
        if rows.dtype.kind == "f" and isinstance(rows, np.ndarray):
            assert_shows_nan(estimator, method, session, rows[:2].copy())


def assert_shows_nan(estimator, method, session, rows):
    """A row that the estimator rejects gives no plausible result."""
    rows[0] = np.nan
    if not works(estimator, method, rows):
        with suppress(InvalidArgument):
            found = session.run(None, {"X": rows})[0][0]
            assert not found.size or np.isnan(found).any(), method


def survey(name, seed):
    if not (found := drawn(name, seed)):
        return
    estimator, rows, methods = found
    if seed % 4 == 3 and get_tags(estimator).input_tags.sparse:
        rows = scipy.sparse.csr_matrix(rows)
    for method in methods:
        try:
            if works(estimator, method, rows) and (clear := without_ties(estimator, rows)).shape[0]:
                assert_right(estimator, method, clear)
        except (gb.UnsupportedError, gb.ShapeError) as error:
            if not re.search(REFUSED.get(name, "braycurtis"), str(error)):
                raise
        except gb.VerificationError:  # which also refuses a kernel whose rounding errors are only just too large
            if name not in UNSTABLE:
                raise


@pytest.mark.parametrize("name", KINDS)
def test_one_draw(name):
    survey(name, seed=len(name))


def test_an_isolation_forest_on_sparse_rows_with_gaps():
    estimator, rows, _ = drawn("IsolationForest", 119)
    assert np.isnan(rows).any()
    assert_right(estimator, "score_samples", scipy.sparse.csr_matrix(rows))


@pytest.mark.large
@pytest.mark.parametrize("seed", range(100, 124))
@pytest.mark.parametrize("name", KINDS)
def test_many_draws(name, seed):
    survey(name, seed)


@pytest.mark.parametrize("name", ["SVC", "PCA", "KNeighborsRegressor", "CategoricalNB", "IsotonicRegression"])
def test_there_is_something_to_survey(name):
    assert any(drawn(name, seed) for seed in range(3))
