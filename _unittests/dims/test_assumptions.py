import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graph_builder as gb
from graph_builder.dims import NO_ASSUMPTIONS, Condition, Dim, at_least, broadcast, differ, maximum, minimum, substitute

n, m, k = Dim("n"), Dim("m"), Dim("k")
PROMISES = [
    *(n >= 8, n > 2, n <= 12, 2 * m < 15, m >= 1, n != 0, m != 1, n == 4, k == 0, 2 * k == 6),
    *(n % 4 == 0, n % 6 == 3, (m + 1) % 2 == 0, (n * m) % 4 == 0, n % (m + 1) == 0, (n + m) % 3 == 1),
    *(n == m, k == n + m, n == 2 * m, n + m == 10, n <= m, m <= k, n * m <= 24, n * m == 12, 2 * n == 3 * k),
    *((n == 1) | (n == m), (n > 1) & (m > 1), n != m),
]
OPERATIONS = [operator.add, operator.sub, operator.mul, minimum, maximum]
OPERATIONS += [lambda a, b: a // (abs(b) + 1), lambda a, b: a % (abs(b) + 1)]
SIZES = st.recursive(
    st.sampled_from([n, m, k, n // 4, n % 2, n * m // 4, (n + m) // 3]) | st.integers(-3, 9),
    lambda parts: st.builds(lambda f, a, b: f(a, b), st.sampled_from(OPERATIONS), parts, parts),
    max_leaves=5,
)
POINTS = [{"n": a, "m": b, "k": c} for a in (0, 1, 3, 4, 6, 8, 9, 12) for b in (0, 1, 2, 3, 4, 7) for c in (0, 3, 8)]


def assuming(*promises):
    known = NO_ASSUMPTIONS
    for promise in promises:
        known = known.also(promise)
    return known


def holds(truth, point):
    return truth.map_sizes(lambda size: substitute(size, point)) if isinstance(truth, Condition) else truth


@settings(max_examples=150)
@given(st.lists(st.integers(0, len(PROMISES) - 1), min_size=1, max_size=3), SIZES)
def test_what_follows_holds_wherever_the_promises_do(chosen, size):
    promises = [PROMISES[index] for index in chosen]
    points = [point for point in POINTS if all(holds(promise, point) for promise in promises)]
    try:
        known = assuming(*promises)
    except gb.ShapeError:
        assert not points
        return
    with known.in_force():
        nonnegative, nonzero = at_least(size, 0), differ(size, 0)
    simpler, questions = known.simplify(size), [size > 2, size == 4, size <= n]
    answers = list(map(known.decide, questions))
    for point in points[::2]:
        value = substitute(size, point)
        assert substitute(simpler, point) == value
        assert (value >= 0 or not nonnegative) and (value != 0 or not nonzero)
        assert [holds(each, point) for each in answers] == [holds(each, point) for each in questions]


@pytest.mark.parametrize(
    ("promises", "size", "simplest"),
    [
        ([n >= 8], minimum(n, 8), 8),
        ([n >= 8], maximum(n - 3, 0) + m, m + n - 3),
        ([n <= 512], minimum(n, 512), n),
        ([n % 4 == 0], n // 4 * 4 + n % 2, n),
        ([n % 4 == 0], (n + 3) // 4, n // 4),
        ([n % 4 == 0, n >= 5], minimum(n // 2, 4) + n // 2, n // 2 + 4),
        ([n % 4 == 1], n // 4 * 4, n - 1),
        ([(n * m) % 4 == 0], n * m // 4 * 8, 2 * n * m),
        ([n % m == 0], n // m * m, n),
        ([n == m], broadcast(n, m), n),
        ([k == n + m], k - m, n),
        ([n <= m, m <= k], minimum(n, k), n),
        ([n != 1], broadcast(n, m), n),
        ([n != 0], minimum(n, 1), 1),
    ],
)
def test_sizes_get_simpler(promises, size, simplest):
    assert str(assuming(*promises).simplify(size)) == str(simplest)


@pytest.mark.parametrize(
    "promises",
    [
        (n >= 8, n < 8),
        (n % 4 == 0, n % 2 == 1),
        (n == 3, n == 4),
        (n > m, m > n),
        (n < 0,),
        (n < 4, n % 8 == 5),
    ],
)
def test_promises_that_cannot_hold_are_refused(promises):
    with pytest.raises(gb.ShapeError, match="hold"):
        assuming(*promises)


def test_nearest_sizes_keep_the_promises():
    for promise in PROMISES:
        sizes = assuming(promise).nearest_sizes({"n": 3, "m": 5, "k": 4})
        assert sizes is not None and holds(promise, sizes) and min(sizes.values()) >= 0


def test_assumptions_hold_only_where_they_are_in_force():
    with assuming(n >= 8).in_force():
        assert at_least(n, 8) and np.minimum(n, 8) == "min(n, 8)"
    assert not at_least(n, 8)
