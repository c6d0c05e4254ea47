"""scikit-learn's trees and their ensembles, with drawn settings."""

import re
import sys

import numpy as np
import pytest
import scipy.sparse
from like_sklearn import assert_like_sklearn
from oracle import run
from random_estimators import KINDS, sample
from sklearn import config_context, ensemble, tree
from sklearn.linear_model import LogisticRegression, Perceptron, Ridge
from sklearn.pipeline import make_pipeline
from tree_tables import classes_of, drawn, new_rows, pick, training_rows

import graph_builder as gb

pytestmark = [pytest.mark.old_runtime, pytest.mark.filterwarnings("ignore")]
SEEDS = range(8)
METHODS = "predict", "predict_proba", "predict_log_proba", "decision_function", "score_samples", "transform", "apply"


def check(rng, estimator, rows, tolerance=1e-10):
    """All the methods together, which adds in order, and one alone, which may not."""
    methods = [method for method in METHODS if hasattr(estimator, method)]
    loose = 1e-6 if rows.dtype == np.float32 else tolerance
    assert_like_sklearn(estimator, rows, methods, tolerance if hasattr(estimator, "classes_") else loose)
    assert_like_sklearn(estimator, rows, [pick(rng, *methods)], loose)


def target(rng, amounts, is_classifier, outputs=1):
    if not is_classifier:
        return amounts * pick(rng, 1, 1e6, 1e-9) if outputs == 1 else np.column_stack([amounts, amounts**2])
    names = np.array(pick(rng, [0, 1, 2, 3], [-7, 2, 30, 31], ["a", "bb", "é", "z"]))
    columns = [names[classes_of(amounts * sign, pick(rng, 2, 3, 4))] for sign in (1, -1)[:outputs]]
    return columns[0] if outputs == 1 else np.column_stack(columns)


def tree_settings(rng):
    return drawn(rng, max_depth=(None, 1, 3), min_samples_leaf=(1, 1, 3, 200), max_leaf_nodes=(None, None, 9))


