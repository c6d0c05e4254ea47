"""Support vector machines, Gaussian processes, neighbours and the imputers, with what the survey does not draw."""

import numpy as np
import pytest

pytest.importorskip("sklearn")
import scipy.sparse
from like_sklearn import assert_like_sklearn
from sklearn import neighbors, svm
from sklearn.decomposition import KernelPCA
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, kernels
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.manifold import Isomap
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.tree import DecisionTreeRegressor

import graph_builder as gb

pytestmark = pytest.mark.filterwarnings("ignore")

X = np.random.default_rng(0).normal(size=(400, 4))
AMOUNTS = X @ [1, 2, 0, -1] + np.random.default_rng(1).normal(size=len(X))
SVC_METHODS = "predict", "predict_proba", "predict_log_proba", "decision_function"


def classes(count):
    return AMOUNTS.argsort().argsort() * count // len(X)


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid", lambda a, b: (a @ b.T + 1) ** 2])
def test_svc_with_probabilities(kernel, count):
    estimator = svm.SVC(kernel=kernel, probability=True, break_ties=count == 3, random_state=0)
    assert_like_sklearn(estimator.fit(X[:120], classes(count)[:120]), X, SVC_METHODS, 1e-9)


def test_tied_votes():
    estimator = svm.SVC().fit(X[:120], np.arange(120) % 7)
    assert (estimator.predict(X) != estimator.decision_function(X).argmax(1)).any()
    assert_like_sklearn(estimator, X)
    assert_like_sklearn(estimator.set_params(break_ties=True), X)


@pytest.mark.parametrize("estimator", [svm.SVR(gamma=1), neighbors.KNeighborsRegressor(weights="distance")])
def test_close_points_far_from_the_origin(estimator):
    rows = X + np.where(X[:, :1] > 0, 1e9, 0)
    assert_like_sklearn(estimator.fit(rows[:120], AMOUNTS[:120]), rows, tolerance=1e-9)


def test_no_support_vectors():
    assert_like_sklearn(svm.SVR(epsilon=100).fit(X, AMOUNTS), X)


@pytest.mark.parametrize(
    "estimator",
    [
        neighbors.KNeighborsClassifier(weights="distance"),
        neighbors.KNeighborsClassifier(algorithm="brute"),
        neighbors.RadiusNeighborsClassifier(0.6, outlier_label="most_frequent"),
        KNNImputer(),
    ],
    ids=repr,
)
def test_many_points_take_the_rows_in_chunks(estimator):
    points = np.random.default_rng(2).normal(size=(9000, 4))
    estimator.fit(points, points.argmax(1))
    rows = np.where(X > 1, np.nan, X) if isinstance(estimator, KNNImputer) else X
    model = assert_like_sklearn(estimator, rows[:150])
    assert b"Loop" in model.SerializeToString() or b"Scan" in model.SerializeToString()


@pytest.mark.parametrize(
    "settings",
    [
        {"p": 3},
        {"p": 0.5, "algorithm": "brute"},
        {"metric_params": {"w": np.array([1, 0, 2, 0.5])}},
        {"metric": "chebyshev"},
        {"metric": "cosine"},
        {"metric": "correlation"},
        {"metric": "canberra"},
        {"metric": "seuclidean", "metric_params": {"V": np.array([1, 2, 3, 4.0])}},
        {"metric": "mahalanobis", "metric_params": {"VI": np.eye(4) + 0.3}},
        {"metric": "haversine"},
        {"weights": lambda distances: np.exp(-distances)},
    ],
    ids=lambda settings: "-".join(map(str, settings)),
)
def test_metrics(settings):
    rows = X[:, :2] / 4 if settings.get("metric") == "haversine" else X
    estimator = neighbors.KNeighborsRegressor(**settings).fit(rows[:120], AMOUNTS[:120])
    assert_like_sklearn(estimator, rows, ["predict", "kneighbors"], 1e-7)


def test_a_function_is_no_metric():
    estimator = neighbors.KNeighborsRegressor(metric=lambda a, b: abs(a - b).sum()).fit(X[:20], AMOUNTS[:20])
    with pytest.raises(gb.UnsupportedError, match="metric"):
        gb.from_sklearn(estimator, X[:2])


def test_of_equally_near_points_the_first_counts():
    estimator = neighbors.KNeighborsRegressor(2).fit([[1.0], [-1.0], [1.0], [0.5]], [1.0, 10.0, 100.0, 1000.0])
    assert gb.from_sklearn(estimator, np.array([[9.0]])).run({"X": np.zeros((1, 1))})["predict"] == [500.5]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("settings", [{}, {"p": 1}, {"p": 1, "algorithm": "brute"}, {"p": np.inf}], ids=str)
def test_points_on_the_radius(settings, dtype):
    rows = (X / 3).round(1).astype(dtype)
    assert_like_sklearn(neighbors.RadiusNeighborsTransformer(radius=0.5, **settings).fit(rows[:120]), rows)


