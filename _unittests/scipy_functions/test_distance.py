import numpy as np
import pytest
from scipy.spatial import distance
from traced_like_scipy import Traced, assert_like_scipy, assert_transforms, noise

pytestmark = pytest.mark.old_runtime
WEIGHTED = """braycurtis canberra chebyshev cityblock correlation cosine dice euclidean hamming jaccard minkowski
    rogerstanimoto russellrao sokalsneath sqeuclidean yule""".split()
METRICS = [*WEIGHTED, "jensenshannon", "mahalanobis", "seuclidean"]


def points(shape, dtype="float64", seed=0):
    """Not negative, and with zeros, as some metrics need."""
    rng = np.random.default_rng(seed)
    return (rng.gamma(2, 2, shape) * (rng.random(shape) < 0.7)).astype(dtype)


@pytest.mark.parametrize("metric", METRICS)
def test_metrics(metric):
    features, dtype = [(30, "int32"), (6, "bool"), (3, "float32")][METRICS.index(metric) % 3]

    def both(x, y):
        return distance.cdist(x, y, metric), distance.pdist(x, metric)

    shapes, sizes = [("n", features), ("m", features)], [(45, 9), (52, 1), (70, 80)]
    assert_like_scipy(both, *shapes, sizes=sizes, dtype=dtype, make=points, tolerance=1e-7)


@pytest.mark.parametrize("metric", WEIGHTED)
def test_weights_that_are_fixed_or_an_input(metric):
    is_old = metric == "yule"  # SciPy 1.15 truncates its weights

    def both(x, w):
        return distance.cdist(x, x[:3], metric, w=np.array([4.0, 0, 2, 1, 3, 1, 1, 2])), distance.pdist(x, metric, w=w)

    assert_like_scipy(
        both, ("n", 8), (8,), sizes=[6, 9], dtype=["float64", "int64" if is_old else "float64"], make=points
    )


@pytest.mark.parametrize("metric", METRICS)
def test_special_values_and_no_rows(metric):
    x = np.array([[0, 0, 0], [1, 0, 2], [np.nan, 1, 1], [-1, 2, 0.5], [1, 0, 2], [3, 1, np.nan]])
    options = {"mahalanobis": {"VI": np.eye(3) + 0.25}, "seuclidean": {"V": [1, 2, 4]}}.get(metric, {})

    def both(x, y):
        return distance.cdist(x, y, metric, **options), distance.pdist(x, metric, **options)

    traced = Traced(both, [x.dtype] * 2, [("n", 3), ("m", 3)])
    for pair in [(x, x[:4]), (x[:0], x), (x[:1], x[:0]), (x[:2], x[:1])]:
        traced.check(*pair)


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, np.inf])
def test_minkowski_with_a_power_that_is_fixed_or_an_input(p):
    def both(x, given):
        return distance.pdist(x, "minkowski", p=p), distance.cdist(x, x, "mi", p=float(given))

    Traced(both, ["float64"] * 2, [("n", 4), ()]).check(points((7, 4)), np.array(float(p)))


def test_a_free_number_of_features_and_several_chunks():
    traced = Traced(distance.cdist, ["float64"] * 2, [("n", "d"), ("m", "d")])
    for n, m, d in [(5, 4, 3), (301, 150, 7), (2, 3, 0), (3, 700, 200)]:
        traced.check(points((n, d)), points((m, d), seed=1))


def test_close_points_far_from_the_origin_keep_their_digits():
    Traced(lambda x: distance.cdist(x, x), ["float64"], [(6, 3)]).check(1e8 + noise((6, 3)) * 1e-3)


def test_fixed_points_aliases_and_out():
    centers = noise((4, 3), seed=5)

    def nearest(x):
        out = np.zeros((4, len(x)))
        distance.cdist(centers, x, "sqeuclid", out=out)
        return out.argmin(0), distance.cdist(x, centers, "cos", out=np.empty((len(x), 4)))

    assert_like_scipy(nearest, ("n", 3), sizes=[5, 8])


def test_a_metric_in_python():
    assert_like_scipy(lambda x: distance.cdist(x, x[:2], lambda u, v: abs(u - v).max()), ("n", 3), sizes=[3, 6])


@pytest.mark.parametrize("dtype", ["float32", "int16", "bool"])
def test_squareform(dtype):
    def square(shape, dtype, seed):
        return distance.squareform(noise(shape[0] * (shape[0] - 1) // 2, dtype))

    assert_like_scipy(distance.squareform, ("n",), sizes=[10, 1, 0, 36], dtype=dtype)
    assert_like_scipy(distance.squareform, ("n", "n"), sizes=[5, 2, 1, 9], dtype=dtype, make=square)
    assert_like_scipy(lambda x: distance.squareform(distance.pdist(x)), ("n", 3), sizes=[5, 2, 1, 9], dtype=dtype)


@pytest.mark.parametrize("weights", [[1.0, -1, 1], [1.0]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weights"):
        Traced(lambda x: distance.pdist(x, w=weights), ["float64"], [(4, 3)])
    traced = Traced(lambda x, w: distance.pdist(x, w=w), ["float64"] * 2, [(4, 3), ("n",)])
    with pytest.raises(Exception, match="weights"):
        traced(noise((4, 3)), np.array(weights))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock", "seuclidean"])
def test_gradients_and_batches(metric):
    assert_transforms(lambda x, y: distance.cdist(x, y, metric), noise((5, 3)), noise((4, 3), seed=1))
    assert_transforms(lambda x: distance.pdist(x, metric), noise((5, 3)))
