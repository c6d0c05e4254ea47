"""DataFrames: their inputs, whole pipelines on them, and users' steps that are written with pandas."""

import warnings

import numpy as np
import pytest

pytest.importorskip("pandas")
pytest.importorskip("sklearn")
import pandas as pd
from like_sklearn import assert_like_sklearn
from onnx import TensorProto
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

import graph_builder as gb


def table(count=400):
    rng = np.random.default_rng(0)

    def with_gaps(values, dtype):
        return pd.Series(values).astype(dtype).mask(rng.random(count) < 0.15)

    words = "Good bad GREAT très cher Über-teuer ok the not 10/10 fine! refund late broken cheap nice 好".split()
    frame = pd.DataFrame({
        "age": with_gaps(rng.integers(18, 70, count), float),
        "price": np.round(rng.lognormal(size=count), 1).astype(np.float32),
        "visits": rng.integers(0, 5, count),
        "rooms": with_gaps(rng.integers(1, 5, count), "Int64"),
        "member": rng.random(count) < 0.5,
        "city": with_gaps(rng.choice(["Paris", "Köln", "Oslo", "Rare"], count, p=[0.5, 0.3, 0.19, 0.01]), str),
        "plan": with_gaps(rng.choice(["free", "pro", "team"], count), "category"),
        "floor": with_gaps(rng.choice([-1, 2, 10], count), "category"),
        "review": [" ".join(rng.choice(words, rng.integers(0, 9))) for _ in range(count)],
        "seen": pd.date_range("2020", periods=count),
    })  # fmt: skip
    frame.loc[count - 9 :, "city"] = "Unseen"
    return frame.set_axis(rng.permutation(count))


FRAME = table()
Y = np.where(FRAME.price + FRAME.review.str.contains("Good") + (FRAME.city == "Oslo") > 1.5, "stays", "leaves")
NUMBERS = ["age", "price", "visits"]


def fitted(*steps, frame=FRAME):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return make_pipeline(*steps).fit(frame[:300], Y[:300])


def final(name):
    if name == "xgboost":
        return pytest.importorskip("xgboost").XGBClassifier(n_estimators=10, n_jobs=1)
    if name == "lightgbm":
        return pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1)
    return {"linear": LogisticRegression(), "forest": RandomForestClassifier(10, random_state=0)}[name]


@pytest.mark.parametrize("sparse_threshold", [0, 1])
@pytest.mark.parametrize("name", ["linear", "forest", "xgboost", "lightgbm"])
def test_a_pipeline_with_numbers_categories_gaps_and_text(name, sparse_threshold):
    rare = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=10)
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()), [*NUMBERS, "rooms"]),
        (make_pipeline(SimpleImputer(strategy="constant", fill_value="none"), rare), ["city"]),
        (OneHotEncoder(drop="first"), ["plan", "floor", "member"]),
        (TfidfVectorizer(ngram_range=(1, 2), stop_words="english"), "review"),
        ("passthrough", ["visits"]),
        sparse_threshold=sparse_threshold,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pipeline = make_pipeline(columns, final(name)).fit(FRAME[:300], Y[:300] == "stays")
    assert {each.name for each in assert_like_sklearn(pipeline, FRAME).graph.input} == {*FRAME.columns} - {"seen"}


def test_inputs_are_the_columns_that_are_read():
    columns = make_column_transformer(
        (OrdinalEncoder(), ["plan", "floor"]), (SimpleImputer(), ["rooms", "member", "price"])
    )
    model = assert_like_sklearn(fitted(columns, SimpleImputer()), FRAME.iloc[:, ::-1])
    inputs = {each.name: TensorProto.DataType.Name(each.type.tensor_type.elem_type) for each in model.graph.input}
    assert inputs == {"floor": "STRING", "plan": "STRING", "member": "BOOL", "rooms": "DOUBLE", "price": "FLOAT"}


def test_frames_between_steps():
    first = ColumnTransformer(
        [
            ("n", SimpleImputer(), NUMBERS),
            ("c", SimpleImputer(strategy="most_frequent"), ["city"]),
            ("p", "passthrough", ["plan"]),
        ],
        verbose_feature_names_out=False,
    )
    second = make_column_transformer((TargetEncoder(), ["city"]), (SelectKBest(k=2), NUMBERS), remainder="passthrough")
    first, second = (each.set_output(transform="pandas") for each in (first, second))
    assert_like_sklearn(fitted(first, second, HistGradientBoostingClassifier(max_iter=5)), FRAME)


def test_an_array_of_objects_between_steps():
    first = make_column_transformer(
        (SimpleImputer(strategy="most_frequent"), ["city", "age"]), ("passthrough", ["plan"])
    )
    second = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), [0, 2]), (StandardScaler(), [1]))
    assert_like_sklearn(fitted(first, second, LogisticRegression()), FRAME)
    objects = FRAME[["city", "age"]].to_numpy()
    columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), [0]), (SimpleImputer(), [1]))
    assert_like_sklearn(fitted(columns, LogisticRegression(), frame=objects), objects)


