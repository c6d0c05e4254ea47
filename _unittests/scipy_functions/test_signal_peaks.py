import numpy as np
import pytest
from scipy import signal
from traced_like_scipy import Traced, noise

SIGNALS = [noise(n, seed=n) for n in (0, 1, 3, 15, 16, 33, 64, 500)] + [noise(700).cumsum(), np.ones(9)]
WITH_TIES = [noise(200).round(), np.where(noise(90, seed=1) > 1.5, np.nan, noise(90))]


@pytest.mark.parametrize(
    "conditions",
    [
        {"height": 0.2, "plateau_size": 1, "threshold": (None, 2)},
        {"distance": 4.5},
        {"prominence": 0.5, "width": 1},
        {"width": (None, 9), "wlen": 11, "rel_height": 1},
    ],
)
def test_find_peaks(conditions):
    traced = Traced(lambda x: signal.find_peaks(x, **conditions), ["float64"], [("n",)])
    for x in SIGNALS + WITH_TIES * ("distance" not in conditions):
        traced.check(x)


def test_a_peak_outside_the_signal_fails_the_run():
    traced = Traced(lambda x: signal.peak_prominences(x, [5]), ["float64"], [("n",)])
    traced.check(noise(9))
    with pytest.raises(Exception, match="not_an_index"):
        traced(noise(5))
