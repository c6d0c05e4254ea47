"""Encoders and imputers, on strings and on numbers."""

import random
import warnings

import numpy as np
import pytest

pytest.importorskip("sklearn")
from like_sklearn import assert_like_sklearn
from oracle import run
from scipy import sparse
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    LabelBinarizer,
    LabelEncoder,
    OneHotEncoder,
    OrdinalEncoder,
    TargetEncoder,
)

import graph_builder as gb

VALUES = {
    "strings": np.array(["a", np.nan, "é b", "C", "d", "rare", "new"], object),
    "floats": np.array([0.1, np.nan, -0.0, 2, 1e10, 7, 0.3], np.float32),
    "integers": np.array([3, -1, 2**53 + 1, 2**53, 0, 9, 4]),
}


def table(kind, count, seed, unknown=False):
    shares = np.array([9, 5, 4, 2, 1, 0.3, 3 * unknown])
    return np.random.default_rng(seed).choice(VALUES[kind], (count, 3), p=shares / shares.sum())


def draw(rng, **choices):
    return {name: rng.choice(values) for name, values in choices.items()}


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("seed", range(8))
def test_encoders_with_drawn_settings(kind, seed):
    rng = random.Random(f"{kind}{seed}")
    rare = draw(rng, min_frequency=[None, None, 8, 0.2], max_categories=[None, None, 1, 2, 4])
    unknown = ["error", "ignore", "infrequent_if_exist", "warn"][seed % 4]
    one_hot = draw(
        rng, drop=[None, "first", "if_binary"], sparse_output=[True, False], dtype=[np.float32, np.int64, bool]
    )
    ordinal = (
        {} if unknown == "error" else {"handle_unknown": "use_encoded_value", **draw(rng, unknown_value=[-1, np.nan])}
    )
    for encoder in (
        OneHotEncoder(handle_unknown=unknown, **rare, **one_hot),
        OrdinalEncoder(**rare, **ordinal, **draw(rng, encoded_missing_value=[np.nan, -2])),
        TargetEncoder(**draw(rng, smooth=["auto", 2.0])),
    ):
        rows = table(kind, 100, seed)
        encoder.fit(rows, np.arange(100) % [2, 3, 7.5][seed % 3])
        assert_like_sklearn(encoder, rows if unknown == "error" else table(kind, 100, seed + 1, unknown=True))


@pytest.mark.parametrize("encoder", [OneHotEncoder(), OrdinalEncoder()])
def test_an_unknown_category_fails_the_run_as_it_does_the_encoder(encoder):
    rows = np.array([["a", "b"], ["c", "d"]], object)
    model = gb.optimize(gb.from_sklearn(encoder.fit(rows), rows).to_onnx())
    with pytest.raises(Exception, match="unknown category in the column 1"):
        run(model, X=np.array([["a", "a"]], object))


@pytest.mark.parametrize("encoder", [OneHotEncoder, OrdinalEncoder])
@pytest.mark.parametrize(
    "filler",
    [
        lambda fill: SimpleImputer(strategy="constant", fill_value=fill),
        lambda fill: FunctionTransformer(lambda frame: frame.fillna(fill)),
    ],
)
def test_an_empty_string_that_is_a_category_is_never_filled(filler, encoder):
    rows = pytest.importorskip("pandas").DataFrame({"kind": ["a", "b", np.nan, ""]})
    with pytest.raises(gb.UnsupportedError, match="\"\" is a category of 'kind'"):
        gb.from_sklearn(make_pipeline(filler("none"), encoder()).fit(rows), rows[:1])
    assert_like_sklearn(make_pipeline(filler(""), encoder()).fit(rows), rows)
    assert_like_sklearn(make_pipeline(filler("none"), encoder()).fit(rows[:3]), rows[:3])


def test_gaps_that_a_model_cannot_tell_apart_are_refused():
    rows = np.array([["a"], [""], [np.nan]], object)
    with pytest.raises(gb.UnsupportedError, match="same to a model"):
        gb.from_sklearn(OneHotEncoder().fit(rows), rows[:1])
    rows = np.array([["a"], [None]], object)
    with pytest.raises(gb.UnsupportedError, match="missing_values=None"):
        gb.from_sklearn(make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder()).fit(rows), rows[:1])
    imputer = SimpleImputer(strategy="constant", missing_values=None)
    assert_like_sklearn(make_pipeline(imputer, OneHotEncoder()).fit(rows), rows)


@pytest.mark.parametrize("classes", ["a", "ab", "abc"])
def test_encoders_of_labels(classes):
    assert_like_sklearn(LabelEncoder().fit([*classes]), np.array([*classes * 2]))
    assert_like_sklearn(LabelEncoder().fit([*classes]), np.arange(len(classes)), ["inverse_transform"])
    assert_like_sklearn(LabelBinarizer(neg_label=-1, pos_label=2).fit([*classes]), np.array([*classes * 2]))


@pytest.mark.parametrize("seed", range(24))
def test_imputers_with_drawn_settings(seed):
    rng, kind = random.Random(seed), [*VALUES, "sparse"][seed % 4]
    rows = table("floats" if kind == "sparse" else kind, 60, seed)
    marker = -1 if kind == "integers" else np.nan
    rows[:30, seed % 3] = marker if seed % 5 == 0 else rows[0, seed % 3]
    rows = sparse.csr_matrix(rows) if kind == "sparse" else rows
    strategies = ["most_frequent", "constant", *["mean", "median"] * (kind != "strings")]
    settings = draw(
        rng, strategy=strategies, add_indicator=[True, False], keep_empty_features=[kind != "strings", False]
    )
    indicator = MissingIndicator(
        missing_values=marker, error_on_new=False, **draw(rng, features=["all", "missing-only"])
    )
    for estimator in SimpleImputer(missing_values=marker, **settings), indicator:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert_like_sklearn(estimator.fit(rows[:30]), rows)