def test_names_that_are_no_strings_and_a_series():
    frame = FRAME[["price", "visits"]].set_axis([7, 3], axis=1)
    assert_like_sklearn(fitted(LogisticRegression(), frame=frame), frame)
    steps = TfidfVectorizer(ngram_range=(1, 2)), TruncatedSVD(20), LogisticRegression()
    assert_like_sklearn(fitted(*steps, frame=FRAME.review), FRAME.review)


def test_columns_chosen_by_dtype_and_named_like_other_values():
    frame = FRAME[["price", "visits", "plan"]].set_axis(["predict", "a/b c", "X"], axis=1)
    columns = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")), remainder=OneHotEncoder()
    )
    assert_like_sklearn(fitted(columns, LogisticRegression(), frame=frame), frame, ["predict_proba"])
    with pytest.raises(gb.SignatureError, match="'predict'"):
        gb.from_sklearn(fitted(columns, LogisticRegression(), frame=frame), frame[:2])


@pytest.mark.parametrize("encoder", [OneHotEncoder(handle_unknown="ignore"), TargetEncoder()])
def test_a_column_with_only_gaps_does_not_pass_for_another_dtype(encoder):
    frame = pd.DataFrame({"flag": FRAME.member.astype(object).where(FRAME.visits > 0)})
    with pytest.raises(gb.DTypeError, match=r"(?s)'flag' is given as strings.*only gaps in 'flag'"):
        gb.from_sklearn(fitted(encoder, frame=frame), frame[FRAME.visits == 0][:3])


def test_an_error_points_to_empty_strings():
    with pytest.raises(gb.VerificationError, match="empty strings in 'review'"):
        gb.from_sklearn(FunctionTransformer(lambda x: x[["review"]].isna()), FRAME)


@pytest.mark.parametrize("step", [OneHotEncoder(), TargetEncoder(), HistGradientBoostingClassifier(max_iter=3)])
def test_categories_that_are_intervals(step):
    frame = pd.DataFrame({"age": pd.cut(FRAME.age, [0, 30, 50, 99]), "price": pd.qcut(FRAME.price, 4)})
    assert_like_sklearn(fitted(step, frame=frame), frame)


def test_other_columns_are_an_error():
    with pytest.raises(gb.SignatureError, match="price"):
        gb.from_sklearn(fitted(make_column_transformer((StandardScaler(), NUMBERS))), FRAME.drop(columns="price"))
    with pytest.raises(gb.SignatureError, match="same order"):
        gb.from_sklearn(fitted(StandardScaler(), frame=FRAME[NUMBERS]), FRAME[NUMBERS[::-1]])


MEANS, SHARES = FRAME[NUMBERS].mean(), FRAME.city.value_counts(normalize=True)


def edited(x):
    x = x.copy()
    x["ratio"] = x["price"] / (x.visits + 1)
    x["one"] = 1
    x["age"] -= 18
    x.loc[x["age"] > 30, "price"] = 0.1
    x.loc[x.city.isna(), "flag"] = 2
    x[["a", "b"]] = x[["price", "age"]].to_numpy() * 2
    del x["review"]
    x.drop(columns=["city", "plan", "floor", "seen", "rooms", "member"], inplace=True)
    return x


def by_type(x):
    if not isinstance(x, pd.DataFrame) or "age" not in x.columns or len(x) == 0 or (x.price < 0).any():
        raise TypeError("a frame with rows is needed")
    return pd.DataFrame({name: x[name].abs() for name in x if name in NUMBERS}, index=x.index)


def filled_if_needed(x):
    x = alias = x[["age", "price"]].copy()
    if x.empty:
        return x
    if x["age"].isna().any():
        x["age"] = x["age"].fillna(3)
    while x.price.max() > 4:
        x = x / 2
    return x + alias


def one_of_two(x):
    return x[["age"]] if x["age"].isna().any() else x[["visits"]]


def through_an_alias(x):
    age = alias = x["age"].copy()
    alias += 1
    return age.to_frame()


def renamed(x):
    result = pd.DataFrame(np.sqrt(x[NUMBERS].values), columns=list("abc"), index=x.index)
    result.columns = [f"root_{name}" for name in result.columns]
    return pd.concat([x[["price"]], result.rename(columns=str.upper), x.visits.rename("n")], axis=1)[["ROOT_A", "n"]]