def op_types(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_trees_and_forests(kind, seed):
    rng = np.random.default_rng([seed, len(kind)])
    family = ["DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees"][seed % 4]
    settings = tree_settings(rng) | {"random_state": seed}
    if seed % 4 > 1:
        settings |= drawn(rng, n_estimators=(1, 4, 12), bootstrap=(False, True))
    x, amounts = training_rows(rng, gaps=pick(rng, False, True), dtype=pick(rng, np.float32, np.float64))
    estimator = getattr(ensemble if seed % 4 > 1 else tree, family + kind)(**settings)
    estimator.fit(x, target(rng, amounts, kind == "Classifier", pick(rng, 1, 1, 2)))
    check(rng, estimator, new_rows(rng, x, np.nan, 3e38))


@pytest.mark.parametrize("seed", SEEDS)
def test_gradient_boosting(seed):
    rng, is_classifier = np.random.default_rng(seed), seed % 2 == 0
    x, amounts = training_rows(rng, dtype=pick(rng, np.float32, np.float64, np.int64))
    y = target(rng, amounts, is_classifier)
    settings = tree_settings(rng) | drawn(rng, n_estimators=(1, 2, 9), learning_rate=(0.1, 0.7), subsample=(1.0, 0.6))
    if is_classifier:
        losses = ("log_loss", "exponential") if len(set(y)) == 2 else ("log_loss",)
        settings |= drawn(
            rng, loss=losses, init=(None, "zero", ensemble.RandomForestClassifier(9, max_depth=2, random_state=0))
        )
    else:
        losses = "squared_error", "absolute_error", "huber", "quantile"
        settings |= drawn(
            rng, loss=losses, init=(None, "zero", tree.DecisionTreeRegressor(max_depth=2, random_state=0))
        )
    kind = ensemble.GradientBoostingClassifier if is_classifier else ensemble.GradientBoostingRegressor
    check(rng, kind(random_state=seed, **settings).fit(x, y), new_rows(rng, x), 1e-7)


@pytest.mark.parametrize("seed", SEEDS)
def test_hist_gradient_boosting(seed):
    rng, is_classifier = np.random.default_rng(seed), seed % 2 == 0
    x, amounts = training_rows(rng, 400, pick(rng, False, True), pick(rng, np.float32, np.float64))
    settings = drawn(rng, max_iter=(1, 8), min_samples_leaf=(2, 20, 300), categorical_features=(None, [3, 4], [4]))
    if is_classifier:
        estimator, y = ensemble.HistGradientBoostingClassifier(**settings), target(rng, amounts, True)
    else:
        loss = pick(rng, "squared_error", "absolute_error", "gamma", "poisson", "quantile")
        estimator, y = ensemble.HistGradientBoostingRegressor(loss, quantile=0.3, **settings), np.exp(amounts / 4)
    infinities = () if settings["categorical_features"] else (np.inf, -np.inf)
    check(rng, estimator.fit(x, y), new_rows(rng, x, np.nan, *infinities))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", ["Bagging", "AdaBoost"])
def test_bagging_and_ada_boost(family, seed):
    rng, is_classifier = np.random.default_rng([seed, len(family)]), seed % 2 == 0
    x, amounts = training_rows(rng)
    if is_classifier:
        inner = pick(rng, None, tree.ExtraTreeClassifier(max_depth=4), LogisticRegression(), Perceptron())
    else:
        inner = pick(rng, None, tree.ExtraTreeRegressor(max_depth=4), Ridge())
    settings = drawn(rng, n_estimators=(1, 4, 7))
    if family == "Bagging":
        settings |= drawn(rng, max_features=(1.0, 3), bootstrap_features=(False, True), max_samples=(1.0, 0.5))
    estimator = getattr(ensemble, family + ("Classifier" if is_classifier else "Regressor"))
    estimator = estimator(inner, random_state=seed, **settings).fit(x, target(rng, amounts, is_classifier))
    rows = new_rows(rng, x)
    check(rng, estimator, rows[abs(rows).max(axis=1) < 99], 1e-7)


@pytest.mark.parametrize("seed", SEEDS)
def test_forests_without_a_target(seed):
    rng = np.random.default_rng(seed)
    x, _ = training_rows(rng, gaps=pick(rng, False, True))
    if seed % 2:
        settings = drawn(rng, max_features=(1.0, 2), contamination=("auto", 0.2), max_samples=("auto", 1, 2, 20))
        estimator = ensemble.IsolationForest(n_estimators=pick(rng, 1, 9), random_state=seed, **settings)
    else:
        settings = tree_settings(rng) | drawn(rng, n_estimators=(1, 6), sparse_output=(False, True))
        estimator = ensemble.RandomTreesEmbedding(random_state=seed, **settings)
    check(rng, estimator.fit(x), new_rows(rng, x, np.nan))


@pytest.mark.parametrize("name", [name for name in KINDS if re.search("Tree|Forest|Boost|Bagging", name)])
def test_settings_drawn_from_the_constraints(name):
    for seed in range(2):
        assert_like_sklearn(*sample(KINDS[name], seed))


@pytest.mark.parametrize("trees", [6, 300])
def test_votes_are_added_to_the_last_bit(trees):
    """Ties that rounding breaks are then broken alike. With many trees, the rows go through in blocks."""
    rng = np.random.default_rng(0)
    x, rows = rng.integers(0, 3, (60, 4)), rng.integers(0, 3, (700, 4))
    forest = ensemble.RandomForestClassifier(trees, min_samples_leaf=2, random_state=0).fit(x, rng.integers(0, 3, 60))
    g = gb.from_sklearn(forest, x)
    for count in (700, 256, 1):
        labels, probabilities = run(g, X=rows[:count])
        np.testing.assert_array_equal(probabilities, forest.predict_proba(rows[:count]))
        np.testing.assert_array_equal(labels, forest.predict(rows[:count]))
    assert [each.shape for each in run(g, X=rows[:0])] == [(0,), (0, 3)]


def test_bagged_votes_are_added_job_by_job():
    from joblib import parallel_config

    rng = np.random.default_rng(0)
    x = rng.integers(0, 3, (90, 4))
    with parallel_config("threading"):
        bag = ensemble.BaggingClassifier(tree.ExtraTreeClassifier(max_depth=3), 11, n_jobs=3, random_state=0)
        assert_like_sklearn(bag.fit(x, rng.integers(0, 3, 90)), x, tolerance=0)


def test_bagged_trees_that_saw_only_some_classes():
    x, amounts = training_rows(np.random.default_rng(0))
    with config_context(enable_metadata_routing=True):
        member = tree.DecisionTreeClassifier().set_fit_request(sample_weight=False)
        bag = ensemble.BaggingClassifier(member, 5, max_samples=3, random_state=0).fit(x, classes_of(amounts, 4))
    assert_like_sklearn(bag, x)


def test_a_forest_after_an_embedding():
    rng = np.random.default_rng(0)
    x, amounts = training_rows(rng)
    steps = ensemble.RandomTreesEmbedding(5, random_state=0), ensemble.RandomForestRegressor(5, random_state=0)
    assert_like_sklearn(make_pipeline(*steps).fit(x, amounts), new_rows(rng, x), tolerance=1e-12)


@pytest.mark.parametrize("kind", ["RandomForest", "GradientBoosting", "Bagging", "AdaBoost"])
def test_sparse_rows_and_one_node_for_all_trees(kind):
    rng = np.random.default_rng(0)
    x = scipy.sparse.random(200, 40, 0.2, "csr", random_state=0)
    estimator = getattr(ensemble, kind + "Classifier")(n_estimators=5, random_state=0).fit(x, rng.integers(0, 3, 200))
    assert op_types(assert_like_sklearn(estimator, x)).count("TreeEnsembleRegressor") == 1


def test_a_tree_as_deep_as_its_data():
    x = np.arange(3000.0)[:, None]
    estimator = tree.DecisionTreeClassifier().fit(x, np.arange(3000) % 2)
    assert estimator.get_depth() > 2000
    assert_like_sklearn(estimator, x)


@pytest.mark.parametrize(
    "estimator", [ensemble.RandomForestClassifier(3, random_state=0), ensemble.HistGradientBoostingRegressor()]
)
def test_without_onnxruntime(monkeypatch, estimator):
    x, amounts = training_rows(np.random.default_rng(0), gaps=True)
    estimator.fit(x, classes_of(amounts, 3))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    np.testing.assert_allclose(
        gb.from_sklearn(estimator, x[:2]).run({"X": x})["predict"], estimator.predict(x), 0, 1e-9
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_gradient_boosting_from_an_estimator_that_is_certain(classes):
    x, amounts = training_rows(np.random.default_rng(0))
    estimator = ensemble.GradientBoostingClassifier(n_estimators=2, init=tree.DecisionTreeClassifier(random_state=0))
    assert_like_sklearn(estimator.fit(x, classes_of(amounts, classes)), x, "decision_function", 1e-10)


def test_gradient_boosting_fails_for_nan():
    x, amounts = training_rows(np.random.default_rng(0))
    g = gb.from_sklearn(ensemble.GradientBoostingRegressor(n_estimators=2).fit(x, amounts), x)
    with pytest.raises(gb.RunError, match="NaN"):
        g.run({"X": x * np.nan})


def test_targets_beyond_float32():
    rng = np.random.default_rng(0)
    x, amounts = training_rows(rng)
    for scale in (1e60, 0):
        assert_like_sklearn(
            ensemble.RandomForestRegressor(3, random_state=0).fit(x, amounts * scale), x, tolerance=1e-12
        )


def test_a_member_that_overrides_predict_is_not_read_as_a_tree():
    class Rounded(tree.DecisionTreeRegressor):
        def predict(self, x, check_input=True):
            return np.round(super().predict(x))

    x, amounts = training_rows(np.random.default_rng(0))
    assert_like_sklearn(ensemble.BaggingRegressor(Rounded(max_depth=3), 3, random_state=0).fit(x, amounts), x)
