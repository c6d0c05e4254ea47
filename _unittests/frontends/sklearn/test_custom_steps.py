"""Users' classes and converters, the check on the given rows, and errors."""

import sys

import numpy as np
import pytest

pytest.importorskip("sklearn")
from like_sklearn import assert_like_sklearn
from oracle import op_types
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectorMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import check_is_fitted, validate_data

import graph_builder as gb

X = np.round(np.random.default_rng(0).normal(size=(120, 3)), 1)
Y = np.array(["low", "mid", "high"])[np.digitize(X[:, 0] + X[:, 1], [-0.5, 0.5])]


class Stateless(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        return self


class Winsorizer(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        self.bounds_ = np.quantile(validate_data(self, x), [0.1, 0.9], axis=0)
        return self

    def transform(self, x):
        check_is_fitted(self)
        x = validate_data(self, x, reset=False, copy=True)
        for column in range(x.shape[1]):
            x[:, column] = np.clip(x[:, column], *self.bounds_[:, column])
        return x


class EveryOther(SelectorMixin, Stateless):
    def _get_support_mask(self):
        return np.array([True, False, True])


class Cautious(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.inner_ = make_pipeline(OneHotEncoder(handle_unknown="ignore"), RandomForestClassifier(3)).fit(x, y)
        return self

    def predict(self, x):
        shares = self.inner_.predict_proba(x)
        return np.where(shares.max(axis=1) < 0.6, "unsure", self.inner_.classes_[shares.argmax(axis=1)])


class OnlyFit(RandomForestClassifier):
    def fit(self, x, y):
        return super().fit(x, y, sample_weight=abs(x[:, 0]) + 1)


class Skewed(RandomForestClassifier):
    def predict_proba(self, x):
        return super().predict_proba(x) * [1, 9, 1]


class Mirrored(RandomForestClassifier):
    def predict_proba(self, x):
        return RandomForestClassifier.predict_proba(self, X=-x)


class Shifted(LogisticRegression):
    def decision_function(self, x):
        return super().decision_function(x) + np.array([0, 2, 0])


class Checked(DecisionTreeClassifier):
    def predict(self, x, check_input=True):
        return super().predict(-x, check_input=check_input)


class Doubled(StandardScaler):
    def transform(self, x):
        return super().transform(x) * 2


class OtherSteps(Pipeline):
    def _iter(self, *args, **kwargs):
        return [each for each in super()._iter(*args, **kwargs) if each[1] != "skipped"]


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(Winsorizer(), EveryOther(), LogisticRegression()),
        Cautious(),
        OnlyFit(3),
        Skewed(3),
        Mirrored(3),
        Shifted(),
        Checked(),
        Doubled(),
    ],
    ids=lambda each: type(each).__name__,
)
def test_users_classes(estimator):
    assert_like_sklearn(clone(estimator).fit(X[:80], Y[:80]), X)


@pytest.mark.parametrize(("library", "name"), [("xgboost", "XGBClassifier"), ("lightgbm", "LGBMClassifier")])
def test_a_booster_with_a_threshold_of_its_own(library, name):
    class Eager(getattr(pytest.importorskip(library), name)):
        def predict(self, x):
            return self.predict_proba(x)[:, 1] > 0.3

    assert_like_sklearn(Eager(n_estimators=5, n_jobs=1).fit(X, Y == "low"), X)


def test_a_private_override_counts():
    pipeline = OtherSteps([("skipped", FunctionTransformer(np.abs)), ("scaler", StandardScaler().fit(X))])
    assert "Abs" not in op_types(assert_like_sklearn(pipeline, np.vstack([abs(X), X])))


def test_a_patched_instance_is_not_converted_as_its_class():
    forest = RandomForestClassifier(3).fit(X, Y)
    original = forest.predict_proba
    forest.predict_proba = lambda x: original(x)[:, ::-1]
    assert_like_sklearn(forest, X)


def test_a_users_converter_reaches_inner_estimators_and_covers_subclasses():
    class Opaque(Stateless):
        def transform(self, x):
            return np.array([[float(str(each)) for each in row] for row in self.inner.predict_proba(x)])

    class Child(Opaque):
        inner = RandomForestClassifier(3).fit(X, Y)

    class Overriding(Child):
        def transform(self, x):
            return super().transform(x) + 1

    with pytest.raises(gb.GraphBuilderError, match=r"the step 'a/b' \(Child\)"):
        gb.from_sklearn(Pipeline([("a", Pipeline([("b", Child()), ("c", StandardScaler())]))]).fit(X), X)

    @gb.converts(Opaque)
    def opaque(estimator, method, x):
        return gb.trace(estimator.inner.predict_proba)(x)

    assert_like_sklearn(Child(), X)
    assert_like_sklearn(Overriding(), X)


def test_the_check_names_the_step_that_differs():
    class Negated(Stateless):
        def transform(self, x):
            return -x

    gb.converts(Negated)(lambda estimator, method, x: x)
    columns = ColumnTransformer([("fine", StandardScaler(), [0]), ("bad", Negated(), [1, 2])])
    pipeline = Pipeline([("columns", columns), ("model", LogisticRegression())]).fit(X, Y)
    with pytest.raises(gb.VerificationError, match=r"the step 'columns/bad' \(Negated\).*transform at \[0, 0\]"):
        gb.from_sklearn(pipeline, X[:5])


FITTED = LogisticRegression().fit(X, Y)


@pytest.mark.parametrize(
    ("estimator", "rows", "methods", "message"),
    [
        (LogisticRegression(), X, None, "LogisticRegression is not fitted"),
        (Pipeline([("s", StandardScaler()), ("m", FITTED)]), X, None, r"the step 's' \(StandardScaler\) is not fitted"),
        (FITTED, X[:, :2], None, "has 2 features"),
        (FITTED, X[0], None, "Expected 2D array"),
        (FITTED, X[:0], None, "at least one row"),
        (FITTED, None, None, "X must be an array"),
        (FITTED, X, ["predict_probas"], "Did you mean 'predict_proba'"),
        (StandardScaler().fit(X), X, ["fit_transform"], "what a fitted estimator computes"),
        (LogisticRegression, X, None, "not the class"),
        ("model.pkl", X, None, "no method of str"),
    ],
)
def test_errors(estimator, rows, methods, message):
    with pytest.raises(gb.SignatureError, match=message):
        gb.from_sklearn(estimator, rows, methods=methods)


def test_the_given_rows_stay_as_they_are():
    rows = X.copy()
    gb.from_sklearn(StandardScaler(copy=False).fit(X), rows)
    assert np.array_equal(rows, X)


def test_without_onnxruntime_the_model_is_unchecked(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.warns(UserWarning, match="not checked"):
        assert gb.from_sklearn(FITTED, X).input_names == ["X"]
