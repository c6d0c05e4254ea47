"""Reductions, scans, sorts and searches: NaN, ties, empty axes and large integers."""

import math

import pytest

torch = pytest.importorskip("torch")

from like_torch import assert_like_torch  # noqa: E402

INF, NAN = math.inf, math.nan
ROWS = torch.tensor(
    [
        [2, 1, 2, 1, 3, 3],
        [1, NAN, 5, NAN, INF, -1],
        [INF, 0, -INF, INF, 0, -INF],
        [NAN] * 6,
        [-INF] * 6,
        [INF, 4, 4, 0.5, 7, NAN],
    ]
)
FREE = ({0: "rows", 1: "columns"},)


def assert_like_torch_at_other_sizes(function, x, **options):
    assert_like_torch(function, x, **options)
    assert_like_torch(function, x, free=FREE, others=[(x[:1],), (x[:, :1],), (x.repeat(2, 2)[1:, 1:],)], **options)


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize(
    "name",
    """amax amin argmax argmin max min sum nansum mean nanmean prod var std logsumexp median any all
    count_nonzero cumsum cumprod cummax cummin logcumsumexp""".split(),
)
def test_nan_infinity_and_ties(name):
    assert_like_torch_at_other_sizes(lambda x: [getattr(x, name)(axis) for axis in (0, -1)], ROWS)


def test_nanmedian_skips_nan():
    """The index in a row of nothing but NaN is left open."""
    assert_like_torch_at_other_sizes(lambda x: (x.nanmedian(1).values, x.nanmedian(), x[0].nanmedian(0)), ROWS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
def test_a_sort_is_stable_and_nan_is_largest(dtype):
    def sorts(x):
        return x.sort(), x.sort(dim=0, descending=True, stable=True), x.topk(1).values, x.kthvalue(1).values

    assert_like_torch_at_other_sizes(sorts, ROWS.to(dtype))


@pytest.mark.parametrize("function", [torch.topk, torch.kthvalue, lambda x, _: x.mode()])
def test_an_index_among_ties_points_to_its_value(function):
    """torch leaves open which of several equal elements these give."""

    def values(x):
        found = function(x, 7)
        return found.values, x.gather(1, found.indices.reshape(3, -1))

    assert_like_torch(values, torch.randint(5, (3, 40), generator=torch.Generator().manual_seed(0)))


@pytest.mark.parametrize("interpolation", ["linear", "lower", "higher", "nearest", "midpoint"])
def test_quantiles(interpolation):
    def quantiles(x):
        q = torch.linspace(0, 1, 11)
        return x.quantile(q, 1, interpolation=interpolation), x.nanquantile(0.3, 0, True, interpolation=interpolation)

    assert_like_torch_at_other_sizes(quantiles, ROWS.nan_to_num(NAN, 9, -9))


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_an_axis_that_is_empty_when_the_model_runs():
    def reduced(x):
        totals = x.sum(1), x.mean(1), x.prod(1), x.var(1), x.logsumexp(1), x.norm(dim=1), x.long().sum(1)
        return *totals, x.any(1), x.all(), x.median(), x.cumsum(1), x.cummax(1), x.sort(), x @ x.T

    assert_like_torch(reduced, torch.ones(3, 4), free=FREE, others=[(torch.ones(3, 0),), (torch.ones(0, 4),)])


def test_integers_are_exact():
    def reduced(x):
        return (
            x.sum(0),
            x.sum(),
            x.prod(1),
            x.cumsum(1),
            x.max(1),
            x.amin(),
            x.median(1),
            x.sort(),
            x.sum(dtype=torch.int8),
        )

    assert_like_torch_at_other_sizes(reduced, torch.tensor([[2**62 + 1, 3, -(2**31)], [2**31, 2**53 + 1, 2**31 - 1]]))


def test_dtype_casts_the_terms():
    x = torch.tensor([0.5, 0.7, 2.5])
    assert_like_torch(lambda x: (x.sum(dtype=torch.int64), x.cumsum(0, dtype=torch.int32), x.sum(dtype=torch.bool)), x)


def test_halves_are_added_up_in_float32():
    x = torch.full((3, 4000), 100.0, dtype=torch.float16)
    assert_like_torch(lambda x: (x.mean(1), x.norm(dim=1), (x - x.cumsum(0)).std(), x.logsumexp(1)), x, rtol=2e-3)


def test_a_long_cumulative_sum_does_not_drift():
    assert_like_torch(lambda x: x.cumsum(0), torch.full((200_000,), 0.1), rtol=1e-6)


@pytest.mark.parametrize("right", [False, True])
def test_searches_agree_on_nan_and_on_unsorted_tables(right):
    def searched(table):
        values = table.flip(0)
        by_rows = [torch.searchsorted(each, values, right=right) for each in (table, table.sort().values)]
        return *by_rows, torch.bucketize(values, table[0], right=right), torch.bucketize(2, table[0], right=right)

    assert_like_torch_at_other_sizes(searched, ROWS)


def test_histograms_leave_out_what_is_outside():
    def counted(x):
        return x.histc(4, -1, 3), x.histogram(torch.tensor([0.0, 1, 4])), x[:1, :1].histc(3), x[0].long().bincount()

    assert_like_torch_at_other_sizes(counted, ROWS[[0, 0, 1, 2]])
