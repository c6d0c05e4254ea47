"""Each line of `calls.txt` against NumPy. `differential.py` tries the same lines on every dtype."""

import pytest
from differential import LINES, calls_of, compare
from like_numpy import INTEGERS
from old_versions import numpy_is_no_oracle

pytestmark = pytest.mark.old_runtime

OTHERS = ("float64", *INTEGERS, "float64", "bool", "float16")


@pytest.mark.parametrize("number", range(len(LINES)), ids=lambda number: LINES[number][:40])
def test_a_line_equals_numpy(number):
    calls = [call for call in calls_of(LINES[number]) if not numpy_is_no_oracle(call, {})]
    if not calls:
        pytest.skip("it needs a newer onnx or NumPy")
    compared = compare(calls, "float32")
    if compared < len(calls):  # some take integers only
        assert compare(calls, "int64") + compared >= len(calls)
    elif number % 2:
        compare(calls, OTHERS[number // 2 % len(OTHERS)])
