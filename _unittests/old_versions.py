"""What cannot be compared at the lower bounds of our dependencies, where `make test-oldest` runs the tests."""

import re

import numpy as np

IS_OLD_NUMPY = np.lib.NumpyVersion(np.__version__) < "2.4.0"
_OLD_NUMPY_CALLS = re.compile(
    r"\b(unstack|cumulative_sum|cumulative_prod|matvec|vecmat|strings\.partition)\("  # it lacks these
    r"|(strings|char)\.(multiply|upper|lower|replace|zfill|ljust|rjust|center)\("  # it does not dispatch these
    r"|rstrip\(z, '\.b'\)"  # it strips one character too many
    r"|closest_observation"  # it rounds a tie to the odd rank
    r"|histogram.*'auto'"  # it does not limit the number of bins
    r"|unique\(.*True, True, True, axis"  # its inverse has the rank of the array
)


def numpy_is_no_oracle(call, arrays):
    """Whether this NumPy is one that differs from today's for the call on these arrays, which are given by name."""
    if not IS_OLD_NUMPY:
        return False
    return bool(
        _OLD_NUMPY_CALLS.search(call)
        or ("rowvar=False" in call and any(x.shape[:1] == (1,) for x in arrays.values()))  # it ignores rowvar
        or ("np.sinc" in call and any(x.dtype == np.float16 and not x.all() for x in arrays.values()))  # NaN at 0
        or (re.search(r"linalg\.(norm|matrix_rank)", call) and any(not x.size for x in arrays.values()))  # it raises
    )
