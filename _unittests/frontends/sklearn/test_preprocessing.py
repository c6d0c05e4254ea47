"""The numeric transformers, of which those that a threshold may follow are exact to the last bit."""

import numpy as np
import pytest

pytest.importorskip("sklearn")
import scipy.sparse
from like_sklearn import assert_like_sklearn
from oracle import run
from sklearn import decomposition, preprocessing
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

import graph_builder as gb

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
X = np.round(RNG.normal(size=(400, 5)) * [1, 3, 0.3, 20, 0] + [0, 5, -1, 100, 2], 1) * (RNG.random((400, 5)) < 0.8)
EXACT = [
    preprocessing.StandardScaler(),
    preprocessing.StandardScaler(with_mean=False),
    preprocessing.RobustScaler(),
    preprocessing.RobustScaler(with_centering=False, unit_variance=True),
    preprocessing.MinMaxScaler((-0.3, 0.7), clip=True),
    preprocessing.MaxAbsScaler(),
    preprocessing.Binarizer(threshold=0.1),
    preprocessing.Normalizer("max"),
    preprocessing.PolynomialFeatures(3),
    preprocessing.PolynomialFeatures((2, 4), interaction_only=True, include_bias=False),
    preprocessing.KBinsDiscretizer(11, encode="ordinal", strategy="uniform"),
    preprocessing.KBinsDiscretizer([2, 3, 9, 17, 4], strategy="quantile", dtype=np.float32),
]


@pytest.mark.parametrize("fitted", [np.float32, np.float64])
@pytest.mark.parametrize("given", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("transformer", EXACT, ids=repr)
def test_to_the_last_bit(transformer, given, fitted):
    transformer, rows = clone(transformer).fit(X[:100].astype(fitted)), X.astype(given)
    model = assert_like_sklearn(transformer, rows, tolerance=0)
    assert run(model, X=rows)[0].dtype == transformer.transform(rows).dtype


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("transformer", [EXACT[1], EXACT[3], EXACT[5], EXACT[6], preprocessing.Normalizer()], ids=repr)
def test_sparse_rows_to_the_last_bit(transformer, dtype):
    rows = scipy.sparse.csr_matrix(X.astype(dtype))
    is_sum = isinstance(transformer, preprocessing.Normalizer) and dtype == np.float64
    assert_like_sklearn(clone(transformer).fit(rows[:100]), rows, tolerance=1e-15 * is_sum)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_chain_of_scalers_keeps_each_rounding(dtype):
    steps = make_pipeline(*(clone(EXACT[place]) for place in (2, 4, 0, 2, 5)))
    assert_like_sklearn(steps.fit(X[:100]), X.astype(dtype), tolerance=0)


@pytest.mark.parametrize("scaler", [*EXACT[:6], preprocessing.QuantileTransformer(n_quantiles=30)], ids=repr)
def test_a_forest_behind_a_scaler(scaler):
    steps = make_pipeline(clone(scaler), RandomForestClassifier(10, random_state=0))
    rows = X.astype(np.float32)
    assert_like_sklearn(steps.fit(rows[:100], np.arange(100) % 3), rows)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 2, 16, 17, 100])
@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_repeated_quantiles_and_gaps(distribution, count, dtype):
    rows = np.where(np.arange(X.size).reshape(X.shape) % 11, X, np.nan).astype(dtype)
    rows[-2:] = [[1e30], [-1e30]]
    transformer = preprocessing.QuantileTransformer(n_quantiles=count, output_distribution=distribution)
    assert_like_sklearn(transformer.fit(rows[:100]), rows, tolerance=1e-6)


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("extrapolation", ["constant", "linear", "continue", "periodic"])
@pytest.mark.parametrize("knots", ["uniform", "quantile"])
def test_splines(knots, extrapolation, degree):
    transformer = preprocessing.SplineTransformer(6, degree, knots=knots, extrapolation=extrapolation)
    assert_like_sklearn(transformer.fit(X[:60, :4]), X[:, :4], tolerance=1e-10)


@pytest.mark.parametrize("power", [0.0, 2.0, -1.5, 1e-3])
@pytest.mark.parametrize("method", ["box-cox", "yeo-johnson"])
def test_powers_at_their_limits(method, power):
    rows = abs(X[:, :3]) + 0.1 if method == "box-cox" else X[:, :3]
    transformer = preprocessing.PowerTransformer(method, standardize=False).fit(rows)
    transformer.lambdas_[:] = power
    assert_like_sklearn(transformer, rows, tolerance=1e-12)


@pytest.mark.parametrize(
    ("transformer", "bad", "message"),
    [
        (preprocessing.PowerTransformer("box-cox"), 0, "positive"),
        (preprocessing.SplineTransformer(extrapolation="error"), 99, "beyond the knots"),
        (preprocessing.KBinsDiscretizer(), np.nan, "NaN"),
        (decomposition.LatentDirichletAllocation(2), -1, "negative"),
    ],
)
def test_a_value_that_is_rejected_fails_the_run(transformer, bad, message):
    rows = abs(X[:40, :2]) + 1
    g = gb.from_sklearn(transformer.fit(rows), rows)
    with pytest.raises(gb.RunError, match=message):
        g.run({"X": np.array([[2.0, bad]])})


@pytest.mark.parametrize(
    "transformer",
    [
        *EXACT[:6],
        EXACT[10],
        preprocessing.PowerTransformer(),
        preprocessing.QuantileTransformer(n_quantiles=20, output_distribution="normal"),
        decomposition.PCA(2, whiten=True),
        decomposition.FastICA(2, random_state=0),
        decomposition.KernelPCA(2, kernel="rbf", fit_inverse_transform=True),
        decomposition.TruncatedSVD(),
        PLSRegression(),
    ],
    ids=repr,
)
def test_inverse_transform(transformer):
    transformer = clone(transformer).fit(X[:100, :3], X[:100, 3])
    assert_like_sklearn(transformer, transformer.transform(X[:, :3]), "inverse_transform")


@pytest.mark.parametrize("count", [1, 3, 5, 9])
@pytest.mark.parametrize("split_sign", [False, True])
def test_matching_pursuit(count, split_sign):
    atoms = preprocessing.normalize(np.random.default_rng(1).normal(size=(12, 5)))
    coder = decomposition.SparseCoder(atoms, transform_n_nonzero_coefs=count, split_sign=split_sign)
    assert_like_sklearn(coder, X, tolerance=1e-9)


def test_topics_of_counts():
    counts = np.random.default_rng(2).poisson(0.7, (300, 40))
    counts[-2] = 0
    assert_like_sklearn(decomposition.LatentDirichletAllocation(5, random_state=0).fit(counts[:80]), counts, None, 1e-9)
