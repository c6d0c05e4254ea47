"""Calls of einops, SciPy and scikit-learn, on Vars and on NumPy's arrays. It prints those that differ or fail.

SciPy reads SCIPY_ARRAY_API when it is imported, so `test_libraries` runs this in a process of its own.
"""

import sys
import traceback
import warnings

import einops
import einops.array_api
import numpy as np
import sklearn
from like_numpy import sample
from oracle import run
from scipy import special, stats
from sklearn import decomposition, linear_model, metrics, preprocessing
from sklearn.metrics import pairwise
from sklearn.utils._array_api import move_estimator_to

import graph_builder as gb

EINOPS = [
    "E.rearrange(x, 'b (h w) -> (b h) w', w=2), E.rearrange([x, y], 's b c -> b (s c)')",
    "E.reduce(x, 'b (h 2) -> b h', 'max'), E.reduce(x, 'b c -> c', 'mean')",
    "E.repeat(x, 'b c -> (b r) c k', r=2, k=3)",
    "E.pack([x, y[:, 0]], 'b *')[0], *E.unpack(x, [(1,), (3,)], 'b *')",
]
ANY_BATCH = [
    *(source.replace("E.", module) for source in EINOPS for module in ("einops.", "einops.array_api.")),
    "einops.einsum(x, y, 'b i, b j -> i j')",
    "special.softmax(x, axis=1), special.log_softmax(x), special.expit(x)",
]
NONEMPTY_BATCH = [
    "pairwise.cosine_similarity(x), pairwise.euclidean_distances(x, y), pairwise.rbf_kernel(x, y)",
    "preprocessing.normalize(x), preprocessing.binarize(x), preprocessing.PolynomialFeatures().fit_transform(x)",
    "fitted(preprocessing.StandardScaler()).transform(x), moved(fitted(decomposition.PCA(2)), x).transform(x)",
    "moved(fitted(linear_model.Ridge()), x).predict(x), linear_model.Ridge(solver='svd').fit(x, y).predict(y)",
    "(model := moved(fitted(linear_model.LogisticRegression()), x)).predict_proba(x), model.predict(x)",
]
FIXED_SIZES = [
    "special.logsumexp(x, axis=0, b=abs(y)), stats.zscore(x), stats.zscore(x, axis=1, ddof=1)",
    "stats.entropy(abs(x), abs(y), axis=1), stats.gmean(abs(x))",
    "stats.skew(x, bias=False), stats.kurtosis(x), stats.sem(x), stats.variation(x), stats.describe(x).variance",
    "*stats.ttest_rel(x, y), *stats.normaltest(x), *stats.ttest_ind(x, y), *stats.pearsonr(x, y)",
    "(gb.trace(metrics.r2_score) if isinstance(x, gb.Var) else metrics.r2_score)(x, y)",
    "metrics.r2_score(x, y, multioutput='raw_values'), pairwise.euclidean_distances(x)",
    "metrics.mean_squared_error(x, y, multioutput='raw_values')",
    "*stats.kruskal(x, y), *stats.f_oneway(x, y), *stats.mode(x.round())",
    "stats.tvar(z := np.where(x > 2, np.nan, x)), stats.tstd(z, (-1, 1)), stats.moment(z)",
]
REFUSED = [
    *("stats.hmean(x + 2)", "stats.rankdata(x)", "stats.iqr(x)", "preprocessing.StandardScaler().fit_transform(x)"),
    *("metrics.mean_squared_error(x, y)", "pairwise.chi2_kernel(x)"),
]
LIBRARIES = decomposition, einops, linear_model, metrics, pairwise, preprocessing, special, stats


def fitted(estimator):
    return estimator.fit(sample((30, 4), "float64", 7), np.arange(30) % 3)


def moved(estimator, x):
    return move_estimator_to(estimator, x.__array_namespace__(), "cpu") if isinstance(x, gb.Var) else estimator


def results(source, arrays):
    return eval(f"[{source}]", globals() | arrays)


def check(source, batch):
    g, feeds = gb.GraphBuilder(), {"x": sample((21, 4), "float64", 1), "y": sample((21, 4), "float64", 2)}
    inputs = {name: g.input(name, np.float64, (batch, 4)) for name in feeds}
    if source in NONEMPTY_BATCH:
        g.assume(inputs["x"].shape[0] >= 1)
    for result in results(source, inputs):
        g.output(result)
    expected = results(source, {name: array.copy() for name, array in feeds.items()})
    for found, wanted in zip(run(g, **feeds), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-8, 1e-10, strict=True)


def outcome(source, batch):
    try:
        check(source, batch)
    except Exception as error:
        return error
    return None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sklearn.set_config(array_api_dispatch=True, assume_finite=True)
    cases = [(source, "n") for source in ANY_BATCH + NONEMPTY_BATCH]
    cases += [(source, 21) for source in FIXED_SIZES + REFUSED]
    for source, batch in cases:
        error = outcome(source, batch)
        if not isinstance(error, gb.GraphBuilderError if source in REFUSED else type(None)):
            print(source, *(traceback.format_exception(error, limit=-4) if error else ["was not refused"]), sep="\n")
    stats.kruskal([1, 2], [3, 4])  # a guarded function still takes other arrays
    print(len(cases), "checked", file=sys.stderr)
