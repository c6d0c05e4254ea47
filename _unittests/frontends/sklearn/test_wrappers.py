"""Estimators that hold others."""

import warnings

import numpy as np
import pytest

pytest.importorskip("sklearn")
from like_sklearn import assert_like_sklearn
from oracle import op_types, run
from random_estimators import KINDS, sample
from scipy import sparse
from sklearn import calibration, compose, ensemble, feature_selection, model_selection, multiclass, multioutput
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RANSACRegressor, Ridge
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import graph_builder as gb

X = np.round(np.random.default_rng(0).normal(size=(300, 4)), 1)
AMOUNTS = X[:, 0] + X[:, 1] * X[:, 2] + 9
TARGETS = {
    "two": np.where(AMOUNTS > 9, "yes", "no"),
    "four": np.array([7, 3, 5, 11])[np.digitize(AMOUNTS, [8, 9, 10])],
    "flags": np.column_stack([AMOUNTS > 9, X[:, 3] > 0, X[:, 1] > 0.5]).astype(int),
    "amount": AMOUNTS,
    "amounts": np.column_stack([AMOUNTS, X[:, 3] + 5, AMOUNTS * 2]),
}
METHODS = "predict", "predict_proba", "predict_log_proba", "decision_function", "transform"
LINEAR, TREE = LogisticRegression(), DecisionTreeClassifier(max_depth=2, random_state=0)
CLASSIFIERS = [("linear", LINEAR), ("unused", "drop"), ("tree", TREE)]
REGRESSORS = [("linear", Ridge()), ("tree", DecisionTreeRegressor(max_depth=3, random_state=0))]
CASES = [
    (ensemble.VotingClassifier(CLASSIFIERS), "two four"),
    (ensemble.VotingClassifier(CLASSIFIERS, weights=[0.1, 5, 0.3]), "four"),
    (ensemble.VotingClassifier(CLASSIFIERS, voting="soft", weights=[2, 1, 1]), "two four"),
    (ensemble.VotingClassifier(CLASSIFIERS, voting="soft", flatten_transform=False), "four"),
    (ensemble.VotingRegressor(REGRESSORS, weights=[1, 3]), "amount"),
    (ensemble.StackingClassifier(CLASSIFIERS, cv=2), "two four"),
    (ensemble.StackingClassifier(CLASSIFIERS, TREE, cv=2, stack_method="predict", passthrough=True), "two"),
    (ensemble.StackingClassifier([("tree", TREE)], TREE, cv=2), "flags"),
    (ensemble.StackingRegressor(REGRESSORS, cv=2, passthrough=True), "amount"),
    (multiclass.OneVsRestClassifier(LINEAR), "two four flags"),
    (multiclass.OneVsRestClassifier(DecisionTreeClassifier(random_state=0)), "two four flags"),
    (multiclass.OneVsRestClassifier(Ridge()), "two"),
    (multiclass.OneVsOneClassifier(LINEAR), "two four"),
    (multiclass.OneVsOneClassifier(TREE), "two four"),
    (multiclass.OutputCodeClassifier(LINEAR, random_state=0), "two four"),
    (multiclass.OutputCodeClassifier(TREE, code_size=3, random_state=1), "four"),
    (multioutput.MultiOutputClassifier(LINEAR), "flags"),
    (multioutput.MultiOutputRegressor(Ridge()), "amounts"),
    (multioutput.ClassifierChain(LINEAR, order=[2, 0, 1]), "flags"),
    (multioutput.ClassifierChain(LINEAR, chain_method="predict_proba"), "flags"),
    (multioutput.RegressorChain(Ridge(), order=[1, 2, 0]), "amounts"),
    (calibration.CalibratedClassifierCV(LINEAR, cv=2), "two four"),
    (calibration.CalibratedClassifierCV(TREE, cv=2, method="isotonic"), "two four"),
    (calibration.CalibratedClassifierCV(LINEAR, cv=2, method="isotonic", ensemble=False), "four"),
    (model_selection.FixedThresholdClassifier(TREE, threshold=0.3, pos_label="no"), "two"),
    (model_selection.FixedThresholdClassifier(LINEAR, response_method="decision_function", pos_label="no"), "two"),
    (model_selection.TunedThresholdClassifierCV(LINEAR, cv=2, thresholds=10), "two"),
    (model_selection.GridSearchCV(make_pipeline(PCA(), LINEAR), {"pca__n_components": [2, 3]}, cv=2), "four"),
    (compose.TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp), "amount amounts"),
    (compose.TransformedTargetRegressor(transformer=make_pipeline(StandardScaler(), PCA())), "amount amounts"),
    (feature_selection.RFE(LINEAR), "four"),
    (feature_selection.SelectKBest(k=2), "two"),
    (feature_selection.SelectFromModel(LINEAR, threshold=1e9), "two"),
    (SelfTrainingClassifier(LINEAR), "four"),
    (RANSACRegressor(random_state=0), "amount"),
    (FeatureUnion([("a", PCA(2)), ("b", "passthrough"), ("c", "drop")], transformer_weights={"a": 0.3}), "two"),
    (compose.make_column_transformer((PCA(1), slice(1, 3)), ("drop", [0]), remainder=StandardScaler()), "two"),
    (compose.make_column_transformer(("passthrough", [-1, 0]), (PCA(), [False] * 4)), "two"),
    (
        Pipeline([("a", None), ("b", FunctionTransformer(np.round, kw_args={"decimals": 0})), ("c", "passthrough")]),
        "two",
    ),
]
if "temperature" in calibration.CalibratedClassifierCV._parameter_constraints["method"][0].options:
    CASES += [
        (calibration.CalibratedClassifierCV(each, cv=2, method="temperature"), target)
        for each, target in ((LINEAR, "two four"), (TREE, "four"))
    ]


