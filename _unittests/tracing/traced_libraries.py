"""Calls of SciPy, scikit-learn and einops, traced for a free batch. It prints those that differ from NumPy's or fail.

SciPy reads SCIPY_ARRAY_API when it is imported, so `test_other_libraries` runs this in a process for each setting.
"""

import os
import sys
import traceback
import warnings

import einops
import numpy as np
import sklearn
from oracle import run
from scipy import integrate, special, stats
from sklearn import decomposition, linear_model, metrics, pipeline, preprocessing
from sklearn.metrics import pairwise

import graph_builder as gb

LIBRARIES = einops, integrate, metrics, pairwise, special, stats
TABLE = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
SCALERS = [getattr(preprocessing, f"{kind}Scaler")().fit(TABLE) for kind in ("Standard", "MinMax", "MaxAbs", "Robust")]
PCA, RIDGE = (
    decomposition.PCA(2, svd_solver="full").fit(TABLE),
    linear_model.Ridge(solver="svd").fit(TABLE, TABLE[:, 0]),
)
CLASSIFIER = pipeline.make_pipeline(SCALERS[0], linear_model.LogisticRegression()).fit(TABLE, np.arange(40) % 3)

# x and y are float32[n, 4], and z is float32[m, 4].
CALLS = [
    "einops.rearrange(x, 'b (h w) -> (b h) w', w=2), einops.reduce(x, 'b (h 2) -> b h', 'max')",
    "einops.repeat(x, 'b c -> (b r) c', r=2), einops.einsum(x, y, 'b i, b j -> i j')",
    "einops.pack([x, y[:, 0]], 'b *')[0], *einops.unpack(x, [(1,), (3,)], 'b *')",
    "special.softmax(x, axis=1), special.expit(x), special.erf(x), special.ndtri(special.expit(x))",
    "special.xlogy(x, abs(y)), special.gammaln(x), special.betainc(abs(x), abs(y), 0.3)",
    "special.logsumexp(x, axis=1), special.logsumexp(x), special.logsumexp(x, axis=0, b=abs(y))",
    "stats.zscore(x), stats.zscore(x, axis=1, ddof=1)",
    "stats.skew(x), stats.kurtosis(x, bias=False), stats.sem(x)",
    "stats.entropy(abs(x)), stats.entropy(abs(x), abs(y), axis=1)",
    "stats.rankdata(x), stats.rankdata(x.round(), axis=0)",
    "*stats.ttest_rel(x, y), *stats.ttest_ind(x, z)",
    "*stats.pearsonr(x, y),",
    "*stats.kruskal(x[:, 0], z[:, 0]),",
    "stats.tvar(x), stats.tstd(x, (-1, 1.5), axis=None), stats.tsem(x)",
    "stats.hmean(abs(x)), stats.pmean(abs(x), 2)",
    "stats.quantile(x, 0.3), stats.iqr(x)",
    "stats.norm.cdf(x, 1, 2), stats.beta.pdf(special.expit(x), 2, 3)",
    "integrate.cumulative_trapezoid(x, axis=0, initial=0), integrate.simpson(x, axis=0)",
    "preprocessing.normalize(x), preprocessing.normalize(x, 'max', axis=0)",
    "*(scaler.transform(x) for scaler in SCALERS), SCALERS[0].inverse_transform(x)",
    "preprocessing.StandardScaler().fit_transform(x)",
    "PCA.transform(x), RIDGE.predict(x), CLASSIFIER.predict_proba(x), CLASSIFIER.predict(x)",
    "pairwise.cosine_similarity(x), pairwise.cosine_similarity(x, z), pairwise.polynomial_kernel(x, z)",
    "pairwise.rbf_kernel(x), pairwise.rbf_kernel(x, z), pairwise.euclidean_distances(x, z)",
    "pairwise.rbf_kernel(x.astype(float)), pairwise.manhattan_distances(x, z)",
    "metrics.mean_squared_error(x, y), metrics.r2_score(x, y)",
]


def check(source):
    function, g = eval(f"lambda x, y, z: [{source}]"), gb.GraphBuilder()
    inputs = [g.input(name, np.float32, (rows, 4)) for name, rows in zip("xyz", "nnm", strict=True)]
    for result in gb.trace(function)(*inputs):
        g.output(result)
    model = g.to_onnx(optimize=True)
    for n, m in ((7, 12), (20, 5)):
        arrays = [
            np.random.default_rng(at).normal(size=(rows, 4)).astype(np.float32) for at, rows in enumerate((n, n, m))
        ]
        found = run(model, **dict(zip("xyz", arrays, strict=True)))
        for ours, theirs in zip(found, function(*arrays), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5, strict=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sklearn.set_config(array_api_dispatch="SCIPY_ARRAY_API" in os.environ)
    for source in CALLS:
        try:
            if sys.argv[-1] in source or len(sys.argv) == 1:
                check(source)
        except Exception:
            print(source, traceback.format_exc(-2), sep="\n")
