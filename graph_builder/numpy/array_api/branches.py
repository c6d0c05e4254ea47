"""The tests of data in SciPy and scikit-learn for which one branch is right whatever the data is.

Each is known by its text, so that a version of the library that tests something else gets an error, and no guess.
"""

import linecache

from graph_builder.dims.askers import askers, module_of
from graph_builder.numpy.array_api.statistics import needs_wrapper

_ANSWERS = {
    # The other branch only saves work when there is no NaN, or no negative number.
    ("sklearn", "_nanmin", "if xp.any(mask):"): True,
    ("sklearn", "_nanmax", "if xp.any(mask):"): True,
    ("sklearn", "_incremental_mean_and_var", "if xp.any(X_nan_mask):"): True,
    ("sklearn", "partial_fit", "if xp.max(self.n_samples_seen_) == xp.min(self.n_samples_seen_):"): False,
    ("scipy", "rankdata", "if contains_nan:"): True,
    ("scipy", "hmean", "if xp.any(negative_mask):"): True,
    ("scipy", "pmean", "if xp.any(negative_mask):"): True,
    ("scipy", "_quantile_iv", "if contains_nans:"): True,
    ("scipy", "_quantile_iv", "if xp.any(nan_out):"): True,
    # The other branch raises, which a model cannot do. This is scikit-learn's own assume_finite=True.
    ("sklearn", "_assert_all_finite", "if first_pass_isfinite:"): True,
}


def safe_answer() -> bool | None:
    """What to tell the `if` that asks for an array's truth, if it is one of these."""
    if needs_wrapper():
        return True  # any answer means that the array is not lazy
    frame = next(askers())
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    answer = _ANSWERS.get((module_of(frame)[0], frame.f_code.co_name, line))
    if answer is not None and frame.f_locals.get("method") == "harrell-davis":
        return None  # the quantile that needs both branches to omit NaN
    return answer