@pytest.mark.parametrize("outlier", [None, "most_frequent", 1, -7])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_rows_without_neighbours(weights, outlier):
    estimator = neighbors.RadiusNeighborsClassifier(weights=weights, outlier_label=outlier)
    estimator.fit(X[:120], classes(3)[:120])
    assert_like_sklearn(estimator, X[: 120 if outlier is None else None])
    if outlier is None:
        with pytest.raises(gb.RunError, match="no neighbours"):
            gb.from_sklearn(estimator, X[:2]).run({"X": X + 50})


def test_isomap_within_a_radius():
    assert_like_sklearn(Isomap(n_neighbors=None, radius=4.0).fit(X[:60]), X[:100])


@pytest.mark.parametrize(
    "kernel",
    [
        2 * kernels.RBF([1, 2, 3, 4]) + kernels.WhiteKernel(0.1),
        kernels.Matern(nu=2.5) * kernels.DotProduct() + 1,
        kernels.RationalQuadratic() ** 2,
    ],
    ids=["usual", "product", "power"],
)
def test_gaussian_processes(kernel):
    targets = np.stack([AMOUNTS, X[:, 0]], 1)
    regressor = GaussianProcessRegressor(kernel, alpha=1e-3, optimizer=None, normalize_y=True)
    assert_like_sklearn(regressor.fit(X[:50], targets[:50]), X, tolerance=1e-9)
    assert_like_sklearn(GaussianProcessClassifier(kernel, optimizer=None).fit(X[:50], classes(2)[:50]), X, "predict")


@pytest.mark.parametrize("keep_empty_features", [False, True])
@pytest.mark.parametrize("missing", [np.nan, -99])
@pytest.mark.parametrize(
    "imputer",
    [
        KNNImputer(),
        KNNImputer(n_neighbors=200, weights="distance"),
        IterativeImputer(max_iter=2, min_value=-0.5),
        IterativeImputer(DecisionTreeRegressor(max_depth=3), max_iter=2, n_nearest_features=2, random_state=0),
    ],
    ids=["uniform", "distance", "linear", "tree"],
)
def test_imputers(imputer, missing, keep_empty_features):
    rows = np.where(np.random.default_rng(3).random(X.shape) < 0.25, missing, X)
    rows[:100, 1] = rows[200] = missing
    imputer.set_params(missing_values=missing, add_indicator=True, keep_empty_features=keep_empty_features)
    assert_like_sklearn(imputer.fit(rows[:100]), rows[100:], tolerance=1e-9)


@pytest.mark.parametrize("code", [-1, 3])
def test_an_unknown_category_fails_the_run(code):
    codes = np.stack([classes(3), classes(5)], 1)
    g = gb.from_sklearn(CategoricalNB().fit(codes, classes(2)), codes[:2])
    with pytest.raises(gb.RunError, match="category"):
        g.run({"X": np.array([[code, 0]])})


@pytest.mark.parametrize("estimator", [neighbors.KNeighborsRegressor(), PolynomialFeatures()], ids=repr)
def test_what_is_too_large_as_a_dense_matrix(estimator):
    rows = scipy.sparse.eye(3000, 100_000, format="csr")
    with pytest.raises(gb.LimitError):
        gb.from_sklearn(estimator.fit(rows, np.arange(3000)), rows[:1])


@pytest.mark.parametrize(
    "steps",
    [
        (neighbors.KNeighborsTransformer(n_neighbors=8), neighbors.KNeighborsRegressor(weights="distance")),
        (neighbors.KNeighborsTransformer(n_neighbors=8), neighbors.LocalOutlierFactor(5, novelty=True)),
        (neighbors.KNeighborsTransformer(n_neighbors=8), Isomap()),
        (neighbors.RadiusNeighborsTransformer(radius=2), neighbors.RadiusNeighborsRegressor(1.5)),
    ],
    ids=lambda steps: type(steps[1]).__name__,
)
def test_a_graph_of_neighbours_in_a_pipeline(steps):
    pipeline = make_pipeline(steps[0], steps[1].set_params(metric="precomputed"))
    assert_like_sklearn(pipeline.fit(X[:120], AMOUNTS[:120]), X)


@pytest.mark.parametrize("kernel", ["chi2", "additive_chi2", "laplacian", "cosine", "poly"])
def test_traced_kernels(kernel):
    rows = np.maximum(X, 0)
    assert_like_sklearn(KernelRidge(kernel=kernel, gamma=0.5).fit(rows[:50], AMOUNTS[:50]), rows, tolerance=1e-9)


@pytest.mark.parametrize(
    "estimator", [KernelRidge(1e-3, kernel="poly"), KernelPCA(), GaussianProcessRegressor(alpha=1e-12, optimizer=None)]
)
def test_results_that_are_rounding_errors_are_refused(estimator):
    rows = X[:, :1].round(1).astype(np.float32)
    with pytest.raises(gb.UnsupportedError, match="rounding errors"):
        gb.from_sklearn(estimator.fit(rows[:200] + 5, AMOUNTS[:200]), rows[:2])