def fitted(estimator, rows, target):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return clone(estimator).fit(rows[:150], TARGETS[target][:150])


def methods_of(estimator):
    has_inner = hasattr(estimator, "predict_proba")
    return [each for each in METHODS if hasattr(estimator, each) and (has_inner or each != "predict_log_proba")]


@pytest.mark.parametrize(
    ("estimator", "target"),
    [(estimator, target) for estimator, targets in CASES for target in targets.split()],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
def test_wrappers(estimator, target):
    rows = X.astype(np.float32) if target in ("two", "amount") else X
    estimator = fitted(estimator, rows, target)
    assert_like_sklearn(estimator, rows, methods_of(estimator))


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (ensemble.StackingClassifier(CLASSIFIERS, cv=2, passthrough=True), "four"),
        (multioutput.ClassifierChain(LINEAR), "flags"),
        (multiclass.OneVsOneClassifier(LINEAR), "four"),
        (make_pipeline(feature_selection.SelectKBest(k=2), LINEAR), "two"),
        (compose.ColumnTransformer([("a", "passthrough", [3, 1])], transformer_weights={"a": 2}), "two"),
    ],
)
def test_sparse_rows(estimator, target):
    rows = sparse.csr_matrix(np.where(X > 0, X, 0))
    assert_like_sklearn(fitted(estimator, rows, target), rows)


@pytest.mark.parametrize(
    "name",
    """CalibratedClassifierCV GenericUnivariateSelect MissingIndicator OneVsOneClassifier
    OutputCodeClassifier RFECV SimpleImputer StackingClassifier TargetEncoder TfidfTransformer""".split(),
)
def test_settings_drawn_from_the_constraints(name):
    drawn = [each for seed in range(3) if (each := sample(KINDS[name], seed))]
    assert drawn
    for estimator, rows, methods in drawn:
        assert_like_sklearn(estimator, rows, methods)


def test_a_frozen_estimator():
    assert_like_sklearn(FrozenEstimator(fitted(LINEAR, X, "four")), X)


def test_methods_share_their_work():
    estimator = fitted(make_pipeline(FunctionTransformer(np.tanh), CASES[2][0]), X, "four")
    kinds = op_types(gb.from_sklearn(estimator, X[:2]))
    assert kinds.count("Tanh") == sum(kind.startswith("TreeEnsemble") for kind in kinds) == 1


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.VotingClassifier([("a", LINEAR)], voting="soft"),
        multiclass.OneVsRestClassifier(LINEAR),
        calibration.CalibratedClassifierCV(LINEAR, cv=2),
        model_selection.FixedThresholdClassifier(LINEAR),
        make_pipeline(PCA(), TREE),
        make_pipeline(FunctionTransformer(validate=True), TREE),
    ],
)
def test_nan_gives_no_label_where_the_estimator_rejects_it(estimator):
    g = gb.from_sklearn(fitted(estimator, X, "two"), X[:2], methods=["predict"])
    with pytest.raises(Exception, match="NaN"):
        run(g, X=np.array([[0, 1, np.nan, 2]]))