@pytest.mark.parametrize(
    "function",
    [
        edited,
        by_type,
        renamed,
        through_an_alias,
        lambda x: x.price.replace(0.3, 50).to_frame(),
        lambda x: x[NUMBERS] - MEANS[::-1],
        lambda x: x[["age"]].join(x[NUMBERS].median(axis=1).rename("middle")).to_numpy(na_value=0),
        lambda x: pd.concat([x.rooms // x.visits, x.rooms % x.visits, x.visits // (x.rooms / 2 - 1)], axis=1).fillna(9),
        lambda x: (x.rooms.fillna(0) // x.visits + 1 > 1).to_frame(),
        lambda x: pd.concat([x.rooms.isin([1, np.nan]), x.rooms.isin([1, pd.NA])], axis=1),
        lambda x: x[["member"]].astype("boolean").pipe(lambda flags: (flags + flags) & ~(x[["member"]] > 2)),
        lambda x: x[NUMBERS].astype({"age": object}).select_dtypes("number"),
        lambda x: x[[name for name in NUMBERS if pd.api.types.is_float_dtype(x[name])]].apply(pd.to_numeric),
        lambda x: pd.cut(x.age, [18, 30, 50], labels=False, include_lowest=True).to_frame(),
        lambda x: pd.cut(x.price, [0.3, 0.7, 2.1], right=False, labels=["low", "high"]).to_frame(),
        filled_if_needed,
        lambda x: np.log1p(x[NUMBERS]),
        lambda x: x.assign(a=x.price / x.visits, b=lambda d: d.a.clip(upper=2.2) ** 2)[["a", "b"]].replace(
            np.inf, np.nan
        ),
        lambda x: ((x[NUMBERS] - MEANS) / 2).fillna(MEANS).to_numpy(),
        lambda x: x[NUMBERS].clip(MEANS / 2, MEANS, axis=1).round(1),
        lambda x: x[NUMBERS].div(x[NUMBERS].sum(axis=1), axis=0),
        lambda x: np.column_stack([x[NUMBERS].mean(axis=1), x[NUMBERS].max(axis=1), x.isna().age, x.visits % x.visits]),
        lambda x: np.c_[x["age"], np.where(x.price.between(1, 2), x.age, -1), np.maximum(x.price, 1)],
        lambda x: x.fillna({"rooms": 0, "age": 1})[["rooms", "age"]].gt(2).astype(int),
        lambda x: x.select_dtypes("floating").iloc[:, ::-1].add_prefix("f").loc[:, "fage"].to_frame(),
        lambda x: x.city.map(SHARES).fillna(0).values.reshape(-1, 1),
        lambda x: x[["city", "plan"]].isin(["Oslo", "pro"]) | (x[["city", "plan"]] == "Paris"),
        lambda x: x.city.replace({"Oslo": "North", "Rare": np.nan}).fillna("?").to_frame(),
        lambda x: (x.city + "_" + x.visits.astype(str)).str.lower().to_frame(),
        lambda x: x.review.fillna("").str.len().to_frame(),
        lambda x: x[["plan"]].astype(str),
        lambda x: (x.review == "").to_frame(),
        lambda x: np.sum(x[NUMBERS], axis=1).to_frame(),
        lambda x: x.values[:, [0, 1]].astype(float),
        lambda x: x[["age"]].squeeze(axis=1).apply(lambda age: 1 if age > 40 else age / 40).to_frame(),
        lambda x: x.age.apply(lambda age: 1.0 if age > 40 else age / 40).to_frame(),
        lambda x: x[NUMBERS].apply(lambda column: column.where(column > 2, 0)).astype(np.float32),
        lambda x: np.asarray(x[NUMBERS], dtype=float) @ np.ones((3, 2)),
        lambda x: np.clip(x[NUMBERS], 1, 30)[["age"]] * np.ones(1),
    ],
)
def test_functions_of_a_frame(function):
    assert_like_sklearn(FunctionTransformer(function), FRAME)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.fillna("").str.strip(),
        lambda x: x.str.contains("é|b c", na=False),
        lambda x: x.fillna("").str.lower().str.contains("a.", regex=False),
        lambda x: x.str.startswith(("a", " "), na=False),
        lambda x: x.fillna("").str.endswith("\n"),
    ],
)
def test_methods_of_strings(function):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice([*"aAbcé. \n\u2003好"], rng.integers(0, 6))) for _ in range(500)]
    assert_like_sklearn(FunctionTransformer(function), pd.Series([*texts, None]))


def test_an_imputer_leaves_the_empty_strings_that_a_step_has_filled_in():
    steps = FunctionTransformer(lambda x: x[["city"]].fillna("")), SimpleImputer(strategy="constant", fill_value="?")
    assert_like_sklearn(fitted(*steps), FRAME)


def capped(x):
    x[x > 60] = 60
    return x


