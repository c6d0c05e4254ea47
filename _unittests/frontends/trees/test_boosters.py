"""XGBoost and LightGBM, with drawn settings, and the DataFrames that boosters take."""

import json

import numpy as np
import pytest
import scipy.sparse
from like_sklearn import assert_like_sklearn, assert_same, feeds_for
from oracle import run
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tree_tables import classes_of, drawn, new_rows, pick, training_rows

import graph_builder as gb

pd = pytest.importorskip("pandas")
xgb = pytest.importorskip("xgboost")
lgb = pytest.importorskip("lightgbm")
pytestmark = pytest.mark.filterwarnings("ignore")
TINY = float(np.float32(1e-35))
SPECIAL = np.nan, np.inf, -np.inf, TINY, -TINY, TINY / 2, -TINY / 2, TINY * 2, 3e9
XGBOOST = """reg:squarederror reg:squaredlogerror reg:pseudohubererror reg:absoluteerror reg:quantileerror reg:logistic
    count:poisson reg:gamma reg:tweedie survival:cox binary:logistic binary:logitraw binary:hinge multi:softmax
    multi:softprob rank:pairwise rank:ndcg rank:map""".split()
LIGHTGBM = """regression regression_l1 huber fair quantile mape poisson gamma tweedie cross_entropy cross_entropy_lambda
    binary multiclass multiclassova lambdarank rank_xendcg""".split()


def frames(rng):
    """One to fit on, its amounts, and one with other categories in another order."""
    x, amounts = training_rows(rng, 400, gaps=True)
    names = np.array([*"dcba", *(f"n{i}" for i in range(70))], object)
    words = np.where(np.isnan(x[:, 4]), None, names[np.nan_to_num(x[:, 4]).astype(int)])
    frame = pd.DataFrame({"a": x[:, 0], "word": words, "b c": x[:, 1].astype(np.float32), "code": x[:, 3] * 10})
    frame = frame.astype({"code": int}).astype({"word": "category", "code": "category"})
    other = (
        frame.iloc[50:].astype({"word": object}).astype({"word": pd.CategoricalDtype(frame.word.cat.categories[::-1])})
    )
    return frame, amounts, other


def xgboost_settings(rng):
    settings = drawn(rng, n_estimators=(1, 3, 8), booster=("gbtree", "gbtree", "gbtree", "dart", "gblinear"))
    if settings["booster"] != "gblinear":
        settings |= drawn(rng, max_depth=(1, 3, 6), gamma=(0, 0, 5, 1e9), tree_method=("hist", "approx", "exact"))
        settings |= drawn(rng, num_parallel_tree=(1, 1, 3), subsample=(1, 0.7), rate_drop=(0.4,))
        if settings["tree_method"] != "exact" and rng.random() < 0.5:
            settings |= {"feature_types": [*"qqqcc"], "enable_categorical": True, "max_cat_to_onehot": pick(rng, 1, 5)}
    return settings | drawn(rng, missing=(np.nan, np.nan, 0, 1.0), base_score=(None, 0.3)) | {"n_jobs": 1}


