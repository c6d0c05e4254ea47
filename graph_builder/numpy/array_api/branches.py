"""The tests of data in SciPy and scikit-learn for which one branch is right whatever the data is.

Each is known by its text, so that a version of the library that tests something else gets an error, and no guess.
"""

import linecache

from graph_builder.dims.askers import askers, module_of

_ALWAYS_TAKEN = {
    # These only skip work when there is no NaN, or no negative number.
    ("sklearn", "_nanmin", "if xp.any(mask):"),
    ("sklearn", "_nanmax", "if xp.any(mask):"),
    ("sklearn", "_incremental_mean_and_var", "if xp.any(X_nan_mask):"),
    ("scipy", "rankdata", "if contains_nan:"),
    ("scipy", "hmean", "if xp.any(negative_mask):"),
    ("scipy", "pmean", "if xp.any(negative_mask):"),
    ("scipy", "_quantile_iv", "if contains_nans:"),
    # The other branch raises, which a model cannot do. This is scikit-learn's own assume_finite=True.
    ("sklearn", "_assert_all_finite", "if first_pass_isfinite:"),
}


def is_always_taken() -> bool:
    """Whether the `if` that asks for an array's truth is one of these."""
    frame = next(askers())
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    return (module_of(frame)[0], frame.f_code.co_name, line) in _ALWAYS_TAKEN
