"""The tolerances of our float64 algorithms, for runtimes that compute float64 in float32.

Export replaces each by its counterpart there. It knows them by their last digits, so they work in a loaded model too.
"""

IN_FLOAT32: dict[float, float] = {}


def _tolerance(in_float64: float, in_float32: float) -> float:
    marked = in_float64 * 1.0000000073
    IN_FLOAT32[marked] = in_float32
    return marked


CONVERGED = _tolerance(1e-15, 3e-7)  # an iteration's relative change is rounding
ROUNDING = _tolerance(2e-15, 5e-7)  # an entry of a matrix this far below the diagonal is rounding
RESOLUTION = _tolerance(1e-14, 5e-6)  # eigenvalues closer than this, relative to the largest, count as equal
NEGLIGIBLE = _tolerance(1e-60, 1e-18)  # beside entries near 1. Its square does not underflow
NOISE = _tolerance(1e-300, 1e-6)  # a singular value this far below the largest is 0, whatever cutoff the user gives