@pytest.mark.parametrize("rows", [FRAME[["age"]], FRAME[["age"]].to_numpy(copy=True)])
def test_a_step_that_writes_to_the_input_of_a_union_is_refused(rows):
    union = make_union(FunctionTransformer(capped), FunctionTransformer(np.sqrt)).fit(rows.copy())
    with pytest.raises(gb.UnsupportedError, match=r"X\.copy"):
        gb.from_sklearn(union, rows[:3] * 0)
    union.set_params(**{"functiontransformer-1__func": lambda x: capped(x.copy())})
    assert_like_sklearn(union, rows)


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("options", [{"drop": "first"}, {"min_frequency": 7, "handle_unknown": "infrequent_if_exist"}])
def test_narrow_and_wide_one_hot_encoders(count, options):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, count, (400, 2)), columns=["a", "b"])
    frame.loc[399, "a"] = -1
    assert_like_sklearn(fitted(OneHotEncoder(**{"handle_unknown": "ignore"} | options), frame=frame), frame)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_linear_classifier_gives_no_label_for_what_is_not_finite(value):
    frame = FRAME[["price"]]
    g = gb.from_sklearn(fitted(LogisticRegression(), frame=frame), frame[:2])
    with pytest.raises(gb.RunError, match="NaN or infinity"):
        g.run({"price": [1, value]})


def test_bins_that_are_encoded():
    bins = FunctionTransformer(lambda x: pd.cut(x["age"], [20, 30, 50, np.inf]).to_frame())
    assert_like_sklearn(fitted(bins, OneHotEncoder(), LogisticRegression()), FRAME)


def test_a_text_that_is_joined_from_columns():
    join = FunctionTransformer(lambda x: x["city"].fillna("") + " " + x["review"])
    assert_like_sklearn(fitted(join, TfidfVectorizer(), LogisticRegression()), FRAME)


def test_inner_estimators_give_traced_code_frames_and_sparse_matrices():
    imputer = SimpleImputer().set_output(transform="pandas").fit(FRAME[NUMBERS])
    words = TfidfVectorizer().fit(FRAME.review)

    def features(x):
        counts = words.transform(x.review)
        return np.column_stack([imputer.transform(x[NUMBERS])["age"], counts.toarray() if issparse(counts) else 0])

    assert_like_sklearn(FunctionTransformer(features), FRAME)


class Ratios(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        self.scaler_ = StandardScaler().fit(x[NUMBERS])
        return self

    def transform(self, x):
        x = x.copy()
        x[NUMBERS] = self.scaler_.transform(x[NUMBERS])
        return x.assign(ratio=x.price * x.visits)


def test_a_users_step_hands_a_frame_on():
    columns = make_column_transformer((OneHotEncoder(), ["plan"]), ("passthrough", ["ratio"]))
    model = assert_like_sklearn(make_pipeline(Ratios(), columns, LogisticRegression()).fit(FRAME, Y), FRAME)
    assert {each.name for each in model.graph.input} == {*NUMBERS, "plan"}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[NUMBERS] - x[NUMBERS].mean(), "DataFrame.mean over the rows"),
        (one_of_two, "depend on a condition"),
        (lambda x: x[["age"]].cumsum(), "DataFrame.cumsum cannot"),
        (lambda x: x[x.age > 0][["age"]], "index of rows"),
        (lambda x: x.seen.dt.year.to_frame(), "Series.dt cannot"),
        (lambda x: x[["seen"]], "'seen' holds datetime"),
        (lambda x: pd.get_dummies(x.plan), "pandas.get_dummies cannot"),
        (lambda x: x.review.str.split().to_frame(), "str.split cannot"),
        (lambda x: (x[["rooms"]] > 2).astype(float), "Use fillna first"),
        (lambda x: (x[["city"]].astype("string") != "Oslo").fillna(False), "Use fillna first"),
        (lambda x: x.review.str.contains("a+", na=False), "plain words"),
        (lambda x: x.review.str.strip(), "Use fillna"),
        (lambda x: x[NUMBERS].sum(axis=1, skipna=False), "sum with skipna="),
        (lambda x: x.rooms.apply(lambda rooms: rooms is pd.NA).to_frame(), "Use fillna first"),
        (lambda x: (pd.cut(x.age, [0, 40, 99], labels=[2, 1]) > 2).to_frame(), "order of their own"),
        (lambda x: x[["age"]] * pd.api.types.is_string_dtype(x.city.astype(object)), "depends on its rows"),
        (lambda x: pd.cut(x.age, 3).to_frame(), "list of edges"),
        (lambda x: x.review.str.len().to_frame(), "Use fillna"),
        (lambda x: x[["age"]].fillna(0, limit=1), "limit"),
    ],
)
def test_other_uses_of_pandas_are_refused(function, message):
    with pytest.raises(gb.UnsupportedError, match=f"(?s)FunctionTransformer.*{message}"):
        gb.from_sklearn(FunctionTransformer(function), FRAME[:5])