@pytest.mark.parametrize("seed", range(len(XGBOOST) * 2))
def test_xgboost(seed):
    rng, objective = np.random.default_rng(seed), XGBOOST[seed % len(XGBOOST)]
    x, amounts = training_rows(rng, 300, pick(rng, False, True), pick(rng, np.float32, np.float64))
    settings, family = xgboost_settings(rng) | {"objective": objective}, objective.partition(":")[0]
    if family in ("binary", "multi"):
        estimator = xgb.XGBClassifier(**settings).fit(x, classes_of(amounts, 5).clip(0, 1 + (family == "multi")))
    elif family == "rank":
        estimator = xgb.XGBRanker(**settings).fit(x, classes_of(amounts, 2), qid=np.arange(300) // 30)
    else:
        settings |= {"quantile_alpha": pick(rng, 0.3, [0.2, 0.8])} if "quantile" in objective else {}
        if settings["booster"] == "gblinear" and objective in ("reg:absoluteerror", "reg:quantileerror"):
            settings["booster"] = "gbtree"
        estimator = xgb.XGBRegressor(**settings).fit(x, 1 / (1 + np.exp(-amounts / 3)))
    rows = new_rows(rng, x, np.nan, TINY)
    assert_like_sklearn(estimator, rows, tolerance=2e-6)
    if settings["booster"] != "gblinear":
        assert_like_sklearn(estimator, rows, "apply", tolerance=0)
    booster = estimator.get_booster()
    assert_same(run(gb.from_sklearn(booster, x[:3]), X=rows)[0], booster.predict(xgb.DMatrix(rows)), 2e-6)


@pytest.mark.parametrize("seed", range(len(LIGHTGBM) * 2))
def test_lightgbm(seed):
    rng, objective = np.random.default_rng(seed), LIGHTGBM[seed % len(LIGHTGBM)]
    x, amounts = training_rows(rng, 400, pick(rng, False, True), pick(rng, np.float32, np.float64))
    settings = drawn(rng, n_estimators=(1, 3, 8), num_leaves=(2, 9, 31), min_child_samples=(3, 3, 20, 300))
    settings |= drawn(rng, boosting_type=("gbdt", "gbdt", "dart", "rf"), sigmoid=(1, 0.7), reg_sqrt=(False, True))
    settings |= drawn(rng, zero_as_missing=(False, False, True), use_missing=(True, True, False), cat_smooth=(1, 10))
    if objective not in ("regression_l1", "quantile", "mape") and not settings["zero_as_missing"]:
        settings["linear_tree"] = pick(rng, False, False, True)
    settings |= {"objective": objective, "subsample": 0.8, "subsample_freq": 1, "min_data_per_group": 3}
    settings |= {"verbose": -1, "n_jobs": 1, "feature_pre_filter": False}
    fitting = drawn(rng, categorical_feature=("auto", [3, 4]))
    if objective in ("binary", "multiclass", "multiclassova"):
        y = np.array(["x", "yy", "é"])[classes_of(amounts, 2 if objective == "binary" else 3)]
        estimator = lgb.LGBMClassifier(**settings).fit(x, y, **fitting)
    elif "rank" in objective:
        estimator = lgb.LGBMRanker(**settings).fit(x, classes_of(amounts, 3), group=[40] * 10, **fitting)
    else:
        estimator = lgb.LGBMRegressor(**settings).fit(x, 1 / (1 + np.exp(-amounts / 3)), **fitting)
    rows = new_rows(rng, x, *(SPECIAL[:1] if settings.get("linear_tree") else SPECIAL))
    assert_like_sklearn(estimator, rows, tolerance=1e-6 if x.dtype == np.float32 else 1e-10)
    assert_like_sklearn(estimator.booster_, rows, tolerance=1e-6 if x.dtype == np.float32 else 1e-10)


@pytest.mark.parametrize("booster", ["gbtree", "dart"])
def test_xgboost_margins_are_added_to_the_last_bit(booster):
    rng = np.random.default_rng(0)
    x, amounts = training_rows(rng, gaps=True)
    estimator = xgb.XGBClassifier(objective="binary:logitraw", booster=booster, rate_drop=0.2, n_jobs=1)
    assert_like_sklearn(estimator.fit(x, classes_of(amounts, 2)), new_rows(rng, x), tolerance=0)


@pytest.mark.parametrize("kind", [xgb.XGBClassifier, xgb.XGBRFClassifier, lgb.LGBMClassifier])
@pytest.mark.parametrize("seed", range(4))
def test_tied_classes(kind, seed):
    """With few trees and balanced classes, many scores are equal but for rounding."""
    rng, classes = np.random.default_rng(seed), 2 + seed % 2
    x = rng.integers(0, 2, (60, 5))
    settings = {"min_child_samples": 2, "verbose": -1} if kind is lgb.LGBMClassifier else {}
    estimator = kind(n_estimators=pick(rng, 1, 2, 4), n_jobs=1, **settings).fit(x, np.arange(60) % classes)
    assert_like_sklearn(estimator, rng.integers(0, 2, (300, 5)))


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_xgboost_with_several_outputs(strategy):
    rng = np.random.default_rng(0)
    x, amounts = training_rows(rng, gaps=True)
    settings, rows = {"n_estimators": 5, "multi_strategy": strategy, "n_jobs": 1}, new_rows(rng, x, np.nan)
    assert_like_sklearn(xgb.XGBRegressor(**settings).fit(x, np.column_stack([amounts, amounts**2])), rows)
    assert_like_sklearn(xgb.XGBClassifier(**settings).fit(x, np.column_stack([amounts > 0, amounts > 2])), rows)
    assert_like_sklearn(xgb.XGBClassifier(**settings).fit(x, classes_of(amounts, 3)), rows)
    quantiles = xgb.XGBRegressor(objective="reg:quantileerror", quantile_alpha=[0.2, 0.8], **settings)
    assert_like_sklearn(quantiles.fit(x, amounts), rows)


def test_xgboost_with_accelerated_failure_times():
    x, amounts = training_rows(np.random.default_rng(0))
    data = xgb.DMatrix(x, label_lower_bound=np.exp(amounts / 4), label_upper_bound=np.exp(amounts / 4) + 1)
    booster = xgb.train({"objective": "survival:aft", "nthread": 1}, data, 4)
    assert_same(run(gb.from_sklearn(booster, x[:2]), X=x)[0], booster.predict(data))


@pytest.mark.parametrize("gamma", [60, 1e9])
def test_xgboost_after_pruning(gamma):
    frame, amounts, _ = frames(np.random.default_rng(0))
    data = xgb.DMatrix(frame, amounts, enable_categorical=True)
    settings = {"process_type": "update", "updater": "prune", "gamma": gamma, "nthread": 1}
    booster = xgb.train(settings, data, 4, xgb_model=xgb.train({"nthread": 1}, data, 4))
    model = gb.from_sklearn(booster, frame[:2]).to_onnx()
    assert_same(run(model, **feeds_for(model, frame))[0], booster.predict(data))


def test_xgboost_labels_where_the_probability_rounds_to_a_half():
    estimator = xgb.XGBClassifier(n_estimators=1, booster="gblinear", base_score=0.5).fit([[-1], [1]], [0, 1])
    document = json.loads(estimator.get_booster().save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["weights"] = [1.0, 0.0]
    estimator.get_booster().load_model(bytearray(json.dumps(document), "utf-8"))
    margins = np.float32(1.5 * 2**-24) + np.arange(-9, 9, dtype=np.float32) * np.float32(2**-47)
    assert set(estimator.predict(margins[:, None])) == {0, 1}
    assert_like_sklearn(estimator, margins[:, None])


def test_early_stopping():
    x, amounts = training_rows(np.random.default_rng(0))
    y, held_out = classes_of(amounts, 3), [(x[100:], classes_of(amounts, 3)[100:])]
    first = xgb.XGBClassifier(early_stopping_rounds=3, learning_rate=1, n_jobs=1)
    first.fit(x[:100], y[:100], eval_set=held_out, verbose=False)
    assert first.best_iteration + 1 < first.get_booster().num_boosted_rounds()
    assert_like_sklearn(first, x)
    data = lgb.Dataset(x[:100], amounts[:100])
    settings = {"early_stopping_round": 3, "learning_rate": 1, "verbose": -1, "num_threads": 1}
    second = lgb.train(settings, data, valid_sets=[lgb.Dataset(x[100:], amounts[100:])], keep_training_booster=True)
    assert second.best_iteration < second.current_iteration()
    assert_like_sklearn(second, x)


@pytest.mark.parametrize("kind", [xgb.XGBClassifier, xgb.XGBRegressor, lgb.LGBMClassifier, lgb.LGBMRegressor])
def test_custom_objectives(kind):
    x, amounts = training_rows(np.random.default_rng(0))
    estimator = kind(n_estimators=3, objective=lambda y, raw: (raw - y, np.ones_like(raw)), n_jobs=1, verbose=-1)
    assert_like_sklearn(estimator.fit(x, classes_of(amounts, 2)), x)


@pytest.mark.parametrize(
    "estimator",
    [
        xgb.XGBRegressor(n_estimators=9, n_jobs=1),
        xgb.XGBRegressor(n_estimators=9, n_jobs=1, booster="gblinear"),
        lgb.LGBMRegressor(n_estimators=9, n_jobs=1, verbose=-1, min_child_samples=3),
        lgb.LGBMRegressor(n_estimators=9, n_jobs=1, verbose=-1, min_child_samples=3, zero_as_missing=True),
    ],
)
def test_sparse_rows(estimator):
    x = scipy.sparse.random(200, 40, 0.3, "csr", random_state=0, data_rvs=np.random.default_rng(0).standard_normal)
    assert_like_sklearn(estimator.fit(x, x @ np.arange(40) + 30 * (x[:, 3].toarray().ravel() == 0)), x)


@pytest.mark.parametrize(
    "estimator",
    [
        xgb.XGBClassifier(n_estimators=9, enable_categorical=True, n_jobs=1),
        lgb.LGBMClassifier(n_estimators=9, min_data_per_group=3, cat_smooth=1, verbose=-1, n_jobs=1),
        HistGradientBoostingClassifier(max_iter=9, categorical_features="from_dtype"),
    ],
)
def test_categories_of_a_frame(estimator):
    frame, amounts, other = frames(np.random.default_rng(0))
    estimator.fit(frame, classes_of(amounts, 3))
    assert_like_sklearn(estimator, frame)
    model = assert_like_sklearn(estimator, other)
    feeds = feeds_for(model, frame) | {"word": np.full(len(frame), "unheard of", object)}
    gaps = frame.assign(word=frame.word.where(np.zeros(len(frame), bool)))
    assert_same(run(model, **feeds)[1], estimator.predict_proba(gaps))


def test_categories_that_xgboost_garbles():
    frame = pd.DataFrame({"word": pd.Categorical(["é", "日本", "z", "bb"] * 20)})
    estimator = xgb.XGBRegressor(n_estimators=3, enable_categorical=True, n_jobs=1).fit(frame, np.arange(80) % 4)
    assert_like_sklearn(estimator, frame)
    with pytest.raises(gb.UnsupportedError, match="not ASCII"):
        gb.from_sklearn(estimator, frame.assign(word=frame.word.cat.reorder_categories(["z", "日本", "bb", "é"])))


def test_xgboost_refusals():
    x, amounts = training_rows(np.random.default_rng(0))
    data = xgb.DMatrix(x, np.column_stack([amounts, -amounts]))
    booster = xgb.train({"nthread": 1}, data, 2)
    with pytest.raises(gb.ShapeError, match="fitted on 5 features"):
        gb.from_sklearn(booster, x[:, :4])
    with pytest.raises(gb.UnsupportedError, match="multi_strategy"):
        gb.from_sklearn(xgb.train({"multi_strategy": "multi_output_tree"}, data, 2, xgb_model=booster), x)
    frame = pd.DataFrame({"word": pd.Categorical(["", "a"] * 75)})
    with pytest.raises(gb.UnsupportedError, match='"" is a category'):
        gb.from_sklearn(xgb.XGBRegressor(n_estimators=1, enable_categorical=True).fit(frame, amounts), frame)


@pytest.mark.parametrize("sparse_threshold", [0, 1])
@pytest.mark.parametrize("last", [xgb.XGBClassifier(n_jobs=1), lgb.LGBMClassifier(n_jobs=1, verbose=-1)])
def test_a_booster_ends_a_pipeline(last, sparse_threshold):
    rng = np.random.default_rng(0)
    frame, amounts, _ = frames(rng)
    frame["text"] = [" ".join(rng.choice(["red", "green", "blue"], rng.integers(4))) for _ in amounts]
    steps = (StandardScaler(), ["a", "b c"]), (OneHotEncoder(), ["word", "code"]), (TfidfVectorizer(), "text")
    pipeline = make_pipeline(make_column_transformer(*steps, sparse_threshold=sparse_threshold), last)
    assert_like_sklearn(pipeline.fit(frame, amounts + frame.text.str.count("red") > 1), frame)


def test_lightgbm_refusals():
    frame, amounts, _ = frames(np.random.default_rng(0))
    estimator = lgb.LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1).fit(frame, amounts > 0)
    with pytest.raises(gb.SignatureError, match="column"):
        gb.from_sklearn(estimator.booster_, frame[["b c", "word", "a", "code"]])
    with pytest.raises(gb.UnsupportedError, match="pred_early_stop"):
        gb.from_sklearn(estimator.set_params(pred_early_stop=True), frame)
